//! Reading a run. The stream's leader is asked, since a replica's answer could be stale.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::future::BoxFuture;
use praxa_run::{RunKey, SealedCommit, events::Record};
use prost::Message as _;

use super::{Entry, History, Log, Tail};
use crate::{
    Error,
    nats::{ERASED_HEADER, Message, check_connection, content_name, found, subject},
};

/// A walk that has come this far asks how much the archive has, since one query reads all of that.
const LONG_WALK: usize = 6;
/// The stream alone can answer, so it does not wait long for PostgreSQL.
const ARCHIVE_PATIENCE: Duration = Duration::from_millis(200);

/// What the stream has of a run after some position.
#[derive(Default)]
struct Walk {
    /// Oldest first.
    messages: Vec<Message>,
    /// Earlier ones are to be looked for in the archive.
    is_cut: bool,
}

impl Log {
    pub async fn load(&self, key: &RunKey) -> Result<History, Error> {
        Ok(History::of(key.clone(), &self.read_after(key, 0).await?))
    }

    pub async fn catch_up(&self, history: &mut History) -> Result<(), Error> {
        let tail = self.read_after(history.key(), history.position).await?;
        history.absorb(&tail);
        Ok(())
    }

    pub async fn exists(&self, key: &RunKey) -> Result<bool, Error> {
        Ok(self.last_message(key).await?.is_some() || self.is_archived(key).await?)
    }

    /// For a caller that was handed the run's message at `position` by a consumer. In a cluster that can come from a
    /// replica which stored it before the leader did, and acting on the leader's log without it would drop it.
    pub async fn read_through(&self, key: &RunKey, position: u64) -> Result<Tail, Error> {
        let read = || async {
            let tail = self.read_after(key, 0).await?;
            if tail.end >= position || tail.has_ended() { Ok(tail) } else { Err(Error::leader_is_behind()) }
        };
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(5)).with_factor(4.5).with_max_times(4);
        read.retry(pauses).when(|error| matches!(error, Error::Unavailable(_))).await
    }

    pub async fn load_through(&self, key: &RunKey, position: u64) -> Result<History, Error> {
        Ok(History::of(key.clone(), &self.read_through(key, position).await?))
    }

    /// The stream is read first. Whatever has left it by then is in the archive, so nothing falls between the two.
    pub fn read_after<'a>(&'a self, key: &'a RunKey, after: u64) -> BoxFuture<'a, Result<Tail, Error>> {
        Box::pin(async move {
            let Walk { mut messages, mut is_cut } = self.walk_back(key, after).await?;
            let end = messages.last().map_or(after, |last| last.position);
            if let Some(first) = messages.first().filter(|first| first.previous() == Some(0))
                && let Some(opening) = Entry::of_message(first)?
                && self.is_void(&opening, first.stored_at_ms).await?
            {
                (_, is_cut) = (messages.remove(0), true);
            }
            let recent = Tail { end, ..self.open(key, &messages).await? };
            if !is_cut && !recent.entries.iter().any(Entry::lacks_detached_content) {
                return Ok(recent);
            }

            let mut tail = self.read_archived(key, after).await?;
            if !tail.has_ended() {
                let archived = tail.end;
                tail.entries.extend(recent.entries.into_iter().filter(|entry| entry.position > archived));
                tail.damage = tail.damage.or(recent.damage);
            }
            Ok(Tail { end: tail.end.max(end), ..tail })
        })
    }

    /// The commits in a batch of the stream's messages, each with its record alone.
    pub async fn entries_in(&self, batch: &[Message]) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::with_capacity(batch.len());
        for message in batch {
            let Some(entry) = Entry::of_message(message)? else { continue };
            if !self.is_void(&entry, message.stored_at_ms).await? {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// These commits of one run, opened whole.
    pub async fn fill(
        &self,
        key: &RunKey,
        commits: impl IntoIterator<Item = (u64, SealedCommit)>,
    ) -> Result<Tail, Error> {
        let mut tail = Tail::default();
        for (position, mut sealed) in commits {
            if sealed.content_is_detached
                && let Ok(record) = Record::decode(sealed.record.as_slice())
            {
                sealed.content = self.objects.get(&content_name(key, &record.content_hash)).await?.unwrap_or_default();
            }
            tail.push(key, position, sealed)?;
        }
        Ok(tail)
    }

    /// The commits in consecutive messages of one run, opened whole.
    pub(crate) async fn open(&self, key: &RunKey, messages: &[Message]) -> Result<Tail, Error> {
        let decode =
            |message: &Message| (message.position, SealedCommit::decode(message.payload.clone()).unwrap_or_default());
        let commits: Vec<_> = messages.iter().filter(|message| !message.is_marker()).map(decode).collect();
        Ok(Tail { end: messages.last().map_or(0, |last| last.position), ..self.fill(key, commits).await? })
    }

    pub(crate) fn last_message<'a>(&'a self, key: &'a RunKey) -> BoxFuture<'a, Result<Option<Message>, Error>> {
        Box::pin(async move {
            check_connection(&self.client)?;
            found(self.stream.get_last_raw_message_by_subject(&subject(key)).await)
        })
    }

    /// From the last message to each one's predecessor, since a look-up by position is cheap and a search by subject
    /// is not.
    async fn walk_back(&self, key: &RunKey, after: u64) -> Result<Walk, Error> {
        let (mut walk, mut next) = (Walk::default(), self.last_message(key).await?);
        let mut archived = 0;
        walk.is_cut = loop {
            let Some(message) = next.filter(|message| message.header(ERASED_HEADER).is_none()) else { break true };
            if message.position <= after {
                break false;
            }
            let Some(previous) = message.previous().filter(|previous| *previous < message.position) else {
                return self.search_after(key, after).await;
            };
            let follows_a_trim = previous == 0 && message.is_marker();
            walk.messages.push(message);
            if previous <= after {
                break follows_a_trim;
            }
            if walk.messages.len() == LONG_WALK {
                let asking = tokio::time::timeout(ARCHIVE_PATIENCE, self.archived_through());
                archived = asking.await.ok().and_then(Result::ok).unwrap_or(0);
            }
            if previous <= archived {
                break true;
            }
            next = found(self.stream.get_raw_message(previous).await)?;
        };
        walk.messages.reverse();
        Ok(walk)
    }

    /// For a subject that holds a message which this crate did not write.
    async fn search_after(&self, key: &RunKey, mut after: u64) -> Result<Walk, Error> {
        let (subject, mut messages) = (subject(key), Vec::new());
        while let Some(message) = found(self.stream.get_first_raw_message_by_subject(&subject, after + 1).await)? {
            after = message.position;
            messages.push(message);
        }
        Ok(Walk { messages, is_cut: true })
    }
}
