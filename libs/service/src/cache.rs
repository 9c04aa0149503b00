use std::{collections::HashMap, hash::Hash, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_ENTRIES: usize = 50_000;

/// Remembers what another store said, for a bounded time.
pub struct Cache<K, V> {
    lifetime: Duration,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    entries: HashMap<K, (Instant, V)>,
    cleared_at: Instant,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, state: Mutex::new(State { entries: HashMap::new(), cleared_at: Instant::now() }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let state = self.state.lock();
        state
            .entries
            .get(key)
            .filter(|(asked_at, _)| asked_at.elapsed() < self.lifetime)
            .map(|(_, value)| value.clone())
    }

    /// Failures are not remembered.
    pub async fn get_or_load<E>(&self, key: K, load: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        match self.get(&key) {
            Some(value) => Ok(value),
            None => self.reload(key, load).await,
        }
    }

    /// A value's age counts from when it was asked for, since the store may have changed while it answered.
    pub async fn reload<E>(&self, key: K, load: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let asked_at = Instant::now();
        let value = load.await?;
        let mut state = self.state.lock();
        if state.entries.len() >= MAX_ENTRIES {
            state.entries.clear();
        }
        if asked_at >= state.cleared_at && state.entries.get(&key).is_none_or(|(other, _)| *other <= asked_at) {
            state.entries.insert(key, (asked_at, value.clone()));
        }
        Ok(value)
    }

    /// Call it after a change, so that this replica's next request sees it. Loads under way are not kept.
    pub fn clear(&self) {
        *self.state.lock() = State { entries: HashMap::new(), cleared_at: Instant::now() };
    }
}
