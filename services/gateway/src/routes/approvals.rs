use axum::{
    extract::{Path, Query},
    response::Response,
};
use praxa_contract::{
    Page, PageQuery, Problem,
    approval::{ApprovalReceipt, ApproveRequest, Decided, DecisionRequest, InboxItem, Pending, ReconcileRequest},
    call_record::{AskingRun, CallRecord},
};
use praxa_service::Result;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    App,
    auth::Who,
    extract::{Body, GuardBody},
    peers::{read, relay},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InboxFilter {
    /// Only what the caller can decide. The default is true for a person and for a key with groups, and false for other keys.
    decidable: Option<bool>,
}

/// Approve or reject a tool call
#[utoipa::path(post, path = "/v1/runs/{id}/approve", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path)), request_body = ApproveRequest,
    responses((status = 200, description = "The decision is in the run's log.", body = Decided)))]
pub async fn approve_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(body): Body<ApproveRequest>,
) -> Result<Response> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    relay(gateway.peers.approval().decide(principal.put(key.run, body)).await)
}

/// Say whether a write whose outcome is unknown happened
#[utoipa::path(post, path = "/v1/runs/{id}/reconcile", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path)), request_body = ReconcileRequest,
    responses((status = 200, description = "The finding is in the run's log.", body = Decided)))]
pub async fn reconcile_run(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    Body(body): Body<ReconcileRequest>,
) -> Result<Response> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    relay(gateway.peers.approval().reconcile(principal.put(key.run, body)).await)
}

/// List what waits for a person, newest first
#[utoipa::path(get, path = "/v1/approvals", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])), params(InboxFilter, PageQuery),
    responses((status = 200, description = "One page.", body = Page<InboxItem>)))]
pub async fn list_approvals(
    gateway: App,
    principal: Who,
    filter: Query<InboxFilter>,
    Query(page): Query<PageQuery>,
) -> Result<Response> {
    let (mut approval, page) = (gateway.peers.approval(), principal.list(page)?);
    let is_person = principal.key.is_none() || !principal.caller.groups.is_empty();
    relay(if filter.decidable.unwrap_or(is_person) {
        approval.list_decidable(page).await
    } else {
        approval.list_inbox(page).await
    })
}

/// Approve, reject or amend a call, with a reason
#[utoipa::path(post, path = "/v1/approvals/{id}/decision", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path, description = "The action digest.")), request_body = DecisionRequest,
    responses((status = 200, description = "The decision is in the run's log.", body = Decided)))]
pub async fn decide_approval(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    GuardBody(request): GuardBody<DecisionRequest>,
) -> Result<Response> {
    if let Some(arguments) = request.arguments.as_ref().filter(|_| request.decision.approves()) {
        match read(gateway.peers.approval().get_approval(principal.item(&id)).await) {
            Ok(InboxItem { run_id, pending: Pending::Approval(call), .. }) => {
                _ = gateway.peers.scheduler().check_arguments(principal.put(run_id, (call.tool, arguments))).await?
            }
            Err(failure) if failure.0.status != 404 => return Err(failure),
            Ok(_) | Err(_) => {
                let call: CallRecord = read(gateway.peers.approval().get_decision(principal.item(&id)).await)?;
                return Err(Problem::conflict(format!("This call does not wait for approval. {call}")).into());
            }
        }
    }
    relay(gateway.peers.approval().put_decision(principal.put(id, request)).await)
}

/// Get the task, the context and the steps of the run that asks
#[utoipa::path(get, path = "/v1/approvals/{id}/run", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path, description = "The action digest.")),
    responses((status = 200, description = "The run whose call it is.", body = AskingRun)))]
pub async fn get_asking_run(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.approval().get_asking_run(principal.item(id)).await)
}

/// Get a pending approval
#[utoipa::path(get, path = "/v1/approvals/{id}", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path, description = "The action digest.")),
    responses((status = 200, description = "The approval, and its run.", body = InboxItem)))]
pub async fn get_approval(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.approval().get_approval(principal.item(id)).await)
}

/// Get what became of a call that waited for a person
#[utoipa::path(get, path = "/v1/approvals/{id}/decision", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path, description = "The action digest.")),
    responses((status = 200, description = "Who decided what, and whether the call then ran.", body = CallRecord)))]
pub async fn get_decision(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.approval().get_decision(principal.item(id)).await)
}

/// Mint a receipt for a turn to carry
///
/// It approves in your name once a turn carries it in `approvals`. Until then the run stays parked.
#[utoipa::path(post, path = "/v1/approvals/{id}/receipt", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])),
    params(("id" = String, Path, description = "The action digest.")),
    responses((status = 200, description = "A single-use receipt.", body = ApprovalReceipt)))]
pub async fn mint_approval_receipt(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    relay(gateway.peers.approval().mint_receipt(principal.item(id)).await)
}
