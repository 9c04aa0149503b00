//! The commits of runs under way, kept as they go by, so that settling a run seldom has to read its log again.

use std::collections::HashMap;

use praxa_journal::Entry;
use praxa_run::SealedCommit;
use uuid::Uuid;

const MAX_BYTES: usize = 32 << 20;
/// About what a commit costs beside its bytes.
const OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct Recent {
    runs: HashMap<Uuid, Kept>,
    bytes: usize,
}

#[derive(Default)]
struct Kept {
    /// With their positions, and without their content, which a receipt leaves out.
    commits: Vec<(u64, SealedCommit)>,
    head_hash: Vec<u8>,
    bytes: usize,
}

impl Recent {
    /// A run is kept only from its first commit on, and only while none is missing.
    pub fn add(&mut self, entry: &Entry) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let kept = self.runs.entry(entry.key.run).or_default();
        if kept.head_hash != entry.commit.record.previous_hash {
            self.take(entry.key.run);
            return;
        }
        let SealedCommit { record, internal, .. } = &entry.sealed;
        let bytes = record.len() + internal.len() + OVERHEAD_BYTES;
        kept.commits.push((
            entry.position,
            SealedCommit { record: record.clone(), internal: internal.clone(), ..SealedCommit::default() },
        ));
        (kept.head_hash, kept.bytes, self.bytes) = (entry.commit.hash.to_vec(), kept.bytes + bytes, self.bytes + bytes);
    }

    pub fn take(&mut self, run: Uuid) -> Option<Vec<(u64, SealedCommit)>> {
        let kept = self.runs.remove(&run)?;
        self.bytes -= kept.bytes;
        Some(kept.commits)
    }
}
