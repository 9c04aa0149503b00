use axum::{Json, extract::Path, http::StatusCode};
use praxa_contract::{Problem, Subject, memory::ErasedUser};
use praxa_service::{Result, access, audit};
use serde_json::json;

use crate::{App, auth::Who};

/// Erase a finished run's content
///
/// What people, models and tools wrote is removed from the run, its children, its forks, and the later runs of its
/// conversation that hold a copy, with their webhook deliveries and telemetry. Their facts, hashes and receipts stay. Safe to repeat.
#[utoipa::path(delete, path = "/v1/runs/{id}/content", tag = "Runs", security(("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path)), responses((status = 204, description = "It is erased.")))]
pub async fn erase_run_content(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    let (log, caller) = (&gateway.log, &principal.caller);
    let root = access::load_visible(log, caller, &gateway.runs.resolve(caller, &id).await?).await?;
    let run = root.run().ok_or_else(access::no_such_run)?;
    if let Some(parent) = run.parent() {
        let detail = format!("The run is a child of {}, which holds a copy of its work. Erase that one.", parent.run);
        return Err(Problem::conflict(detail).into());
    }
    if run.finished.is_none() {
        return Err(Problem::conflict("The run has not ended. Cancel it first.").into());
    }
    let run_id = run.key.run;
    let erased = gateway.erase_runs(&caller.tenant_id, vec![run_id]).await?;
    let detail = json!({"runId": run_id, "copies": erased.runs.saturating_sub(1)});
    audit::record(&mut *gateway.database.acquire().await?, caller, "run.erased", detail).await?;
    erased.check_whole()?;
    Ok(StatusCode::NO_CONTENT)
}

/// Erase a user
///
/// Cancels and erases the runs that acted for them. Erases their memories, connections and telemetry, and their files
/// that no other run uses. Safe to repeat, and it goes on where it left off.
#[utoipa::path(delete, path = "/v1/users/{id}", tag = "Runs", security(("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path, description = "As in `context.userId`.")), responses((status = 200, description = "All is erased.", body = ErasedUser)))]
pub async fn erase_user(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<ErasedUser>> {
    if !Subject::is_valid(&id) {
        return Err(Problem::invalid_field("id", "must be one line of up to 256 characters").into());
    }
    gateway.erase_user(&principal, &id).await.map(Json)
}
