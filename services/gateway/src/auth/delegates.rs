//! The keys of batches and schedules. Each stands for its maker, outlives their sign-in, and can be revoked.

use praxa_contract::access::{KeyLimits, Scope};
use praxa_proto::api::Caller;
use praxa_service::{Result, column, random_id};
use sqlx::{PgConnection, PgPool};

use crate::principal::{KeyInUse, Principal};

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    tenant_id: String,
    subject: String,
    groups: Vec<String>,
    scopes: Vec<String>,
    daily_cap_micros: Option<i64>,
    monthly_cap_micros: Option<i64>,
    budget_id: Option<String>,
    counted_as: Option<String>,
    issuer: String,
    sees_whole_tenant: bool,
    ended_because: Option<String>,
}

/// Returns its id. It ends with the API key behind its maker, and with the schedule's key `through`.
pub async fn create(
    transaction: &mut PgConnection,
    maker: &Principal,
    works_for: &str,
    through: Option<&str>,
) -> Result<String> {
    let (id, key, caller) = (random_id::<12>("key_"), maker.key.as_ref(), &maker.caller);
    sqlx::query(
        "insert into api_keys (id, secret_hash, tenant_id, name, works_for, subject, groups, scopes, issuer, sees_whole_tenant,
             daily_cap_micros, monthly_cap_micros, budget_id, counted_as, made_by)
         values ($1, $1, $2, $3, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12,
             array(select id from api_keys where id in ($12, $13) and not exists (select from key_makers where key_id = id)))",
    )
    .bind(&id)
    .bind(&caller.tenant_id)
    .bind(works_for)
    .bind(&caller.subject)
    .bind(&caller.groups)
    .bind(column(&maker.scopes, |scope| scope.name()))
    .bind(&caller.issuer)
    .bind(caller.sees_whole_tenant)
    .bind(key.and_then(|key| key.limits.daily_cap_micros))
    .bind(key.and_then(|key| key.limits.monthly_cap_micros))
    .bind(key.and_then(|key| key.budget_id.as_ref()))
    .bind(key.map(|key| &key.counted_as))
    .bind(through)
    .execute(transaction)
    .await?;
    Ok(id)
}

/// Unlike revoking it, this leaves a batch that it made to finish. One that is revoked stays, so that such a batch stays paused.
pub async fn retire(transaction: &mut PgConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("delete from api_keys where id = $1 and works_for is not null and revoked_at is null")
        .bind(id)
        .execute(transaction)
        .await
        .map(drop)
}

/// Its maker, or why it no longer stands for them.
pub async fn principal(database: &PgPool, id: &str) -> Result<Result<Principal, String>> {
    let row: Row = sqlx::query_as("select * from delegates where id = $1")
        .bind(id)
        .fetch_optional(database)
        .await?
        .ok_or_else(|| praxa_contract::Problem::unavailable("A key that is being replaced"))?;
    let Row {
        id,
        tenant_id,
        subject,
        groups,
        issuer,
        sees_whole_tenant,
        daily_cap_micros,
        monthly_cap_micros,
        budget_id,
        ..
    } = row;
    let limits = KeyLimits { daily_cap_micros, monthly_cap_micros, ..KeyLimits::default() };
    Ok(row.ended_because.map_or(Ok(()), Err).map(|()| Principal {
        caller: Caller { tenant_id, subject, sees_whole_tenant, groups, issuer },
        scopes: row.scopes.iter().filter_map(|name| Scope::named(name)).collect(),
        key: row.counted_as.map(|counted_as| KeyInUse { id, counted_as, is_from_link: false, limits, budget_id }),
    }))
}
