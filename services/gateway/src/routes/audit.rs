use std::collections::VecDeque;

use axum::{
    body::Body,
    extract::{Path, Query},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use chrono::DateTime;
use praxa_contract::{
    billing::{AuditLine, SignedReceipt},
    time_range,
};
use praxa_proto::api::{AuditEntry, Empty, ReadAuditRequest, audit_service_client::AuditServiceClient};
use praxa_receipt::{Signer, export_commit};
use praxa_service::{Failure, Result, access, audit, grpc::Peer};
use serde::Deserialize;
use serde_json::{Map, Value};
use sqlx::PgPool;
use utoipa::IntoParams;

use crate::{App, auth::Who, peers::relay};

const JSON_LINES: [(axum::http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/x-ndjson")];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Range {
    /// A date or an RFC 3339 time.
    from: Option<String>,
    /// Entries before then.
    to: Option<String>,
}

/// Get a finished run's receipt
#[utoipa::path(get, path = "/v1/runs/{id}/receipt", tag = "Audit", security(("ApiKeyAuth" = ["runs:read"])), params(("id" = String, Path)),
    responses((status = 200, description = "The receipt, readable and signed.", body = SignedReceipt)))]
pub async fn get_receipt(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    let key = match gateway.runs.resolve(&principal.caller, &id).await {
        // A receipt outlasts its run.
        Err(failure) if failure.0.status == 404 => access::run_key(&principal.caller, &id)?,
        found => found?,
    };
    relay(gateway.peers.billing().get_receipt(principal.item(key.run)).await)
}

/// Get the keys that verify receipts, retired ones too
#[utoipa::path(get, path = "/.well-known/jwks.json", tag = "Audit", security(()),
    responses((status = 200, description = "A JSON Web Key Set.", body = Object)))]
pub async fn get_receipt_keys(gateway: App) -> Result<Response> {
    relay(gateway.peers.billing().get_receipt_keys(Empty {}).await)
}

/// Export a run's commits
#[utoipa::path(get, path = "/v1/runs/{id}/log", tag = "Audit", security(("ApiKeyAuth" = ["audit:read"])), params(("id" = String, Path)),
    responses((status = 200, description = "One commit a line.", body = Object, content_type = "application/x-ndjson")))]
pub async fn export_run_log(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Response> {
    let key = gateway.runs.resolve(&principal.caller, &id).await?;
    let mut lines = String::new();
    for entry in access::read_visible(&gateway.log, &principal.caller, &key).await?.entries {
        lines.push_str(&format!("{}\n", export_commit(&entry.sealed).map_err(Failure::internal)?.0));
    }
    Ok((JSON_LINES, lines).into_response())
}

/// Export receipts and administrative changes, oldest first
#[utoipa::path(get, path = "/v1/audit", tag = "Audit", security(("ApiKeyAuth" = ["audit:read"])), params(Range),
    responses((status = 200, description = "One entry a line.", body = AuditLine, content_type = "application/x-ndjson")))]
pub async fn export_audit_trail(gateway: App, principal: Who, Query(range): Query<Range>) -> Result<Response> {
    let (from, to) = time_range(range.from.as_deref(), range.to.as_deref())?;
    let start = ReadAuditRequest {
        tenant_id: principal.tenant().to_owned(),
        after_us: from.timestamp_micros(),
        after_id: 0,
        before_us: to.timestamp_micros(),
    };
    let keepers =
        gateway.peers.audit_trails().into_iter().map(Keeper::Peer).chain([Keeper::Own(gateway.database.clone())]);
    let mut trails: Vec<_> =
        keepers.map(|keeper| Trail { keeper, next: start.clone(), page: VecDeque::new() }).collect();
    // Read before answering, so that a service that is away is a 503. If one goes later, the body is cut off unfinished.
    for trail in &mut trails {
        trail.refill().await?;
    }
    let lines = async_stream::try_stream! {
        while let Some(trail) = trails.iter_mut().filter(|trail| !trail.page.is_empty()).min_by_key(|trail| trail.page[0].at_us) {
            let entry = trail.page.pop_front().unwrap_or_default();
            trail.refill().await?;
            yield line(entry)?;
        }
    };
    Ok((JSON_LINES, Body::from_stream(futures::StreamExt::map(lines, |line: Result<String>| line))).into_response())
}

enum Keeper {
    Own(PgPool),
    Peer(AuditServiceClient<Peer>),
}

/// One service's part of the trail, a page at a time.
struct Trail {
    keeper: Keeper,
    next: ReadAuditRequest,
    page: VecDeque<AuditEntry>,
}

impl Trail {
    async fn refill(&mut self) -> Result<()> {
        if self.page.is_empty() {
            self.page = match &mut self.keeper {
                Keeper::Own(database) => audit::read(database, &self.next).await?.into(),
                Keeper::Peer(client) => client.read_audit(self.next.clone()).await?.into_inner().entries.into(),
            };
            if let Some(last) = self.page.back() {
                (self.next.after_us, self.next.after_id) = (last.at_us, last.id);
            }
        }
        Ok(())
    }
}

fn line(entry: AuditEntry) -> Result<String> {
    let mut detail: Map<String, Value> = serde_json::from_str(&entry.detail_json)?;
    if let Some(signed) = detail.get("jws").and_then(Value::as_str).and_then(|jws| Signer::readable(jws.to_owned())) {
        detail.insert("receipt".to_owned(), signed.receipt);
    }
    let at = DateTime::from_timestamp_micros(entry.at_us).unwrap_or_default();
    Ok(serde_json::to_string(&AuditLine { at, action: entry.action, actor: entry.actor, detail })? + "\n")
}
