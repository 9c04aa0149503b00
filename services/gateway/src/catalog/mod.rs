//! What a tenant registers for its runs to use.

pub mod definitions;
pub mod files;

use praxa_service::Context;
use sqlx::PgPool;

#[derive(Clone)]
pub struct Catalog {
    pub definitions: definitions::Definitions,
    pub files: files::FileStore,
}

impl Catalog {
    pub async fn new(context: &Context, database: &PgPool) -> anyhow::Result<Self> {
        Ok(Self {
            definitions: definitions::Definitions::new(database),
            files: files::FileStore::new(context, database).await?,
        })
    }
}
