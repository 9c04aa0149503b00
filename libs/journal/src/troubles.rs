//! What keeps this process from its work although it reaches the stores, such as a full disk. `/readyz` shows it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A trouble is over once it has not been reported for this long.
const LIFETIME: Duration = Duration::from_secs(12);

/// When each was last reported.
static TROUBLES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Call it whenever the trouble is met. It is logged once for as long as it lasts.
pub fn report(trouble: impl Into<String>) {
    let (trouble, mut troubles) = (trouble.into(), TROUBLES.lock());
    troubles.retain(|_, at| at.elapsed() < LIFETIME);
    if troubles.insert(trouble.clone(), Instant::now()).is_none() {
        tracing::error!(trouble, "this replica cannot do all of its work");
    }
}

pub fn current() -> Vec<String> {
    TROUBLES.lock().iter().filter(|(_, at)| at.elapsed() < LIFETIME).map(|(trouble, _)| trouble.clone()).collect()
}
