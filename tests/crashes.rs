//! Killing, pausing and stopping processes in the middle of runs. The tool's own count is the judge.

use std::time::Duration;

use futures::StreamExt;
use praxa_testkit::{
    Api, eventually,
    model::{Piece, delta},
    types_of,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fabric::{Fabric, SERVICES, calls, first, settled};

fn finding(outcome: &str) -> Value {
    json!({"toolCallId": "call00001", "outcome": outcome})
}

async fn starts_with_its_admission(api: &Api, run: &str) -> bool {
    api.get(&format!("{run}/log")).await.text.lines().next().unwrap().contains("modelStarted")
}

#[tokio::test]
async fn another_scheduler_finishes_a_model_call_and_a_read_that_were_cut_off() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    fabric.model.queue([vec![delta(json!({"content": "half"})), Piece::Hold]]);
    let speaking = api.submit(json!("speak"), json!({})).await;
    let mut stream = api.follow(&speaking, 0).await;
    stream.until("text.delta").await;
    let reading = api.submit(calls(json!([[["lookup", {"then": "hold"}]]])), json!({})).await;
    fabric.tools.until_runs("lookup", 1).await;
    fabric.add_replica("scheduler", &[]).await;
    fabric.process("scheduler").signal(Signal::KILL);
    fabric.tools.until_runs("lookup", 2).await;
    fabric.tools.release();

    let expected =
        "request.accepted model.started text.delta usage retry model.started text.delta usage response.final";
    assert_eq!(types_of(&stream.finish().await).join(" "), expected);
    assert_eq!(api.get(&speaking).await.ok()["result"]["text"], "done");
    let receipt = &api.get(&format!("{speaking}/receipt")).await.ok()["receipt"];
    assert_eq!([&receipt["modelCalls"][0]["estimated"], &receipt["modelCalls"][1]["estimated"]], [true, false]);
    first(&api.events(&reading).await, "response.final");
    assert_eq!(settled(&api).await["totals"]["runs"], 2);
}

#[tokio::test]
async fn a_run_parked_before_everything_restarts_runs_the_stored_call_once() {
    let mut fabric = Fabric::start("").await;
    let (run, approval) = fabric.park(json!({"amount": 10})).await;
    SERVICES.into_iter().for_each(|service| fabric.kill(service));
    fabric.backing.nats.kill();
    fabric.backing.postgres.kill();
    fabric.backing.nats.restart().await.unwrap();
    fabric.backing.postgres.restart().await.unwrap();
    fabric.restart_all().await;
    assert_eq!(fabric.api.get("/v1/approvals").await.ok()["data"][0]["approvalId"], approval["approvalId"]);

    // The scheduler dies once more between the approval and the dispatch, while it checks the tool's definition.
    let listings = fabric.tools.state().listings;
    fabric.tools.state().holds_listing = true;
    fabric.api.decide(&run, &approval, "approved").await.ok();
    eventually("the check", async || (fabric.tools.state().listings > listings).then_some(())).await;
    fabric.kill("scheduler");
    fabric.tools.release();
    fabric.restart("scheduler").await;

    fabric.api.until(&run, "completed").await;
    assert_eq!((fabric.tools.runs_of("refund"), fabric.model.requests().len()), (vec![json!({"amount": 10})], 2));
}

