//! Schedules. Summer time is tested on a fake clock, beside the code that reads a cron pattern.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, stream};
use praxa_run::RunKey;
use praxa_testkit::{Api, eventually};
use serde_json::{Value, json};
use sqlx::Row;

use crate::{
    batches::{batch_of, ended, many},
    fabric::{Fabric, output},
};

const LEAP_DAY: &str = "0 7 29 2 *";

fn task(input: Value) -> Value {
    json!({"task": {"input": input}, "tools": {"allow": []}, "policy": {"maxCostMicros": 1000}})
}

/// Oldest first.
async fn firings(api: &Api, id: &str, are_there: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let read = async || {
        Vec::from_iter(
            api.get(&format!("/v1/schedules/{id}")).await.ok()["firings"].as_array().unwrap().iter().rev().cloned(),
        )
    };
    eventually(&format!("the firings of {id}"), async || Some(read().await).filter(|firings| are_there(firings))).await
}

fn count(firings: &[Value], status: &str) -> usize {
    firings.iter().filter(|firing| firing["status"] == status).count()
}

fn time(text: &Value) -> DateTime<Utc> {
    text.as_str().unwrap().parse().unwrap()
}

async fn runs(api: &Api, id: &str) -> Vec<Value> {
    api.get(&format!("/v1/runs?schedule_id={id}&limit=200")).await.ok()["data"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .cloned()
        .collect()
}

#[tokio::test]
async fn thousands_that_are_due_at_one_time_fire_once_each_on_two_replicas_that_are_killed() {
    let mut fabric = Fabric::start("[billing]\nadmit_within_seconds = 3").await;
    let (api, schedule) = (fabric.api.clone(), json!({"cron": LEAP_DAY, "request": task(json!("go"))}));
    let many = many() as i64;
    let put = async |n| _ = api.call("PUT", &format!("/v1/schedules/s{n}"), schedule.clone()).await.ok();
    stream::iter(0..many).for_each_concurrent(6, put).await;
    fabric.add_replica("gateway", &[]).await;
    fabric.sql("update gateway.schedules set next_at = now()").await;
    let until = async |fabric: &Fabric, query: &'static str, least: i64| {
        eventually(query, async || (fabric.sql(query).await[0].get::<i64, _>(0) >= least).then_some(())).await
    };
    for least in (1..=20).map(|part| many * part / 20) {
        until(&fabric, "select count(*) from gateway.firings where status = 'started'", least).await;
        if [many / 5, many * 3 / 5].contains(&least) {
            fabric.restart("gateway").await;
            fabric.add_replica("gateway", &[]).await;
        }
    }
    for least in (1..=20).map(|part| many * part / 20) {
        until(&fabric, "select count(*) from gateway.runs where outcome = 1", least).await;
    }
    let totals = "select array[count(*), count(distinct schedule_id), (select count(*) from gateway.firings), (select count(*) from gateway.firings
        join gateway.runs on runs.id = run_id)] from gateway.runs";
    assert_eq!(fabric.sql(totals).await[0].get::<Vec<i64>, _>(0), [many; 4]);
}

#[tokio::test]
async fn a_firing_skips_waits_for_or_joins_the_run_before_it() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    for overlap in ["skip", "queue", "allow"] {
        let schedule = json!({"everySeconds": 2, "overlap": overlap, "request": task(json!({"hold": true}))});
        assert_eq!(
            fabric.put(&format!("/v1/schedules/{overlap}"), schedule).await["nextTimes"].as_array().unwrap().len(),
            5
        );
    }
    let skipped = firings(api, "skip", |firings| {
        firings.iter().any(|it| it["reason"].as_str().is_some_and(|why| why.contains("had not ended")))
    })
    .await;
    let queued = firings(api, "queue", |firings| count(firings, "pending") >= 2).await;
    firings(api, "allow", |firings| count(firings, "started") >= 3).await;
    assert_eq!([count(&skipped, "started"), count(&queued, "started"), runs(api, "queue").await.len()], [1; 3]);
    assert!(skipped.windows(2).all(|pair| time(&pair[1]["at"]) - time(&pair[0]["at"]) == TimeDelta::seconds(2)));

    fabric.model.release();
    firings(api, "queue", |firings| {
        queued.iter().zip(firings).all(|(was, is)| was["status"] != "pending" || is["status"] == "started")
    })
    .await;
    let runs = runs(api, "queue").await;
    assert!(
        runs.len() >= 3
            && runs[..3].windows(2).all(|pair| time(&pair[0]["completedAt"]) <= time(&pair[1]["createdAt"]))
    );
}

