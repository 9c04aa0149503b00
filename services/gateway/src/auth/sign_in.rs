//! Codes that sign in to the console. The key that one is exchanged for can do no more than the key that made it.

use chrono::{TimeDelta, Utc};
use praxa_contract::{
    Subject,
    access::{ApiKey, KeyRequest, Scope},
};
use praxa_json::sha256_hex;
use praxa_proto::api::Caller;
use praxa_service::{Result, random_id};

use super::{
    keys::{self, Keys},
    unauthenticated,
};
use crate::principal::Principal;

const KEY_LIFETIME: TimeDelta = TimeDelta::hours(12);
/// A console's key can make a code too, and so on.
const MAX_MAKERS: usize = 8;

#[derive(sqlx::FromRow)]
struct Code {
    tenant_id: String,
    subject: String,
    groups: Vec<String>,
    scopes: Vec<String>,
    maker: Option<String>,
}

impl Keys {
    pub async fn mint_code(&self, Principal { caller, scopes, key }: &Principal) -> Result<String> {
        let code = random_id::<20>("");
        sqlx::query(
            "with swept as (delete from sign_in_codes where expires_at < now())
             insert into sign_in_codes values ($1, $2, $3, $4, now() + interval '1 hour', $5, $6)",
        )
        .bind(sha256_hex(&code))
        .bind(&caller.tenant_id)
        .bind(&caller.subject)
        .bind(Vec::from_iter(scopes.iter().map(|scope| scope.name())))
        .bind(key.as_ref().map(|key| &key.id))
        .bind(&caller.groups)
        .execute(&self.database)
        .await?;
        Ok(code)
    }

    pub async fn redeem_code(&self, code: &str) -> Result<ApiKey> {
        let refused = || {
            unauthenticated("This link has been used, or it or its key has ended. `praxa console` prints a new one.")
        };
        let mut transaction = self.database.begin().await?;
        let redeem =
            sqlx::query_as("delete from sign_in_codes where secret_hash = $1 and expires_at > now() returning *");
        let Code { tenant_id, subject, groups, scopes, maker } =
            redeem.bind(sha256_hex(code)).fetch_optional(&mut *transaction).await?.ok_or_else(refused)?;
        let (mut makers, expires_at) = (Vec::new(), Utc::now() + KEY_LIFETIME);
        let mut request = KeyRequest {
            name: "console".to_owned(),
            subject: Subject(subject.clone()),
            groups: groups.iter().cloned().map(Subject).collect(),
            scopes: scopes.iter().filter_map(|name| Scope::named(name)).collect(),
            expires_at: Some(expires_at),
            ..KeyRequest::default()
        };
        if let Some(id) = maker {
            let maker = keys::find_live(&mut *transaction, "id", &id).await?;
            let maker =
                maker.filter(|maker| maker.expires_at.is_none_or(|end| end > Utc::now())).ok_or_else(refused)?;
            if maker.makers.len() >= MAX_MAKERS {
                return Err(unauthenticated(
                    "This link comes from too long a chain of links. Make one with an API key.",
                ));
            }
            request.expires_at = Some(maker.expires_at.map_or(expires_at, |end| end.min(expires_at)));
            request.requests_per_minute = maker.requests_per_minute;
            (request.daily_cap_micros, request.monthly_cap_micros) = (maker.daily_cap_micros, maker.monthly_cap_micros);
            request.budget_id = maker.budget_id.map(praxa_contract::Identifier);
            makers = [maker.makers, vec![maker.id]].concat();
        }
        let key = keys::create(
            &mut transaction,
            &Caller { tenant_id, subject, sees_whole_tenant: true, groups, issuer: String::new() },
            request,
        )
        .await?;
        sqlx::query("insert into key_makers values ($1, $2)")
            .bind(&key.id)
            .bind(makers)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(key)
    }
}