#[tokio::test]
async fn a_write_whose_worker_dies_is_never_sent_again_unasked() {
    for dies_after_the_effect in [false, true] {
        let mut fabric = Fabric::start("").await;
        let (run, approval) = fabric.park(json!({"then": "hold"})).await;
        fabric.api.decide(&run, &approval, "approved").await.ok();
        fabric.tools.until_runs("refund", 1).await;
        if dies_after_the_effect {
            fabric.process("scheduler").signal(Signal::STOP);
            fabric.tools.release();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        fabric.restart("scheduler").await;

        let (api, reconcile) = (&fabric.api, format!("{run}/reconcile"));
        assert_eq!(
            api.until(&run, "reconcile_required").await["pendingReconciliation"]["arguments"],
            json!({"then": "hold"})
        );
        let early = api.post(&reconcile, finding("not_happened")).await;
        assert_eq!((early.refusal(), &early.body["retryable"]), ((409, "conflict"), &json!(true)));
        api.post(&reconcile, json!({"toolCallId": "call00001", "outcome": "happened", "result": "refund 77"}))
            .await
            .ok();
        assert_eq!(first(&api.events(&run).await, "warning")["code"], "outcome_unknown");
        assert_eq!(
            (fabric.tools.runs_of("refund").len(), &fabric.model.last().1["messages"][2]["content"]),
            (1, &json!("refund 77"))
        );
    }
}

#[tokio::test]
async fn a_write_may_outlast_the_lease_a_cancel_and_a_shutdown() {
    let mut fabric = Fabric::start("").await;
    let (run, approval) = fabric.park(json!({"then": "hold"})).await;
    fabric.api.decide(&run, &approval, "approved").await.ok();
    fabric.tools.until_runs("refund", 1).await;
    fabric.add_replica("scheduler", &[]).await;
    let cancelling = fabric.api.post(&format!("{run}/cancel"), json!({})).await.ok();
    assert_eq!((&cancelling["status"], &cancelling["cancelRequested"]), (&json!("running"), &json!(true)));
    fabric.process("scheduler").signal(Signal::TERM);
    tokio::time::sleep(praxa_journal::queue::LEASE + Duration::from_secs(2)).await;
    fabric.tools.release();

    first(&fabric.api.events(&run).await, "tool.completed");
    assert_eq!(
        (&fabric.api.get(&run).await.ok()["outcome"], fabric.tools.runs_of("refund").len()),
        (&json!("cancelled"), 1)
    );
    assert!(
        eventually("the drained scheduler", async || fabric.process("scheduler").0.try_wait().unwrap()).await.success()
    );
}

#[tokio::test]
async fn a_worker_paused_past_its_lease_gives_its_writes_result_and_nothing_more() {
    let mut fabric = Fabric::start("").await;
    let (run, approval) = fabric.park(json!({"then": "hold"})).await;
    fabric.api.decide(&run, &approval, "approved").await.ok();
    fabric.tools.until_runs("refund", 1).await;
    fabric.process("scheduler").signal(Signal::STOP);
    fabric.add_replica("scheduler", &[]).await;
    fabric.api.until(&run, "reconcile_required").await;
    fabric.tools.release();
    fabric.process("scheduler").signal(Signal::CONT);

    fabric.api.until(&run, "completed").await;
    assert_eq!(fabric.model.last().1["messages"][2]["content"], r#"{"then":"hold"}"#);
    assert_eq!((fabric.tools.runs_of("refund").len(), fabric.model.requests().len()), (1, 2));
}

#[tokio::test]
async fn a_run_stays_with_the_scheduler_that_admitted_it_whichever_gets_its_wake() {
    let mut fabric = Fabric::start("").await;
    fabric.add_replica("scheduler", &[]).await;
    let (api, mut runs) = (&fabric.api, Vec::new());
    for _ in 0..30 {
        runs.push(api.submit(json!({"hold": true}), json!({})).await);
    }
    tokio::time::sleep(praxa_journal::queue::LEASE + Duration::from_secs(2)).await;
    fabric.model.release();

    let mut started_with_their_admission = 0;
    for run in &runs {
        api.until(run, "completed").await;
        started_with_their_admission += usize::from(starts_with_its_admission(api, run).await);
    }
    assert!(started_with_their_admission > 0);
    assert_eq!(fabric.model.requests().len(), runs.len());
}

#[tokio::test]
async fn a_draining_scheduler_keeps_the_write_of_a_run_it_admitted_when_the_wake_goes_to_another() {
    // A busy machine lets an offer grow old.
    let (mut fabric, run) = eventually("a run that starts with its admission", async || {
        let fabric = Fabric::start("").await;
        fabric.put_policy(json!([{"name": "refunds", "tool": "shop.refund", "decision": "auto"}])).await;
        fabric.api.events(&fabric.api.submit(json!("list the tools"), json!({})).await).await;
        let run = fabric.api.submit(calls(json!([[["refund", {"then": "hold"}]]])), json!({})).await;
        starts_with_its_admission(&fabric.api, &run).await.then_some((fabric, run))
    })
    .await;
    let (api, nats) = (fabric.api.clone(), fabric.context().await.nats);
    fabric.tools.until_runs("refund", 1).await;
    fabric.add_replica("scheduler", &[]).await;
    fabric.process("scheduler").signal(Signal::TERM);

    // By its second renewal the drain has begun. Refusing the wake in its name has that delivered again.
    let answers = nats.subscribe("$JS.ACK.>").await.unwrap();
    let renewal = answers.filter(|answer| std::future::ready(answer.payload == "+WPI")).skip(1).next().await.unwrap();
    nats.publish(renewal.subject, "-NAK".into()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(api.get(&run).await.ok()["status"], "running");
    fabric.tools.release();
    api.until(&run, "completed").await;
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
}

#[tokio::test]
async fn a_run_offered_to_a_paused_scheduler_is_admitted_without_it_and_runs_once() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    api.events(&api.submit(json!("before"), json!({})).await).await;
    fabric.process("scheduler").signal(Signal::STOP);
    let run = api.submit(json!("during"), json!({})).await;
    assert_eq!(api.get(&run).await.ok()["status"], "queued");
    fabric.process("scheduler").signal(Signal::CONT);
    api.until(&run, "completed").await;
    assert_eq!((&settled(&api).await["totals"]["runs"], fabric.model.requests().len()), (&json!(2), 2));
}

#[tokio::test]
async fn a_lost_answer_is_sent_again_only_for_a_safe_tool_or_on_a_persons_word() {
    let fabric = Fabric::start("timeout_seconds = 1\n[limits]\nreconcile_ttl_seconds = 4").await;
    let (api, lead) = (&fabric.api, fabric.api.new_key("lead", &["approvals:write"]).await);
    fabric.put_policy(json!([{"name": "safe", "tool": "shop.upsert", "decision": "auto"}, {"name": "peer", "tool": "shop.refund", "decision": "peer_review"}])).await;
    let idempotent = api.submit(calls(json!([[["upsert", {"then": "cut"}]]])), json!({})).await;
    let (run, approval) = fabric.park(json!({"then": "cut"})).await;
    lead.decide(&run, &approval, "approved").await.ok();
    api.until(&run, "reconcile_required").await;

    let reconcile = format!("{run}/reconcile");
    assert_eq!(api.post(&reconcile, finding("happened")).await.refusal(), (403, "authorization_failed"));
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
    eventually("the call to be quiet", async || {
        (lead.post(&reconcile, finding("not_happened")).await.status == 200).then_some(())
    })
    .await;
    for run in [&run, &idempotent] {
        assert_eq!(api.until(run, "failed").await["outcome"], "outcome_unknown");
    }
    assert_eq!((fabric.tools.runs_of("refund").len(), fabric.tools.runs_of("upsert").len()), (2, 3));
    let refunds: Vec<_> = fabric
        .tools
        .state()
        .calls
        .iter()
        .filter(|call| call["name"] == "refund")
        .map(|call| call["_meta"]["praxa/idempotencyKey"].clone())
        .collect();
    assert_eq!(refunds, [approval["approvalId"].clone(), approval["approvalId"].clone()]);
}

#[tokio::test]
async fn an_answer_to_an_earlier_attempts_card_sends_nothing() {
    let fabric = Fabric::start("timeout_seconds = 0.5").await;
    let (api, (run, approval)) = (&fabric.api, fabric.park(json!({"then": "hold"})).await);
    api.decide(&run, &approval, "approved").await.ok();
    let deny = async |attempt: u32| {
        let finding = json!({"toolCallId": "call00001", "outcome": "not_happened", "attempt": attempt});
        let answer = async || Some(api.post(&format!("{run}/reconcile"), finding.clone()).await);
        eventually("the call to be quiet", async || answer().await.filter(|reply| reply.body["retryable"] != true))
            .await
    };
    assert_eq!(api.until(&run, "reconcile_required").await["pendingReconciliation"]["attempt"], 1);
    deny(1).await.ok();
    fabric.tools.until_runs("refund", 2).await;
    assert_eq!(api.until(&run, "reconcile_required").await["pendingReconciliation"]["attempt"], 2);

    assert_eq!(deny(1).await.refusal(), (409, "conflict"));
    let id = crate::fabric::id_of(&run);
    assert!(fabric.cli(&["approvals"]).await.contains(&format!("reconcile {id} call00001 --attempt 2")));
    let stale = fabric.command(&["approvals", "reconcile", id, "call00001", "happened", "--attempt", "1"]);
    assert_eq!(crate::fabric::output(stale).await.status.code(), Some(1));
    let unsure = fabric.command(&["approvals", "reconcile", id, "call00001", "not-happened"]);
    assert!(String::from_utf8(crate::cli::at_a_terminal(unsure, "").await.stdout).unwrap().contains("Add --attempt 2"));
    fabric.cli(&["approvals", "reconcile", id, "call00001", "happened"]).await;
    api.until(&run, "completed").await;
    assert_eq!(fabric.tools.runs_of("refund").len(), 2);
}
