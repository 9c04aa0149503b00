//! Sharing the run log among tenants.
//!
//! A tenant may take up six times what is still free. Alone, that is 60% of the log, and a second tenant then has most
//! of the next 10%. So whoever fills the log is refused first, and long before anyone else.

use std::collections::HashMap;

use parking_lot::Mutex;
use praxa_contract::{ErrorCode, Problem};
use praxa_journal::{Error, Log, Usage, troubles};

/// A full stream would refuse the appends that let runs finish, so only this much of it is given to new runs.
const ADMISSIBLE: f64 = 0.7;
const SHARE_OF_FREE: u64 = 6;

pub struct Room {
    log: Log,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// As last measured, with `uncounted` added.
    usage: Usage,
    total_bytes: u64,
    /// This replica's admissions that the archive has not counted yet, by a number of their own.
    uncounted: HashMap<u64, Uncounted>,
    last_number: u64,
}

struct Uncounted {
    tenant: String,
    bytes: u64,
    /// Known once it is stored.
    position: Option<u64>,
}

/// Room for one admission. It is given back when dropped, unless the admission was stored.
pub struct Claim<'a> {
    state: &'a Mutex<State>,
    number: u64,
}

impl Room {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone(), state: Mutex::default() }
    }

    pub async fn measure(&self) -> Result<(), Error> {
        let mut usage = self.log.usage().await?;
        let mut state = self.state.lock();
        if usage.fullness >= ADMISSIBLE {
            troubles::report(
                "The run log is 70% full, so no new runs are admitted. `praxa admin tenants` shows who fills it.",
            );
        }
        state
            .uncounted
            .retain(|_, admission| admission.position.is_none_or(|position| position > usage.counted_through));
        for Uncounted { tenant, bytes, .. } in state.uncounted.values() {
            *usage.bytes_by_tenant.entry(tenant.clone()).or_default() += bytes;
        }
        (state.total_bytes, state.usage) = (usage.bytes_by_tenant.values().sum(), usage);
        Ok(())
    }

    pub fn bytes_of(&self, tenant: &str) -> u64 {
        self.state.lock().usage.bytes_by_tenant.get(tenant).copied().unwrap_or(0)
    }

    pub fn claim(&self, tenant: &str, bytes: u64) -> Result<Claim<'_>, Problem> {
        let mut state = self.state.lock();
        state.check(tenant, bytes)?;
        *state.usage.bytes_by_tenant.entry(tenant.to_owned()).or_default() += bytes;
        let number = state.last_number + 1;
        (state.last_number, state.total_bytes) = (number, state.total_bytes + bytes);
        state.uncounted.insert(number, Uncounted { tenant: tenant.to_owned(), bytes, position: None });
        Ok(Claim { state: &self.state, number })
    }
}

impl State {
    fn check(&self, tenant: &str, bytes: u64) -> Result<(), Problem> {
        let Usage { fullness, limit_bytes, bytes_by_tenant, .. } = &self.usage;
        let admissible = (*limit_bytes as f64 * ADMISSIBLE) as u64;
        let fits = |own: u64, all: u64| {
            *limit_bytes == 0 || own + bytes <= SHARE_OF_FREE * admissible.saturating_sub(all + bytes)
        };
        if !fits(0, 0) {
            let most = admissible * SHARE_OF_FREE / (SHARE_OF_FREE + 1);
            let detail = format!(
                "The run would take {bytes} bytes of the run log, which admits {most} at once. The operator can raise storage.log_mebibytes."
            );
            Err(Problem::invalid(detail).with_status(413))
        } else if *fullness >= ADMISSIBLE {
            let detail = "The run log is 70% full, so no new runs are admitted. The operator can see what holds it back, or raise storage.log_mebibytes.";
            Err(Problem::new(ErrorCode::InternalFailed, detail).with_status(503).retry_after(30_000))
        } else if !fits(bytes_by_tenant.get(tenant).copied().unwrap_or(0), self.total_bytes) {
            let detail = "The tenant has used its share of what is free in the run log. Room comes back as older runs are trimmed.";
            Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(5000))
        } else {
            Ok(())
        }
    }
}

impl Claim<'_> {
    pub fn stored_at(self, position: u64) {
        self.state.lock().uncounted.entry(self.number).and_modify(|admission| admission.position = Some(position));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let state = &mut *self.state.lock();
        if state.uncounted.get(&self.number).is_some_and(|admission| admission.position.is_none())
            && let Some(Uncounted { tenant, bytes, .. }) = state.uncounted.remove(&self.number)
        {
            state.total_bytes -= bytes;
            state.usage.bytes_by_tenant.entry(tenant).and_modify(|own| *own -= bytes);
        }
    }
}
