//! Removing messages from the stream.
//!
//! A purge on NATS 2.9 makes every consumer forget what it has not had acknowledged, and a purge by subject also makes
//! it skip to the end. Deleting a message does neither, so that is what older servers get.

use std::time::{Duration, Instant};

use async_nats::jetstream::{response::Response, stream::DeleteStatus};
use praxa_run::RunKey;

use crate::{
    Error, Journal,
    read::found,
    streams::{STREAM, subject},
};

const DELETE_TIME: Duration = Duration::from_secs(2);

impl Journal {
    /// Removes messages from the start up to and including `last`. Returns how far it came.
    pub(crate) async fn purge_prefix(&self, last: u64) -> Result<u64, Error> {
        if self.purges_soundly() {
            return self.stream.purge().sequence(last + 1).await.map(|_| last).map_err(Error::nats);
        }
        self.delete_each(">", last, Some(Instant::now() + DELETE_TIME)).await
    }

    /// Removes a run's messages up to and including `last`.
    pub(crate) async fn purge_run(&self, key: &RunKey, last: u64) -> Result<(), Error> {
        if self.purges_soundly() {
            return self.stream.purge().filter(subject(key)).sequence(last + 1).await.map(drop).map_err(Error::nats);
        }
        self.delete_each(&subject(key), last, None).await.map(drop)
    }

    fn purges_soundly(&self) -> bool {
        self.client.is_server_compatible(2, 10, 27)
    }

    async fn delete_each(&self, subject: &str, last: u64, deadline: Option<Instant>) -> Result<u64, Error> {
        let mut reached = 0;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let next = found(self.stream.get_first_raw_message_by_subject(subject, reached + 1).await)?;
            let Some(message) = next.filter(|message| message.sequence <= last) else { return Ok(last) };
            reached = message.sequence;
            // The client's own call has the server rewrite the message's whole block.
            let request = serde_json::json!({"seq": reached, "no_erase": true});
            let answer = self.jetstream.request(format!("STREAM.MSG.DELETE.{STREAM}"), &request).await;
            if let Response::<DeleteStatus>::Err { error } = answer.map_err(Error::nats)? {
                return Err(Error::nats(error));
            }
        }
        Ok(reached)
    }
}
