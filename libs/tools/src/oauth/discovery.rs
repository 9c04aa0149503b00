//! From a server's URL to its authorization server: RFC 9728, then RFC 8414 or OpenID Connect discovery.

use std::sync::LazyLock;

use praxa_egress::Guard;
use praxa_json::text::{clip, root_cause};
use regex::Regex;
use reqwest::{
    Method,
    header::{HeaderValue, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{TIMEOUT, exchange, guarded};
use crate::{Server, connect::Transport};

pub(super) struct Discovered {
    /// What tokens are asked for.
    pub resource: String,
    pub scopes: Vec<String>,
    pub authority: Authority,
}

#[derive(Deserialize)]
pub(super) struct Authority {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// Of the `WWW-Authenticate` headers.
pub(crate) fn challenge_member<'a>(headers: impl IntoIterator<Item = &'a HeaderValue>, name: &str) -> Option<String> {
    static MEMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))"#).expect("a valid pattern"));
    let mut members =
        headers.into_iter().filter_map(|header| header.to_str().ok()).flat_map(|text| MEMBER.captures_iter(text));
    let member = members.find(|member| member[1].eq_ignore_ascii_case(name))?;
    Some(member.get(2).or(member.get(3))?.as_str().to_owned())
}

impl Server {
    /// Says which authorization server it has, or why that cannot be used.
    pub async fn authorization_server(&self, egress: &Guard) -> Result<String, String> {
        Ok(self.discover(egress).await?.authority.issuer)
    }

    pub(super) async fn discover(&self, egress: &Guard) -> Result<Discovered, String> {
        let (Transport::Http { client, .. }, Some(url)) = (&self.transport, &self.config.url) else {
            return Err("it is a command".to_owned());
        };
        let (url, ping) = (&url.0, json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}));
        let probe = client.request(Method::POST, url.as_str(), None, Default::default()).timeout(TIMEOUT).json(&ping);
        let refusal = probe
            .send()
            .await
            .map_err(|error| format!("it cannot be reached ({})", root_cause(&error.without_url())))?;
        let said = |name| challenge_member(refusal.headers().get_all(WWW_AUTHENTICATE), name);

        let usual = [url.path(), ""].map(|path| well_known(url, "oauth-protected-resource", path));
        let places = said("resource_metadata").map_or(usual.into(), |named| vec![named]);
        // A server of revision 2025-03-26 has no such document, and is its own authorization server.
        let own = json!({"authorization_servers": [url.origin().ascii_serialization()]});
        let about = first_document(egress, places, "authorization_servers").await?.unwrap_or(own);
        let resource = about["resource"].as_str().unwrap_or(url.as_str());
        if !Url::parse(resource).is_ok_and(|resource| covers(&resource, url)) {
            return Err(format!("its metadata is that of another resource, {}", clip(resource, 200)));
        }
        let pinned = self.config.oauth.issuer.as_deref();
        let mut issuers = about["authorization_servers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let issuer = issuers.find(|issuer| pinned.is_none_or(|pinned| is_same(pinned, issuer)));
        let authority =
            authority(egress, issuer.ok_or("it names no authorization server, or not the one in oauth.issuer")?)
                .await?;

        let supported = || serde_json::from_value(about["scopes_supported"].clone()).unwrap_or_default();
        let scopes =
            said("scope").map_or_else(supported, |spaced| spaced.split_whitespace().map(str::to_owned).collect());
        Ok(Discovered { resource: resource.to_owned(), scopes, authority })
    }
}

async fn authority(egress: &Guard, issuer: &str) -> Result<Authority, String> {
    let fault = |what: &str| format!("its authorization server {} {what}", clip(issuer, 200));
    let url = Url::parse(issuer).map_err(|_| fault("is not a URL"))?;
    let mut places = Vec::from(
        ["oauth-authorization-server", "openid-configuration"].map(|name| well_known(&url, name, url.path())),
    );
    places.push(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')));
    let document =
        first_document(egress, places, "token_endpoint").await?.ok_or_else(|| fault("publishes no metadata"))?;
    let authority: Authority = serde_json::from_value(document)
        .map_err(|error| fault(&format!("has faulty metadata ({})", clip(&error.to_string(), 200))))?;
    if !is_same(&authority.issuer, issuer) {
        return Err(fault("has the metadata of another issuer"));
    } else if !authority.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
        return Err(fault("does not say that it takes PKCE with S256"));
    }
    // A person is sent to the first, so that too must be no script and no private address.
    for endpoint in [&authority.authorization_endpoint, &authority.token_endpoint] {
        egress.vet(endpoint).await.map_err(|refused| format!("{} is refused: {refused}", clip(endpoint, 200)))?;
    }
    Ok(authority)
}

async fn first_document(egress: &Guard, mut places: Vec<String>, member: &str) -> Result<Option<Value>, String> {
    places.dedup();
    for place in places {
        let (status, document) = exchange(guarded(egress, Method::GET, &place)?).await?;
        if status.is_server_error() {
            return Err(format!("{} answered HTTP {}", clip(&place, 200), status.as_u16()));
        } else if status.is_success() && !document[member].is_null() {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn well_known(url: &Url, name: &str, path: &str) -> String {
    format!("{}/.well-known/{name}{}", url.origin().ascii_serialization(), path.trim_end_matches('/'))
}

/// Or a server could have a person grant it a token for another.
fn covers(resource: &Url, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    resource.origin() == server.origin() && folder(server).starts_with(&folder(resource))
}

pub(super) fn is_same(issuer: &str, other: &str) -> bool {
    issuer.trim_end_matches('/') == other.trim_end_matches('/')
}
