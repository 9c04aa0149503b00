//! The MCP servers that tenants bring themselves.

use std::{sync::Arc, time::Duration};

use praxa_config::{HttpUrl, OauthClient, Seconds, ToolAuth, ToolServerConfig};
use praxa_contract::{
    Page, Problem,
    catalog::{ToolServer, ToolServerRequest},
    connection::{OauthSettings, ServerAuth},
    draft::DraftCheck,
};
use praxa_egress::Guard;
use praxa_proto::api::Caller;
use praxa_service::{Cache, Result};
use praxa_tools::Server;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::vault::{Secret, Vault};

const MAX_HEADERS: usize = 16;
const MAX_HEADER_BYTES: usize = 8192;
/// The transport sets these.
const OWN_HEADERS: [&str; 6] = ["host", "content-length", "content-type", "transfer-encoding", "connection", "accept"];

pub struct OwnServers {
    vault: Vault,
    egress: Guard,
    /// By tenant and name. A change on another replica holds here within its lifetime.
    current: Cache<(String, String), Option<Arc<Server>>>,
    /// By a hash of the tenant, name and settings, so that a server that has not changed keeps its connection.
    connected: Cache<String, Arc<Server>>,
}

impl OwnServers {
    pub fn new(vault: Vault, egress: Guard) -> Self {
        Self {
            vault,
            egress,
            current: Cache::new(Duration::from_secs(2)),
            connected: Cache::new(Duration::from_secs(3600)),
        }
    }

    /// A failure that is not retryable means that its settings cannot be decrypted.
    pub async fn get(&self, tenant: &str, name: &str) -> Result<Option<Arc<Server>>> {
        self.current.get_or_load((tenant.to_owned(), name.to_owned()), self.load(tenant, name)).await
    }

    pub async fn names(&self, tenant: &str) -> Result<Vec<String>> {
        Ok(self.vault.list(Secret::ToolServer, tenant).await?.into_iter().map(|listed| listed.name).collect())
    }

    /// One that cannot be decrypted is listed by its name alone, so that it can be set again or removed.
    pub async fn list(&self, tenant: &str) -> Result<Page<ToolServer>> {
        let mut data = Vec::new();
        for name in self.names(tenant).await? {
            let settings = match self.vault.open(Secret::ToolServer, tenant, &name).await {
                Ok(Some(settings)) => serde_json::from_str(settings.expose_secret())?,
                Ok(None) => continue,
                Err(failure) if failure.0.retryable => return Err(failure),
                Err(_) => ToolServerRequest::default(),
            };
            data.push(without_secrets(name, settings));
        }
        Ok(Page { data, next_cursor: None })
    }

    async fn vet(&self, name: &str, settings: &ToolServerRequest) -> Result<()> {
        self.egress.vet(&settings.url).await.map_err(|refused| Problem::invalid_field("url", refused.to_string()))?;
        self.connect(name, settings).map(drop)
    }

    pub async fn check(&self, tenant: &str, name: &str, draft: ToolServerRequest) -> Result<DraftCheck> {
        self.vet(name, &draft).await?;
        let secrets = |settings: ToolServerRequest| (settings.headers, settings.oauth.and_then(|it| it.client_secret));
        let changes_secrets = match self.vault.open(Secret::ToolServer, tenant, name).await {
            Ok(Some(stored)) => secrets(serde_json::from_str(stored.expose_secret())?) != secrets(draft),
            Err(failure) if failure.0.retryable => return Err(failure),
            unread => unread.is_err(),
        };
        Ok(DraftCheck { changes_secrets })
    }

    pub async fn set(&self, by: &Caller, name: String, settings: ToolServerRequest) -> Result<ToolServer> {
        self.vet(&name, &settings).await?;
        let detail = json!({"name": name, "trustAnnotations": settings.trust_annotations, "auth": settings.auth});
        self.vault.set(Secret::ToolServer, by, &name, &serde_json::to_string(&settings)?, detail).await?;
        self.current.clear();
        Ok(without_secrets(name, settings))
    }

    pub async fn remove(&self, by: &Caller, name: &str) -> Result<()> {
        self.vault.remove(Secret::ToolServer, by, name, json!({"name": name})).await?;
        self.current.clear();
        Ok(())
    }

    async fn load(&self, tenant: &str, name: &str) -> Result<Option<Arc<Server>>> {
        let Some(settings) = self.vault.open(Secret::ToolServer, tenant, name).await? else { return Ok(None) };
        let identity = praxa_json::canonical_hash(&json!([tenant, name, settings.expose_secret()]));
        let connect = async { self.connect(name, &serde_json::from_str(settings.expose_secret())?) };
        // One that the operator's egress rules no longer allow is as good as gone.
        Ok(self.connected.get_or_load(identity, connect).await.ok())
    }

    fn connect(&self, name: &str, settings: &ToolServerRequest) -> Result<Arc<Server>> {
        let (url, client) = self
            .egress
            .client_for(&settings.url)
            .map_err(|refused| Problem::invalid_field("url", refused.to_string()))?;
        let headers = &settings.headers;
        if headers.len() > MAX_HEADERS
            || headers.iter().any(|(name, value)| name.len() + value.len() > MAX_HEADER_BYTES)
        {
            return Err(Problem::invalid_field(
                "headers",
                format!("may be {MAX_HEADERS}, of {MAX_HEADER_BYTES} bytes each"),
            )
            .into());
        }
        if let Some(name) = headers.keys().find(|name| OWN_HEADERS.contains(&name.to_lowercase().as_str())) {
            return Err(Problem::invalid_field("headers", format!("{name} is set by the transport")).into());
        }
        let (usual, oauth) = (ToolServerConfig::default(), settings.oauth.clone().unwrap_or_default());
        let config = ToolServerConfig {
            url: Some(HttpUrl(url)),
            headers: headers.clone(),
            trust_annotations: settings.trust_annotations,
            auth: settings.auth.map(|auth| if auth == ServerAuth::User { ToolAuth::User } else { ToolAuth::Tenant }),
            oauth: OauthClient {
                client_id: oauth.client_id,
                // The one variable that there is for this server.
                client_secret_env: oauth.client_secret.as_ref().map(|_| "SECRET".to_owned()),
                scopes: oauth.scopes.into_iter().map(|scope| scope.0).collect(),
                issuer: oauth.issuer,
            },
            timeout_seconds: settings
                .timeout_seconds
                .map_or(usual.timeout_seconds, |given| Seconds::whole(given.into())),
            max_result_bytes: settings.max_result_bytes.map_or(usual.max_result_bytes, |given| given as usize),
            ..usual
        };
        config.check(name).map_err(|complaint| Problem::invalid_field("auth", complaint))?;
        Server::with_client(name, &config, &|_| oauth.client_secret.clone(), client.clone())
            .map_err(|error| Problem::invalid_field("headers", error.0).into())
    }
}

fn without_secrets(name: String, settings: ToolServerRequest) -> ToolServer {
    let ToolServerRequest { url, headers, trust_annotations, auth, oauth, timeout_seconds, max_result_bytes } =
        settings;
    let has_client_secret = oauth.as_ref().is_some_and(|it| it.client_secret.is_some());
    let (header_names, oauth) =
        (headers.into_keys().collect(), oauth.map(|it| OauthSettings { client_secret: None, ..it }));
    ToolServer {
        name,
        url,
        header_names,
        has_client_secret,
        trust_annotations,
        auth,
        oauth,
        timeout_seconds,
        max_result_bytes,
    }
}
