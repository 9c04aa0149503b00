//! Reading a run's messages from the stream's leader. A replica's answer could be stale.

use async_nats::{
    HeaderMap,
    jetstream::{
        self,
        message::StreamMessage,
        stream::{LastRawMessageError, LastRawMessageErrorKind},
    },
};
use praxa_run::{
    RunKey,
    commit::{self, OpenError, Opened},
    events::{Commit, Record},
};
use prost::Message;

use crate::{
    Error, Journal, RunLog,
    objects::content_name,
    streams::{PREVIOUS_HEADER, key_of, subject},
};

/// One message of a run's log.
#[derive(Clone, Debug)]
pub struct Entry {
    pub position: u64,
    /// As stored, with its content fetched if that was detached.
    pub stored: Commit,
    /// Or why the message is not a commit.
    pub commit: Result<Opened, String>,
}

/// A commit as projections see it: without its content, so without fetching any.
#[derive(Clone, Debug)]
pub struct Fact {
    pub key: RunKey,
    pub position: u64,
    pub commit: Opened,
}

impl Fact {
    /// `None` for a message that is not a commit. That harms its own run, and must not stop the others.
    pub fn of(message: &jetstream::Message) -> Result<Option<Self>, Error> {
        let position = message.info().map_err(Error::nats)?.stream_sequence;
        let (Some(key), Ok(stored)) = (key_of(&message.subject), Commit::decode(message.payload.clone())) else {
            return Ok(None);
        };
        match commit::open(&Commit { content: Vec::new(), ..stored }) {
            Ok(commit) => Ok((commit.record.run_id == key.run.to_string()).then_some(Self { key, position, commit })),
            Err(OpenError::TooNew(_)) => Err(Error::TooNew),
            Err(_) => Ok(None),
        }
    }
}

impl Journal {
    pub async fn load(&self, key: &RunKey) -> Result<RunLog, Error> {
        let mut log = RunLog::new(key.clone());
        self.catch_up(&mut log).await?;
        Ok(log)
    }

    pub async fn exists(&self, key: &RunKey) -> Result<bool, Error> {
        self.check_connection()?;
        Ok(found(self.stream.get_last_raw_message_by_subject(&subject(key)).await)?.is_some())
    }

    pub async fn catch_up(&self, log: &mut RunLog) -> Result<(), Error> {
        self.read_after(&log.log.key, log.position).await?.iter().for_each(|entry| log.absorb(entry));
        Ok(())
    }

    /// The run's messages after a position in the stream, oldest first.
    pub async fn read_after(&self, key: &RunKey, after: u64) -> Result<Vec<Entry>, Error> {
        self.check_connection()?;
        let mut entries = Vec::new();
        for message in self.messages_after(&subject(key), after).await? {
            entries.push(self.open(key, message.sequence, &message.payload).await?);
        }
        Ok(entries)
    }

    /// A message of the stream, with its content fetched if that was detached.
    pub async fn open(&self, key: &RunKey, position: u64, payload: &[u8]) -> Result<Entry, Error> {
        let mut stored = Commit::decode(payload).unwrap_or_default();
        if stored.content_is_detached
            && let Ok(record) = Record::decode(stored.record.as_slice())
        {
            stored.content = self.objects.get(&content_name(key, &record.content_hash)).await?.unwrap_or_default();
        }
        let commit = match commit::open(&stored) {
            Err(OpenError::TooNew(_)) => return Err(Error::TooNew),
            _ if stored.record.is_empty() => Err("a message of the log is not a commit".to_owned()),

            opened => opened.map_err(|error| format!("a commit is damaged: {error}")),
        };
        Ok(Entry { position, stored, commit })
    }

    /// Walks back from the last message, since a look-up by position is cheap and a search by subject is not.
    async fn messages_after(&self, subject: &str, after: u64) -> Result<Vec<StreamMessage>, Error> {
        let mut newest_first = Vec::new();
        let mut next = found(self.stream.get_last_raw_message_by_subject(subject).await)?;
        while let Some(message) = next.take().filter(|message| message.sequence > after) {
            let Some(previous) = previous_position(&message.headers).filter(|previous| *previous < message.sequence)
            else {
                return self.search_after(subject, after).await;
            };
            newest_first.push(message);
            if previous > after {
                next = found(self.stream.get_raw_message(previous).await)?;
            }
        }
        newest_first.reverse();
        Ok(newest_first)
    }

    /// For a subject that holds a message which no journal wrote.
    async fn search_after(&self, subject: &str, mut after: u64) -> Result<Vec<StreamMessage>, Error> {
        let mut messages = Vec::new();
        while let Some(message) = self.message_following(subject, after).await? {
            after = message.sequence;
            messages.push(message);
        }
        Ok(messages)
    }

    pub(crate) async fn message_following(&self, subject: &str, position: u64) -> Result<Option<StreamMessage>, Error> {
        found(self.stream.get_first_raw_message_by_subject(subject, position + 1).await)
    }
}

pub(crate) fn previous_position(headers: &HeaderMap) -> Option<u64> {
    headers.get(PREVIOUS_HEADER)?.as_str().parse().ok()
}

fn found(answer: Result<StreamMessage, LastRawMessageError>) -> Result<Option<StreamMessage>, Error> {
    match answer {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(error)),
    }
}
