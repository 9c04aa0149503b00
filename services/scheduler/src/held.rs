//! The wakes that this replica holds, for runs that it is driving or has queued.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use praxa_journal::{
    Error,
    queue::{Lease, Queue, Wake},
};
use praxa_run::RunKey;

/// By holder: the subject on which each wake is passed here. Admission bounds how many a tenant can have.
#[derive(Clone, Default)]
pub struct HeldWakes(Arc<Mutex<HashMap<String, Held>>>);

#[derive(Clone)]
struct Held {
    key: RunKey,
    /// Of the commit that woke the run. An offered run's is not known until its wake comes.
    position: Option<u64>,
    /// Missing while the wake, or the bookmark that carries it, is on its way here.
    lease: Option<Lease>,
}

impl HeldWakes {
    /// False if it was held already.
    pub fn add(&self, holder: &str, wake: &Wake) -> bool {
        let is_new = match self.0.lock().entry(holder.to_owned()) {
            Entry::Vacant(free) => {
                free.insert(Held { key: wake.key.clone(), position: Some(wake.position), lease: None });
                true
            }
            Entry::Occupied(_) => false,
        };
        self.take_lease(holder, wake.lease.clone());
        is_new
    }

    pub fn expect(&self, holder: &str, key: &RunKey) {
        self.0.lock().insert(holder.to_owned(), Held { key: key.clone(), position: None, lease: None });
    }

    /// False unless its run is here. Of a wake and the bookmark that carries it, only the later is kept.
    pub fn take_lease(&self, holder: &str, mut lease: Lease) -> bool {
        let mut all = self.0.lock();
        let Some(held) = all.get_mut(holder) else { return false };
        held.position.get_or_insert(lease.position());
        if let Some(mut other) = held.lease.take().filter(|other| other.position() != lease.position()) {
            if other.position() > lease.position() {
                std::mem::swap(&mut other, &mut lease);
            }
            tokio::spawn(async move { other.finish().await });
        }
        held.lease = Some(lease);
        true
    }

    pub fn remove(&self, holder: &str) -> Option<Lease> {
        self.0.lock().remove(holder)?.lease
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.0.lock().values().filter_map(|held| held.lease.clone()).collect()
    }

    /// The holders whose leases are on messages at this position or before, oldest first.
    pub fn through(&self, position: u64) -> Vec<String> {
        let all = self.0.lock();
        let leased = all.iter().filter_map(|(holder, held)| Some((held.lease.as_ref()?.position(), holder)));
        let early: BTreeSet<_> = leased.filter(|(at, _)| *at <= position).collect();
        early.into_iter().map(|(_, holder)| holder.clone()).collect()
    }

    /// Moves a wake to the end of the stream.
    pub async fn carry(&self, queue: &Queue, holder: &str) -> Result<(), Error> {
        let held = self.0.lock().get(holder).cloned();
        let Some(Held { key, position: Some(position), lease: Some(lease) }) = held else { return Ok(()) };
        match queue.carry(&key, position, holder, &lease).await {
            // The run's own commit came first. The next pass tries again.
            Err(Error::Conflict) => return Ok(()),
            carried => carried?,
        }
        if let Some(held) = self.0.lock().get_mut(holder) {
            held.lease.take_if(|current| current.position() == lease.position());
        }
        Ok(())
    }
}
