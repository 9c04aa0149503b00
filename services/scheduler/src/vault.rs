//! Tenants' secrets. Only this service opens them.

use std::{sync::Arc, time::Duration};

use praxa_service::{Context, Environment, Keyring, Outcome};
use secrecy::SecretString;
use sqlx::PgPool;

#[derive(Clone)]
pub struct Vault {
    database: PgPool,
    keyring: Arc<Keyring>,
}

#[derive(Clone, Copy)]
pub enum Secret {
    ProviderKey,
    ToolServer,
}

impl Secret {
    fn kind(self) -> &'static str {
        match self {
            Self::ProviderKey => "provider-key",
            Self::ToolServer => "tool-server",
        }
    }
}

fn owner(tenant: &str, kind: &str, name: &str) -> String {
    format!("{tenant}/{kind}/{name}")
}

impl Vault {
    pub fn new(environment: &Environment, database: PgPool) -> anyhow::Result<Self> {
        Ok(Self { database, keyring: Arc::new(Keyring::new(environment)?) })
    }

    pub async fn put(&self, secret: Secret, tenant: &str, name: &str, value: &str) -> Outcome<()> {
        let put = sqlx::query(
            "insert into secrets values ($1, $2, $3, $4) on conflict (tenant_id, kind, name) do update set sealed = $4",
        );
        let sealed = self.keyring.seal(&owner(tenant, secret.kind(), name), value);
        put.bind(tenant).bind(secret.kind()).bind(name).bind(sealed).execute(&self.database).await?;
        Ok(())
    }

    pub async fn open(&self, secret: Secret, tenant: &str, name: &str) -> Outcome<Option<SecretString>> {
        let query = sqlx::query_scalar("select sealed from secrets where tenant_id = $1 and kind = $2 and name = $3");
        let sealed: Option<Vec<u8>> =
            query.bind(tenant).bind(secret.kind()).bind(name).fetch_optional(&self.database).await?;
        sealed.map(|sealed| self.keyring.open(&owner(tenant, secret.kind(), name), &sealed)).transpose()
    }

    pub async fn names(&self, secret: Secret, tenant: &str) -> Outcome<Vec<String>> {
        let query = sqlx::query_scalar("select name from secrets where tenant_id = $1 and kind = $2 order by name");
        Ok(query.bind(tenant).bind(secret.kind()).fetch_all(&self.database).await?)
    }

    pub async fn delete(&self, secret: Secret, tenant: &str, name: &str) -> Outcome<()> {
        let delete = sqlx::query("delete from secrets where tenant_id = $1 and kind = $2 and name = $3");
        delete.bind(tenant).bind(secret.kind()).bind(name).execute(&self.database).await?;
        Ok(())
    }

    /// Moves every secret under the current master key, at start-up and each minute.
    pub async fn rotate(&self, context: &Context) {
        context.every(Duration::from_secs(60), "re-encrypting secrets", || self.reseal_all()).await;
    }

    async fn reseal_all(&self) -> sqlx::Result<()> {
        let rows: Vec<(String, String, String, Vec<u8>)> =
            sqlx::query_as("select tenant_id, kind, name, sealed from secrets").fetch_all(&self.database).await?;
        for (tenant, kind, name, sealed) in rows {
            if let Some(resealed) = self.keyring.reseal(&owner(&tenant, &kind, &name), &sealed) {
                sqlx::query(
                    "update secrets set sealed = $5 where tenant_id = $1 and kind = $2 and name = $3 and sealed = $4",
                )
                .bind(&tenant)
                .bind(&kind)
                .bind(&name)
                .bind(sealed)
                .bind(resealed)
                .execute(&self.database)
                .await?;
                tracing::info!(tenant, kind, name, "a secret is now under the current master key");
            }
        }
        Ok(())
    }
}
