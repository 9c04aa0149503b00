//! Putting Baton events in their stream, and telling which are repeats.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use parking_lot::Mutex;
use praxa_baton::{Envelope, buffer::Buffer};
use praxa_service::{Context, Failure, Result};

/// Between this and twice as many of the latest ids are remembered.
const GENERATION: usize = 100_000;

/// A repeat that this replica does not remember is called new, and the collector still stores it once.
pub struct Intake {
    buffer: Buffer,
    hashers: [RandomState; 2],
    /// The newer generation, and the older.
    recent: Mutex<[HashSet<[u64; 2]>; 2]>,
}

impl Intake {
    pub fn new(context: &Context) -> Self {
        Self { buffer: Buffer::new(&context.nats.jetstream), hashers: Default::default(), recent: Mutex::default() }
    }

    /// Returns once all are stored, and says of each whether it is new.
    pub async fn add(&self, tenant: &str, events: Vec<Envelope>) -> Result<Vec<bool>> {
        let (mut ids, mut unseen, mut are_new) = (HashSet::new(), Vec::new(), Vec::new());
        for event in events {
            let id = self.hashers.each_ref().map(|hasher| hasher.hash_one((tenant, &event.id)));
            let is_new = !self.recent.lock().iter().any(|known| known.contains(&id)) && ids.insert(id);
            unseen.extend(is_new.then_some(event));
            are_new.push(is_new);
        }
        let any_new =
            self.buffer.add(tenant, &unseen).await.map_err(|cause| Failure::away("The telemetry stream", cause))?;
        let mut recent = self.recent.lock();
        if recent[0].len() >= GENERATION {
            recent[1] = std::mem::take(&mut recent[0]);
        }
        recent[0].extend(ids);
        Ok(are_new.into_iter().map(|is_new| is_new && any_new).collect())
    }
}
