//! Doing a job as its client, its approver and its worker would, and noting down what they saw.

use std::{sync::atomic::Ordering, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Answer, Client, GIVE_UP},
    system::World,
    work::{Job, Kind},
};

#[derive(Clone)]
pub struct Record {
    pub job: Job,
    /// Its path. Absent if the tenant could not pay.
    pub run: Option<String>,
    /// What a second submission with the same key named.
    pub replayed_as: Option<String>,
    /// Lists the runs of its batch or its schedule, or its forks.
    pub started_runs: Option<String>,
    pub events: Vec<Value>,
    /// Each summary that the client sent an approval of.
    pub approved: Vec<String>,
    pub reconciliations: usize,
    pub claims: usize,
    /// Its cancel or its message was accepted.
    pub was_interrupted: bool,
    /// Answers that no sound system gives.
    pub surprises: Vec<String>,
}

impl Record {
    pub fn run_id(&self) -> Option<String> {
        self.run.as_deref().map(|run| crate::fabric::id_of(run).to_owned())
    }

    /// A 409 is in order if an earlier try took effect.
    fn expect_success(&mut self, answer: Answer) {
        let is_in_order =
            answer.status < 300 || answer.status == 409 && (answer.was_retried || self.job.kind == Kind::Steered);
        self.surprises.extend((!is_in_order).then_some(answer.text));
    }

    /// Gives the path of the run that makes its refund.
    async fn submit(&mut self, client: &Client) -> Option<String> {
        let (job, path_of) = (&self.job, |id: &Value| Some(format!("/v1/runs/{}", id.as_str()?)));
        let (route, mut body) = job.request();
        match job.kind {
            Kind::ThroughMcp if self.run.is_some() => self.run.clone(),
            Kind::ThroughMcp => Some(client.call_tool("refund", job.arguments()).await),
            Kind::Batch => {
                let batch = client.post(route, body).await.body["id"].as_str()?.to_owned();
                self.started_runs = Some(format!("/v1/runs?batch_id={batch}"));
                client
                    .poll(&format!("/v1/batches/{batch}/results?format=json"), |page| {
                        path_of(&page["data"][0]["runId"])
                    })
                    .await
            }
            Kind::Scheduled => {
                let schedule = format!("/v1/schedules/{}", job.id());
                if self.run.is_none() {
                    body.as_object_mut().unwrap().remove("idempotencyKey");
                    self.started_runs = Some(format!("/v1/runs?schedule_id={}", job.id()));
                    // A time that has passed is refused, and an outage may outlast any margin.
                    let soon = || json!({"at": chrono::Utc::now() + Duration::from_secs(3), "request": body});
                    while client.get(&schedule).await.status == 404 {
                        let put = client.ask("PUT", &schedule, Some(&soon())).await;
                        assert!(put.status < 300 || put.body["fieldErrors"][0]["path"] == "at", "{}", put.text);
                    }
                }
                client.poll(&schedule, |found| path_of(&found["firings"][0]["runId"])).await
            }
            _ => {
                let Answer { location, body, text, .. } = client.post(route, body).await;
                self.surprises.extend((location.is_none() && body["code"] != "entitlement_failed").then_some(text));
                location
            }
        }
    }

    async fn respond(&mut self, world: &World, client: &Client, run: &str, event: &Value) {
        let job = self.job.clone();
        if event["type"] == "approval.required" {
            if job.kind == Kind::LongParked {
                self.surprises.extend(world.until_trimmed(job.tenant, run).await.err());
            }
            let verdict = if job.kind == Kind::Rejected { "rejected" } else { "approved" };
            let mut decision = json!({"action_digest": event["approvalId"], "decision": verdict});
            let mut route = format!("{run}/approve");
            if job.kind == Kind::Amended {
                route = format!("/v1/approvals/{}/decision", event["approvalId"].as_str().unwrap());
                decision = json!({"decision": verdict, "arguments": job.allowed_arguments()});
                self.approved.push(job.allowed_arguments().to_string());
            } else if job.kind != Kind::Rejected {
                self.approved.push(event["summary"].as_str().unwrap().to_owned());
            }
            self.expect_success(client.post(&route, decision).await);
        } else if event["code"] == "outcome_unknown" {
            self.reconciliations += 1;
            reconcile(world, client, run, &job).await;
        } else if event["code"] == "waiting_input" {
            let answer = json!({"text": job.id(), "toolCallId": "call00001"});
            self.expect_success(client.post(&format!("{run}/messages"), answer).await);
        } else if event["code"] == "waiting_caller" {
            self.work(world, client, run).await;
        }
    }

