//! Runs that have left the stream: reading them, erasing them, and rebuilding from them.

use std::fs;

use praxa_journal::{History, now_ms};
use praxa_run::{
    RunKey,
    events::{Claimed, event::Kind},
};
use praxa_testkit::{Api, eventually, receiver::Receiver, types_of};
use serde_json::{Value, json};
use sqlx::Row;

use crate::fabric::{EGRESS, Fabric, id_of, settled, start, task};

pub const BRIEF: &str = "[storage]\nkeep_in_log_seconds = 1\n";

/// Its first commit is large enough for the object store.
pub fn refund_task(note: &str) -> Value {
    let script = json!({"steps": [[["refund", {"note": note}]]], "say": note, "padding": "x".repeat(70_000)});
    json!({"mode": "task", "task": {"input": script}, "idempotencyKey": note})
}

pub async fn approved_run(api: &Api, task: Value) -> String {
    let run = start(api, task).await;
    let approval = api.follow(&run, 0).await.until("approval.required").await;
    api.decide(&run, &approval, "approved").await.ok();
    api.until(&run, "completed").await;
    run
}

/// All that the API says of a finished run.
pub async fn portrait(api: &Api, run: &str) -> Value {
    json!({
        "run": api.get(run).await.ok(),
        "events": api.events(run).await,
        "resumed": api.follow(run, 3).await.finish().await,
        "receipt": api.get(&format!("{run}/receipt")).await.ok(),
        "log": api.get(&format!("{run}/log")).await.text,
    })
}

pub async fn verify(fabric: &Fabric, run: &str) -> String {
    for (name, command) in [
        ("receipt", &["receipt", id_of(run)][..]),
        ("jwks", &["receipt", "jwks"]),
        ("log", &["runs", "log", id_of(run)]),
    ] {
        fs::write(fabric.backing.directory.path().join(name), fabric.cli(command).await).unwrap();
    }
    fabric.cli(&["receipt", "verify", "receipt", "--jwks", "jwks", "--log", "log"]).await
}

#[tokio::test]
async fn a_run_its_stream_its_receipt_and_its_key_work_after_it_has_left_the_stream() {
    let (mut fabric, receiver) = (Fabric::start(&format!("{BRIEF}{EGRESS}")).await, Receiver::start(200).await);
    let api = fabric.api.clone();
    api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    fabric.kill("webhook-dispatcher");
    let run = approved_run(&api, refund_task("first")).await;
    let before = portrait(&api, &run).await;

    fabric.until_messages_in("RUNS", 0).await;
    fabric.until_messages_in("OBJ_RUN_CONTENT", 0).await;
    fabric.restart("webhook-dispatcher").await;
    receiver.until_requests(before["events"].as_array().unwrap().len()).await;

    assert_eq!(portrait(&api, &run).await, before);
    let again = api.post("/v1/execute", refund_task("first")).await.ok();
    assert_eq!(json!([again["replayed"], again["id"], again["status"]]), json!([true, id_of(&run), "completed"]));
    let other = json!({"mode": "task", "task": {"input": "other"}, "idempotencyKey": "first"});
    assert_eq!(api.post("/v1/execute", other).await.refusal(), (409, "conflict"));
    assert_eq!(api.post(&format!("{run}/cancel"), json!({})).await.status, 409);
    assert_eq!(fabric.operator.new_tenant(0).await.0.get(&run).await.status, 404);
    assert_eq!((fabric.tools.runs_of("refund").len(), &settled(&api).await["totals"]["runs"]), (1, &json!(1)));
}

#[tokio::test]
async fn projections_are_rebuilt_from_the_archives_open_and_finished_runs() {
    let fabric = Fabric::start(BRIEF).await;
    let (api, (parked, approval)) = (&fabric.api, fabric.park(json!({"amount": 1})).await);
    for note in ["a", "b", "c"] {
        approved_run(api, refund_task(note)).await;
    }
    fabric.until_messages_in("RUNS", 0).await;

    let views = async || {
        let simulated =
            api.post("/v1/policy/simulate", json!({"rules": [{"name": "no", "tool": "*", "decision": "deny"}]}));
        json!([api.get("/v1/runs").await.ok(), api.get("/v1/approvals").await.ok(), simulated.await.ok()])
    };
    let before = views().await;
    assert_eq!((before[0]["data"].as_array().unwrap().len(), &before[2]["callsChanged"]), (4, &json!(4)));
    fabric.sql("delete from gateway.runs; delete from approval.inbox; delete from approval.ruled_runs").await;
    tokio::join!(fabric.cli(&["admin", "rebuild", "runs"]), fabric.cli(&["admin", "rebuild", "inbox"]));
    assert_eq!(views().await, before);

    api.decide(&parked, &approval, "approved").await.ok();
    api.until(&parked, "completed").await;
    fabric.until_messages_in("RUNS", 0).await;
}

