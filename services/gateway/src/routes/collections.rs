use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Identifier, Page, PageQuery,
    collection::{Collection, CollectionRequest, CollectionStatus, SearchRequest, SearchResults},
};
use praxa_proto::api::Document;
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

async fn with_error(gateway: &App, tenant: &str, document: Document) -> Result<Json<Collection>> {
    let mut collection: Collection = serde_json::from_str(&document.json)?;
    if collection.status == CollectionStatus::Indexing && collection.progress.embedded_passages.is_some() {
        collection.error = gateway.indexing_error(tenant).await?;
    }
    Ok(Json(collection))
}

/// Name a set of files as a collection
///
/// Its new files are indexed in the background.
#[utoipa::path(put, path = "/v1/collections/{id}", tag = "Collections", security(("ApiKeyAuth" = ["admin"])), params(("id" = Identifier, Path)),
    request_body = CollectionRequest, responses((status = 200, description = "The collection.", body = Collection)))]
pub async fn put_collection(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(request): Body<CollectionRequest>,
) -> Result<Json<Collection>> {
    Identifier::check("id", &id)?;
    let ids = Vec::from_iter(request.file_ids.iter().map(|id| id.0.as_str()));
    let files = gateway.catalog.files.to_index(principal.tenant(), &ids).await?;
    let stored = gateway.peers.scheduler().put_collection(principal.put(id, (request, files))).await?;
    with_error(&gateway, principal.tenant(), stored.into_inner()).await
}

/// Get a collection, and how far its indexing is
#[utoipa::path(get, path = "/v1/collections/{id}", tag = "Collections", security(("ApiKeyAuth" = ["runs:read"]), ("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), responses((status = 200, description = "The collection.", body = Collection)))]
pub async fn get_collection(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Collection>> {
    let found = gateway.peers.scheduler().get_collection(principal.item(id)).await?;
    with_error(&gateway, principal.tenant(), found.into_inner()).await
}

/// List collections
#[utoipa::path(get, path = "/v1/collections", tag = "Collections", security(("ApiKeyAuth" = ["runs:read"]), ("ApiKeyAuth" = ["admin"])),
    params(PageQuery), responses((status = 200, description = "One page.", body = Page<Collection>)))]
pub async fn list_collections(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Response> {
    relay(gateway.peers.scheduler().list_collections(principal.list(page)?).await)
}

/// Delete a collection
#[utoipa::path(delete, path = "/v1/collections/{id}", tag = "Collections", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "Its passages are erased. Its files stay.")))]
pub async fn delete_collection(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.scheduler().delete_collection(principal.item(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Search a collection
///
/// With an embedding model, the search is a run of one call, and is billed.
#[utoipa::path(post, path = "/v1/collections/{id}/search", tag = "Collections", security(("ApiKeyAuth" = ["execute:write"])),
    params(("id" = String, Path)), request_body = SearchRequest, responses((status = 200, description = "The best passages.", body = SearchResults)))]
pub async fn search_collection(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(request): Body<SearchRequest>,
) -> Result<Response> {
    if gateway.context.config.embedding.is_some() {
        return Ok(Json(gateway.search_by_meaning(&principal, id, request).await?).into_response());
    }
    relay(gateway.peers.scheduler().search_collection(principal.put(id, request)).await)
}
