use axum::Json;
use praxa_contract::{
    Problem,
    access::Scope,
    budget::BudgetRequest,
    catalog::ToolServerRequest,
    draft::{Draft, DraftCheck, DraftKind},
    webhook::WebhookRegistration,
};
use praxa_policy::Policy;
use praxa_service::{Failure, Result};
use serde_json::Value;

use super::{definitions::check_agent, tools::check_server_name};
use crate::{App, auth::Who, catalog::definitions::check_schema, extract::GuardBody, peers::read};

/// Check a definition without storing it
///
/// It is refused as its own route would refuse it.
#[utoipa::path(post, path = "/v1/drafts/check", tag = "Catalog", security(("ApiKeyAuth" = ["admin"])), request_body = Draft,
    responses((status = 200, description = "It would be taken.", body = DraftCheck)))]
pub async fn check_draft(gateway: App, principal: Who, GuardBody(draft): GuardBody<Draft>) -> Result<Json<DraftCheck>> {
    let (id, body, bodies) = (&draft.id.0, &Value::from(draft.body), &gateway.bodies);
    match draft.kind {
        DraftKind::Pack => {
            let pack = bodies.read(body)?;
            let review = tokio::task::spawn_blocking(|| Policy::review(pack, praxa_journal::now_ms()).map(drop));
            review.await.map_err(Failure::internal)?.map_err(Problem::invalid_fields)?;
        }
        DraftKind::Budget => _ = bodies.read::<BudgetRequest>(body)?,
        DraftKind::Schema => check_schema("$", body).await?,
        DraftKind::ToolServer => {
            check_server_name(&gateway, principal.tenant(), id)?;
            let request = principal.put(id, bodies.read::<ToolServerRequest>(body)?);
            return read(gateway.peers.scheduler().check_tool_server(request).await).map(Json);
        }
        DraftKind::Agent => check_agent(&gateway, &bodies.read(body)?).await?,
        DraftKind::Webhook => {
            let endpoint: WebhookRegistration = super::webhooks::parse_endpoint(&gateway, body.clone())?;
            gateway.peers.webhooks().check_endpoint(principal.put("", endpoint)).await?;
        }
        DraftKind::Schedule => {
            principal.require(Scope::ExecuteWrite, "A schedule")?;
            gateway.check_schedule(&principal, id, &bodies.read(body)?).await?;
        }
    }
    Ok(Json(DraftCheck::default()))
}
