use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use moka::ops::compute::Op;

const MAX_ENTRIES: u64 = 50_000;

/// Remembers what another store said, for a bounded time.
///
/// A value's age counts from when it was asked for, since the store may have changed while it answered.
pub struct Cache<K, V> {
    lifetime: Duration,
    /// Part of each key, so that [`clear`](Self::clear) also forgets the loads that are under way.
    generation: AtomicU64,
    entries: moka::future::Cache<(u64, K), Answer<V>>,
}

#[derive(Clone)]
struct Answer<V> {
    asked_at: Instant,
    value: V,
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        let entries = moka::future::Cache::builder().max_capacity(MAX_ENTRIES).time_to_live(lifetime).build();
        Self { lifetime, generation: AtomicU64::new(0), entries }
    }

    pub async fn get(&self, key: &K) -> Option<V> {
        let answer = self.entries.get(&self.current(key.clone())).await;
        answer.filter(|answer| answer.asked_at.elapsed() < self.lifetime).map(|answer| answer.value)
    }

    /// Callers that miss at the same time share one load. A failure is not remembered.
    pub fn get_or_load<'a, E: Clone + Send + Sync + 'static>(
        &'a self,
        key: K,
        load: impl Future<Output = Result<V, E>> + Send + 'a,
    ) -> BoxFuture<'a, Result<V, E>> {
        Box::pin(async move {
            let (key, now) = (self.current(key), Instant::now());
            let kept = match self.entries.get(&key).await {
                Some(kept) => kept,
                None => {
                    return self
                        .entries
                        .try_get_with(key, ask(load))
                        .await
                        .map(|answer| answer.value)
                        .map_err(Arc::unwrap_or_clone);
                }
            };
            if now < kept.asked_at + self.lifetime {
                Ok(kept.value)
            } else {
                self.replace_unless_asked_since(key, now, load).await
            }
        })
    }

    /// A value that was asked for no earlier than this call. Callers that arrive during one load share the next.
    pub fn load_fresh<'a, E: Send + Sync + 'static>(
        &'a self,
        key: K,
        load: impl Future<Output = Result<V, E>> + Send + 'a,
    ) -> BoxFuture<'a, Result<V, E>> {
        Box::pin(async move { self.replace_unless_asked_since(self.current(key), Instant::now(), load).await })
    }

    /// Call it after a change, so that this replica's next request sees it.
    pub fn clear(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    fn current(&self, key: K) -> (u64, K) {
        (self.generation.load(Ordering::SeqCst), key)
    }

    async fn replace_unless_asked_since<E: Send + Sync + 'static>(
        &self,
        key: (u64, K),
        since: Instant,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let computed = self.entries.entry(key).and_try_compute_with(|kept| async move {
            match kept {
                Some(kept) if kept.value().asked_at >= since => Ok(Op::Nop),
                _ => ask(load).await.map(Op::Put),
            }
        });
        Ok(computed.await?.unwrap().into_value().value)
    }
}

async fn ask<V, E>(load: impl Future<Output = Result<V, E>>) -> Result<Answer<V>, E> {
    let asked_at = Instant::now();
    Ok(Answer { asked_at, value: load.await? })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn misses_at_the_same_time_share_a_load_and_a_failure_is_not_remembered() {
        let (cache, loads) = (Cache::new(Duration::from_secs(600)), AtomicU32::new(0));
        let load = async |answer: Result<u8, ()>| {
            tokio::task::yield_now().await;
            loads.fetch_add(1, Ordering::Relaxed);
            answer
        };
        assert_eq!(join_all([Ok(1); 20].map(|answer| cache.get_or_load("a", load(answer)))).await, [Ok(1); 20]);
        assert_eq!(loads.load(Ordering::Relaxed), 1);
        for answer in [Err(()), Ok(2)] {
            assert_eq!(cache.get_or_load("b", load(answer)).await, answer);
        }
        cache.clear();
        assert_eq!(cache.get(&"a").await, None);
    }

    #[tokio::test]
    async fn callers_share_a_load_but_a_fresh_one_never_gets_a_value_asked_for_before_it() {
        let (cache, loads) = (Cache::new(Duration::from_secs(3600)), AtomicU32::new(0));
        let load = async || {
            let number = loads.fetch_add(1, Ordering::Relaxed) + 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok::<_, ()>(number)
        };
        let first = async { tokio::join!(cache.get_or_load((), load()), cache.get_or_load((), load())) };
        assert_eq!(first.await, (Ok(1), Ok(1)));
        let fresh = join_all([(); 3].map(|()| cache.load_fresh((), load()))).await;
        assert_eq!(fresh, [Ok(2), Ok(3), Ok(3)]);
    }
}
