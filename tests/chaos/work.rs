//! The jobs, and what their clients note down.

use std::{sync::atomic::Ordering, time::Duration};

use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Client, GIVE_UP},
    system::World,
};

pub const CAP_MICROS: u64 = 2_000;
pub const ANSWER: &str = "one two three four five six";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Turn,
    Lookup,
    SmallRefund,
    Approved,
    /// Approved only once it has been trimmed from the stream.
    LongParked,
    Rejected,
    Cancelled,
    Delegated,
    /// Calls a tool until its cap stops it.
    Endless,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub number: usize,
    pub tenant: usize,
    pub kind: Kind,
    cancel_after: Duration,
}

#[derive(Clone)]
pub struct Record {
    pub job: Job,
    /// Its path. Absent if the tenant could not pay.
    pub run: Option<String>,
    /// What a second submission with the same key named.
    pub replayed_as: Option<String>,
    pub events: Vec<Value>,
    /// Each summary that the client sent an approval of.
    pub approved: Vec<String>,
    pub reconciliations: usize,
    pub cancel_acknowledged: bool,
    /// Answers that no sound system gives.
    pub surprises: Vec<String>,
}

pub fn plan(random: &mut StdRng, count: usize) -> Vec<Job> {
    use Kind::*;
    let kinds = [
        Turn,
        Lookup,
        SmallRefund,
        SmallRefund,
        Approved,
        Approved,
        LongParked,
        Rejected,
        Cancelled,
        Delegated,
        Endless,
    ];
    let job = |number| {
        let (kind, tenant) =
            (kinds[random.random_range(0..kinds.len())], [0, 0, 0, 0, 1, 1, 1, 2][random.random_range(0..8)]);
        // A turn states no cap, so it would hold all that the poor tenant has.
        let tenant = if kind == Turn { 1 } else { tenant };
        Job { number, tenant, kind, cancel_after: Duration::from_millis(random.random_range(0..1200)) }
    };
    (0..count).map(job).collect()
}

impl Job {
    /// Of its refund, which no other job's equal.
    pub fn arguments(&self) -> Value {
        let amount = if matches!(self.kind, Kind::SmallRefund | Kind::Cancelled) { 20 } else { 200 };
        json!({"amount": amount, "job": self.number, "then": "slow"})
    }

    fn body(&self) -> Value {
        let script = |steps: Value| json!({"steps": steps, "say": ANSWER, "slow": true});
        let refund = script(json!([[["refund", self.arguments()]]]));
        let task = match self.kind {
            Kind::Turn => {
                let message = json!({"id": "m", "role": "user", "parts": [{"type": "text", "text": script(json!([])).to_string()}]});
                let (id, client) =
                    (format!("job-{}", self.number), json!({"kind": "web", "name": "chaos", "version": "1"}));
                return json!({"apiVersion": "v1", "requestId": id, "idempotencyKey": id, "messages": [message], "client": client});
            }
            Kind::Lookup => json!({"input": script(json!([[["lookup", {"then": "slow"}], ["lookup", {}]]]))}),
            Kind::Endless => json!({"input": {"steps": [[["lookup", {}]]], "forever": true}}),
            Kind::Delegated => {
                json!({"agentId": "lead", "input": script(json!([[["delegate", {"agent": "clerk", "task": refund.to_string()}]]]))})
            }
            _ => json!({"input": refund}),
        };
        json!({"mode": "task", "task": task, "idempotencyKey": format!("job-{}", self.number), "policy": {"maxCostMicros": self.cap()}})
    }

    pub fn cap(&self) -> u64 {
        if self.kind == Kind::Endless { 400 } else { CAP_MICROS }
    }
}

impl Record {
    pub fn run_id(&self) -> Option<String> {
        self.run.as_deref().map(|run| crate::fabric::id_of(run).to_owned())
    }
}

pub async fn perform(world: &World, job: Job) -> Record {
    let client = &world.tenants[job.tenant].client;
    let submitted = client.post("/v1/execute", job.body()).await;
    world.submitted.fetch_add(1, Ordering::Relaxed);
    let mut record = Record {
        run: submitted.location.clone(),
        replayed_as: None,
        events: Vec::new(),
        approved: Vec::new(),
        reconciliations: 0,
        cancel_acknowledged: false,
        surprises: Vec::new(),
        job: job.clone(),
    };
    let event = json!({
        "event_id": format!("job-{}", job.number), "event_type": "annotation", "tenant_id": "local", "vendor_id": "chaos",
        "session_id": format!("job-{}", job.number), "sequence_number": 1, "captured_at": chrono::Utc::now(),
        "consent_token": "yes", "payload": {"intent": "To be stored once."},
    });
    let ingested = client.post("/v0/events", event).await;
    record.surprises.extend((ingested.status >= 300).then_some(ingested.text));
    let Some(run) = submitted.location else {
        record.surprises.extend((submitted.body["code"] != "entitlement_failed").then_some(submitted.text));
        return record;
    };

    let cancelling = async {
        job.kind == Kind::Cancelled && {
            sleep(job.cancel_after).await;
            client.post(&format!("{run}/cancel"), json!({})).await.status == 200
        }
    };
    let watching = client.watch(&run, async |event| {
        if event["type"] == "approval.required" {
            if job.kind == Kind::LongParked {
                record.surprises.extend(world.until_trimmed(job.tenant, &run).await.err());
            }
            let approves = job.kind != Kind::Rejected;
            record.approved.extend(approves.then(|| event["summary"].as_str().unwrap().to_owned()));
            let decision = json!({"action_digest": event["approvalId"], "decision": if approves { "approved" } else { "rejected" }});
            let answer = client.post(&format!("{run}/approve"), decision).await;
            record.surprises.extend((answer.status != 200 && !(answer.status == 409 && answer.was_retried)).then_some(answer.text));
        } else if event["code"] == "outcome_unknown" {
            record.reconciliations += 1;
            reconcile(world, client, &run, &job).await;
        }
    });
    (record.events, record.cancel_acknowledged) = tokio::join!(watching, cancelling);
    record.replayed_as = client.post("/v1/execute", job.body()).await.location;
    record
}

/// As a person would: by looking in the shop's own records. `not_happened` is refused while the call could still land.
async fn reconcile(world: &World, client: &Client, run: &str, job: &Job) {
    let deadline = Instant::now() + GIVE_UP;
    while Instant::now() < deadline {
        let pending = client.get(run).await.body["pendingReconciliation"].take();
        if pending.is_null() {
            return;
        }
        let outcome =
            if world.tools.runs_of("refund").contains(&job.arguments()) { "happened" } else { "not_happened" };
        let finding = json!({"toolCallId": pending["toolCallId"], "attempt": pending["attempt"], "outcome": outcome});
        if client.post(&format!("{run}/reconcile"), finding).await.status == 200 {
            return;
        }
        sleep(Duration::from_millis(500)).await;
    }
}
