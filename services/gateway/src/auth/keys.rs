//! API keys. Only their hashes are stored.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc};

use chrono::Utc;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;
use praxa_contract::{
    ErrorCode, Page, Problem,
    access::{ApiKey, KeyLimits, KeyRequest, Scope},
};
use praxa_json::sha256_hex;
use praxa_proto::api::Caller;
use praxa_service::{Cache, Outcome, audit, is_id, random_id};
use serde_json::json;
use sqlx::{PgConnection, PgPool, Row, postgres::PgRow};

use super::{Principal, unauthenticated};
use crate::CACHE_LIFETIME;

pub const PREFIX: &str = "praxa_sk_";

pub struct Keys {
    database: PgPool,
    /// By the secret's hash.
    known: Cache<String, Arc<Principal>>,
    /// By key id, for the keys that have a rate limit.
    limiters: Mutex<HashMap<String, DefaultDirectRateLimiter>>,
}

impl Keys {
    pub fn new(database: PgPool) -> Self {
        Self { database, known: Cache::new(CACHE_LIFETIME), limiters: Mutex::default() }
    }

    pub async fn authenticate(&self, secret: &str) -> Outcome<Arc<Principal>> {
        let refused = || unauthenticated("The API key is unknown, revoked or expired.");
        is_id::<32>(PREFIX, secret).then_some(()).ok_or_else(refused)?;
        let hash = sha256_hex(secret);
        let look_up = async {
            let query = sqlx::query("select * from api_keys where secret_hash = $1 and revoked_at is null").bind(&hash);
            let row = query.fetch_optional(&self.database).await?.ok_or_else(refused)?;
            let key = key_of(&row);
            let caller = Caller { tenant_id: row.get("tenant_id"), subject: key.subject, sees_whole_tenant: true };
            Outcome::Ok(Arc::new(Principal { caller, scopes: key.scopes, key: Some((key.id, key.limits)) }))
        };
        let principal = self.known.get_or_load(hash.clone(), look_up).await?;
        let expires_at = principal.key.as_ref().and_then(|(_, limits)| limits.expires_at);
        if expires_at.is_some_and(|expiry| expiry <= Utc::now()) { Err(refused()) } else { Ok(principal) }
    }

    pub fn count_request(&self, id: &str, limits: &KeyLimits) -> Result<(), Problem> {
        let Some(per_minute) = limits.requests_per_minute.and_then(|limit| NonZeroU32::new(limit.unsigned_abs()))
        else {
            return Ok(());
        };
        let mut limiters = self.limiters.lock();
        let limiter =
            limiters.entry(id.to_owned()).or_insert_with(|| RateLimiter::direct(Quota::per_minute(per_minute)));
        limiter.check().map_err(|refused| {
            let wait_ms = refused.wait_time_from(limiter.clock().now()).as_millis() as u64 + 1;
            Problem::new(ErrorCode::RateLimited, format!("The key may make {per_minute} requests a minute."))
                .retry_after(wait_ms)
        })
    }

    pub async fn page(&self, tenant: &str, before: i64, limit: u32) -> Outcome<Page<ApiKey>> {
        let rows = sqlx::query("select * from api_keys where tenant_id = $1 and revoked_at is null and serial < $2 order by serial desc limit $3")
            .bind(tenant)
            .bind(before)
            .bind(i64::from(limit) + 1)
            .fetch_all(&self.database)
            .await?;
        Ok(Page::of(rows.iter().map(|row| (row.get::<i64, _>("serial"), key_of(row))), limit))
    }

    pub async fn mint_code(&self, Principal { caller, scopes, .. }: &Principal) -> Outcome<String> {
        let code = random_id::<20>("");
        let mint = sqlx::query(
            "with swept as (delete from sign_in_codes where expires_at < now())
         insert into sign_in_codes values ($1, $2, $3, $4, now() + interval '1 hour')",
        );
        let scopes: Vec<_> = scopes.iter().map(|scope| scope.name()).collect();
        mint.bind(sha256_hex(&code))
            .bind(&caller.tenant_id)
            .bind(&caller.subject)
            .bind(scopes)
            .execute(&self.database)
            .await?;
        Ok(code)
    }

    pub async fn redeem_code(&self, code: &str) -> Outcome<ApiKey> {
        let mut transaction = self.database.begin().await?;
        let redeem = sqlx::query_as(
            "delete from sign_in_codes where secret_hash = $1 and expires_at > now() returning tenant_id, subject, scopes",
        );
        let found: Option<(String, String, Vec<String>)> =
            redeem.bind(sha256_hex(code)).fetch_optional(&mut *transaction).await?;
        let (tenant_id, subject, scopes) = found.ok_or_else(|| {
            unauthenticated("This link has been used, or has expired. `praxa console` prints a new one.")
        })?;
        let request = KeyRequest {
            name: "console".to_owned(),
            subject: praxa_contract::Subject(subject.clone()),
            scopes: scopes.iter().filter_map(|name| Scope::named(name)).collect(),
            expires_at: Some(Utc::now() + chrono::TimeDelta::hours(12)),
            ..KeyRequest::default()
        };
        let key = create(&mut transaction, &Caller { tenant_id, subject, sees_whole_tenant: true }, request).await?;
        transaction.commit().await?;
        Ok(key)
    }

    pub async fn revoke(&self, by: &Caller, id: &str) -> Outcome<()> {
        let mut transaction = self.database.begin().await?;
        let revoke = sqlx::query(
            "update api_keys set revoked_at = now() where tenant_id = $1 and id = $2 and revoked_at is null",
        );
        if revoke.bind(&by.tenant_id).bind(id).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::not_found("key").into());
        }
        audit::record(&mut transaction, by, "key.revoked", json!({"keyId": id})).await?;
        transaction.commit().await?;
        self.known.clear();
        self.limiters.lock().remove(id);
        Ok(())
    }
}

pub async fn create(transaction: &mut PgConnection, by: &Caller, mut request: KeyRequest) -> Outcome<ApiKey> {
    if request.expires_at.is_some_and(|expiry| expiry <= Utc::now()) {
        return Err(Problem::invalid_field("expiresAt", "must be in the future").into());
    }
    request.scopes.sort();
    request.scopes.dedup();
    let secret = random_id::<32>(PREFIX);
    let row = sqlx::query(
        "insert into api_keys
             (id, tenant_id, secret_hash, name, subject, scopes, expires_at, requests_per_minute, daily_cap_micros, monthly_cap_micros)
         values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) returning *",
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
    .fetch_one(&mut *transaction)
    .await?;
    let key = key_of(&row);
    audit::record(transaction, by, "key.created", json!({"apiKey": key})).await?;
    Ok(ApiKey { key: Some(secret), ..key })
}

fn key_of(row: &PgRow) -> ApiKey {
    ApiKey {
        id: row.get("id"),
        key: None,
        name: row.get("name"),
        subject: row.get("subject"),
        scopes: row.get::<Vec<String>, _>("scopes").iter().filter_map(|name| Scope::named(name)).collect(),
        limits: KeyLimits {
            expires_at: row.get("expires_at"),
            requests_per_minute: row.get("requests_per_minute"),
            daily_cap_micros: row.get("daily_cap_micros"),
            monthly_cap_micros: row.get("monthly_cap_micros"),
        },
        created_at: row.get("created_at"),
    }
}
