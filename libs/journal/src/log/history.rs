use praxa_run::{Chain, Run, RunKey};

use super::{Entry, Tail};

/// One run, as far as its log has been read.
#[derive(Clone, Debug)]
pub struct History {
    pub chain: Chain,
    /// Where the last message that was read is in the stream; 0 if there was none.
    pub position: u64,
    pub last_wake_position: u64,
    pub is_erased: bool,
    /// The highest of its commits'.
    pub(super) format: u32,
}

impl History {
    pub fn new(key: RunKey) -> Self {
        Self { chain: Chain::new(key), position: 0, last_wake_position: 0, is_erased: false, format: 0 }
    }

    pub fn of(key: RunKey, tail: &Tail) -> Self {
        let mut history = Self::new(key);
        history.absorb(tail);
        history
    }

    pub fn key(&self) -> &RunKey {
        &self.chain.key
    }

    /// `None` until the run is admitted.
    pub fn run(&self) -> Option<&Run> {
        self.chain.run.as_ref()
    }

    pub fn absorb(&mut self, tail: &Tail) {
        tail.damage.iter().for_each(|damage| self.chain.note_damage(damage));
        tail.entries.iter().for_each(|entry| self.absorb_entry(entry));
        self.position = self.position.max(tail.end);
    }

    pub(crate) fn absorb_entry(&mut self, entry: &Entry) {
        self.position = entry.position;
        self.is_erased |= entry.is_erased();
        self.format = self.format.max(entry.commit.record.format);
        if entry.lacks_detached_content() {
            self.chain.note_damage("a commit's content is lost");
        }
        if self.chain.extend(&entry.commit) && entry.commit.is_wake() {
            self.last_wake_position = entry.position;
        }
    }
}
