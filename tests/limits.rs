//! Limits, which hold across runs.

use std::time::Duration;

use futures::future::join_all;
use praxa_testkit::{Api, eventually};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, finish, id_of, task};

/// Refunds of up to 50 pass, and a user has 200 a day, unless `members` say otherwise.
fn pack(members: Value) -> Value {
    let mut limit = json!({"name": "daily refunds", "tool": "*.refund", "per": "context.userId", "sum": "args.amount",
        "max": 200, "windowSeconds": 86400, "decision": "deny"});
    limit.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    let rules = json!([{"name": "small", "tool": "*.refund", "when": "args.amount <= 50", "decision": "auto"},
        {"name": "brief", "when": "has(args.brief)", "decision": "human_approval", "ttlSeconds": 1}]);
    json!({"rules": rules, "limits": [limit]})
}

/// Returns the run once it has ended or parked.
async fn refund(api: &Api, user: &str, arguments: Value) -> Value {
    let body = json!({"tool": "shop.refund", "arguments": arguments, "context": {"userId": Some(user).filter(|user| !user.is_empty())}});
    crate::calls::call(api, body).await.0
}

async fn standing(api: &Api, user: &str) -> Value {
    api.get(&format!("/v1/limits/daily%20refunds?key={user}")).await.ok()
}

pub fn path_of(run: &Value) -> &str {
    run["links"]["self"].as_str().unwrap()
}

#[tokio::test]
async fn two_hundred_racing_refunds_pay_27_although_replicas_are_killed() {
    // A refund that a kill kept from being sent can soon be sent again.
    let mut fabric = Fabric::start("timeout_seconds = 5").await;
    fabric.put("/v1/policy", pack(json!({}))).await;
    let approval = fabric.add_replica("approval", &[]).await;
    fabric.add_replica("scheduler", &[("PRAXA_APPROVAL_URL", &approval)]).await;
    let api = fabric.api.clone();
    let body = task(json!({"input": calls(json!([[["refund", {"amount": 7.35}]]]))}), json!({"userId": "ann"}));
    let submitting = join_all((0..200).map(|_| persistently(&api, &body)));
    let killing = async {
        for paid in [1, 15] {
            fabric.tools.until_runs("refund", paid).await;
            fabric.kill("scheduler");
            fabric.restart("approval").await;
            let approval = fabric.add_replica("approval", &[]).await;
            fabric.restart("scheduler").await;
            fabric.add_replica("scheduler", &[("PRAXA_APPROVAL_URL", &approval)]).await;
        }
    };
    let (runs, ()) = tokio::join!(submitting, killing);

    for run in &runs {
        let is_settled = async || {
            let resource = api.get(run).await.body;
            if let Some(doubt) = resource.get("pendingReconciliation") {
                let was_paid = fabric.tools.state().calls.iter().any(|call| call["_meta"]["praxa/runId"] == id_of(run));
                let outcome = if was_paid { "happened" } else { "not_happened" };
                api.post(&format!("{run}/reconcile"), json!({"toolCallId": doubt["toolCallId"], "outcome": outcome}))
                    .await;
            }
            (resource["status"] == "completed").then_some(())
        };
        eventually(run, is_settled).await;
    }
    assert_eq!((fabric.tools.runs_of("refund").len(), &standing(&api, "ann").await["used"]), (27, &json!(198.45)));
}

async fn persistently(api: &Api, body: &Value) -> String {
    let key = praxa_service::random_id::<16>("");
    let submit = async || api.send(api.request("POST", "/v1/execute").header("idempotency-key", &key).json(body)).await;
    eventually("an admission", async || Some(submit().await.body["links"]["self"].as_str()?.to_owned())).await
}

