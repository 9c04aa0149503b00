//! A copy of both stores in one directory, and putting it into empty servers.
//!
//! The tables are copied first, in one snapshot, and then the streams, while nothing is trimmed. So the log is at or
//! ahead of every cursor, as it is after a crash.

mod streams;
mod tables;

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::Read,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context as _, ensure};
use clap::ValueEnum;
use praxa_config::Config;
use praxa_contract::call_record::RESTORE;
use praxa_run::RunKey;
use praxa_service::{Context, Environment, JOURNAL, connect_nats, family};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::launch::{account_limits, check_streams, file_bytes, migrate, schemas, stream_names};

const FORMAT: u32 = 1;
/// Written last, so a directory without it is not a backup.
const MANIFEST: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    database: tables::Layout,
    /// Each stream's settings and state, as NATS gave them.
    streams: BTreeMap<String, serde_json::Value>,
    /// The SHA-256 of every other file.
    files: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OpenRuns {
    /// Right only if nothing ran after the backup was made. Otherwise a write could be made twice
    Resume,
    Cancel,
}

pub async fn create(environment: &Environment, directory: &Path) -> anyhow::Result<()> {
    let cannot_use = || format!("using {}", directory.display());
    DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot_use)?;
    ensure!(fs::read_dir(directory).with_context(cannot_use)?.next().is_none(), "{} is not empty", directory.display());
    let nats = connect_nats(environment, async_nats::ConnectOptions::new()).await?;
    let mut connection = JOURNAL.connect_for_long(environment).await?;
    sqlx::query("select pg_advisory_lock($1)")
        .bind(praxa_journal::retention::TRIM_LOCK)
        .execute(&mut connection)
        .await?;

    let database = tables::save(&mut connection, directory).await?;
    let mut manifest = Manifest { format: FORMAT, database, streams: BTreeMap::new(), files: BTreeMap::new() };
    for name in stream_names() {
        let saved =
            streams::save(&nats, name, directory).await.with_context(|| format!("copying the stream {name}"))?;
        manifest.streams.insert(name.to_owned(), saved);
    }
    sqlx::Connection::ping(&mut connection).await.context("the lock that holds off trimming was lost")?;
    for file in fs::read_dir(directory)? {
        let file = file?;
        File::open(file.path())?.sync_all()?;
        manifest.files.insert(file.file_name().to_string_lossy().into_owned(), checksum(&file.path())?);
    }
    Ok(praxa_servers::write_private(&directory.join(MANIFEST), &serde_json::to_string_pretty(&manifest)?)?)
}

/// Returns the runs that were cancelled.
pub async fn restore(
    mut config: Config,
    environment: Environment,
    directory: &Path,
    open_runs: OpenRuns,
    stream_replicas: Option<usize>,
) -> anyhow::Result<Vec<RunKey>> {
    let manifest =
        read_manifest(directory).with_context(|| format!("{} is not a whole backup", directory.display()))?;
    ensure!(manifest.format <= FORMAT, "the backup was made by a newer release");
    let as_saved =
        manifest.streams.values().find_map(|saved| saved["config"]["num_replicas"].as_u64()).unwrap_or(1) as usize;
    config.storage.replicas = stream_replicas.unwrap_or(as_saved.max(config.storage.replicas));
    let nats = connect_nats(&environment, async_nats::ConnectOptions::new()).await?;
    check_streams(&nats).await?;
    for name in stream_names() {
        ensure!(streams::is_unused(&nats, name).await?, "NATS already has data in the stream {name}");
    }
    let mut connection = JOURNAL.connect_for_long(&environment).await?;
    tables::prepare(&environment, &mut connection, &manifest.database).await?;

    let file_bytes = file_bytes(&account_limits(&nats).await?, &config);
    for (name, mut saved) in manifest.streams {
        if let Some(bytes) = file_bytes.filter(|_| saved["config"]["max_bytes"] == -1) {
            saved["config"]["max_bytes"] = bytes.into();
        }
        let loaded = streams::load(&nats, &name, saved, config.storage.replicas, directory).await;
        loaded.with_context(|| {
            format!("restoring the stream {name}; see that NATS has room, and empty it before trying again")
        })?;
    }
    let loaded = tables::load(&mut connection, &manifest.database, directory).await;
    loaded.context("restoring the tables; empty NATS before trying again")?;
    for schema in schemas() {
        schema.migrate(&environment).await?;
    }
    // Before the work queue is made again, so that no scheduler can take a run first.
    let mut cancelled = Vec::new();
    if open_runs == OpenRuns::Cancel {
        praxa_gateway::forgo_unattended_work(&environment).await?;
        let log = Context::new(config.clone(), environment.clone()).await?.open_log().await?;
        for key in log.unfinished_runs().await? {
            if family::cancel(&log, &key, RESTORE, "It was open in a backup, and may have gone on since.").await? {
                cancelled.push(key);
            }
        }
    }
    migrate(&config, &environment, Some(config.storage.replicas)).await.map(|()| cancelled)
}

fn read_manifest(directory: &Path) -> anyhow::Result<Manifest> {
    let manifest: Manifest =
        serde_json::from_slice(&fs::read(directory.join(MANIFEST)).context(MANIFEST)?).context(MANIFEST)?;
    for (name, expected) in &manifest.files {
        ensure!(checksum(&directory.join(name)).with_context(|| name.clone())? == *expected, "{name} has changed");
    }
    Ok(manifest)
}

fn checksum(path: &Path) -> std::io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&buffer[..count]),
        }
    }
}
