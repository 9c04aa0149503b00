//! Taking wakes from the log, queueing them by tenant, and holding each until its run parks or ends.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use praxa_journal::{LEASE, Wake};

use crate::{
    Shared,
    fair::FairGate,
    worker::{self, Exit},
};

/// By position in the stream. Admission bounds how many a tenant can have.
type Held = Arc<Mutex<HashMap<u64, Wake>>>;

/// Returns once shutdown has begun and every write in flight has been committed.
pub async fn run(shared: &Arc<Shared>) {
    let limits = &shared.context.config.limits;
    let gate = FairGate::new(limits.concurrent_runs.get(), limits.concurrent_runs_per_tenant.get());
    let held = Held::default();
    let taking = async {
        shared.context.every(Duration::from_millis(200), "taking work", || take(shared, &gate, &held)).await;
        shared.tasks.close();
        shared.tasks.wait().await;
    };
    tokio::select! {
        () = taking => {}
        () = renew(&held) => {}
    }
    _ = tokio::time::timeout(Duration::from_secs(1), shared.context.nats.flush()).await;
}

async fn take(shared: &Arc<Shared>, gate: &FairGate, held: &Held) -> Result<(), praxa_journal::Error> {
    let mut wakes = shared.context.journal.wakes().await?;
    loop {
        let wake = wakes.next().await?;
        if held.lock().insert(wake.position, wake.clone()).is_some() {
            continue;
        }
        let (place, shared, held) = (gate.enter(&wake.key.tenant), shared.clone(), held.clone());
        shared.tasks.clone().spawn(async move {
            let exit = match shared.context.shutdown.run_until_cancelled(place).await {
                // Boxed, so that a queued wake does not carry a whole worker's state.
                Some(_place) => AssertUnwindSafe(Box::pin(worker::drive(&shared, &wake))).catch_unwind().await,
                None => Ok(Exit::HandOver),
            };
            held.lock().remove(&wake.position);
            match exit {
                Ok(Exit::Done) => wake.finish().await,
                Ok(Exit::HandOver) => wake.give_back().await,
                // Another worker may hold this same wake, so it is left to that one, or to lapse.
                Ok(Exit::Lost) | Err(_) => {}
            }
        });
    }
}

async fn renew(held: &Held) {
    loop {
        tokio::time::sleep(LEASE / 3).await;
        let wakes: Vec<_> = held.lock().values().cloned().collect();
        for wake in wakes {
            wake.renew().await;
        }
    }
}
