//! Holds the promises against what the clients, the tool server and the webhook receiver recorded.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use praxa_receipt::{Jwks, verify, verify_chain, verify_log};
use praxa_testkit::text_of;
use serde_json::{Value, json};

use super::{
    client::{Client, GIVE_UP, is_terminal},
    perform::Record,
    system::World,
    work::{ANSWER, BATCH_ITEMS, Kind, POT},
};

const READERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    NothingLost,
    ApprovedIsWhatRuns,
    WriteOnce,
    CapHolds,
    Provable,
    Isolated,
    LimitHolds,
    StartsOnce,
    WebhooksArrive,
}

/// What is said of one job afterwards.
#[derive(Default)]
struct Hindsight {
    resource: Value,
    events: Vec<Value>,
    receipt: Value,
    log: Vec<Value>,
    telemetry_events: usize,
    status_for_a_stranger: u16,
    /// Of its batch, its schedule or its forks.
    started_runs: Vec<Value>,
}

struct Books {
    credit: u64,
    balance: Value,
    receipts: Vec<Value>,
    newest_runs: Value,
}

pub struct Evidence {
    jobs: Vec<Hindsight>,
    tenants: Vec<Books>,
    jwks: Jwks,
    refunds: Vec<Value>,
    /// By run and sequence: the event, and every id that it came under.
    deliveries: HashMap<(String, u64), (Value, HashSet<String>)>,
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

impl Evidence {
    /// Gives holds and deliveries time to end. What is still open after that, the checker reports.
    pub async fn gather_when_quiet(world: &World, records: &[Record]) -> Self {
        let lists =
            records.iter().filter_map(|it| Some((&world.tenants[it.job.tenant].client, it.started_runs.as_ref()?)));
        let until_ended = async |(client, list): (&Client, &String)| {
            let has_ended = |runs: &Vec<Value>| !runs.is_empty() && runs.iter().all(|run| run["outcome"].is_string());
            client.poll(list, |page| page["data"].as_array().is_some_and(has_ended).then_some(())).await;
        };
        stream::iter(lists).for_each_concurrent(READERS, until_ended).await;
        let deadline = tokio::time::Instant::now() + GIVE_UP;
        for client in world.tenants.iter().map(|tenant| &tenant.client) {
            while tokio::time::Instant::now() < deadline
                && (client.get("/v1/usage").await.body["balance"]["heldMicros"] != 0
                    || !world.began_old
                        && client.get("/v1/batches?limit=200").await.text.contains(r#""status":"running""#)
                    || client.get("/v1/webhook-deliveries?status=pending").await.body["data"] != json!([]))
            {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        let expected =
            records.iter().filter_map(|record| Some((record.run_id()?, record.events.last()?["sequence"].as_u64()?)));
        let expected: Vec<_> = expected.collect();
        while tokio::time::Instant::now() < deadline && {
            let received = deliveries(world);
            !expected.iter().all(|last| received.contains_key(last))
        } {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Self::gather(world, records).await
    }

    pub async fn gather(world: &World, records: &[Record]) -> Self {
        let jobs = stream::iter(records).map(|record| Hindsight::of(world, record)).buffered(READERS).collect().await;
        let mut tenants = Vec::new();
        for tenant in &world.tenants {
            let audit = lines(&tenant.client.get("/v1/audit").await.text);
            tenants.push(Books {
                credit: tenant.credit,
                balance: tenant.client.get("/v1/usage").await.body["balance"].take(),
                receipts: audit.into_iter().filter(|line| line["type"] == "receipt").collect(),
                newest_runs: tenant.client.get("/v1/runs?limit=200").await.body,
            });
        }
        let jwks = serde_json::from_value(world.tenants[0].client.get("/.well-known/jwks.json").await.body).unwrap();
        Self { jobs, tenants, jwks, refunds: world.tools.runs_of("refund"), deliveries: deliveries(world) }
    }

    pub fn summary(&self, records: &[Record]) -> String {
        let mut outcomes = std::collections::BTreeMap::<_, usize>::new();
        self.jobs
            .iter()
            .for_each(|job| *outcomes.entry(job.resource["outcome"].as_str().unwrap_or("unpaid")).or_default() += 1);
        format!(
            "{} receipts, {} runs parked past a trim, {} refunds, {} denied by the limit, {} reconciliations, {} model retries, {} pieces of text withdrawn unstored, {} webhook events, {outcomes:?}",
            self.tenants.iter().map(|books| books.receipts.len()).sum::<usize>(),
            records.iter().filter(|record| record.job.kind == Kind::LongParked && !record.approved.is_empty()).count(),
            self.refunds.len(),
            self.jobs.iter().filter(|job| job.events.iter().any(|event| event["code"] == "limit_reached")).count(),
            records.iter().map(|record| record.reconciliations).sum::<usize>(),
            records.iter().flat_map(|record| &record.events).filter(|event| event["type"] == "retry").count(),
            records.iter().zip(&self.jobs).map(|(record, job)| record.events.len() - job.events.len()).sum::<usize>(),
            self.deliveries.len(),
        )
    }
}

fn deliveries(world: &World) -> HashMap<(String, u64), (Value, HashSet<String>)> {
    let mut deliveries = HashMap::<_, (Value, HashSet<_>)>::new();
    for request in world.receiver.received() {
        let mut body: Value = serde_json::from_str(&request.body).unwrap();
        let key = (body["run_id"].as_str().unwrap().to_owned(), body["data"]["sequence"].as_u64().unwrap());
        deliveries.entry(key).or_insert((body["data"].take(), HashSet::new())).1.insert(request.id);
    }
    deliveries
}

impl Hindsight {
    async fn of(world: &World, record: &Record) -> Self {
        let [client, stranger] =
            [0, 1].map(|offset| &world.tenants[(record.job.tenant + offset) % world.tenants.len()].client);
        let stored = client.get(&format!("/v1/telemetry/events?session_id=job-{}", record.job.number)).await;
        let telemetry_events = stored.body["data"].as_array().map_or(0, Vec::len);
        let Some(run) = &record.run else { return Self { telemetry_events, ..Self::default() } };
        let (resource, mut started_runs) = (client.get(run).await.body, Vec::new());
        if let Some(list) = &record.started_runs {
            started_runs = client.get(list).await.body["data"].as_array().cloned().unwrap_or_default();
        }
        Self {
            events: if resource["completedAt"].is_string() {
                client.watch(run, async |_| ()).await
            } else {
                Vec::new()
            },
            receipt: client.get(&format!("{run}/receipt")).await.body,
            log: lines(&client.get(&format!("{run}/log")).await.text),
            status_for_a_stranger: stranger.get(run).await.status,
            telemetry_events,
            started_runs,
            resource,
        }
    }
}

pub fn check(evidence: &Evidence, records: &[Record]) -> Vec<(Promise, String)> {
    let mut violations = Vec::new();
    for (record, hindsight) in records.iter().zip(&evidence.jobs) {
        let name = format!("{:?}, run {:?}", record.job, record.run_id());
        let mut require = |promise, holds: bool, complaint: &str| {
            violations.extend((!holds).then(|| (promise, format!("{name}: {complaint}"))))
        };
        check_job(evidence, record, hindsight, &mut require);
    }
    let mut pots = HashMap::<u64, usize>::new();
    evidence
        .refunds
        .iter()
        .filter_map(|refund| refund["pot"].as_u64())
        .for_each(|pot| *pots.entry(pot).or_default() += 1);
    let overdrawn = pots.into_iter().filter(|(_, refunds)| *refunds > POT);
    violations
        .extend(overdrawn.map(|(pot, refunds)| (Promise::LimitHolds, format!("pot {pot} paid {refunds} refunds"))));
    for (number, books) in evidence.tenants.iter().enumerate() {
        let mut require = |promise, holds: bool, complaint: &str| {
            violations.extend((!holds).then(|| (promise, format!("tenant {number}: {complaint}"))))
        };
        let micros = |name: &str| books.balance[name].as_u64().unwrap_or_else(|| panic!("{}", books.balance));
        let roots =
            books.receipts.iter().map(|line| &line["receipt"]).filter(|receipt| receipt["parentRunId"].is_null());
        let billed: u64 = roots.map(|receipt| receipt["usage"]["billableAmountMicros"].as_u64().unwrap()).sum();
        require(Promise::CapHolds, micros("heldMicros") == 0, "a hold is left");
        require(
            Promise::CapHolds,
            micros("availableMicros") + micros("spentMicros") == books.credit,
            "its books do not add up to its credit",
        );
        require(Promise::CapHolds, micros("spentMicros") == billed, "it paid other than its receipts say");

        let verified =
            books.receipts.iter().map(|line| verify(&serde_json::from_value(line.clone()).unwrap(), &evidence.jwks));
        let chain = verified.collect::<Result<Vec<_>, _>>().and_then(|receipts| verify_chain(&receipts));
        require(Promise::Provable, chain.is_ok(), &format!("{chain:?}"));
        let listed = books.newest_runs.to_string();
        let mut strangers = records.iter().filter(|record| record.job.tenant != number).filter_map(Record::run_id);
        require(Promise::Isolated, !strangers.any(|id| listed.contains(&id)), "it lists another's run");
    }
    violations
}

/// Text may be missing from the log only if a `retry` withdrew it, and nothing else has its sequence.
fn without_lost_text<'a>(seen: &'a [Value], stored: &[Value]) -> Vec<&'a Value> {
    let is_lost = |place: usize| {
        let next = seen[place..].iter().find(|event| event["type"] == "retry" || event["type"] == "model.started");
        seen[place]["type"] == "text.delta"
            && next.is_some_and(|event| event["type"] == "retry")
            && stored.iter().all(|event| event["sequence"] != seen[place]["sequence"])
    };
    (0..seen.len()).filter(|place| !is_lost(*place)).map(|place| &seen[place]).collect()
}

fn check_job(
    evidence: &Evidence,
    record: &Record,
    hindsight: &Hindsight,
    require: &mut impl FnMut(Promise, bool, &str),
) {
    use Promise::*;
    let (job, resource) = (&record.job, &hindsight.resource);
    require(NothingLost, record.surprises.is_empty(), &record.surprises.join("; "));
    require(NothingLost, hindsight.telemetry_events == 1, "its telemetry event is not stored once");

    let refunds: Vec<_> = evidence.refunds.iter().filter(|refund| refund["job"] == job.number).collect();
    require(WriteOnce, refunds.len() <= 1, "the refund was made more than once");
    let was_allowed = |refund: &Value| {
        refund["amount"] == 20 || record.approved.iter().any(|summary| summary.ends_with(&refund.to_string()))
    };
    let as_approved = refunds.iter().all(|refund| **refund == job.allowed_arguments() && was_allowed(refund));
    require(ApprovedIsWhatRuns, as_approved, "a refund was made that nobody approved");
    require(NothingLost, record.run.is_some() || job.tenant == 2, "it never started");
    let Some(run_id) = record.run_id() else { return };
    if record.started_runs.is_some() {
        let (started, wanted) = (&hindsight.started_runs, if job.kind == Kind::Batch { BATCH_ITEMS } else { 1 });
        require(StartsOnce, started.len() == wanted, &format!("it started {} runs, not {wanted}", started.len()));
        require(
            NothingLost,
            started.iter().all(|run| run["status"] == "completed"),
            &format!("of its runs: {started:?}"),
        );
    }

    let ends = record.events.iter().filter(|event| is_terminal(event)).count();
    require(NothingLost, ends == 1, &format!("its stream had {ends} terminal events; now {resource}"));
    let seen = without_lost_text(&record.events, &hindsight.events);
    require(
        NothingLost,
        seen.into_iter().eq(&hindsight.events),
        "its stream, as resumed, is not what the log now holds",
    );
    require(NothingLost, record.replayed_as == record.run, "its idempotency key named another run");
    let (status, outcome) =
        (resource["status"].as_str().unwrap_or_default(), resource["outcome"].as_str().unwrap_or_default());
    let is_as_expected = match job.kind {
        Kind::Cancelled => record.was_interrupted == (status == "cancelled"),
        // The call never went out: its connection was cut, or its gateway was paused until its hold had lapsed.
        Kind::ThroughMcp | Kind::Limited if resource["failure"]["retryable"] == true => refunds.is_empty(),
        Kind::ThroughMcp => status == "completed",
        Kind::Limited => status == "completed" || record.events.iter().any(|event| event["code"] == "limit_reached"),
        Kind::Endless => outcome == "partial",
        _ => status == "completed" && resource["result"]["text"] == ANSWER && text_of(&record.events).ends_with(ANSWER),
    };
    require(NothingLost, is_as_expected, &format!("it ended as {status}: {}", resource["failure"]));

    let count = |member: &str, value: &str| hindsight.events.iter().filter(|event| event[member] == value).count();
    let steered = usize::from(job.kind == Kind::Steered && record.was_interrupted);
    require(NothingLost, count("code", "steered") == steered, "its message was not taken exactly once");
    let answers = hindsight.events.iter().filter(|event| event["result"].to_string().contains(&job.id())).count();
    require(NothingLost, answers == usize::from(job.kind == Kind::Asked), "its answer was not taken exactly once");

    let says_refunded = !matches!(job.kind, Kind::Lookup | Kind::Endless | Kind::Delegated)
        && count("type", "tool.completed") > answers;
    require(ApprovedIsWhatRuns, !says_refunded || !refunds.is_empty(), "it tells of a refund that was not made");
    let tells_of_refund =
        outcome == "outcome_unknown" || record.events.iter().any(|event| event["type"] == "tool.completed");
    require(WriteOnce, refunds.is_empty() || tells_of_refund, "it hides a refund that was made");
    let billed = resource["usage"]["billableAmountMicros"].as_u64().unwrap_or_default();
    require(CapHolds, billed <= job.cap(), "it was billed beyond its cap");

    let signed =
        serde_json::from_value(hindsight.receipt.clone()).map_err(|_| format!("no receipt: {}", hindsight.receipt));
    let proof = signed.and_then(|signed| {
        verify(&signed, &evidence.jwks)
            .and_then(|receipt| verify_log(&receipt, &hindsight.log))
            .map_err(|error| error.0)
    });
    require(Provable, proof == Ok(false), &format!("{proof:?}"));
    require(Provable, hindsight.receipt["receipt"]["usage"] == resource["usage"], "its receipt differs from its usage");
    require(Isolated, hindsight.status_for_a_stranger == 404, "another tenant can read it");
    for event in &hindsight.events {
        let delivery = evidence.deliveries.get(&(run_id.clone(), event["sequence"].as_u64().unwrap()));
        let arrived = delivery.is_some_and(|(delivered, ids)| delivered == event && ids.len() == 1);
        require(WebhooksArrive, arrived, &format!("event {} was not delivered under one id", event["sequence"]));
    }
}
