//! Conditional appends. They alone order a run's writers.

use std::{error::Error as _, time::Duration};

use async_nats::jetstream::{self, ErrorCode, context::PublishErrorKind, message::PublishMessage};
use futures::future::BoxFuture;
use praxa_run::{Chain, Commit, Decision, SealedCommit};
use prost::Message as _;
use tokio::time::Instant;

use super::{Entry, History, Log};
use crate::{
    Error,
    error::persist,
    nats::{HOLDER_HEADER, PREVIOUS_HEADER, TRACE_HEADER, WAKE_HEADER, check_connection, content_name, subject},
    now_ms, troubles,
};

pub const MAX_INLINE_CONTENT_BYTES: usize = 64 * 1024;
/// How long a caller who is waiting for an answer is kept while NATS is in doubt.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// Losing this many races in a row is not chance.
const MAX_RACES: u32 = 100;
const NO_ROOM: [ErrorCode; 4] = [
    ErrorCode::STREAM_STORE_FAILED,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
];

/// What came of publishing a commit.
enum Published {
    At(u64),
    AnotherCameFirst,
    /// The message that it was to follow has left the stream.
    SubjectIsEmpty,
}

impl Log {
    /// Stores the decision if nothing was appended since `history` was read, and folds it into `history`.
    pub async fn append(&self, history: &mut History, decision: Decision) -> Result<Entry, Error> {
        self.append_within(history, decision, PATIENCE).await
    }

    /// Like [`append`](Self::append), for a writer who holds a result that would be costly to lose.
    pub async fn append_within(
        &self,
        history: &mut History,
        decision: Decision,
        patience: Duration,
    ) -> Result<Entry, Error> {
        let sealed = history.chain.seal(decision, rand::random());
        self.store(history, sealed, None, patience).await
    }

    /// Decides on the run and appends, reading on and deciding again whenever another writer came first.
    pub async fn update<E: From<Error>>(
        &self,
        history: &mut History,
        mut decide: impl FnMut(&Chain) -> Result<Option<Decision>, E>,
    ) -> Result<(), E> {
        let (mut worker_answers, mut is_current) = (true, !self.is_clustered);
        for _ in 0..MAX_RACES {
            let decided = decide(&history.chain);
            if decided.is_err() && !is_current {
                is_current = self.confirm(history).await?;
                continue;
            }
            let Some(decision) = decided? else { return Ok(()) };
            // Appending now would withdraw text that clients have been shown.
            if worker_answers && history.run().is_some_and(|run| run.reserved > 0) {
                worker_answers = self.await_worker(history).await?;
                continue;
            }
            match self.append(history, decision).await {
                Err(Error::Conflict) => self.catch_up(history).await?,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Error::Conflict.into())
    }

    pub(crate) fn store<'a>(
        &'a self,
        history: &'a mut History,
        (mut sealed, commit): (SealedCommit, Commit),
        holder: Option<&'a str>,
        patience: Duration,
    ) -> BoxFuture<'a, Result<Entry, Error>> {
        Box::pin(async move {
            let (key, deadline) = (history.key().clone(), Instant::now() + patience);
            let object = content_name(&key, &commit.record.content_hash);
            let detached =
                (sealed.content.len() > MAX_INLINE_CONTENT_BYTES).then(|| std::mem::take(&mut sealed.content));
            if let Some(content) = &detached {
                sealed.content_is_detached = true;
                persist(deadline, || self.objects.put(&object, content)).await?;
            }

            let message = message_of(history, &sealed, &commit, holder);
            match persist(deadline, || self.publish(history, message.clone(), &sealed.record, deadline)).await? {
                Published::At(position) => {
                    let sealed = SealedCommit { content: detached.unwrap_or(sealed.content), ..sealed };
                    let entry = Entry { key, position, commit, sealed, traceparent: String::new() };
                    if !persist(deadline, || self.is_void(&entry, now_ms())).await? {
                        history.absorb_entry(&entry);
                        return Ok(entry);
                    }
                    // Its object is left for the sweep of orphans.
                    return Err(Error::Conflict);
                }
                Published::AnotherCameFirst => {}
                Published::SubjectIsEmpty if history.run().is_none() => history.position = 0,
                Published::SubjectIsEmpty => {
                    match persist(deadline, || self.bookmark(&key, 0, PublishMessage::build())).await {
                        Ok(()) | Err(Error::Conflict) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            if detached.is_some()
                && let Err(error) = self.objects.delete(&object).await
            {
                tracing::warn!(%error, object, "an unreferenced object was left behind");
            }
            Err(Error::Conflict)
        })
    }

    async fn publish(
        &self,
        history: &History,
        message: PublishMessage,
        record: &[u8],
        deadline: Instant,
    ) -> Result<Published, Error> {
        check_connection(&self.client)?;
        let (key, position) = (history.key(), history.position);
        let turn = tokio::time::timeout_at(deadline, self.turns.take(&key.tenant)).await;
        let turn = turn.map_err(|_| Error::nats("the tenant's earlier appends are still waiting"))?;
        let acknowledged = async {
            let _turn = turn;
            self.client.jetstream.send_publish(subject(key), message).await?.await
        };
        match acknowledged.await {
            Ok(ack) => return Ok(Published::At(ack.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {}
            Err(error) => {
                let refusal = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
                if let Some(refusal) = refusal.filter(|refusal| NO_ROOM.contains(&refusal.error_code())) {
                    troubles::report(format!("NATS cannot store in the run log: {refusal}."));
                } else if error.kind() == PublishErrorKind::TimedOut {
                    // That is all that 2.15 shows of a full disk.
                    troubles::report("NATS does not acknowledge writes to the run log, as when its disk is full.");
                }
                return Err(Error::nats(error));
            }
        }
        let tail = self.read_after(key, position).await?;
        match tail.entries.first() {
            // An earlier try of ours, whose acknowledgement was lost.
            Some(first) if first.sealed.record == record => Ok(Published::At(first.position)),
            _ if tail.end > position => Ok(Published::AnotherCameFirst),
            _ if position > 0 && self.last_message(key).await?.is_none() => Ok(Published::SubjectIsEmpty),
            _ => Err(Error::nats("another append to the run is still being replicated")),
        }
    }
}

fn message_of(history: &History, sealed: &SealedCommit, commit: &Commit, holder: Option<&str>) -> PublishMessage {
    // Readers stop at the admission, and never miss a fence before it.
    let previous = if commit.admission().is_some() { 0 } else { history.position };
    let terms = commit.admission().or(history.run().map(|run| &*run.terms));
    let optional = [
        (WAKE_HEADER, commit.is_wake().then_some("1")),
        (HOLDER_HEADER, holder),
        (TRACE_HEADER, terms.map(|terms| terms.traceparent.as_str()).filter(|trace| !trace.is_empty())),
    ];
    let message = PublishMessage::build()
        .payload(sealed.encode_to_vec().into())
        .expected_last_subject_sequence(history.position)
        .header(PREVIOUS_HEADER, previous.to_string());
    optional.into_iter().fold(message, |message, (name, value)| match value {
        Some(value) => message.header(name, value),
        None => message,
    })
}
