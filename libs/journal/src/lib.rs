//! Where runs are stored. Each part uses only those above it in this list.
//!
//! - `nats`: the names of what is kept in NATS, and its object store.
//! - [`troubles`]: what a store refuses, for the health check.
//! - [`Log`]: reading a run, and appending to it. Recent commits are in the stream, and the archive has the rest.
//! - [`queue`]: handing runs to workers.
//! - [`retention`]: copying the stream to the archive, trimming it, and erasing content.
//! - [`Files`]: the bytes of tenants' files.

mod error;
mod files;
mod log;
mod nats;
pub mod queue;
pub mod retention;
pub mod troubles;

use std::time::{SystemTime, UNIX_EPOCH};

pub use error::Error;
pub use files::Files;
pub use log::{Entry, Follower, History, Hurry, Listener, Log, Notice, Replayed, Tail, Usage};
pub use nats::{CONTENT_STREAM, Message, NatsClient, STREAM, STREAMS, check_connection, last_position};

/// Creates or updates the stream, its work queue and its object stores. Safe to repeat.
pub async fn provision(
    client: &NatsClient,
    replicas: usize,
    max_bytes: i64,
    file_bytes: Option<i64>,
) -> Result<(), Error> {
    nats::provision(client, replicas, max_bytes, file_bytes).await?;
    queue::provision(client).await
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
