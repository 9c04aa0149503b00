use axum::{
    Json,
    extract::{Path, Query, Request},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Identifier, Page, PageQuery,
    batch::{Batch, BatchRequest, BatchRetry, ItemResult, ResultsFormat, ResultsQuery},
    parse_exact_body,
};
use praxa_service::Result;

use crate::{
    App,
    auth::Who,
    batches::{Origin, parse_id},
    extract::{OptionalBody, idempotency_key, read_bytes},
};

/// Start a batch
///
/// Each item becomes an ordinary run. Nothing starts unless every item can be read.
#[utoipa::path(post, path = "/v1/batches", tag = "Batches", security(("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first batch.")), request_body = BatchRequest,
    responses((status = 200, description = "Its items are stored.", body = Batch)))]
pub async fn create_batch(gateway: App, principal: Who, headers: HeaderMap, request: Request) -> Result<Json<Batch>> {
    let batch = gateway.bodies.read(&parse_exact_body(&read_bytes(request).await?)?)?;
    let origin = Origin::Request { idempotency_key: idempotency_key(&headers)? };
    let id = gateway.create_batch(&principal, batch, origin).await?;
    gateway.batch(&principal.caller, id).await.map(Json)
}

/// List batches, newest first
#[utoipa::path(get, path = "/v1/batches", tag = "Batches", security(("ApiKeyAuth" = ["runs:read"])),
    params(PageQuery), responses((status = 200, description = "One page.", body = Page<Batch>)))]
pub async fn list_batches(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Json<Page<Batch>>> {
    gateway.batch_page(&principal.caller, false, page).await.map(Json)
}

/// Get a batch
#[utoipa::path(get, path = "/v1/batches/{id}", tag = "Batches", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path)), responses((status = 200, description = "The batch.", body = Batch)))]
pub async fn get_batch(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Batch>> {
    gateway.batch(&principal.caller, parse_id(&id)?).await.map(Json)
}

/// Get what has become of a batch's items, in their order
///
/// `limit` and `cursor` are read only with `format=json`.
#[utoipa::path(get, path = "/v1/batches/{id}/results", tag = "Batches", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path), ResultsQuery, PageQuery), responses((status = 200, description = "One line for each item, or one page.",
        content((ItemResult = "application/jsonl"), (String = "text/csv"), (Page<ItemResult> = "application/json")))))]
pub async fn get_batch_results(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Query(ResultsQuery { format, status }): Query<ResultsQuery>,
    Query(page): Query<PageQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let (id, tenant) = (gateway.batch(&principal.caller, parse_id(&id)?).await?.id, principal.tenant());
    let (limit, cursor) = (page.limit()?, page.cursor.as_deref().filter(|cursor| !cursor.is_empty()));
    let after = PageQuery::before(cursor.or(Some("0")))?;
    if format == Some(ResultsFormat::Json) {
        return Ok(Json(gateway.item_results(tenant, id, status, after, limit).await?).into_response());
    }
    let accepts_csv = || {
        headers
            .get(header::ACCEPT)
            .and_then(|kinds| kinds.to_str().ok())
            .is_some_and(|kinds| kinds.contains("text/csv"))
    };
    let is_csv = format.map_or_else(accepts_csv, |format| format == ResultsFormat::Csv);
    let kind = if is_csv { "text/csv; charset=utf-8" } else { "application/jsonl" };
    let body = axum::body::Body::from_stream(gateway.0.clone().all_item_results(tenant.to_owned(), id, status, is_csv));
    Ok(([(header::CONTENT_TYPE, kind), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response())
}

/// Cancel a batch
///
/// Its waiting items are skipped at once, and its runs are cancelled. Cancelling twice is not an error.
#[utoipa::path(post, path = "/v1/batches/{id}/cancel", tag = "Batches", security(("ApiKeyAuth" = ["runs:write"])),
    params(("id" = String, Path)), responses((status = 200, description = "It has `completedAt` once its runs have ended.", body = Batch)))]
pub async fn cancel_batch(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Batch>> {
    gateway.cancel_batch(&principal.caller, parse_id(&id)?).await?;
    get_batch(gateway, principal, Path(id)).await
}

/// Run a batch's failed items again
///
/// Those that made a write, or may have, are left be. The batch gets a new key, so this also resumes a paused one.
#[utoipa::path(post, path = "/v1/batches/{id}/retry", tag = "Batches", security(("ApiKeyAuth" = ["execute:write"])),
    params(("id" = String, Path), ("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "A key that was used retries nothing.")),
    request_body = Option<BatchRetry>, responses((status = 200, description = "The items wait again.", body = Batch)))]
pub async fn retry_batch(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
    OptionalBody(mut retry): OptionalBody<BatchRetry>,
) -> Result<Json<Batch>> {
    retry.idempotency_key = idempotency_key(&headers)?.map(Identifier).or(retry.idempotency_key);
    gateway.retry_batch(&principal, parse_id(&id)?, retry).await?;
    get_batch(gateway, principal, Path(id)).await
}

/// Erase a batch that has ended, with its items
#[utoipa::path(delete, path = "/v1/batches/{id}", tag = "Batches", security(("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), responses((status = 204, description = "Its runs stay.")))]
pub async fn delete_batch(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.delete_batch(&principal, parse_id(&id)?).await.map(|()| StatusCode::NO_CONTENT)
}
