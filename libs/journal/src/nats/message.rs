use async_nats::{
    HeaderMap, Subject,
    header::NATS_SEQUENCE,
    jetstream::{
        message::{Info, StreamMessage},
        stream::{LastRawMessageError, LastRawMessageErrorKind},
    },
};
use bytes::Bytes;

use super::{BOOKMARK_HEADER, ERASED_HEADER, PREVIOUS_HEADER};
use crate::{Error, now_ms};

/// A message of a stream, however it was got.
#[derive(Clone, Debug)]
pub struct Message {
    pub subject: Subject,
    pub position: u64,
    pub payload: Bytes,
    pub(crate) stored_at_ms: i64,
    headers: HeaderMap,
}

impl Message {
    /// One that a consumer delivered.
    pub fn delivered(message: &async_nats::Message, info: &Info<'_>) -> Self {
        let stored_at_ms = (info.published.unix_timestamp_nanos() / 1_000_000) as i64;
        Self { stored_at_ms, ..Self::at(info.stream_sequence, message.clone()) }
    }

    /// A copy that came over core NATS, and says where it is stored.
    pub(crate) fn copied(copy: async_nats::Message) -> Option<Self> {
        Some(Self::at(copy.headers.as_ref()?.get(NATS_SEQUENCE)?.as_str().parse().ok()?, copy))
    }

    pub(crate) fn at(
        position: u64,
        async_nats::Message { subject, payload, headers, .. }: async_nats::Message,
    ) -> Self {
        Self { subject, position, payload, stored_at_ms: now_ms(), headers: headers.unwrap_or_default() }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.as_str())
    }

    /// Where the message before it on its subject is. 0 for an admission, and for the first on an empty subject.
    pub(crate) fn previous(&self) -> Option<u64> {
        self.header(PREVIOUS_HEADER)?.parse().ok()
    }

    /// It has a place on its run's subject, but no commit.
    pub(crate) fn is_marker(&self) -> bool {
        self.header(BOOKMARK_HEADER).or(self.header(ERASED_HEADER)).is_some()
    }
}

pub fn found(answer: Result<StreamMessage, LastRawMessageError>) -> Result<Option<Message>, Error> {
    match answer {
        Ok(StreamMessage { subject, sequence: position, headers, payload, time }) => {
            let stored_at_ms = (time.unix_timestamp_nanos() / 1_000_000) as i64;
            Ok(Some(Message { subject, position, payload, stored_at_ms, headers }))
        }
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(error)),
    }
}
