//! A limit on admissions under way, so that an overloaded gateway refuses at once and does not queue.

use std::collections::HashMap;

use parking_lot::Mutex;
use praxa_contract::{ErrorCode, Problem};

const MAX_PER_TENANT: usize = 512;
const MAX_IN_ALL: usize = 4096;

/// How many there are in all, and for each tenant.
#[derive(Default)]
pub struct Arrivals(Mutex<(usize, HashMap<String, usize>)>);

pub struct Arrival<'a>(&'a Arrivals, &'a str);

impl Arrivals {
    pub fn enter<'a>(&'a self, tenant: &'a str) -> Result<Arrival<'a>, Problem> {
        let (total, tenants) = &mut *self.0.lock();
        if tenants.get(tenant).is_some_and(|count| *count >= MAX_PER_TENANT) {
            let detail = format!("The tenant has {MAX_PER_TENANT} runs being admitted at once, which is its limit.");
            return Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(1000));
        }
        if *total >= MAX_IN_ALL {
            return Err(Problem::unavailable("Admission is overloaded, and"));
        }
        *total += 1;
        *tenants.entry(tenant.to_owned()).or_default() += 1;
        Ok(Arrival(self, tenant))
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let (total, tenants) = &mut *self.0.0.lock();
        *total -= 1;
        match tenants.get_mut(self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = tenants.remove(self.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_at_its_limit_keeps_no_other_out_and_a_full_gateway_refuses_all() {
        let (arrivals, tenants) = (Arrivals::default(), Vec::from_iter((0..9).map(|number| number.to_string())));
        let fill = |tenant| Vec::from_iter((0..MAX_PER_TENANT).map(|_| arrivals.enter(tenant).unwrap()));
        let refusal = |tenant| arrivals.enter(tenant).err().map(|problem| problem.status);
        let first = fill(&tenants[0]);
        assert_eq!((refusal("0"), refusal("1")), (Some(429), None));
        let _others = Vec::from_iter(tenants[1..8].iter().map(|tenant| fill(tenant)));
        assert_eq!(refusal("8"), Some(503));
        drop(first);
        assert_eq!((refusal("0"), refusal("8")), (None, None));
    }
}
