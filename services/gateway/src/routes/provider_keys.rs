use axum::{extract::Path, http::StatusCode, response::Response};
use praxa_contract::{
    Page, Problem,
    access::{ProviderKey, ProviderKeyRequest},
};
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

/// List the providers that the tenant has its own key for
#[utoipa::path(get, path = "/v1/provider-keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "All of them, without the keys.", body = Page<ProviderKey>)))]
pub async fn list_provider_keys(gateway: App, principal: Who) -> Result<Response> {
    relay(gateway.peers.scheduler().list_provider_keys(principal.item("")).await)
}

/// Set the tenant's own key for a provider
///
/// It replaces any earlier one, and is never returned.
#[utoipa::path(post, path = "/v1/provider-keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), request_body = ProviderKeyRequest,
    responses((status = 201, description = "New runs use it.", body = ProviderKey)))]
pub async fn put_provider_key(
    gateway: App,
    principal: Who,
    Body(request): Body<ProviderKeyRequest>,
) -> Result<(StatusCode, Response)> {
    let providers = &gateway.context.config.providers;
    if !providers.contains_key(&request.provider) {
        let known: Vec<_> = providers.keys().map(String::as_str).collect();
        return Err(Problem::invalid_field("provider", format!("must be one of: {}", known.join(", "))).into());
    }
    let key = gateway.peers.scheduler().set_provider_key(principal.put("", request)).await;
    gateway.tenants.forget_standings();
    Ok((StatusCode::CREATED, relay(key)?))
}

/// Remove the tenant's own key for a provider
#[utoipa::path(delete, path = "/v1/provider-keys/{provider}", tag = "Keys", security(("ApiKeyAuth" = ["admin"])),
    params(("provider" = String, Path)), responses((status = 204, description = "New runs use the operator's key.")))]
pub async fn delete_provider_key(gateway: App, principal: Who, Path(provider): Path<String>) -> Result<StatusCode> {
    gateway.peers.scheduler().remove_provider_key(principal.item(provider)).await?;
    gateway.tenants.forget_standings();
    Ok(StatusCode::NO_CONTENT)
}
