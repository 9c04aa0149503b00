//! Tenants' secrets. Only this service opens them.

use std::{sync::Arc, time::Duration};

use praxa_contract::{
    Page, Problem, Timestamp,
    access::{ProviderKey, ProviderKeyRequest},
};
use praxa_proto::api::Caller;
use praxa_service::{Context, Environment, Keyring, Result, audit};
use secrecy::SecretString;
use serde_json::{Value, json};
use sqlx::PgPool;

const MAX_TOOL_SERVERS: i64 = 20;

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

    fn audit_action(self, verb: &str) -> String {
        format!("{}.{verb}", self.kind().replace('-', "_"))
    }
}

#[derive(sqlx::FromRow)]
pub struct Listed {
    pub name: String,
    set_at: Timestamp,
}

#[derive(sqlx::FromRow)]
struct Sealed {
    tenant_id: String,
    kind: String,
    name: String,
    sealed: Vec<u8>,
}

fn owner(tenant: &str, kind: &str, name: &str) -> String {
    format!("{tenant}/{kind}/{name}")
}

impl Vault {
    pub fn new(environment: &Environment, database: PgPool) -> anyhow::Result<Self> {
        Ok(Self { database, keyring: Arc::new(Keyring::new(environment)?) })
    }

    pub async fn provider_keys(&self, tenant: &str) -> Result<Page<ProviderKey>> {
        let listed = self.list(Secret::ProviderKey, tenant).await?.into_iter();
        let data = listed.map(|Listed { name, set_at }| ProviderKey { provider: name, created_at: set_at });
        Ok(Page { data: data.collect(), next_cursor: None })
    }

    pub async fn set_provider_key(
        &self,
        by: &Caller,
        ProviderKeyRequest { provider, key }: ProviderKeyRequest,
    ) -> Result<ProviderKey> {
        let created_at = self.set(Secret::ProviderKey, by, &provider, &key, json!({"provider": provider})).await?;
        Ok(ProviderKey { provider, created_at })
    }

    /// `detail` goes in the audit trail. Returns when it was set.
    pub async fn set(&self, secret: Secret, by: &Caller, name: &str, value: &str, detail: Value) -> Result<Timestamp> {
        let (tenant, mut transaction) = (&by.tenant_id, self.database.begin().await?);
        praxa_service::advisory_lock(&mut transaction, "secrets", tenant).await?;
        let set = sqlx::query_scalar(
            "insert into secrets select $1, $2, $3, $4
             where $2 <> 'tool-server' or (select count(*) from secrets where tenant_id = $1 and kind = $2 and name <> $3) < $5
             on conflict (tenant_id, kind, name) do update set sealed = $4, set_at = now() returning set_at",
        );
        let sealed = self.keyring.seal(&owner(tenant, secret.kind(), name), value);
        let set = set.bind(tenant).bind(secret.kind()).bind(name).bind(sealed).bind(MAX_TOOL_SERVERS);
        let full = || Problem::conflict(format!("A tenant may have {MAX_TOOL_SERVERS} tool servers."));
        let set_at = set.fetch_optional(&mut *transaction).await?.ok_or_else(full)?;
        audit::record(&mut transaction, by, &secret.audit_action("set"), detail).await?;
        transaction.commit().await?;
        Ok(set_at)
    }

    /// A failure that is not retryable means that no master key opens it.
    pub async fn open(&self, secret: Secret, tenant: &str, name: &str) -> Result<Option<SecretString>> {
        let query = sqlx::query_scalar("select sealed from secrets where tenant_id = $1 and kind = $2 and name = $3");
        let sealed: Option<Vec<u8>> =
            query.bind(tenant).bind(secret.kind()).bind(name).fetch_optional(&self.database).await?;
        sealed.map(|sealed| self.keyring.open(&owner(tenant, secret.kind(), name), &sealed)).transpose()
    }

    pub async fn list(&self, secret: Secret, tenant: &str) -> Result<Vec<Listed>> {
        let query = sqlx::query_as("select name, set_at from secrets where tenant_id = $1 and kind = $2 order by name");
        Ok(query.bind(tenant).bind(secret.kind()).fetch_all(&self.database).await?)
    }

    pub async fn remove(&self, secret: Secret, by: &Caller, name: &str, detail: Value) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let delete = sqlx::query("delete from secrets where tenant_id = $1 and kind = $2 and name = $3");
        if delete.bind(&by.tenant_id).bind(secret.kind()).bind(name).execute(&mut *transaction).await?.rows_affected()
            == 0
        {
            return Err(Problem::not_found(&secret.kind().replace('-', " ")).into());
        }
        audit::record(&mut transaction, by, &secret.audit_action("removed"), detail).await?;
        Ok(transaction.commit().await?)
    }

    /// Moves every secret under the current master key, at start-up and each minute.
    pub async fn rotate(&self, context: &Context) {
        context.every(Duration::from_secs(60), "re-encrypting secrets", || self.reseal_all()).await;
    }

    async fn reseal_all(&self) -> sqlx::Result<()> {
        let rows =
            sqlx::query_as("select tenant_id, kind, name, sealed from secrets").fetch_all(&self.database).await?;
        for Sealed { tenant_id: tenant, kind, name, sealed } in rows {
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
