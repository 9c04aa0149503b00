use std::{io, time::Duration};

use anyhow::Context as _;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgPool, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::{Environment, silence};

/// After a failover the name may still lead to the old primary. A connection to it would be kept, and fail every write.
const REFUSE_STANDBY: &str =
    "do $$ begin if pg_is_in_recovery() then raise 'the server is a standby' using errcode = '25006'; end if; end $$";

/// A service's own part of the database. No other service reads it, but through a view that is made for that.
pub struct Schema {
    pub name: &'static str,
    /// Descriptions and SQL, in order. A released one is never edited.
    pub migrations: &'static [(&'static str, &'static str)],
}

/// The archive of runs and the projections' cursors, which every service reaches through the journal.
pub const JOURNAL: Schema = Schema {
    name: "journal",
    migrations: &[
        ("archive", include_str!("../../../migrations/journal/0001_archive.sql")),
        ("open runs", include_str!("../../../migrations/journal/0002_open_runs.sql")),
    ],
};

impl Schema {
    /// Connects when first used.
    pub fn pool(&self, environment: &Environment) -> anyhow::Result<PgPool> {
        let pool = PgPoolOptions::new().max_connections(8).acquire_timeout(Duration::from_secs(5));
        // A connection that was in use a moment ago is spared the round trip of a test.
        let pool = pool.test_before_acquire(false).before_acquire(|connection, usage| {
            Box::pin(async move {
                if usage.idle_for > Duration::from_millis(100) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        });
        // The timeout frees the rows that a paused replica has locked.
        let (settings, options) = (format!("{}; {REFUSE_STANDBY}", self.settings("10s")), self.options(environment)?);
        let port = options.get_port();
        let pool = pool.after_connect(move |connection, _| {
            let settings = AssertSqlSafe(settings.clone());
            Box::pin(async move {
                tokio::task::spawn_blocking(move || silence::bound_for_port(port))
                    .await
                    .map_err(io::Error::other)??;
                connection.execute(settings).await.map(drop)
            })
        });
        Ok(pool.idle_timeout(Duration::from_secs(60)).connect_lazy_with(options))
    }

    /// Takes the database's migration lock, so two can run at once.
    pub async fn migrate(&self, environment: &Environment) -> anyhow::Result<()> {
        self.migrate_to(environment, self.migrations.len()).await
    }

    /// Applies only the first `count` migrations.
    pub async fn migrate_to(&self, environment: &Environment, count: usize) -> anyhow::Result<()> {
        let migrations = (1..).zip(self.migrations).take(count).map(|(version, (description, sql))| {
            Migration::new(
                version,
                (*description).into(),
                MigrationType::Simple,
                AssertSqlSafe(*sql).into_sql_str(),
                false,
            )
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        migrator.create_schema(self.name);
        // A later release's migrations leave what this one uses, so this one can be rolled back to.
        migrator.set_ignore_missing(true);
        let mut connection = self.connect_for_long(environment).await?;
        migrator.run_direct(None, &mut connection, false).await.with_context(|| format!("migrating {}", self.name))?;
        Ok(connection.close().await?)
    }

    /// A connection whose transactions may stay open as long as they need.
    pub async fn connect_for_long(&self, environment: &Environment) -> anyhow::Result<sqlx::PgConnection> {
        let options = self.options(environment)?;
        let connected = tokio::time::timeout(silence::MOST_SILENCE, options.connect()).await;
        let connected = connected.unwrap_or_else(|late| Err(io::Error::from(late).into()));
        let mut connection = connected.context("connecting to PostgreSQL")?;
        connection.execute(AssertSqlSafe(self.settings("0"))).await?;
        Ok(connection)
    }

    /// They are no startup options, since poolers refuse or drop those.
    fn settings(&self, idle_in_transaction: &str) -> String {
        // A plan that was made while a table was small would go on scanning all of it.
        format!(
            "set search_path = {}; set idle_in_transaction_session_timeout = '{idle_in_transaction}';
             set enable_seqscan = off; set jit = off",
            self.name
        )
    }

    fn options(&self, environment: &Environment) -> anyhow::Result<PgConnectOptions> {
        let options = environment.require("PRAXA_DATABASE_URL")?.parse::<PgConnectOptions>();
        let options = options.ok().context("PRAXA_DATABASE_URL is not a postgres:// URL")?;
        // The prefix tells this release's connections from those of format 1.
        let name = format!("praxa-{}", self.name);
        Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
    }
}

/// Waits for the advisory lock on this pair of names, and holds it until the transaction ends.
pub async fn advisory_lock(transaction: &mut sqlx::PgConnection, scope: &str, name: &str) -> sqlx::Result<()> {
    let lock = sqlx::query("select pg_advisory_xact_lock(hashtext($1), hashtext($2))");
    lock.bind(scope).bind(name).execute(transaction).await.map(drop)
}

/// One field of every row, as an array for `unnest`.
pub fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}
