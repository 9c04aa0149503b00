//! The operator's view of a tenant's runs. It shows none of their content.

use axum::{
    Json,
    extract::{Path, Query},
};
use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Page, PageQuery, Problem,
    access::CancelledRuns,
    run::{CancelRequest, RunSummary},
};
use praxa_service::{Result, access, audit, family};
use serde_json::{Value, json};

use crate::{App, Gateway, extract::OptionalBody, run_index::RunFilter};

const CANCELS_AT_ONCE: usize = 8;

fn reason_in(request: CancelRequest) -> String {
    request.reason.unwrap_or_else(|| "Cancelled by the operator.".to_owned())
}

async fn record(gateway: &Gateway, tenant: &str, detail: Value) -> Result<()> {
    audit::record(&mut *gateway.database.acquire().await?, &access::operator(tenant), "runs.cancelled", detail).await
}

/// List a tenant's runs, newest first
#[utoipa::path(get, path = "/v1/admin/tenants/{id}/runs", tag = "Operator", security(("OperatorAuth" = [])),
    params(("id" = String, Path), RunFilter, PageQuery), responses((status = 200, description = "One page.", body = Page<RunSummary>)))]
pub async fn list_tenant_runs(
    gateway: App,
    Path(id): Path<String>,
    filter: Query<RunFilter>,
    page: Query<PageQuery>,
) -> Result<Json<Page<RunSummary>>> {
    gateway.tenants.check_exists(&id).await?;
    if filter.q.is_some() {
        return Err(Problem::invalid_field("q", "the operator cannot search a tenant's tasks").into());
    }
    let mut runs = gateway.runs.page(&access::operator(&id), filter.0, page.0).await?;
    runs.data.iter_mut().for_each(|run| run.excerpt = None);
    Ok(Json(runs))
}

/// Cancel one of a tenant's runs
#[utoipa::path(post, path = "/v1/admin/tenants/{id}/runs/{run}/cancel", tag = "Operator", security(("OperatorAuth" = [])),
    params(("id" = String, Path), ("run" = String, Path)), request_body = Option<CancelRequest>,
    responses((status = 200, description = "The cancellation is in the run's log.", body = RunSummary)))]
pub async fn cancel_tenant_run(
    gateway: App,
    Path((id, run)): Path<(String, String)>,
    OptionalBody(request): OptionalBody<CancelRequest>,
) -> Result<Json<RunSummary>> {
    gateway.tenants.check_exists(&id).await?;
    let operator = access::operator(&id);
    let summary = super::runs::cancel(&gateway, &operator, &access::run_key(&operator, &run)?, reason_in(request))
        .await?
        .0
        .summary;
    record(&gateway, &id, json!({"runIds": [summary.id]})).await?;
    Ok(Json(summary))
}

/// Cancel a page of a tenant's open runs, newest first
///
/// Repeat it with each `nextCursor` to cancel them all.
#[utoipa::path(post, path = "/v1/admin/tenants/{id}/cancel-runs", tag = "Operator", security(("OperatorAuth" = [])),
    params(("id" = String, Path), PageQuery), request_body = Option<CancelRequest>,
    responses((status = 200, description = "They are cancelled, with their descendants.", body = CancelledRuns)))]
pub async fn cancel_tenant_runs(
    gateway: App,
    Path(id): Path<String>,
    Query(page): Query<PageQuery>,
    OptionalBody(request): OptionalBody<CancelRequest>,
) -> Result<Json<CancelledRuns>> {
    gateway.tenants.check_exists(&id).await?;
    let (Page { data, next_cursor }, log, reason) =
        (gateway.runs.open_roots(&id, page).await?, &gateway.log, &reason_in(request));
    let cancels = stream::iter(data).map(|key| async move {
        family::cancel(log, &key, "operator", reason).await.map(|was_open| was_open.then_some(key.run))
    });
    let cancelled: Vec<_> = cancels.buffered(CANCELS_AT_ONCE).try_filter_map(async |run| Ok(run)).try_collect().await?;
    if !cancelled.is_empty() {
        record(&gateway, &id, json!({"runIds": cancelled})).await?;
    }
    Ok(Json(CancelledRuns { cancelled: cancelled.len() as u32, next_cursor }))
}
