use axum::{
    Json,
    extract::{Path, Query},
    http::{HeaderMap, StatusCode},
};
use praxa_contract::{
    Identifier, Page, PageQuery,
    schedule::{Firing, Schedule, ScheduleChange, ScheduleRequest},
};
use praxa_service::Result;

use crate::{
    App,
    auth::Who,
    extract::{Body, GuardBody, idempotency_key},
};

/// List schedules
#[utoipa::path(get, path = "/v1/schedules", tag = "Schedules", security(("ApiKeyAuth" = ["runs:read"])),
    params(PageQuery), responses((status = 200, description = "One page.", body = Page<Schedule>)))]
pub async fn list_schedules(
    gateway: App,
    principal: Who,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<Schedule>>> {
    gateway.schedule_page(&principal.caller, page).await.map(Json)
}

/// Get a schedule, with its next times and its firings
#[utoipa::path(get, path = "/v1/schedules/{id}", tag = "Schedules", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path)), responses((status = 200, description = "The schedule.", body = Schedule)))]
pub async fn get_schedule(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Schedule>> {
    gateway.schedule(&principal.caller, &id).await.map(Json)
}

/// Make or replace a schedule
///
/// It gets a new key, which stands for the caller. Replacing someone else's also takes `admin`.
#[utoipa::path(put, path = "/v1/schedules/{id}", tag = "Schedules", security(("ApiKeyAuth" = ["execute:write"])),
    params(("id" = Identifier, Path)), request_body = ScheduleRequest, responses((status = 200, description = "The schedule.", body = Schedule)))]
pub async fn put_schedule(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    GuardBody(request): GuardBody<ScheduleRequest>,
) -> Result<Json<Schedule>> {
    gateway.put_schedule(&principal, &id, request).await?;
    get_schedule(gateway, principal, Path(id)).await
}

/// Pause or resume a schedule
#[utoipa::path(patch, path = "/v1/schedules/{id}", tag = "Schedules", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), request_body = ScheduleChange, responses((status = 200, description = "It stays its maker's.", body = Schedule)))]
pub async fn change_schedule(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(change): Body<ScheduleChange>,
) -> Result<Json<Schedule>> {
    gateway.pause_schedule(&principal, &id, change.paused).await?;
    get_schedule(gateway, principal, Path(id)).await
}

/// Delete a schedule
#[utoipa::path(delete, path = "/v1/schedules/{id}", tag = "Schedules", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), responses((status = 204, description = "What it has started goes on.")))]
pub async fn delete_schedule(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.delete_schedule(&principal, &id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Fire a schedule now
///
/// Its `overlap` applies, and a pause does not.
#[utoipa::path(post, path = "/v1/schedules/{id}/trigger", tag = "Schedules", security(("ApiKeyAuth" = ["execute:write"]), ("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path), ("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key returns the first firing.")),
    responses((status = 200, description = "With its run or batch, or why it has none.", body = Firing)))]
pub async fn trigger_schedule(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Firing>> {
    gateway.trigger_schedule(&principal, &id, idempotency_key(&headers)?).await.map(Json)
}
