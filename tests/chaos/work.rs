//! The jobs.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

pub const ANSWER: &str = "one two three four five six";
/// How many refunds the limit allows for each pot.
pub const POT: usize = 2;
pub const BATCH_ITEMS: usize = 3;
pub const AMENDED_AMOUNT: u64 = 150;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Turn,
    Lookup,
    SmallRefund,
    Approved,
    Rejected,
    Cancelled,
    Delegated,
    /// Calls a tool until its cap stops it.
    Endless,
    /// Approved only once it has been trimmed from the stream.
    LongParked,
    ThroughMcp,
    /// The client's own worker makes the refund, and may die before or after that.
    Function,
    /// One call, which races its neighbours for what a limit has left.
    Limited,
    Asked,
    /// A message comes at any moment, perhaps while the refund is being approved.
    Steered,
    Amended,
    Batch,
    Scheduled,
    /// Forked live once it has made its refund.
    Forked,
}

use Kind::*;

/// What the first release can do too.
const CORE: [Kind; 9] = [Turn, Lookup, SmallRefund, Approved, Approved, Rejected, Cancelled, Delegated, Endless];
const LATER: [Kind; 12] =
    [LongParked, ThroughMcp, Function, Function, Limited, Limited, Asked, Steered, Amended, Batch, Scheduled, Forked];

#[derive(Clone, Debug)]
pub struct Job {
    pub number: usize,
    pub tenant: usize,
    pub kind: Kind,
    /// When its cancel or its message is sent.
    pub interrupted_after: Duration,
}

pub fn plan(random: &mut StdRng, count: usize, is_core_only: bool) -> Vec<Job> {
    let deck = [&CORE[..], if is_core_only { &[] } else { &LATER }].concat();
    let mut kinds = Vec::from_iter(deck.iter().copied().cycle().take(count));
    kinds.chunks_mut(deck.len()).for_each(|kinds| kinds.shuffle(random));
    let job = |(number, kind)| {
        let tenant = match kind {
            // A turn states no cap, so it would hold all that the poor tenant has.
            Turn => 1,
            Limited => 0,
            _ if CORE.contains(&kind) => [0, 0, 0, 0, 1, 1, 1, 2][random.random_range(0..8)],
            _ => random.random_range(0..2),
        };
        Job { number, tenant, kind, interrupted_after: Duration::from_millis(random.random_range(0..1600)) }
    };
    kinds.into_iter().enumerate().map(job).collect()
}

impl Job {
    pub fn id(&self) -> String {
        format!("job-{}", self.number)
    }

    /// Of the refund that it asks for, which no other job's equal.
    pub fn arguments(&self) -> Value {
        let is_large = matches!(self.kind, Approved | LongParked | Rejected | Delegated | Steered | Amended);
        let mut arguments = json!({"amount": if is_large { 200 } else { 20 }, "job": self.number, "then": "slow"});
        if self.kind == Limited {
            arguments["pot"] = json!(self.number / 42);
        }
        arguments
    }

    /// Of the refund that may be made.
    pub fn allowed_arguments(&self) -> Value {
        let mut arguments = self.arguments();
        if self.kind == Amended {
            arguments["amount"] = json!(AMENDED_AMOUNT);
        }
        arguments
    }

    pub fn cap(&self) -> u64 {
        match self.kind {
            Endless => 400,
            Asked | Function | Steered | Amended => 5_000,
            _ => 2_000,
        }
    }

    /// The route that starts it, and the body. Both can be sent again.
    pub fn request(&self) -> (&'static str, Value) {
        let script = |steps: Value| json!({"steps": steps, "say": ANSWER, "slow": true});
        let (refund, id, policy) =
            (json!([["refund", self.arguments()]]), self.id(), json!({"maxCostMicros": self.cap()}));
        let task = match self.kind {
            Turn => {
                let message = json!({"id": "m", "role": "user", "parts": [{"type": "text", "text": script(json!([])).to_string()}]});
                let client = json!({"kind": "web", "name": "chaos", "version": "1"});
                let turn = json!({"apiVersion": "v1", "requestId": id, "idempotencyKey": id, "messages": [message], "client": client});
                return ("/v1/execute", turn);
            }
            Limited => {
                return (
                    "/v1/calls",
                    json!({"tool": "shop.refund", "arguments": self.arguments(), "idempotencyKey": id}),
                );
            }
            Batch => {
                let steps = |item| if item == 0 { json!([refund]) } else { json!([]) };
                let items =
                    Vec::from_iter((0..BATCH_ITEMS).map(|item| json!({"input": script(steps(item)).to_string()})));
                let batch = json!({"request": {"policy": policy}, "items": items, "maxCostMicros": 100_000, "idempotencyKey": id});
                return ("/v1/batches", batch);
            }
            Lookup => json!({"input": script(json!([[["lookup", {"then": "slow"}], ["lookup", {}]]]))}),
            Endless => json!({"input": {"steps": [[["lookup", {}]]], "forever": true}}),
            Delegated => {
                let task = script(json!([refund])).to_string();
                json!({"agentId": "lead", "input": script(json!([[["delegate", {"agent": "clerk", "task": task}]]]))})
            }
            Function => json!({
                "input": script(json!([[["app.refund", self.arguments()]]])),
                "functions": [{"name": "refund", "timeoutSeconds": 2}],
            }),
            Asked => {
                json!({"input": script(json!([[["praxa.ask", {"question": "Which?"}]], refund])), "questions": true})
            }
            _ => json!({"input": script(json!([refund]))}),
        };
        ("/v1/execute", json!({"mode": "task", "task": task, "idempotencyKey": id, "policy": policy}))
    }
}
