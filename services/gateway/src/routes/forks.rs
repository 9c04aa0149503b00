use axum::{
    Json,
    extract::{Path, Request},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use praxa_contract::{Identifier, access::Scope, fork::ForkRequest, parse_exact_body, run::RunResource};
use praxa_json::canonical_hash;
use praxa_service::{Result, access};
use serde_json::json;

use super::execute::located;
use crate::{
    App, admission,
    auth::Who,
    extract::{idempotency_key, read_bytes},
};

/// Fork a run
///
/// Starts a new run with the steps before `step` as they were. Unless `tools` is `live` it is a rehearsal, which writes
/// nothing. It also takes the scope `runs:read`, and `changes.agent` takes `admin`.
#[utoipa::path(post, path = "/v1/runs/{id}/fork", tag = "Runs", security(("ApiKeyAuth" = ["execute:write"])),
    params(("id" = String, Path), ("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first fork.")),
    request_body = ForkRequest,
    responses((status = 200, description = "The fork is admitted.", body = RunResource, headers(("Location" = String)))))]
pub async fn fork_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response> {
    principal.require(Scope::RunsRead, "Forking a run")?;
    let mut fork: ForkRequest = gateway.bodies.read(&parse_exact_body(&read_bytes(request).await?)?)?;
    let idempotency_key = idempotency_key(&headers)?.or(fork.idempotency_key.take().map(|key| key.0));
    let origin = gateway.runs.resolve(&principal.caller, &id).await?;
    let (key, identity) = (admission::run_key(&principal, idempotency_key.as_deref()), json!([origin.run, fork]));
    let answer = |run, replayed| located(&key, Json(RunResource { replayed: Some(replayed), ..run }).into_response());
    // The original may have been erased since.
    if idempotency_key.is_some()
        && let Some(run) =
            gateway.log.load(&key).await?.run().filter(|run| run.terms.request_hash == canonical_hash(&identity))
    {
        return Ok(answer(run.into(), true));
    }
    let (original, changes) =
        (gateway.original(&principal.caller, &origin, fork.step).await?, fork.changes.unwrap_or_default());
    gateway.check_draft_agent(&changes).await?;
    let mut submission =
        gateway.fork_of(&principal, &original, (changes, fork.tools.unwrap_or_default()), &identity).await?;
    (submission.idempotency_key, submission.stated_cap) = (idempotency_key, fork.max_cost_micros);
    let admission = gateway.admissions.admit(&principal, &key, submission).await?;
    let (run, replayed) = (admission.history.run().ok_or_else(access::no_such_run)?, admission.opening.is_none());
    Ok(answer(if replayed { run.into() } else { (&run.as_admitted()).into() }, replayed))
}
