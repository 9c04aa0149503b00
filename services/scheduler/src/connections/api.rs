//! Beginning, finishing, listing and revoking connections.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use praxa_config::ToolAuth;
use praxa_contract::{
    ErrorCode, Page, PageQuery, Problem,
    connection::{
        CALLBACK_PATH, CLIENT_DOCUMENT_PATH, ConnectableServer, Connection, ConnectionFilter, ConnectionList,
        ConnectionRequest, ConnectionReturn, ServerAuth, Standing,
    },
};
use praxa_journal::Log;
use praxa_json::sha256_hex;
use praxa_proto::api::{Caller, ListRequest};
use praxa_service::{Failure, Result, audit, is_id, random_id};
use praxa_tools::{
    Server,
    oauth::{Begun, GrantFault},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Connections, Owner, Row,
    tokens::{PATIENCE, PAUSE, renew_at},
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(25);

impl Row {
    fn is_made_by(&self, caller: &Caller) -> bool {
        self.tenant_id == caller.tenant_id && self.issuer == caller.issuer && self.subject == caller.subject
    }

    fn shown(self) -> Connection {
        Connection {
            status: self.status(),
            id: self.id,
            server: self.server,
            url: self.url,
            auth: auth_of(self.is_shared),
            subject: self.subject,
            issuer: Some(self.issuer).filter(|issuer| !issuer.is_empty()),
            scopes: self.scopes,
            created_at: self.created_at,
            authorization_url: None,
        }
    }

    fn audit_detail(&self) -> serde_json::Value {
        json!({"id": self.id, "server": self.server, "auth": auth_of(self.is_shared), "subject": self.subject})
    }
}

fn auth_of(is_shared: bool) -> ServerAuth {
    if is_shared { ServerAuth::Tenant } else { ServerAuth::User }
}

fn needs_admin() -> Failure {
    Problem::new(
        ErrorCode::AuthorizationFailed,
        "A connection that is the tenant's, or another's, takes the scope admin.",
    )
    .into()
}

fn not_connected(server: &str, cause: &str) -> Problem {
    Problem::conflict(format!("{server} cannot be connected: {cause}."))
}

impl Connections {
    /// `servers` are all of the tenant's.
    pub async fn page(
        &self,
        caller: &Caller,
        standing: Standing<ConnectionFilter>,
        page: ListRequest,
        servers: &[Arc<Server>],
    ) -> Result<ConnectionList> {
        let rows: Vec<Row> = sqlx::query_as(
            "select * from connections where tenant_id = $1 and status <> 'pending' and serial < $2
                 and ($3 or is_shared or (issuer, subject) = ($4, $5)) and ($6::text is null or subject = $6 and not is_shared)
             order by serial desc limit $7",
        )
        .bind(&caller.tenant_id)
        .bind(PageQuery::before(Some(&page.cursor))?)
        .bind(standing.sees_all)
        .bind(&caller.issuer)
        .bind(&caller.subject)
        .bind(standing.asked.subject)
        .bind(i64::from(page.limit) + 1)
        .persistent(false)
        .fetch_all(&self.database)
        .await?;
        let Page { data, next_cursor } = Page::of(rows.into_iter().map(|row| (row.serial, row.shown())), page.limit);
        let mut connectable = Vec::new();
        for server in servers.iter().filter(|server| server.config.auth.is_some()) {
            let status = self.current(caller, server).await?.map(|row| row.status());
            let auth = auth_of(server.config.auth == Some(ToolAuth::Tenant));
            connectable.push(ConnectableServer { name: server.name().to_owned(), auth, status });
        }
        Ok(ConnectionList { data, next_cursor, servers: connectable })
    }

    pub async fn get(&self, caller: &Caller, standing: Standing<()>, id: &str) -> Result<Connection> {
        Ok(self.visible(caller, &standing, id).await?.shown())
    }

    pub async fn begin(
        &self,
        caller: &Caller,
        standing: Standing<ConnectionRequest>,
        servers: &[Arc<Server>],
    ) -> Result<Connection> {
        let name = standing.asked.server.0;
        let server = servers.iter().find(|server| server.name() == name);
        let server =
            server.ok_or_else(|| Problem::invalid_field("server", format!("there is no tool server {name}")))?;
        let auth = server.config.auth.ok_or_else(|| {
            Problem::invalid_field("server", format!("{name} has no auth setting, so it needs no connection"))
        })?;
        if auth == ToolAuth::Tenant && !standing.is_admin {
            return Err(needs_admin());
        }
        let earlier = self.current(caller, server).await?.filter(|row| !row.wanted_scopes.is_empty());
        let more_scopes = earlier.map(|row| [row.scopes, row.wanted_scopes].concat()).unwrap_or_default();
        let [redirect, document] =
            [CALLBACK_PATH, CLIENT_DOCUMENT_PATH].map(|path| format!("{}{path}", standing.base_url));
        let begun =
            timeout(DISCOVERY_TIMEOUT, server.begin_grant(&self.egress, &redirect, &document, more_scopes)).await;
        let Begun { url, state, grant } = begun
            .unwrap_or(Err("it did not answer in time".to_owned()))
            .map_err(|cause| not_connected(&name, &cause))?;

        let row = Row {
            id: random_id::<16>("conn_"),
            serial: 0,
            tenant_id: caller.tenant_id.clone(),
            url: server.url().to_owned(),
            is_shared: auth == ToolAuth::Tenant,
            issuer: caller.issuer.clone(),
            subject: caller.subject.clone(),
            server: name,
            status: "pending".to_owned(),
            sealed: Vec::new(),
            scopes: Vec::new(),
            wanted_scopes: Vec::new(),
            renew_at: None,
            created_at: Utc::now(),
        };
        let (mut transaction, _) = self.make_room(&row, true).await?;
        sqlx::query(
            "insert into connections (id, tenant_id, url, is_shared, issuer, subject, server, status, state_hash, sealed)
             values ($1, $2, $3, $4, $5, $6, $7, 'pending', $8, $9)",
        )
        .bind(&row.id)
        .bind(&row.tenant_id)
        .bind(&row.url)
        .bind(row.is_shared)
        .bind(&row.issuer)
        .bind(&row.subject)
        .bind(&row.server)
        .bind(sha256_hex(state))
        .bind(self.seal(&row, &grant))
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Connection { authorization_url: Some(url), ..row.shown() })
    }

    /// It goes on when its caller has gone, since a code works once.
    pub async fn finish(&self, log: &Log, caller: Caller, standing: Standing<ConnectionReturn>) -> Result<Connection> {
        let (connections, log) = (self.clone(), log.clone());
        let finishing = self.tasks.spawn(async move {
            let row = connections.redeem_once(&caller, &standing).await?;
            connections.answer_waits(&log, &row).await?;
            Ok(row.shown())
        });
        finishing.await.map_err(Failure::internal)?
    }

    pub async fn revoke(&self, caller: &Caller, standing: Standing<()>, id: &str) -> Result<()> {
        let row = self.visible(caller, &standing, id).await?;
        if !standing.is_admin && (row.is_shared || !row.is_made_by(caller)) {
            return Err(needs_admin());
        }
        self.remove(caller, id).await
    }

    /// A person's own, under any issuer. Returns how many there were.
    pub async fn revoke_all_of(&self, caller: &Caller, subject: &str) -> Result<u64> {
        let find =
            sqlx::query_scalar("select id from connections where tenant_id = $1 and subject = $2 and not is_shared");
        let ids: Vec<String> = find.bind(&caller.tenant_id).bind(subject).fetch_all(&self.database).await?;
        futures::future::try_join_all(ids.iter().map(|id| self.remove(caller, id))).await.map(|all| all.len() as u64)
    }

    async fn remove(&self, caller: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let delete = sqlx::query_as("delete from connections where id = $1 returning *").bind(id);
        let row: Row = delete.fetch_optional(&mut *transaction).await?.ok_or(Problem::not_found("connection"))?;
        audit::record(&mut transaction, caller, "connection.revoked", row.audit_detail()).await?;
        transaction.commit().await?;
        if let Ok(grant) = self.open(&row) {
            grant.revoke(&self.egress).await;
        }
        Ok(())
    }

    async fn redeem_once(&self, caller: &Caller, standing: &Standing<ConnectionReturn>) -> Result<Row> {
        let ConnectionReturn { state, code, iss } = &standing.asked;
        let unknown = "That connection has lapsed, has been begun again, or is not yours. Only the person who began one can finish it.";
        for _ in 0..PATIENCE.as_millis() / PAUSE.as_millis() {
            let find = sqlx::query_as(
                "select * from connections where state_hash = $1 and (status <> 'pending' or created_at > now() - interval '15 minutes')",
            );
            let row: Option<Row> = find.bind(sha256_hex(state)).fetch_optional(&self.database).await?;
            let row = row.filter(|row| row.is_made_by(caller)).ok_or(Problem::invalid(unknown).with_status(404))?;
            if row.is_shared && !standing.is_admin {
                return Err(needs_admin());
            } else if row.status != "pending" {
                return Ok(row);
            } else if self.take_turn(&row).await? {
                return self.redeem(caller, row, code, iss.as_deref()).await;
            }
            sleep(PAUSE).await;
        }
        Err(Problem::unavailable("The authorization server").into())
    }

    async fn redeem(&self, caller: &Caller, row: Row, code: &str, issuer: Option<&str>) -> Result<Row> {
        let mut grant = self.open(&row)?;
        let lifetime = match grant.redeem(&self.egress, code, issuer).await {
            Ok(lifetime) => lifetime,
            Err(fault) => {
                self.end_turn(&row, "pending").await?;
                return Err(match fault {
                    GrantFault::Refused(cause) => not_connected(&row.server, &cause).into(),
                    GrantFault::Passing(cause) => not_connected(&row.server, &cause).retry_after(1000).into(),
                });
            }
        };
        let (mut transaction, earlier) = self.make_room(&row, false).await?;
        let connect = sqlx::query_as(
            "update connections set status = 'connected', sealed = $2, scopes = $3, renew_at = $4, busy_until = null
             where id = $1 returning *",
        );
        let scopes = Vec::from_iter(grant.scopes.iter().map(|scope| scope.replace('\0', "")));
        let connect = connect.bind(&row.id).bind(self.seal(&row, &grant)).bind(scopes).bind(renew_at(lifetime));
        let replaced = || not_connected(&row.server, "it was begun again meanwhile");
        let row: Row = connect.fetch_optional(&mut *transaction).await?.ok_or_else(replaced)?;
        audit::record(&mut transaction, caller, "connection.made", row.audit_detail()).await?;
        transaction.commit().await?;
        if let Some(earlier) = earlier.and_then(|row| self.open(&row).ok()).filter(|it| !it.shares_client_with(&grant))
        {
            earlier.revoke(&self.egress).await;
        }
        Ok(row)
    }

    /// Begins a transaction without the owner's earlier connection to that URL, the pending one or the finished one.
    async fn make_room(&self, row: &Row, is_pending: bool) -> Result<(sqlx::PgTransaction<'static>, Option<Row>)> {
        let mut transaction = self.database.begin().await?;
        praxa_service::advisory_lock(&mut transaction, "connections", &row.tenant_id).await?;
        let delete = sqlx::query_as(
            "delete from connections where tenant_id = $1 and url = $2 and (status = 'pending') = $3
                 and ($4 and is_shared or not $4 and not is_shared and issuer = $5 and subject = $6) returning *",
        );
        let delete = delete.bind(&row.tenant_id).bind(&row.url).bind(is_pending).bind(row.is_shared);
        let earlier =
            delete.bind(&row.issuer).bind(&row.subject).persistent(false).fetch_optional(&mut *transaction).await?;
        Ok((transaction, earlier))
    }

    /// The caller's own, or the tenant's, whichever the server takes.
    async fn current(&self, caller: &Caller, server: &Server) -> Result<Option<Row>> {
        let owner = Some(Owner::exactly(&caller.issuer, &caller.subject));
        let owner = owner.filter(|_| server.config.auth == Some(ToolAuth::User));
        Ok(self.finished(&caller.tenant_id, server.url(), owner.as_ref()).await?.pop())
    }

    async fn visible(&self, caller: &Caller, standing: &Standing<()>, id: &str) -> Result<Row> {
        let row = if is_id::<16>("conn_", id) { self.row(id).await? } else { None };
        let sees = |row: &Row| {
            row.tenant_id == caller.tenant_id && (standing.sees_all || row.is_shared || row.is_made_by(caller))
        };
        Ok(row.filter(sees).ok_or(Problem::not_found("connection"))?)
    }
}
