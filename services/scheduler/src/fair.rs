//! A limit that tenants take turns at.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A freed place goes to the next waiting tenant in rotation, however many of its own each has waiting.
#[derive(Clone)]
pub struct FairGate(Arc<Mutex<State>>);

struct State {
    total: usize,
    taken: usize,
    per_tenant: usize,
    tenants: HashMap<String, Tenant>,
    /// The tenants that have someone waiting and are under their own limit.
    turns: VecDeque<String>,
}

#[derive(Default)]
struct Tenant {
    inside: usize,
    waiting: VecDeque<oneshot::Sender<Place>>,
    has_turn: bool,
}

/// Given back when dropped.
pub struct Place {
    gate: Option<FairGate>,
    tenant: String,
}

impl FairGate {
    pub fn new(total: usize, per_tenant: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            total,
            taken: 0,
            per_tenant,
            tenants: HashMap::new(),
            turns: VecDeque::new(),
        })))
    }

    pub fn taken(&self) -> usize {
        self.0.lock().taken
    }

    pub fn total(&self) -> usize {
        self.0.lock().total
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().tenants.values().flat_map(|tenant| &tenant.waiting).filter(|waiter| !waiter.is_closed()).count()
    }

    /// Those who are inside stay, even if they are more.
    pub fn set_total(&self, total: usize) {
        let mut state = self.0.lock();
        state.total = total;
        self.admit(&mut state, "");
    }

    /// Joins the queue at once, not when first polled. Safe to cancel.
    pub fn enter(&self, tenant: &str) -> impl Future<Output = Place> + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.0.lock();
        state.tenants.entry(tenant.to_owned()).or_default().waiting.push_back(sender);
        self.admit(&mut state, tenant);
        async { receiver.await.expect("a waiter is dropped only once it has stopped waiting") }
    }

    /// A place if one is free now. A refusal costs the tenant no turn.
    pub fn try_enter(&self, tenant: &str) -> Option<Place> {
        let mut state = self.0.lock();
        if state.taken >= state.total
            || state.tenants.get(tenant).is_some_and(|tenant| tenant.inside >= state.per_tenant)
        {
            return None;
        }
        state.taken += 1;
        state.tenants.entry(tenant.to_owned()).or_default().inside += 1;
        Some(Place { gate: Some(self.clone()), tenant: tenant.to_owned() })
    }

    fn admit(&self, state: &mut State, changed: &str) {
        state.review(changed);
        while state.taken < state.total
            && let Some(name) = state.turns.pop_front()
        {
            let Some(tenant) = state.tenants.get_mut(&name) else { continue };
            tenant.has_turn = false;
            if let Some(waiter) = tenant.waiting.pop_front() {
                match waiter.send(Place { gate: Some(self.clone()), tenant: name.clone() }) {
                    Ok(()) => (tenant.inside, state.taken) = (tenant.inside + 1, state.taken + 1),
                    Err(mut unclaimed) => unclaimed.gate = None,
                }
            }
            state.review(&name);
        }
    }
}

impl State {
    fn review(&mut self, name: &str) {
        let Some(tenant) = self.tenants.get_mut(name) else { return };
        if tenant.waiting.is_empty() && tenant.inside == 0 {
            self.tenants.remove(name);
        } else if !tenant.has_turn && !tenant.waiting.is_empty() && tenant.inside < self.per_tenant {
            tenant.has_turn = true;
            self.turns.push_back(name.to_owned());
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(gate) = self.gate.take() else { return };
        let mut state = gate.0.lock();
        state.taken -= 1;
        if let Some(tenant) = state.tenants.get_mut(&self.tenant) {
            tenant.inside -= 1;
        }
        gate.admit(&mut state, &self.tenant);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_does_not_delay_another_tenant() {
        let gate = FairGate::new(1, 1);
        let first = gate.enter("flood").now_or_never().unwrap();
        let mut flood: Vec<_> = (0..100).map(|_| gate.enter("flood").boxed()).collect();
        let quiet = gate.enter("quiet");
        drop(first);
        let quiet = quiet.now_or_never().expect("the quiet tenant is next");
        assert!((&mut flood[0]).now_or_never().is_none());
        drop(quiet);
        assert!((&mut flood[0]).now_or_never().is_some());
    }

    #[test]
    fn a_refused_try_costs_no_turn_and_passes_no_limit() {
        let gate = FairGate::new(2, 1);
        let of_a = gate.try_enter("a").unwrap();
        assert!(gate.try_enter("a").is_none());
        let _of_b = gate.try_enter("b").unwrap();
        assert!(gate.try_enter("c").is_none());
        let (of_c, _of_d) = (gate.enter("c"), gate.enter("d"));
        drop(of_a);
        assert!(of_c.now_or_never().is_some());
    }

    #[test]
    fn a_tenant_is_held_to_its_own_limit_and_a_cancelled_wait_frees_nothing_twice() {
        let gate = FairGate::new(3, 1);
        let inside = gate.enter("a").now_or_never().unwrap();
        assert!(gate.enter("a").now_or_never().is_none());
        assert!(gate.enter("b").now_or_never().is_some());
        drop(inside);
        let state = gate.0.lock();
        assert_eq!((state.taken, state.tenants.len()), (0, 0));
    }
}
