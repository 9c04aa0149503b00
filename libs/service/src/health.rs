//! `/healthz` says that the process is up, and `/readyz` that it can do its work.

use axum::{Json, Router, routing::get};
use praxa_contract::Problem;
use serde_json::json;
use sqlx::PgPool;

use crate::{Context, Result};

pub fn routes(context: &Context, database: &PgPool, schema: &crate::Schema) -> Router {
    let (context, database, version) = (context.clone(), database.clone(), schema.migrations.len() as i64);
    let ok = || Json(json!({"status": "ok"}));
    Router::new()
        .route("/healthz", get(move || async move { ok() }))
        .route("/readyz", get(move || async move { check_ready(&context, &database, version).await.map(|()| ok()) }))
}

async fn check_ready(context: &Context, database: &PgPool, version: i64) -> Result<()> {
    if context.shutdown.is_cancelled() {
        return Err(Problem::unavailable("This replica is shutting down, and").into());
    }
    praxa_journal::last_position(&context.nats, praxa_journal::STREAM).await?;
    let migrated =
        sqlx::query("select from _sqlx_migrations where version = $1").bind(version).fetch_optional(database).await?;
    migrated.map(drop).ok_or_else(|| Problem::unavailable("The schema is waiting for `praxa migrate`, and").into())
}
