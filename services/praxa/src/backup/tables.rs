//! Tables, in PostgreSQL's text format for `COPY`, which every version of it reads.

use std::{collections::BTreeMap, fs::File, io::Write, path::Path};

use anyhow::{Context as _, ensure};
use futures::TryStreamExt;
use praxa_service::Environment;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::launch::schemas;

/// Migrations put rows in these.
const SEEDED: [&str; 3] = ["journal.cursors", "journal.open_runs", "journal.trimming"];

#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// How many each schema had. A later release restores at that point, and migrates on from there.
    migrations: BTreeMap<String, usize>,
    sequences: BTreeMap<String, i64>,
}

pub async fn save(connection: &mut PgConnection, directory: &Path) -> anyhow::Result<Layout> {
    let mut snapshot = connection.begin_with("begin isolation level repeatable read, read only").await?;
    let mut migrations = BTreeMap::new();
    for schema in schemas() {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("select count(*) from {}._sqlx_migrations", schema.name)));
        let count: i64 = count.fetch_one(&mut *snapshot).await.context("the database has not been migrated")?;
        migrations.insert(schema.name.to_owned(), count as usize);
    }
    for table in tables(&mut snapshot).await? {
        let mut file = std::io::BufWriter::new(File::create(directory.join(format!("{table}.copy")))?);
        let mut rows = snapshot.copy_out_raw(&format!("copy {table} to stdout")).await?;
        while let Some(row) = rows.try_next().await? {
            file.write_all(&row)?;
        }
        file.flush()?;
    }
    let sequences = sqlx::query_as(
        "select format('%I.%I', schemaname, sequencename), last_value from pg_sequences
         where schemaname = any ($1) and last_value is not null",
    );
    let sequences = sequences.bind(schema_names()).fetch_all(&mut *snapshot).await?.into_iter().collect();
    snapshot.commit().await?;
    Ok(Layout { migrations, sequences })
}

/// Makes the tables as the backup had them, and refuses a database that is in use.
pub async fn prepare(environment: &Environment, connection: &mut PgConnection, layout: &Layout) -> anyhow::Result<()> {
    for table in tables(connection).await?.into_iter().filter(|table| !SEEDED.contains(&table.as_str())) {
        let row =
            sqlx::query(AssertSqlSafe(format!("select from {table} limit 1"))).fetch_optional(&mut *connection).await?;
        ensure!(row.is_none(), "PostgreSQL already has data in {table}");
    }
    let is_known = |(name, count): (&String, &usize)| {
        schemas().any(|schema| schema.name == name && schema.migrations.len() >= *count)
    };
    ensure!(layout.migrations.iter().all(is_known), "the backup was made by a newer release");
    for schema in schemas() {
        let Some(count) = layout.migrations.get(schema.name) else { continue };
        let migrated = schema.migrate_to(environment, *count).await;
        migrated.context("an older backup needs a database that has not been migrated")?;
    }
    Ok(())
}

pub async fn load(connection: &mut PgConnection, layout: &Layout, directory: &Path) -> anyhow::Result<()> {
    let mut transaction = connection.begin().await?;
    for table in tables(&mut transaction).await? {
        sqlx::query(AssertSqlSafe(format!("delete from {table}"))).execute(&mut *transaction).await?;
        let file =
            tokio::fs::File::open(directory.join(format!("{table}.copy"))).await.with_context(|| table.clone())?;
        let mut copy = transaction.copy_in_raw(&format!("copy {table} from stdin")).await?;
        copy.read_from(file).await?;
        copy.finish().await.with_context(|| table.clone())?;
    }
    for (sequence, value) in &layout.sequences {
        sqlx::query("select setval($1::regclass, $2)").bind(sequence).bind(value).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

/// Quoted, and in the order of their making, so that each comes after those it refers to or sums. Unlogged ones hold nothing that lasts.
async fn tables(connection: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    let find = sqlx::query_scalar(
        "select format('%I.%I', nspname, relname) from pg_class join pg_namespace on pg_namespace.oid = relnamespace
         where nspname = any ($1) and relkind = 'r' and relpersistence = 'p' and relname <> '_sqlx_migrations' order by pg_class.oid",
    );
    find.bind(schema_names()).fetch_all(connection).await
}

fn schema_names() -> Vec<&'static str> {
    schemas().map(|schema| schema.name).collect()
}
