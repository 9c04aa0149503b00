//! Taking wakes and offers, queueing the wakes by tenant, and holding each until its run parks or ends.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use praxa_journal::{
    Error,
    queue::{HolderInbox, LEASE, Offer, Wake},
};

use crate::{
    Shared,
    fair::FairGate,
    held::HeldWakes,
    worker::{self, Exit},
};

const RETRY: Duration = Duration::from_millis(200);
const CARRIED_AT_ONCE: usize = 16;

#[derive(Clone)]
struct Dispatch {
    shared: Arc<Shared>,
    gate: FairGate,
    inbox: Arc<HolderInbox>,
    held: HeldWakes,
}

/// Returns once shutdown has begun and every write in flight has been committed.
pub async fn run(shared: &Arc<Shared>) -> Result<(), Error> {
    let (context, limits) = (&shared.context, &shared.context.config.limits);
    let gate = FairGate::new(limits.concurrent_runs.get(), limits.concurrent_runs_per_tenant.get());
    let dispatch = Dispatch {
        shared: shared.clone(),
        gate,
        inbox: Arc::new(shared.queue.holder_inbox()),
        held: HeldWakes::default(),
    };
    let passes = dispatch.inbox.listen(|holder, lease| dispatch.held.take_lease(holder, lease)).await?;
    let taking = async {
        tokio::join!(
            context.every(RETRY, "taking work", || dispatch.take_wakes()),
            context.every(RETRY, "taking offers", || dispatch.take_offers()),
            context.every(RETRY, "taking requests for text", || shared.speakers.take_hurries(&shared.log)),
            context.every(Duration::from_secs(1), "carrying wakes forward", || dispatch.carry_overdue()),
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
        let mut wakes = self.shared.queue.wakes().await?;
        loop {
            let wake = wakes.next().await?;
            match wake.holder.clone() {
                None => self.queue(wake),
                Some(holder) if self.held.take_lease(&holder, wake.lease.clone()) => {}
                Some(holder) => {
                    let this = self.clone();
                    self.shared.tasks.spawn(async move {
                        if !wake.is_left_to(&holder).await {
                            this.queue(wake);
                        }
                    });
                }
            }
        }
    }

    async fn take_offers(&self) -> Result<(), Error> {
        let mut offers = pin!(self.shared.queue.offers(&self.inbox).await?);
        while let Some(offer) = offers.next().await {
            self.consider(offer).await;
        }
        Ok(())
    }

    fn queue(&self, wake: Wake) {
        let holder = self.inbox.holder(wake.position);
        if !self.held.add(&holder, &wake) {
            return;
        }
        let (place, Self { shared, held, .. }) = (self.gate.enter(&wake.key.tenant), self.clone());
        self.spawn(holder.clone(), async move {
            // A run that fails at once, time after time, is never held long enough for `carry_overdue` to find it.
            if wake.lease.position() <= shared.overdue_through.load(Ordering::Relaxed) {
                _ = Box::pin(held.carry(&shared.queue, &holder)).await;
            }
            match shared.context.shutdown.run_until_cancelled(place).await {
                // Boxed, so that a queued wake does not carry a whole worker's state.
                Some(_place) => Box::pin(worker::drive(&shared, &wake)).await,
                None => Exit::HandOver,
            }
        });
    }

    /// A run that would have to queue is left to come as a wake, in its turn.
    async fn consider(&self, offer: Offer) {
        let Some(place) = self.gate.try_enter(&offer.key().tenant) else {
            return offer.decline().await;
        };
        self.held.expect(&offer.holder, offer.key());
        let shared = self.shared.clone();
        self.spawn(offer.holder.clone(), async move {
            let _place = place;
            Box::pin(worker::drive_offered(&shared, offer)).await
        });
    }

    fn spawn(&self, holder: String, work: impl Future<Output = Exit> + Send + 'static) {
        let held = self.held.clone();
        self.shared.tasks.spawn(async move {
            let exit = AssertUnwindSafe(work).catch_unwind().await;
            // A wake that has not come yet will find no holder, and get a worker of its own.
            let Some(lease) = held.remove(&holder) else { return };
            match exit {
                Ok(Exit::Done) => lease.finish().await,
                Ok(Exit::HandOver) => lease.give_back().await,
                // Another worker may hold this same wake, so it is left to that one, or to lapse.
                Ok(Exit::Lost) | Err(_) => {}
            }
        });
    }

    /// Gets long-running and long-queued runs out of the trim's way.
    async fn carry_overdue(&self) -> Result<(), Error> {
        let overdue = self.held.through(self.shared.overdue_through.load(Ordering::Relaxed));
        let carry = |holder: String| async move { self.held.carry(&self.shared.queue, &holder).await };
        stream::iter(overdue).map(Ok).try_for_each_concurrent(CARRIED_AT_ONCE, carry).await
    }

    async fn renew(&self) {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            for lease in self.held.leases() {
                lease.renew().await;
            }
        }
    }
}
