//! One person's authorization, from the link that they follow to its last token.

use oauth2::{CsrfToken, PkceCodeChallenge};
use praxa_contract::connection::client_metadata;
use praxa_egress::Guard;
use praxa_json::text::clip;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::{
    discovery::{Authority, is_same},
    exchange, guarded,
};
use crate::Server;

/// It is stored encrypted, as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub access_token: String,
    pub scopes: Vec<String>,
    refresh_token: Option<String>,
    issuer: String,
    /// It says who it is in each redirect, as RFC 9207 has it.
    names_itself: bool,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    resource: String,
    client_id: String,
    client_secret: Option<String>,
    posts_secret: bool,
    /// A wrong one is then mended in the settings, and ends no grant.
    #[serde(skip)]
    has_replaceable_secret: bool,
    redirect_uri: String,
    verifier: String,
}

pub struct Begun {
    pub url: String,
    pub state: String,
    pub grant: Grant,
}

pub enum GrantFault {
    /// The person must connect again.
    Refused(String),
    Passing(String),
}

impl Server {
    /// `document_url` is where our client metadata is. `more_scopes` are asked for beside the usual ones.
    pub async fn begin_grant(
        &self,
        egress: &Guard,
        redirect_uri: &str,
        document_url: &str,
        more_scopes: Vec<String>,
    ) -> Result<Begun, String> {
        let (found, given) = (self.discover(egress).await?, &self.config.oauth);
        let (authority, mut scopes) =
            (found.authority, if given.scopes.is_empty() { found.scopes } else { given.scopes.clone() });
        scopes.extend(more_scopes);
        // Alone it would replace the server's default scopes.
        let offline = authority.scopes_supported.iter().flatten().find(|scope| *scope == "offline_access");
        scopes.extend(offline.filter(|_| !scopes.is_empty()).cloned());
        scopes.sort();
        scopes.dedup();

        let ((challenge, verifier), state) =
            (PkceCodeChallenge::new_random_sha256(), CsrfToken::new_random_len(32).into_secret());
        let takes = |wanted: &str| {
            authority.token_endpoint_auth_methods_supported.iter().flatten().any(|method| method == wanted)
        };
        let mut grant = Grant {
            scopes,
            issuer: authority.issuer.clone(),
            names_itself: authority.authorization_response_iss_parameter_supported == Some(true),
            token_endpoint: authority.token_endpoint.clone(),
            revocation_endpoint: authority.revocation_endpoint.clone(),
            resource: found.resource,
            posts_secret: takes("client_secret_post"),
            redirect_uri: redirect_uri.to_owned(),
            verifier: verifier.into_secret(),
            ..Grant::default()
        };
        if let Some(id) = &given.client_id {
            (grant.client_id, grant.client_secret) = (id.clone(), self.client_secret.clone());
        } else if authority.client_id_metadata_document_supported == Some(true) && document_url.starts_with("https:") {
            grant.client_id = document_url.to_owned();
        } else {
            grant.register(egress, &authority).await?;
        }

        let mut url = Url::parse(&authority.authorization_endpoint).map_err(|error| error.to_string())?;
        let scope = grant.scopes.join(" ");
        let members = [
            ("response_type", "code"),
            ("client_id", &grant.client_id),
            ("redirect_uri", redirect_uri),
            ("state", &state),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
            ("resource", &grant.resource),
            ("scope", &scope),
        ];
        url.query_pairs_mut().extend_pairs(members.into_iter().filter(|(_, value)| !value.is_empty()));
        Ok(Begun { url: url.into(), state, grant })
    }
}

