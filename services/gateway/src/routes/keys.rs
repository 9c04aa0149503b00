use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use praxa_contract::{
    Page, PageQuery,
    access::{ApiKey, Identity, KeyRequest, SignInCode},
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
    /// With false, the keys that came from another key's console links are left out.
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

/// Sign out of the console
#[utoipa::path(post, path = "/v1/sign-out", tag = "Keys", security(("ApiKeyAuth" = [])),
    responses((status = 204, description = "A key that came from a console link is revoked. Any other credential stays as it is.")))]
pub async fn sign_out(gateway: App, principal: Who) -> Result<StatusCode> {
    if let Some(key) = principal.key.as_ref().filter(|key| key.is_from_link) {
        gateway.auth.keys.revoke(&principal.caller, &key.id).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Say who the credential is
#[utoipa::path(get, path = "/v1/me", tag = "Keys", security(("ApiKeyAuth" = [])),
    responses((status = 200, description = "Its subject, tenant and scopes.", body = Identity)))]
pub async fn get_identity(gateway: App, principal: Who) -> Result<Json<Identity>> {
    let (name, key) = (sqlx::query_scalar("select name from tenants where id = $1"), principal.key.as_ref());
    Ok(Json(Identity {
        subject: principal.caller.subject.clone(),
        tenant_id: principal.tenant().to_owned(),
        tenant_name: name.bind(principal.tenant()).fetch_one(&gateway.database).await?,
        scopes: principal.scopes.clone(),
        key_id: key.map(|key| key.id.clone()),
        is_from_link: key.is_some_and(|key| key.is_from_link),
        made_by: key.filter(|key| key.counted_as != key.id).map(|key| key.counted_as.clone()),
        expires_at: key.and_then(|key| key.limits.expires_at),
    }))
}
