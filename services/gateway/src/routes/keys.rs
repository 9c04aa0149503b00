use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use praxa_contract::{
    Page, PageQuery,
    access::{ApiKey, KeyRequest},
};
use praxa_service::Outcome;

use crate::{
    App,
    auth::{Who, keys},
    extract::Body,
};

/// List API keys
#[utoipa::path(get, path = "/v1/keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page, without the secrets.", body = Page<ApiKey>)))]
pub async fn list_keys(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Outcome<Json<Page<ApiKey>>> {
    gateway
        .auth
        .keys
        .page(principal.tenant(), PageQuery::before(page.cursor.as_deref())?, page.limit()?)
        .await
        .map(Json)
}

/// Make an API key
#[utoipa::path(post, path = "/v1/keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), request_body = KeyRequest,
    responses((status = 201, description = "The key, shown this once.", body = ApiKey)))]
pub async fn create_key(
    gateway: App,
    principal: Who,
    Body(request): Body<KeyRequest>,
) -> Outcome<(StatusCode, Json<ApiKey>)> {
    let mut transaction = gateway.database.begin().await?;
    let key = keys::create(&mut transaction, &principal.caller, request).await?;
    transaction.commit().await?;
    Ok((StatusCode::CREATED, Json(key)))
}

/// Revoke an API key
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "It is refused here at once, and on every replica within 5 s.")))]
pub async fn revoke_key(gateway: App, principal: Who, Path(id): Path<String>) -> Outcome<StatusCode> {
    gateway.auth.keys.revoke(&principal.caller, &id).await.map(|()| StatusCode::NO_CONTENT)
}
