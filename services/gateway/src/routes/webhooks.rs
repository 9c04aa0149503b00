use axum::{
    extract::{Path, Query, Request},
    http::StatusCode,
    response::Response,
};
use praxa_contract::{
    Page, PageQuery, members,
    webhook::{
        DeliveryFilter, ReplayRange, Replayed, SecretRotation, WebhookChange, WebhookDelivery, WebhookEndpoint,
        WebhookPayload, WebhookRegistration,
    },
};
use praxa_service::Result;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use crate::{
    App, Gateway,
    auth::Who,
    extract::{OptionalBody, origin, read_json},
    peers::relay,
    sse,
};

async fn read_endpoint<T: ToSchema + DeserializeOwned>(gateway: &Gateway, request: Request) -> Result<T> {
    parse_endpoint(gateway, read_json(request).await?)
}

pub(super) fn parse_endpoint<T: ToSchema + DeserializeOwned>(
    gateway: &Gateway,
    mut body: serde_json::Value,
) -> Result<T> {
    members::check_webhook(&body)?;
    members::read_event_types_as_events(&mut body)?;
    Ok(gateway.bodies.read(&body)?)
}

/// Register a webhook endpoint
///
/// It gets the events that are committed from now on.
#[utoipa::path(post, path = "/v1/webhooks", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    request_body = WebhookRegistration,
    responses((status = 201, description = "The endpoint and its secret, shown this once.", body = WebhookEndpoint)))]
pub async fn register_webhook(gateway: App, principal: Who, request: Request) -> Result<(StatusCode, Response)> {
    let origin = origin(request.headers());
    let body: WebhookRegistration = read_endpoint(&gateway, request).await?;
    Ok((StatusCode::CREATED, relay(gateway.peers.webhooks().create_endpoint(principal.put(origin, body)).await)?))
}

/// List webhook endpoints
#[utoipa::path(get, path = "/v1/webhooks", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(PageQuery), responses((status = 200, description = "One page.", body = Page<WebhookEndpoint>)))]
pub async fn list_webhooks(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Response> {
    relay(gateway.peers.webhooks().list_endpoints(principal.list(page)?).await)
}

/// Get a webhook endpoint
#[utoipa::path(get, path = "/v1/webhooks/{id}", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), responses((status = 200, description = "The endpoint.", body = WebhookEndpoint)))]
pub async fn get_webhook(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.webhooks().get_endpoint(principal.item(id)).await)
}

/// Change, disable or enable a webhook endpoint
#[utoipa::path(patch, path = "/v1/webhooks/{id}", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), request_body = WebhookChange,
    responses((status = 200, description = "The endpoint.", body = WebhookEndpoint)))]
pub async fn change_webhook(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    request: Request,
) -> Result<Response> {
    let body: WebhookChange = read_endpoint(&gateway, request).await?;
    relay(gateway.peers.webhooks().change_endpoint(principal.put(id, body)).await)
}

/// Delete a webhook endpoint and its deliveries
#[utoipa::path(delete, path = "/v1/webhooks/{id}", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), responses((status = 204, description = "It is deleted.")))]
pub async fn delete_webhook(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.webhooks().delete_endpoint(principal.item(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Rotate an endpoint's secret
///
/// Deliveries carry both signatures until the grace period ends.
#[utoipa::path(post, path = "/v1/webhooks/{id}/rotate-secret", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), request_body = Option<SecretRotation>,
    responses((status = 200, description = "The endpoint and its new secret.", body = WebhookEndpoint)))]
pub async fn rotate_webhook_secret(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    OptionalBody(body): OptionalBody<SecretRotation>,
) -> Result<Response> {
    relay(gateway.peers.webhooks().rotate_secret(principal.put(id, body)).await)
}

/// Replay an endpoint's dead letters from a time range
#[utoipa::path(post, path = "/v1/webhooks/{id}/replay", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), request_body = Option<ReplayRange>,
    responses((status = 200, description = "They are pending again.", body = Replayed)))]
pub async fn replay_dead_letters(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    OptionalBody(body): OptionalBody<ReplayRange>,
) -> Result<Response> {
    relay(gateway.peers.webhooks().replay_dead_letters(principal.put(id, body)).await)
}

/// List deliveries with their attempts, newest first
#[utoipa::path(get, path = "/v1/webhook-deliveries", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(DeliveryFilter, PageQuery), responses((status = 200, description = "One page.", body = Page<WebhookDelivery>)))]
pub async fn list_deliveries(
    gateway: App,
    principal: Who,
    filter: Query<DeliveryFilter>,
    page: Query<PageQuery>,
) -> Result<Response> {
    relay(gateway.peers.webhooks().list_deliveries(principal.filtered(filter.0, page.0)?).await)
}

/// Get a delivery with its payload
#[utoipa::path(get, path = "/v1/webhook-deliveries/{id}", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), responses((status = 200, description = "The delivery.", body = WebhookDelivery)))]
pub async fn get_delivery(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.webhooks().get_delivery(principal.item(id)).await)
}

/// Send a delivery again, under the same id
#[utoipa::path(post, path = "/v1/webhook-deliveries/{id}/replay", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    params(("id" = String, Path)), responses((status = 200, description = "It is pending again.", body = Replayed)))]
pub async fn replay_delivery(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.webhooks().replay_delivery(principal.item(id)).await)
}

/// Stream the tenant's events as they happen
///
/// For development. It cannot be resumed, and a client that falls behind misses events.
#[utoipa::path(get, path = "/v1/events", tag = "Webhooks", security(("ApiKeyAuth" = ["webhooks:write"])),
    responses((status = 200, description = "What webhooks are sent.", body = WebhookPayload, content_type = "text/event-stream")))]
pub async fn stream_tenant_events(gateway: App, principal: Who) -> Result<Response> {
    sse::respond_live(&gateway, principal.tenant()).await
}
