//! Making and upgrading the schemas and the streams.

use std::{fmt, io, num::NonZeroU32, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use async_nats::{
    ConnectError, ConnectErrorKind, ConnectOptions,
    jetstream::{self, ErrorCode, context::GetStreamErrorKind, stream::Info},
};
use backon::{ConstantBuilder, Retryable};
use clap::ValueEnum;
use praxa_baton::buffer;
use praxa_config::Config;
use praxa_journal::NatsClient;
use praxa_service::{Environment, JOURNAL, Schema, connect_nats};
use serde_json::{Value, json};

use super::Service;
use crate::output::note;

const STARTING_UP: &str = "57P03";
const ROOM_ADVICE: &str =
    "NATS's max_file_store must cover twice storage.log_mebibytes, and telemetry.buffer_mebibytes";

#[derive(Debug)]
struct NoJetStream;

impl fmt::Display for NoJetStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("asking NATS for JetStream, in PRAXA_NATS_DOMAIN if that is set")
    }
}

/// In the order of migration. The gateway's is last, since it has views of the scheduler's.
pub fn schemas() -> impl Iterator<Item = Schema> {
    [JOURNAL].into_iter().chain(Service::value_variants().iter().rev().map(|service| service.schema()))
}

pub fn stream_names() -> impl Iterator<Item = &'static str> {
    praxa_journal::STREAMS.into_iter().chain([buffer::STREAM])
}

/// A wrong password or certificate is not waited for.
fn is_starting(error: &anyhow::Error) -> bool {
    let is_about_tls = |cause: &io::Error| cause.kind() == io::ErrorKind::InvalidData;
    match (error.downcast_ref::<sqlx::Error>(), error.downcast_ref::<ConnectError>().map(ConnectError::kind)) {
        _ if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_about_tls) => false,
        (Some(sqlx::Error::Io(_)), _) => true,
        (Some(sqlx::Error::Database(refusal)), _) => refusal.code().as_deref() == Some(STARTING_UP),
        (_, Some(kind)) => matches!(kind, ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut),
        _ => error.is::<NoJetStream>(),
    }
}

pub async fn wait_for_stores(environment: &Environment, seconds: usize) -> anyhow::Result<()> {
    let reach = || async {
        JOURNAL.connect_for_long(environment).await?;
        let nats = connect_nats(environment, ConnectOptions::new()).await?;
        account_limits(&nats).await.map(drop)
    };
    let mut told = String::new();
    let tell = |error: &anyhow::Error, _| {
        if std::mem::replace(&mut told, error.to_string()) != told {
            note(format_args!("Waiting up to {seconds} s for the stores. {error:#}"));
        }
    };
    let each_second = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(seconds);
    reach.retry(each_second).when(is_starting).notify(tell).await
}

/// What JetStream allows the account. Some have limits for each number of copies.
pub async fn account_limits(nats: &NatsClient) -> anyhow::Result<Vec<Value>> {
    // The client's own type for this answer does not fit every server's.
    let account: Value = nats.jetstream.request("INFO", &json!({})).await.context(NoJetStream)?;
    if let Some(refusal) = account["error"]["description"].as_str() {
        return Err(anyhow!("{refusal}").context(NoJetStream));
    }
    let tiers = account["tiers"].as_object().into_iter().flat_map(|tiers| tiers.values());
    Ok(tiers.chain([&account]).map(|tier| tier["limits"].clone()).collect())
}

/// The size of the store of files. A hosted account refuses a stream without one.
pub fn file_bytes(account: &[Value], Config { storage, .. }: &Config) -> Option<i64> {
    let is_required = account.iter().any(|limits| limits["max_bytes_required"] == true);
    storage.file_mebibytes.or(is_required.then_some(storage.log_mebibytes)).map(bytes)
}

pub fn bytes(mebibytes: NonZeroU32) -> i64 {
    i64::from(mebibytes.get()) << 20
}

pub async fn find_stream(nats: &NatsClient, name: &str) -> anyhow::Result<Option<Info>> {
    match nats.jetstream.get_stream(name).await {
        Ok(stream) => Ok(Some(stream.cached_info().clone())),
        Err(error) => match error.kind() {
            GetStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
            _ => Err(error).with_context(|| format!("reading the stream {name}")),
        },
    }
}

/// Refuses another application's streams. Returns the most copies that one of ours has.
pub async fn check_streams(nats: &NatsClient) -> anyhow::Result<usize> {
    let (mut copies, mut has_log) = (0, false);
    for name in stream_names() {
        let Some(Info { config, state, .. }) = find_stream(nats, name).await? else { continue };
        let is_ours = match name.starts_with("OBJ_") {
            // Every bucket of that name looks the same, and ours hold nothing before the log is made.
            true => has_log || state.messages == 0,
            false => {
                config.subjects == [format!("{}.>", name.to_lowercase())]
                    && config.discard == jetstream::stream::DiscardPolicy::New
            }
        };
        if !is_ours {
            bail!(
                "NATS has another application's stream {name}. Nothing was changed. Give Praxa a NATS account of its own"
            );
        }
        (copies, has_log) = (copies.max(config.num_replicas), has_log || name == praxa_journal::STREAM);
    }
    Ok(copies)
}

/// Streams lose copies only if `stream_replicas` says so.
pub async fn migrate(config: &Config, environment: &Environment, stream_replicas: Option<usize>) -> anyhow::Result<()> {
    // Held to the end, since two that made the same stream at once would trip over each other.
    let mut lock = JOURNAL.connect_for_long(environment).await?;
    sqlx::query("select pg_advisory_lock(hashtext('praxa migrate'))").execute(&mut lock).await?;
    let nats = connect_nats(environment, ConnectOptions::new()).await?;
    let copies = check_streams(&nats).await?;
    let replicas = stream_replicas.unwrap_or(copies.max(config.storage.replicas));
    for schema in schemas() {
        schema.migrate(environment).await?;
    }
    praxa_scheduler::prepare_vectors(config, environment).await?;

    let files = file_bytes(&account_limits(&nats).await?, config);
    let made = praxa_journal::provision(&nats, replicas, bytes(config.storage.log_mebibytes), files).await;
    made.context(format!("creating the run log; {ROOM_ADVICE}"))?;
    let made = buffer::provision(&nats.jetstream, replicas, bytes(config.telemetry.buffer_mebibytes)).await;
    made.map_err(anyhow::Error::from_boxed).context(format!("creating the telemetry stream; {ROOM_ADVICE}"))
}
