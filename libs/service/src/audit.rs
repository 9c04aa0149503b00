//! Each service keeps its part of the audit trail in its own schema, written with the change it records.

use chrono::{DateTime, Utc};
use praxa_proto::api::{
    AuditEntry, Caller, ReadAuditRequest, ReadAuditResponse,
    audit_service_server::{AuditService, AuditServiceServer},
};
use serde_json::Value;
use sqlx::{PgConnection, PgPool};
use tonic::{Request, Response};

use crate::{
    Result,
    grpc::{Answer, MAX_MESSAGE_BYTES},
};

pub const MIGRATION: (&str, &str) = ("audit", include_str!("../../../migrations/shared/audit.sql"));

pub async fn record(transaction: &mut PgConnection, by: &Caller, action: &str, detail: Value) -> Result<()> {
    sqlx::query("insert into audit (tenant_id, action, actor, detail) values ($1, $2, $3, $4)")
        .bind(&by.tenant_id)
        .bind(action)
        .bind(&by.subject)
        .bind(detail.to_string())
        .execute(transaction)
        .await?;
    Ok(())
}

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    at: DateTime<Utc>,
    action: String,
    actor: String,
    detail: String,
}

/// Reads `audit_trail`, a view that a service may widen beyond its `audit` table.
pub async fn read(database: &PgPool, request: &ReadAuditRequest) -> Result<Vec<AuditEntry>> {
    let time = |us| DateTime::<Utc>::from_timestamp_micros(us).unwrap_or_default();
    let rows: Vec<Row> = sqlx::query_as(
        "select id, at, action, actor, detail from audit_trail
         where tenant_id = $1 and (at, id) > ($2, $3) and at < $4 order by at, id limit 50",
    )
    .bind(&request.tenant_id)
    .bind(time(request.after_us))
    .bind(request.after_id)
    .bind(time(request.before_us))
    .fetch_all(database)
    .await?;
    let entry = |Row { id, at, action, actor, detail }| AuditEntry {
        id,
        at_us: at.timestamp_micros(),
        action,
        actor,
        detail_json: detail,
    };
    Ok(rows.into_iter().map(entry).collect())
}

pub struct Trail(PgPool);

pub fn service(database: &PgPool) -> AuditServiceServer<Trail> {
    AuditServiceServer::new(Trail(database.clone())).max_encoding_message_size(MAX_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl AuditService for Trail {
    async fn read_audit(&self, request: Request<ReadAuditRequest>) -> Answer<ReadAuditResponse> {
        Ok(Response::new(ReadAuditResponse { entries: read(&self.0, request.get_ref()).await? }))
    }
}
