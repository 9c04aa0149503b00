use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, Query},
    http::HeaderMap,
    response::Response,
};
use praxa_contract::{
    Page, PageQuery, Problem,
    call_record::CallRecord,
    event::Event,
    run::{CancelRequest, RunResource, RunSummary},
};
use praxa_journal::{History, now_ms};
use praxa_proto::api::Caller;
use praxa_run::{Chain, Input, Refusal, RunKey};
use praxa_service::{Failure, Result, access, family};

use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    App, Gateway,
    auth::Who,
    extract::{OptionalBody, preferred_wait},
    run_index::RunFilter,
    sse::{self, View},
    watch::{Events, Watch},
};

fn resource(history: &History) -> Result<Json<RunResource>> {
    Ok(Json(history.run().ok_or_else(access::no_such_run)?.into()))
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])), params(RunFilter, PageQuery),
    responses((status = 200, description = "One page.", body = Page<RunSummary>)))]
pub async fn list_runs(
    gateway: App,
    principal: Who,
    filter: Query<RunFilter>,
    page: Query<PageQuery>,
) -> Result<Json<Page<RunSummary>>> {
    gateway.runs.page(&principal.caller, filter.0, page.0).await.map(Json)
}

/// Get a run
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path, description = "The run's id, or a `requestId` of your own."),
        ("Prefer" = Option<String>, Header, nullable = false, description = "`wait=SECONDS`, up to 300, holds the answer until the run ends or newly parks.")),
    responses((status = 200, description = "The run, as of every acknowledged write.", body = RunResource)))]
pub async fn get_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Json<RunResource>> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    if let Some(patience) = preferred_wait(&headers) {
        Watch::open(&gateway, &principal.caller, &key).await?.until_news(patience, false).await;
        gateway.auth.check_again(&headers).await?;
    }
    resource(&access::load_readable(&gateway.log, &principal.caller, &key).await?)
}

/// List a run's calls, with what has become of each
#[utoipa::path(get, path = "/v1/runs/{id}/calls", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path)),
    responses((status = 200, description = "All of them, with its descendants', in the order of their ids.", body = Page<CallRecord>)))]
pub async fn list_run_calls(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Page<CallRecord>>> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let family =
        family::load_all(&gateway.log, access::load_readable(&gateway.log, &principal.caller, &key).await?).await?;
    let runs = BTreeMap::from_iter(family.iter().filter_map(|(prefix, history)| Some((prefix, history.run()?))));
    let mut data = Vec::new();
    for (prefix, run) in &runs {
        data.extend(run.own_calls().map(|call| CallRecord {
            tool_call_id: format!("{prefix}{}", call.id()),
            child: runs.get(&format!("{prefix}{}.", call.id())).copied().map(Into::into),
            ..CallRecord::of(run, call)
        }));
    }
    data.sort_by(|one, other| one.tool_call_id.cmp(&other.tool_call_id));
    Ok(Json(Page { data, next_cursor: None }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// As `Last-Event-ID`. The later of the two counts.
    after: Option<u64>,
    /// With false, the stream ends after the events that are there now.
    follow: Option<bool>,
}

/// Stream a run's events
#[utoipa::path(get, path = "/v1/runs/{id}/events", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path), EventsQuery, ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Resumes strictly after this sequence.")),
    responses((status = 200, description = "Events, up to the terminal one.", body = Event, content_type = "text/event-stream")))]
pub async fn stream_run_events(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let after = match headers.get("last-event-id").map(|cursor| cursor.to_str().unwrap_or("?")) {
        None | Some("") => 0,
        // A number too large to hold is past the end, like any other.
        Some(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().unwrap_or(u64::MAX),
        Some(_) => return Err(Problem::invalid_field("Last-Event-ID", "must be an event's sequence").into()),
    };
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let view = View {
        after: after.max(query.after.unwrap_or(0)),
        is_snapshot: query.follow == Some(false),
        ..View::default()
    };
    Ok(sse::respond(&gateway, Events::open(&gateway, &principal.caller, &key, !view.is_snapshot).await?, view))
}

/// Cancel a run
///
/// It ends at once, unless it has a write in flight or children: those are awaited first. Cancelling twice is not an error.
/// Once it is answered, no descendant starts a call or can be approved.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "Runs", security(("ApiKeyAuth" = ["runs:write"])),
    params(("id" = String, Path)), request_body = Option<CancelRequest>,
    responses((status = 200, description = "The cancellation is in the run's log.", body = RunResource)))]
pub async fn cancel_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    OptionalBody(request): OptionalBody<CancelRequest>,
) -> Result<Json<RunResource>> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    cancel(&gateway, &principal.caller, &key, request.reason.unwrap_or_else(|| "Cancelled on request.".to_owned()))
        .await
}

pub async fn cancel(gateway: &Gateway, caller: &Caller, key: &RunKey, reason: String) -> Result<Json<RunResource>> {
    let mut history = access::load_visible(&gateway.log, caller, key).await?;
    let inputs = [Input::Cancel { by: caller.subject.clone(), reason }];
    let cancel = |chain: &Chain| match chain.decide(&inputs, now_ms()) {
        Err(Refusal::Cancelled) => Ok(None),
        decided => decided.map_err(|_| Failure::from(Problem::from(Refusal::Ended))),
    };
    gateway.log.update(&mut history, cancel).await?;
    // If this fails the caller asks again, and finds the run cancelled and its descendants still to be told.
    family::tell(&gateway.log, &history.chain).await?;
    if history.run().is_some_and(|run| run.finished.is_none()) {
        // Its children's reports may have ended it.
        gateway.log.catch_up(&mut history).await?;
    }
    resource(&history)
}
