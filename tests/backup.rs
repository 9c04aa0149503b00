//! Backups, and the stored data of released versions.

use std::{fs, path::Path};

use praxa_contract::access::Scope;
use praxa_testkit::{Api, Backing, eventually, receiver::Receiver};
use serde_json::{Value, json};

use crate::{
    archive::{approved_run, portrait, refund_task},
    batches::{batch_of, ended},
    collections::{found, ready},
    fabric::{EGRESS, Fabric, ROOT, SERVICES, calls, finish, output, settled, start, task},
};

/// Nothing in a fixture may be pruned for its age.
const SETTINGS: &str =
    "[storage]\nkeep_in_log_seconds = 1\n[webhooks]\nretention_seconds = 1e9\n[telemetry]\nretention_seconds = 1e9\n";
const LISTS: [&str; 10] = [
    "/v1/runs",
    "/v1/keys",
    "/v1/policy",
    "/v1/agents",
    "/v1/files",
    "/v1/memories?scope=user&scopeId=ann",
    "/v1/provider-keys",
    "/v1/webhooks",
    "/v1/webhook-deliveries",
    "/v1/telemetry/events",
];

/// Makes some of everything, and backs it up into `directory/backup`. `directory/expected.json` has what the API said.
async fn make_backup(directory: &Path) -> Fabric {
    let (mut fabric, receiver) = (Fabric::start(&format!("{SETTINGS}{EGRESS}")).await, Receiver::start(200).await);
    let api = fabric.api.clone();
    let endpoint = api.post("/v1/webhooks", json!({"url": receiver.url, "events": ["response.final"]})).await.ok();
    // The longest that an approval can wait.
    fabric
        .put_policy(
            json!([{"name": "ask", "tool": "shop.refund", "decision": "human_approval", "ttlSeconds": 31_536_000}]),
        )
        .await;
    fabric.put("/v1/agents/clerk", json!({})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
    api.post("/v1/memories", json!({"scope": "user", "scopeId": "ann", "text": "Prefers email"})).await.ok();
    api.post("/v1/provider-keys", json!({"provider": "claude", "key": "sk-made-up-for-a-test"})).await.ok();
    fs::write(fabric.backing.directory.path().join("note.txt"), "A note.").unwrap();
    fabric.cli(&["files", "create", "note.txt"]).await;

    let delegation = json!(["delegate", {"agent": "clerk", "task": calls(json!([[["refund", {}]]])).to_string()}]);
    let mut runs = vec![
        approved_run(&api, refund_task("archived")).await,
        approved_run(&api, task(json!({"input": calls(json!([[delegation]])), "agentId": "lead"}), json!({}))).await,
    ];
    fabric.until_messages_in("RUNS", 0).await;
    let parked = start(&api, refund_task("parked")).await;
    api.until(&parked, "waiting_approval").await;
    runs.push(api.submit(json!({"hold": true}), json!({})).await);
    api.post(&format!("{}/cancel", runs[2]), json!({})).await.ok();
    let delivered =
        async || api.get("/v1/webhook-deliveries?status=succeeded").await.ok()["data"].as_array().unwrap().len();
    eventually("deliveries", async || (delivered().await == 3).then_some(())).await;
    api.call("PATCH", &format!("/v1/webhooks/{}", endpoint["id"].as_str().unwrap()), json!({"enabled": false}))
        .await
        .ok();

    let keys = ["PRAXA_MASTER_KEYS", "PRAXA_SIGNING_KEYS"].map(|name| (name, &fabric.backing.variables[name]));
    let mut expected = json!({"testKeys": keys, "apiKey": api.token, "parked": parked, "runs": {}, "lists": {}});
    for run in runs {
        expected["runs"][&run] = portrait(&api, &run).await;
    }
    for list in LISTS {
        expected["lists"][list] = api.get(list).await.ok();
    }
    expected["balance"] = api.get("/v1/usage").await.ok()["balance"].take();
    fabric.cli(&["admin", "backup", directory.join("backup").to_str().unwrap()]).await;
    fs::write(directory.join("expected.json"), expected.to_string()).unwrap();
    SERVICES.iter().for_each(|service| fabric.kill(service));
    fabric
}

/// Into empty servers.
async fn restore(directory: &Path, open_runs: &str) -> (Fabric, Value) {
    let expected: Value = serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
    let mut fabric = Fabric::configure(Backing::start().await, SETTINGS).await;
    for key in expected["testKeys"].as_array().unwrap() {
        fabric.backing.set(key[0].as_str().unwrap(), key[1].as_str().unwrap());
    }
    fabric.cli(&["admin", "restore", directory.join("backup").to_str().unwrap(), "--open-runs", open_runs]).await;
    fabric.restart_all().await;
    fabric.api = fabric.operator.with_token(expected["apiKey"].as_str().unwrap());
    (fabric, expected)
}

/// A later release may add members, and change none.
fn assert_covers(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (_, Value::Object(members)) => {
            members.iter().for_each(|(name, member)| assert_covers(&actual[name], member, &format!("{path}.{name}")))
        }
        (Value::Array(actual), Value::Array(items)) if actual.len() == items.len() => {
            actual.iter().zip(items).for_each(|(actual, item)| assert_covers(actual, item, &format!("{path}[]")))
        }
        // A key that had every scope gets the new ones.
        (Value::Array(actual), Value::Array(scopes)) if path.ends_with(".scopes") && scopes.len() >= 9 => {
            assert!(actual.starts_with(scopes) && actual.len() == Scope::ALL.len(), "{actual:?}")
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

async fn assert_restored(api: &Api, expected: &Value, skipped_list: &str) {
    for (run, before) in expected["runs"].as_object().unwrap() {
        assert_covers(&portrait(api, run).await, before, run);
    }
    for (list, before) in expected["lists"].as_object().unwrap().iter().filter(|(list, _)| *list != skipped_list) {
        assert_covers(&api.get(list).await.ok(), before, list);
    }
    // Days are read from their sums, and hours from the events.
    let figures = async |period: &str| {
        let page = api.get(&format!("/v1/telemetry/tools?period={period}")).await.ok();
        ["name", "calls", "p50Ms", "p95Ms"].map(|member| page["data"][0][member].clone())
    };
    let by_day = figures("day").await;
    assert!(by_day[2].is_number(), "{by_day:?}");
    assert_eq!(by_day, figures("hour").await);
    let file = expected["lists"]["/v1/files"]["data"][0]["id"].as_str().unwrap();
    assert_eq!(api.get(&format!("/v1/files/{file}/content")).await.text, "A note.");
    assert_eq!(api.post("/v1/execute", refund_task("archived")).await.ok()["replayed"], true);
}

#[tokio::test]
async fn a_backup_is_restored_whole_into_empty_servers_and_into_no_others() {
    let folder = tempfile::TempDir::new().unwrap();
    let kept = std::env::var_os("PRAXA_WRITE_FIXTURE").map(|name| Path::new(ROOT).join("tests/released").join(name));
    let directory = kept.as_deref().unwrap_or(folder.path());
    let original = make_backup(directory).await;
    let backup = directory.join("backup");
    let refusal = async |backup: &Path| {
        let refused =
            output(original.command(&["admin", "restore", backup.to_str().unwrap(), "--open-runs", "resume"])).await;
        String::from_utf8(refused.stderr).unwrap()
    };
    assert!(refusal(&backup).await.contains("NATS already has data in the stream RUNS"));

    let (fabric, expected) = restore(directory, "resume").await;
    let (api, parked) = (&fabric.api, expected["parked"].as_str().unwrap());
    assert_restored(api, &expected, "").await;
    assert_eq!(api.get("/v1/usage").await.ok()["balance"], expected["balance"]);
    api.decide(parked, &api.get(parked).await.ok()["pendingApproval"], "approved").await.ok();
    assert_eq!(api.until(parked, "completed").await["result"]["text"], "parked");
    assert_eq!(fabric.tools.runs_of("refund"), [json!({"note": "parked"})]);

    let damaged = folder.path().join("damaged");
    fabric.cli(&["admin", "backup", damaged.to_str().unwrap()]).await;
    fs::write(damaged.join("billing.receipts.copy"), "").unwrap();
    assert!(refusal(&damaged).await.contains("billing.receipts.copy has changed"));
}

#[tokio::test]
async fn what_each_release_stored_opens_whole_and_work_goes_on_from_it() {
    let releases: Vec<_> =
        fs::read_dir(format!("{ROOT}/tests/released")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let (resumed, expected) = restore(&release, "resume").await;
        let (api, parked) = (&resumed.api, expected["parked"].as_str().unwrap());
        resumed.until_messages_in("RUNS", 0).await;
        let sent = api.get(&format!("{parked}/steps/1/request")).await.ok();
        assert!(sent["exact"] == false && sent["request"]["messages"].to_string().contains("parked"), "{sent}");
        let approval = api.follow(parked, 0).await.until("approval.required").await;
        let expires_at: chrono::DateTime<chrono::Utc> = approval["expiresAt"].as_str().unwrap().parse().unwrap();
        if expires_at > chrono::Utc::now() {
            api.decide(parked, &approval, "approved").await.ok();
            assert_eq!(api.until(parked, "completed").await["result"]["text"], "parked");
            assert_eq!(resumed.tools.runs_of("refund"), [json!({"note": "parked"})]);
        } else {
            assert_eq!(api.until(parked, "failed").await["outcome"], "expired");
        }
        settled(api).await;
        drop(resumed);

        let (fabric, expected) = restore(&release, "cancel").await;
        let (api, parked) = (&fabric.api, expected["parked"].as_str().unwrap());
        assert_restored(api, &expected, "/v1/runs").await;
        assert_eq!(api.get(parked).await.ok()["status"], "cancelled");
        assert!(fabric.cli(&["runs", "calls", crate::fabric::id_of(parked)]).await.contains("It may have run since"));
        approved_run(api, refund_task("new")).await;
        // A key that had every scope still has.
        let keys = api.get("/v1/keys").await.ok()["data"].take();
        assert!(keys.as_array().unwrap().last().unwrap()["scopes"].to_string().contains("calls:execute"));
        let spent_before = expected["balance"]["spentMicros"].as_u64().unwrap();
        assert_eq!(settled(api).await["balance"]["spentMicros"], spent_before + 15 + 30);

        let folder = fabric.backing.directory.path();
        fs::write(folder.join("audit"), api.get("/v1/audit").await.text).unwrap();
        fs::write(folder.join("jwks"), fabric.cli(&["receipt", "jwks"]).await).unwrap();
        let verdict = fabric.cli(&["receipt", "verify", "audit", "--jwks", "jwks"]).await;
        assert!(verdict.starts_with("Valid: receipts 1 to 6"), "{verdict}");

        let file = &expected["lists"]["/v1/files"]["data"][0]["id"];
        finish(api, task(json!({"input": "EMAILS?"}), json!({"userId": "ann", "fileIds": [file]}))).await;
        let sent = fabric.model.bodies().pop().unwrap();
        assert!(sent.contains("Prefers email") && sent.contains("A note."), "{sent}");
        fabric.put("/v1/collections/old", json!({"fileIds": [file]})).await;
        ready(api, "old").await;
        assert_eq!(found(api, "old", "notes").await, ["A note."]);
        let erasing =
            async || Some(api.call("DELETE", "/v1/users/ann", Value::Null).await).filter(|it| it.status == 200);
        assert_eq!(eventually("the erasure", erasing).await.body["memories"], 1);
    }
}

#[tokio::test]
async fn nothing_leaves_either_stream_while_a_backup_holds_its_lock() {
    let fabric = Fabric::start(SETTINGS).await;
    let mut backup = praxa_service::JOURNAL.connect_for_long(&fabric.backing.environment()).await.unwrap();
    sqlx::query("select pg_advisory_lock($1)")
        .bind(praxa_journal::retention::TRIM_LOCK)
        .execute(&mut backup)
        .await
        .unwrap();
    approved_run(&fabric.api, refund_task("kept")).await;
    eventually("telemetry", async || fabric.sql("select from collector.events").await.pop()).await;

    // Longer than the pause between trims of either.
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    let jetstream = fabric.context().await.nats.jetstream;
    for stream in ["RUNS", "TELEMETRY"] {
        assert_eq!(jetstream.get_stream(stream).await.unwrap().cached_info().state.first_sequence, 1, "{stream}");
    }
    drop(backup);
    tokio::join!(fabric.until_messages_in("RUNS", 0), fabric.until_messages_in("TELEMETRY", 0));
}

#[tokio::test]
async fn a_restore_makes_fewer_copies_of_a_stream_than_the_backup_had_only_when_told_to() {
    let fabric = Fabric::configure(Backing::start().await, "").await;
    let folder = fabric.backing.directory.path();
    fs::create_dir(folder.join("backup")).unwrap();
    for file in fs::read_dir(format!("{ROOT}/tests/released/0.1.0/backup")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.join("backup").join(file.file_name())).unwrap();
    }
    let manifest = fs::read_to_string(folder.join("backup/manifest.json")).unwrap();
    fs::write(folder.join("backup/manifest.json"), manifest.replace(r#""num_replicas": 1"#, r#""num_replicas": 3"#))
        .unwrap();

    let restore = ["admin", "restore", "backup", "--open-runs", "resume"];
    let refusal = String::from_utf8(output(fabric.command(&restore)).await.stderr).unwrap();
    assert!(refusal.contains("replicas > 1 not supported"), "{refusal}");
    let other = Fabric::configure(Backing::start().await, "").await;
    let backup = folder.join("backup");
    other.cli(&["admin", "restore", backup.to_str().unwrap(), "--open-runs", "resume", "--stream-replicas", "1"]).await;
}

#[tokio::test]
async fn batches_and_schedules_go_on_from_a_backup_only_if_nothing_ran_after_it() {
    let mut original = Fabric::start("").await;
    let (api, backup) = (original.api.clone(), original.backing.directory.path().join("backup"));
    let batch =
        api.post("/v1/batches", batch_of([json!({"hold": true}), json!("a"), json!("b")], 9_000_000, 1)).await.ok();
    let batch = format!("/v1/batches/{}", batch["id"].as_str().unwrap());
    original.put("/v1/schedules/s", json!({"everySeconds": 3600, "request": {"task": {"input": "go"}}})).await;
    eventually("an item", async || (original.model.open_streams() == 1).then_some(())).await;
    SERVICES.into_iter().for_each(|service| original.kill(service));
    original.sql("update gateway.schedules set next_at = now()").await;
    original.cli(&["admin", "backup", backup.to_str().unwrap()]).await;

    for (open_runs, completed, fate) in [("resume", 3, "started"), ("cancel", 0, "skipped")] {
        let mut fabric = Fabric::configure(Backing::start().await, "").await;
        fabric.model.release();
        fabric.cli(&["admin", "restore", backup.to_str().unwrap(), "--open-runs", open_runs]).await;
        fabric.restart_all().await;
        let api = fabric.operator.with_token(&api.token);
        ended(&api, &batch).await;
        api.post(&format!("{batch}/retry"), json!({"skipped": true})).await.ok();
        assert_eq!(ended(&api, &batch).await["counts"]["completed"], completed);
        eventually(fate, async || {
            (api.get("/v1/schedules/s").await.ok()["firings"][0]["status"] == fate).then_some(())
        })
        .await;
        assert_eq!(fabric.model.requests().is_empty(), open_runs == "cancel");
    }
}
