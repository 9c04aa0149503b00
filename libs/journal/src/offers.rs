//! Admitting a run through a scheduler, so that one append can also claim it and start its first model call.
//!
//! An offer is only a short cut. If no scheduler takes it, its maker appends the admission, and should both append,
//! the first wins as always.

use std::{sync::atomic::Ordering, time::Duration};

use async_nats::{HeaderMap, Request, RequestErrorKind, Subject, header::NATS_SEQUENCE};
use futures::{Stream, StreamExt};
use praxa_run::{Decision, Run, commit::Opened, events::Commit};
use prost::Message;
use tokio::time::Instant;

use crate::{
    Entry, Error, HolderInbox, Journal, RunLog,
    append::{MAX_INLINE_CONTENT_BYTES, PATIENCE, persist},
    now_ms,
    streams::{OFFERS, key_of, offer_subject, position_in},
};

/// What a scheduler that hangs can add to an admission.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// After a timeout no offers are made for this long, since NATS goes on sending some to a scheduler that hangs.
const REST_MS: i64 = 5000;

/// An admission that is not stored yet.
pub struct OfferedRun {
    /// The log as the admission alone would leave it.
    pub log: RunLog,
    /// The subject on which the run's wake is passed to whoever accepts.
    pub holder: String,
    admission: Opened,
    journal: Journal,
    reply: Subject,
}

impl Journal {
    /// Like [`append`](Self::append), for an admission. The commit that is stored may go on to start the run.
    pub async fn admit(&self, log: &mut RunLog, admission: Decision) -> Result<Entry, Error> {
        let (stored, commit) = log.log.seal(admission, rand::random());
        let nonce = commit.record.nonce.clone();
        let is_ours = |entry: &Entry| entry.commit.as_ref().is_ok_and(|commit| commit.record.nonce == nonce);
        let opening = match self.offer(log, &stored).await {
            Some(opening) => opening,
            None => match self.store(log, (stored, commit), None, PATIENCE).await {
                // A scheduler may have stored the offer, and its answer been late or lost.
                Err(Error::Conflict) => {
                    let later = self.read_after(&log.log.key, log.position).await?;
                    later.into_iter().find(is_ours).ok_or(Error::Conflict)?
                }
                appended => return appended,
            },
        };
        log.absorb(&opening);
        Ok(opening)
    }

    /// Each offer goes to one scheduler. Those that are too old are declined here.
    pub async fn offers(&self, inbox: &HolderInbox) -> Result<impl Stream<Item = OfferedRun>, Error> {
        let requests = self.client.queue_subscribe(OFFERS, "scheduler".to_owned()).await.map_err(Error::nats)?;
        Ok(requests.filter_map(move |request| async move {
            let (key, reply) = key_of(&request.subject).zip(request.reply)?;
            let entry = self.open(&key, 0, &request.payload).await.ok();
            let log = RunLog::of(key, entry.as_slice());
            let admission = entry.and_then(|entry| entry.commit.ok());
            match admission.filter(|_| log.run().is_some_and(is_fresh)) {
                Some(admission) => {
                    Some(OfferedRun { log, holder: inbox.new_holder(), admission, journal: self.clone(), reply })
                }
                None => {
                    self.answer_offer(reply, None).await;
                    None
                }
            }
        }))
    }

    /// The run's first commit, if a scheduler has stored it.
    async fn offer(&self, log: &RunLog, admission: &Commit) -> Option<Entry> {
        let is_resting = now_ms() < self.no_offers_until_ms.load(Ordering::Relaxed);
        if is_resting || log.position > 0 || admission.content.len() > MAX_INLINE_CONTENT_BYTES {
            return None;
        }
        self.check_connection().ok()?;
        let request = Request::new().payload(admission.encode_to_vec().into()).timeout(Some(ANSWER_TIMEOUT));
        let answer = self.client.send_request(offer_subject(&log.log.key), request).await;
        if answer.as_ref().is_err_and(|error| error.kind() == RequestErrorKind::TimedOut) {
            self.no_offers_until_ms.store(now_ms() + REST_MS, Ordering::Relaxed);
        }
        let answer = answer.ok()?;
        self.open(&log.log.key, position_in(&answer)?, &answer.payload).await.ok()
    }

    /// A lost answer costs its maker the timeout.
    async fn answer_offer(&self, reply: Subject, opening: Option<&Entry>) {
        let mut headers = HeaderMap::new();
        opening.inspect(|opening| headers.insert(NATS_SEQUENCE, opening.position.to_string()));
        let payload = opening.map(|opening| opening.stored.encode_to_vec()).unwrap_or_default();
        _ = self.client.publish_with_headers(reply, headers, payload.into()).await;
    }
}

/// Its maker is still waiting. And since the run's clock starts at its admission, under 1% of its time has gone.
fn is_fresh(run: &Run) -> bool {
    let age_ms = u64::try_from(now_ms() - run.created_at_ms).unwrap_or(0);
    Duration::from_millis(age_ms) < ANSWER_TIMEOUT && age_ms * 100 < run.limits().max_duration_ms
}

impl OfferedRun {
    /// Stores the admission, and in the same commit what was decided on it. Returns the log as that leaves it.
    ///
    /// It writes only while the run's caller could still be waiting. `patience` is for finding out whether it did.
    pub async fn accept(self, start: Option<Decision>, patience: Duration) -> Result<RunLog, Error> {
        let (journal, key) = (&self.journal, self.log.log.key);
        let sealed = praxa_run::commit::extended(self.admission, start, rand::random());
        let (mut log, record) = (RunLog::new(key.clone()), sealed.0.record.clone());
        let opening = journal.store(&mut log, sealed, Some(&self.holder), PATIENCE).await;
        journal.answer_offer(self.reply, opening.as_ref().ok()).await;
        if let Err(Error::Unavailable(_)) = opening {
            let entries = persist(Instant::now() + patience, || journal.read_after(&key, 0)).await?;
            if entries.first().is_some_and(|first| first.stored.record == record) {
                return Ok(RunLog::of(key, &entries[..1]));
            }
        }
        opening.map(|_| log)
    }

    pub async fn decline(self) {
        self.journal.answer_offer(self.reply, None).await;
    }
}
