//! Letting old rows go.

use praxa_testkit::{eventually, receiver::Receiver};
use serde_json::{Value, json};

use crate::{
    agents::delegate,
    archive::{BRIEF, approved_run, refund_task},
    fabric::{EGRESS, Fabric, calls, finish, id_of, settled, task, upload},
};

#[tokio::test]
async fn old_runs_usage_and_inbox_rows_go_but_no_receipt_open_run_or_idempotency_key() {
    let mut fabric = Fabric::start(BRIEF).await;
    let api = fabric.api.clone();
    let old = approved_run(&api, refund_task("old")).await;
    let receipt = api.get(&format!("{old}/receipt")).await.ok();
    let file = upload(&api, "a.txt", "", "hers").await["id"].take();
    finish(&api, task(json!({"input": "x"}), json!({"userId": "ann", "fileIds": [file]}))).await;
    // It has a child that has ended and a call that was approved, and waits for a second approval.
    fabric.put("/v1/agents/helper", json!({"instructions": "Help."})).await;
    fabric.put("/v1/agents/lead", json!({"instructions": "Lead.", "agents": ["helper"]})).await;
    let steps =
        calls(json!([[delegate("helper", json!({"say": "x"}))], [["refund", {"n": 1}]], [["refund", {"n": 2}]]]));
    let open = crate::fabric::start(&api, task(json!({"input": steps, "agentId": "lead"}), json!({}))).await;
    fabric.decide_pending("approved").await;
    let rows = async |fabric: &Fabric, query| fabric.sql(query).await.len();
    eventually("the second approval", async || (rows(&fabric, "select from approval.inbox").await == 3).then_some(()))
        .await;
    fabric.until_messages_in("RUNS", 0).await;
    assert_eq!(api.get("/v1/runs").await.ok()["data"].as_array().unwrap().len(), 4);

    fabric.add_config("archive_retention_seconds = 1\nusage_retention_seconds = 1\ninbox_retention_seconds = 1");
    fabric.restart_all().await;
    for (query, left) in [
        ("select from journal.archive where position > 0", 1),
        ("select from gateway.runs", 3),
        ("select from billing.usage", 0),
        ("select from approval.inbox", 2),
        ("select from approval.ruled_runs", 1),
    ] {
        eventually(query, async || (rows(&fabric, query).await == left).then_some(())).await;
    }
    assert_eq!(api.get("/v1/runs").await.ok()["data"].as_array().unwrap().len(), 2);
    assert_eq!((api.get(&old).await.status, api.get(&format!("{old}/receipt")).await.ok()), (404, receipt));
    assert_eq!(fabric.operator.new_tenant(0).await.0.get(&format!("{old}/receipt")).await.status, 404);
    let again = api.post("/v1/execute", refund_task("old")).await;
    assert!(again.status == 410 && again.text.contains(id_of(&old)), "{}", again.text);
    assert_eq!(api.call("DELETE", "/v1/users/ann", Value::Null).await.ok()["files"], 1);

    fabric.decide_pending("approved").await;
    api.until(&open, "completed").await;
    settled(&api).await;
    assert_eq!(fabric.tools.runs_of("refund").len(), 3);
    eventually("the family", async || (rows(&fabric, "select from journal.archive").await == 0).then_some(())).await;
    assert_eq!(rows(&fabric, "select from billing.receipts").await, 4);
}

#[tokio::test]
async fn erasing_a_user_reaches_what_their_dropped_run_left_and_a_live_forks_original_stays() {
    let (mut fabric, receiver) = (Fabric::start(&format!("{EGRESS}{BRIEF}")).await, Receiver::start(200).await);
    let api = fabric.api.clone();
    api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    let said = |user: &str, words: &str| {
        task(json!({"input": {"say": words}}), json!({"userId": user, "conversationId": "shared"}))
    };
    let (hers, _) = finish(&api, said("ann", "her-secret")).await;
    let (his, _) = finish(&api, said("bob", "his-words")).await;
    let original = approved_run(&api, refund_task("original")).await;
    let changed =
        json!({"step": 1, "tools": "live", "changes": {"input": calls(json!([[["refund", {"n": 2}]]])).to_string()}});
    api.post(&format!("{original}/fork"), changed).await.ok();
    fabric.inbox(1).await;
    fabric.until_messages_in("RUNS", 0).await;
    let age = "update gateway.runs set updated_at = now() - interval '2 hours' where user_id <> 'bob'";
    fabric.sql(age).await;

    fabric.add_config("archive_retention_seconds = 3600");
    fabric.restart("gateway").await;
    let path = |run: &Value| format!("/v1/runs/{}", run["id"].as_str().unwrap());
    eventually("her run to go", async || (api.get(&path(&hers)).await.status == 404).then_some(())).await;
    assert_eq!((api.get(&original).await.status, api.get(&path(&his)).await.status), (200, 200));
    assert!(fabric.tables_with("her-secret").await.len() > 1);
    api.call("DELETE", "/v1/users/ann", Value::Null).await.ok();
    assert_eq!(fabric.tables_with("her-secret").await, [""; 0]);
}
