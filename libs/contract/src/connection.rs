//! OAuth connections to tool servers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::{Identifier, Timestamp};

/// Whose token a server's calls carry: the one that an administrator connected for the tenant, or each person's own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServerAuth {
    Tenant,
    User,
}

/// For an authorization server that wants a client to be registered beforehand.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OauthSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 2048)]
    pub client_id: Option<String>,
    /// It is stored encrypted, and never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 2048)]
    pub client_secret: Option<String>,
    /// By default those that the server asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 64)]
    pub scopes: Vec<crate::Subject>,
    /// The only authorization server that may be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 2048)]
    pub issuer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionStatus {
    /// It has been begun, and lapses unless it is finished within 15 minutes.
    Pending,
    Connected,
    /// It works, and the server has asked for more scopes. Connect again to grant them.
    NeedsScopes,
    /// Its token cannot be renewed. Connect again.
    Expired,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub id: String,
    /// The server's name when it was connected. The connection holds for any server with its URL.
    pub server: String,
    pub url: String,
    pub auth: ServerAuth,
    pub status: ConnectionStatus,
    /// Who made it. With `user`, it is theirs.
    pub subject: String,
    /// Their identity provider. Absent for an API key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Where to send the person's browser. Given once, when it is begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorization_url: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionList {
    pub data: Vec<Connection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Every server that needs a connection.
    pub servers: Vec<ConnectableServer>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectableServer {
    pub name: String,
    pub auth: ServerAuth,
    /// Of the caller's own connection, or the tenant's. Absent when there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ConnectionStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ConnectionFilter {
    /// Only this person's.
    pub subject: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionRequest {
    /// A tool server's name.
    pub server: Identifier,
}

/// The members of the address that the authorization server sent the browser back to.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionReturn {
    #[schema(max_length = 256)]
    pub state: String,
    #[schema(max_length = 8192)]
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 2048)]
    pub iss: Option<String>,
}

/// Under where people reach the gateway.
pub const CALLBACK_PATH: &str = "/v1/connections/callback";
pub const CLIENT_DOCUMENT_PATH: &str = "/v1/connections/client.json";
pub const CONSOLE_PAGE: &str = "#/settings/connections";

/// What an authorization server is told of us, in a registration or in our metadata document.
pub fn client_metadata(redirect_uri: &str) -> Value {
    json!({
        "client_name": "Praxa Fabric",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": if redirect_uri.starts_with("https:") { "web" } else { "native" },
    })
}

/// What the scheduler must know of a request, beside who made it.
#[derive(Serialize, Deserialize)]
pub struct Standing<T> {
    pub is_admin: bool,
    /// It may list everyone's.
    pub sees_all: bool,
    /// Where people reach the gateway.
    pub base_url: String,
    pub asked: T,
}
