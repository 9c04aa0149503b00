//! Batches. Each of the stand-in model's replies costs 15 micros.

use std::{collections::BTreeSet, fs};

use praxa_testkit::{Api, eventually, model::Piece, receiver::Receiver};
use serde_json::{Value, json};
use sqlx::Row;

use crate::fabric::{EGRESS, Fabric, SERVICES, calls, output, settled};

const DOLLAR: u64 = 1_000_000;

/// How many items, or schedules, the largest tests have.
pub fn many() -> u64 {
    std::env::var("PRAXA_TEST_ITEMS").map_or(1000, |count| count.parse().unwrap())
}

pub fn batch_of(inputs: impl IntoIterator<Item = Value>, total: u64, concurrency: u32) -> Value {
    let items = Vec::from_iter(inputs.into_iter().map(|input| json!({"input": input})));
    json!({"request": {"tools": {"allow": ["shop.refund"]}}, "items": items, "maxCostMicros": total, "concurrency": concurrency})
}

async fn start(api: &Api, batch: Value) -> String {
    format!("/v1/batches/{}", api.post("/v1/batches", batch).await.ok()["id"].as_str().unwrap())
}

/// Waiting, running, completed, failed and skipped.
fn counts(batch: &Value) -> [u64; 5] {
    ["waiting", "running", "completed", "failed", "skipped"].map(|name| batch["counts"][name].as_u64().unwrap())
}

