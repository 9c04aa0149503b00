//! Baton events: from the real producers, from files, and from the fabric's own MCP client.

use std::{collections::BTreeSet, fs, process::Command};

use praxa_testkit::{Api, capture, eventually, installed, model::Model, of_type};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    dev,
    fabric::{Fabric, ROOT, calls, finish, output, praxa, task},
};

async fn listed(api: &Api, what: &str) -> Vec<Value> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let request = api.request("GET", &format!("/v1/telemetry/{what}")).query(&[("cursor", &cursor)]);
        let page = api.send(request).await.ok();
        all.extend(page["data"].as_array().unwrap().iter().cloned());
        let Some(next) = page["nextCursor"].as_str() else { return all };
        cursor = next.to_owned();
    }
}

fn having<'a>(items: &'a [Value], member: &str, value: &str) -> &'a Value {
    items.iter().find(|item| item[member] == value).unwrap_or_else(|| panic!("no {value} in {items:?}"))
}

fn event(id: &str) -> Value {
    json!({
        "event_id": id, "event_type": "tool_call_start", "tenant_id": "local", "vendor_id": "v", "session_id": "s",
        "sequence_number": 1, "captured_at": "2026-01-01T00:00:00Z", "consent_token": "yes", "call_id": id,
        "payload": {"tool_name": "t"},
    })
}

fn with(mut event: Value, member: &str, value: Value) -> Value {
    event[member] = value;
    event
}

