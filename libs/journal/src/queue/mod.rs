//! The log as the schedulers' work queue.
//!
//! A commit that makes a run runnable is a wake. One worker holds it, under a lease, until the run parks or ends.

mod leases;
mod offers;
mod wakes;

use async_nats::jetstream::consumer::{AckPolicy, pull};
pub use leases::{HolderInbox, LEASE, Lease};
pub use offers::{Offer, Offers};
pub use wakes::{Wake, Wakes};

use crate::{Error, Log, NatsClient, nats::STREAM};

/// A scheduler's side of the queue. A gateway's is [`Offers`].
#[derive(Clone)]
pub struct Queue {
    log: Log,
}

impl Queue {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone() }
    }

    pub fn holder_inbox(&self) -> HolderInbox {
        HolderInbox::new(&self.log.client)
    }

    /// The position up to which every wake is acknowledged. The stream must keep what follows it.
    pub(crate) async fn answered_through(&self) -> Result<u64, Error> {
        let info = self.log.stream.consumer_info(leases::CONSUMER).await.map_err(Error::nats)?;
        metrics::gauge!("praxa_consumer_lag", "consumer" => leases::CONSUMER).set(info.num_pending as f64);
        metrics::gauge!("praxa_active_runs").set(info.num_ack_pending as f64);
        Ok(if info.num_pending == 0 && info.num_ack_pending == 0 { u64::MAX } else { info.ack_floor.stream_sequence })
    }
}

pub(crate) async fn provision(client: &NatsClient) -> Result<(), Error> {
    let config = pull::Config {
        durable_name: Some(leases::CONSUMER.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: LEASE,
        // Any limit here would be filled by one tenant's queue, and keep the others' wakes from being seen.
        max_ack_pending: -1,
        ..pull::Config::default()
    };
    client.jetstream.create_consumer_on_stream(config, STREAM).await.map(drop).map_err(Error::nats)
}
