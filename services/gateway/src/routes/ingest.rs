use axum::{
    Json,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use praxa_baton::{Envelope, MAX_BATCH_BYTES, MAX_BATCH_EVENTS, OWN_TENANT, Refusal};
use praxa_contract::telemetry::{IngestError, IngestFailure, IngestResult, IngestResults};
use praxa_service::{Failure, Result};
use serde_json::Value;

use crate::{App, auth::Who, extract::read_bytes};

/// An event's id, and what became of it.
type Checked = (Option<String>, Result<Envelope, Refusal>);

/// Take one Baton event
#[utoipa::path(post, path = "/v0/events", tag = "Baton", security(("ApiKeyAuth" = ["events:write"])), request_body = Object,
    responses((status = 201, description = "It is stored.", body = IngestResult), (status = 200, description = "It was stored before.", body = IngestResult)))]
pub async fn ingest_event(gateway: App, principal: Who, request: Request) -> Result<Response> {
    let (body, tenant) = (read_bytes(request).await?, principal.tenant().to_owned());
    let checked = tokio::task::spawn_blocking(move || Envelope::accept(parse(&body)?, &tenant)).await;
    let event = match checked.map_err(Failure::internal)? {
        Ok(event) => event,
        Err(refusal) => return Ok(refuse(refusal)),
    };
    let event_id = Some(event.id.clone());
    let is_new = gateway.intake.add(principal.tenant(), vec![event]).await?[0];
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(stored(event_id, is_new))).into_response())
}

/// Take up to 100 Baton events of one vendor
///
/// The body is `{"events": [...]}`, of 1 MiB at most.
#[utoipa::path(post, path = "/v0/events/batch", tag = "Baton", security(("ApiKeyAuth" = ["events:write"])), request_body = Object,
    responses((status = 200, description = "What became of each.", body = IngestResults)))]
pub async fn ingest_batch(gateway: App, principal: Who, request: Request) -> Result<Response> {
    let (body, tenant) = (read_bytes(request).await?, principal.tenant().to_owned());
    let checked =
        match tokio::task::spawn_blocking(move || check_batch(&body, &tenant)).await.map_err(Failure::internal)? {
            Ok(checked) => checked,
            Err(refusal) => return Ok(refuse(refusal)),
        };
    let (mut accepted, mut results) = (Vec::new(), Vec::new());
    for (event_id, outcome) in checked {
        let error = outcome.map(|event| accepted.push(event)).err().map(error_of);
        results.push(IngestResult { event_id, status: "refused".to_owned(), error });
    }
    let ids: Vec<_> = accepted.iter().map(|event| Some(event.id.clone())).collect();
    let outcomes = ids.into_iter().zip(gateway.intake.add(principal.tenant(), accepted).await?);
    for (result, (event_id, is_new)) in results.iter_mut().filter(|result| result.error.is_none()).zip(outcomes) {
        *result = stored(event_id, is_new);
    }
    Ok(Json(IngestResults { results }).into_response())
}

/// Get a producer's capture settings
#[utoipa::path(get, path = "/v0/settings", tag = "Baton", security(("ApiKeyAuth" = ["events:write"])),
    responses((status = 204, description = "None are kept here, so the producer's own hold.")))]
pub async fn get_capture_settings() -> StatusCode {
    StatusCode::NO_CONTENT
}

fn parse(body: &[u8]) -> Result<Value, Refusal> {
    praxa_baton::parse(body).map_err(|error| Refusal::malformed(format!("the body is not JSON: {error}")))
}

fn check_batch(body: &[u8], tenant: &str) -> Result<Vec<Checked>, Refusal> {
    if body.len() > MAX_BATCH_BYTES {
        return Err(Refusal::too_large(format!("a batch may be {MAX_BATCH_BYTES} bytes")));
    }
    let events = match parse(body)?.get_mut("events").map(Value::take) {
        Some(Value::Array(events)) if (1..=MAX_BATCH_EVENTS).contains(&events.len()) => events,
        _ => return Err(Refusal::malformed(format!("events must be a list of 1 to {MAX_BATCH_EVENTS}"))),
    };
    for member in ["tenant_id", "vendor_id"] {
        let named = events.iter().filter_map(|event| event[member].as_str());
        let mut named = named.map(|name| if member == "tenant_id" && name == OWN_TENANT { tenant } else { name });
        if named.next().is_some_and(|first| named.any(|other| other != first)) {
            return Err(Refusal::malformed(format!("the events of a batch must have one {member}")));
        }
    }
    let check = |event: Value| (event["event_id"].as_str().map(str::to_owned), Envelope::accept(event, tenant));
    Ok(events.into_iter().map(check).collect())
}

fn stored(event_id: Option<String>, is_new: bool) -> IngestResult {
    IngestResult { event_id, status: if is_new { "accepted" } else { "duplicate" }.to_owned(), error: None }
}

fn error_of(refusal: Refusal) -> IngestError {
    IngestError { code: refusal.code.to_owned(), message: refusal.message }
}

fn refuse(refusal: Refusal) -> Response {
    let status = StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::BAD_REQUEST);
    (status, Json(IngestFailure { error: error_of(refusal) })).into_response()
}
