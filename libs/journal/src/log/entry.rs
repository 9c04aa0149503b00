use praxa_run::{
    Commit, RunKey, SealedCommit,
    commit::{self, OpenError},
};
use prost::Message as _;

use crate::{
    Error,
    nats::{Message, TRACE_HEADER, content_name, key_of},
};

/// A commit at its place in the log.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: RunKey,
    /// Where it is in the stream, or was.
    pub position: u64,
    /// A projection is given its record alone, and asks [`Log::fill`](crate::Log::fill) for more.
    pub commit: Commit,
    pub sealed: SealedCommit,
    /// The trace of its run, where that is at hand.
    pub traceparent: String,
}

/// What a run's log has after some position.
#[derive(Debug, Default)]
pub struct Tail {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// Where to read on from, and to append after. A bookmark puts it past the last entry.
    pub end: u64,
    /// Why a message was left out.
    pub(crate) damage: Option<String>,
}

impl Entry {
    /// With its record alone. `None` for a message that is no commit: that harms its own run, and must not stop others.
    pub(crate) fn of_message(message: &Message) -> Result<Option<Self>, Error> {
        let sealed = SealedCommit::decode(message.payload.clone()).ok().filter(|_| !message.is_marker());
        let Some((key, sealed)) = key_of(&message.subject).zip(sealed) else { return Ok(None) };
        let traceparent = message.header(TRACE_HEADER).unwrap_or_default().to_owned();
        Ok(Self::of_record(key, message.position, sealed)?.map(|entry| Self { traceparent, ..entry }))
    }

    pub(crate) fn of_record(key: RunKey, position: u64, sealed: SealedCommit) -> Result<Option<Self>, Error> {
        match commit::open_record(&sealed.record) {
            Ok(commit) if commit.record.run_id == key.run.to_string() => {
                Ok(Some(Self { key, position, commit, sealed, traceparent: String::new() }))
            }
            Err(OpenError::TooNew) => Err(Error::TooNew),
            _ => Ok(None),
        }
    }

    /// The object that has its content, if that was too large for a message.
    pub(crate) fn object_name(&self) -> Option<String> {
        self.sealed.content_is_detached.then(|| content_name(&self.key, &self.commit.record.content_hash))
    }

    pub(crate) fn lacks_detached_content(&self) -> bool {
        self.sealed.content_is_detached && self.sealed.content.is_empty()
    }

    pub(crate) fn is_erased(&self) -> bool {
        !self.commit.record.content_hash.is_empty()
            && self.sealed.content.is_empty()
            && !self.sealed.content_is_detached
    }
}

impl Tail {
    pub fn commits(&self) -> impl Iterator<Item = &Commit> + Clone {
        self.entries.iter().map(|entry| &entry.commit)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.entries.last().is_some_and(|entry| entry.commit.is_terminal())
    }

    /// Opens the next commit whole, or notes that it is damaged.
    pub(crate) fn push(&mut self, key: &RunKey, position: u64, sealed: SealedCommit) -> Result<(), Error> {
        self.end = self.end.max(position);
        let damage = match commit::open(&sealed) {
            Err(OpenError::TooNew) => return Err(Error::TooNew),
            _ if sealed.record.is_empty() => "a message of the log is not a commit".to_owned(),
            Err(error) => format!("a commit is damaged: {error}"),
            Ok(commit) => {
                self.entries.push(Entry { key: key.clone(), position, commit, sealed, traceparent: String::new() });
                return Ok(());
            }
        };
        self.damage.get_or_insert(damage);
        Ok(())
    }
}

impl From<Entry> for Tail {
    fn from(entry: Entry) -> Self {
        Self { end: entry.position, entries: vec![entry], damage: None }
    }
}