async fn until(api: &Api, batch: &str, is_there: impl Fn(&Value) -> bool) -> Value {
    let mut counted = Value::Null;
    loop {
        // A large batch takes as long as it takes, but must keep moving.
        let has_news = |now: &Value| is_there(now) || now["counts"] != counted;
        let now =
            eventually(&format!("news after {counted}"), async || Some(api.get(batch).await.ok()).filter(has_news))
                .await;
        if is_there(&now) {
            return now;
        }
        counted = now["counts"].clone();
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

pub async fn ended(api: &Api, batch: &str) -> Value {
    until(api, batch, |batch| batch["completedAt"].is_string()).await
}

async fn results(api: &Api, batch: &str) -> Vec<Value> {
    let text = api.request("GET", &format!("{batch}/results")).send().await.unwrap().text().await.unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn thousands_of_items_run_once_each_and_under_their_total_while_every_service_is_killed() {
    let items = many();
    let mut fabric = Fabric::start("[billing]\nadmit_within_seconds = 3").await;
    let second = fabric.add_replica("gateway", &[]).await;
    let api = fabric.api.at(&second);
    let mut batch = batch_of((0..items).map(|n| json!({"say": n.to_string()})), DOLLAR, 128);
    batch["request"] = json!({"tools": {"allow": []}, "policy": {"maxCostMicros": 1000}});
    let batch = start(&api, batch).await;
    let api = fabric.api.clone();
    for (round, service) in (1..).zip(SERVICES.into_iter().chain(["gateway"])) {
        until(&api, &batch, |batch| counts(batch)[2] > round * items / 8).await;
        fabric.restart(service).await;
        if round == 6 {
            fabric.add_replica("gateway", &[]).await;
        }
    }
    let (done, usage) = (ended(&api, &batch).await, settled(&api).await);
    assert_eq!(counts(&done), [0, 0, items, 0, 0]);
    assert_eq!(
        (&usage["totals"]["runs"], &usage["totals"]["billableAmountMicros"]),
        (&json!(items), &done["usage"]["billableAmountMicros"])
    );
    let results = results(&api, &batch).await;
    assert!(results.iter().map(|item| item["result"]["text"].as_str().unwrap().parse::<u64>().unwrap()).eq(0..items));
    assert_eq!(BTreeSet::from_iter(results.iter().map(|item| item["runId"].as_str())).len() as u64, items);
}

#[tokio::test]
async fn a_total_that_is_too_small_is_used_up_and_never_passed_and_a_new_one_finishes_the_rest() {
    let mut fabric = Fabric::start("[billing]\nadmit_within_seconds = 3").await;
    let api = fabric.api.clone();
    // Its first item alone would need more than the total. The second batch's items may each take all of it.
    let inputs = || [json!("X".repeat(10_000))].into_iter().chain((0..300).map(|_| json!("go")));
    for cap in [json!(400), Value::Null] {
        let mut batch = batch_of(inputs(), 3000, 16);
        batch["request"] = json!({"tools": {"allow": []}, "policy": {"maxCostMicros": cap}});
        let batch = start(&api, batch).await;
        until(&api, &batch, |batch| counts(batch)[2] > 50).await;
        fabric.restart("gateway").await;
        let done = ended(&api, &batch).await;
        let (spent, [.., completed, failed, skipped]) =
            (done["usage"]["billableAmountMicros"].as_u64().unwrap(), counts(&done));
        assert!((2850..=3000).contains(&spent) && spent == 15 * completed && skipped > 99, "{done}");
        assert_eq!((&done["status"], failed), (&json!("completed"), u64::from(!cap.is_null())));
        assert!(results(&api, &batch).await[300]["reason"].as_str().unwrap().contains("batch's total"));

        api.post(&format!("{batch}/retry"), json!({"skipped": true, "maxCostMicros": 100 * DOLLAR})).await.ok();
        assert_eq!(counts(&ended(&api, &batch).await), [0, 0, 301 - failed, failed, 0]);
    }
    assert_eq!(settled(&api).await["totals"]["billableAmountMicros"], 15 * 601);
}

#[tokio::test]
async fn a_parked_item_frees_its_place_and_waiting_ones_hold_nothing_and_leave_room_for_other_runs() {
    let fabric = Fabric::start("[limits]\nconcurrent_runs_per_tenant = 4").await;
    let api = &fabric.api;
    let inputs = vec![calls(json!([[["refund", {}]]])); 5].into_iter().chain(vec![json!({"hold": true}); 20]);
    let (batch, other) = (
        start(api, batch_of(inputs, 50 * DOLLAR, 2)).await,
        start(api, batch_of(vec![json!({"hold": true}); 9], 50 * DOLLAR, 1)).await,
    );
    until(api, &batch, |batch| counts(batch) == [18, 7, 0, 0, 0] && batch["parked"] == 5).await;
    let third = start(api, batch_of([json!("go")], DOLLAR, 1)).await;
    api.until(&api.submit(json!("go"), json!({})).await, "completed").await;
    assert_eq!((counts(&api.get(&third).await.ok())[0], fabric.model.open_streams()), (1, 3));
    assert_eq!(api.get("/v1/usage").await.ok()["balance"]["heldMicros"], 8 * DOLLAR);
    assert_eq!(api.get(&batch.replace("batches/", "runs?batch_id=")).await.ok()["data"].as_array().unwrap().len(), 7);

    assert_eq!(api.post(&format!("{batch}/cancel"), json!({})).await.ok()["counts"]["skipped"], 18);
    let done = ended(api, &batch).await;
    assert_eq!((counts(&done), &done["status"]), ([0, 0, 0, 7, 18], &json!("cancelled")));
    assert_eq!(counts(&ended(api, &third).await)[2], 1);
    fabric.model.release();
    assert_eq!(counts(&ended(api, &other).await)[2], 9);
    fabric.inbox(0).await;
    assert!(fabric.tools.state().calls.is_empty());
}

#[tokio::test]
async fn a_retry_leaves_out_what_wrote_and_only_an_endpoint_that_names_the_end_hears_of_it() {
    let mut fabric = Fabric::start(EGRESS).await;
    let (api, named, all) = (fabric.api.clone(), Receiver::start(200).await, Receiver::start(200).await);
    api.post("/v1/webhooks", json!({"url": named.url, "events": ["batch.ended"]})).await.ok();
    let unnamed = api.post("/v1/webhooks", json!({"url": all.url})).await.ok();
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    fabric.put("/v1/agents/clerk", json!({"policy": {"maxSteps": 2}})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"], "policy": {"maxSteps": 2}})).await;
    let endless = |call: Value| json!({"steps": [[call]], "forever": true});
    let writer = endless(json!(["refund", {}]));
    let delegator = endless(json!(["praxa.delegate", {"agent": "clerk", "task": writer.to_string()}]));
    let mut batch = batch_of([json!("flaky"), json!("erased"), writer, delegator, json!("fine")], 50 * DOLLAR, 1);
    (batch["request"], batch["idempotencyKey"]) = (json!({"task": {"agentId": "lead"}}), json!("once"));
    fabric.model.queue([vec![Piece::Refuse(400, "")], vec![Piece::Refuse(400, "")]]);
    fabric.kill("webhook-dispatcher");
    let path = start(&api, batch.clone()).await;
    assert_eq!(counts(&ended(&api, &path).await), [0, 0, 1, 4, 0]);
    assert_eq!(start(&api, batch.clone()).await, path);
    batch["concurrency"] = 2.into();
    assert_eq!(api.post("/v1/batches", batch).await.status, 409);
    fabric.restart("webhook-dispatcher").await;
    named.until_requests(1).await;

    let before = results(&api, &path).await;
    assert_eq!(Vec::from_iter(before.iter().map(|item| item["hasWritten"] == true)), [false, false, true, true, false]);
    api.call("DELETE", &format!("/v1/runs/{}/content", before[1]["runId"].as_str().unwrap()), Value::Null).await.ok();
    for _ in 0..2 {
        api.post(&format!("{path}/retry"), json!({"idempotencyKey": "again"})).await.ok();
        assert_eq!(counts(&ended(&api, &path).await), [0, 0, 2, 3, 0]);
    }
    assert_eq!(fabric.tools.state().calls.len(), 2);
    let heard = named.until_requests(2).await;
    let heard = Vec::from_iter(heard.iter().map(|request| serde_json::from_str::<Value>(&request.body).unwrap()));
    assert_eq!(
        Vec::from_iter(heard.iter().map(|it| (it["type"].clone(), counts(&it["data"])[2]))),
        [1, 2].map(|count| (json!("batch.ended"), count))
    );
    let deliveries =
        api.get(&format!("/v1/webhook-deliveries?limit=200&webhook_id={}", unnamed["id"].as_str().unwrap())).await;
    assert!(deliveries.text.contains("request.accepted") && !deliveries.text.contains("batch.ended"));

    api.call("DELETE", &path, Value::Null).await.ok();
    let left = "select (select count(*) from gateway.batch_items) + (select count(*) from gateway.api_keys where works_for is not null)";
    assert_eq!((api.get(&path).await.status, fabric.sql(left).await[0].get::<i64, _>(0)), (404, 0));
}

#[tokio::test]
async fn a_batch_is_its_makers_and_pauses_when_a_key_is_revoked() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let api = &fabric.api;
    let mut batch = batch_of([calls(json!([[["lookup", {}]]]))], DOLLAR, 1);
    (batch["request"], batch["items"][0]["context"]) = (json!({}), json!({"userId": "bob"}));
    let hers = start(&ann, batch).await;
    ended(&ann, &hers).await;
    assert_eq!(fabric.tools.state().calls[0]["_meta"]["praxa/userId"], "ann");
    assert_eq!([bob.get(&hers).await.status, bob.get(&format!("{hers}/results")).await.status], [404; 2]);
    assert_eq!(
        (bob.get("/v1/batches").await.ok(), api.post(&format!("{hers}/retry"), json!({})).await.status),
        (json!({"data": []}), 403)
    );

    let mut paused = Vec::new();
    for revokes_maker in [false, true] {
        let key = api.post("/v1/keys", json!({"name": "n", "subject": "app", "scopes": ["execute:write"]})).await.ok();
        let batch = start(
            &api.with_token(key["key"].as_str().unwrap()),
            batch_of(vec![json!({"hold": true}); 3], 9 * DOLLAR, 1),
        )
        .await;
        let running = until(api, &batch, |batch| counts(batch)[1] == 1).await;
        let revoked = if revokes_maker { &key["id"] } else { &running["keyId"] };
        api.call("DELETE", &format!("/v1/keys/{}", revoked.as_str().unwrap()), Value::Null).await.ok();
        paused.push(batch);
    }
    fabric.model.release();
    for (batch, why) in paused.iter().zip(["Its key was revoked.", "The key that made it was revoked."]) {
        until(api, batch, |batch| counts(batch)[2] == 1).await;
        api.until(&api.submit(json!("go"), json!({})).await, "completed").await;
        let still = api.get(batch).await.ok();
        assert_eq!((counts(&still), &still["pausedReason"]), ([2, 0, 1, 0, 0], &json!(why)));
        assert_eq!(fabric.member("carl", &[]).await.post(&format!("{batch}/retry"), json!({})).await.status, 403);
        api.post(&format!("{batch}/retry"), json!({})).await.ok();
        assert_eq!(counts(&ended(api, batch).await)[2], 3);
    }
}

#[tokio::test]
async fn the_cli_names_a_bad_row_before_anything_starts_and_writes_results_that_a_spreadsheet_will_not_run() {
    let fabric = Fabric::start("").await;
    let (api, folder) = (&fabric.api, fabric.backing.directory.path());
    let run = ["batch", "run", "in.csv", "--max-cost", "20", "-o", "out.csv", "--idempotency-key", "k"];
    for (file, more, complaint) in [
        ("id,input\n1,a\n2,\n", &[][..], "in.csv: line 3: input: is empty"),
        ("id,input,context\n1,a,\"{\"\"userId\"\": 5}\"", &[], "line 2: context.userId"),
        ("id,input\n", &[], "it has no items"),
        ("input\na", &["--agent", "nobody"], "request.task.agentId: there is no agent nobody"),
        ("input\na", &["--budget", "none"], "there is no budget none"),
    ] {
        fs::write(folder.join("in.csv"), file).unwrap();
        let refusal = output(fabric.command(&[&run[..], more].concat())).await;
        assert!(
            !refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains(complaint),
            "{refusal:?}"
        );
    }
    let mut batch = batch_of([json!("a"), json!(" ")], DOLLAR, 1);
    assert_eq!(api.post("/v1/batches", batch.clone()).await.body["fieldErrors"][0]["path"], "items.1");
    batch["request"] = json!({"polcy": {}});
    assert_eq!(api.post("/v1/batches", batch).await.body["fieldErrors"][0]["path"], "request.polcy");
    assert!(fabric.model.requests().is_empty() && !folder.join("out.csv").exists());

    fs::write(folder.join("in.csv"), "\u{feff}ID;say\r\n=cmd;\"=1+1\r\n\"\"ü\"\"\"\r\nb;fine\r\n").unwrap();
    let shown = fabric.cli(&run).await;
    assert!(shown.contains("$0.00003 of $20.00 spent; 2 of 2 completed"), "{shown}");
    let csv = fs::read_to_string(folder.join("out.csv")).unwrap();
    assert!(
        csv.starts_with("id,status,result,error,cost_usd,run_id\r\n'=cmd,completed,\"'=1+1\n\"\"ü\"\"\",,0.000015,"),
        "{csv}"
    );
    assert_eq!(fabric.cli(&run).await, shown);
    fabric.cli(&["batch", "attach", shown.split(' ').nth(1).unwrap(), "-o", "out.jsonl"]).await;
    assert_eq!(
        (fs::read_to_string(folder.join("out.jsonl")).unwrap().lines().count(), fabric.model.requests().len()),
        (2, 2)
    );
    assert_eq!(api.get("/v1/files").await.ok(), json!({"data": []}));
}

#[tokio::test]
async fn an_item_that_waits_for_its_users_budget_or_is_too_large_keeps_no_other_from_running() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/budgets/each", json!({"capMicros": DOLLAR, "per": "userId"})).await;
    let mut batch = batch_of([calls(json!([[["refund", {}]]])), json!("go"), json!("go"), json!("go")], 9 * DOLLAR, 1);
    batch["request"]["policy"] = json!({"budgetId": "each"});
    for (place, user) in ["ann", "ann", "ann", "bob"].into_iter().enumerate() {
        batch["items"][place]["context"] = json!({"userId": user});
    }
    let batch = start(api, batch).await;
    until(api, &batch, |batch| counts(batch) == [2, 1, 1, 0, 0]).await;
    fabric.decide_pending("rejected").await;
    assert_eq!(counts(&ended(api, &batch).await)[2], 4);

    let mut batch = batch_of([json!("a"), json!("a longer one, with no file")], 5000, 1);
    let file = api.post("/v1/files?name=large.txt", json!("X".repeat(10_000))).await.ok();
    batch["items"][0]["context"] = json!({"fileIds": [file["id"]]});
    batch["items"][1]["context"] = json!({"note": "n".repeat(100)});
    assert_eq!(counts(&ended(api, &start(api, batch).await).await), [0, 0, 1, 0, 1]);
}

#[tokio::test]
async fn a_batch_does_not_wait_for_another_whose_admission_is_slow() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.sql("insert into gateway.batch_drivers select id, gen_random_uuid(), 'infinity' from gateway.tenants").await;
    let mut batches = Vec::new();
    for _ in 0..3 {
        batches.push(start(api, batch_of([json!("go")], DOLLAR, 1)).await);
    }
    let lock = fabric.lock("lock gateway.batch_items in share mode".into()).await;
    fabric.sql("delete from gateway.batch_drivers").await;
    fabric.until_blocked("update batch_items set state = 'starting'", batches.len()).await;
    drop(lock);
    for batch in batches {
        assert_eq!(counts(&ended(api, &batch).await), [0, 0, 1, 0, 0]);
    }
}
