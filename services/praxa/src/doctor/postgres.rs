//! What PostgreSQL must be, and allow.

use praxa_config::Config;
use praxa_service::{Environment, JOURNAL};
use sqlx::{AssertSqlSafe, PgConnection};

use super::{
    Findings,
    Verdict::{Failed, Warning},
};
use crate::launch::schemas;

const CONNECTIONS_PER_REPLICA: i32 = 18;
const SERVICES: i32 = 6;

#[derive(sqlx::FromRow)]
struct Server {
    version: i32,
    is_read_only: bool,
    /// The settings that are off, and must not be.
    unsynced: Vec<String>,
    has_only_lagging_standbys: bool,
    can_create: bool,
    connections: i32,
    has_vectors: bool,
    now_ms: i64,
}

pub async fn examine(findings: &mut Findings, config: &Config, environment: &Environment) -> anyhow::Result<()> {
    let (mut connection, asked_at_ms) = (JOURNAL.connect_for_long(environment).await?, praxa_journal::now_ms());
    let ask = sqlx::query_as(
        "select current_setting('server_version_num')::integer / 10000 as version,
             current_setting('transaction_read_only')::boolean as is_read_only,
             array(select name from unnest(array['fsync', 'full_page_writes', 'synchronous_commit']) as name
                   where current_setting(name) = 'off') as unsynced,
             exists (select from pg_stat_replication) and current_setting('synchronous_standby_names') = ''
                 as has_only_lagging_standbys,
             has_database_privilege(current_database(), 'create') as can_create,
             least(current_setting('max_connections')::integer,
                 (select nullif(rolconnlimit, -1) from pg_roles where rolname = current_user),
                 (select nullif(datconnlimit, -1) from pg_database where datname = current_database())) as connections,
             exists (select from pg_available_extensions where name = 'vector') as has_vectors,
             (extract(epoch from clock_timestamp()) * 1000)::bigint as now_ms",
    );
    let server: Server = ask.fetch_one(&mut connection).await?;
    findings.compare_clocks(config, asked_at_ms, server.now_ms);

    let (version, unsynced) = (format!("It is version {}.", server.version), server.unsynced.join(" and "));
    findings.check("version", &version, (server.version < 14).then(|| (Failed, format!("{version} Use 14 or later."))));
    let lossy = (!unsynced.is_empty()).then(|| (Failed, format!("A power cut can lose charges. Turn on {unsynced}.")));
    let advice = "A failover can lose charges, since no standby is waited for. Set synchronous_standby_names.";
    let lagging = server.has_only_lagging_standbys.then(|| (Warning, advice.to_owned()));
    findings.check("syncing", "Each commit is on disk.", lossy.or(lagging));

    let advice = "It takes no writes. Give PRAXA_DATABASE_URL the primary, and see that its disk has room.";
    let read_only = server.is_read_only.then(|| (Failed, advice.to_owned()));
    let advice = "The role cannot create schemas, as `praxa migrate` does. Run: GRANT CREATE ON DATABASE … TO …";
    let barred = (!server.can_create).then(|| (Failed, advice.to_owned()));
    findings.check("permissions", "The role can write, and create schemas.", read_only.or(barred));

    let (connections, replicas) = (server.connections, server.connections / CONNECTIONS_PER_REPLICA);
    let room = format!("The role may have {connections}, which is enough for {replicas} busy replicas in all.");
    let tight = (replicas < SERVICES).then(|| {
        (
            Warning,
            format!("{room} Allow {CONNECTIONS_PER_REPLICA} for each, in max_connections and in any connection limit."),
        )
    });
    findings.check("connections", &room, tight);

    let advice = "A pooler shares sessions among clients, which breaks locks. Put it in session mode.";
    let shared = shares_sessions(&mut connection, environment).await?.then(|| (Failed, advice.to_owned()));
    findings.check("sessions", "Each client has its own.", shared);
    if config.embedding.is_some() {
        let missing = (!server.has_vectors).then(|| (Failed, "[embedding] needs pgvector. Install it.".to_owned()));
        findings.check("pgvector", "It is installed.", missing);
    }
    check_schemas(findings, &mut connection).await
}

/// A pooler in transaction mode hands a second client the session that the first has just used.
async fn shares_sessions(first: &mut PgConnection, environment: &Environment) -> anyhow::Result<bool> {
    let (mut second, mut sessions) = (JOURNAL.connect_for_long(environment).await?, Vec::<i32>::new());
    for connection in [first, &mut second] {
        sessions.push(sqlx::Row::get(&sqlx::raw_sql("select pg_backend_pid()").fetch_one(connection).await?, 0));
    }
    Ok(sessions[0] == sessions[1])
}

async fn check_schemas(findings: &mut Findings, connection: &mut PgConnection) -> anyhow::Result<()> {
    let (mut behind, mut ahead, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for schema in schemas() {
        let count = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!(
            "select count(*) from {}._sqlx_migrations",
            schema.name
        )));
        match count.fetch_one(&mut *connection).await.map(|count| count as usize) {
            Ok(count) if count > schema.migrations.len() => ahead.push(schema.name),
            Ok(count) if count == schema.migrations.len() => {}
            Err(sqlx::Error::Database(refusal)) if refusal.code().as_deref() != Some("42P01") => {
                unreadable.push(schema.name)
            }
            Ok(_) | Err(sqlx::Error::Database(_)) => behind.push(schema.name),
            Err(error) => return Err(error.into()),
        }
    }
    let faults = [
        (unreadable, Failed, "The role cannot read these. Use the role that ran `praxa migrate`"),
        (behind, Failed, "These are missing or old. Run `praxa migrate`"),
        (ahead, Warning, "These are of a later release, as after a rollback"),
    ];
    let fault = faults.into_iter().find(|(names, ..)| !names.is_empty());
    let fault = fault.map(|(names, verdict, advice)| (verdict, format!("{advice}: {}.", names.join(", "))));
    findings.check("schemas", "They are of this release.", fault);
    Ok(())
}
