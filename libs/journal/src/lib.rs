//! Runs' logs on JetStream. A run is one subject, and a message is one commit.
//!
//! Once [`Journal::append`] returns, the commit is stored and no other writer's took its place.

mod append;
pub mod archive;
mod family;
mod files;
mod follow;
mod leases;
mod objects;
mod offers;
mod orphans;
mod purge;
mod read;
mod streams;
mod trim;
mod turns;
mod wakes;

use std::{
    sync::{Arc, atomic::AtomicI64},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_nats::{
    Client,
    connection::State,
    jetstream::{
        self,
        stream::{self, Stream},
    },
};
pub use follow::{Follower, Notice};
pub use leases::{HolderInbox, LEASE, Lease};
use objects::Objects;
pub use offers::OfferedRun;
use praxa_run::{Log, Run, RunKey};
pub use read::{Entry, Fact, Stored};
pub use streams::{STREAM, STREAMS, provision};
pub use trim::{Opening, TRIM_LOCK, Trimmer};
pub use wakes::{Wake, Wakes};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another writer appended first")]
    Conflict,
    /// After an append, this means that the commit may or may not be stored.
    #[error("{0}")]
    Unavailable(String),
    #[error("the run was written by a newer release")]
    TooNew,
}

impl Error {
    fn nats(error: impl ToString) -> Self {
        Self::Unavailable(format!("NATS: {}", error.to_string()))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(format!("PostgreSQL: {error}"))
    }
}

#[derive(Clone)]
pub struct Journal {
    client: Client,
    jetstream: jetstream::Context,
    stream: Arc<Stream<()>>,
    objects: Objects,
    files: Objects,
    /// Its search path is the schema `journal`.
    database: sqlx::PgPool,
    /// How long every message stays in the stream, at least.
    keep: Duration,
    turns: Arc<turns::Turns>,
    no_offers_until_ms: Arc<AtomicI64>,
}

/// A run's log, as far as it has been read.
#[derive(Clone, Debug)]
pub struct RunLog {
    pub log: Log,
    /// Where its last message is in the stream; 0 if it has none.
    pub position: u64,
    pub last_wake_position: u64,
    pub is_erased: bool,
}

impl Journal {
    pub async fn new(client: Client, database: sqlx::PgPool, config: &praxa_config::Config) -> Result<Self, Error> {
        let jetstream = jetstream::new(client.clone());
        let stream = Arc::new(jetstream.get_stream_no_info(STREAM).await.map_err(Error::nats)?);
        let objects = Objects::new(jetstream.clone(), streams::BUCKET).await?;
        let files = Objects::new(jetstream.clone(), streams::FILES_BUCKET).await?;
        let turns = Arc::new(turns::Turns::new(config.limits.appends_per_tenant.get()));
        Ok(Self {
            client,
            jetstream,
            stream,
            objects,
            files,
            database,
            keep: config.storage.keep_in_log_seconds.0,
            turns,
            no_offers_until_ms: Arc::default(),
        })
    }

    /// The share of its size limit that the stream uses, or the object store if that is more.
    pub async fn fullness(&self) -> Result<f64, Error> {
        Ok(self.measure().await?.1)
    }

    async fn measure(&self) -> Result<(stream::State, f64), Error> {
        self.check_connection()?;
        let (commits, content) =
            tokio::try_join!(self.stream.get_info(), self.objects.stream().get_info()).map_err(Error::nats)?;
        let share = |info: &stream::Info| info.state.bytes as f64 / info.config.max_bytes.max(1) as f64;
        let fullness = share(&commits).max(share(&content));
        Ok((commits.state, fullness))
    }

    /// Without this, a request would wait out its timeout in the client's buffer.
    fn check_connection(&self) -> Result<(), Error> {
        (self.client.connection_state() == State::Connected).then_some(()).ok_or_else(|| Error::nats("not connected"))
    }
}

impl RunLog {
    pub fn new(key: RunKey) -> Self {
        Self { log: Log::new(key), position: 0, last_wake_position: 0, is_erased: false }
    }

    pub fn of(key: RunKey, entries: &[Entry]) -> Self {
        let mut log = Self::new(key);
        entries.iter().for_each(|entry| log.absorb(entry));
        log
    }

    pub fn run(&self) -> Option<&Run> {
        self.log.run.as_ref()
    }

    pub fn absorb(&mut self, entry: &Entry) {
        self.position = entry.position;
        self.is_erased |= entry.is_erased();
        if entry.lacks_detached_content() {
            self.log.note_damage("a commit's content is lost");
        }
        match &entry.commit {
            Ok(commit) if self.log.extend(commit) && commit.is_wake() => self.last_wake_position = entry.position,
            Ok(_) => {}
            Err(damage) => self.log.note_damage(damage),
        }
    }
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
