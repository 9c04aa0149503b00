use axum::{
    Json,
    extract::{Path, Query, Request},
    http::StatusCode,
};
use praxa_contract::{
    AgentName, Identifier, Page, PageQuery, Problem,
    catalog::{Agent, AgentDefinition, RegisteredSchema},
};
use praxa_run::events::Claimant;
use praxa_service::Result;

use super::policy::VersionQuery;
use crate::{
    App,
    admission::{check_functions, lane_named},
    auth::Who,
    catalog::definitions::check_schema,
    extract::{Body, read_json},
};

pub async fn check_agent(gateway: &App, agent: &AgentDefinition) -> Result<()> {
    agent.model.iter().try_for_each(|name| lane_named(&gateway.context.config, "model", &name.0).map(drop))?;
    check_functions("functions", agent.functions.iter().map(|function| function.frozen(Claimant::Worker)).collect())
        .await
}

/// Store a JSON Schema for structured output
#[utoipa::path(put, path = "/v1/schemas/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = Identifier, Path)),
    request_body = Object, responses((status = 200, description = "It holds for the next run.", body = RegisteredSchema)))]
pub async fn put_schema(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    request: Request,
) -> Result<Json<RegisteredSchema>> {
    let schema = read_json(request).await?;
    check_schema("$", &schema).await?;
    gateway.catalog.definitions.put(&principal.caller, &id, schema).await.map(Json)
}

/// Get a schema
#[utoipa::path(get, path = "/v1/schemas/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path), VersionQuery),
    responses((status = 200, description = "The schema.", body = RegisteredSchema)))]
pub async fn get_schema(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    query: Query<VersionQuery>,
) -> Result<Json<RegisteredSchema>> {
    Ok(Json(
        gateway
            .catalog
            .definitions
            .get(principal.tenant(), &id, query.version)
            .await?
            .ok_or_else(|| Problem::not_found("schema"))?,
    ))
}

/// List schemas
#[utoipa::path(get, path = "/v1/schemas", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<RegisteredSchema>)))]
pub async fn list_schemas(
    gateway: App,
    principal: Who,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<RegisteredSchema>>> {
    gateway.catalog.definitions.page(principal.tenant(), page).await.map(Json)
}

/// Delete a schema
#[utoipa::path(delete, path = "/v1/schemas/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "New runs cannot use it.")))]
pub async fn delete_schema(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway
        .catalog
        .definitions
        .delete::<RegisteredSchema>(&principal.caller, &id)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Store an agent as its new version
#[utoipa::path(put, path = "/v1/agents/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = Identifier, Path)),
    request_body = AgentDefinition, responses((status = 200, description = "It holds for the next run.", body = Agent)))]
pub async fn put_agent(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(agent): Body<AgentDefinition>,
) -> Result<Json<Agent>> {
    check_agent(&gateway, &agent).await?;
    for (position, AgentName(other)) in agent.agents.iter().enumerate() {
        if *other != id && gateway.catalog.definitions.agent(principal.tenant(), other).await?.is_none() {
            return Err(
                Problem::invalid_field(&format!("agents.{position}"), format!("there is no agent {other}")).into()
            );
        }
    }
    gateway.peers.check_budget(&principal, "policy.budgetId", agent.policy.budget_id.as_ref().map(|id| &*id.0)).await?;
    gateway.catalog.definitions.put(&principal.caller, &id, agent).await.map(Json)
}

/// Get an agent
#[utoipa::path(get, path = "/v1/agents/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path), VersionQuery),
    responses((status = 200, description = "The agent.", body = Agent)))]
pub async fn get_agent(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    query: Query<VersionQuery>,
) -> Result<Json<Agent>> {
    let (id, version) = AgentName::split(&id);
    let found = gateway.catalog.definitions.get(principal.tenant(), id, version.or(query.version)).await?;
    Ok(Json(found.ok_or_else(|| Problem::not_found("agent"))?))
}

/// List agents
#[utoipa::path(get, path = "/v1/agents", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<Agent>)))]
pub async fn list_agents(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Json<Page<Agent>>> {
    gateway.catalog.definitions.page(principal.tenant(), page).await.map(Json)
}

/// Delete an agent
#[utoipa::path(delete, path = "/v1/agents/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "New runs cannot use it.")))]
pub async fn delete_agent(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.catalog.definitions.delete::<Agent>(&principal.caller, &id).await.map(|()| StatusCode::NO_CONTENT)
}
