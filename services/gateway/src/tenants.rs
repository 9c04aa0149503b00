//! Tenants: listing and suspending them, and what admission needs to know of each.

use std::sync::Arc;

use praxa_contract::{Page, PageQuery, Problem, access::Tenant};
use praxa_service::{Cache, Result, access, audit};
use serde_json::json;
use sqlx::PgPool;

use crate::CACHE_LIFETIME;

#[derive(Clone)]
pub struct Tenants {
    database: PgPool,
    standings: Arc<Cache<String, Arc<Standing>>>,
}

#[derive(sqlx::FromRow)]
pub struct Standing {
    pub suspended: bool,
    /// The providers that it has its own key for.
    pub own_providers: Vec<String>,
    pub own_tool_servers: Vec<String>,
}

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    name: String,
    suspended: bool,
}

impl From<Row> for Tenant {
    fn from(Row { id, name, suspended, .. }: Row) -> Self {
        Self { id, name, suspended, key: None, log_bytes: 0 }
    }
}

impl Tenants {
    pub fn new(database: &PgPool) -> Self {
        Self { database: database.clone(), standings: Arc::new(Cache::new(CACHE_LIFETIME)) }
    }

    pub async fn standing(&self, tenant: &str) -> Result<Arc<Standing>> {
        let ask = async {
            let query = sqlx::query_as(
                "select suspended, array(select provider from own_providers where tenant_id = $1) as own_providers,
                     array(select name from tool_servers where tenant_id = $1 order by name) as own_tool_servers
                 from tenants where id = $1",
            );
            Ok(Arc::new(query.bind(tenant).fetch_one(&self.database).await?))
        };
        self.standings.get_or_load(tenant.to_owned(), ask).await
    }

    /// Call it after a change, so that this replica's next run sees it.
    pub fn forget_standings(&self) {
        self.standings.clear();
    }

    pub async fn check_exists(&self, tenant: &str) -> Result<()> {
        let found =
            sqlx::query("select from tenants where id = $1").bind(tenant).fetch_optional(&self.database).await?;
        Ok(found.map(drop).ok_or_else(|| Problem::not_found("tenant id"))?)
    }

    pub async fn page(&self, page: PageQuery) -> Result<Page<Tenant>> {
        let rows: Vec<Row> = sqlx::query_as(
            "select serial, id, name, suspended from tenants where serial < $1 order by serial desc limit $2",
        )
        .bind(PageQuery::before(page.cursor.as_deref())?)
        .bind(i64::from(page.limit()?) + 1)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.serial, row.into())), page.limit()?))
    }

    pub async fn set_suspended(&self, tenant: &str, suspended: bool) -> Result<Tenant> {
        let mut transaction = self.database.begin().await?;
        let find = sqlx::query_as("select serial, id, name, suspended from tenants where id = $1 for no key update");
        let row: Row = find
            .bind(tenant)
            .fetch_optional(&mut *transaction)
            .await?
            .ok_or_else(|| Problem::not_found("tenant id"))?;
        if row.suspended != suspended {
            sqlx::query("update tenants set suspended = $2 where id = $1")
                .bind(tenant)
                .bind(suspended)
                .execute(&mut *transaction)
                .await?;
            let action = if suspended { "tenant.suspended" } else { "tenant.resumed" };
            audit::record(&mut transaction, &access::operator(tenant), action, json!({})).await?;
        }
        transaction.commit().await?;
        self.forget_standings();
        Ok(Tenant { suspended, ..row.into() })
    }
}
