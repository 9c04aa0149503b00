use axum::{
    extract::{Path, Query},
    http::StatusCode,
    response::Response,
};
use praxa_contract::{
    Page, PageQuery,
    memory::{Erased, Memory, MemoryFilter, MemoryRequest},
};
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

/// Add a memory
#[utoipa::path(post, path = "/v1/memories", tag = "Memory", security(("ApiKeyAuth" = ["execute:write"])), request_body = MemoryRequest,
    responses((status = 201, description = "The memory.", body = Memory)))]
pub async fn create_memory(
    gateway: App,
    principal: Who,
    headers: axum::http::HeaderMap,
    Body(memory): Body<MemoryRequest>,
) -> Result<(StatusCode, Response)> {
    let id =
        crate::extract::id_for_key("mem_", &principal.caller, &headers, serde_json::json!(memory)).unwrap_or_default();
    Ok((StatusCode::CREATED, relay(gateway.peers.scheduler().create_memory(principal.put(id, memory)).await)?))
}

/// List memories, newest first
#[utoipa::path(get, path = "/v1/memories", tag = "Memory", security(("ApiKeyAuth" = ["runs:read"])), params(MemoryFilter, PageQuery),
    responses((status = 200, description = "One page.", body = Page<Memory>)))]
pub async fn list_memories(
    gateway: App,
    principal: Who,
    filter: Query<MemoryFilter>,
    page: Query<PageQuery>,
) -> Result<Response> {
    relay(gateway.peers.scheduler().list_memories(principal.filtered(filter.0, page.0)?).await)
}

/// Erase all the memories of one conversation, user or organization
///
/// Both filters are required.
#[utoipa::path(delete, path = "/v1/memories", tag = "Memory", security(("ApiKeyAuth" = ["runs:write"])), params(MemoryFilter),
    responses((status = 200, description = "How many there were.", body = Erased)))]
pub async fn erase_memories(gateway: App, principal: Who, Query(filter): Query<MemoryFilter>) -> Result<Response> {
    relay(gateway.peers.scheduler().erase_memories(principal.put("", filter)).await)
}

/// Erase a memory
#[utoipa::path(delete, path = "/v1/memories/{id}", tag = "Memory", security(("ApiKeyAuth" = ["runs:write"])), params(("id" = String, Path)),
    responses((status = 204, description = "It is erased.")))]
pub async fn erase_memory(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.scheduler().erase_memory(principal.item(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
