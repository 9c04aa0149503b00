use axum::{Json, extract::Path, http::StatusCode};
use praxa_contract::{
    Page, Problem,
    access::{ProviderKey, ProviderKeyRequest},
};
use praxa_proto::api::PutProviderKeyRequest;
use praxa_service::{Outcome, audit};
use serde_json::json;

use crate::{App, auth::Who, extract::Body};

/// List the providers that the tenant has its own key for
#[utoipa::path(get, path = "/v1/provider-keys", tag = "Keys", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "All of them, without the keys.", body = Page<ProviderKey>)))]
pub async fn list_provider_keys(gateway: App, principal: Who) -> Outcome<Json<Page<ProviderKey>>> {
    let query = sqlx::query_as("select provider, created_at from own_providers where tenant_id = $1 order by provider");
    let rows = query.bind(principal.tenant()).fetch_all(&gateway.database).await?;
    let data = rows.into_iter().map(|(provider, created_at)| ProviderKey { provider, created_at }).collect();
    Ok(Json(Page { data, next_cursor: None }))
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
) -> Outcome<(StatusCode, Json<ProviderKey>)> {
    let (ProviderKeyRequest { provider, key }, providers) = (request, &gateway.context.config.providers);
    if !providers.contains_key(&provider) {
        let known: Vec<_> = providers.keys().map(String::as_str).collect();
        return Err(Problem::invalid_field("provider", format!("must be one of: {}", known.join(", "))).into());
    }
    // The scheduler has the key before any run is admitted to use it.
    let handed = PutProviderKeyRequest { tenant_id: principal.tenant().to_owned(), provider: provider.clone(), key };
    gateway.peers.scheduler().put_provider_key(handed).await?;

    let mut transaction = gateway.database.begin().await?;
    let created_at = sqlx::query_scalar(
        "insert into own_providers values ($1, $2) on conflict (tenant_id, provider) do update set created_at = now() returning created_at",
    )
    .bind(principal.tenant())
    .bind(&provider)
    .fetch_one(&mut *transaction)
    .await?;
    audit::record(&mut transaction, &principal.caller, "provider_key.set", json!({"provider": provider})).await?;
    transaction.commit().await?;
    gateway.own_things.clear();
    Ok((StatusCode::CREATED, Json(ProviderKey { provider, created_at })))
}

/// Remove the tenant's own key for a provider
#[utoipa::path(delete, path = "/v1/provider-keys/{provider}", tag = "Keys", security(("ApiKeyAuth" = ["admin"])),
    params(("provider" = String, Path)), responses((status = 204, description = "New runs use the operator's key.")))]
pub async fn delete_provider_key(gateway: App, principal: Who, Path(provider): Path<String>) -> Outcome<StatusCode> {
    let mut transaction = gateway.database.begin().await?;
    let delete = sqlx::query("delete from own_providers where tenant_id = $1 and provider = $2")
        .bind(principal.tenant())
        .bind(&provider);
    if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(Problem::not_found("provider key").into());
    }
    gateway.peers.scheduler().delete_provider_key(principal.item(&provider)).await?;
    audit::record(&mut transaction, &principal.caller, "provider_key.removed", json!({"provider": provider})).await?;
    transaction.commit().await?;
    gateway.own_things.clear();
    Ok(StatusCode::NO_CONTENT)
}
