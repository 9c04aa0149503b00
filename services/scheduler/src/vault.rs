//! Tenants' own provider keys. Only this service opens them.

use std::{sync::Arc, time::Duration};

use praxa_proto::api::{Empty, ItemRequest, PutProviderKeyRequest, scheduler_service_server::SchedulerService};
use praxa_service::{
    Context, Environment, Failure, Keyring, Outcome,
    grpc::{self, Answer},
};
use secrecy::SecretString;
use sqlx::PgPool;
use tonic::{Request, Response};

#[derive(Clone)]
pub struct Vault {
    database: PgPool,
    keyring: Arc<Keyring>,
}

fn owner(tenant: &str, provider: &str) -> String {
    format!("{tenant}/provider-key/{provider}")
}

impl Vault {
    pub fn new(environment: &Environment, database: PgPool) -> anyhow::Result<Self> {
        Ok(Self { database, keyring: Arc::new(Keyring::new(environment)?) })
    }

    pub async fn open(&self, tenant: &str, provider: &str) -> Outcome<Option<SecretString>> {
        let query = sqlx::query_scalar("select sealed from provider_keys where tenant_id = $1 and provider = $2");
        let sealed: Option<Vec<u8>> = query.bind(tenant).bind(provider).fetch_optional(&self.database).await?;
        sealed.map(|sealed| self.keyring.open(&owner(tenant, provider), &sealed)).transpose()
    }

    /// Moves every key under the current master key, at start-up and each minute.
    pub async fn rotate(&self, context: &Context) {
        context.every(Duration::from_secs(60), "re-encrypting provider keys", || self.reseal_all()).await;
    }

    async fn reseal_all(&self) -> sqlx::Result<()> {
        let rows: Vec<(String, String, Vec<u8>)> =
            sqlx::query_as("select tenant_id, provider, sealed from provider_keys").fetch_all(&self.database).await?;
        for (tenant, provider, sealed) in rows {
            if let Some(resealed) = self.keyring.reseal(&owner(&tenant, &provider), &sealed) {
                sqlx::query(
                    "update provider_keys set sealed = $4 where tenant_id = $1 and provider = $2 and sealed = $3",
                )
                .bind(&tenant)
                .bind(&provider)
                .bind(sealed)
                .bind(resealed)
                .execute(&self.database)
                .await?;
                tracing::info!(tenant, provider, "a provider key is now under the current master key");
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl SchedulerService for Vault {
    async fn put_provider_key(&self, request: Request<PutProviderKeyRequest>) -> Answer<Empty> {
        let PutProviderKeyRequest { tenant_id, provider, key } = request.into_inner();
        sqlx::query(
            "insert into provider_keys values ($1, $2, $3) on conflict (tenant_id, provider) do update set sealed = $3",
        )
        .bind(&tenant_id)
        .bind(&provider)
        .bind(self.keyring.seal(&owner(&tenant_id, &provider), &key))
        .execute(&self.database)
        .await
        .map_err(Failure::from)?;
        Ok(Response::new(Empty {}))
    }

    async fn delete_provider_key(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let ItemRequest { caller, id } = request.into_inner();
        let delete = sqlx::query("delete from provider_keys where tenant_id = $1 and provider = $2");
        delete.bind(grpc::caller(caller)?.tenant_id).bind(id).execute(&self.database).await.map_err(Failure::from)?;
        Ok(Response::new(Empty {}))
    }
}