    /// Of the first workers, a third die before the refund, and a third between the refund and its report.
    async fn work(&mut self, world: &World, client: &Client, run: &str) {
        let call = client.post("/v1/calls/claim", json!({"runId": self.run_id()})).await.body;
        let Some(call_id) = call["toolCallId"].as_str() else { return };
        self.claims += 1;
        let steps = if self.claims == 1 { self.job.number % 3 } else { 2 };
        if steps > 0 {
            world.tools.state().calls.push(json!({"name": "refund", "arguments": call["arguments"]}));
        }
        if steps > 1 {
            let report = json!({"claim": call["claim"], "result": "refunded"});
            self.expect_success(client.post(&format!("{run}/calls/{call_id}/result"), report).await);
        }
    }
}

pub async fn perform(world: &World, job: Job) -> Record {
    let client = &world.tenants[job.tenant].client;
    let mut record = Record {
        run: None,
        replayed_as: None,
        started_runs: None,
        events: Vec::new(),
        approved: Vec::new(),
        reconciliations: 0,
        claims: 0,
        was_interrupted: false,
        surprises: Vec::new(),
        job: job.clone(),
    };
    record.run = record.submit(client).await;
    if let Some((kind, id)) =
        record.started_runs.as_ref().filter(|_| record.run.is_none()).and_then(|list| list.split_once("_id="))
    {
        let collection = if kind.ends_with("batch") { "batches" } else { "schedules" };
        record.surprises.push(format!("it waits as {}", client.get(&format!("/v1/{collection}/{id}")).await.text));
    }
    world.submitted.fetch_add(1, Ordering::Relaxed);
    let event = json!({
        "event_id": job.id(), "event_type": "annotation", "tenant_id": "local", "vendor_id": "chaos",
        "session_id": job.id(), "sequence_number": 1, "captured_at": chrono::Utc::now(),
        "consent_token": "yes", "payload": {"intent": "To be stored once."},
    });
    let ingested = client.post("/v0/events", event).await;
    record.surprises.extend((ingested.status >= 300).then_some(ingested.text));
    let Some(run) = record.run.clone() else { return record };

    let interrupting = async {
        let (route, body) = match job.kind {
            Kind::Cancelled => ("cancel", json!({})),
            Kind::Steered => ("messages", json!({"text": "Be brief."})),
            _ => return false,
        };
        sleep(job.interrupted_after).await;
        client.post(&format!("{run}/{route}"), body).await.status < 300
    };
    let watching = client.watch(&run, async |event| record.respond(world, client, &run, event).await);
    (record.events, record.was_interrupted) = tokio::join!(watching, interrupting);
    record.replayed_as = record.submit(client).await;
    if job.kind == Kind::Forked {
        record.started_runs = record.run_id().map(|id| format!("/v1/runs?forked_from={id}"));
        let fork = client.post(&format!("{run}/fork"), json!({"step": 1, "tools": "live"})).await;
        record.expect_success(fork);
    }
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
        let has_happened = world.tools.runs_of("refund").contains(&job.allowed_arguments());
        let outcome = if has_happened { "happened" } else { "not_happened" };
        let mut finding = json!({"toolCallId": pending["toolCallId"], "outcome": outcome});
        if !world.began_old {
            finding["attempt"] = pending["attempt"].clone();
        }
        if client.post(&format!("{run}/reconcile"), finding).await.status == 200 {
            return;
        }
        sleep(Duration::from_millis(500)).await;
    }
}
