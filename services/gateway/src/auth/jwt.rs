//! People from an identity provider.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::Jwk};
use parking_lot::Mutex;
use praxa_config::JwtIssuer;
use praxa_contract::{Problem, Subject, access::Scope};
use praxa_proto::api::Caller;
use praxa_service::{Cache, Failure, Result, is_id};
use serde_json::Value;
use sqlx::PgPool;
use tokio::time::Instant;

use super::unauthenticated;
use crate::principal::Principal;

const WHOLE_TENANT: &str = "tenant:all";
/// The scopes whose routes can be narrowed to one person's own things. The others need [`WHOLE_TENANT`] as well.
const PERSONAL_SCOPES: [Scope; 4] = [Scope::ExecuteWrite, Scope::RunsRead, Scope::RunsWrite, Scope::ApprovalsWrite];

/// A key that the issuer withdraws stops working within this.
const KEYS_LIFETIME: Duration = Duration::from_secs(60);
/// How long known keys are kept while the issuer cannot be reached.
const KEYS_OUTAGE: Duration = Duration::from_secs(3600);
/// Tokens with made-up key ids must not become a flood of requests to the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_JWKS_BYTES: usize = 1 << 20;

pub struct Issuers {
    issuers: Vec<Issuer>,
    client: reqwest::Client,
    database: PgPool,
    known_tenants: Cache<String, ()>,
}