#[tokio::test]
async fn after_an_outage_only_the_latest_time_starts_and_only_if_it_is_recent_enough() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    for (id, catch_up) in [("patient", 3600), ("strict", 60)] {
        fabric
            .put(
                &format!("/v1/schedules/{id}"),
                json!({"everySeconds": 3600, "catchUpSeconds": catch_up, "request": task(json!("go"))}),
            )
            .await;
    }
    fabric.kill("gateway");
    fabric.sql("update gateway.schedules set next_at = now() - interval '2 hours 10 minutes'").await;
    fabric.restart("gateway").await;
    for (id, last) in [("patient", "started"), ("strict", "skipped")] {
        let firings = firings(&api, id, |firings| !firings.is_empty() && count(firings, "pending") == 0).await;
        assert_eq!(Vec::from_iter(firings.iter().map(|firing| &firing["status"])), ["skipped", "skipped", last]);
        assert!(firings[0]["reason"].as_str().unwrap().contains("missed"));
        let next = time(&api.get(&format!("/v1/schedules/{id}")).await.ok()["nextTimes"][0]);
        assert_eq!(next - time(&firings[2]["at"]), TimeDelta::hours(1));
    }

    // A gateway that died between the hold and the run leaves only a fence in the log.
    fabric.kill("gateway");
    let pending = "insert into gateway.firings (schedule, tenant_id, due_at) select serial, tenant_id, now() from gateway.schedules where id = 'strict' returning id::text";
    let key =
        RunKey::for_occasion(&fabric.tenant, &format!("firing/{}", fabric.sql(pending).await[0].get::<String, _>(0)));
    let (log, now_ms) = (fabric.log().await, Utc::now().timestamp_millis());
    log.update(&mut log.load(&key).await.unwrap(), |chain| Ok::<_, praxa_journal::Error>(chain.fence("lost", now_ms)))
        .await
        .unwrap();
    fabric.restart("gateway").await;
    api.until(&format!("/v1/runs/{}", key.run), "completed").await;

    // The gateway stays up in this outage.
    fabric.kill("billing");
    fabric
        .put("/v1/schedules/often", json!({"everySeconds": 2, "overlap": "allow", "request": task(json!("go"))}))
        .await;
    let missed = firings(&api, "often", |firings| count(firings, "skipped") >= 2).await;
    fabric.restart("billing").await;
    let later = firings(&api, "often", |firings| count(firings, "started") >= 1).await;
    assert!(
        count(&missed, "started") == 0 && later[0]["reason"].as_str().unwrap().contains("could not start in time"),
        "{later:?}"
    );
}

#[tokio::test]
async fn a_schedule_outlives_a_sign_in_keeps_its_makers_caps_and_pauses_when_a_key_is_revoked() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let api = &fabric.api;
    let trigger = async |api: &Api, id: &str| api.post(&format!("/v1/schedules/{id}/trigger"), json!({})).await;
    let schedule =
        json!({"cron": LEAP_DAY, "timezone": "Asia/Tokyo", "overlap": "allow", "request": task(json!("go"))});
    let made = ann.call("PUT", "/v1/schedules/hers", schedule.clone()).await.ok();
    assert!(made["nextTimes"][0].as_str().unwrap().ends_with("-02-28T22:00:00Z"), "{made}");
    let statuses = [
        bob.get("/v1/schedules/hers").await,
        trigger(&bob, "hers").await,
        bob.call("PUT", "/v1/schedules/hers", schedule.clone()).await,
    ];
    assert_eq!(statuses.map(|answer| answer.status), [404, 404, 403]);
    assert_eq!(trigger(&fabric.member("carl", &[]).await, "hers").await.status, 403);
    let fire = ["schedules", "trigger", "hers", "--idempotency-key", "k"];
    assert_eq!(fabric.cli(&fire).await, fabric.cli(&fire).await);
    assert_eq!(Vec::from_iter(runs(&ann, "hers").await.iter().map(|run| &run["subject"])), ["ann"]);
    api.call("DELETE", &format!("/v1/keys/{}", made["keyId"].as_str().unwrap()), Value::Null).await.ok();
    let paused = ann.get("/v1/schedules/hers").await.ok();
    assert_eq!(
        (&paused["paused"], &paused["pausedReason"], trigger(&ann, "hers").await.status),
        (&json!(true), &json!("Its key was revoked."), 409)
    );
    ann.call("PUT", "/v1/schedules/hers", schedule.clone()).await.ok();
    assert_eq!(trigger(&ann, "hers").await.ok()["status"], "started");

    let key = json!({"name": "n", "subject": "ops", "scopes": ["execute:write", "runs:read", "admin"], "dailyCapMicros": 1010});
    let key = api.post("/v1/keys", key).await.ok();
    let code = api.with_token(key["key"].as_str().unwrap()).post("/v1/sign-in-codes", json!({})).await.ok();
    let console = api.with_token(api.post("/v1/sign-in", code).await.ok()["key"].as_str().unwrap());
    console.call("PUT", "/v1/schedules/ops", schedule).await.ok();
    console
        .call("PUT", "/v1/schedules/often", json!({"everySeconds": 1, "batch": batch_of([json!("go")], 0, 1)}))
        .await
        .ok();
    console.post("/v1/sign-out", json!({})).await.ok();
    api.until(&format!("/v1/runs/{}", trigger(api, "ops").await.ok()["runId"].as_str().unwrap()), "completed").await;
    crate::fabric::settled(api).await;
    assert!(trigger(api, "ops").await.ok()["reason"].as_str().unwrap().contains("The key's daily cap"));
    api.call("DELETE", &format!("/v1/keys/{}", key["id"].as_str().unwrap()), Value::Null).await.ok();
    let last = firings(api, "often", |firings| {
        firings.last().is_some_and(|it| it["reason"] == "The key that made it was revoked.")
    })
    .await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(firings(api, "often", |_| true).await.len(), last.len());
}

