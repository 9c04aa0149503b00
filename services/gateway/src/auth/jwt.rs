//! People from an identity provider: what their claims make them.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::ensure;
use praxa_config::{JwtIssuer, one_or_many};
use praxa_contract::{Subject, access::Scope};
use praxa_proto::api::Caller;
use praxa_service::{Cache, Result, is_id};
use serde_json::Value;
use sqlx::PgPool;

use super::{issuer::Issuer, unauthenticated};
use crate::principal::Principal;

const WHOLE_TENANT: &str = "tenant:all";
/// The scopes whose routes can be narrowed to one person's own things. The others need [`WHOLE_TENANT`] as well.
const PERSONAL_SCOPES: [Scope; 4] = [Scope::ExecuteWrite, Scope::RunsRead, Scope::RunsWrite, Scope::ApprovalsWrite];
const MAX_GROUPS: usize = 1000;

pub struct Issuers {
    pub all: Vec<Issuer>,
    database: PgPool,
    known_tenants: Cache<String, ()>,
}

/// Refuses the names that the configuration's own checks cannot know.
pub fn check_issuers(configs: &[JwtIssuer]) -> anyhow::Result<()> {
    for (position, config) in configs.iter().enumerate() {
        let of_groups = config.group_scopes.values().flatten();
        for scope in config.scopes.iter().chain(config.allowed_scopes.iter().flatten()).chain(of_groups) {
            ensure!(scope == WHOLE_TENANT || Scope::named(scope).is_some(), "jwt.{position}: {scope:?} is not a scope");
        }
        for id in config.tenant.iter().chain(config.tenants.iter().flat_map(|map| map.values())) {
            ensure!(is_id::<16>("ten_", id), "jwt.{position}: {id:?} is not a tenant's id");
        }
    }
    Ok(())
}

impl Issuers {
    pub fn new(configs: &[JwtIssuer], database: PgPool) -> anyhow::Result<Self> {
        check_issuers(configs)?;
        let all = configs.iter().map(Issuer::new);
        Ok(Self { all: all.collect::<Result<_, _>>()?, database, known_tenants: Cache::new(Duration::from_secs(60)) })
    }

    pub async fn refresh(&self) -> Result<(), Infallible> {
        futures::future::join_all(self.all.iter().map(Issuer::refresh)).await;
        Ok(())
    }

    pub async fn authenticate(&self, token: &str) -> Result<Principal> {
        // The unverified claims only choose which issuer's rules to verify by.
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(token);
        let unverified = unverified.map_err(|_| unauthenticated("The credential is neither an API key nor a JWT."))?;
        let mut refusal = unauthenticated("The token's issuer is not one that is configured with an audience.");
        for issuer in self.all.iter().filter(|issuer| unverified.claims["iss"] == issuer.config.issuer) {
            let Some(audience) = &issuer.config.audience else { continue };
            match issuer.verify(token, audience).await {
                Ok(claims) => return self.principal(&issuer.config, &claims).await,
                Err(failure) if failure.0.status == 401 => refusal = failure,
                Err(failure) => return Err(failure),
            }
        }
        Err(refusal)
    }

    pub async fn principal(&self, config: &JwtIssuer, claims: &Value) -> Result<Principal> {
        for (name, wanted) in &config.required_claims {
            if !one_or_many(claim(claims, name)).iter().any(|value| one_or_many(wanted).contains(value)) {
                return Err(unauthenticated(&format!("This account is not admitted, because of its claim {name}.")));
            }
        }
        let subject = claim(claims, config.subject_claim.as_deref().unwrap_or("sub")).as_str();
        let subject = subject.filter(|subject| Subject::is_valid(subject));
        let subject = subject.ok_or_else(|| unauthenticated("The token names no subject."))?.to_owned();
        let groups = config.groups_claim.iter().flat_map(|name| names(claim(claims, name)));
        let groups = Vec::from_iter(groups.filter(|group| Subject::is_valid(group)).map(str::to_owned));
        if groups.len() > MAX_GROUPS {
            return Err(unauthenticated(&format!("The token names more than {MAX_GROUPS} groups.")));
        }

        let claimed = names(claim(claims, config.scopes_claim.as_deref().unwrap_or("scope")));
        let is_allowed =
            |name: &&str| config.allowed_scopes.as_ref().is_none_or(|all| all.iter().any(|one| one == name));
        let claimed = claimed.into_iter().flat_map(|spaced| spaced.split(' ')).filter(is_allowed);
        let given = groups.iter().filter_map(|group| config.group_scopes.get(group)).flatten().chain(&config.scopes);
        let names = BTreeSet::from_iter(claimed.chain(given.map(String::as_str)));
        let sees_whole_tenant = names.contains(WHOLE_TENANT);
        let scopes = names.into_iter().filter_map(Scope::named);
        let scopes = scopes.filter(|scope| sees_whole_tenant || PERSONAL_SCOPES.contains(scope)).collect();
        let (tenant_id, issuer) = (self.tenant(config, claims).await?, config.issuer.clone());
        let caller = Caller { tenant_id, subject, sees_whole_tenant, groups, issuer };
        Ok(Principal { caller, scopes, key: None })
    }

    async fn tenant(&self, config: &JwtIssuer, claims: &Value) -> Result<String> {
        let claimed = config.tenant_claim.iter().flat_map(|name| names(claim(claims, name)));
        let mapped = claimed.filter_map(|name| config.tenants.as_ref().map_or(Some(name), |map| Some(map.get(name)?)));
        let mut ids = BTreeSet::from_iter(mapped.chain(config.tenant.as_deref()));
        if ids.len() > 1 {
            return Err(unauthenticated("The token names several tenants. Sign in to one organization."));
        }
        let no_tenant = || unauthenticated("The token names no tenant of this installation.");
        let id = ids.pop_first().filter(|id| is_id::<16>("ten_", id)).ok_or_else(no_tenant)?;
        let look_up = async {
            let found =
                sqlx::query("select from tenants where id = $1").bind(id).fetch_optional(&self.database).await?;
            found.map(drop).ok_or_else(no_tenant)
        };
        self.known_tenants.get_or_load(id.to_owned(), look_up).await.map(|()| id.to_owned())
    }
}

/// Some providers put dots in a claim's own name.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, part| &within[part]))
}

fn names(claim: &Value) -> Vec<&str> {
    one_or_many(claim).iter().filter_map(Value::as_str).collect()
}