impl Grant {
    /// Returns for how many seconds the token holds, if the server says. `issuer` is the redirect's `iss`.
    pub async fn redeem(
        &mut self,
        egress: &Guard,
        code: &str,
        issuer: Option<&str>,
    ) -> Result<Option<u64>, GrantFault> {
        if issuer.map_or(self.names_itself, |issuer| issuer != self.issuer) {
            return Err(GrantFault::Refused("the code does not come from its authorization server".to_owned()));
        }
        let (verifier, redirect_uri) = (std::mem::take(&mut self.verifier), self.redirect_uri.clone());
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &verifier),
            ("redirect_uri", &redirect_uri),
        ];
        self.obtain(egress, &form).await
    }

    /// A given client's secret may have been replaced since, but the new one goes only to the issuer that it is for.
    pub async fn refresh(&mut self, egress: &Guard, server: &Server) -> Result<Option<u64>, GrantFault> {
        let given = &server.config.oauth;
        match given.issuer.as_deref().map(|pinned| is_same(pinned, &self.issuer)) {
            Some(false) => return Err(GrantFault::Refused("it was made at another authorization server".to_owned())),
            Some(true) if given.client_id.as_ref() == Some(&self.client_id) => {
                (self.client_secret, self.has_replaceable_secret) = (server.client_secret.clone(), true)
            }
            _ => {}
        }
        let token = self.refresh_token.clone().ok_or(GrantFault::Refused("it gave no refresh token".to_owned()))?;
        self.obtain(egress, &[("grant_type", "refresh_token"), ("refresh_token", &token)]).await
    }

    /// Many servers revoke all that a person has granted to a client, so this says whether revoking one could end the other.
    pub fn shares_client_with(&self, other: &Self) -> bool {
        self.client_id == other.client_id
    }

    /// Tells the authorization server, if that can be told.
    pub async fn revoke(&self, egress: &Guard) {
        let tokens = [
            ("refresh_token", self.refresh_token.as_deref().unwrap_or_default()),
            ("access_token", &self.access_token),
        ];
        let requests = tokens.into_iter().filter(|(_, token)| !token.is_empty()).filter_map(|(kind, token)| {
            self.post(egress, self.revocation_endpoint.as_ref()?, &[("token", token), ("token_type_hint", kind)]).ok()
        });
        futures::future::join_all(Vec::from_iter(requests.map(exchange))).await;
    }

    async fn register(&mut self, egress: &Guard, authority: &Authority) -> Result<(), String> {
        let endpoint = authority.registration_endpoint.as_ref().ok_or_else(|| {
            let uri = &self.redirect_uri;
            format!("its authorization server registers no clients itself. Register one with the redirect URI {uri}, and give the server its id")
        })?;
        let mut about = client_metadata(&self.redirect_uri);
        let methods = authority.token_endpoint_auth_methods_supported.as_deref().unwrap_or_default();
        if !methods.is_empty() && methods.iter().all(|method| method != "none") {
            about["token_endpoint_auth_method"] =
                json!(if self.posts_secret { "client_secret_post" } else { "client_secret_basic" });
        }
        if !self.scopes.is_empty() {
            about["scope"] = json!(self.scopes.join(" "));
        }
        let (status, client) = exchange(guarded(egress, Method::POST, endpoint)?.json(&about)).await?;
        let text = |name: &str| client[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let why = || clip(client["error_description"].as_str().unwrap_or_default(), 300);
        let refusal =
            || format!("its authorization server did not register us ({} {})", error_in(status, &client), why());
        (self.client_id, self.client_secret) =
            (text("client_id").filter(|_| status.is_success()).ok_or_else(refusal)?, text("client_secret"));
        self.posts_secret =
            text("token_endpoint_auth_method").map_or(self.posts_secret, |method| method != "client_secret_basic");
        Ok(())
    }

    async fn obtain(&mut self, egress: &Guard, form: &[(&str, &str)]) -> Result<Option<u64>, GrantFault> {
        let request = self.post(egress, &self.token_endpoint, &[form, &[("resource", &self.resource)]].concat());
        let (status, answer) = exchange(request.map_err(GrantFault::Passing)?).await.map_err(GrantFault::Passing)?;
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let Some(token) = text("access_token").filter(|_| status.is_success()) else {
            let cause = format!("its authorization server gave no token ({})", error_in(status, &answer));
            let is_final = matches!(status.as_u16(), 200 | 400 | 401)
                && !(self.has_replaceable_secret && answer["error"] == "invalid_client")
                && text("error").is_some_and(|error| !matches!(&*error, "server_error" | "temporarily_unavailable"));
            return Err(if is_final { GrantFault::Refused(cause) } else { GrantFault::Passing(cause) });
        };
        (self.access_token, self.refresh_token) = (token, text("refresh_token").or(self.refresh_token.take()));
        if let Some(granted) = text("scope") {
            self.scopes = granted.split([' ', ',']).filter(|scope| !scope.is_empty()).map(str::to_owned).collect();
        }
        Ok(answer["expires_in"].as_u64().or_else(|| text("expires_in")?.parse().ok()))
    }

    fn post(&self, egress: &Guard, url: &str, form: &[(&str, &str)]) -> Result<RequestBuilder, String> {
        let (mut request, mut form) =
            (guarded(egress, Method::POST, url)?, [form, &[("client_id", &self.client_id)]].concat());
        let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        match &self.client_secret {
            Some(secret) if self.posts_secret => form.push(("client_secret", secret)),
            Some(secret) => request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret))),
            None => {}
        }
        Ok(request.form(&form))
    }
}

/// Only the code, since a description may quote a token.
fn error_in(status: StatusCode, answer: &Value) -> String {
    let is_code = |text: &&str| text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    answer["error"].as_str().filter(is_code).map_or(format!("HTTP {}", status.as_u16()), str::to_owned)
}
