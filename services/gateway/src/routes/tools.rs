use axum::{Json, extract::Path, http::StatusCode, response::Response};
use praxa_config::ToolServerConfig;
use praxa_contract::{
    ErrorCode, Page, Problem,
    catalog::{ToolList, ToolServer, ToolServerRequest},
};
use praxa_service::{Outcome, audit};
use serde_json::json;

use crate::{App, auth::Who, extract::Body, peers::relay};

const MAX_SERVERS: i64 = 20;

/// List every tool, with its default tier
#[utoipa::path(get, path = "/v1/tools", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "The operator's, the tenant's own, and the built-in ones.", body = ToolList)))]
pub async fn list_tools(gateway: App, principal: Who) -> Outcome<Response> {
    relay(gateway.peers.scheduler().list_tools(principal.item("")).await)
}

/// List the tenant's own tool servers
#[utoipa::path(get, path = "/v1/tool-servers", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])),
    responses((status = 200, description = "All of them, without their headers' values.", body = Page<ToolServer>)))]
pub async fn list_tool_servers(gateway: App, principal: Who) -> Outcome<Json<Page<ToolServer>>> {
    let query = sqlx::query_as(
        "select name, url, header_names, trust_annotations from tool_servers where tenant_id = $1 order by name",
    );
    let rows = query.bind(principal.tenant()).fetch_all(&gateway.database).await?.into_iter();
    let data = rows.map(|(name, url, header_names, trust_annotations)| ToolServer {
        name,
        url,
        header_names,
        trust_annotations,
    });
    Ok(Json(Page { data: data.collect(), next_cursor: None }))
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
) -> Outcome<Json<ToolServer>> {
    ToolServerConfig::check_name(&name).map_err(|complaint| Problem::invalid_field("id", complaint))?;
    if gateway.context.config.tools.contains_key(&name) {
        return Err(Problem::new(ErrorCode::Conflict, format!("The operator has a tool server named {name}.")).into());
    }
    let others = sqlx::query_scalar("select count(*) from tool_servers where tenant_id = $1 and name <> $2");
    if MAX_SERVERS <= others.bind(principal.tenant()).bind(&name).fetch_one(&gateway.database).await? {
        return Err(Problem::new(ErrorCode::Conflict, format!("A tenant may have {MAX_SERVERS} tool servers.")).into());
    }
    // The scheduler has it before any run is admitted to use it.
    gateway.peers.scheduler().put_tool_server(principal.put(&name, &request)).await?;
    let server = ToolServer {
        name,
        url: request.url,
        header_names: request.headers.into_keys().collect(),
        trust_annotations: request.trust_annotations,
    };
    let mut transaction = gateway.database.begin().await?;
    sqlx::query(
        "insert into tool_servers values ($1, $2, $3, $4, $5)
         on conflict (tenant_id, name) do update set url = $3, header_names = $4, trust_annotations = $5",
    )
    .bind(principal.tenant())
    .bind(&server.name)
    .bind(server.url.replace('\0', "%00"))
    .bind(&server.header_names)
    .bind(server.trust_annotations)
    .execute(&mut *transaction)
    .await?;
    let detail = json!({"name": server.name, "trustAnnotations": server.trust_annotations});
    audit::record(&mut transaction, &principal.caller, "tool_server.set", detail).await?;
    transaction.commit().await?;
    gateway.own_things.clear();
    Ok(Json(server))
}

/// Remove one of the tenant's own MCP servers
#[utoipa::path(delete, path = "/v1/tool-servers/{id}", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "No run calls it again.")))]
pub async fn delete_tool_server(gateway: App, principal: Who, Path(name): Path<String>) -> Outcome<StatusCode> {
    let mut transaction = gateway.database.begin().await?;
    let delete =
        sqlx::query("delete from tool_servers where tenant_id = $1 and name = $2").bind(principal.tenant()).bind(&name);
    if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(Problem::not_found("tool server").into());
    }
    gateway.peers.scheduler().delete_tool_server(principal.item(&name)).await?;
    audit::record(&mut transaction, &principal.caller, "tool_server.removed", json!({"name": name})).await?;
    transaction.commit().await?;
    gateway.own_things.clear();
    Ok(StatusCode::NO_CONTENT)
}
