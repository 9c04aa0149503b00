//! Events on their way to the stream. Adding one never waits, and what is dropped is reported.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use praxa_baton::{Envelope, buffer::Buffer};
use praxa_service::Context;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_WAITING: usize = 10_000;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// Appends are scarce, so events wait this long for company.
const INTERVAL: Duration = Duration::from_millis(250);
const LAST_PATIENCE: Duration = Duration::from_secs(3);

pub struct Outbox {
    buffer: Buffer,
    instance: Uuid,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By tenant.
    waiting: HashMap<String, Vec<Envelope>>,
    count: usize,
    bytes: usize,
    /// By tenant and vendor.
    dropped: HashMap<(String, String), Losses>,
}

/// Running totals by reason, and whether they have been reported.
type Losses = (BTreeMap<&'static str, u64>, bool);

impl Outbox {
    pub fn new(context: &Context) -> Self {
        Self { buffer: Buffer::new(&context.nats.jetstream), instance: Uuid::new_v4(), state: Mutex::default() }
    }

    pub fn push(&self, event: Value) {
        let [tenant, vendor] =
            ["tenant_id", "vendor_id"].map(|name| event[name].as_str().unwrap_or_default().to_owned());
        let accepted = Envelope::accept(event, &tenant);
        let mut state = self.state.lock();
        let reason = match accepted {
            Ok(event) if state.count < MAX_WAITING && state.bytes < MAX_WAITING_BYTES => {
                return state.add(tenant, event);
            }
            Ok(_) => "buffer_full",
            Err(_) => "refused",
        };
        let (totals, is_reported) = state.dropped.entry((tenant, vendor)).or_default();
        *totals.entry(reason).or_default() += 1;
        *is_reported = false;
    }

    /// Sends while `work` runs, and for a moment after. A flush is not cut short before that, since it would lose what it took.
    pub async fn send_during<T>(&self, work: impl Future<Output = T>) -> T {
        let ended = CancellationToken::new();
        let mut sending = pin!(async {
            while ended.run_until_cancelled(sleep(INTERVAL)).await.is_some() {
                self.flush().await;
            }
            self.flush().await;
        });
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = &mut sending => unreachable!("it sends until the work has ended"),
        };
        ended.cancel();
        _ = timeout(LAST_PATIENCE, sending).await;
        outcome
    }

    /// What cannot be sent stays for the next time.
    async fn flush(&self) {
        let (waiting, mut all_sent) = (std::mem::take(&mut self.state.lock().waiting), true);
        for (tenant, events) in waiting {
            all_sent = all_sent && self.buffer.add(&tenant, &events).await.is_ok();
            let mut state = self.state.lock();
            state.count -= events.len();
            state.bytes -= events.iter().map(|event| event.json.len()).sum::<usize>();
            if !all_sent {
                events.into_iter().for_each(|event| state.add(tenant.clone(), event));
            }
        }
        if all_sent {
            self.losses().into_iter().for_each(|report| self.push(report));
        }
    }

    fn losses(&self) -> Vec<Value> {
        let mut state = self.state.lock();
        let changed = state.dropped.iter_mut().filter(|(_, (_, is_reported))| !is_reported);
        let reports = changed.map(|((tenant, vendor), (totals, is_reported))| {
            *is_reported = true;
            let payload = json!({"instance_id": self.instance, "dropped": totals});
            super::envelope(tenant, vendor, self.instance.to_string(), "client_report", SystemTime::now(), payload)
        });
        reports.collect()
    }
}

impl State {
    fn add(&mut self, tenant: String, event: Envelope) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + event.json.len());
        self.waiting.entry(tenant).or_default().push(event);
    }
}

#[cfg(test)]
mod tests {
    use praxa_baton::buffer::STREAM;
    use praxa_testkit::{Backing, TENANT};

    use super::*;

    #[tokio::test]
    async fn a_flush_that_has_begun_when_the_work_ends_is_finished() {
        let backing = Backing::start().await;
        let context = backing.context("").await;
        let outbox = Outbox::new(&context);
        for tenant in [TENANT.to_owned(), TENANT.replace('0', "1")] {
            let (at, payload) = (SystemTime::now(), json!({"intent": "A note"}));
            outbox.push(crate::baton::envelope(&tenant, "shop", "one".to_owned(), "annotation", at, payload));
        }
        assert_eq!(outbox.state.lock().waiting.len(), 2);

        let until_taken = async {
            while !outbox.state.lock().waiting.is_empty() {
                tokio::task::yield_now().await;
            }
        };
        outbox.send_during(until_taken).await;
        assert_eq!(praxa_journal::last_position(&context.nats, STREAM).await.unwrap(), 2);
    }
}
