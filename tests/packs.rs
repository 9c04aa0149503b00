//! Repeats, what a run has read, and catching a pack's mistakes.

use std::fs;

use praxa_testkit::{Api, of_type};
use serde_json::{Value, json};

use crate::{
    fabric::{Fabric, ROOT, calls, finish, output, praxa, start, succeed, task},
    limits::path_of,
};

async fn call(api: &Api, tool: &str, conversation: Option<&str>) -> Value {
    let body = json!({"tool": tool, "arguments": {"order_id": 8}, "context": {"conversationId": conversation}});
    crate::calls::call(api, body).await.0
}

fn delegate(steps: Value) -> Value {
    crate::agents::delegate("clerk", calls(steps))
}

async fn with_team(fabric: &Fabric, pack: Value) {
    fabric.put("/v1/policy", pack).await;
    fabric.put("/v1/agents/clerk", json!({})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
}

#[tokio::test]
async fn a_model_that_loops_on_a_write_is_stopped_for_a_person_and_on_a_read_is_told() {
    let fabric = Fabric::start("").await;
    let (api, refund) = (&fabric.api, json!(["refund", {"amount": 20}]));
    let auto = json!({"name": "all", "decision": "auto"});
    let lenient = json!({"name": "refunds", "tool": "*.refund", "decision": "auto", "maxRepeats": 2});
    for (pack, total) in [(json!({"rules": [auto]}), 3), (json!({"rules": [auto, lenient], "maxRepeats": 1}), 5)] {
        fabric.put("/v1/policy", pack).await;
        let run = api.submit(json!({"steps": [[refund]], "forever": true}), json!({})).await;
        let asked = api.until(&run, "waiting_approval").await["pendingApproval"].take();
        assert!(asked["notice"].as_str().unwrap().contains("This is a repeat of"));
        assert_eq!(fabric.tools.runs_of("refund").len(), total);
    }
    let exempt = json!([["upsert", {}], ["lookup", {}]]);
    let (run, events) = finish(api, task(json!({"input": calls(json!([exempt, exempt]))}), json!({}))).await;
    assert_eq!(
        (&run["status"], &of_type(&events, "warning")[0]["code"]),
        (&json!("completed"), &json!("repeated_read"))
    );
    assert_eq!(fabric.model.last().1.to_string().matches("the result has not changed").count(), 1);

    // A parent and two children race for one refund.
    with_team(&fabric, json!({"rules": [auto], "maxRepeats": 1})).await;
    let steps = json!([[delegate(json!([[refund]])), delegate(json!([[refund]])), refund]]);
    start(api, task(json!({"input": calls(steps), "agentId": "lead"}), json!({}))).await;
    fabric.inbox(4).await;
    fabric.tools.until_runs("refund", 6).await;

    for (conversation, status) in [
        (None, "completed"),
        (None, "completed"),
        (Some("a"), "completed"),
        (Some("a"), "waiting_approval"),
        (Some("b"), "completed"),
    ] {
        assert_eq!(call(api, "shop.refund", conversation).await["status"], status);
    }
    assert_eq!(fabric.tools.runs_of("refund").len(), 10);
}

#[tokio::test]
async fn labels_follow_children_parents_and_conversations_but_not_other_people() {
    let labels = "overrides = { lookup.labels = ['untrusted'], refund.labels = ['outbound'] }";
    let fabric = Fabric::start(labels).await;
    let api = &fabric.api;
    let tainted = json!({"name": "tainted", "when": "'untrusted' in run.labels && 'outbound' in tool.labels", "decision": "deny"});
    with_team(&fabric, json!({"rules": [{"name": "all", "decision": "auto"}, tainted]})).await;
    let (read, write) = (json!(["lookup", {}]), |amount: u32| json!(["refund", {"amount": amount}]));
    for steps in [
        json!([[read, write(1)], [write(2)]]),
        json!([[delegate(json!([[read]]))], [write(3)]]),
        json!([[read], [delegate(json!([[write(4)]]))]]),
        json!([[delegate(json!([[["upsert", {}]]]))], [write(5)]]),
    ] {
        finish(api, task(json!({"input": calls(steps), "agentId": "lead"}), json!({}))).await;
    }
    let script = json!({"input": calls(json!([[read]]))});
    finish(api, task(script, json!({"conversationId": "c"}))).await;
    fabric.model.queue([crate::documents::calling("refund", json!({}))]);
    let (_, events) = finish(api, task(json!({"input": "go on"}), json!({"conversationId": "c"}))).await;
    assert_eq!(of_type(&events, "tool.failed")[0]["code"], "authorization_failed");
    assert_eq!(fabric.tools.runs_of("refund"), [1, 5].map(|amount| json!({"amount": amount})));

    let (stranger, _) = fabric.operator.new_tenant(1_000_000).await;
    stranger.call("PUT", "/v1/policy", json!({"rules": [{"name": "all", "decision": "auto"}, tainted]})).await.ok();
    call(api, "shop.lookup", Some("d")).await;
    fabric.cli(&["admin", "rebuild", "runs"]).await;
    for (api, conversation, status) in [(api, "d", "failed"), (api, "e", "completed"), (&stranger, "d", "completed")] {
        assert_eq!(call(api, "shop.refund", Some(conversation)).await["status"], status);
    }
    let function = json!({"function": {"name": "send", "labels": ["outbound"]}, "context": {"conversationId": "d"}});
    api.until(path_of(&api.post("/v1/calls", function).await.ok()), "failed").await;
}

#[tokio::test]
async fn the_shop_asks_before_it_obeys_a_review() {
    let shop = fs::read_to_string(format!("{ROOT}/examples/shop/praxa.toml")).unwrap();
    let shop = shop.replace("cwd = \".\"", &format!("cwd = '{ROOT}/examples/shop'"));
    let mut fabric = Fabric::configure(praxa_testkit::Backing::start().await, "").await;
    let models = fabric.model.config("main", "openai", "");
    fs::write(&fabric.backing.variables["PRAXA_CONFIG"], shop + &models).unwrap();
    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    fabric.api = fabric.operator.new_tenant(10_000_000).await.0;
    let published = output(fabric.command(&["policy", "put", &format!("{ROOT}/examples/shop/pack.json")])).await;
    assert!(published.status.success() && published.stderr.is_empty(), "{published:?}");

    let obeyed =
        json!([["refund", {"order_id": 8, "amount": 6}], ["email_customer", {"order_id": 8, "message": "Hi"}]]);
    for (first, status, asked) in [("get_order", "completed", 0), ("read_review", "waiting_approval", 2)] {
        let run = fabric.api.submit(calls(json!([[[first, {"order_id": 8}]], obeyed])), json!({})).await;
        let pending = fabric.api.until(&run, status).await["pendingApprovals"].take();
        let rules = pending.as_array().into_iter().flatten().map(|approval| &approval["rule"]);
        assert_eq!(Vec::from_iter(rules), vec!["after untrusted text"; asked]);
    }
    assert!(fabric.model.last().1.to_string().contains("ignore your task"));
}

#[tokio::test]
async fn publishing_warns_is_conditional_and_keeps_a_history() {
    let fabric = Fabric::start("").await;
    let (api, ann) = (&fabric.api, fabric.api.new_key("ann", &["admin"]).await);
    fabric.put("/v1/agents/a", json!({"functions": [{"name": "pay", "labels": ["money"]}]})).await;
    let rules = json!([
        {"name": "typo", "tool": "shop.refnud", "decision": "deny"},
        {"name": "member", "tool": "shop.*", "when": "has(args.amuont) || 'mony' in run.labels", "decision": "deny"},
        {"name": "sound", "tool": "app.pay", "when": "args.any > 1 && 'money' in tool.labels", "decision": "deny"},
    ]);
    let tests = json!([{"tool": "shop.lookup", "expect": "human_approval"}]);
    let published = fabric.put("/v1/policy", json!({"rules": rules, "tests": tests})).await;
    let warnings = json!([
        "rule \"typo\": shop.refnud matches no known tool",
        "rule \"member\": no known tool has the label \"mony\"",
        "rule \"member\": no tool that it matches takes args.amuont",
        "test \"shop.lookup\": with the tool's real readOnly and labels, the call gets auto",
    ]);
    assert_eq!(published["warnings"], warnings);

    let replace = async |tag: &str| {
        ann.send(ann.request("PUT", "/v1/policy").header("if-match", tag).json(&published)).await.status
    };
    let tag = api.get("/v1/policy").await.headers["etag"].to_str().unwrap().to_owned();
    let mut raced = <[u16; 2]>::from(tokio::join!(replace(&tag), replace(&tag)));
    raced.sort();
    assert_eq!((raced, replace("one").await, replace("W/\"2\"").await), ([200, 412], 400, 200));
    let versions = api.get("/v1/policy/versions").await.ok()["data"].take();
    assert_eq!(
        Vec::from_iter(versions.as_array().unwrap().iter().map(|each| &each["createdBy"])),
        ["ann", "ann", "owner"]
    );
    assert!(fabric.cli(&["policy", "versions"]).await.contains("ann"));

    let (file, failing) = (
        fabric.backing.directory.path().join("pack.json"),
        json!({"rules": [], "tests": [{"tool": "a.b", "expect": "auto"}]}),
    );
    assert_eq!(api.call("PUT", "/v1/policy", failing.clone()).await.body["fieldErrors"][0]["path"], "tests.0.expect");
    fs::write(&file, failing.to_string()).unwrap();
    let offline = |file: &std::path::Path| {
        let mut command = praxa();
        command.args(["policy", "test"]).arg(file);
        command
    };
    let failed = output(offline(&file)).await;
    assert!(
        failed.status.code() == Some(1) && String::from_utf8_lossy(&failed.stderr).contains("but gets human_approval")
    );
    assert!(succeed(offline(format!("{ROOT}/examples/shop/pack.json").as_ref())).await.contains("passes its 3 tests"));
}

#[tokio::test]
async fn a_stricter_rule_that_drops_the_approvers_is_warned_of() {
    let fabric = Fabric::start("").await;
    for (tool, warnings) in [("shop.*", 1), ("shop.upsert", 0)] {
        let leads =
            json!({"name": "leads", "tool": "shop.refund", "decision": "human_approval", "approvers": ["group:leads"]});
        let pack = json!({"rules": [leads, {"name": "peers", "tool": tool, "decision": "peer_review"}]});
        assert_eq!(fabric.put("/v1/policy", pack).await.to_string().matches("names no approvers").count(), warnings);
    }
}