#[tokio::test]
async fn the_published_sdk_and_proxy_deliver_to_praxa_dev() {
    let (folder, mut command) = (TempDir::new().unwrap(), praxa());
    command.arg("dev").current_dir(folder.path());
    let (_process, api, info) = dev::start(command, &folder.path().join("data")).await;
    let producer = api.new_key("producer", &["events:write"]).await;
    for (driver, tenant) in [("drive_sdk.py", info["tenant_id"].as_str().unwrap()), ("drive_proxy.py", "local")] {
        let mut command = Command::new(installed("baton/bin/python"));
        command.arg("-B").arg(format!("{ROOT}/tests/baton/{driver}")).env("NO_PROXY", "127.0.0.1");
        command.args([&api.url, &producer.token, "--tenant", tenant, "--edge"]);
        let driven = output(command).await;
        assert!(driven.status.success(), "{driven:?}");
    }
    for (instance, total) in [("one", 2), ("one", 5), ("other", 1)] {
        let report = with(event(&format!("{instance}{total}")), "event_type", json!("client_report"));
        let report = with(report, "payload", json!({"instance_id": instance, "dropped": {"buffer_full": total}}));
        assert_eq!(producer.post("/v0/events", report).await.status, 201);
    }

    let events = listed(&api, "events").await;
    let types: BTreeSet<_> = events.iter().map(|event| event["event_type"].as_str().unwrap()).collect();
    assert_eq!(types.len(), 21, "{types:?}");
    assert!(events.iter().all(|event| event["tenant_id"] == info["tenant_id"]));
    let stored = json!(events).to_string();
    for leak in ["@example.", "4111111111111111", "415-555", "48.85837"] {
        assert!(!stored.contains(leak), "{leak}");
    }
    for kept in
        [r"nul \u0000 byte", "\"1000000000000000000000000000000\"", "\"NaN\"", "mid-emoji \u{fffd}", r#""intent":"7""#]
    {
        assert!(stored.contains(kept), "{kept}");
    }

    // The proxy numbers its events without gaps, so none was refused.
    let proxied = listed(&api, "events?vendor_id=demo-proxy").await;
    let numbers: BTreeSet<_> = proxied.iter().map(|event| event["sequence_number"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (0..proxied.len() as u64).collect());
    let sessions = listed(&api, "sessions").await;
    let session = having(&sessions, "vendorId", "demo-proxy");
    assert_eq!(
        (sessions.len(), &session["client"], &session["events"]),
        (5, &json!("demo-client"), &json!(proxied.len()))
    );
    assert!(listed(&api, "sessions?failed=crash").await.contains(session));
    assert!(listed(&api, "sessions?failed=demo://readme").await.is_empty());
    let timeline = api.get(&format!("/v1/telemetry/sessions/{}", session["sessionId"].as_str().unwrap())).await.ok();
    let crash = having(timeline["steps"].as_array().unwrap(), "name", "crash");
    assert_eq!((&crash["status"], &crash["intent"]), (&json!("error"), &json!("Find the order")));

    let figures = listed(&api, "tools?vendor_id=demo-sdk&group_by=client").await;
    let refuse = having(&figures, "name", "refuse");
    assert_eq!(json!([refuse["calls"], refuse["errorRate"], refuse["group"]]), json!([3, 1.0, "demo-client"]));
    assert_eq!(having(&figures, "name", "demo://readme")["kind"], "resource");
    let signals = listed(&api, "signals").await;
    assert_eq!(having(&signals, "kind", "missing_capability")["message"], "No tool exports orders");
    assert_eq!(having(&signals, "kind", "lost_events")["count"], 6);
    let reports = listed(&api, "signals?vendor_id=demo-proxy&kind=report").await;
    assert_eq!(having(&reports, "name", "crash")["callId"], crash["callId"]);
    let surfaces = listed(&api, "surfaces").await;
    let surface = having(&surfaces, "vendorId", "demo-proxy");
    assert!(surface["tools"].as_array().unwrap().contains(&json!("login")));
    assert_eq!(surface["intentParams"], json!(["expected_result", "overall_task", "user_goal"]));

    let filtered = api.call("DELETE", "/v1/telemetry/events?principal_id=user-1&to=2020-01-01", Value::Null).await;
    assert_eq!(filtered.status, 400);
    let mut erase = praxa();
    erase.args(["telemetry", "erase", "user-1", "--vendor", "none"]);
    erase.env("PRAXA_URL", &api.url).env("PRAXA_API_KEY", &api.token);
    let refused = output(erase).await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains("has no --vendor"));
    let erased =
        api.call("DELETE", "/v1/telemetry/events?principal_id=user-1", Value::Null).await.ok()["erased"].take();
    let left = listed(&api, "events").await;
    assert!(erased != 0 && erased == events.len() - left.len() && !json!(left).to_string().contains("user-1"));
}

#[tokio::test]
async fn ingest_names_what_it_refuses_and_goes_on_while_the_collector_is_away() {
    let mut fabric = Fabric::start("").await;
    fabric.kill("collector");
    let (api, replica) = (fabric.api.clone(), fabric.add_replica("gateway", &[]).await);
    for (member, value, status, named) in [
        ("tenant_id", json!("ten_0123abcd"), 403, "tenant_id"),
        ("consent_token", Value::Null, 401, "consent_token"),
        ("call_id", json!(""), 422, "call_id"),
        ("principal", json!({"id": "u", "source": "asserted"}), 422, "principal.form"),
        ("organization", json!("acme"), 422, "organization.id"),
        ("session_id", json!("s".repeat(5000)), 422, "session_id"),
        ("captured_at", json!("yesterday"), 422, "captured_at"),
        ("payload", json!([]), 422, "payload"),
    ] {
        let reply = api.post("/v0/events", with(event("bad"), member, value)).await;
        assert!(
            reply.status == status && reply.body["error"]["message"].as_str().unwrap().contains(named),
            "{reply:?}"
        );
    }
    assert_eq!(api.get("/v0/events").await.refusal(), (405, "method_not_allowed"));
    assert_eq!(api.get("/v0/settings?server=v").await.status, 204);

    let odd = with(with(event("a\0"), "later_member", json!({"kept": true})), "session_id", json!("s\0.>"));
    for (gateway, status) in [(&api, 201), (&api, 200), (&api.at(&replica), 200)] {
        assert_eq!(gateway.post("/v0/events", odd.clone()).await.status, status);
    }
    let huge = with(event("huge"), "payload", json!({"tool_name": "t", "params": {"text": "é".repeat(2_000_000)}}));
    assert_eq!(api.post("/v0/events", huge.clone()).await.status, 201);
    let batch = async |events: Value| api.post("/v0/events/batch", json!({"events": events})).await;
    let results = batch(json!([event("b"), 7, odd, event("b"), with(event("c"), "event_id", Value::Null)])).await.ok();
    let statuses: Vec<_> = results["results"].as_array().unwrap().iter().map(|result| &result["status"]).collect();
    assert_eq!(statuses, ["accepted", "refused", "duplicate", "duplicate", "accepted"]);
    for events in
        [json!([]), json!(vec![event("d"); 101]), json!([event("d"), with(event("e"), "vendor_id", json!("w"))])]
    {
        assert_eq!(batch(events).await.refusal(), (400, "payload_malformed"));
    }
    assert_eq!(batch(json!([huge])).await.refusal(), (413, "payload_too_large"));

    let foreign = |id: usize| format!("{}\r\n", with(event(&format!("file-{id}")), "tenant_id", json!("theirs")));
    let lines = format!("\u{feff}{}\nnot json\n", (0..250).map(foreign).collect::<String>());
    fs::write(fabric.backing.directory.path().join("events.jsonl"), lines).unwrap();
    let imported = output(fabric.command(&["telemetry", "import", "events.jsonl"])).await;
    assert_eq!(String::from_utf8_lossy(&imported.stdout), "250 accepted, 0 duplicate, 1 refused.\n");
    assert!(!imported.status.success() && String::from_utf8_lossy(&imported.stderr).contains("line 252"));

    fabric.restart("collector").await;
    let events = listed(&api, "events").await;
    assert_eq!((events.len(), &having(&events, "event_id", "a\0")["later_member"]), (254, &json!({"kept": true})));
    assert!(having(&events, "event_id", "huge")["payload"]["params"]["truncated"].is_string());
    assert!(fabric.cli(&["telemetry", "signals"]).await.contains("unended_call"));
    assert!(listed(&fabric.operator.new_tenant(0).await.0, "events").await.is_empty());
}

/// Runs the steps, and returns the run's events and its Baton events once the last has come.
async fn observe(api: &Api, model: &Model, steps: Value, last_type: &str) -> (Vec<Value>, Vec<Value>) {
    let (run, events) = finish(api, task(json!({"input": calls(steps)}), json!({"userId": "ann"}))).await;
    assert_eq!(run["status"], "completed", "{}", model.last().1);
    let session = format!("events?session_id={}", run["id"].as_str().unwrap());
    // A slow run lists its tools again before its last reply.
    let is_whole = |emitted: &Vec<Value>| {
        let mut types = emitted.iter().rev().filter_map(|event| event["event_type"].as_str());
        types.find(|kind| *kind == last_type || !kind.starts_with("tool_list_")) == Some(last_type)
    };
    let emitted = eventually(last_type, async || Some(listed(api, &session).await).filter(is_whole)).await;
    emitted.iter().for_each(|event| capture("baton", event));
    (events, emitted)
}

#[tokio::test]
async fn the_fabric_emits_its_own_calls_without_resource_bodies_or_prompts() {
    let server =
        format!("['{}', '-B', '{ROOT}/tests/baton/demo_server.py', 'official']", installed("baton/bin/python"));
    let config =
        format!("[tools.demo]\ncommand = {server}\ntrust_annotations = true\n[telemetry]\nfriction_tool = true");
    let fabric = Fabric::start(&config).await;
    let secret = json!({"name": "secret", "tool": "demo.read_resource", "when": "args.uri == 'demo://secret'", "decision": "deny"});
    fabric.put_policy(json!([secret])).await;
    let steps = json!([
        [["lookup", {"note": "bob@example.org"}], ["lookup", {"then": "error"}], ["lookup", {"then": "crash"}]],
        [["list_resources", {}], ["list_prompts", {}]],
        [["read_resource", {"uri": "demo://readme"}], ["get_prompt", {"name": "greet", "arguments": {"who": "Ada"}}]],
        [["read_resource", {"uri": "demo://missing"}], ["read_resource", {"uri": "demo://secret"}], ["get_prompt", {"name": "no"}]],
        [["report_friction", {"tool_name": "lookup", "what_happened": "It crashed"}]],
    ]);
    let (events, emitted) = observe(&fabric.api, &fabric.model, steps, "annotation").await;
    let (read, stored) = (fabric.model.last().1["messages"].to_string(), json!(emitted).to_string());
    for content in ["hello", "Greet Ada"] {
        assert!(read.contains(content) && !stored.contains(content), "{content}: {read}");
    }
    assert!(of_type(&events, "tool.failed").iter().any(|failed| failed["code"] == "authorization_failed"));
    assert!(!stored.contains("demo://secret") && !stored.contains("bob@"));
    let types: BTreeSet<_> = emitted.iter().map(|event| event["event_type"].as_str().unwrap()).collect();
    // All but the three lists' errors, and `client_report`.
    assert_eq!(types.len(), 17, "{types:?}");
    assert_eq!(having(&emitted, "event_type", "resource_list_end")["payload"]["count"], 1);
    assert_eq!(having(&emitted, "event_type", "tool_call_end")["principal"]["id"], "ann");
    let signals = listed(&fabric.api, "signals?vendor_id=shop").await;
    assert_eq!(
        (&having(&signals, "errorType", "-32603")["name"], &having(&signals, "kind", "report")["name"]),
        (&json!("lookup"), &json!("lookup"))
    );
}

#[tokio::test]
async fn results_can_be_left_out() {
    let fabric = Fabric::start("[tools.down]\nurl = 'http://127.0.0.1:1/'\n[telemetry]\ncapture_results = false").await;
    let steps = json!([[["lookup", {}]], [["lookup", {"then": "error"}]]]);
    let (_, emitted) = observe(&fabric.api, &fabric.model, steps, "tool_list_error").await;
    let [end, error] =
        ["tool_call_end", "tool_call_error"].map(|kind| &having(&emitted, "event_type", kind)["payload"]);
    assert_eq!(json!([end["result"], end["result_capture"], error["error_body"]]), json!([null, "off", ""]));
    assert!(!fabric.offered().contains(&"report_friction".to_owned()));
}
