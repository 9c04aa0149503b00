//! Reading a run's messages from the stream's leader, since a replica's answer could be stale, or from the archive.

use async_nats::{
    HeaderMap, Subject,
    jetstream::{
        message::StreamMessage,
        stream::{LastRawMessageError, LastRawMessageErrorKind},
    },
};
use bytes::Bytes;
use praxa_run::{
    RunKey,
    commit::{self, OpenError, Opened},
    events::{Commit, Record},
};
use prost::Message;

use crate::{
    Error, Journal, RunLog,
    objects::content_name,
    streams::{ERASED_HEADER, PREVIOUS_HEADER, TRACE_HEADER, key_of, subject},
};

/// A message of a stream, as a projection is given it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub subject: Subject,
    pub position: u64,
    pub headers: Option<HeaderMap>,
    pub payload: Bytes,
}

/// One message of a run's log.
#[derive(Clone, Debug)]
pub struct Entry {
    pub position: u64,
    /// As stored, with its content fetched if that was detached.
    pub stored: Commit,
    /// Or why the message is not a commit.
    pub commit: Result<Opened, String>,
}

/// A commit as projections see it: its record alone, so nothing is fetched.
#[derive(Clone, Debug)]
pub struct Fact {
    pub key: RunKey,
    pub position: u64,
    pub commit: Opened,
}

impl Stored {
    /// Where the run's message before this one is; 0 if this is its first.
    pub fn previous(&self) -> Option<u64> {
        self.headers.as_ref().and_then(previous_position)
    }

    /// The trace of the run that it belongs to, or nothing.
    pub fn traceparent(&self) -> &str {
        self.headers.as_ref().and_then(|headers| headers.get(TRACE_HEADER)).map_or("", |value| value.as_str())
    }
}

impl Entry {
    pub(crate) fn new(position: u64, stored: Commit) -> Result<Self, Error> {
        let commit = match commit::open(&stored) {
            Err(OpenError::TooNew(_)) => return Err(Error::TooNew),
            _ if stored.record.is_empty() => Err("a message of the log is not a commit".to_owned()),
            opened => opened.map_err(|error| format!("a commit is damaged: {error}")),
        };
        Ok(Self { position, stored, commit })
    }

    pub(crate) fn lacks_detached_content(&self) -> bool {
        self.stored.content_is_detached && self.stored.content.is_empty()
    }

    pub fn is_erased(&self) -> bool {
        let had_content = self.commit.as_ref().is_ok_and(|commit| !commit.record.content_hash.is_empty());
        had_content && self.stored.content.is_empty() && !self.stored.content_is_detached
    }
}

impl Fact {
    /// `None` for a message that is not a commit. That harms its own run, and must not stop the others.
    pub fn of(message: &Stored) -> Result<Option<Self>, Error> {
        let (Some(key), Ok(stored)) = (key_of(&message.subject), Commit::decode(message.payload.clone())) else {
            return Ok(None);
        };
        let position = message.position;
        match commit::open(&Commit { record: stored.record, ..Commit::default() }) {
            Ok(commit) => Ok((commit.record.run_id == key.run.to_string()).then_some(Self { key, position, commit })),
            Err(OpenError::TooNew(_)) => Err(Error::TooNew),
            Err(_) => Ok(None),
        }
    }
}

impl Journal {
    pub async fn load(&self, key: &RunKey) -> Result<RunLog, Error> {
        Ok(RunLog::of(key.clone(), &self.read_after(key, 0).await?))
    }

    /// For a caller that was handed the run's message at `position` by a consumer. In a cluster that can come from a
    /// replica which stored it before the leader did, and acting on the leader's log without it would drop it.
    pub async fn read_through(&self, key: &RunKey, position: u64) -> Result<Vec<Entry>, Error> {
        for pause_ms in [5, 20, 100, 500, 0] {
            let entries = self.read_after(key, 0).await?;
            let has_ended = |entry: &Entry| entry.commit.as_ref().is_ok_and(Opened::is_terminal);
            if entries.iter().rev().any(|entry| entry.position >= position || has_ended(entry)) {
                return Ok(entries);
            }
            tokio::time::sleep(std::time::Duration::from_millis(pause_ms)).await;
        }
        Err(Error::nats("the stream's leader is behind"))
    }

