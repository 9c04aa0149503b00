use axum::{
    extract::{Path, Query},
    response::Response,
};
use praxa_contract::{
    Page, PageQuery,
    memory::Erased,
    telemetry::{
        Envelope, FiguresQuery, PrincipalQuery, Session, SessionQuery, Sessions, Signal, SignalQuery, Surface,
        SurfaceQuery, TelemetryFilter, Timeline, ToolFigures,
    },
};
use praxa_service::Result;

use crate::{App, auth::Who, peers::relay};

type Filter = Query<TelemetryFilter>;
type Paging = Query<PageQuery>;

/// List stored Baton events, oldest first
#[utoipa::path(get, path = "/v1/telemetry/events", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(TelemetryFilter, PageQuery), responses((status = 200, description = "One page.", body = Page<Envelope>)))]
pub async fn list_telemetry_events(gateway: App, principal: Who, filter: Filter, page: Paging) -> Result<Response> {
    relay(gateway.peers.collector().list_events(principal.filtered(filter.0, page.0)?).await)
}

/// Erase a principal's events
#[utoipa::path(delete, path = "/v1/telemetry/events", tag = "Telemetry", security(("ApiKeyAuth" = ["admin"])),
    params(PrincipalQuery), responses((status = 200, description = "How many there were.", body = Erased)))]
pub async fn erase_principal(gateway: App, principal: Who, whose: Query<PrincipalQuery>) -> Result<Response> {
    relay(gateway.peers.collector().erase_principal(principal.item(&whose.principal_id)).await)
}

/// List sessions, newest first
#[utoipa::path(get, path = "/v1/telemetry/sessions", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(TelemetryFilter, SessionQuery, PageQuery), responses((status = 200, description = "One page.", body = Page<Session>)))]
pub async fn list_sessions(
    gateway: App,
    principal: Who,
    filter: Filter,
    Query(query): Query<SessionQuery>,
    page: Paging,
) -> Result<Response> {
    relay(
        gateway
            .peers
            .collector()
            .list_sessions(principal.filtered(Sessions { filter: filter.0, query }, page.0)?)
            .await,
    )
}

/// Get a session's timeline
#[utoipa::path(get, path = "/v1/telemetry/sessions/{id}", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(("id" = String, Path, description = "For the fabric's own calls, a run's id."), TelemetryFilter),
    responses((status = 200, description = "Its steps, in order.", body = Timeline)))]
pub async fn get_timeline(gateway: App, principal: Who, Path(id): Path<String>, filter: Filter) -> Result<Response> {
    relay(gateway.peers.collector().get_timeline(principal.put(id, filter.0)).await)
}

/// Get the figures of each tool, resource and prompt
#[utoipa::path(get, path = "/v1/telemetry/tools", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(TelemetryFilter, FiguresQuery), responses((status = 200, description = "Most used first.", body = Page<ToolFigures>)))]
pub async fn get_figures(gateway: App, principal: Who, filter: Filter, query: Query<FiguresQuery>) -> Result<Response> {
    relay(gateway.peers.collector().get_figures(principal.put("", (filter.0, query.0))).await)
}

/// List signals, latest first
#[utoipa::path(get, path = "/v1/telemetry/signals", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(TelemetryFilter, SignalQuery, PageQuery), responses((status = 200, description = "One page.", body = Page<Signal>)))]
pub async fn list_signals(
    gateway: App,
    principal: Who,
    filter: Filter,
    query: Query<SignalQuery>,
    page: Paging,
) -> Result<Response> {
    relay(gateway.peers.collector().list_signals(principal.filtered((filter.0, query.0), page.0)?).await)
}

/// List servers' surfaces with what changed, newest first
#[utoipa::path(get, path = "/v1/telemetry/surfaces", tag = "Telemetry", security(("ApiKeyAuth" = ["audit:read"])),
    params(TelemetryFilter, SurfaceQuery, PageQuery), responses((status = 200, description = "One page.", body = Page<Surface>)))]
pub async fn list_surfaces(
    gateway: App,
    principal: Who,
    filter: Filter,
    query: Query<SurfaceQuery>,
    page: Paging,
) -> Result<Response> {
    relay(gateway.peers.collector().list_surfaces(principal.filtered((filter.0, query.0), page.0)?).await)
}
