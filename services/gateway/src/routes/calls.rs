use std::time::Duration;

use axum::{
    Extension, Json,
    extract::{Path, Request},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Identifier, Problem,
    access::Scope,
    call::{CallReport, CallRequest, ClaimRequest, ClaimedCall, Reported},
    run::RunResource,
};
use praxa_journal::now_ms;
use praxa_json::{canonical_hash, sha256_hex};
use praxa_proto::api::ClaimCallsRequest;
use praxa_run::{Chain, Input, Refusal};
use praxa_service::{Failure, Result, access, random_id};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::execute::located;
use crate::{
    App,
    admission::{self, Submission},
    auth::Who,
    extract::{Body, BodyRoom, OptionalBody, idempotency_key, preferred_wait, read_bytes},
    watch::Watch,
};

/// How often a claim that waits for any run looks again.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Make one call, with no model
///
/// It is a run whose `mode` is `call`. It completes when the tool answers without error, with that answer in `result.value`.
#[utoipa::path(post, path = "/v1/calls", tag = "Calls", security(("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first run."),
        ("Prefer" = Option<String>, Header, nullable = false, description = "`wait=SECONDS`, up to 300, holds the answer until the run ends or newly parks.")),
    request_body = CallRequest,
    responses((status = 200, description = "The run is admitted.", headers(("Location" = String)), body = RunResource)))]
pub async fn create_call(
    gateway: App,
    principal: Who,
    Extension(room): Extension<BodyRoom>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response> {
    let body = praxa_contract::parse_exact_body(&read_bytes(request).await?)?;
    let mut submission = Submission::read_call(&gateway.context.config, &gateway.bodies, &principal, &body)?;
    submission.idempotency_key = idempotency_key(&headers)?.or(submission.idempotency_key);
    let key = admission::run_key(&principal, submission.idempotency_key.as_deref());
    let (run, replayed) = match preferred_wait(&headers) {
        None => {
            let admission = gateway.admissions.admit(&principal, &key, submission).await?;
            (admission.history.chain.run.ok_or_else(access::no_such_run)?, admission.opening.is_none())
        }
        Some(patience) => {
            let (watch, replayed) = gateway.admit_and_watch(&principal, &key, submission).await?;
            room.release();
            let run = watch.outcome(&gateway.log, patience, !replayed).await;
            gateway.auth.check_again(&headers).await?;
            (run?, replayed)
        }
    };
    Ok(located(&key, Json(RunResource { replayed: Some(replayed), ..(&run).into() }).into_response()))
}

/// Claim a function's call, to run it
///
/// Of any number of workers, one gets each call. A function that a request declared goes only to that request's subject.
/// An agent's functions need the scope `calls:execute`.
#[utoipa::path(post, path = "/v1/calls/claim", tag = "Calls", security(("ApiKeyAuth" = ["calls:execute"]), ("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false,
        description = "A random one for each claim. After a lost answer, the same key returns the call that was claimed.")),
    request_body = Option<ClaimRequest>,
    responses((status = 200, description = "The claim is in the run's log.", body = ClaimedCall), (status = 204, description = "There is no call to claim.")))]
pub async fn claim_call(
    gateway: App,
    principal: Who,
    headers: HeaderMap,
    OptionalBody(wanted): OptionalBody<ClaimRequest>,
) -> Result<Response> {
    let tools: Vec<_> = wanted.tools.into_iter().flatten().map(|pattern| pattern.0).collect();
    if let Some(position) = tools.iter().position(|pattern| !pattern.starts_with("app.") && !pattern.contains('*')) {
        return Err(Problem::invalid_field(
            &format!("tools.{position}"),
            "would match nothing, since functions are named app.NAME",
        )
        .into());
    }
    let caller = &principal.caller;
    let derived = |key| format!("claim_{}", canonical_hash(&json!([caller.tenant_id, caller.subject, key])));
    let secret = idempotency_key(&headers)?.map_or_else(|| random_id::<32>("claim_"), derived);
    let mut request = ClaimCallsRequest {
        caller: Some(caller.clone()),
        run_id: wanted.run_id.map(|run| run.to_string()).unwrap_or_default(),
        tools,
        claim_hash: sha256_hex(&secret),
        is_worker: principal.scopes.contains(&Scope::CallsExecute),
        is_client: false,
        is_first_look: true,
    };
    let deadline = Instant::now() + Duration::from_secs(wanted.wait_seconds.unwrap_or(0).into());
    let mut watch = None;
    if !request.run_id.is_empty() && Instant::now() < deadline {
        let watch = watch.insert(Watch::open(&gateway, caller, &access::run_key(caller, &request.run_id)?).await?);
        watch.next(deadline).await?;
    }
    loop {
        if let Some(call) = gateway.peers.claim_calls(request.clone()).await?.pop() {
            return Ok(Json(ClaimedCall { claim: secret, ..call }).into_response());
        }
        let may_have_news = match &mut watch {
            _ if Instant::now() >= deadline || gateway.context.shutdown.is_cancelled() => false,
            Some(watch) => {
                !watch.status.has_ended() && watch.next(deadline).await.is_ok_and(|commits| !commits.is_empty())
            }
            None => {
                sleep_until(deadline.min(Instant::now() + LOOK_INTERVAL)).await;
                true
            }
        };
        if !may_have_news {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        gateway.auth.check_again(&headers).await?;
        request.is_first_look = false;
    }
}

/// Report what came of a claimed call
///
/// Safe to repeat. A result that comes after the deadline still settles the doubt, unless the call has been claimed again.
#[utoipa::path(post, path = "/v1/runs/{id}/calls/{toolCallId}/result", tag = "Calls",
    security(("ApiKeyAuth" = ["calls:execute"]), ("ApiKeyAuth" = ["execute:write"])),
    params(("id" = String, Path), ("toolCallId" = String, Path)), request_body = CallReport,
    responses((status = 200, description = "The report is in the run's log.", body = Reported)))]
pub async fn report_call(
    gateway: App,
    principal: Who,
    Path((id, call_id)): Path<(String, String)>,
    Body(report): Body<CallReport>,
) -> Result<Json<Reported>> {
    let (claim_hash, outcome) = (sha256_hex(&report.claim), report.outcome()?);
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let mut history = access::load_visible(&gateway.log, &principal.caller, &key).await?;
    let inputs =
        [Input::ReportCall { call_id: call_id.clone(), claim_hash: claim_hash.clone(), outcome: outcome.clone() }];
    let decide = |chain: &Chain| -> Result<_> {
        let call = chain.run.as_ref().and_then(|run| run.call(&call_id)).ok_or_else(|| Problem::not_found("call"))?;
        if !call.claims.iter().any(|claim| claim.hash == claim_hash && claim.subject == principal.caller.subject) {
            return Err(Problem::from(Refusal::NoSuchClaim).into());
        }
        if call.has_report(&claim_hash, &outcome) {
            return Ok(None);
        }
        chain.decide(&inputs, now_ms()).map_err(|refusal| Failure::from(Problem::from(refusal)))
    };
    gateway.log.update(&mut history, decide).await?;
    let status = history.run().ok_or_else(access::no_such_run)?.status().into();
    Ok(Json(Reported { run_id: key.run, tool_call_id: call_id, status }))
}
