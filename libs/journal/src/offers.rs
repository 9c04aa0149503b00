//! Admitting a run through a scheduler, so that one append can also claim it and start its first model call.
//!
//! An offer is only a short cut. If no scheduler takes it, its maker appends the admission, and should both append,
//! the first wins as always.

use std::time::Duration;

use async_nats::{HeaderMap, Request, Subject, header::NATS_SEQUENCE};
use futures::{Stream, StreamExt};
use praxa_run::{Decision, commit::Opened, events::Commit};
use prost::Message;

use crate::{
    Entry, Error, Holder, Journal, RunLog,
    append::{MAX_INLINE_CONTENT_BYTES, PATIENCE},
    now_ms,
    streams::{OFFERS, key_of, offer_subject, position_in},
};

/// What a scheduler that hangs can add to an admission.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// The run's clock starts at the time of its admission, so an older offer would cost the run too much of it.
const MAX_AGE_MS: i64 = 250;

/// An admission that is not stored yet.
pub struct Offer {
    /// The log as the admission alone would leave it.
    pub log: RunLog,
    /// The name under which the run's wake is passed to whoever accepts.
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
    pub async fn offers(&self, holder: &Holder) -> Result<impl Stream<Item = Offer>, Error> {
        let requests = self.client.queue_subscribe(OFFERS, "scheduler".to_owned()).await.map_err(Error::nats)?;
        Ok(requests.filter_map(move |request| async move {
            let (key, reply) = key_of(&request.subject).zip(request.reply)?;
            let entry = self.open(&key, 0, &request.payload).await.ok();
            let log = RunLog::of(key, entry.as_slice());
            let admission = entry.and_then(|entry| entry.commit.ok());
            match admission.filter(|commit| log.run().is_some() && now_ms() - commit.record.at_ms <= MAX_AGE_MS) {
                Some(admission) => {
                    Some(Offer { log, holder: holder.new_name(), admission, journal: self.clone(), reply })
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
        if log.position > 0 || admission.content.len() > MAX_INLINE_CONTENT_BYTES {
            return None;
        }
        self.check_connection().ok()?;
        let request = Request::new().payload(admission.encode_to_vec().into()).timeout(Some(ANSWER_TIMEOUT));
        let answer = self.client.send_request(offer_subject(&log.log.key), request).await.ok()?;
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

impl Offer {
    /// Stores the admission, and in the same commit what was decided on it. Returns the log as that leaves it.
    pub async fn accept(self, start: Option<Decision>) -> Result<RunLog, Error> {
        let mut log = RunLog::new(self.log.log.key);
        let sealed = praxa_run::commit::extended(self.admission, start, rand::random());
        let opening = self.journal.store(&mut log, sealed, Some(&self.holder), PATIENCE).await;
        self.journal.answer_offer(self.reply, opening.as_ref().ok()).await;
        opening.map(|_| log)
    }

    pub async fn decline(self) {
        self.journal.answer_offer(self.reply, None).await;
    }
}
