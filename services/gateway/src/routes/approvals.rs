use axum::{
    extract::{Path, Query},
    response::Response,
};
use praxa_contract::{
    Page, PageQuery,
    approval::{ApprovalReceipt, ApproveRequest, Decided, InboxItem, ReconcileRequest},
    call_record::CallRecord,
};
use praxa_service::Result;

use crate::{App, auth::Who, extract::Body, peers::relay};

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
#[utoipa::path(get, path = "/v1/approvals", tag = "Approvals", security(("ApiKeyAuth" = ["approvals:write"])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<InboxItem>)))]
pub async fn list_approvals(gateway: App, principal: Who, Query(page): Query<PageQuery>) -> Result<Response> {
    relay(gateway.peers.approval().list_inbox(principal.list(page)?).await)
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
