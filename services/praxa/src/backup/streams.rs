//! Streams, through JetStream's own snapshots, which keep every message's position.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use async_nats::Request;
use futures::StreamExt;
use praxa_journal::NatsClient;
use serde_json::{Value, json};

const CHUNK_BYTES: u64 = 128 << 10;
/// The answer to the last chunk comes only once the server has unpacked them all.
const PATIENCE: Duration = Duration::from_secs(600);
const NO_SUCH_STREAM: u64 = 10059;

/// Returns what [`load`] needs beside the file.
pub async fn save(nats: &NatsClient, name: &str, directory: &Path) -> anyhow::Result<Value> {
    let inbox = nats.new_inbox();
    let mut chunks = nats.subscribe(inbox.clone()).await?;
    let request = json!({"deliver_subject": inbox, "no_consumers": true, "chunk_size": CHUNK_BYTES});
    let answer = succeeded(ask(nats, nats.api_subject(format!("STREAM.SNAPSHOT.{name}")), request.to_string()).await?)?;
    let mut file = File::create(path(directory, name))?;
    loop {
        let chunk = tokio::time::timeout(PATIENCE, chunks.next()).await?.context("the connection closed")?;
        if chunk.payload.is_empty() {
            ensure!(chunk.status.is_none_or(|status| status.is_success()), "{}", chunk.description.unwrap_or_default());
            return Ok(json!({"config": answer["config"], "state": answer["state"]}));
        }
        file.write_all(&chunk.payload)?;
        if let Some(reply) = chunk.reply {
            nats.publish(reply, "".into()).await?;
        }
    }
}

/// Whether it is missing, or has never held a message.
pub async fn is_unused(nats: &NatsClient, name: &str) -> anyhow::Result<bool> {
    let answer = ask(nats, nats.api_subject(format!("STREAM.INFO.{name}")), "").await?;
    Ok(answer["error"]["err_code"] == NO_SUCH_STREAM || succeeded(answer)?["state"]["last_seq"] == 0)
}

/// Replaces an unused stream.
pub async fn load(
    nats: &NatsClient,
    name: &str,
    mut saved: Value,
    replicas: usize,
    directory: &Path,
) -> anyhow::Result<()> {
    ask(nats, nats.api_subject(format!("STREAM.DELETE.{name}")), "").await?;
    saved["config"]["num_replicas"] = replicas.into();
    let answer = succeeded(ask(nats, nats.api_subject(format!("STREAM.RESTORE.{name}")), saved.to_string()).await?)?;
    let subject = answer["deliver_subject"].as_str().context("NATS named no subject for the chunks")?;
    let mut file = File::open(path(directory, name))?;
    loop {
        let mut chunk = Vec::new();
        let is_last = (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0;
        succeeded(ask(nats, subject.to_owned(), chunk).await?)?;
        if is_last {
            return Ok(());
        }
    }
}

fn path(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{name}.tar.s2"))
}

async fn ask(nats: &NatsClient, subject: String, payload: impl Into<Vec<u8>>) -> anyhow::Result<Value> {
    let answer =
        nats.send_request(subject, Request::new().payload(payload.into().into()).timeout(Some(PATIENCE))).await?;
    if answer.payload.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(&answer.payload).with_context(|| String::from_utf8_lossy(&answer.payload).into_owned())
}

fn succeeded(answer: Value) -> anyhow::Result<Value> {
    ensure!(answer["error"].is_null(), "NATS: {}", answer["error"]["description"]);
    Ok(answer)
}
