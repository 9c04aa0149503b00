//! Schemas and agents: named documents, of which each change is a new version.

use praxa_contract::{
    AgentName, ForeignSchema, Identifier, Page, PageQuery, Problem, Timestamp,
    call::Function,
    catalog::{Agent, AgentDefinition, RegisteredSchema},
};
use praxa_proto::api::Caller;
use praxa_service::{Result, audit};
use serde::Serialize;
use serde_json::json;
use sqlx::PgPool;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// Of each kind.
const MAX_PER_TENANT: i64 = 1000;

#[derive(Clone)]
pub struct Definitions {
    database: PgPool,
}

#[derive(sqlx::FromRow)]
pub struct Row {
    id: String,
    version: i32,
    /// JSON.
    body: String,
    created_at: Timestamp,
}

pub trait Definition: Sized {
    const KIND: &str;

    fn of(row: Row) -> Result<Self>;
}

impl Definition for RegisteredSchema {
    const KIND: &str = "schema";

    fn of(Row { id, version, body, created_at }: Row) -> Result<Self> {
        Ok(Self { id, version: version.unsigned_abs(), schema: serde_json::from_str(&body)?, created_at })
    }
}

impl Definition for Agent {
    const KIND: &str = "agent";

    fn of(Row { id, version, body, created_at }: Row) -> Result<Self> {
        Ok(Self { id, version: version.unsigned_abs(), definition: serde_json::from_str(&body)?, created_at })
    }
}

impl Definitions {
    pub fn new(database: &PgPool) -> Self {
        Self { database: database.clone() }
    }

    pub async fn agent_ids(&self, tenant: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "select id from definitions where tenant_id = $1 and kind = 'agent' and is_current order by id",
        );
        Ok(query.bind(tenant).fetch_all(&self.database).await?)
    }

    /// Those that the tenant's agents declare.
    pub async fn functions(&self, tenant: &str) -> Result<Vec<Function>> {
        let query = sqlx::query_scalar(
            r#"select body from definitions where tenant_id = $1 and kind = 'agent' and is_current and body like '%"functions"%'"#,
        );
        let bodies: Vec<String> = query.bind(tenant).fetch_all(&self.database).await?;
        let agents =
            bodies.iter().map(|body| serde_json::from_str(body)).collect::<Result<Vec<AgentDefinition>, _>>()?;
        Ok(agents.into_iter().flat_map(|agent| agent.functions).collect())
    }

    /// Putting what is already current makes no new version.
    pub async fn put<D: Definition>(&self, by: &Caller, id: &str, body: impl Serialize) -> Result<D> {
        Identifier::check("id", id)?;
        let (body, mut transaction) = (serde_json::to_string(&body)?, self.database.begin().await?);
        sqlx::query("select from tenants where id = $1 for no key update")
            .bind(&by.tenant_id)
            .execute(&mut *transaction)
            .await?;
        let retire = sqlx::query_as(
            "update definitions set is_current = false where tenant_id = $1 and kind = $2 and id = $3 and is_current
             returning id, version, body, created_at",
        );
        let current: Option<Row> =
            retire.bind(&by.tenant_id).bind(D::KIND).bind(id).fetch_optional(&mut *transaction).await?;
        if let Some(current) = current.filter(|current| current.body == body) {
            transaction.rollback().await?;
            return D::of(current);
        }
        let row: Option<Row> = sqlx::query_as(
            "insert into definitions (tenant_id, kind, id, version, body)
             select $1, $2, $3, coalesce(max(version), 0) + 1, $4 from definitions where tenant_id = $1 and kind = $2 and id = $3
             having (select count(*) from definitions where tenant_id = $1 and kind = $2 and is_current) < $5
             returning id, version, body, created_at",
        )
        .bind(&by.tenant_id)
        .bind(D::KIND)
        .bind(id)
        .bind(body)
        .bind(MAX_PER_TENANT)
        .fetch_optional(&mut *transaction)
        .await?;
        let row = row.ok_or_else(|| Problem::conflict(format!("A tenant may have {MAX_PER_TENANT} {}s.", D::KIND)))?;
        audit::record(&mut transaction, by, &format!("{}.stored", D::KIND), json!({"id": id, "version": row.version}))
            .await?;
        transaction.commit().await?;
        D::of(row)
    }

    /// The current version, unless one is named.
    pub async fn get<D: Definition>(&self, tenant: &str, id: &str, version: Option<u32>) -> Result<Option<D>> {
        let query = sqlx::query_as(
            "select id, version, body, created_at from definitions
             where tenant_id = $1 and kind = $2 and id = $3 and ($4::bigint is null and is_current or version = $4)",
        );
        let query = query.bind(tenant).bind(D::KIND).bind(id).bind(version.map(i64::from));
        query.fetch_optional(&self.database).await?.map(D::of).transpose()
    }

    /// As `support` or `support@3`. No version of a deleted agent is found.
    pub async fn agent(&self, tenant: &str, name: &str) -> Result<Option<Agent>> {
        let (id, version) = AgentName::split(name);
        match self.get(tenant, id, None).await? {
            Some(_) if version.is_some() => self.get(tenant, id, version).await,
            current => Ok(current),
        }
    }

    pub async fn page<D: Definition>(&self, tenant: &str, page: PageQuery) -> Result<Page<D>> {
        let limit = page.limit()?;
        let query = sqlx::query_as(
            "select id, version, body, created_at from definitions where tenant_id = $1 and kind = $2 and is_current and id > $3
             order by id limit $4",
        );
        let query = query.bind(tenant).bind(D::KIND).bind(page.cursor.unwrap_or_default()).bind(i64::from(limit) + 1);
        let rows = query.fetch_all(&self.database).await?.into_iter().map(|row: Row| Ok((row.id.clone(), D::of(row)?)));
        Ok(Page::of(rows.collect::<Result<Vec<_>>>()?, limit))
    }

    /// Its versions stay readable by number, since receipts name them.
    pub async fn delete<D: Definition>(&self, by: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let retire = sqlx::query(
            "update definitions set is_current = false where tenant_id = $1 and kind = $2 and id = $3 and is_current",
        );
        if retire.bind(&by.tenant_id).bind(D::KIND).bind(id).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::not_found(D::KIND).into());
        }
        audit::record(&mut transaction, by, &format!("{}.deleted", D::KIND), json!({"id": id})).await?;
        Ok(transaction.commit().await?)
    }
}

/// `path` is where the request has it.
pub async fn check_schema(path: &'static str, schema: &serde_json::Value) -> Result<()> {
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(Problem::invalid_field(path, "is larger than 256 KiB").with_status(413).into());
    }
    let schema =
        schema.is_object().then(|| schema.clone()).ok_or_else(|| Problem::invalid_field(path, "must be an object"))?;
    let compiling = tokio::task::spawn_blocking(move || ForeignSchema::compile(&schema).map(drop));
    let compiled = compiling.await.map_err(praxa_service::Failure::internal)?;
    Ok(compiled
        .map_err(|fault| Problem::invalid_field(path, format!("is not a self-contained JSON Schema: {fault}")))?)
}
