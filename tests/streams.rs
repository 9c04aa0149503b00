//! Text that is shown before it is committed.

use praxa_testkit::{
    eventually,
    model::{Piece, delta, ending},
    of_type, text_of, types_of,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fabric::{Fabric, settled};

fn words(count: usize) -> Vec<Piece> {
    (0..count).flat_map(|number| [delta(json!({"content": format!("{number} ")})), Piece::Pause]).collect()
}

fn sequence(event: &Value) -> u64 {
    event["sequence"].as_u64().unwrap()
}

/// Its scheduler has seen that no older release is running.
async fn start() -> Fabric {
    let fabric = Fabric::start("").await;
    eventually("reserved sequences", async || {
        let run = fabric.api.submit(json!("x"), json!({})).await;
        fabric.api.events(&run).await;
        fabric.api.get(&format!("{run}/log")).await.text.contains(r#""reserved""#).then_some(())
    })
    .await;
    fabric
}

#[tokio::test]
async fn text_comes_ahead_of_its_commit_and_every_reader_gets_the_same_events() {
    let mut fabric = start().await;
    let api = fabric.api.clone();
    let other = api.at(&fabric.second_front().await);
    fabric.model.queue([ending(words(40), "stop", 40)]);
    let request = api.request("POST", "/v1/execute").header("accept", "text/event-stream");
    let mut live = api.stream(request.json(&json!({"mode": "task", "task": {"input": "x"}}))).await;
    let run = live.headers["location"].to_str().unwrap().to_owned();
    let mut cursor = 0;
    for _ in 0..3 {
        cursor = sequence(&live.until("text.delta").await);
    }
    let (late, resumed) = (other.follow(&run, 0).await, other.follow(&run, cursor).await);
    let (live, late, resumed) = tokio::join!(live.finish(), late.finish(), resumed.finish());

    assert_eq!(text_of(&live), (0..40).map(|number| format!("{number} ")).collect::<String>());
    assert_eq!((&late, &api.events(&run).await), (&live, &live));
    assert!(resumed.iter().eq(live.iter().filter(|event| sequence(event) > cursor)));
    let commits = api.get(&format!("{run}/log")).await.text.lines().count();
    assert!(commits * 2 < of_type(&live, "text.delta").len(), "{commits} commits for {live:?}");
}

#[tokio::test]
async fn a_cancel_keeps_and_bills_all_that_was_shown() {
    let fabric = start().await;
    fabric.model.queue([words(600)]);
    let run = fabric.api.submit(json!("x"), json!({})).await;
    let mut live = fabric.api.follow(&run, 0).await;
    for _ in 0..4 {
        live.until("text.delta").await;
    }
    fabric.api.post(&format!("{run}/cancel"), json!({})).await.ok();
    let live = live.finish().await;
    assert_eq!((&fabric.api.events(&run).await, of_type(&live, "retry").len()), (&live, 0));
    let resource = fabric.api.get(&run).await.ok();
    assert!(resource["usage"]["outputTokens"].as_u64() >= Some(text_of(&live).split_whitespace().count() as u64));
    settled(&fabric.api).await;
}

#[tokio::test]
async fn a_cancel_that_cannot_reach_the_worker_withdraws_its_text_and_reuses_no_sequence() {
    let mut fabric = start().await;
    let api = fabric.api.clone();
    fabric.model.queue([words(600)]);
    let run = api.submit(json!("x"), json!({})).await;
    let (mut live, snapshot) = (api.follow(&run, 0).await, format!("{run}/events?follow=false"));
    // A checkpoint may fall just before the pause.
    let shown = loop {
        let shown = live.until("text.delta").await;
        fabric.process("scheduler").signal(Signal::STOP);
        let stored = api.get(&snapshot).await.text;
        if !stored.contains(&format!("id: {}\n", sequence(&shown))) {
            break shown;
        }
        fabric.process("scheduler").signal(Signal::CONT);
    };
    let resumed = api.follow(&run, sequence(&shown)).await;
    api.post(&format!("{run}/cancel"), json!({})).await.ok();
    fabric.process("scheduler").signal(Signal::CONT);

    let (live, resumed, replay) = (live.finish().await, resumed.finish().await, api.events(&run).await);
    for events in [&live, &resumed, &replay] {
        assert!(types_of(events).ends_with(&["usage", "retry", "request.cancelled"]), "{events:?}");
    }
    assert!(replay.iter().all(|event| live.contains(event) && sequence(event) != sequence(&shown)));
    assert!(api.get(&run).await.ok()["usage"]["billableAmountMicros"].as_u64() > Some(0));
    settled(&api).await;
}

#[tokio::test]
async fn a_cancel_bills_the_output_of_a_call_that_shows_no_text() {
    let fabric = start().await;
    let (api, asked) = (&fabric.api, fabric.model.requests().len());
    fabric.model.queue([words(600)]);
    let task = json!({"mode": "task", "task": {"input": "x", "output": {"mode": "ui"}}});
    let run = api.post("/v1/execute", task).await.ok()["links"]["self"].as_str().unwrap().to_owned();
    eventually("the call", async || (fabric.model.requests().len() > asked).then_some(())).await;
    tokio::time::sleep(std::time::Duration::from_millis(800)).await;
    api.post(&format!("{run}/cancel"), json!({})).await.ok();
    api.events(&run).await;
    assert!(api.get(&run).await.ok()["usage"]["outputTokens"].as_u64() > Some(0));
}

#[tokio::test]
async fn requests_that_race_under_one_key_leave_the_worker_in_reach() {
    let fabric = start().await;
    let task = json!({"mode": "task", "task": {"input": "x"}, "idempotencyKey": "once"});
    fabric.model.queue([words(600)]);
    let answers = futures::future::join_all((0..8).map(|_| fabric.api.post("/v1/execute", task.clone()))).await;
    let run = answers[0].headers["location"].to_str().unwrap();
    let mut live = fabric.api.follow(run, 0).await;
    live.until("text.delta").await;
    fabric.api.post(&format!("{run}/cancel"), json!({})).await.ok();
    assert_eq!(of_type(&live.finish().await, "retry").len(), 0);
}

#[tokio::test]
async fn a_scheduler_that_drains_stores_all_that_it_has_shown() {
    let mut fabric = start().await;
    let api = fabric.api.clone();
    fabric.model.queue([words(600)]);
    let run = api.submit(json!("x"), json!({})).await;
    let mut live = api.follow(&run, 0).await;
    for _ in 0..4 {
        live.until("text.delta").await;
    }
    fabric.process("scheduler").signal(Signal::TERM);
    eventually("the drained scheduler", async || fabric.process("scheduler").0.try_wait().unwrap()).await;
    fabric.restart("scheduler").await;
    assert_eq!(live.finish().await, api.events(&run).await);
}