#[tokio::test]
async fn a_run_admitted_after_a_fence_outlives_the_fence() {
    let fabric = Fabric::start(BRIEF).await;
    let (api, log) = (&fabric.api, fabric.log().await);
    let mut history = History::new(RunKey::for_idempotency_key(&fabric.tenant, "owner", "fenced"));
    let fence = history.chain.fence("hold_0", now_ms()).unwrap();
    log.append(&mut history, fence).await.unwrap();
    let run = start(api, refund_task("fenced")).await;
    assert_eq!(id_of(&run), history.chain.key.run.to_string());
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    fabric.until_messages_in("RUNS", 0).await;

    api.decide(&run, &approval, "approved").await.ok();
    assert_eq!(settled(api).await["balance"]["spentMicros"], 30);
    assert!(verify(&fabric, &run).await.starts_with("Valid"));
}

#[tokio::test]
async fn a_writer_that_slept_through_a_run_or_through_its_holds_release_starts_nothing() {
    let fabric = Fabric::start(BRIEF).await;
    fabric.put_policy(json!([{"name": "all", "tool": "*", "decision": "auto"}])).await;
    let (api, log) = (&fabric.api, fabric.log().await);
    let run = start(api, refund_task("once")).await;
    api.until(&run, "completed").await;
    let before = portrait(api, &run).await;
    fabric.until_messages_in("RUNS", 0).await;

    let key = RunKey::new(&fabric.tenant, id_of(&run).parse().unwrap());
    let original = log.load(&key).await.unwrap().chain.run.unwrap();
    let open = async |key: RunKey, hold_id: &str| {
        let (mut history, mut terms) = (History::new(key), (*original.terms).clone());
        terms.hold_id = hold_id.to_owned();
        let mut opening = history.chain.admit("late", terms, &[], original.created_at_ms).unwrap();
        // As a scheduler stores it, whose claim must not pass for a sign that it has been checked.
        opening.events.push(Kind::Claimed(Claimed { token: 1 }));
        log.append(&mut history, opening).await
    };
    assert!(open(key, &original.terms.hold_id).await.is_err());
    assert_eq!(api.post(&format!("{run}/cancel"), json!({})).await.status, 409);
    fabric.until_messages_in("RUNS", 0).await;
    assert_eq!(portrait(api, &run).await, before);
    assert_eq!(api.get("/v1/runs").await.ok()["data"][0]["status"], "completed");

    let unfunded = RunKey::new(&fabric.tenant, "00000000-0000-8000-8000-000000000001".parse().unwrap());
    let mut fenced = History::new(unfunded.clone());
    log.update::<praxa_journal::Error>(&mut fenced, |chain| Ok(chain.fence("hold_0", now_ms()))).await.unwrap();
    fabric.until_messages_in("RUNS", 0).await;
    open(unfunded.clone(), "hold_0").await.unwrap();
    let failed = api.until(&format!("/v1/runs/{}", unfunded.run), "failed").await;
    assert_eq!(failed["failure"]["message"], "The run was admitted after its hold had lapsed.");
    assert_eq!(failed["failure"]["retryable"], true);
    assert_eq!((fabric.tools.runs_of("refund").len(), fabric.model.requests().len()), (1, 2));
    fabric.until_messages_in("RUNS", 0).await;

    // One that is only late goes ahead.
    let late = RunKey::new(&fabric.tenant, "00000000-0000-8000-8000-000000000002".parse().unwrap());
    open(late.clone(), "hold_1").await.unwrap();
    api.until(&format!("/v1/runs/{}", late.run), "completed").await;
}

#[tokio::test]
async fn a_hold_that_is_swept_after_its_run_has_left_the_stream_still_ends() {
    let fabric = Fabric::start(&format!("{BRIEF}[billing]\nadmit_within_seconds = 6")).await;
    let api = &fabric.api;
    let (finished, (parked, approval)) = (approved_run(api, refund_task("once")).await, fabric.park(json!({})).await);
    fabric.until_messages_in("RUNS", 0).await;
    // As a gateway leaves it that dies after reserving for a repeat of the request.
    let again = praxa_proto::api::ReserveRequest {
        tenant_id: fabric.tenant.clone(),
        run_id: id_of(&finished).to_owned(),
        amount_micros: 100,
        ..Default::default()
    };
    let billing = fabric.backing.peer(&fabric.backing.variables["PRAXA_BILLING_URL"]);
    praxa_proto::api::billing_service_client::BillingServiceClient::new(billing).reserve(again).await.unwrap();
    eventually("the sweep", async || {
        fabric.sql("select from billing.holds where not admitted").await.is_empty().then_some(())
    })
    .await;

    api.decide(&parked, &approval, "approved").await.ok();
    assert_eq!(settled(api).await["balance"]["spentMicros"], 60);
}

