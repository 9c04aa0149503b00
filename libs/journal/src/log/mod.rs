//! Reading a run, and appending to it.
//!
//! A run is one subject of the stream, and a message is one commit. The stream keeps only the latest messages, so a
//! read goes on into the archive when it finds one missing.

mod append;
mod archive;
mod bookmark;
mod entry;
mod follow;
mod history;
mod openings;
mod read;
mod replay;
mod text;
mod turns;
mod usage;

use std::{sync::Arc, time::Duration};

pub(crate) use append::{MAX_INLINE_CONTENT_BYTES, PATIENCE};
pub(crate) use archive::decode_part;
use async_nats::jetstream::stream::Stream;
pub(crate) use bookmark::unreadable_to_format_1;
pub use entry::{Entry, Tail};
pub use follow::{Follower, Notice};
pub use history::History;
pub use replay::Replayed;
pub use text::{Hurry, Listener};
pub use usage::Usage;

use crate::{
    Error,
    nats::{CONTENT_BUCKET, NatsClient, Objects, STREAM},
};

/// Every run's commits. Once [`append`](Self::append) returns, the commit is stored and no other took its place.
#[derive(Clone)]
pub struct Log {
    pub(crate) client: NatsClient,
    pub(crate) stream: Arc<Stream<()>>,
    /// Content that is too large for a message.
    pub(crate) objects: Objects,
    /// Its search path is the schema `journal`.
    pub(crate) database: sqlx::PgPool,
    /// How long every message stays in the stream, at least.
    pub(crate) keep: Duration,
    is_clustered: bool,
    turns: Arc<turns::Turns>,
}

impl Log {
    pub async fn new(
        client: &NatsClient,
        database: sqlx::PgPool,
        config: &praxa_config::Config,
    ) -> Result<Self, Error> {
        let objects = Objects::new(client, CONTENT_BUCKET).await?;
        let is_clustered = config.storage.replicas > 1 || client.server_info().cluster.is_some();
        // A single copy syncs each append by itself. A cluster shares one sync among all that are in flight.
        let appends = config.limits.appends_per_tenant.map_or(if is_clustered { 32 } else { 2 }, u32::from);
        Ok(Self {
            stream: Arc::new(client.jetstream.get_stream_no_info(STREAM).await.map_err(Error::nats)?),
            objects,
            client: client.clone(),
            database,
            keep: config.storage.keep_in_log_seconds.0,
            is_clustered,
            turns: Arc::new(turns::Turns::new(appends)),
        })
    }
}
