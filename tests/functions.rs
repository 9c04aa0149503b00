//! Functions that the caller's own code runs.

use praxa_testkit::{Api, Reply, eventually, of_type};
use serde_json::{Value, json};

use crate::{
    calls::call,
    fabric::{Fabric, id_of, start, task},
};

async fn claim(api: &Api, wanted: Value) -> Reply {
    api.post("/v1/calls/claim", wanted).await
}

async fn claim_of(api: &Api, run: &str) -> Value {
    let claimed = claim(api, json!({"runId": id_of(run), "waitSeconds": 50})).await;
    assert_eq!(claimed.status, 200, "{}", claimed.text);
    claimed.body
}

async fn report(api: &Api, claimed: &Value, mut finding: Value) -> Reply {
    finding["claim"] = claimed["claim"].clone();
    let [run, call] = ["runId", "toolCallId"].map(|name| claimed[name].as_str().unwrap());
    api.post(&format!("/v1/runs/{run}/calls/{call}/result"), finding).await
}

fn refund(amount: u32, timeout_seconds: u32) -> Value {
    json!({"function": {"name": "refund", "timeoutSeconds": timeout_seconds}, "arguments": {"amount": amount}})
}

#[tokio::test]
async fn our_loop_calls_their_function_which_only_the_requests_subject_can_claim() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    fabric.rule_refunds().await;
    let worker = fabric.api.new_key("worker", &["calls:execute"]).await;
    let functions = json!([{"name": "refund", "inputSchema": {"type": "object", "required": ["amount"]}}]);
    let steps = json!([[["refund", {}], ["refund", {"amount": 5000}], ["refund", {"amount": 60}], ["lookup", {}]]]);
    // The server's `refund` is left out, so the function keeps that name.
    let mut request = task(json!({"input": {"steps": steps}, "functions": functions}), json!({}));
    fabric.tools.state().tools.retain(|tool| tool["name"] != "refund");
    request["tools"] = json!({"deny": ["shop.refund"]});
    request["task"]["input"] = json!(request["task"]["input"].to_string().replace("[\"refund\"", "[\"app.refund\""));
    let run = start(&ann, request).await;
    ann.until(&run, "waiting_approval").await;
    assert_eq!(claim(&ann, json!({})).await.status, 204);
    fabric.decide_pending("approved").await;

    let pending = ann.until(&run, "waiting_caller").await["pendingCalls"].take();
    assert_eq!((pending.as_array().unwrap().len(), &pending[0]["tool"]), (1, &json!("app.refund")));
    fabric.inbox(0).await;
    let (stranger, _) = fabric.operator.new_tenant(0).await;
    for (api, by_run) in [(&worker, 204), (&bob, 404), (&stranger, 404)] {
        assert_eq!(
            [claim(api, json!({})).await.status, claim(api, json!({"runId": id_of(&run)})).await.status],
            [204, by_run]
        );
    }
    assert_eq!(claim(&ann, json!({"tools": ["app.re_und", "app.%"]})).await.status, 204);
    assert_eq!(claim(&ann, json!({"tools": ["refund"]})).await.status, 400);

    // A claim whose answer was lost can be asked for again, but only with its key.
    let keyed = async || {
        ann.send(
            ann.request("POST", "/v1/calls/claim").header("idempotency-key", "k1").json(&json!({"tools": ["app.*"]})),
        )
        .await
    };
    let claimed = keyed().await.ok();
    assert_eq!((&claimed["arguments"], keyed().await.ok()), (&json!({"amount": 60}), claimed.clone()));
    assert_eq!(claim(&ann, json!({})).await.status, 204);

    let result = json!({"result": {"content": ["kept"], "title": "whole"}});
    assert_eq!(report(&worker, &claimed, result.clone()).await.status, 409);
    assert_eq!(report(&ann, &claimed, json!({"result": 1, "error": "no"})).await.status, 400);
    report(&ann, &claimed, result.clone()).await.ok();
    let events = ann.events(&run).await;
    assert_eq!(report(&ann, &claimed, result).await.ok()["status"], "completed");
    assert_eq!(report(&ann, &claimed, json!({"result": "other"})).await.status, 409);
    assert_eq!(of_type(&events, "warning")[0]["code"], "waiting_caller");
    let told = fabric.model.last().1["messages"].take();
    assert!(
        told[2]["content"].as_str().unwrap().contains("amount")
            && told[3]["content"].as_str().unwrap().contains("denied")
    );
    assert_eq!(told[4]["content"], r#"{"content":["kept"],"title":"whole"}"#);
    let receipt = ann.get(&format!("{run}/receipt")).await.ok();
    assert_eq!(receipt["receipt"]["toolCalls"][2]["claimedBy"], json!(["ann"]));
    assert!(!fabric.api.get(&format!("{run}/log")).await.text.contains(claimed["claim"].as_str().unwrap()));
}