#[tokio::test]
async fn erasing_a_run_removes_its_familys_content_from_both_stores_and_its_receipt_still_verifies() {
    const SECRET: &str = "kept-nowhere";
    let (fabric, receiver) = (Fabric::start(EGRESS).await, Receiver::start(200).await);
    let api = &fabric.api;
    api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    fabric.put("/v1/agents/clerk", json!({})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
    let errand = json!({"steps": [[["refund", {"note": SECRET}]]], "say": SECRET}).to_string();
    let script = json!({"steps": [[["delegate", {"agent": "clerk", "task": errand}]]], "padding": "x".repeat(70_000)});
    let body = task(json!({"input": script, "agentId": "lead"}), json!({}));
    let (run, spared) = (approved_run(api, body).await, approved_run(api, refund_task("spared")).await);
    let (before, spared_before) = (portrait(api, &run).await, portrait(api, &spared).await);
    let child = format!("/v1/runs/{}", before["run"]["children"][0]["runId"].as_str().unwrap());

    let erase = async |run: &str| api.send(api.request("DELETE", &format!("{run}/content"))).await.status;
    assert_eq!((erase(&child).await, erase(&fabric.park(json!({})).await.0).await), (409, 409));
    eventually("telemetry", async || api.get("/v1/telemetry/events").await.text.contains(SECRET).then_some(())).await;
    let archived = "select from journal.archive join gateway.run_texts using (run_id) where part = 0 and position > 0";
    eventually("three finished runs in the archive", async || (fabric.sql(archived).await.len() == 3).then_some(()))
        .await;
    assert_eq!(
        fabric.tables_with(SECRET).await,
        ["collector.events", "gateway.run_texts", "journal.archive", "webhooks.deliveries"]
    );
    fabric.cli(&["runs", "erase", id_of(&run)]).await;
    assert_eq!(erase(&run).await, 204);

    assert_eq!(fabric.tables_with(SECRET).await, [""; 0]);
    // One chunk and one description, of the spared run's large commit.
    fabric.until_messages_in("OBJ_RUN_CONTENT", 2).await;
    let after = portrait(api, &run).await;
    assert!(!json!([after, portrait(api, &child).await]).to_string().contains(SECRET));
    assert_eq!((&after["receipt"], portrait(api, &spared).await), (&before["receipt"], spared_before));
    assert_eq!(types_of(after["events"].as_array().unwrap()).last(), Some(&"response.final"));
    assert!(verify(&fabric, &run).await.contains("whose content is erased"));
    assert!(api.get("/v1/audit").await.text.contains("run.erased"));
}

#[tokio::test]
async fn content_is_erased_when_its_retention_ends() {
    let fabric = Fabric::start(&format!("{BRIEF}content_retention_seconds = 3600")).await;
    let api = &fabric.api;
    let (old, young) = (approved_run(api, refund_task("old")).await, approved_run(api, refund_task("young")).await);
    fabric.until_messages_in("RUNS", 0).await;
    let aged = "update journal.archive set archived_at = now() - interval '2 hours'
                where position = (select min(position) from journal.archive) returning run_id::text";
    assert_eq!(fabric.sql(aged).await[0].get::<&str, _>(0), id_of(&old));
    eventually("erasure", async || (api.get(&old).await.ok()["result"]["text"] != "old").then_some(())).await;
    assert!(verify(&fabric, &old).await.contains("whose content is erased"));
    assert_eq!(api.get(&young).await.ok()["result"]["text"], "young");

    let found = async |word: &str| api.get(&format!("/v1/runs?q={word}")).await.ok()["data"].as_array().unwrap().len();
    assert_eq!(found("old").await, 1);
    fabric.sql("update gateway.run_texts set admitted_at = now() - interval '2 hours'").await;
    let aged = "update gateway.runs set updated_at = now() - interval '2 hours' where position = (select min(position) from gateway.runs)";
    fabric.sql(aged).await;
    eventually("its words to go", async || (found("old").await == 0).then_some(())).await;
    assert_eq!(found("young").await, 1);
}