#[tokio::test]
async fn a_call_is_counted_while_it_may_happen_and_given_back_when_it_did_not() {
    let fabric = Fabric::start("").await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(1_000_000).await);
    for api in [api, &stranger] {
        api.call("PUT", "/v1/policy", pack(json!({}))).await.ok();
    }
    for ending in ["rejected", "cancelled", "expired", "error"] {
        let arguments = if ending == "expired" {
            json!({"amount": 200, "brief": 1})
        } else {
            json!({"amount": 200, "then": "error"})
        };
        let run = refund(api, "ann", arguments).await;
        assert_eq!(run["status"], "waiting_approval", "the share before {ending} is back: {run}");
        if ending != "expired" {
            assert_eq!(
                (standing(api, "ann").await["used"].take(), standing(&stranger, "ann").await["used"].take()),
                (json!(200), json!(0))
            );
            assert_eq!(refund(api, "ann", json!({"amount": 0.01})).await["status"], "failed");
        }
        match ending {
            "cancelled" => _ = api.post(&format!("{}/cancel", path_of(&run)), json!({})).await.ok(),
            "expired" => {}
            _ => {
                _ = api.decide(path_of(&run), &run["pendingApproval"], &ending.replace("error", "approved")).await.ok()
            }
        }
        api.events(path_of(&run)).await;
    }
    let doubted = refund(api, "ann", json!({"amount": 45.5, "then": "cut"})).await;
    assert_eq!(doubted["status"], "reconcile_required");
    assert_eq!(standing(api, "ann").await, json!({"used": 45.5, "max": 200, "left": 154.5, "windowSeconds": 86400}));
    api.post(&format!("{}/cancel", path_of(&doubted)), json!({})).await.ok();
    fabric.cli(&["runs", "erase", doubted["id"].as_str().unwrap()]).await;
    fabric.cli(&["admin", "rebuild", "inbox"]).await;
    let told = fabric.cli(&["policy", "limit", "daily refunds", "--key", "ann"]).await;
    assert!(told.starts_with("45.5 of 200 is used, and 154.5 is left. Room returns at "), "{told}");

    // The model is told, and a reply's calls take what is left in their order.
    let refunds = [50, 49, 48, 47, 7].map(|amount| json!(["refund", {"amount": amount}]));
    let steps = json!([refunds]);
    finish(api, task(json!({"input": calls(steps)}), json!({"userId": "ann"}))).await;
    assert!(
        fabric
            .model
            .last()
            .1
            .to_string()
            .contains("allows 200 in 1 day. What is left of it is 7.5, and this call needs 47.")
    );
    assert_eq!(standing(api, "ann").await["left"], 0.5);
    assert!(
        refund(api, "", json!({"amount": 1})).await["failure"]["message"].as_str().unwrap().contains("it is empty")
    );
    for (query, status) in [("daily%20refunds", 400), ("daily%20refunds?kye=ann", 400), ("other?key=ann", 404)] {
        assert_eq!(api.get(&format!("/v1/limits/{query}")).await.status, status);
    }
}

#[tokio::test]
async fn counts_outlast_versions_roll_with_time_and_bind_runs_from_before_them() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let (early, late) =
        (refund(api, "ann", json!({"amount": 150})).await, refund(api, "ann", json!({"amount": 151})).await);
    let function = json!({"function": {"name": "refund", "readOnly": true}, "arguments": {"amount": 152}, "context": {"userId": "ann"}});
    let offered = api.post("/v1/calls", function).await.ok();
    api.until(path_of(&offered), "waiting_caller").await;
    fabric.put("/v1/policy", pack(json!({}))).await;
    for (run, status) in [(&early, "completed"), (&late, "failed")] {
        api.decide(path_of(run), &run["pendingApproval"], "approved").await.ok();
        api.until(path_of(run), status).await;
    }
    assert_eq!(api.post("/v1/calls/claim", json!({"runId": offered["id"]})).await.status, 204);
    api.until(path_of(&offered), "failed").await;

    fabric.put("/v1/policy", pack(json!({"max": 160, "decision": "human_approval"}))).await;
    api.post("/v1/grants", json!({"tool": "shop.refund", "ttlSeconds": 600})).await.ok();
    let over = refund(api, "ann", json!({"amount": 60})).await;
    let asked = &over["pendingApproval"];
    assert!(
        asked["rule"] == "daily refunds" && asked["notice"].as_str().unwrap().contains("left of it is 10,"),
        "{over}"
    );
    assert!(fabric.cli(&["approvals"]).await.contains("left of it is 10,"));
    api.decide(path_of(&over), asked, "approved").await.ok();
    api.until(path_of(&over), "completed").await;

    tokio::time::sleep(Duration::from_secs(1)).await;
    fabric.put("/v1/policy", pack(json!({"windowSeconds": 1}))).await;
    assert_eq!(refund(api, "ann", json!({"amount": 1})).await["status"], "completed");
    fabric.put("/v1/policy", pack(json!({}))).await;
    assert_eq!(standing(api, "ann").await["used"], 211);
}

#[tokio::test]
async fn a_simulation_replays_limits_in_the_order_of_time() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/policy", pack(json!({"max": 1000}))).await;
    for (user, amount, then) in
        [("ann", 50, "error"), ("ann", 40, ""), ("bob", 41, ""), ("ann", 42, ""), ("ann", 20, "")]
    {
        refund(api, user, json!({"amount": amount, "then": then})).await;
    }
    let simulation = api.post("/v1/policy/simulate", pack(json!({"max": 60}))).await.ok();
    assert_eq!((&simulation["callsChanged"], &simulation["data"][0]["after"]["tier"]), (&json!(1), &json!("deny")));
    assert!(simulation["data"][0]["summary"].as_str().unwrap().contains("42"));
    assert_eq!(standing(api, "ann").await["used"], 102);
}

#[tokio::test]
async fn a_limit_that_is_tightened_binds_a_call_that_already_waits() {
    let fabric = Fabric::start("").await;
    fabric.put("/v1/policy", pack(json!({}))).await;
    let run = refund(&fabric.api, "ann", json!({"amount": 150})).await;
    fabric.put("/v1/policy", pack(json!({"max": 100}))).await;
    fabric.api.decide(path_of(&run), &run["pendingApproval"], "approved").await.ok();
    assert_eq!(fabric.api.until(path_of(&run), "failed").await["failure"]["code"], "authorization_failed");
    assert_eq!(
        (standing(&fabric.api, "ann").await["used"].take(), fabric.tools.runs_of("refund").len()),
        (json!(0), 0)
    );
}
