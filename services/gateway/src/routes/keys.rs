use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use praxa_contract::{
    Page, PageQuery,
    access::{ApiKey, KeyRequest},
};
use praxa_service::Result;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    App,
    auth::{Who, keys},
    extract::Body,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct KeyFilter {
    /// With false, the keys that came from another key's console links are left out, and so are those of batches and schedules.
    sign_ins: Option<bool>,
}

/// List API keys
#[utoipa::path(get, path = "/v1/keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), params(KeyFilter, PageQuery),
    responses((status = 200, description = "One page, without the secrets.", body = Page<ApiKey>)))]
pub async fn list_keys(
    gateway: App,
    principal: Who,
    filter: Query<KeyFilter>,
    page: Query<PageQuery>,
) -> Result<Json<Page<ApiKey>>> {
    let (before, limit) = (PageQuery::before(page.cursor.as_deref())?, page.limit()?);
    gateway.auth.keys.page(principal.tenant(), before, limit, filter.sign_ins != Some(false)).await.map(Json)
}

/// Make an API key
#[utoipa::path(post, path = "/v1/keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), request_body = KeyRequest,
    responses((status = 201, description = "The key, shown this once.", body = ApiKey)))]
pub async fn create_key(
    gateway: App,
    principal: Who,
    Body(request): Body<KeyRequest>,
) -> Result<(StatusCode, Json<ApiKey>)> {
    gateway.peers.check_budget(&principal, "budgetId", request.budget_id.as_ref().map(|id| &*id.0)).await?;
    let mut transaction = gateway.database.begin().await?;
    let key = keys::create(&mut transaction, &principal.caller, request).await?;
    transaction.commit().await?;
    Ok((StatusCode::CREATED, Json(key)))
}

/// Revoke an API key
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "It is refused here at once, and on every replica within 5 s.")))]
pub async fn revoke_key(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.auth.keys.revoke(&principal.caller, &id).await.map(|()| StatusCode::NO_CONTENT)
}
