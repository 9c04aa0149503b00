//! OAuth connections to tool servers: whose they are, and which one a run may use.

mod api;
mod asking;
mod tokens;

use std::{sync::Arc, time::Duration};

pub use asking::{TOOL, Unconnected};
use praxa_config::ToolAuth;
use praxa_contract::{Timestamp, connection::ConnectionStatus};
use praxa_egress::Guard;
use praxa_run::events::Admitted;
use praxa_service::{Cache, Context, Keyring, Result};
use praxa_tools::{Server, oauth::Grant};
use secrecy::ExposeSecret;
use serde_json::json;
use sqlx::PgPool;
use tokio_util::task::TaskTracker;

const RESEALED_AT_ONCE: i64 = 500;

#[derive(Clone)]
pub struct Connections {
    database: PgPool,
    keyring: Arc<Keyring>,
    egress: Arc<Guard>,
    /// A stopping replica waits for these, since a token that is asked for and not stored is lost.
    tasks: TaskTracker,
    /// By a connection's id, and the address of the server that each was made from.
    /// Its tokens' source keeps that server, so the address stays taken.
    servers: Arc<Cache<(String, usize), Arc<Server>>>,
}

#[derive(Clone, sqlx::FromRow)]
struct Row {
    id: String,
    serial: i64,
    tenant_id: String,
    url: String,
    is_shared: bool,
    issuer: String,
    subject: String,
    server: String,
    status: String,
    sealed: Vec<u8>,
    scopes: Vec<String>,
    wanted_scopes: Vec<String>,
    renew_at: Option<Timestamp>,
    created_at: Timestamp,
}

/// The person whose connections a run uses.
pub struct Owner<'a> {
    /// A key names a user by their subject alone.
    issuer: Option<&'a str>,
    subject: &'a str,
}

impl<'a> Owner<'a> {
    /// The error says why a run has none.
    pub fn of_run(terms: &'a Admitted) -> Result<Self, &'static str> {
        match (terms.issuer.is_empty(), terms.user_id.as_str()) {
            (false, user) if user == terms.subject => Ok(Self::exactly(&terms.issuer, user)),
            (false, _) => Err("a run that a person starts for another user can use neither's"),
            (true, _) if !terms.key_uses_connections => Err("this run's key lacks the scope connections:use"),
            (true, "") => Ok(Self::exactly("", &terms.subject)),
            (true, subject) => Ok(Self { issuer: None, subject }),
        }
    }

    pub fn exactly(issuer: &'a str, subject: &'a str) -> Self {
        Self { issuer: Some(issuer), subject }
    }
}

impl Row {
    /// Binds the tokens to all that says whose they are.
    fn owner(&self) -> String {
        json!(["connection", self.tenant_id, self.url, self.is_shared, self.issuer, self.subject]).to_string()
    }

    fn status(&self) -> ConnectionStatus {
        match self.status.as_str() {
            "pending" => ConnectionStatus::Pending,
            "connected" if self.wanted_scopes.is_empty() => ConnectionStatus::Connected,
            "connected" => ConnectionStatus::NeedsScopes,
            _ => ConnectionStatus::Expired,
        }
    }
}

impl Connections {
    pub fn new(context: &Context, database: PgPool, tasks: TaskTracker) -> anyhow::Result<Self> {
        Ok(Self {
            database,
            keyring: Arc::new(Keyring::new(&context.environment)?),
            egress: Arc::new(Guard::new(&context.config.egress.allow)?),
            tasks,
            servers: Arc::new(Cache::new(Duration::from_secs(1800))),
        })
    }

    /// The server as the owner sees it, or what stands in the way of that.
    pub async fn authorize(
        &self,
        tenant: &str,
        server: &Arc<Server>,
        owner: &Result<Owner<'_>, &'static str>,
    ) -> Result<Result<Arc<Server>, Unconnected>> {
        let row = match self.usable(tenant, server, owner).await? {
            Ok(row) => row,
            Err(unconnected) => return Ok(Err(unconnected)),
        };
        let tokens =
            || Arc::new(tokens::Source { connections: self.clone(), id: row.id.clone(), server: server.clone() });
        let connect = async { Ok::<_, praxa_service::Failure>(server.with_tokens(tokens())) };
        self.servers.get_or_load((row.id.clone(), Arc::as_ptr(server).addr()), connect).await.map(Ok)
    }

