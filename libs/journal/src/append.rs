//! Conditional appends. They alone order a run's writers.

use std::time::Duration;

use async_nats::jetstream::{context::PublishErrorKind, message::PublishMessage};

use praxa_run::{
    Decision,
    commit::Opened,
    events::{Commit, event::Kind},
};
use prost::Message;
use tokio::time::{Instant, sleep};

use crate::{
    Entry, Error, Journal, RunLog,
    objects::content_name,
    streams::{HOLDER_HEADER, PREVIOUS_HEADER, TRACE_HEADER, WAKE_HEADER, subject},
};

pub(crate) const MAX_INLINE_CONTENT_BYTES: usize = 64 * 1024;
/// How long a caller who is waiting for an answer is kept while NATS is in doubt.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);
/// A run that streams appends some twenty times a second, so losing this many races in a row is not chance.
const MAX_RACES: u32 = 100;

impl Journal {
    /// Stores the decision if nothing was appended since `log` was read, and folds it into `log`.
    pub async fn append(&self, log: &mut RunLog, decision: Decision) -> Result<Entry, Error> {
        self.append_within(log, decision, PATIENCE).await
    }

    /// Like [`append`](Self::append), for a writer who holds a result that would be costly to lose.
    pub async fn append_within(
        &self,
        log: &mut RunLog,
        decision: Decision,
        patience: Duration,
    ) -> Result<Entry, Error> {
        let sealed = log.log.seal(decision, rand::random());
        self.store(log, sealed, None, patience).await
    }

    pub(crate) async fn store(
        &self,
        log: &mut RunLog,
        (mut stored, commit): (Commit, Opened),
        holder: Option<&str>,
        patience: Duration,
    ) -> Result<Entry, Error> {
        let deadline = Instant::now() + patience;
        let object = (stored.content.len() > MAX_INLINE_CONTENT_BYTES)
            .then(|| (content_name(&log.log.key, &commit.record.content_hash), std::mem::take(&mut stored.content)));
        if let Some((name, content)) = &object {
            stored.content_is_detached = true;
            persist(deadline, || self.objects.put(name, content)).await?;
        }

        let admitted = commit
            .events()
            .find_map(|(_, event)| if let Kind::Admitted(terms) = event { Some(&**terms) } else { None });
        // Readers stop at the admission, and never miss a fence before it.
        let previous = if admitted.is_some() { 0 } else { log.position };
        let mut message = PublishMessage::build()
            .payload(stored.encode_to_vec().into())
            .expected_last_subject_sequence(log.position)
            .header(PREVIOUS_HEADER, previous.to_string());
        if commit.is_wake() {
            message = message.header(WAKE_HEADER, "1");
        }
        if let Some(holder) = holder {
            message = message.header(HOLDER_HEADER, holder);
        }
        if let Some(terms) = admitted.or(log.run().map(|run| &*run.terms)).filter(|terms| !terms.traceparent.is_empty())
        {
            message = message.header(TRACE_HEADER, terms.traceparent.as_str());
        }
        match persist(deadline, || self.publish(log, message.clone(), &stored.record, deadline)).await {
            Ok(position) => {
                if let Some((_, content)) = object {
                    stored.content = content;
                }
                let entry = Entry { position, stored, commit: Ok(commit) };
                log.absorb(&entry);
                Ok(entry)
            }
            Err(error) => {
                if let (Error::Conflict, Some((name, _))) = (&error, object)
                    && let Err(error) = self.objects.delete(&name).await
                {
                    tracing::warn!(%error, name, "an unreferenced object was left behind");
                }
                Err(error)
            }
        }
    }

    /// Decides on the log and appends, reading on and deciding again whenever another writer came first.
    pub async fn update<E: From<Error>>(
        &self,
        log: &mut RunLog,
        mut decide: impl FnMut(&RunLog) -> Result<Option<Decision>, E>,
    ) -> Result<(), E> {
        for _ in 0..MAX_RACES {
            let Some(decision) = decide(log)? else { return Ok(()) };
            match self.append(log, decision).await {
                Err(Error::Conflict) => self.catch_up(log).await?,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Error::Conflict.into())
    }

    async fn publish(
        &self,
        log: &RunLog,
        message: PublishMessage,
        record: &[u8],
        deadline: Instant,
    ) -> Result<u64, Error> {
        self.check_connection()?;
        let turn = tokio::time::timeout_at(deadline, self.turns.take(&log.log.key.tenant)).await;
        let turn = turn.map_err(|_| Error::nats("the tenant's earlier appends are still waiting"))?;
        let acknowledged = async {
            let _turn = turn;
            self.jetstream.send_publish(subject(&log.log.key), message).await?.await
        };
        match acknowledged.await {
            Ok(ack) => Ok(ack.sequence),
            // The message that came first may be an earlier try of ours whose acknowledgement was lost.
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                match self.read_after(&log.log.key, log.position).await?.first() {
                    Some(first) if first.stored.record == record => Ok(first.position),
                    Some(_) => Err(Error::Conflict),
                    None => Err(Error::nats("another append to the run is still being replicated")),
                }
            }
            Err(error) => Err(Error::nats(error)),
        }
    }
}

pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    deadline: Instant,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        match attempt().await {
            Err(Error::Unavailable(_)) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}
