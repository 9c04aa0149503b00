//! The commits of runs under way, kept as they go by, so that settling a run seldom has to read its log again.

use std::collections::HashMap;

use praxa_journal::Stored;
use uuid::Uuid;

const MAX_BYTES: usize = 32 << 20;
/// About what a message costs beside its payload.
const OVERHEAD_BYTES: usize = 64;

/// Each message's position and payload.
pub type Messages = Vec<(u64, Vec<u8>)>;

#[derive(Default)]
pub struct Recent {
    runs: HashMap<Uuid, Messages>,
    bytes: usize,
}

impl Recent {
    /// A run is kept only from its first message on, and only while none is missing.
    pub fn add(&mut self, run: Uuid, message: &Stored) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let messages = self.runs.entry(run).or_default();
        if message.previous() == Some(messages.last().map_or(0, |(position, _)| *position)) {
            messages.push((message.position, message.payload.to_vec()));
            self.bytes += message.payload.len() + OVERHEAD_BYTES;
        } else {
            self.take(run);
        }
    }

    pub fn take(&mut self, run: Uuid) -> Option<Messages> {
        self.runs.remove(&run).inspect(|messages| self.bytes -= size(messages))
    }
}

fn size(messages: &Messages) -> usize {
    messages.iter().map(|(_, payload)| payload.len() + OVERHEAD_BYTES).sum()
}
