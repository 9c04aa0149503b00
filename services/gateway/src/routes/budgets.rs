use axum::{
    extract::{Path, Query},
    http::StatusCode,
    response::Response,
};
use praxa_contract::{
    Identifier, Page, PageQuery,
    budget::{Budget, BudgetQuery, BudgetRequest},
};
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

/// List budgets, newest first
#[utoipa::path(get, path = "/v1/budgets", tag = "Usage", security(("ApiKeyAuth" = ["usage:read"]), ("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<Budget>)))]
pub async fn list_budgets(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Response> {
    relay(gateway.peers.billing().list_budgets(principal.list(page)?).await)
}

/// Get a budget, with what is spent, held and left
#[utoipa::path(get, path = "/v1/budgets/{id}", tag = "Usage", security(("ApiKeyAuth" = ["usage:read"]), ("ApiKeyAuth" = ["admin"])), params(("id" = String, Path), BudgetQuery),
    responses((status = 200, description = "Its figures in the current period.", body = Budget)))]
pub async fn get_budget(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    query: Query<BudgetQuery>,
) -> Result<Response> {
    relay(gateway.peers.billing().get_budget(principal.put(id, query.0)).await)
}

/// Make or change a budget
#[utoipa::path(put, path = "/v1/budgets/{id}", tag = "Usage", security(("ApiKeyAuth" = ["admin"])), params(("id" = Identifier, Path)),
    request_body = BudgetRequest, responses((status = 200, description = "It holds for the next run. What is spent stays spent.", body = Budget)))]
pub async fn put_budget(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(budget): Body<BudgetRequest>,
) -> Result<Response> {
    relay(gateway.peers.billing().put_budget(principal.put(id, budget)).await)
}

/// Delete a budget
#[utoipa::path(delete, path = "/v1/budgets/{id}", tag = "Usage", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "A run that it would bind is refused from now on.")))]
pub async fn delete_budget(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.billing().delete_budget(principal.item(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
