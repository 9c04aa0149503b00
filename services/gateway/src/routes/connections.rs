use axum::{
    Json,
    extract::{Path, Query, RawQuery},
    http::{HeaderMap, StatusCode},
    response::{Redirect, Response},
};
use praxa_contract::{
    PageQuery,
    access::Scope,
    connection::{
        CALLBACK_PATH, CLIENT_DOCUMENT_PATH, CONSOLE_PAGE, Connection, ConnectionFilter, ConnectionList,
        ConnectionRequest, ConnectionReturn, Standing, client_metadata,
    },
};
use praxa_service::Result;
use serde_json::Value;

use crate::{
    App,
    auth::Who,
    extract::{Body, origin},
    peers::relay,
    principal::Principal,
};

fn standing<T>(principal: &Principal, asked: T) -> Standing<T> {
    let is_admin = principal.scopes.contains(&Scope::Admin);
    let acts_for_users = principal.key.is_some() && principal.scopes.contains(&Scope::ConnectionsUse);
    Standing { is_admin, sees_all: is_admin || acts_for_users, base_url: String::new(), asked }
}

fn base_url(gateway: &App, headers: &HeaderMap) -> String {
    gateway.context.config.console.base_url(&origin(headers)).to_owned()
}

/// List connections, newest first
///
/// The caller's own, and the tenant's. With `admin`, or a key with `connections:use`, everyone's.
#[utoipa::path(get, path = "/v1/connections", tag = "Connections", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])), params(ConnectionFilter, PageQuery),
    responses((status = 200, description = "One page, without tokens.", body = ConnectionList)))]
pub async fn list_connections(
    gateway: App,
    principal: Who,
    filter: Query<ConnectionFilter>,
    page: Query<PageQuery>,
) -> Result<Response> {
    relay(gateway.peers.scheduler().list_connections(principal.filtered(standing(&principal, filter.0), page.0)?).await)
}

/// Begin to connect a tool server
///
/// It replaces any that the caller had begun for that server. A server with `"auth": "tenant"` takes `admin`.
#[utoipa::path(post, path = "/v1/connections", tag = "Connections", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])), request_body = ConnectionRequest,
    responses((status = 201, description = "Send the person's browser to its `authorizationUrl`.", body = Connection)))]
pub async fn begin_connection(
    gateway: App,
    principal: Who,
    headers: HeaderMap,
    Body(request): Body<ConnectionRequest>,
) -> Result<(StatusCode, Response)> {
    let asked = Standing { base_url: base_url(&gateway, &headers), ..standing(&principal, request) };
    Ok((StatusCode::CREATED, relay(gateway.peers.scheduler().begin_connection(principal.put("", asked)).await)?))
}

/// Finish connecting a tool server
///
/// Only whoever began it can. It is safe to send again.
#[utoipa::path(post, path = "/v1/connections/finish", tag = "Connections", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])), request_body = ConnectionReturn,
    responses((status = 200, description = "It is connected, and runs that waited for it go on.", body = Connection)))]
pub async fn finish_connection(
    gateway: App,
    principal: Who,
    Body(returned): Body<ConnectionReturn>,
) -> Result<Response> {
    relay(gateway.peers.scheduler().finish_connection(principal.put("", standing(&principal, returned))).await)
}

/// Get a connection
#[utoipa::path(get, path = "/v1/connections/{id}", tag = "Connections", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 200, description = "The connection, without its tokens.", body = Connection)))]
pub async fn get_connection(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.scheduler().get_connection(principal.put(id, standing(&principal, ()))).await)
}

/// Revoke a connection
///
/// One's own, or with `admin` any.
#[utoipa::path(delete, path = "/v1/connections/{id}", tag = "Connections", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "Its tokens are erased, and its authorization server is told if it can be.")))]
pub async fn revoke_connection(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.scheduler().revoke_connection(principal.put(id, standing(&principal, ()))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The redirect URI of tool servers' OAuth
///
/// It connects nothing. The console does, once it knows who the person is.
#[utoipa::path(get, path = "/v1/connections/callback", tag = "Connections", security(()),
    responses((status = 303, description = "To the console, with the query in the fragment.")))]
pub async fn return_from_authorization(RawQuery(query): RawQuery) -> Redirect {
    let members = url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(members).finish();
    Redirect::to(&format!("/console{CONSOLE_PAGE}?{query}"))
}

/// This installation's OAuth client metadata document
#[utoipa::path(get, path = "/v1/connections/client.json", tag = "Connections", security(()),
    responses((status = 200, description = "Its own URL is the client's id.", body = Object)))]
pub async fn get_client_metadata(gateway: App, headers: HeaderMap) -> Json<Value> {
    let base = base_url(&gateway, &headers);
    let mut document = client_metadata(&format!("{base}{CALLBACK_PATH}"));
    document["client_id"] = format!("{base}{CLIENT_DOCUMENT_PATH}").into();
    Json(document)
}
