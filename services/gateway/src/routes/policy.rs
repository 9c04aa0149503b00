use axum::{
    extract::{Path, Query},
    http::StatusCode,
    response::Response,
};
use praxa_contract::{
    Page, PageQuery,
    approval::{Grant, GrantRequest, Pack, PolicyVersion, SimulateRequest, Simulation},
};
use praxa_service::Result;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{App, auth::Who, extract::GuardBody, peers::relay};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct VersionQuery {
    /// An earlier version, instead of the current one.
    pub version: Option<u32>,
}

/// Get the policy pack
#[utoipa::path(get, path = "/v1/policy", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), params(VersionQuery),
    responses((status = 200, description = "The pack.", body = PolicyVersion)))]
pub async fn get_policy(gateway: App, principal: Who, Query(query): Query<VersionQuery>) -> Result<Response> {
    let version = query.version.map(|version| version.to_string()).unwrap_or_default();
    relay(gateway.peers.approval().get_policy(principal.item(version)).await)
}

/// Store a pack as the new version
#[utoipa::path(put, path = "/v1/policy", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), request_body = Pack,
    responses((status = 200, description = "It holds for the next run.", body = PolicyVersion)))]
pub async fn put_policy(gateway: App, principal: Who, GuardBody(pack): GuardBody<Pack>) -> Result<Response> {
    let stored = gateway.peers.approval().put_policy(principal.put("", pack)).await;
    gateway.admissions.forget_policy_versions();
    relay(stored)
}

/// Try a draft pack on past tool calls
#[utoipa::path(post, path = "/v1/policy/simulate", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), request_body = SimulateRequest,
    responses((status = 200, description = "The calls that it would decide differently.", body = Simulation)))]
pub async fn simulate_policy(
    gateway: App,
    principal: Who,
    GuardBody(draft): GuardBody<SimulateRequest>,
) -> Result<Response> {
    relay(gateway.peers.approval().simulate_policy(principal.put("", draft)).await)
}

/// List the standing grants in force
#[utoipa::path(get, path = "/v1/grants", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<Grant>)))]
pub async fn list_grants(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Response> {
    relay(gateway.peers.approval().list_grants(principal.list(page)?).await)
}

/// Make a standing grant
#[utoipa::path(post, path = "/v1/grants", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), request_body = GrantRequest,
    responses((status = 201, description = "The grant.", body = Grant)))]
pub async fn create_grant(
    gateway: App,
    principal: Who,
    GuardBody(grant): GuardBody<GrantRequest>,
) -> Result<(StatusCode, Response)> {
    Ok((StatusCode::CREATED, relay(gateway.peers.approval().create_grant(principal.put("", grant)).await)?))
}

/// Revoke a standing grant
#[utoipa::path(delete, path = "/v1/grants/{id}", tag = "Policy", security(("ApiKeyAuth" = ["admin"])), params(("id" = String, Path)),
    responses((status = 204, description = "It is revoked.")))]
pub async fn revoke_grant(gateway: App, principal: Who, Path(id): Path<String>) -> Result<StatusCode> {
    gateway.peers.approval().revoke_grant(principal.item(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