struct Issuer {
    config: JwtIssuer,
    validation: Validation,
    keys: Mutex<Option<KeySet>>,
    /// Held while fetching.
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

struct KeySet {
    fetched_at: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Issuers {
    pub fn new(configs: &[JwtIssuer], database: PgPool) -> anyhow::Result<Self> {
        let mut issuers = Vec::new();
        for (position, config) in configs.iter().enumerate() {
            for scope in &config.scopes {
                ensure!(
                    scope == WHOLE_TENANT || Scope::named(scope).is_some(),
                    "jwt.{position}.scopes: {scope:?} is not a scope"
                );
            }
            ensure!(
                config.tenant.iter().all(|id| is_id::<16>("ten_", id)),
                "jwt.{position}.tenant is not a tenant's id"
            );
            let mut validation = Validation::new(config.algorithm.parse::<Algorithm>().context("jwt.algorithm")?);
            validation.set_issuer(&[&config.issuer]);
            validation.set_audience(&[&config.audience]);
            validation.set_required_spec_claims(&["exp", "iss", "aud"]);
            (validation.validate_nbf, validation.leeway) = (true, 5);
            issuers.push(Issuer {
                config: config.clone(),
                validation,
                keys: Mutex::default(),
                last_attempt: Default::default(),
            });
        }
        let client = reqwest::Client::builder()
            .timeout(Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self { issuers, client, database, known_tenants: Cache::new(Duration::from_secs(60)) })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Principal> {
        // The unverified claims only choose which issuer's rules to verify by.
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(token);
        let unverified = unverified.map_err(|_| unauthenticated("The credential is neither an API key nor a JWT."))?;
        let mut refusal = unauthenticated("The token's issuer is not a configured one.");
        for issuer in self.issuers.iter().filter(|issuer| unverified.claims["iss"] == issuer.config.issuer) {
            for key in issuer.keys_for(unverified.header.kid.as_deref(), &self.client).await? {
                match jsonwebtoken::decode::<Value>(token, &key, &issuer.validation) {
                    Ok(verified) => return self.principal(&issuer.config, &verified.claims).await,
                    Err(error) => refusal = unauthenticated(&format!("The token is not valid: {error}.")),
                }
            }
        }
        Err(refusal)
    }

    async fn principal(&self, config: &JwtIssuer, claims: &Value) -> Result<Principal> {
        // Some providers put dots in a claim's own name.
        let claim =
            |name: &str| claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, part| &within[part]));
        let subject = claim(config.subject_claim.as_deref().unwrap_or("sub"))
            .as_str()
            .filter(|subject| Subject::is_valid(subject));
        let subject = subject.ok_or_else(|| unauthenticated("The token names no subject."))?;
        let tenant = config.tenant.as_deref().or_else(|| claim(config.tenant_claim.as_deref()?).as_str());
        let no_tenant = || unauthenticated("The token names no tenant of this installation.");
        let tenant = tenant.filter(|tenant| is_id::<16>("ten_", tenant)).ok_or_else(no_tenant)?;
        let look_up = async {
            let found =
                sqlx::query("select from tenants where id = $1").bind(tenant).fetch_optional(&self.database).await?;
            found.map(drop).ok_or_else(no_tenant)
        };
        self.known_tenants.get_or_load(tenant.to_owned(), look_up).await?;

        let claimed = claim(config.scopes_claim.as_deref().unwrap_or("scope"));
        let listed = claimed.as_array().into_iter().flatten().filter_map(Value::as_str);
        let spaced = claimed.as_str().unwrap_or_default().split(' ');
        let names: Vec<_> = listed.chain(spaced).chain(config.scopes.iter().map(String::as_str)).collect();
        let sees_whole_tenant = names.contains(&WHOLE_TENANT);
        let scopes = names
            .into_iter()
            .filter_map(Scope::named)
            .filter(|scope| sees_whole_tenant || PERSONAL_SCOPES.contains(scope));
        let caller = Caller { tenant_id: tenant.to_owned(), subject: subject.to_owned(), sees_whole_tenant };
        Ok(Principal { caller, scopes: scopes.collect(), key: None })
    }
}

impl Issuer {
    async fn keys_for(&self, id: Option<&str>, client: &reqwest::Client) -> Result<Vec<DecodingKey>> {
        let known = |max_age: Duration| {
            let set = self.keys.lock();
            let set = set.as_ref().filter(|set| set.fetched_at.elapsed() < max_age)?;
            Some(
                set.keys
                    .iter()
                    .filter(|(kid, _)| id.is_none() || kid.as_deref() == id)
                    .map(|(_, key)| key.clone())
                    .collect::<Vec<_>>(),
            )
        };
        if let Some(keys) = known(KEYS_LIFETIME).filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        let asked_at = Instant::now();
        let mut last_attempt = self.last_attempt.lock().await;
        // A fetch that ended while this request waited serves it too.
        if last_attempt.is_none_or(|ended_at| ended_at < asked_at) {
            tokio::time::sleep_until(last_attempt.map_or(asked_at, |ended_at| ended_at + FETCH_INTERVAL)).await;
            match self.fetch(client).await {
                Ok(keys) => *self.keys.lock() = Some(KeySet { fetched_at: Instant::now(), keys }),
                Err(error) => {
                    tracing::warn!(issuer = self.config.issuer, error = format!("{error:#}"), "the JWKS cannot be read")
                }
            }
            *last_attempt = Some(Instant::now());
        }
        let keys = known(KEYS_OUTAGE).ok_or_else(|| Failure::from(Problem::unavailable("The identity provider")))?;
        if keys.is_empty() { Err(unauthenticated("The token's key is not among its issuer's.")) } else { Ok(keys) }
    }

    async fn fetch(&self, client: &reqwest::Client) -> anyhow::Result<Vec<(Option<String>, DecodingKey)>> {
        let response =
            client.get(self.config.jwks_url.0.clone()).send().await.and_then(reqwest::Response::error_for_status);
        let (mut response, mut body) = (response.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_JWKS_BYTES, "it is larger than 1 MiB");
        }
        let set: Value = serde_json::from_slice(&body)?;
        // A set may also hold encryption keys, and kinds of key that we do not know.
        let keys =
            set["keys"].as_array().context("it has no keys")?.iter().filter(|key| key["use"] != "enc").filter_map(
                |key| {
                    let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
                    Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?))
                },
            );
        Ok(keys.collect())
    }
}
