use axum::{Json, extract::Path, response::Response};
use praxa_contract::{
    Page, Problem,
    step::{Step, StepRequest},
};
use praxa_service::{Result, access};

use crate::{App, auth::Who, peers::relay};

/// List a run's model calls
#[utoipa::path(get, path = "/v1/runs/{id}/steps", tag = "Runs", security(("ApiKeyAuth" = ["runs:read"]), ("ApiKeyAuth" = ["audit:read"])),
    params(("id" = String, Path)), responses((status = 200, description = "All of them, in order. A child's are on the child.", body = Page<Step>)))]
pub async fn list_run_steps(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Page<Step>>> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let tail = access::read_visible(&gateway.log, &principal.caller, &key).await?;
    Ok(Json(Page { data: Step::all_in(tail.commits()), next_cursor: None }))
}

/// Get what a model was sent
///
/// It is made again from the run's log. Once the run is erased, the answer is 410.
#[utoipa::path(get, path = "/v1/runs/{id}/steps/{n}/request", tag = "Runs", security(("ApiKeyAuth" = ["audit:read"])),
    params(("id" = String, Path), ("n" = u32, Path, minimum = 1)), responses((status = 200, description = "The request.", body = StepRequest)))]
pub async fn get_step_request(
    gateway: App,
    principal: Who,
    Path((id, step)): Path<(String, String)>,
) -> Result<Response> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let step: u32 = step.parse().map_err(|_| Problem::not_found("step"))?;
    relay(gateway.peers.scheduler().get_step_request(principal.put(key.run, step)).await)
}
