//! Removing events: by age, by principal and by session.

use std::time::Duration;

use praxa_contract::memory::Erased;
use praxa_proto::api::Caller;
use praxa_service::{Result, audit, column};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::{
    Collector,
    row::storable,
    store::{ADD_TO_SESSIONS, pause_reader},
};

/// An event that was removed.
#[derive(sqlx::FromRow)]
struct Removed {
    tenant_id: String,
    session_id: String,
}

pub enum Whose {
    Principal,
    Session,
}

impl Collector {
    pub async fn erase(&self, caller: &Caller, whose: Whose, id: &str) -> Result<Erased> {
        // Events that are still in the stream must go too.
        self.catch_up(Duration::from_secs(20)).await?;
        self.trim().await?;
        let (action, statement) = match whose {
            // A call's other half may name no principal.
            Whose::Principal => (
                "telemetry.principal_erased",
                "with theirs as (select event_id, session_id, call_id from events where tenant_id = $1 and principal_id = $2)
                delete from events where tenant_id = $1 and event_id in (
                    select event_id from theirs union
                    select half.event_id from theirs join events as half using (session_id, call_id)
                    where half.tenant_id = $1 and half.principal_id is null
                ) returning tenant_id, session_id",
            ),
            Whose::Session => (
                "telemetry.session_erased",
                "delete from events where tenant_id = $1 and session_id = $2 returning tenant_id, session_id",
            ),
        };
        let mut transaction = self.database.begin().await?;
        pause_reader(&mut transaction).await?;
        let removed: Vec<Removed> =
            sqlx::query_as(statement).bind(&caller.tenant_id).bind(storable(id)).fetch_all(&mut *transaction).await?;
        let erased = removed.len() as u64;
        recount(&mut transaction, removed).await?;
        // The id is personal data itself.
        audit::record(&mut transaction, caller, action, json!({"events": erased})).await?;
        transaction.commit().await?;
        Ok(Erased { erased })
    }

    /// A producer sends its surface once, however long it runs, so each vendor's latest is spared.
    pub async fn prune(&self) -> Result<()> {
        loop {
            let mut transaction = self.database.begin().await?;
            pause_reader(&mut transaction).await?;
            let prune = sqlx::query_as(
                "delete from events where ctid = any (array(
                    select ctid from events as old where received_at < now() - make_interval(secs => $1)
                    and (kind <> 'surface_snapshot' or exists (
                        select from events where (tenant_id, vendor_id, kind, phase) = (old.tenant_id, old.vendor_id, old.kind, '')
                        and captured_at > old.captured_at
                    ))
                    order by received_at limit 10000
                )) returning tenant_id, session_id",
            );
            let retention = self.context.config.telemetry.retention_seconds.0;
            let removed: Vec<Removed> = prune.bind(retention.as_secs_f64()).fetch_all(&mut *transaction).await?;
            if removed.is_empty() {
                return Ok(());
            }
            recount(&mut transaction, removed).await?;
            transaction.commit().await?;
        }
    }
}

async fn recount(transaction: &mut PgConnection, removed: Vec<Removed>) -> sqlx::Result<()> {
    let (tenants, sessions) = (column(&removed, |event| &event.tenant_id), column(&removed, |event| &event.session_id));
    let touched = "(tenant_id, session_id) in (select * from unnest($1::text[], $2::text[]))";
    let forget = format!("delete from sessions where {touched}");
    for statement in [forget, format!("with counted as (select * from events where {touched}) {ADD_TO_SESSIONS}")] {
        sqlx::query(AssertSqlSafe(statement)).bind(&tenants).bind(&sessions).execute(&mut *transaction).await?;
    }
    Ok(())
}
