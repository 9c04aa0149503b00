use axum::{extract::Path, http::StatusCode, response::Response};
use praxa_config::ToolServerConfig;
use praxa_contract::{
    Page, Problem,
    catalog::{ToolList, ToolServer, ToolServerRequest},
};
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

pub fn check_server_name(gateway: &App, tenant: &str, name: &str) -> Result<(), Problem> {
    ToolServerConfig::check_name(name).map_err(|complaint| Problem::invalid_field("id", complaint))?;
    if gateway.context.config.tools.get(name).is_some_and(|server| server.serves(tenant)) {
        return Err(Problem::conflict(format!("The operator has a tool server named {name}.")));
    }
    Ok(())
}

/// List every tool, with its default tier
#[utoipa::path(get, path = "/v1/tools", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "The operator's, the tenant's own, and the built-in ones.", body = ToolList)))]
pub async fn list_tools(gateway: App, principal: Who) -> Result<Response> {
    relay(gateway.peers.scheduler().list_tools(principal.item("")).await)
}

/// List the tenant's own tool servers
#[utoipa::path(get, path = "/v1/tool-servers", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "All of them, without their headers' values.", body = Page<ToolServer>)))]
pub async fn list_tool_servers(gateway: App, principal: Who) -> Result<Response> {
    relay(gateway.peers.scheduler().list_tool_servers(principal.item("")).await)
}

/// Add or replace one of the tenant's own MCP servers
#[utoipa::path(put, path = "/v1/tool-servers/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])),
    params(("id" = String, Path, description = "Its name.")), request_body = ToolServerRequest,
    responses((status = 200, description = "New runs are offered its tools.", body = ToolServer)))]
pub async fn put_tool_server(
    gateway: App,
    principal: Who,
    Path(name): Path<String>,
    Body(request): Body<ToolServerRequest>,
) -> Result<Response> {
    check_server_name(&gateway, principal.tenant(), &name)?;
    let server = gateway.peers.scheduler().set_tool_server(principal.put(name, request)).await;
    gateway.tenants.forget_standings();
    relay(server)
}

/// Remove one of the tenant's own MCP servers
#[utoipa::path(delete, path = "/v1/tool-servers/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "No run calls it again.")))]
pub async fn delete_tool_server(gateway: App, principal: Who, Path(name): Path<String>) -> Result<StatusCode> {
    gateway.peers.scheduler().remove_tool_server(principal.item(name)).await?;
    gateway.tenants.forget_standings();
    Ok(StatusCode::NO_CONTENT)
}
