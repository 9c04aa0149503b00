//! Which of a provider's models keep failing, so that each run need not find that out for itself.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const FAILURES_IN_A_ROW: u32 = 5;
const PAUSE: Duration = Duration::from_secs(30);

/// By the model's name: its failures in a row, and when it was last tried.
#[derive(Default)]
pub struct Outages(Mutex<HashMap<String, (u32, Instant)>>);

impl Outages {
    pub fn is_failing(&self, model: &str) -> bool {
        self.0.lock().get(model).is_some_and(|(failures, _)| *failures >= FAILURES_IN_A_ROW)
    }

    /// After each pause it says no once, so that one call finds out whether the model is back.
    pub fn should_skip(&self, model: &str, now: Instant) -> bool {
        match self.0.lock().get_mut(model).filter(|(failures, _)| *failures >= FAILURES_IN_A_ROW) {
            Some((_, tried_at)) if now < *tried_at + PAUSE => true,
            Some((_, tried_at)) => {
                *tried_at = now;
                false
            }
            None => false,
        }
    }

    pub(crate) fn note(&self, model: &str, has_failed: bool) {
        let mut models = self.0.lock();
        let failures = models.remove(model).map_or(0, |(failures, _)| failures);
        if has_failed {
            models.insert(model.to_owned(), (failures.saturating_add(1), Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_call_tries_a_failing_model_after_each_pause_and_a_success_ends_the_outage() {
        let outages = Outages::default();
        for _ in 0..FAILURES_IN_A_ROW {
            assert!(!outages.should_skip("m", Instant::now()));
            outages.note("m", true);
        }
        let (now, later) = (Instant::now(), Instant::now() + PAUSE);
        assert_eq!([now, later, later].map(|at| outages.should_skip("m", at)), [true, false, true]);
        assert!(!outages.should_skip("other", now));
        outages.note("m", false);
        assert!(!outages.is_failing("m"));
    }
}
