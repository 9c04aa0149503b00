use std::sync::Arc;

use axum::{
    Json,
    extract::Request,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Identifier, Problem,
    event::Event,
    request::{ExecuteRequest, TurnRequest},
    run::{Links, RunResource},
};
use praxa_json::canonical_hash;
use praxa_proto::api::{InlineReceipt, RedeemReceiptsRequest};
use praxa_run::{RunKey, events::Mode};
use praxa_service::{Result, access};
use serde_json::{Value, json};

use crate::{
    App, Gateway,
    admission::{self, Submission},
    auth::Who,
    extract::{idempotency_key, read_json},
    principal::Principal,
    sse::{self, View},
    watch::Events,
};

/// Start a run
///
/// A turn answers with its events. A task answers with the run, or with its events if `Accept` asks for them.
#[utoipa::path(post, path = "/v1/execute", tag = "Runs", security(("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first run.")),
    request_body = ExecuteRequest,
    responses((status = 200, description = "The run is admitted.", headers(("Location" = String)),
        content((RunResource = "application/json"), (Event = "text/event-stream")))))]
pub async fn execute(gateway: App, principal: Who, headers: HeaderMap, request: Request) -> Result<Response> {
    let body = read_json(request).await?;
    let is_task = match body.get("mode") {
        Some(mode) if mode == "task" || mode == "turn" => mode == "task",
        Some(_) => return Err(Problem::invalid_field("mode", "must be task or turn").into()),
        None => body.get("task").is_some(),
    };
    submit(&gateway, &principal, &headers, body, is_task).await
}

/// Start a turn
#[utoipa::path(post, path = "/v1/chat", tag = "Runs", security(("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first run.")),
    request_body = TurnRequest,
    responses((status = 200, description = "The run's events.", body = Event, content_type = "text/event-stream", headers(("Location" = String)))))]
pub async fn chat(gateway: App, principal: Who, headers: HeaderMap, request: Request) -> Result<Response> {
    submit(&gateway, &principal, &headers, read_json(request).await?, false).await
}

async fn submit(
    gateway: &Arc<Gateway>,
    principal: &Principal,
    headers: &HeaderMap,
    body: Value,
    is_task: bool,
) -> Result<Response> {
    let mut submission = Submission::read(&gateway.context.config, &gateway.bodies, principal, &body, is_task)?;
    submission.idempotency_key = idempotency_key(headers)?.or(submission.idempotency_key);
    drop(body);
    if !submission.approvals.is_empty() {
        return resume(gateway, principal, submission).await;
    }
    let header_text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let streams = submission.terms.mode() == Mode::Turn || header_text("accept").contains("text/event-stream");
    let key = admission::run_key(principal, submission.idempotency_key.as_deref());

    let response = if streams {
        let (events, replayed) = gateway.admit_and_tell(principal, &key, submission, true).await?;
        sse::respond(gateway, events, View { replayed, ..View::default() })
    } else {
        let admission = gateway.admissions.admit(principal, &key, submission).await?;
        let (run, replayed) = (admission.history.run().ok_or_else(access::no_such_run)?, admission.opening.is_none());
        // A new run is answered as queued, whether or not its first commit went on to start it.
        let run = if replayed { run } else { &run.as_admitted() };
        Json(RunResource { replayed: Some(replayed), ..run.into() }).into_response()
    };
    Ok(located(&key, response))
}

async fn resume(gateway: &Arc<Gateway>, principal: &Principal, turn: Submission) -> Result<Response> {
    let identity = |key| canonical_hash(&json!([principal.caller.subject, key, turn.terms.request_hash]));
    let request = RedeemReceiptsRequest {
        caller: Some(principal.caller.clone()),
        carrier: turn.idempotency_key.as_ref().map(identity).unwrap_or_default(),
        receipts: turn
            .approvals
            .into_iter()
            .map(|given| InlineReceipt { approval_id: given.approval_id.0, receipt: given.receipt })
            .collect(),
    };
    let redeemed = gateway.peers.approval().redeem_receipts(request).await?.into_inner();
    let key = access::run_key(&principal.caller, &redeemed.run_id)?;
    let view =
        View { after: redeemed.sequence, replayed: redeemed.replayed, resumed_as: turn.request_id, is_snapshot: false };
    Ok(located(&key, sse::respond(gateway, Events::open(gateway, &principal.caller, &key, true).await?, view)))
}

pub(super) fn located(key: &RunKey, response: Response) -> Response {
    ([(header::LOCATION, Links::of(key.run).this)], response).into_response()
}
