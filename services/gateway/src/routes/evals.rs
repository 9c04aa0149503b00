use axum::{
    Json,
    extract::{Path, Query, Request},
    http::HeaderMap,
};
use praxa_contract::{
    Identifier, Page, PageQuery,
    eval::{Case, CaseReport, Eval, EvalRequest, Finding},
    parse_exact_body,
};
use praxa_service::Result;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    App,
    auth::Who,
    extract::{idempotency_key, read_bytes},
};

/// Start an evaluation
///
/// Each case is rehearsed with the changes, and held against its baseline. It is a batch, so the routes of batches cancel,
/// retry and delete it. `runs` also takes the scope `runs:read`, and `changes.agent` takes `admin`.
#[utoipa::path(post, path = "/v1/evals", tag = "Evaluations", security(("ApiKeyAuth" = ["execute:write"])),
    params(("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and body return the first evaluation.")),
    request_body = EvalRequest, responses((status = 200, description = "Its cases are stored.", body = Eval)))]
pub async fn create_eval(gateway: App, principal: Who, headers: HeaderMap, request: Request) -> Result<Json<Eval>> {
    let mut body = parse_exact_body(&read_bytes(request).await?)?;
    // The list of runs takes its filters under both names.
    if let Some(filter) = body.get_mut("runs").and_then(|runs| runs.as_object_mut()) {
        let renamed = std::mem::take(filter).into_iter().map(|(name, value)| (name.replace("_id", "Id"), value));
        filter.extend(renamed);
    }
    let id = gateway.create_eval(&principal, gateway.bodies.read(&body)?, idempotency_key(&headers)?).await?;
    gateway.eval(&principal.caller, &id.to_string()).await.map(Json)
}

/// List evaluations, newest first
#[utoipa::path(get, path = "/v1/evals", tag = "Evaluations", security(("ApiKeyAuth" = ["runs:read"])),
    params(PageQuery), responses((status = 200, description = "One page.", body = Page<Eval>)))]
pub async fn list_evals(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Json<Page<Eval>>> {
    let (batches, mut data) = (gateway.batch_page(&principal.caller, true, page).await?, Vec::new());
    for batch in batches.data {
        data.push(gateway.eval_of(batch).await?);
    }
    Ok(Json(Page { data, next_cursor: batches.next_cursor }))
}

/// Get an evaluation
#[utoipa::path(get, path = "/v1/evals/{id}", tag = "Evaluations", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path)), responses((status = 200, description = "How far it is, and what it has found.", body = Eval)))]
pub async fn get_eval(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Eval>> {
    gateway.eval(&principal.caller, &id).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CasesQuery {
    #[param(inline)]
    finding: Option<Finding>,
}

/// Get an evaluation's report
#[utoipa::path(get, path = "/v1/evals/{id}/cases", tag = "Evaluations", security(("ApiKeyAuth" = ["runs:read"])),
    params(("id" = String, Path), CasesQuery, PageQuery),
    responses((status = 200, description = "Each case beside its baseline, regressions first.", body = Page<CaseReport>)))]
pub async fn list_eval_cases(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Query(CasesQuery { finding }): Query<CasesQuery>,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<CaseReport>>> {
    let eval = gateway.eval(&principal.caller, &id).await?;
    gateway.case_reports(principal.tenant(), &eval, finding, page).await.map(Json)
}

/// Get a run as a case
///
/// It has the run's request, its calls with their results, and its answer as the baseline.
#[utoipa::path(get, path = "/v1/runs/{id}/case", tag = "Evaluations", security(("ApiKeyAuth" = ["audit:read"])),
    params(("id" = String, Path)), responses((status = 200, description = "One line for a file of cases.", body = Case)))]
pub async fn get_run_case(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<Case>> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    gateway.case_of(&gateway.original(&principal.caller, &key, 1).await?).map(Json)
}