    pub async fn load_through(&self, key: &RunKey, position: u64) -> Result<RunLog, Error> {
        Ok(RunLog::of(key.clone(), &self.read_through(key, position).await?))
    }

    pub async fn exists(&self, key: &RunKey) -> Result<bool, Error> {
        Ok(self.last_message(key).await?.is_some() || self.is_archived(key).await?)
    }

    pub async fn catch_up(&self, log: &mut RunLog) -> Result<(), Error> {
        self.read_after(&log.log.key, log.position).await?.iter().for_each(|entry| log.absorb(entry));
        Ok(())
    }

    /// The run's messages after a position in the stream, oldest first.
    pub async fn read_after(&self, key: &RunKey, after: u64) -> Result<Vec<Entry>, Error> {
        let (messages, is_whole) = self.messages_after(key, after).await?;
        let mut entries = Vec::new();
        for message in messages {
            entries.push(self.open(key, message.sequence, &message.payload).await?);
        }
        if is_whole && !entries.iter().any(Entry::lacks_detached_content) {
            return Ok(entries);
        }
        let archived = self.read_archived(key, after).await?;
        Ok(if archived.is_empty() { entries } else { archived })
    }

    /// A message of the stream, with its content fetched if that was detached.
    pub async fn open(&self, key: &RunKey, position: u64, payload: &[u8]) -> Result<Entry, Error> {
        let mut stored = Commit::decode(payload).unwrap_or_default();
        if stored.content_is_detached
            && let Ok(record) = Record::decode(stored.record.as_slice())
        {
            stored.content = self.objects.get(&content_name(key, &record.content_hash)).await?.unwrap_or_default();
        }
        Entry::new(position, stored)
    }

    async fn last_message(&self, key: &RunKey) -> Result<Option<StreamMessage>, Error> {
        self.check_connection()?;
        found(self.stream.get_last_raw_message_by_subject(&subject(key)).await)
    }

    /// Walks back from the last message, since a look-up by position is cheap and a search by subject is not. Also
    /// says whether none was missing.
    async fn messages_after(&self, key: &RunKey, after: u64) -> Result<(Vec<StreamMessage>, bool), Error> {
        let (mut messages, mut next) = (Vec::new(), self.last_message(key).await?);
        let is_whole = loop {
            let Some(message) = next.filter(|message| message.headers.get(ERASED_HEADER).is_none()) else {
                break false;
            };
            if message.sequence <= after {
                break true;
            }
            let Some(previous) = previous_position(&message.headers).filter(|previous| *previous < message.sequence)
            else {
                return Ok((self.search_after(key, after).await?, false));
            };
            messages.push(message);
            if previous <= after {
                break true;
            }
            next = found(self.stream.get_raw_message(previous).await)?;
        };
        messages.reverse();
        Ok((messages, is_whole))
    }

    /// For a subject that holds a message which no journal wrote.
    async fn search_after(&self, key: &RunKey, mut after: u64) -> Result<Vec<StreamMessage>, Error> {
        let (subject, mut messages) = (subject(key), Vec::new());
        while let Some(message) = found(self.stream.get_first_raw_message_by_subject(&subject, after + 1).await)? {
            after = message.sequence;
            messages.push(message);
        }
        Ok(messages)
    }
}

pub(crate) fn previous_position(headers: &HeaderMap) -> Option<u64> {
    headers.get(PREVIOUS_HEADER)?.as_str().parse().ok()
}

pub(crate) fn found(answer: Result<StreamMessage, LastRawMessageError>) -> Result<Option<StreamMessage>, Error> {
    match answer {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(error)),
    }
}
