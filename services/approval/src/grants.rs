//! Standing grants.

use chrono::{TimeDelta, Utc};
use praxa_contract::{
    Page, PageQuery, Problem, Timestamp,
    policy::{Grant, GrantRequest},
};
use praxa_policy::Condition;
use praxa_proto::api::{Caller, StandingGrant};
use praxa_service::{Result, audit, random_id};
use serde_json::json;

use crate::Approval;

const MAX_GRANTS_IN_FORCE: i64 = 500;

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    tool: String,
    condition: Option<String>,
    created_by: String,
    expires_at: Timestamp,
}

impl Approval {
    pub async fn add_grant(&self, caller: &Caller, request: GrantRequest) -> Result<Grant> {
        let expires_at = match (request.expires_at, request.ttl_seconds) {
            (Some(at), None) if at > Utc::now() => at,
            (None, Some(seconds)) => Utc::now() + TimeDelta::seconds(seconds.into()),
            _ => {
                return Err(
                    Problem::invalid_field("expiresAt", "give either a time in the future, or ttlSeconds").into()
                );
            }
        };
        if !request.tool.contains('.') {
            return Err(Problem::invalid_field("tool", "must be one tool, named as SERVER.TOOL").into());
        }
        if let Some(when) = &request.when {
            let condition = Condition::compile(when).map_err(|complaint| Problem::invalid_field("when", complaint))?;
            if let Some(mistake) = condition.mistake() {
                return Err(Problem::invalid_field("when", mistake).into());
            }
        }
        let id = random_id::<12>("grant_");
        let grant =
            Grant { id, tool: request.tool, when: request.when, created_by: caller.subject.clone(), expires_at };

        let mut transaction = self.database.begin().await?;
        let inserted = sqlx::query(
            "insert into grants (id, tenant_id, tool, condition, created_by, expires_at) select $1, $2, $3, $4, $5, $6
             where (select count(*) from grants where tenant_id = $2 and expires_at > now()) < $7",
        )
        .bind(&grant.id)
        .bind(&caller.tenant_id)
        .bind(&grant.tool)
        .bind(&grant.when)
        .bind(&grant.created_by)
        .bind(expires_at)
        .bind(MAX_GRANTS_IN_FORCE)
        .execute(&mut *transaction)
        .await?;
        if inserted.rows_affected() == 0 {
            let detail = format!("A tenant may have {MAX_GRANTS_IN_FORCE} grants in force. Revoke one first.");
            return Err(Problem::conflict(detail).into());
        }
        audit::record(&mut transaction, caller, "grant.created", json!({"grant": grant})).await?;
        transaction.commit().await?;
        Ok(grant)
    }

    pub async fn remove_grant(&self, caller: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let delete =
            sqlx::query("delete from grants where tenant_id = $1 and id = $2").bind(&caller.tenant_id).bind(id);
        if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::not_found("grant").into());
        }
        audit::record(&mut transaction, caller, "grant.revoked", json!({"grantId": id})).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn grant_page(&self, caller: &Caller, limit: u32, cursor: &str) -> Result<Page<Grant>> {
        let before = PageQuery::before(Some(cursor))?;
        Ok(Page::of(self.grants(&caller.tenant_id, before, i64::from(limit) + 1).await?, limit))
    }

    pub async fn grants_in_force(&self, tenant: &str) -> Result<Vec<StandingGrant>> {
        let grants = self.grants(tenant, i64::MAX, i64::MAX).await?.into_iter().map(|(_, grant)| StandingGrant {
            id: grant.id,
            tool: grant.tool,
            when: grant.when.unwrap_or_default(),
            expires_at_ms: grant.expires_at.timestamp_millis(),
        });
        Ok(grants.collect())
    }

    async fn grants(&self, tenant: &str, before: i64, limit: i64) -> Result<Vec<(i64, Grant)>> {
        let rows: Vec<Row> = sqlx::query_as(
            "select serial, id, tool, condition, created_by, expires_at from grants
             where tenant_id = $1 and expires_at > now() and serial < $2 order by serial desc limit $3",
        )
        .bind(tenant)
        .bind(before)
        .bind(limit)
        .fetch_all(&self.database)
        .await?;
        let grant = |Row { serial, id, tool, condition: when, created_by, expires_at }| {
            (serial, Grant { id, tool, when, created_by, expires_at })
        };
        Ok(rows.into_iter().map(grant).collect())
    }
}
