//! `/healthz` says that the process is up, and `/readyz` that it can do its work.

use axum::{Json, Router, routing::get};
use praxa_contract::Problem;
use serde_json::json;
use sqlx::PgPool;

use crate::{Context, Outcome};

pub fn routes(context: &Context, database: &PgPool) -> Router {
    let (context, database) = (context.clone(), database.clone());
    let ok = || Json(json!({"status": "ok"}));
    Router::new()
        .route("/healthz", get(move || async move { ok() }))
        .route("/readyz", get(move || async move { check_ready(&context, &database).await.map(|()| ok()) }))
}

async fn check_ready(context: &Context, database: &PgPool) -> Outcome<()> {
    if context.shutdown.is_cancelled() {
        return Err(Problem::unavailable("This replica is shutting down, and").into());
    }
    context.journal.fullness().await?;
    sqlx::query("select from _sqlx_migrations limit 1").execute(database).await?;
    Ok(())
}
