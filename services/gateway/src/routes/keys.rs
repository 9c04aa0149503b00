use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use praxa_contract::{
    Page, PageQuery,
    access::{ApiKey, KeyRequest, SignInCode},
};
use praxa_service::Result;

use crate::{
    App,
    auth::{Who, keys},
    extract::Body,
};

/// List API keys
#[utoipa::path(get, path = "/v1/keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page, without the secrets.", body = Page<ApiKey>)))]
pub async fn list_keys(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Json<Page<ApiKey>>> {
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
) -> Result<(StatusCode, Json<ApiKey>)> {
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

/// Make a code that signs in to the console
///
/// Unlike a key, it is safe to print: it works once, within an hour.
#[utoipa::path(post, path = "/v1/sign-in-codes", tag = "Keys", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 201, description = "The code.", body = SignInCode)))]
pub async fn create_sign_in_code(gateway: App, principal: Who) -> Result<(StatusCode, Json<SignInCode>)> {
    Ok((StatusCode::CREATED, Json(SignInCode { code: gateway.auth.keys.mint_code(&principal).await? })))
}

/// Exchange a sign-in code for a key
#[utoipa::path(post, path = "/v1/sign-in", tag = "Keys", security(()), request_body = SignInCode,
    responses((status = 201, description = "A key for up to 12 hours. It has the subject and scopes of the code's maker, shares its caps, and ends with it.", body = ApiKey)))]
pub async fn sign_in(gateway: App, Body(SignInCode { code }): Body<SignInCode>) -> Result<(StatusCode, Json<ApiKey>)> {
    Ok((StatusCode::CREATED, Json(gateway.auth.keys.redeem_code(&code).await?)))
}
