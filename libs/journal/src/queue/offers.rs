//! Admitting a run through a scheduler, so that one append can also claim it and start its first model call.
//!
//! An offer is only a short cut. If no scheduler takes it, its maker appends the admission, and should both append,
//! the first wins as always.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use async_nats::{HeaderMap, Request, RequestErrorKind, Subject, header::NATS_SEQUENCE};
use futures::{Stream, StreamExt};
use praxa_run::{Commit, Decision, Run, RunKey, SealedCommit};
use prost::Message as _;
use tokio::time::Instant;

use super::{HolderInbox, Queue};
use crate::{
    Entry, Error, History, Log,
    error::persist,
    log::{MAX_INLINE_CONTENT_BYTES, PATIENCE},
    nats::{Message, check_connection, key_of, offer_subject},
    now_ms,
};

/// What a scheduler that hangs can add to an admission.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// After a timeout no offers are made for this long, since NATS goes on sending some to a scheduler that hangs.
const REST_MS: i64 = 5000;

/// The side that makes offers.
pub struct Offers {
    log: Log,
    resting_until_ms: AtomicI64,
}

/// An admission that is not stored yet, as a scheduler is given it.
pub struct Offer {
    /// The run as the admission alone would leave it.
    pub history: History,
    /// The subject on which the run's wake is passed to whoever accepts.
    pub holder: String,
    admission: Commit,
    log: Log,
    reply: Subject,
}

impl Offers {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone(), resting_until_ms: AtomicI64::new(0) }
    }

    /// Like [`Log::append`], for an admission. The commit that is stored may go on to start the run.
    pub async fn admit(&self, history: &mut History, admission: Decision) -> Result<Entry, Error> {
        let (sealed, commit) = history.chain.seal(admission, rand::random());
        let nonce = commit.record.nonce.clone();
        let opening = match self.offer(history, &sealed).await {
            Some(opening) => opening,
            None => match self.log.store(history, (sealed, commit), None, PATIENCE).await {
                // A scheduler may have stored the offer, and its answer been late or lost.
                Err(Error::Conflict) => {
                    let later = self.log.read_after(history.key(), history.position).await?.entries;
                    later.into_iter().find(|entry| entry.commit.record.nonce == nonce).ok_or(Error::Conflict)?
                }
                appended => return appended,
            },
        };
        history.absorb_entry(&opening);
        Ok(opening)
    }

    /// The run's first commit, if a scheduler has stored it.
    async fn offer(&self, history: &History, admission: &SealedCommit) -> Option<Entry> {
        let is_resting = now_ms() < self.resting_until_ms.load(Ordering::Relaxed);
        if is_resting || history.position > 0 || admission.content.len() > MAX_INLINE_CONTENT_BYTES {
            return None;
        }
        check_connection(&self.log.client).ok()?;
        let request = Request::new().payload(admission.encode_to_vec().into()).timeout(Some(ANSWER_TIMEOUT));
        let answer = self.log.client.send_request(offer_subject(history.key()), request).await;
        if answer.as_ref().is_err_and(|error| error.kind() == RequestErrorKind::TimedOut) {
            self.resting_until_ms.store(now_ms() + REST_MS, Ordering::Relaxed);
        }
        self.log.open(history.key(), &[Message::copied(answer.ok()?)?]).await.ok()?.entries.pop()
    }
}

impl Queue {
    /// Each offer goes to one scheduler. Those that are too old are declined here.
    pub async fn offers(&self, inbox: &HolderInbox) -> Result<impl Stream<Item = Offer>, Error> {
        let log = &self.log;
        let requests = log.client.queue_subscribe("offers.>", "scheduler".to_owned()).await.map_err(Error::nats)?;
        Ok(requests.filter_map(move |request| async move {
            let (key, reply) = key_of(&request.subject).zip(request.reply.clone())?;
            let mut offered = log.open(&key, &[Message::at(0, request)]).await.unwrap_or_default();
            let history = History::of(key, &offered);
            let Some(entry) = offered.entries.pop().filter(|_| history.run().is_some_and(is_fresh)) else {
                answer(log, reply, None).await;
                return None;
            };
            Some(Offer {
                history,
                holder: inbox.holder(rand::random()),
                admission: entry.commit,
                log: log.clone(),
                reply,
            })
        }))
    }
}

/// A lost answer costs its maker the timeout.
async fn answer(log: &Log, reply: Subject, opening: Option<&Entry>) {
    let mut headers = HeaderMap::new();
    opening.inspect(|opening| headers.insert(NATS_SEQUENCE, opening.position.to_string()));
    let payload = opening.map(|opening| opening.sealed.encode_to_vec()).unwrap_or_default();
    _ = log.client.publish_with_headers(reply, headers, payload.into()).await;
}

/// Its maker is still waiting. And since the run's clock starts at its admission, under 1% of its time has gone.
fn is_fresh(run: &Run) -> bool {
    let age_ms = u64::try_from(now_ms() - run.created_at_ms).unwrap_or(0);
    Duration::from_millis(age_ms) < ANSWER_TIMEOUT && age_ms * 100 < run.limits().max_duration_ms
}

impl Offer {
    pub fn key(&self) -> &RunKey {
        self.history.key()
    }

    /// Stores the admission, and in the same commit what was decided on it. Returns the run as that leaves it.
    ///
    /// It writes only while the run's caller could still be waiting. `patience` is for finding out whether it did.
    pub async fn accept(self, start: Option<Decision>, patience: Duration) -> Result<History, Error> {
        let (log, key) = (&self.log, self.history.chain.key);
        let (sealed, commit) = praxa_run::commit::extended(self.admission, start, rand::random());
        let (mut history, record) = (History::new(key.clone()), sealed.record.clone());
        let opening = log.store(&mut history, (sealed, commit), Some(&self.holder), PATIENCE).await;
        answer(log, self.reply, opening.as_ref().ok()).await;
        if let Err(Error::Unavailable(_)) = opening {
            let stored = persist(Instant::now() + patience, || log.read_after(&key, 0)).await?;
            if let Some(ours) = stored.entries.first().filter(|first| first.sealed.record == record) {
                history.absorb_entry(ours);
                return Ok(history);
            }
        }
        opening.map(|_| history)
    }

    pub async fn decline(self) {
        answer(&self.log, self.reply, None).await;
    }
}