#[tokio::test]
async fn a_bad_schedule_is_refused_and_a_good_one_starts_its_batch_once() {
    let fabric = Fabric::start("").await;
    let (api, request) = (&fabric.api, task(json!("go")));
    for (schedule, path) in [
        (json!({"cron": "0 0 9 * * 1", "request": request}), "cron"),
        (json!({"cron": "0 0 31 2 *", "request": request}), "cron"),
        (json!({"cron": LEAP_DAY, "everySeconds": 5, "request": request}), "cron"),
        (json!({"cron": LEAP_DAY, "timezone": "Berlin", "request": request}), "timezone"),
        (json!({"at": "2020-01-01T00:00:00Z", "request": request}), "at"),
        (json!({"at": "2999-01-01T00:00:00", "request": request}), "at"),
        (json!({"cron": LEAP_DAY, "overlp": "allow", "request": request}), "overlp"),
        (json!({"cron": LEAP_DAY}), "request"),
        (json!({"cron": LEAP_DAY, "request": {"task": {"agentId": "nobody"}}}), "request.task.agentId"),
        (json!({"cron": LEAP_DAY, "batch": batch_of([json!("")], 1, 1)}), "batch.items.0"),
    ] {
        let refusal = api.call("PUT", "/v1/schedules/bad", schedule).await;
        assert_eq!((refusal.status, &refusal.body["fieldErrors"][0]["path"]), (400, &json!(path)), "{}", refusal.text);
    }
    let once =
        json!({"at": Utc::now() + TimeDelta::seconds(2), "batch": batch_of([json!("a"), json!("b")], 5_000_000, 2)});
    fabric.put("/v1/schedules/once", once.clone()).await;
    let fired = firings(api, "once", |firings| count(firings, "started") == 1).await;
    let batch = ended(api, &format!("/v1/batches/{}", fired[0]["batchId"].as_str().unwrap())).await;
    assert_eq!((&batch["scheduleId"], runs(api, "once").await.len()), (&json!("once"), 2));
    assert_eq!(fabric.put("/v1/schedules/once", once).await["nextTimes"], json!([]));

    fabric.cli(&["schedules", "put", "digest", "--every", "3600", "--task", r#"{"hold": true}"#]).await;
    assert!(fabric.cli(&["schedules", "pause", "digest"]).await.contains("It is paused."));
    assert!(fabric.cli(&["schedules", "trigger", "digest"]).await.starts_with("started: run "));
    assert!(!output(fabric.command(&["schedules", "trigger", "digest"])).await.status.success());
    assert!(fabric.cli(&["schedules", "resume", "digest"]).await.contains("Next: "));
    assert!(fabric.cli(&["schedules"]).await.contains("every 3600 s"));
}

#[tokio::test]
async fn a_batch_stays_paused_when_its_schedule_gets_a_new_key_and_holds_up_no_later_firing() {
    let fabric = Fabric::start("").await;
    let (api, schedule) =
        (&fabric.api, json!({"cron": LEAP_DAY, "batch": batch_of(vec![json!({"hold": true}); 2], 5_000_000, 1)}));
    let key = fabric.put("/v1/schedules/s", schedule.clone()).await["keyId"].take();
    let trigger = async || api.post("/v1/schedules/s/trigger", json!({})).await.ok();
    let batch = format!("/v1/batches/{}", trigger().await["batchId"].as_str().unwrap());
    eventually("an item", async || (fabric.model.open_streams() == 1).then_some(())).await;
    api.call("DELETE", &format!("/v1/keys/{}", key.as_str().unwrap()), Value::Null).await.ok();
    fabric.put("/v1/schedules/s", schedule).await;
    fabric.model.release();
    eventually("its end", async || (api.get(&batch).await.ok()["counts"]["completed"] == 1).then_some(())).await;
    ended(api, &format!("/v1/batches/{}", trigger().await["batchId"].as_str().unwrap())).await;
    let paused = api.get(&batch).await.ok();
    assert_eq!((&paused["counts"]["waiting"], paused["pausedReason"].is_string()), (&json!(1), true));
}

#[tokio::test]
async fn the_times_that_pass_while_the_log_hangs_do_not_all_start_afterwards() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/schedules/s", json!({"cron": LEAP_DAY, "overlap": "allow", "request": task(json!("go"))})).await;
    // As such an outage leaves them: only the first has been tried.
    fabric.sql(
        "insert into gateway.firings (schedule, tenant_id, due_at, refused_at, give_up_at, reason)
         select serial, tenant_id, now() + step * interval '1 ms', tried, tried + interval '1 hour', 'Away.'
         from gateway.schedules, generate_series(0, 3) as step, lateral (select case step when 0 then now() end as tried) as first order by step",
    ).await;
    let firings = firings(api, "s", |firings| count(firings, "pending") == 0).await;
    assert_eq!(
        Vec::from_iter(firings.iter().map(|firing| &firing["status"])),
        ["skipped", "skipped", "skipped", "started"]
    );
}

#[tokio::test]
async fn a_file_that_goes_by_its_name_is_run_once_for_each_upload_of_its_makers() {
    let fabric = Fabric::start("").await;
    let (api, batch) = (&fabric.api, json!({"request": {}, "fileName": "tickets.csv", "maxCostMicros": 5_000_000}));
    fabric.put("/v1/schedules/s", json!({"cron": LEAP_DAY, "overlap": "allow", "batch": batch})).await;
    let mut fates = Vec::new();
    for uploader in [None, Some(api), None, Some(&fabric.member("carl", &[]).await), Some(api)] {
        if let Some(uploader) = uploader {
            uploader.send(uploader.request("POST", "/v1/files?name=tickets.csv").body("input\ngo")).await.ok();
        }
        fates.push(api.post("/v1/schedules/s/trigger", json!({})).await.ok()["status"].take());
    }
    assert_eq!(fates, ["skipped", "started", "skipped", "skipped", "started"]);
}

#[tokio::test]
async fn a_time_that_passes_while_its_schedule_is_being_stored_still_fires() {
    let fabric = Fabric::start("").await;
    let lock =
        fabric.lock(format!("select pg_advisory_xact_lock(hashtext('{}'), hashtext('once'))", fabric.tenant)).await;
    let at = Utc::now() + TimeDelta::seconds(2);
    let delaying = async {
        fabric.until_blocked("select pg_advisory_xact_lock", 1).await;
        tokio::time::sleep((at - Utc::now()).to_std().unwrap_or_default()).await;
        drop(lock);
    };
    tokio::join!(fabric.put("/v1/schedules/once", json!({"at": at, "request": task(json!("go"))})), delaying);
    firings(&fabric.api, "once", |firings| count(firings, "started") == 1).await;
}

#[tokio::test]
async fn a_firing_that_a_replica_with_a_slow_clock_could_not_start_is_tried_again() {
    let fabric = Fabric::start("").await;
    fabric.put("/v1/schedules/rare", json!({"cron": LEAP_DAY, "request": task(json!("go"))})).await;
    let refused = "insert into gateway.firings (schedule, tenant_id, due_at, refused_at, give_up_at)
        select serial, tenant_id, now(), now() - interval '1 second', now() + interval '1 hour' from gateway.schedules";
    fabric.sql(refused).await;
    let tried = firings(&fabric.api, "rare", |firings| count(firings, "pending") == 0).await;
    assert_eq!(count(&tried, "started"), 1, "{tried:?}");
}
