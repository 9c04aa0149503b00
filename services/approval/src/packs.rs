//! Policy packs. A version, once stored, never changes.

use std::sync::Arc;

use praxa_contract::{
    FieldError, Page, PageQuery, Problem, Timestamp,
    policy::{Pack, PolicyVersion, PublishedVersion},
};
use praxa_journal::now_ms;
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

async fn compile(compiler: impl FnOnce() -> Result<Policy, Vec<FieldError>> + Send + 'static) -> Result<Policy> {
    Ok(tokio::task::spawn_blocking(compiler).await.map_err(Failure::internal)?.map_err(Problem::invalid_fields)?)
}

pub async fn review(draft: Pack) -> Result<Policy> {
    compile(|| Policy::review(draft, now_ms())).await
}

impl Approval {
    /// With `replaced`, only if that is the current version.
    pub async fn publish_pack(&self, caller: &Caller, pack: Pack, replaced: Option<u32>) -> Result<PolicyVersion> {
        review(pack.clone()).await?;
        let pack = Pack { version: None, warnings: None, ..pack };
        let json = serde_json::to_string(&pack)?;
        let mut transaction = self.database.begin().await?;
        praxa_service::advisory_lock(&mut transaction, "packs", &caller.tenant_id).await?;
        let version: i32 = sqlx::query_scalar(
            "insert into packs select $1, coalesce(max(version), 0) + 1, $2, $3 from packs where tenant_id = $1 returning version",
        )
        .bind(&caller.tenant_id)
        .bind(&json)
        .bind(&caller.subject)
        .fetch_one(&mut *transaction)
        .await?;
        let current = version.unsigned_abs() - 1;
        if let Some(replaced) = replaced.filter(|replaced| *replaced != current) {
            let detail = format!("The current version is {current}, and not {replaced}, so nothing was published.");
            return Err(Problem::conflict(detail).with_status(412).into());
        }
        audit::record(
            &mut transaction,
            caller,
            "policy.published",
            json!({"version": version, "sha256": sha256_hex(&json)}),
        )
        .await?;
        transaction.commit().await?;
        Ok(pack.numbered(version.unsigned_abs()))
    }

    pub async fn version_page(&self, tenant: &str, limit: u32, cursor: &str) -> Result<Page<PublishedVersion>> {
        let find = sqlx::query_as(
            "select version, created_by, created_at from packs where tenant_id = $1 and version < $2 order by version desc limit $3",
        );
        let find = find.bind(tenant).bind(PageQuery::before(Some(cursor))?).bind(i64::from(limit) + 1);
        let rows: Vec<(i32, String, Timestamp)> = find.fetch_all(&self.database).await?;
        let listed = rows.into_iter().map(|(version, created_by, created_at)| {
            (version, PublishedVersion { version: version.unsigned_abs(), created_by, created_at })
        });
        Ok(Page::of(listed, limit))
    }

    pub async fn pack(&self, tenant: &str, version: Option<u32>) -> Result<PolicyVersion> {
        let (version, json) = self.stored_pack(tenant, version).await?;
        Ok(serde_json::from_str::<Pack>(&json)?.numbered(version))
    }

    pub async fn current_policy(&self, tenant: &str) -> Result<Arc<Policy>> {
        let (version, json) = self.stored_pack(tenant, None).await?;
        let compiling = async {
            let pack = serde_json::from_str(&json)?;
            compile(move || Policy::compile(version, pack)).await.map(Arc::new)
        };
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
