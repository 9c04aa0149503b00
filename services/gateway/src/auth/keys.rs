//! API keys. Only their hashes are stored.

use std::{collections::HashMap, sync::Arc};

use chrono::Utc;
use praxa_contract::{
    Page, Problem, Timestamp,
    access::{ApiKey, KeyLimits, KeyRequest, Scope},
    billing::KeyUsage,
};
use praxa_json::sha256_hex;
use praxa_proto::api::Caller;
use praxa_run::Person;
use praxa_service::{Cache, Result, audit, column, is_id, random_id};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, PgPool};

use super::unauthenticated;
use crate::{
    CACHE_LIFETIME,
    principal::{KeyInUse, Principal},
};

pub const PREFIX: &str = "praxa_sk_";

#[derive(sqlx::FromRow)]
pub(super) struct Row {
    serial: i64,
    pub id: String,
    tenant_id: String,
    name: String,
    subject: String,
    groups: Vec<String>,
    scopes: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub requests_per_minute: Option<i32>,
    pub daily_cap_micros: Option<i64>,
    pub monthly_cap_micros: Option<i64>,
    pub budget_id: Option<String>,
    created_at: Timestamp,
    works_for: Option<String>,
    /// For a key that came from a sign-in code: the key that made the code, after that key's own makers.
    #[sqlx(default)]
    pub makers: Vec<String>,
    #[sqlx(default)]
    is_from_link: bool,
    #[sqlx(default)]
    sign_ins: Option<i64>,
}

pub struct Keys {
    pub(super) database: PgPool,
    /// By the secret's hash.
    known: Cache<String, Arc<Principal>>,
}

impl Keys {
    pub fn new(database: PgPool) -> Self {
        Self { database, known: Cache::new(CACHE_LIFETIME) }
    }

    pub async fn authenticate(&self, secret: &str) -> Result<Arc<Principal>> {
        let refused = || unauthenticated("The API key is unknown, revoked or expired.");
        is_id::<32>(PREFIX, secret).then_some(()).ok_or_else(refused)?;
        let hash = sha256_hex(secret);
        let look_up = async {
            let row = find_live(&self.database, "secret_hash", &hash).await?.ok_or_else(refused)?;
            let (tenant_id, counted_as) = (row.tenant_id.clone(), row.makers.first().unwrap_or(&row.id).clone());
            let is_from_link = row.is_from_link;
            let ApiKey { id, subject, mut groups, scopes, limits, budget_id, .. } = key_of(row);
            // A rule's `group:leads` also matches a key with that very subject.
            groups.extend(Person::group_named(&subject).map(str::to_owned));
            let caller = Caller { tenant_id, subject, sees_whole_tenant: true, groups, issuer: String::new() };
            Result::<_>::Ok(Arc::new(Principal {
                caller,
                scopes,
                key: Some(KeyInUse { id, counted_as, is_from_link, limits, budget_id }),
            }))
        };
        let principal = self.known.get_or_load(hash.clone(), look_up).await?;
        let expires_at = principal.key.as_ref().and_then(|key| key.limits.expires_at);
        if expires_at.is_some_and(|expiry| expiry <= Utc::now()) { Err(refused()) } else { Ok(principal) }
    }

