//! The log as the schedulers' work queue.

use std::time::Duration;

use async_nats::{
    Client,
    jetstream::consumer::{AckPolicy, PullConsumer, pull},
};
use futures::StreamExt;
use praxa_run::RunKey;
use tokio::sync::mpsc;

use crate::{
    Error, Journal, LEASE, Lease,
    streams::{HOLDER_HEADER, WAKE_HEADER, key_of},
};

const CONSUMER: &str = "scheduler";
/// A wake that waits in a queue keeps no larger an opening than this.
const MAX_OPENING_BYTES: usize = 2048;
/// Commits that are not wakes are acknowledged this often, together, since each by itself would delay a run's next append.
const ACK_INTERVAL: Duration = Duration::from_millis(25);
const MAX_UNACKNOWLEDGED: usize = 8192;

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
    skipped: mpsc::Sender<Lease>,
}

/// A run that needs a worker.
pub struct Wake {
    pub key: RunKey,
    pub position: u64,
    pub lease: Lease,
    /// Set if a scheduler stored the commit, and may be driving the run already.
    pub holder: Option<String>,
    pub stored_at_ms: i64,
    /// It is the run's first commit.
    pub is_opening: bool,
    is_first_delivery: bool,
    /// The run's first commit, if this is that and no worker has had it before.
    opening: Option<bytes::Bytes>,
}

impl Journal {
    pub async fn wakes(&self) -> Result<Wakes, Error> {
        self.check_connection()?;
        let consumer: PullConsumer = self.stream.get_consumer(CONSUMER).await.map_err(Error::nats)?;
        // A short expiry, so that a paused replica's open request does not go on taking wakes.
        let pulls =
            consumer.stream().max_messages_per_batch(256).max_bytes_per_batch(16 << 20).expires(Duration::from_secs(2));
        let messages = pulls.heartbeat(Duration::from_millis(900)).messages().await.map_err(Error::nats)?;
        let (skipped, unacknowledged) = mpsc::channel(MAX_UNACKNOWLEDGED);
        tokio::spawn(acknowledge(unacknowledged));
        Ok(Wakes { client: self.client.clone(), messages, skipped })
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
            let Some(reply) = message.reply.clone() else { continue };
            let lease = Lease { client: self.client.clone(), reply };
            let headers = message.headers.as_ref().filter(|headers| headers.get(WAKE_HEADER).is_some());
            let Some((headers, key)) = headers.and_then(|headers| Some((headers, key_of(&message.subject)?))) else {
                _ = self.skipped.send(lease).await;
                continue;
            };
            let info = message.info().map_err(Error::nats)?;
            let holder = headers.get(HOLDER_HEADER).map(ToString::to_string);
            let is_opening = crate::read::previous_position(headers) == Some(0);
            let is_first_delivery = info.delivered == 1;
            let is_untouched = is_opening && is_first_delivery && holder.is_none();
            return Ok(Wake {
                key,
                position: info.stream_sequence,
                lease,
                holder,
                stored_at_ms: (info.published.unix_timestamp_nanos() / 1_000_000) as i64,
                is_opening,
                is_first_delivery,
                opening: (is_untouched && message.payload.len() <= MAX_OPENING_BYTES)
                    .then(|| bytes::Bytes::copy_from_slice(&message.payload)),
            });
        }
    }
}

impl Wake {
    /// Passes the lease to the holder, and says whether to leave the run to it. A silent one has until the wake is
    /// delivered again, like any other worker.
    pub async fn is_left_to(&self, holder: &str) -> bool {
        self.lease.pass_to(holder).await.unwrap_or(self.is_first_delivery)
    }
}

async fn acknowledge(mut skipped: mpsc::Receiver<Lease>) {
    let mut batch = Vec::new();
    while skipped.recv_many(&mut batch, MAX_UNACKNOWLEDGED).await > 0 {
        for lease in batch.drain(..) {
            lease.finish().await;
        }
        tokio::time::sleep(ACK_INTERVAL).await;
    }
}
