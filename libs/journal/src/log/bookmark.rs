//! A bookmark is a message with no commit, which gives a run a recent place in the stream.
//!
//! Each append names the subject's last message, and a run that was trimmed has none. Naming none would not do: that
//! holds again after every trim, so a paused writer could append over commits that it never saw. A writer therefore
//! puts down a bookmark, reads the run again, and names the bookmark.

use async_nats::jetstream::{context::PublishErrorKind, message::PublishMessage};
use praxa_run::{RunKey, SealedCommit, events::Record};
use prost::Message as _;

use super::{History, Log};
use crate::{
    Error,
    nats::{BOOKMARK_HEADER, PREVIOUS_HEADER, subject},
};

/// A replica that knows only format 1 takes this for a run that is too new, and leaves the run alone.
pub fn unreadable_to_format_1() -> SealedCommit {
    SealedCommit { record: Record { format: 2, ..Record::default() }.encode_to_vec(), ..SealedCommit::default() }
}

impl Log {
    /// A leader that has just been deposed answers reads with what it had. An append would show that, but a refusal
    /// makes none, so this puts down a bookmark and reads on. False if the history may still be stale.
    pub(super) async fn confirm(&self, history: &mut History) -> Result<bool, Error> {
        // A bookmark would close a run of format 1 to the replicas that may still be driving it.
        if history.format < 2 || history.run().is_none_or(|run| run.finished.is_some()) {
            return Ok(true);
        }
        let (known, mut is_placed) = (history.position, false);
        for previous in [known, 0] {
            match self.bookmark(history.key(), previous, PublishMessage::build()).await {
                Ok(()) => is_placed = true,
                Err(Error::Conflict) => continue,
                Err(error) => return Err(error),
            }
            break;
        }
        self.catch_up(history).await?;
        Ok(is_placed || history.position > known)
    }

    /// Appends one, if the subject's last message is still at `previous`.
    pub(crate) async fn bookmark(&self, key: &RunKey, previous: u64, headers: PublishMessage) -> Result<(), Error> {
        let message = headers
            .payload(unreadable_to_format_1().encode_to_vec().into())
            .expected_last_subject_sequence(previous)
            .header(PREVIOUS_HEADER, previous.to_string())
            .header(BOOKMARK_HEADER, "1");
        match async { self.client.jetstream.send_publish(subject(key), message).await?.await }.await {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Err(Error::Conflict),
            Err(error) => Err(Error::nats(error)),
        }
    }
}
