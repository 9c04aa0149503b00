//! Taking wakes, and carrying forward those that are held for long.

use std::time::Duration;

use async_nats::{
    Client,
    jetstream::{
        consumer::{PullConsumer, pull},
        message::PublishMessage,
    },
};
use bytes::Bytes;
use futures::StreamExt;
use praxa_run::{RunKey, SealedCommit};
use prost::Message as _;
use tokio::sync::mpsc;

use super::{Lease, Queue, leases::CONSUMER};
use crate::{
    Error, History,
    nats::{HOLDER_HEADER, Message, WAKE_HEADER, check_connection, key_of},
    now_ms,
};

/// A wake that waits in a queue keeps no larger an opening than this.
const MAX_OPENING_BYTES: usize = 2048;
/// Commits that are not wakes are acknowledged this often, together, since each by itself would delay a run's next append.
const ACK_INTERVAL: Duration = Duration::from_millis(25);
const MAX_UNACKNOWLEDGED: usize = 8192;

pub struct Wakes {
    client: Client,
    messages: pull::Stream,
    skipped: mpsc::Sender<Lease>,
}

/// A run that needs a worker.
pub struct Wake {
    pub key: RunKey,
    /// Where the commit that woke it is, even if a bookmark has carried the wake forward since.
    pub position: u64,
    pub lease: Lease,
    /// Set if a scheduler stored the message, and may be driving the run already.
    pub holder: Option<String>,
    pub stored_at_ms: i64,
    /// It is the run's first commit, or a bookmark that may stand for that.
    pub may_be_opening: bool,
    is_first_delivery: bool,
    /// The run's first commit, if this is that and no worker has had it before.
    opening: Option<Bytes>,
}

impl Queue {
    pub async fn wakes(&self) -> Result<Wakes, Error> {
        check_connection(&self.log.client)?;
        let consumer: PullConsumer = self.log.stream.get_consumer(CONSUMER).await.map_err(Error::nats)?;
        // A short expiry, so that a paused replica's open request does not go on taking wakes.
        let pulls =
            consumer.stream().max_messages_per_batch(256).max_bytes_per_batch(16 << 20).expires(Duration::from_secs(2));
        let messages = pulls.heartbeat(Duration::from_millis(900)).messages().await.map_err(Error::nats)?;
        let (skipped, unacknowledged) = mpsc::channel(MAX_UNACKNOWLEDGED);
        tokio::spawn(acknowledge(unacknowledged));
        Ok(Wakes { client: Client::clone(&self.log.client), messages, skipped })
    }

    /// The woken run. One that was admitted a moment ago is not read: if it has gone on, the first append says so.
    pub async fn load_woken(&self, wake: &Wake) -> Result<History, Error> {
        if let Some(opening) = wake.opening.clone().filter(|_| now_ms() - wake.stored_at_ms < 1000) {
            let sealed = SealedCommit::decode(opening).unwrap_or_default();
            let history = History::of(wake.key.clone(), &self.log.fill(&wake.key, [(wake.position, sealed)]).await?);
            if history.run().is_some_and(|run| !self.log.is_late(run.created_at_ms, wake.stored_at_ms)) {
                return Ok(history);
            }
        }
        self.log.load_through(&wake.key, wake.position).await
    }

    /// Puts a bookmark in place of a held wake, so that the stream can be trimmed past it. The bookmark is a wake too,
    /// and is passed to `holder`.
    pub async fn carry(&self, key: &RunKey, wake_position: u64, holder: &str, lease: &Lease) -> Result<(), Error> {
        let last = self.log.last_message(key).await?.map_or(0, |last| last.position);
        let wake = PublishMessage::build().header(WAKE_HEADER, wake_position.to_string()).header(HOLDER_HEADER, holder);
        self.log.bookmark(key, last, wake).await?;
        lease.finish().await;
        Ok(())
    }
}

impl Wakes {
    /// After an error, ask the queue for a new `Wakes`.
    pub async fn next(&mut self) -> Result<Wake, Error> {
        loop {
            let delivery =
                self.messages.next().await.ok_or_else(|| Error::nats("the queue closed"))?.map_err(Error::nats)?;
            let Some(lease) = delivery.reply.clone().map(|reply| Lease::new(&self.client, reply)) else { continue };
            let is_wake = delivery.headers.as_ref().is_some_and(|headers| headers.get(WAKE_HEADER).is_some());
            let Some(key) = is_wake.then(|| key_of(&delivery.subject)).flatten() else {
                _ = self.skipped.send(lease).await;
                continue;
            };
            let info = delivery.info().map_err(Error::nats)?;
            let (message, is_first_delivery) = (Message::delivered(&delivery, &info), info.delivered == 1);
            let carried = message.header(WAKE_HEADER).filter(|_| message.is_marker()).and_then(|at| at.parse().ok());
            let (holder, is_opening) =
                (message.header(HOLDER_HEADER).map(str::to_owned), message.previous() == Some(0));
            let is_untouched = is_opening && is_first_delivery && holder.is_none();
            return Ok(Wake {
                key,
                position: carried.unwrap_or(message.position),
                lease,
                holder,
                stored_at_ms: message.stored_at_ms,
                may_be_opening: is_opening || carried.is_some(),
                is_first_delivery,
                opening: (is_untouched && message.payload.len() <= MAX_OPENING_BYTES)
                    .then(|| Bytes::copy_from_slice(&message.payload)),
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