#[tokio::test]
async fn an_agents_functions_go_to_workers_beside_a_server_named_app() {
    let mut fabric = Fabric::start("").await;
    let config = fabric.backing.variables["PRAXA_CONFIG"].clone();
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap().replace("[tools.shop]", "[tools.app]")).unwrap();
    fabric.restart_all().await;
    let api = &fabric.api;
    let peek = json!([{"name": "peek", "readOnly": true}]);
    fabric.put("/v1/agents/clerk", json!({"tools": {"allow": ["app.lookup"]}, "functions": peek})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
    let inner = json!({"steps": [[["peek", {}], ["lookup", {}]]]}).to_string();
    let steps = json!({"steps": [[["delegate", {"agent": "clerk", "task": inner}]]]});
    let starter = api.new_key("starter", &["execute:write", "runs:read"]).await;
    let run = start(&starter, task(json!({"input": steps, "agentId": "lead"}), json!({}))).await;
    fabric.tools.until_runs("lookup", 1).await;
    assert_eq!(claim(&starter, json!({})).await.status, 204);
    assert_eq!(claim(&api.new_key("reader", &["runs:read"]).await, json!({})).await.status, 403);
    let worker = api.new_key("worker", &["calls:execute"]).await;
    let claimed = claim(&worker, json!({"waitSeconds": 50})).await.ok();
    report(&worker, &claimed, json!({"error": "closed today"})).await.ok();
    api.until(&run, "completed").await;
    assert!(fabric.model.requests().iter().any(|request| request.to_string().contains("closed today")));

    let twice = json!([{"name": "f"}, {"name": "f"}]);
    for functions in [
        peek,
        twice,
        json!([{"name": "f", "readonly": true}]),
        json!([{"name": "f", "inputSchema": {"$ref": "other.json"}}]),
    ] {
        assert_eq!(
            api.post("/v1/execute", task(json!({"input": "x", "agentId": "clerk", "functions": functions}), json!({})))
                .await
                .status,
            400
        );
    }
    let data = start(api, task(json!({"functions": ["sin", "cos"]}), json!({}))).await;
    api.until(&data, "completed").await;
    assert_eq!(fabric.model.last().1["messages"][0]["content"], r#"{"functions":["sin","cos"]}"#);
}

#[tokio::test]
async fn a_claim_checks_for_a_cancel_and_a_deny_and_an_offer_lapses() {
    let fabric = Fabric::start("[limits]\nclaim_ttl_seconds = 8").await;
    let api = &fabric.api;
    fabric.rule_refunds().await;
    let (_, lapsing) = call(api, json!({"function": {"name": "peek", "readOnly": true}})).await;
    let (_, cancelled) = call(api, refund(1, 60)).await;
    api.post(&format!("{cancelled}/cancel"), json!({})).await.ok();
    let (_, denied) = call(api, refund(2, 60)).await;
    fabric.put_policy(json!([{"name": "freeze", "tool": "app.refund", "decision": "deny"}])).await;
    assert_eq!(claim(api, json!({"tools": ["app.refund"]})).await.status, 204);
    assert_eq!(api.until(&denied, "failed").await["failure"]["code"], "authorization_failed");
    assert!(api.until(&lapsing, "failed").await["failure"]["message"].as_str().unwrap().starts_with("Nobody claimed"));
}

#[tokio::test]
async fn a_silent_write_is_in_doubt_until_a_person_or_its_late_result_settles_it() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.rule_refunds().await;
    let in_doubt = async |amount| {
        let (_, run) = call(api, refund(amount, 1)).await;
        let claimed = claim_of(api, &run).await;
        api.until(&run, "reconcile_required").await;
        (run, claimed)
    };
    let resend = async |run: &str| {
        api.post(&format!("{run}/reconcile"), json!({"toolCallId": "call00001", "outcome": "not_happened"})).await.ok();
        api.until(run, "waiting_caller").await;
    };
    let done = || json!({"result": "done"});

    let (run, claimed) = in_doubt(1).await;
    assert_eq!(
        (fabric.inbox(1).await[0]["kind"].as_str(), claim(api, json!({})).await.status),
        (Some("reconciliation"), 204)
    );
    assert_eq!(report(api, &claimed, done()).await.ok()["status"], "completed");
    assert_eq!(api.get(&run).await.ok()["result"]["value"], "done");

    let (run, claimed) = in_doubt(2).await;
    resend(&run).await;
    assert_eq!(report(api, &claimed, done()).await.ok()["status"], "completed");
    assert_eq!(claim(api, json!({})).await.status, 204);

    let (run, first) = in_doubt(3).await;
    resend(&run).await;
    let second = claim(api, json!({"waitSeconds": 50})).await.ok();
    assert_eq!(first["idempotencyKey"], second["idempotencyKey"]);
    assert_eq!(report(api, &first, done()).await.status, 409);
    report(api, &second, done()).await.ok();

    // A cancel waits for a write that is claimed.
    let (_, run) = call(api, refund(4, 60)).await;
    let claimed = claim_of(api, &run).await;
    assert_eq!(api.post(&format!("{run}/cancel"), json!({})).await.ok()["cancelRequested"], true);
    report(api, &claimed, json!({"unknown": true})).await.ok();
    assert_eq!(api.until(&run, "cancelled").await["outcome"], "outcome_unknown");

    let (_, run) = call(api, json!({"function": {"name": "put", "idempotent": true, "timeoutSeconds": 1}})).await;
    fabric.decide_pending("approved").await;
    for _ in 0..3 {
        claim_of(api, &run).await;
    }
    api.until(&run, "reconcile_required").await;
    let open = async || {
        Some(fabric.sql("select from approval.inbox where expires_at is not null").await.len())
            .filter(|count| *count == 1)
    };
    eventually("one deadline left", open).await;
}
