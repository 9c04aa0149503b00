use axum::{
    Json,
    extract::{Path, Query, Request},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use mime_guess::Mime;
use praxa_contract::{Page, PageQuery, Problem, access::Scope, catalog::File};
use praxa_service::Result;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::{
    App,
    auth::Who,
    extract::{id_for_key, read_bytes},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Naming {
    /// The file's name, for a body that is not a form.
    name: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form")]
struct Upload {
    #[schema(value_type = String, format = Binary)]
    file: Vec<u8>,
}

/// Upload a file
///
/// The body is the file, or a form with the part `file`. It may be 16 MiB. The same file with the same
/// `Idempotency-Key` is stored once.
#[utoipa::path(post, path = "/v1/files", tag = "Files", security(("ApiKeyAuth" = ["execute:write"])), params(Naming),
    request_body(content((Upload = "multipart/form-data"), (String = "application/octet-stream"))),
    responses((status = 201, description = "The file.", body = File)))]
pub async fn upload_file(
    gateway: App,
    principal: Who,
    Query(naming): Query<Naming>,
    request: Request,
) -> Result<(StatusCode, Json<File>)> {
    let declared =
        request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.parse::<Mime>().ok());
    let headers = request.headers().clone();
    let body = Bytes::from(read_bytes(request).await?);
    let (name, declared, bytes) = match declared.as_ref().and_then(|kind| multer::parse_boundary(kind).ok()) {
        Some(boundary) => read_form(body, boundary).await?,
        None => (None, declared, body),
    };
    let name = naming.name.or(name).unwrap_or_else(|| "file".to_owned());
    if !(1..=255).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Problem::invalid_field("name", "must be 1 to 255 characters, and none a control character").into());
    }
    if bytes.is_empty() {
        return Err(Problem::invalid_field("file", "is empty").into());
    }
    // These are what curl, and browsers on Windows, say of a file whose type they do not know.
    let vague = ["application/octet-stream", "application/x-www-form-urlencoded", "application/vnd.ms-excel"];
    let declared = declared.filter(|kind| !vague.contains(&kind.essence_str()) && kind.essence_str().len() <= 128);
    let media_type = declared.unwrap_or_else(|| mime_guess::from_path(&name).first_or_octet_stream());
    let id =
        id_for_key("file_", &principal.caller, &headers, serde_json::json!([name, praxa_json::sha256_hex(&bytes)]));
    let file = gateway.catalog.files.store(id, &principal.caller, &name, media_type.essence_str(), &bytes).await?;
    Ok((StatusCode::CREATED, Json(file)))
}

async fn read_form(body: Bytes, boundary: String) -> Result<(Option<String>, Option<Mime>, Bytes), Problem> {
    let malformed = |error: multer::Error| Problem::invalid_field("$", format!("the form cannot be read: {error}"));
    let mut form = multer::Multipart::new(futures::stream::iter([Ok::<_, std::io::Error>(body)]), boundary);
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        if part.name() == Some("file") {
            return Ok((
                part.file_name().map(str::to_owned),
                part.content_type().cloned(),
                part.bytes().await.map_err(malformed)?,
            ));
        }
    }
    Err(Problem::invalid_field("file", "is required"))
}

/// List files, newest first
#[utoipa::path(get, path = "/v1/files", tag = "Files", security(("ApiKeyAuth" = ["runs:read"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<File>)))]
pub async fn list_files(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Json<Page<File>>> {
    gateway.catalog.files.page(&principal.caller, page).await.map(Json)
}

/// Get a file's name, type and size
#[utoipa::path(get, path = "/v1/files/{id}", tag = "Files", security(("ApiKeyAuth" = ["runs:read"])), params(("id" = String, Path)),
    responses((status = 200, description = "The file.", body = File)))]
pub async fn get_file(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<File>> {
    gateway.catalog.files.get(&principal.caller, &id).await.map(Json)
}

/// Download a file
#[utoipa::path(get, path = "/v1/files/{id}/content", tag = "Files", security(("ApiKeyAuth" = ["runs:read"])), params(("id" = String, Path)),
    responses((status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream")))]
pub async fn download_file(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    let bytes = gateway.catalog.files.content(&principal.caller, &id).await?;
    // Never under its own type, so that no browser runs it on this origin.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, bytes).into_response())
}

/// Get a file's text, as a model gets it
#[utoipa::path(get, path = "/v1/files/{id}/text", tag = "Files", security(("ApiKeyAuth" = ["runs:read"])), params(("id" = String, Path)),
    responses((status = 200, description = "A document's is Markdown. A PDF's has a line such as `[page 7]` before each page.", body = String, content_type = "text/plain")))]
pub async fn get_file_text(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], gateway.catalog.files.text(&principal.caller, &id).await?)
        .into_response())
}

/// Delete a file
///
/// It also leaves the collections that have it, which takes the scope `admin`.
#[utoipa::path(delete, path = "/v1/files/{id}", tag = "Files", security(("ApiKeyAuth" = ["execute:write"])), params(("id" = String, Path)),
    responses((status = 204, description = "It is deleted. A run that uses it goes on without it.")))]
pub async fn delete_file(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    if gateway.catalog.files.is_collected(&principal.caller, &id).await? {
        principal.require(Scope::Admin, "Deleting a file that a collection has")?;
        gateway.peers.scheduler().forget_file(principal.item(&id)).await?;
    }
    gateway.catalog.files.delete(principal.tenant(), &id).await.map(|()| StatusCode::NO_CONTENT)
}
