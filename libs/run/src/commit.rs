//! Sealing a decision's events into a hash-chained commit, and opening one again.

use prost::Message;
use sha2::{Digest, Sha256};

pub use crate::events::Commit as SealedCommit;
use crate::{
    Decision,
    events::{Admitted, Annex, Event, Record, event::Kind},
    parts::{self, Part},
};

/// The newest [`Record::format`] that this release reads. A commit has the lowest format that its events allow, so
/// that older replicas go on serving the runs that use nothing new.
///
/// Format 2 has the calls that callers propose or execute, amendments, questions, messages, forks, and the log's bookmarks.
pub const FORMAT: u32 = 2;

/// The events of one decision. A [`SealedCommit`] is the same as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// Its events have whichever annexes were present merged into them.
    pub record: Record,
    pub hash: [u8; 32],
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it cannot be decoded: {0}")]
    Undecodable(#[from] prost::DecodeError),
    #[error("its {0} does not match the hash in its record")]
    Altered(&'static str),
    #[error("it has a format or an event that only a newer release reads")]
    TooNew,
}

impl Commit {
    /// Each event, with its sequence.
    pub fn events(&self) -> impl Iterator<Item = (u64, &Kind)> {
        (self.record.first_sequence..).zip(self.record.events.iter().flat_map(|event| &event.kind))
    }

    /// Whether it takes the run from new or parked to runnable, or otherwise calls for a worker.
    pub fn is_wake(&self) -> bool {
        self.record.concerns_family
            || self.events().any(|(_, event)| matches!(event, Kind::Admitted(_) | Kind::Woken(_)))
    }

    pub fn admission(&self) -> Option<&Admitted> {
        self.events().find_map(|(_, event)| if let Kind::Admitted(terms) = event { Some(&**terms) } else { None })
    }

    /// The hold, if this is a fence.
    pub fn fenced_hold(&self) -> Option<&str> {
        self.events()
            .find_map(|(_, event)| if let Kind::HoldFenced(fence) = event { Some(&*fence.hold_id) } else { None })
    }

    pub fn is_terminal(&self) -> bool {
        self.events().any(|(_, event)| matches!(event, Kind::Finished(_)))
    }
}

pub(crate) fn seal(mut record: Record, salts: [[u8; 16]; 2]) -> (SealedCommit, Commit) {
    let whole_events = record.events.clone();
    record.format = whole_events.iter().flat_map(|event| &event.kind).map(parts::format).max().unwrap_or(1);
    let content = annex(&mut record.events, Part::Content, salts[0]);
    let internal = annex(&mut record.events, Part::Internal, salts[1]);
    record.content_hash = annex_hash(&content);
    record.internal_hash = annex_hash(&internal);
    let sealed = SealedCommit { record: record.encode_to_vec(), content, content_is_detached: false, internal };
    let hash = Sha256::digest(&sealed.record).into();
    (sealed, Commit { record: Record { events: whole_events, ..record }, hash })
}

/// A commit that is not stored yet, sealed anew with what was decided on it at the same time. It keeps its nonce, by
/// which its maker knows it.
pub fn extended(commit: Commit, next: Option<Decision>, salts: [[u8; 16]; 2]) -> (SealedCommit, Commit) {
    let mut record = commit.record;
    if let Some(next) = next {
        record.status = next.status.into();
        record.events.extend(next.events.into_iter().map(|kind| Event { kind: Some(kind) }));
    }
    seal(record, salts)
}

/// An annex that is absent is left out; one that is present must be the one that was sealed.
pub fn open(sealed: &SealedCommit) -> Result<Commit, OpenError> {
    let Commit { mut record, hash } = open_record(&sealed.record)?;
    for (name, bytes, hash) in [
        ("content", &sealed.content, &record.content_hash),
        ("internal annex", &sealed.internal, &record.internal_hash),
    ] {
        if !bytes.is_empty() && annex_hash(bytes) != *hash {
            return Err(OpenError::Altered(name));
        }
        for (event, addition) in record.events.iter_mut().zip(Annex::decode(bytes.as_slice())?.events) {
            event.merge(addition.as_slice())?;
        }
    }
    Ok(Commit { record, hash })
}

/// The facts alone, without either annex.
pub fn open_record(bytes: &[u8]) -> Result<Commit, OpenError> {
    let record = Record::decode(bytes)?;
    // Protobuf reads an event that it does not know as an empty one.
    if record.format > FORMAT || record.events.iter().any(|event| event.kind.is_none()) {
        return Err(OpenError::TooNew);
    }
    Ok(Commit { record, hash: Sha256::digest(bytes).into() })
}

fn annex(events: &mut [Event], part: Part, salt: [u8; 16]) -> Vec<u8> {
    let take = |event: &mut Event| Event { kind: event.kind.as_mut().and_then(|kind| parts::take(kind, part)) };
    let parts: Vec<_> = events.iter_mut().map(|event| take(event).encode_to_vec()).collect();
    if parts.iter().all(Vec::is_empty) {
        Vec::new()
    } else {
        Annex { salt: salt.to_vec(), events: parts }.encode_to_vec()
    }
}

fn annex_hash(annex: &[u8]) -> Vec<u8> {
    if annex.is_empty() { Vec::new() } else { Sha256::digest(annex).to_vec() }
}
