use axum::{extract::Path, http::StatusCode};
use praxa_contract::{ErrorCode, Problem};
use praxa_service::{Result, access, audit};
use serde_json::json;

use crate::{App, auth::Who};

/// Erase a finished run's content
///
/// What people, models and tools wrote is removed from the run, its children and its forks, with their webhook deliveries
/// and telemetry. Their facts, hashes and receipts stay. Safe to repeat.
#[utoipa::path(delete, path = "/v1/runs/{id}/content", tag = "Runs", security(("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), responses((status = 204, description = "It is erased.")))]
pub async fn erase_run_content(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    let (log, caller) = (&gateway.log, &principal.caller);
    let root = access::load_visible(log, caller, &gateway.runs.resolve(caller, &id).await?).await?;
    let run = root.run().ok_or_else(access::no_such_run)?;
    if let Some(parent) = run.parent() {
        let detail = format!("The run is a child of {}, which holds a copy of its work. Erase that one.", parent.run);
        return Err(Problem::new(ErrorCode::Conflict, detail).into());
    }
    if run.finished.is_none() {
        return Err(Problem::new(ErrorCode::Conflict, "The run has not ended. Cancel it first.").into());
    }
    let run_id = run.key.run;
    gateway.erase_runs(&principal, vec![run_id]).await?;
    audit::record(&mut *gateway.database.acquire().await?, caller, "run.erased", json!({"runId": run_id})).await?;
    Ok(StatusCode::NO_CONTENT)
}
