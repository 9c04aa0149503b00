use std::{collections::HashMap, hash::Hash, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

const MAX_ENTRIES: usize = 50_000;

/// Remembers what another store said, for a bounded time.
pub struct Cache<K, V> {
    lifetime: Duration,
    state: Mutex<State<K, V>>,
    /// Each closes when its load ends.
    loads: Mutex<HashMap<K, watch::Receiver<()>>>,
}

struct State<K, V> {
    entries: HashMap<K, (Instant, V)>,
    cleared_at: Instant,
}

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            loads: Mutex::default(),
            state: Mutex::new(State { entries: HashMap::new(), cleared_at: Instant::now() }),
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.get_asked_since(key, None)
    }

    fn get_asked_since(&self, key: &K, since: Option<Instant>) -> Option<V> {
        let state = self.state.lock();
        state
            .entries
            .get(key)
            .filter(|(asked_at, _)| asked_at.elapsed() < self.lifetime && since <= Some(*asked_at))
            .map(|(_, value)| value.clone())
    }

    /// Callers that miss at the same time share one load. Failures are not remembered.
    pub async fn get_or_load<E>(&self, key: K, load: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        self.share_load(key, None, load).await
    }

    /// A value that was asked for no earlier than this call. Callers that arrive during one load share the next.
    pub async fn load_fresh<E>(&self, key: K, load: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        self.share_load(key, Some(Instant::now()), load).await
    }

    async fn share_load<E>(
        &self,
        key: K,
        since: Option<Instant>,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        // The first load that it waits for may be too old. After that, only a failure leaves it without a value.
        let mut waits = if since.is_some() { 2 } else { 1 };
        loop {
            if let Some(value) = self.get_asked_since(&key, since) {
                return Ok(value);
            }
            let (_loading, ours) = watch::channel(());
            let mut first = {
                let mut loads = self.loads.lock();
                loads.retain(|_, load| load.has_changed().is_ok());
                loads.entry(key.clone()).or_insert_with(|| ours.clone()).clone()
            };
            if first.same_channel(&ours) || waits == 0 {
                return self.reload(key, load).await;
            }
            _ = first.changed().await;
            waits -= 1;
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn misses_at_the_same_time_share_a_load_but_not_a_failure() {
        let (cache, loads) = (Cache::new(Duration::from_secs(600)), Cell::new(0));
        let load = async |answer: Result<u8, ()>| {
            tokio::task::yield_now().await;
            loads.set(loads.get() + 1);
            answer
        };
        assert_eq!(join_all([Ok(1); 20].map(|answer| cache.get_or_load("a", load(answer)))).await, [Ok(1); 20]);
        assert_eq!(loads.get(), 1);
        let answers = [Err(()), Ok(2)];
        assert_eq!(join_all(answers.map(|answer| cache.get_or_load("b", load(answer)))).await, answers);
    }

    #[tokio::test]
    async fn callers_share_a_load_but_a_fresh_one_never_gets_a_value_asked_for_before_it() {
        use std::sync::atomic::{AtomicU32, Ordering};
        let (cache, loads) = (Cache::new(Duration::from_secs(3600)), AtomicU32::new(0));
        let load = async || {
            let number = loads.fetch_add(1, Ordering::Relaxed) + 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok::<_, ()>(number)
        };
        let values = tokio::join!(
            biased;
            cache.get_or_load((), load()),
            cache.get_or_load((), load()),
            cache.load_fresh((), load()),
            cache.load_fresh((), load()),
        );
        assert_eq!(values, (Ok(1), Ok(1), Ok(2), Ok(2)));
    }
}
