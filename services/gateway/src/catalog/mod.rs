//! What a tenant registers for its runs to use.

pub mod definitions;
pub mod files;
mod reading;

use std::collections::HashMap;

use praxa_proto::api::Caller;
use praxa_service::Context;
use sqlx::PgPool;

#[derive(Clone)]
pub struct Catalog {
    database: PgPool,
    pub definitions: definitions::Definitions,
    pub files: files::FileStore,
}

impl Catalog {
    /// The descriptions of those that the caller may use.
    pub async fn collections(&self, caller: &Caller, ids: &[String]) -> sqlx::Result<HashMap<String, String>> {
        let find = sqlx::query_as(
            "select id, description from collections where tenant_id = $1 and id = any ($2) and ($3 or is_open)",
        );
        let rows: Vec<_> =
            find.bind(&caller.tenant_id).bind(ids).bind(caller.sees_whole_tenant).fetch_all(&self.database).await?;
        Ok(rows.into_iter().collect())
    }

    pub async fn new(context: &Context, database: &PgPool) -> anyhow::Result<Self> {
        Ok(Self {
            database: database.clone(),
            definitions: definitions::Definitions::new(database),
            files: files::FileStore::new(context, database).await?,
        })
    }
}
