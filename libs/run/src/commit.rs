//! Sealing a decision's events into a hash-chained commit, and opening one again.

use std::mem::take;

use prost::Message;
use sha2::{Digest, Sha256};

use crate::{
    Decision,
    events::{self, Annex, Event, Record, event::Kind},
};

/// The newest [`Record::format`] that this release reads, and the one it writes.
pub const FORMAT: u32 = 1;

/// A commit, read back.
#[derive(Clone, Debug, PartialEq)]
pub struct Opened {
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
    #[error("it has format {0}, which only a newer release reads")]
    TooNew(u32),
}

impl Opened {
    /// Each event that this release knows, with its sequence.
    pub fn events(&self) -> impl Iterator<Item = (u64, &Kind)> {
        (self.record.first_sequence..)
            .zip(&self.record.events)
            .filter_map(|(sequence, event)| Some((sequence, event.kind.as_ref()?)))
    }

    /// Whether it takes the run from new or parked to runnable, or otherwise calls for a worker.
    pub fn is_wake(&self) -> bool {
        self.record.concerns_family
            || self.events().any(|(_, event)| matches!(event, Kind::Admitted(_) | Kind::Woken(_)))
    }

    pub fn is_terminal(&self) -> bool {
        self.events().any(|(_, event)| matches!(event, Kind::Finished(_)))
    }
}

pub(crate) fn seal(mut record: Record, salts: [[u8; 16]; 2]) -> (events::Commit, Opened) {
    let whole_events = record.events.clone();
    let content = annex(&mut record.events, take_content, salts[0]);
    let internal = annex(&mut record.events, take_internal, salts[1]);
    record.content_hash = annex_hash(&content);
    record.internal_hash = annex_hash(&internal);
    let commit = events::Commit { record: record.encode_to_vec(), content, content_is_detached: false, internal };
    let hash = Sha256::digest(&commit.record).into();
    (commit, Opened { record: Record { events: whole_events, ..record }, hash })
}

/// A commit that is not stored yet, sealed anew with what was decided on it at the same time. It keeps its nonce, by
/// which its maker knows it.
pub fn extended(commit: Opened, next: Option<Decision>, salts: [[u8; 16]; 2]) -> (events::Commit, Opened) {
    let mut record = commit.record;
    if let Some(next) = next {
        record.status = next.status.into();
        record.events.extend(next.events.into_iter().map(|kind| Event { kind: Some(kind) }));
    }
    seal(record, salts)
}

/// An annex that is absent is left out; one that is present must be the one that was sealed.
pub fn open(commit: &events::Commit) -> Result<Opened, OpenError> {
    let mut record = Record::decode(commit.record.as_slice())?;
    if record.format > FORMAT {
        return Err(OpenError::TooNew(record.format));
    }
    for (name, bytes, hash) in [
        ("content", &commit.content, &record.content_hash),
        ("internal annex", &commit.internal, &record.internal_hash),
    ] {
        if !bytes.is_empty() && annex_hash(bytes) != *hash {
            return Err(OpenError::Altered(name));
        }
        for (event, addition) in record.events.iter_mut().zip(Annex::decode(bytes.as_slice())?.events) {
            event.merge(addition.as_slice())?;
        }
    }
    Ok(Opened { record, hash: Sha256::digest(&commit.record).into() })
}

fn annex(events: &mut [Event], take_part: fn(&mut Kind) -> Option<Kind>, salt: [u8; 16]) -> Vec<u8> {
    let parts: Vec<_> = events
        .iter_mut()
        .map(|event| Event { kind: event.kind.as_mut().and_then(take_part) }.encode_to_vec())
        .collect();
    if parts.iter().all(Vec::is_empty) {
        Vec::new()
    } else {
        Annex { salt: salt.to_vec(), events: parts }.encode_to_vec()
    }
}

fn annex_hash(annex: &[u8]) -> Vec<u8> {
    if annex.is_empty() { Vec::new() } else { Sha256::digest(annex).to_vec() }
}

/// Moves the named fields into an otherwise empty message.
macro_rules! only {
    ($message:ident, $from:ident: $($field:ident),+) => {
        events::$message { $($field: take(&mut $from.$field),)+ ..Default::default() }
    };
}

fn take_content(event: &mut Kind) -> Option<Kind> {
    Some(match event {
        Kind::Admitted(event) => Kind::Admitted(only!(Admitted, event: prompt).into()),
        Kind::Warned(event) => Kind::Warned(only!(Warned, event: message)),
        Kind::Finished(event) => Kind::Finished(only!(Finished, event: message)),
        Kind::StopRequested(event) => Kind::StopRequested(events::StopRequested {
            ending: event.ending.as_mut().map(|ending| only!(Finished, ending: message)),
        }),
        Kind::ModelStreamed(event) => Kind::ModelStreamed(only!(ModelStreamed, event: text)),
        Kind::ModelEnded(event) => Kind::ModelEnded(only!(ModelEnded, event: blocks)),
        Kind::RetryScheduled(event) => Kind::RetryScheduled(only!(RetryScheduled, event: reason)),
        Kind::CallProposed(event) => Kind::CallProposed(only!(CallProposed, event: arguments_json, summary)),
        Kind::CallRuled(event) => Kind::CallRuled(events::CallRuled {
            verdict: event.verdict.as_mut().map(|verdict| only!(Verdict, verdict: error)),
            ..Default::default()
        }),
        Kind::ApprovalRequested(event) => Kind::ApprovalRequested(only!(ApprovalRequested, event: summary)),
        Kind::CallDoubted(event) => Kind::CallDoubted(only!(CallDoubted, event: message)),
        Kind::CallCompleted(event) => Kind::CallCompleted(only!(CallCompleted, event: result_json)),
        Kind::CallFailed(event) => Kind::CallFailed(only!(CallFailed, event: message)),
        Kind::MemoryRead(event) => Kind::MemoryRead(only!(MemoryRead, event: recalled)),
        Kind::Answered(event) => Kind::Answered(only!(Answered, event: value_json)),
        Kind::Judged(event) => Kind::Judged(only!(Judged, event: reasons)),
        Kind::CorrectionAsked(event) => Kind::CorrectionAsked(only!(CorrectionAsked, event: text)),
        Kind::OutputGiven(event) => Kind::OutputGiven(only!(OutputGiven, event: value_json)),
        Kind::ComponentShown(event) => Kind::ComponentShown(take(event)),
        Kind::ChildAsked(event) => Kind::ChildAsked(only!(ChildAsked, event: arguments_json, summary, verdict).into()),
        _ => return None,
    })
}

fn take_internal(event: &mut Kind) -> Option<Kind> {
    Some(match event {
        Kind::Admitted(event) => Kind::Admitted(only!(Admitted, event: pricing).into()),
        Kind::Claimed(event) => Kind::Claimed(take(event)),
        Kind::ChildEnded(event) => Kind::ChildEnded(only!(ChildEnded, event: counted_micros)),
        Kind::ModelEnded(event) => Kind::ModelEnded(only!(ModelEnded, event: counted_micros, excess_micros)),
        _ => return None,
    })
}
