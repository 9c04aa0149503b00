//! Holding a wake, and passing one to the scheduler that is already driving its run.
//!
//! A wake that a scheduler stored itself can be delivered to any other. That one asks before it takes over.

use std::time::Duration;

use async_nats::{Client, Request, Subject};
use futures::{Stream, StreamExt};

use crate::Error;

pub(super) const CONSUMER: &str = "scheduler";
/// A wake that is not renewed for this long goes to another worker.
pub const LEASE: Duration = Duration::from_secs(7);
const PASS_TIMEOUT: Duration = Duration::from_secs(2);
const TAKEN: &[u8] = b"taken";

/// One delivery of a wake. Whoever renews it holds the run.
#[derive(Clone)]
pub struct Lease {
    client: Client,
    reply: Subject,
}

/// Where one scheduler is passed wakes.
pub struct HolderInbox {
    client: Client,
    inbox: String,
}

impl HolderInbox {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.clone(), inbox: client.new_inbox() }
    }

    /// The subject on which this scheduler is passed one run's wake. The number tells its runs apart.
    pub fn holder(&self, number: u64) -> String {
        format!("{}.{number:x}", self.inbox)
    }

    /// Listens from now on. Polling the stream gives `take` each passed lease with its holder, and answers as that does.
    pub async fn listen(&self, take: impl Fn(&str, Lease) -> bool) -> Result<impl Stream<Item = ()>, Error> {
        let passes = self.client.subscribe(format!("{}.*", self.inbox)).await.map_err(Error::nats)?;
        Ok(passes.then(move |pass| {
            let lease = Subject::from_utf8(pass.payload).map(|reply| Lease::new(&self.client, reply));
            let answer = if lease.is_ok_and(|lease| take(&pass.subject, lease)) { TAKEN } else { b"" };
            async move {
                if let Some(reply) = pass.reply {
                    _ = self.client.publish(reply, answer.into()).await;
                }
            }
        }))
    }
}

impl Lease {
    pub(super) fn new(client: &Client, reply: Subject) -> Self {
        Self { client: client.clone(), reply }
    }

    /// Where the delivered message is in the stream. The reply subject has it, after the consumer and a count.
    pub fn position(&self) -> u64 {
        let token = self.reply.split('.').skip_while(|token| *token != CONSUMER).nth(2);
        token.and_then(|token| token.parse().ok()).unwrap_or(u64::MAX)
    }

    /// Whether the holder is still driving the run, and has the lease now. `None` if it does not answer.
    pub(super) async fn pass_to(&self, holder: &str) -> Option<bool> {
        let request = Request::new().payload(self.reply.to_string().into()).timeout(Some(PASS_TIMEOUT));
        self.client.send_request(holder.to_owned(), request).await.ok().map(|answer| answer.payload == TAKEN)
    }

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
