use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A limit on the bytes that a replica has in hand at once. A tenant can take half of it, and waits its turn for more.
pub struct ByteBudget {
    all: Arc<Semaphore>,
    kibibytes_per_tenant: u32,
    tenants: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Given back when dropped.
pub struct Allotment {
    _permits: [OwnedSemaphorePermit; 2],
}

impl ByteBudget {
    pub fn new(mebibytes: u32) -> Self {
        let kibibytes = mebibytes.saturating_mul(1024);
        Self {
            all: Arc::new(Semaphore::new(kibibytes as usize)),
            kibibytes_per_tenant: kibibytes / 2,
            tenants: Mutex::default(),
        }
    }

    /// Waits for room. More than a tenant's half counts as that half.
    pub async fn take(&self, tenant: &str, bytes: usize) -> Allotment {
        let wanted = u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX).min(self.kibibytes_per_tenant);
        let own = self.share_of(tenant).acquire_many_owned(wanted).await.expect("it is never closed");
        Allotment { _permits: [own, self.all.clone().acquire_many_owned(wanted).await.expect("it is never closed")] }
    }

    fn share_of(&self, tenant: &str) -> Arc<Semaphore> {
        let mut tenants = self.tenants.lock();
        tenants.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            tenants.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.kibibytes_per_tenant as usize));
            tenants.insert(tenant.to_owned(), Arc::downgrade(&share));
            share
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_tenant_gets_half_and_what_is_given_back_can_be_taken_again() {
        let budget = ByteBudget::new(4);
        let take = |tenant, mebibytes: usize| budget.take(tenant, mebibytes << 20).now_or_never();
        let oversized = take("a", 100).unwrap();
        assert!(take("a", 1).is_none());
        let _of_b = take("b", 2).unwrap();
        assert!(take("c", 1).is_none());
        drop(oversized);
        assert!(take("c", 2).is_some());
    }
}
