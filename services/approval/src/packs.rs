//! Policy packs. A version, once stored, never changes.

use std::sync::Arc;

use praxa_contract::{
    Problem,
    approval::{Pack, PolicyVersion},
};
use praxa_json::sha256_hex;
use praxa_policy::Policy;
use praxa_proto::api::Caller;
use praxa_service::{Failure, Result, audit};
use serde_json::json;

use crate::Approval;

#[derive(sqlx::FromRow)]
struct Row {
    version: i32,
    pack: String,
}

async fn compile(version: u32, pack: Pack) -> Result<Policy> {
    let compiled =
        tokio::task::spawn_blocking(move || Policy::of_pack(version, pack)).await.map_err(Failure::internal)?;
    Ok(compiled.map_err(Problem::invalid_fields)?)
}

pub async fn compile_draft(pack: Pack) -> Result<Policy> {
    let policy = compile(0, pack).await?;
    let mistakes = policy.mistakes();
    if mistakes.is_empty() { Ok(policy) } else { Err(Problem::invalid_fields(mistakes).into()) }
}

impl Approval {
    pub async fn publish_pack(&self, caller: &Caller, pack: Pack) -> Result<PolicyVersion> {
        compile_draft(pack.clone()).await?;
        let pack = Pack { version: None, ..pack };
        let json = serde_json::to_string(&pack)?;
        let mut transaction = self.database.begin().await?;
        sqlx::query("select pg_advisory_xact_lock(hashtext('packs'), hashtext($1))")
            .bind(&caller.tenant_id)
            .execute(&mut *transaction)
            .await?;
        let version: i32 = sqlx::query_scalar(
            "insert into packs select $1, coalesce(max(version), 0) + 1, $2 from packs where tenant_id = $1 returning version",
        )
        .bind(&caller.tenant_id)
        .bind(&json)
        .fetch_one(&mut *transaction)
        .await?;
        audit::record(
            &mut transaction,
            caller,
            "policy.published",
            json!({"version": version, "sha256": sha256_hex(&json)}),
        )
        .await?;
        transaction.commit().await?;
        Ok(PolicyVersion { version: version.unsigned_abs(), rules: pack.rules, undeclared: pack.undeclared })
    }

    pub async fn pack(&self, tenant: &str, version: Option<u32>) -> Result<PolicyVersion> {
        let (version, json) = self.stored_pack(tenant, version).await?;
        let Pack { rules, undeclared, .. } = serde_json::from_str(&json)?;
        Ok(PolicyVersion { version, rules, undeclared })
    }

    pub async fn current_policy(&self, tenant: &str) -> Result<Arc<Policy>> {
        let (version, json) = self.stored_pack(tenant, None).await?;
        let compiling = async { compile(version, serde_json::from_str(&json)?).await.map(Arc::new) };
        self.policies.get_or_load((tenant.to_owned(), version), compiling).await
    }

    /// The current pack, unless a version is named.
    pub async fn stored_pack(&self, tenant: &str, version: Option<u32>) -> Result<(u32, String)> {
        let stored: Option<Row> = sqlx::query_as(
            "select version, pack from packs where tenant_id = $1 and ($2::bigint is null or version = $2)
             order by version desc limit 1",
        )
        .bind(tenant)
        .bind(version.map(i64::from))
        .fetch_optional(&self.database)
        .await?;
        match (stored, version) {
            (Some(Row { version, pack }), _) => Ok((version.unsigned_abs(), pack)),
            (None, None | Some(0)) => Ok((0, serde_json::to_string(&Pack::default())?)),
            (None, Some(_)) => Err(Problem::not_found("policy version").into()),
        }
    }
}
