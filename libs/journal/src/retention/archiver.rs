//! Copying commits from the stream to the archive.

use std::collections::HashMap;

use praxa_run::{
    RunKey,
    events::{ArchivedCommit, ArchivedPart},
};
use prost::Message as _;
use sqlx::{PgConnection, Postgres, postgres::PgArguments, query::Query};

use crate::{Entry, Error, Log};

/// What has gathered is written once it passes this, so that a batch of large values is never in memory at once.
const FLUSH_BYTES: usize = 4 << 20;
/// About what the stream keeps with each message: its subject, headers and index.
const MESSAGE_OVERHEAD_BYTES: usize = 256;

pub struct Archiver {
    log: Log,
}

/// Consecutive commits of one run.
#[derive(Default)]
struct Part {
    first_position: i64,
    last_position: i64,
    /// An encoded `ArchivedPart`.
    commits: Vec<u8>,
    ends_run: bool,
}

/// What a batch adds to one tenant's share of the log.
#[derive(Default)]
struct Growth {
    last_position: i64,
    bytes: i64,
}

impl Archiver {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone() }
    }

    /// Call it in the transaction that moves the cursor `archive`, with the schema `journal` as the search path.
    pub async fn copy(&self, transaction: &mut PgConnection, entries: Vec<Entry>) -> Result<(), Error> {
        let (mut parts, mut gathered) = (HashMap::<RunKey, Part>::new(), 0);
        let mut growths = HashMap::<String, Growth>::new();
        for mut entry in entries {
            if let Some(hold_id) = entry.commit.fenced_hold() {
                let keep = sqlx::query("insert into fenced_holds values ($1) on conflict do nothing");
                keep.bind(hold_id).execute(&mut *transaction).await?;
                continue;
            }
            self.inline_content(transaction, &mut entry).await?;
            let (position, bytes) = (entry.position as i64, entry.sealed.encoded_len());
            let growth = growths.entry(entry.key.tenant.clone()).or_default();
            *growth = Growth { last_position: position, bytes: growth.bytes + (bytes + MESSAGE_OVERHEAD_BYTES) as i64 };

            let part = parts.entry(entry.key).or_insert_with(|| Part { first_position: position, ..Part::default() });
            (part.last_position, part.ends_run) = (position, part.ends_run || entry.commit.is_terminal());
            // Encoded messages that are joined decode as one.
            let archived = ArchivedCommit { position: entry.position, commit: Some(entry.sealed) };
            ArchivedPart { commits: vec![archived] }.encode(&mut part.commits).expect("a vector grows");
            gathered += bytes;
            if gathered > FLUSH_BYTES {
                write_parts(transaction, std::mem::take(&mut parts)).await?;
                gathered = 0;
            }
        }
        write_parts(transaction, parts).await?;
        count(transaction, growths).await
    }

    /// The object itself stays until its commit has left the stream.
    async fn inline_content(&self, transaction: &mut PgConnection, entry: &mut Entry) -> Result<(), Error> {
        let Some(name) = entry.object_name() else { return Ok(()) };
        if let Some(content) = self.log.objects.get(&name).await? {
            (entry.sealed.content, entry.sealed.content_is_detached) = (content, false);
            let spend = sqlx::query(
                "insert into spent_objects (name, run_id, commit_position) values ($1, $2, $3) on conflict do nothing",
            );
            spend.bind(name).bind(entry.key.run).bind(entry.position as i64).execute(transaction).await?;
        }
        Ok(())
    }
}

async fn write_parts(transaction: &mut PgConnection, parts: HashMap<RunKey, Part>) -> Result<(), Error> {
    let (last, others): (Vec<_>, Vec<_>) = parts.into_iter().partition(|(_, part)| part.ends_run);
    for (statement, parts) in [(include_str!("add_open_parts.sql"), others), (include_str!("finish_runs.sql"), last)] {
        if !parts.is_empty() {
            bind_parts(sqlx::query(statement), &parts).execute(&mut *transaction).await?;
        }
    }
    Ok(())
}

fn bind_parts<'q>(
    query: Query<'q, Postgres, PgArguments>,
    parts: &[(RunKey, Part)],
) -> Query<'q, Postgres, PgArguments> {
    query
        .bind(Vec::from_iter(parts.iter().map(|(key, _)| key.run)))
        .bind(Vec::from_iter(parts.iter().map(|(_, part)| part.first_position)))
        .bind(Vec::from_iter(parts.iter().map(|(_, part)| part.last_position)))
        .bind(Vec::from_iter(parts.iter().map(|(key, _)| &key.tenant)))
        .bind(Vec::from_iter(parts.iter().map(|(_, part)| &part.commits)))
}

async fn count(transaction: &mut PgConnection, growths: HashMap<String, Growth>) -> Result<(), Error> {
    sqlx::query(
        "insert into log_usage (position, tenant_id, bytes) select * from unnest($1, $2, $3) on conflict do nothing",
    )
    .bind(Vec::from_iter(growths.values().map(|growth| growth.last_position)))
    .bind(Vec::from_iter(growths.keys()))
    .bind(Vec::from_iter(growths.values().map(|growth| growth.bytes)))
    .execute(transaction)
    .await?;
    Ok(())
}
