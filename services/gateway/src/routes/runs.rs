use axum::{
    Json,
    extract::{Path, Query},
    http::HeaderMap,
    response::Response,
};
use praxa_contract::{
    Page, PageQuery, Problem,
    event::Event,
    run::{CancelRequest, RunResource, RunSummary},
};
use praxa_journal::{RunLog, now_ms};
use praxa_run::{Draft, Input, Refusal};
use praxa_service::{Failure, Outcome, access};

use crate::{
    App,
    auth::Who,
    extract::OptionalBody,
    run_index::RunFilter,
    sse::{self, Source, View},
};

fn resource(log: &RunLog) -> Outcome<Json<RunResource>> {
    Ok(Json(log.run().ok_or_else(access::no_such_run)?.into()))
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])), params(RunFilter, PageQuery),
    responses((status = 200, description = "One page.", body = Page<RunSummary>)))]
pub async fn list_runs(
    gateway: App,
    principal: Who,
    filter: Query<RunFilter>,
    page: Query<PageQuery>,
) -> Outcome<Json<Page<RunSummary>>> {
    gateway.list_runs(&principal.caller, filter.0, page.0).await.map(Json)
}

/// Get a run
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path, description = "The run's id, or a `requestId` of your own.")),
    responses((status = 200, description = "The run, as of every acknowledged write.", body = RunResource)))]
pub async fn get_run(gateway: App, principal: Who, Path(id): Path<String>) -> Outcome<Json<RunResource>> {
    let key = gateway.resolve_run(&principal.caller, &id).await?;
    resource(&access::load_visible(&gateway.context.journal, &principal.caller, &key).await?)
}

/// Stream a run's events
#[utoipa::path(get, path = "/v1/runs/{id}/events", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path), ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Resumes strictly after this sequence.")),
    responses((status = 200, description = "Events, up to the terminal one.", body = Event, content_type = "text/event-stream")))]
pub async fn stream_run_events(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Outcome<Response> {
    let after = match headers.get("last-event-id").map(|cursor| cursor.to_str().unwrap_or("?")) {
        None | Some("") => 0,
        // A number too large to hold is past the end, like any other.
        Some(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().unwrap_or(u64::MAX),
        Some(_) => return Err(Problem::invalid_field("Last-Event-ID", "must be an event's sequence").into()),
    };
    let key = gateway.resolve_run(&principal.caller, &id).await?;
    Ok(sse::respond(
        &gateway,
        Source::open(&gateway, &principal.caller, &key).await?,
        View { after, ..View::default() },
    ))
}

/// Cancel a run
///
/// It ends at once, unless it has a write in flight or children: those are awaited first. Cancelling twice is not an error.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "Runs", security(("ApiKeyAuth" = ["runs:write"])),
    params(("id" = String, Path)), request_body = Option<CancelRequest>,
    responses((status = 200, description = "The cancellation is in the run's log.", body = RunResource)))]
pub async fn cancel_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    OptionalBody(request): OptionalBody<CancelRequest>,
) -> Outcome<Json<RunResource>> {
    let reason = request.reason.unwrap_or_else(|| "Cancelled on request.".to_owned());

    let key = gateway.resolve_run(&principal.caller, &id).await?;
    let mut log = access::load_visible(&gateway.context.journal, &principal.caller, &key).await?;
    let cancel = |log: &RunLog| {
        let mut draft = Draft::new(log.run().ok_or_else(access::no_such_run)?, now_ms());
        match draft.decide(Input::Cancel { by: principal.caller.subject.clone(), reason: reason.clone() }) {
            Ok(()) | Err(Refusal::Cancelled) => Ok(draft.finish()),
            Err(_) => Err(Failure::from(Problem::from(Refusal::Ended))),
        }
    };
    gateway.context.journal.update(&mut log, cancel).await?;
    // A worker does this too, should it fail here.
    _ = gateway.context.journal.tell_family(&log.log).await;
    resource(&log)
}