    pub async fn page(&self, tenant: &str, before: i64, limit: u32, with_sign_ins: bool) -> Result<Page<ApiKey>> {
        let rows: Vec<Row> = sqlx::query_as(
            "select *, (
                 select count(*) from key_makers join api_keys as made on made.id = key_id
                 where makers @> array[api_keys.id] and made.revoked_at is null and made.expires_at > now()
             ) as sign_ins
             from api_keys where tenant_id = $1 and revoked_at is null and serial < $2
                 and ($4 or works_for is null and not exists (select from key_makers where key_id = api_keys.id and makers <> '{}'))
             order by serial desc limit $3",
        )
        .bind(tenant)
        .bind(before)
        .bind(i64::from(limit) + 1)
        .bind(with_sign_ins)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.serial, key_of(row))), limit))
    }

    /// Billing knows only their ids.
    pub async fn name(&self, tenant: &str, usage: &mut [KeyUsage]) -> Result<()> {
        let find = sqlx::query_as(
            "select id, name, subject, revoked_at is not null from api_keys where tenant_id = $1 and id = any ($2)",
        );
        let found: Vec<(String, String, String, bool)> =
            find.bind(tenant).bind(column(usage, |row| &row.api_key_id)).fetch_all(&self.database).await?;
        let mut found: HashMap<_, _> =
            found.into_iter().map(|(id, name, subject, revoked)| (id, (name, subject, revoked))).collect();
        for row in usage {
            if let Some((name, subject, revoked)) = found.remove(&row.api_key_id) {
                (row.name, row.subject, row.revoked) = (Some(name), Some(subject), Some(revoked));
            }
        }
        Ok(())
    }

    /// With every key that came from its sign-in codes.
    pub async fn revoke(&self, by: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let revoke = sqlx::query(
            "update api_keys set revoked_at = now() where tenant_id = $1 and id = $2 and revoked_at is null",
        );
        if revoke.bind(&by.tenant_id).bind(id).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::not_found("key").into());
        }
        let revoke_made = sqlx::query_scalar::<_, String>(
            "update api_keys set revoked_at = now() from key_makers where makers @> array[$1] and id = key_id and revoked_at is null
             returning id",
        );
        for revoked in [vec![id.to_owned()], revoke_made.bind(id).fetch_all(&mut *transaction).await?].concat() {
            audit::record(&mut transaction, by, "key.revoked", json!({"keyId": revoked})).await?;
        }
        transaction.commit().await?;
        self.known.clear();
        Ok(())
    }
}

/// The key with this value in a unique column, unless it or one of its makers is revoked.
pub(super) async fn find_live(
    database: impl PgExecutor<'_>,
    column: &'static str,
    value: &str,
) -> sqlx::Result<Option<Row>> {
    let find = format!(
        "select api_keys.*, coalesce(makers, '{{}}') as makers, key_id is not null as is_from_link
         from api_keys left join key_makers on key_id = id
         where {column} = $1 and revoked_at is null
             and not exists (select from api_keys as maker where maker.id = any (makers) and maker.revoked_at is not null)"
    );
    sqlx::query_as(AssertSqlSafe(find)).bind(value).fetch_optional(database).await
}

pub async fn create(transaction: &mut PgConnection, by: &Caller, mut request: KeyRequest) -> Result<ApiKey> {
    if request.expires_at.is_some_and(|expiry| expiry <= Utc::now()) {
        return Err(Problem::invalid_field("expiresAt", "must be in the future").into());
    }
    if request.groups.iter().any(|group| Person::group_named(&group.0).is_some()) {
        return Err(Problem::invalid_field("groups", "takes names without group:, such as leads").into());
    }
    request.scopes.sort();
    request.scopes.dedup();
    let secret = random_id::<32>(PREFIX);
    let row = sqlx::query_as(
        "insert into api_keys
             (id, tenant_id, secret_hash, name, subject, scopes, expires_at, requests_per_minute, daily_cap_micros, monthly_cap_micros, groups, budget_id)
         values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) returning *",
    )
    .bind(random_id::<12>("key_"))
    .bind(&by.tenant_id)
    .bind(sha256_hex(&secret))
    .bind(request.name)
    .bind(request.subject.0)
    .bind(request.scopes.iter().map(|scope| scope.name()).collect::<Vec<_>>())
    .bind(request.expires_at)
    .bind(request.requests_per_minute)
    .bind(request.daily_cap_micros)
    .bind(request.monthly_cap_micros)
    .bind(column(&request.groups, |group| &group.0))
    .bind(request.budget_id.map(|id| id.0))
    .fetch_one(&mut *transaction)
    .await?;
    let key = key_of(row);
    audit::record(transaction, by, "key.created", json!({"apiKey": key})).await?;
    Ok(ApiKey { key: Some(secret), ..key })
}

fn key_of(row: Row) -> ApiKey {
    ApiKey {
        id: row.id,
        key: None,
        name: row.name,
        subject: row.subject,
        groups: row.groups,
        scopes: row.scopes.iter().filter_map(|name| Scope::named(name)).collect(),
        limits: KeyLimits {
            expires_at: row.expires_at,
            requests_per_minute: row.requests_per_minute,
            daily_cap_micros: row.daily_cap_micros,
            monthly_cap_micros: row.monthly_cap_micros,
        },
        budget_id: row.budget_id,
        created_at: row.created_at,
        sign_ins: row.sign_ins,
        works_for: row.works_for,
    }
}
