//! Keeping one tenant's appends from queueing in front of another's.
//!
//! The stream takes appends in order, one disk sync after another, so a queue inside NATS is shared by all. While
//! several tenants are writing, each keeps only a few in flight, and the rest wait here.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// In flight for a tenant that has this replica to itself.
const MOST_IN_FLIGHT: u32 = 256;
/// A tenant counts as writing for this long after an append.
const RECENT: Duration = Duration::from_secs(2);

pub struct Turns {
    shared_limit: u32,
    state: Mutex<State>,
}

struct State {
    tenants: HashMap<String, (Arc<Semaphore>, Instant)>,
    swept_at: Instant,
}

impl Turns {
    pub fn new(shared_limit: u32) -> Self {
        Self { shared_limit, state: Mutex::new(State { tenants: HashMap::new(), swept_at: Instant::now() }) }
    }

    pub async fn take(&self, tenant: &str) -> OwnedSemaphorePermit {
        let (places, wanted) = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if now > state.swept_at + RECENT {
                state.tenants.retain(|_, (places, used_at)| now < *used_at + RECENT || Arc::strong_count(places) > 1);
                state.swept_at = now;
            }
            let fresh = || (Arc::new(Semaphore::new(MOST_IN_FLIGHT as usize)), now);
            let (places, used_at) = state.tenants.entry(tenant.to_owned()).or_insert_with(fresh);
            *used_at = now;
            (places.clone(), if state.tenants.len() > 1 { (MOST_IN_FLIGHT / self.shared_limit).max(1) } else { 1 })
        };
        places.acquire_many_owned(wanted).await.expect("it is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_tenant_is_held_to_the_shared_limit_only_once_another_writes() {
        let turns = Turns::new(2);
        let in_flight = |tenant| Vec::from_iter(std::iter::from_fn(|| turns.take(tenant).now_or_never()));
        assert_eq!(in_flight("a").len(), 256);
        let (of_b, of_a) = (in_flight("b"), in_flight("a"));
        assert_eq!((of_a.len(), of_b.len()), (2, 2));
    }
}
