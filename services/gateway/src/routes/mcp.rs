use axum::{
    Json,
    extract::{Query, Request},
    http::HeaderMap,
    response::Response,
};
use praxa_service::{Failure, Result};
use serde_json::Value;
use tracing::Instrument;

use crate::{
    App,
    auth::Who,
    extract::read_bytes,
    mcp::{self, Options},
};

/// The fabric as an MCP server
///
/// It speaks Streamable HTTP. Each `tools/call` is a run.
#[utoipa::path(post, path = "/mcp", tag = "MCP", security(("ApiKeyAuth" = ["execute:write"])),
    params(Options, ("X-Praxa-Context" = Option<String>, Header, nullable = false, description = "A task's `context`, as JSON.")),
    request_body = Object,
    responses((status = 200, description = "JSON-RPC.", content((Object = "application/json"), (Object = "text/event-stream"))),
        (status = 202, description = "A notification is accepted."),
        (status = 400, description = "A JSON-RPC error, or a problem with the URL or a header.", content((Object = "application/json"), (Object = "application/problem+json"))),
        (status = 404, description = "A JSON-RPC error: there is no such method.", body = Object)))]
pub async fn serve_mcp(
    gateway: App,
    principal: Who,
    Query(options): Query<Options>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response> {
    let connection = mcp::Connection::new(gateway.0, principal.0, options, headers)?;
    let body = read_bytes(request).await?;
    // Apart from the connection, whose closing must not abandon a write that is being admitted.
    let responding = async move { connection.respond(&body).await };
    tokio::spawn(responding.in_current_span()).await.map_err(Failure::internal)
}

/// Tell MCP clients where to sign in
///
/// RFC 9728's metadata. It is a 404 unless a JWT issuer is configured.
#[utoipa::path(get, path = "/.well-known/oauth-protected-resource/mcp", tag = "MCP", security(()),
    responses((status = 200, description = "The issuers.", body = Object)))]
pub async fn get_resource_metadata(gateway: App, headers: HeaderMap) -> Result<Json<Value>> {
    mcp::sign_in::metadata(&gateway, &headers).map(Json)
}
