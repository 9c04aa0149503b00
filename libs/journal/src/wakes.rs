//! The log as the schedulers' work queue.

use std::time::Duration;

use async_nats::{
    Client, Subject,
    jetstream::consumer::{AckPolicy, PullConsumer, pull},
};
use futures::StreamExt;
use praxa_run::RunKey;

use crate::{
    Error, Journal,
    streams::{WAKE_HEADER, key_of},
};

/// A wake that is not renewed for this long goes to another worker.
pub const LEASE: Duration = Duration::from_secs(7);
const CONSUMER: &str = "scheduler";
/// A wake that waits in a queue keeps no larger an opening than this.
const MAX_OPENING_BYTES: usize = 2048;

pub(crate) fn consumer_config() -> pull::Config {
    pull::Config {
        durable_name: Some(CONSUMER.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: LEASE,
        // Any limit here would be filled by one tenant's queue, and keep the others' wakes from being seen.
        max_ack_pending: -1,

        ..pull::Config::default()
    }
}

pub struct Wakes {
    client: Client,
    messages: pull::Stream,
}

/// A run that needs a worker. Whoever holds this holds the run.
#[derive(Clone)]
pub struct Wake {
    pub key: RunKey,
    pub position: u64,
    pub(crate) stored_at_ms: i64,
    /// The run's first commit, if this is that and no worker has had it before.
    opening: Option<bytes::Bytes>,
    client: Client,
    reply: Subject,
}

impl Journal {
    pub async fn wakes(&self) -> Result<Wakes, Error> {
        self.check_connection()?;
        let consumer: PullConsumer = self.stream.get_consumer(CONSUMER).await.map_err(Error::nats)?;
        // A short expiry, so that a paused replica's open request does not go on taking wakes.
        let pulls =
            consumer.stream().max_messages_per_batch(256).max_bytes_per_batch(16 << 20).expires(Duration::from_secs(2));
        let messages = pulls.heartbeat(Duration::from_millis(900)).messages().await.map_err(Error::nats)?;
        Ok(Wakes { client: self.client.clone(), messages })
    }

    /// The woken run's log. That of a run admitted a moment ago is not read: if it has grown, the first append says so.
    pub async fn load_woken(&self, wake: &Wake) -> Result<crate::RunLog, Error> {
        let Some(opening) = wake.opening.as_ref().filter(|_| crate::now_ms() - wake.stored_at_ms < 1000) else {
            return self.load_through(&wake.key, wake.position).await;
        };
        Ok(crate::RunLog::of(wake.key.clone(), &[self.open(&wake.key, wake.position, opening).await?]))
    }

    /// The position up to which every wake is acknowledged. A child's last wake outlives the child, until its parent is told.
    pub(crate) async fn wakes_answered(&self) -> Result<u64, Error> {
        let info = self.stream.consumer_info(CONSUMER).await.map_err(Error::nats)?;
        metrics::gauge!("praxa_consumer_lag", "consumer" => CONSUMER).set(info.num_pending as f64);
        metrics::gauge!("praxa_active_runs").set(info.num_ack_pending as f64);
        Ok(if info.num_pending == 0 && info.num_ack_pending == 0 { u64::MAX } else { info.ack_floor.stream_sequence })
    }
}

impl Wakes {
    /// After an error, ask the journal for a new `Wakes`.
    pub async fn next(&mut self) -> Result<Wake, Error> {
        loop {
            let message =
                self.messages.next().await.ok_or_else(|| Error::nats("the queue closed"))?.map_err(Error::nats)?;
            let is_wake = message.headers.as_ref().is_some_and(|headers| headers.get(WAKE_HEADER).is_some());
            match (key_of(&message.subject).filter(|_| is_wake), message.reply.clone()) {
                (Some(key), Some(reply)) => {
                    let info = message.info().map_err(Error::nats)?;
                    let stored_at_ms = (info.published.unix_timestamp_nanos() / 1_000_000) as i64;
                    let is_first = info.delivered == 1
                        && message.headers.as_ref().and_then(crate::read::previous_position) == Some(0);
                    let opening = (is_first && message.payload.len() <= MAX_OPENING_BYTES)
                        .then(|| bytes::Bytes::copy_from_slice(&message.payload));
                    return Ok(Wake {
                        key,
                        opening,
                        position: info.stream_sequence,
                        stored_at_ms,
                        client: self.client.clone(),
                        reply,
                    });
                }
                _ => message.ack().await.map_err(Error::nats)?,
            }
        }
    }
}

impl Wake {
    pub async fn renew(&self) {
        self.answer("+WPI").await;
    }

    /// The run has parked or ended.
    pub async fn finish(&self) {
        self.answer("+ACK").await;
    }

    /// Hands the run to another worker now.
    pub async fn give_back(&self) {
        self.answer("-NAK").await;
    }

    /// A lost answer costs a redelivery, which every worker is ready for.
    async fn answer(&self, verb: &'static str) {
        if let Err(error) = self.client.publish(self.reply.clone(), verb.into()).await {
            tracing::debug!(%error, "a wake could not be answered");
        }
    }
}
