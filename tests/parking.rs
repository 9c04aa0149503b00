//! Nothing that waits keeps the stream from being trimmed.

use futures::{StreamExt, stream};
use praxa_testkit::eventually;
use serde_json::json;

use crate::{
    archive::BRIEF,
    fabric::{Fabric, settled},
};

/// Puts several times the log's size through it, in small runs.
async fn churn(fabric: &Fabric) {
    for _ in 0..8 {
        let run = async |_| fabric.api.submit(json!("x".repeat(50_000)), json!({})).await;
        for run in stream::iter(0..8).then(run).collect::<Vec<_>>().await {
            fabric.api.until(&run, "completed").await;
        }
        until_trimmed_to_here(fabric).await;
    }
}

/// Also until the gateway has seen it.
async fn until_trimmed_to_here(fabric: &Fabric) {
    let jetstream = fabric.context().await.nats.jetstream;
    let state = async || jetstream.get_stream("RUNS").await.unwrap().cached_info().state.clone();
    let end = state().await.last_sequence;
    eventually("the trim", async || (state().await.first_sequence > end).then_some(())).await;
    let taken = async || fabric.operator.get("/v1/admin/tenants").await.ok()["data"][1]["logBytes"].as_u64();
    eventually("the gateway's count", async || taken().await.filter(|bytes| *bytes < 20_000)).await;
}

#[tokio::test]
async fn parked_running_and_queued_runs_outlast_many_trims_and_go_on() {
    let mut fabric =
        Fabric::start(&format!("{BRIEF}log_mebibytes = 1\n[limits]\nconcurrent_runs_per_tenant = 1")).await;
    let (parked, approval) = fabric.park(json!({"amount": 1})).await;
    let mut watcher = fabric.api.follow(&parked, 0).await;
    let before = json!([fabric.api.get(&parked).await.ok(), fabric.api.get("/v1/approvals").await.ok()]);
    let (busy, _) = fabric.operator.new_tenant(100_000_000).await;
    let running = busy.submit(json!({"hold": true}), json!({})).await;
    busy.follow(&running, 0).await.until("text.delta").await;
    let queued = busy.submit(json!("later"), json!({})).await;

    churn(&fabric).await;
    assert_eq!(json!([fabric.api.get(&parked).await.ok(), fabric.api.get("/v1/approvals").await.ok()]), before);
    assert_eq!(busy.get(&queued).await.ok()["status"], "queued");

    fabric.restart("scheduler").await;
    fabric.model.release();
    fabric.api.decide(&parked, &approval, "approved").await.ok();
    watcher.until("response.final").await;
    assert_eq!(watcher.finish().await, fabric.api.events(&parked).await);
    tokio::join!(busy.until(&running, "completed"), busy.until(&queued, "completed"));
    assert_eq!((fabric.tools.runs_of("refund").len(), &settled(&fabric.api).await["totals"]["runs"]), (1, &json!(65)));
}

#[tokio::test]
async fn services_that_are_down_hold_nothing_in_the_stream_and_catch_up_from_the_archive() {
    let mut fabric = Fabric::start(BRIEF).await;
    let (api, (parked, approval)) = (fabric.api.clone(), fabric.park(json!({})).await);
    let speaking = api.submit(json!({"hold": true}), json!({})).await;
    fabric.kill("billing");
    api.decide(&parked, &approval, "approved").await.ok();
    fabric.model.release();
    tokio::join!(api.until(&parked, "completed"), api.until(&speaking, "completed"));
    fabric.kill("approval");
    fabric.until_messages_in("RUNS", 0).await;

    fabric.restart("billing").await;
    fabric.restart("approval").await;
    let usage = settled(&api).await;
    assert_eq!([&usage["totals"]["runs"], &usage["balance"]["spentMicros"]], [2, 45]);
    assert_eq!(api.get("/v1/approvals").await.ok()["data"], json!([]));
}

#[tokio::test]
async fn an_approval_expires_and_a_cancel_lands_after_the_run_has_left_the_stream() {
    let fabric = Fabric::start(BRIEF).await;
    fabric
        .put_policy(json!([{"name": "soon", "when": "has(args.soon)", "decision": "human_approval", "ttlSeconds": 8}]))
        .await;
    let ((expiring, _), (cancelled, approval)) = (fabric.park(json!({"soon": 1})).await, fabric.park(json!({})).await);
    fabric.until_messages_in("RUNS", 0).await;
    let api = &fabric.api;
    assert_eq!(api.post(&format!("{cancelled}/cancel"), json!({})).await.ok()["status"], "cancelled");
    assert_eq!(api.decide(&cancelled, &approval, "approved").await.status, 409);
    assert_eq!(api.until(&expiring, "failed").await["outcome"], "expired");
    assert_eq!((&settled(api).await["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&json!(2), 0));
}
