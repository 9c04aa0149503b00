//! Taking wakes and offers, queueing the wakes by tenant, and holding each until its run parks or ends.

use std::{collections::HashMap, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use praxa_journal::{Error, HolderInbox, LEASE, Lease, OfferedRun, Wake};

use crate::{
    Shared,
    fair::FairGate,
    worker::{self, Exit},
};

const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Dispatch {
    shared: Arc<Shared>,
    gate: FairGate,
    /// By a wake's holder, or else its position. An offered run has no lease until its wake comes. Admission bounds
    /// how many a tenant can have.
    held: Arc<Mutex<HashMap<String, Option<Lease>>>>,
}

/// Returns once shutdown has begun and every write in flight has been committed.
pub async fn run(shared: &Arc<Shared>) -> Result<(), Error> {
    let (context, limits) = (&shared.context, &shared.context.config.limits);
    let gate = FairGate::new(limits.concurrent_runs.get(), limits.concurrent_runs_per_tenant.get());
    let dispatch = Dispatch { shared: shared.clone(), gate, held: Arc::default() };
    let inbox = context.journal.holder_inbox();
    let passes = inbox.listen(|holder, lease| dispatch.take_lease(holder, lease)).await?;
    let taking = async {
        tokio::join!(
            context.every(RETRY, "taking work", || dispatch.take_wakes()),
            context.every(RETRY, "taking offers", || dispatch.take_offers(&inbox)),
        );
        shared.tasks.close();
        shared.tasks.wait().await;
    };
    tokio::select! {
        () = taking => {}
        () = dispatch.renew() => {}
        () = passes.collect() => {}
    }
    _ = tokio::time::timeout(Duration::from_secs(1), context.nats.flush()).await;
    Ok(())
}

impl Dispatch {
    async fn take_wakes(&self) -> Result<(), Error> {
        let mut wakes = self.shared.context.journal.wakes().await?;
        loop {
            let wake = wakes.next().await?;
            match wake.holder.clone() {
                None => self.queue(wake.position.to_string(), wake),
                Some(holder) if self.take_lease(&holder, wake.lease.clone()) => {}
                Some(holder) => {
                    let this = self.clone();
                    self.shared.tasks.spawn(async move {
                        if !wake.is_left_to(&holder).await {
                            this.queue(holder, wake);
                        }
                    });
                }
            }
        }
    }

    async fn take_offers(&self, inbox: &HolderInbox) -> Result<(), Error> {
        let mut offers = pin!(self.shared.context.journal.offers(inbox).await?);
        while let Some(offer) = offers.next().await {
            self.consider(offer).await;
        }
        Ok(())
    }

    /// False unless its run is here already.
    fn take_lease(&self, name: &str, lease: Lease) -> bool {
        self.held.lock().get_mut(name).map(|held| *held = Some(lease)).is_some()
    }

    fn queue(&self, name: String, wake: Wake) {
        if self.held.lock().insert(name.clone(), Some(wake.lease.clone())).is_some() {
            return;
        }
        let (place, shared) = (self.gate.enter(&wake.key.tenant), self.shared.clone());
        self.spawn(name, async move {
            match shared.context.shutdown.run_until_cancelled(place).await {
                // Boxed, so that a queued wake does not carry a whole worker's state.
                Some(_place) => Box::pin(worker::drive(&shared, &wake)).await,
                None => Exit::HandOver,
            }
        });
    }

    /// A run that would have to queue is left to come as a wake, in its turn.
    async fn consider(&self, offer: OfferedRun) {
        let Some(place) = self.gate.try_enter(&offer.log.log.key.tenant) else {
            return offer.decline().await;
        };
        self.held.lock().insert(offer.holder.clone(), None);
        let shared = self.shared.clone();
        self.spawn(offer.holder.clone(), async move {
            let _place = place;
            Box::pin(worker::drive_offered(&shared, offer)).await
        });
    }

    fn spawn(&self, name: String, work: impl Future<Output = Exit> + Send + 'static) {
        let held = self.held.clone();
        self.shared.tasks.spawn(async move {
            let exit = AssertUnwindSafe(work).catch_unwind().await;
            // A wake that has not come yet will find no holder, and get a worker of its own.
            let Some(lease) = held.lock().remove(&name).flatten() else { return };
            match exit {
                Ok(Exit::Done) => lease.finish().await,
                Ok(Exit::HandOver) => lease.give_back().await,
                // Another worker may hold this same wake, so it is left to that one, or to lapse.
                Ok(Exit::Lost) | Err(_) => {}
            }
        });
    }

    async fn renew(&self) {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            let leases: Vec<_> = self.held.lock().values().flatten().cloned().collect();
            for lease in leases {
                lease.renew().await;
            }
        }
    }
}
