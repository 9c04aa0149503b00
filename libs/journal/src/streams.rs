//! The names and settings of what the journal keeps in NATS.

use async_nats::{
    Client, Message,
    header::NATS_SEQUENCE,
    jetstream::{
        self, object_store,
        stream::{Config, DiscardPolicy, Republish, StorageType},
    },
};
use praxa_run::RunKey;

use crate::Error;

pub const STREAM: &str = "RUNS";
pub(crate) const BUCKET: &str = "RUN_CONTENT";
pub(crate) const FILES_BUCKET: &str = "FILES";
pub(crate) const OFFERS: &str = "offers.>";

/// Where the run's message before this one is in the stream, so that a log can be read without a consumer.
pub(crate) const PREVIOUS_HEADER: &str = "Praxa-Previous";
pub(crate) const WAKE_HEADER: &str = "Praxa-Wake";
/// On an admission that a scheduler stored: where to pass its wake.
pub(crate) const HOLDER_HEADER: &str = "Praxa-Holder";
/// On the empty message that stands for a run whose content was erased.
pub(crate) const ERASED_HEADER: &str = "Praxa-Erased";
pub(crate) const TRACE_HEADER: &str = "traceparent";
/// The log before the object stores, so that a copy made in this order has every object that its commits name.
pub const STREAMS: [&str; 3] = [STREAM, "OBJ_RUN_CONTENT", "OBJ_FILES"];

pub(crate) fn subject(key: &RunKey) -> String {
    debug_assert!(key.tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
    format!("runs.{}.{}", key.tenant, key.run)
}

pub(crate) fn live_subject(key: &RunKey) -> String {
    format!("live.{}.{}", key.tenant, key.run)
}

pub(crate) fn offer_subject(key: &RunKey) -> String {
    format!("offers.{}.{}", key.tenant, key.run)
}

/// Where the commit is in the stream, for a copy that came over core NATS.
pub(crate) fn position_in(copy: &Message) -> Option<u64> {
    copy.headers.as_ref()?.get(NATS_SEQUENCE)?.as_str().parse().ok()
}

pub(crate) fn key_of(subject: &str) -> Option<RunKey> {
    let (tenant, run) = subject.split_once('.')?.1.split_once('.')?;
    Some(RunKey::new(tenant, run.parse().ok()?))
}

/// A stream on disk that refuses new messages when it is full, and never drops old ones by itself.
fn stream_config(name: &str, subjects: &str, replicas: usize, max_bytes: i64) -> Config {
    Config {
        name: name.to_owned(),
        subjects: vec![subjects.to_owned()],
        storage: StorageType::File,
        discard: DiscardPolicy::New,
        num_replicas: replicas,
        max_bytes,
        ..Config::default()
    }
}

/// Creates or updates the stream, its work queue and its object stores. Safe to repeat.
pub async fn provision(client: &Client, replicas: usize, max_bytes: i64) -> Result<(), Error> {
    let jetstream = jetstream::new(client.clone());
    let republish = Republish { source: "runs.>".to_owned(), destination: "live.>".to_owned(), headers_only: false };
    let config = Config { republish: Some(republish), ..stream_config(STREAM, "runs.>", replicas, max_bytes) };
    jetstream.create_or_update_stream(config).await.map_err(Error::nats)?;
    jetstream.create_consumer_on_stream(crate::wakes::consumer_config(), STREAM).await.map_err(Error::nats)?;
    // Files are limited for each tenant, by the gateway.
    for (name, max_bytes) in [(BUCKET, max_bytes), (FILES_BUCKET, -1)] {
        if jetstream.get_object_store(name).await.is_err() {
            let bucket = object_store::Config { bucket: name.to_owned(), num_replicas: replicas, ..Default::default() };
            jetstream.create_object_store(bucket).await.map_err(Error::nats)?;
        }
        let chunks = jetstream.get_stream(format!("OBJ_{name}")).await.map_err(Error::nats)?;
        let config = Config { max_bytes, num_replicas: replicas, ..chunks.cached_info().config.clone() };
        jetstream.update_stream(config).await.map_err(Error::nats)?;
    }
    Ok(())
}