    async fn usable(
        &self,
        tenant: &str,
        server: &Arc<Server>,
        owner: &Result<Owner<'_>, &'static str>,
    ) -> Result<Result<Row, Unconnected>> {
        let lacking = |obstacle| Ok(Err(Unconnected { server: server.clone(), obstacle }));
        let owner = match owner {
            _ if server.config.auth == Some(ToolAuth::Tenant) => None,
            Ok(owner) => Some(owner),
            Err(obstacle) => return lacking(Some(*obstacle)),
        };
        let mut rows = self.finished(tenant, server.url(), owner).await?;
        // One that a person made while signed in comes before one that a key made in their name.
        if rows.iter().any(|row| !row.issuer.is_empty()) {
            rows.retain(|row| !row.issuer.is_empty());
        }
        if rows.len() > 1 {
            return lacking(Some("people of several identity providers have connected it under this userId"));
        }
        rows.pop().filter(|row| row.status == "connected").map_or_else(|| lacking(None), |row| Ok(Ok(row)))
    }

    /// With no owner, the tenant's.
    async fn finished(&self, tenant: &str, url: &str, owner: Option<&Owner<'_>>) -> sqlx::Result<Vec<Row>> {
        let query = match owner {
            None => sqlx::query_as(
                "select * from connections where tenant_id = $1 and url = $2 and is_shared and status <> 'pending'",
            )
            .bind(tenant)
            .bind(url),
            Some(owner) => sqlx::query_as(
                "select * from connections where tenant_id = $1 and url = $2 and not is_shared and status <> 'pending'
                     and subject = $3 and issuer = coalesce($4, issuer) limit 3",
            )
            .bind(tenant)
            .bind(url)
            .bind(owner.subject)
            .bind(owner.issuer),
        };
        query.fetch_all(&self.database).await
    }

    async fn row(&self, id: &str) -> sqlx::Result<Option<Row>> {
        sqlx::query_as("select * from connections where id = $1").bind(id).fetch_optional(&self.database).await
    }

    fn open(&self, row: &Row) -> Result<Grant> {
        Ok(serde_json::from_str(self.keyring.open(&row.owner(), &row.sealed)?.expose_secret())?)
    }

    fn seal(&self, row: &Row, grant: &Grant) -> Vec<u8> {
        self.keyring.seal(&row.owner(), &json!(grant).to_string())
    }

    /// Each minute: drops what has lapsed, and moves tokens under the current master key.
    pub async fn tend(&self, context: &Context) {
        context.every(Duration::from_secs(60), "tending connections", || self.tidy()).await;
    }

    async fn tidy(&self) -> sqlx::Result<()> {
        let lapsed = "delete from connections where status = 'pending' and created_at < now() - interval '15 minutes';
            delete from connection_waits where expires_at < now()";
        sqlx::raw_sql(lapsed).execute(&self.database).await?;
        let mut after = self.keyring.has_older_keys().then(String::new);
        while let Some(id) = after {
            let page = sqlx::query_as("select * from connections where id > $1 order by id limit $2");
            let rows: Vec<Row> = page.bind(id).bind(RESEALED_AT_ONCE).fetch_all(&self.database).await?;
            for row in &rows {
                if let Some(resealed) = self.keyring.reseal(&row.owner(), &row.sealed) {
                    let update = sqlx::query("update connections set sealed = $3 where id = $1 and sealed = $2");
                    update.bind(&row.id).bind(&row.sealed).bind(resealed).execute(&self.database).await?;
                }
            }
            after = rows.last().map(|row| row.id.clone());
        }
        Ok(())
    }
}
