//! `/healthz` says that the process is up, and `/readyz` that it can do its work.

use std::time::Duration;

use axum::{Json, Router, extract::RawQuery, routing::get};
use praxa_contract::Problem;
use praxa_journal::troubles;
use serde_json::json;
use sqlx::PgPool;
use tokio::time::timeout;

use crate::{Context, Result, failure::READ_ONLY_TROUBLE};

/// For each store. Both together stay below a probe's own timeout, so that it is told why.
const PATIENCE: Duration = Duration::from_secs(2);
/// For a load balancer. Every replica has the same troubles, and taking them all away would stop what still works.
const ONLY_STORES: &str = "only=stores";

pub fn routes(context: &Context, database: &PgPool, schema: &crate::Schema) -> Router {
    let (context, database, version) = (context.clone(), database.clone(), schema.migrations.len() as i64);
    let ok = || Json(json!({"status": "ok"}));
    let ready = move |RawQuery(query): RawQuery| async move {
        check_stores(&context, &database, version).await?;
        let troubles = troubles::current();
        metrics::gauge!("praxa_troubles").set(troubles.len() as f64);
        if !troubles.is_empty() && query.as_deref() != Some(ONLY_STORES) {
            return Err(Problem::unavailable(&format!("{} So some work", troubles.join(" "))).into());
        }
        Result::<_>::Ok(ok())
    };
    Router::new().route("/healthz", get(move || async move { ok() })).route("/readyz", get(ready))
}

async fn check_stores(context: &Context, database: &PgPool, version: i64) -> Result<()> {
    if context.shutdown.is_cancelled() {
        return Err(Problem::unavailable("This replica is shutting down, and").into());
    }
    let log = timeout(PATIENCE, praxa_journal::last_position(&context.nats, praxa_journal::STREAM)).await;
    log.map_err(|_| Problem::unavailable("NATS"))??;
    let look = sqlx::query_scalar(
        "select current_setting('transaction_read_only')::boolean from _sqlx_migrations where version = $1",
    );
    let found = timeout(PATIENCE, look.bind(version).fetch_optional(database)).await;
    let is_read_only: Option<bool> = found.map_err(|_| Problem::unavailable("PostgreSQL"))??;
    if is_read_only.ok_or_else(|| Problem::unavailable("The schema is waiting for `praxa migrate`, and"))? {
        troubles::report(READ_ONLY_TROUBLE);
    }
    Ok(())
}
