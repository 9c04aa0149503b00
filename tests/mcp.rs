//! The fabric as an MCP server, message by message. `clients` has the official clients.

use std::time::Duration;

use praxa_testkit::{Api, Reply, eventually};
use serde_json::{Value, json};

use crate::fabric::Fabric;

/// Says nothing of its revision, as 2025-03-26 did, unless it is `stateless`.
#[derive(Clone)]
struct Client {
    api: Api,
    path: &'static str,
    headers: Vec<(&'static str, &'static str)>,
    /// The capabilities that it declares.
    stateless: Option<Value>,
}

impl Client {
    fn new(api: &Api, path: &'static str) -> Self {
        Self { api: api.clone(), path, headers: Vec::new(), stateless: None }
    }

    fn request(&self, method: &str, mut params: Value) -> reqwest::RequestBuilder {
        let mut request = self.api.request("POST", self.path).header("accept", "application/json, text/event-stream");
        if let Some(capabilities) = &self.stateless {
            params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities});
            let name = params.get("name").and_then(Value::as_str).unwrap_or_default();
            request = request
                .header("mcp-protocol-version", "2026-07-28")
                .header("mcp-method", method)
                .header("mcp-name", name);
        }
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        if !method.starts_with("notifications/") {
            message["id"] = 1.into();
        }
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).json(&message)
    }

    async fn ask(&self, method: &str, params: Value) -> Value {
        let Reply { body, text, .. } = self.api.send(self.request(method, params)).await;
        let mut answer =
            text.rsplit_once("data: ").map_or(body, |(_, last)| serde_json::from_str(last).unwrap_or_default());
        answer.get_mut("result").map(Value::take).unwrap_or(answer)
    }

    async fn call(&self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    async fn names(&self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({})).await;
        listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }
}

fn run_of(result: &Value) -> &str {
    result["_meta"]["praxa/runId"].as_str().unwrap_or_else(|| panic!("no run in {result}"))
}

#[tokio::test]
async fn a_write_joins_only_its_own_subjects_uncollected_twin() {
    let mut fabric = Fabric::start("").await;
    fabric.rule_refunds().await;
    let client = Client::new(&fabric.api, "/mcp?wait=0");
    let front = fabric.second_front().await;
    let elsewhere = Client::new(&fabric.api.at(&front), "/mcp?wait=0");
    let sixty = || json!({"amount": 60});

    let (first, again) = tokio::join!(client.call("refund", sixty()), elsewhere.call("shop.refund", sixty()));
    assert!(run_of(&first) == run_of(&again) && first["_meta"]["praxa/joined"] != again["_meta"]["praxa/joined"]);
    assert!(first["content"][0]["text"].as_str().unwrap().contains("praxa_wait"));
    let run = fabric.decide_pending("approved").await;
    fabric.api.until(&run, "completed").await;

    let bob = Client::new(&fabric.api.new_key("bob", &["execute:write"]).await, "/mcp?wait=0");
    let with_context = Client { headers: vec![("x-praxa-context", r#"{"ticket": 1}"#)], ..client.clone() };
    for other in [&bob, &with_context] {
        assert_ne!(run_of(&other.call("refund", sixty()).await), run_of(&first));
    }
    assert_eq!(bob.call("praxa_wait", json!({"runId": run_of(&first)})).await["error"]["code"], -32602);
    let late = client.call("refund", sixty()).await;
    assert_eq!((run_of(&late), &late["content"][0]["text"]), (run_of(&first), &json!(r#"{"amount":60}"#)));
    assert!(late["content"][1]["text"].as_str().unwrap().contains("nothing was done twice"));
    // It has been collected now, so this is a second refund.
    let second = elsewhere.call("refund", sixty()).await;
    assert_ne!(run_of(&second), run_of(&first));

    for name in ["refund", "refund", "lookup", "lookup"] {
        assert_eq!(client.call(name, json!({"amount": 1})).await["_meta"]["praxa/joined"], false);
    }
    assert_eq!([fabric.tools.runs_of("refund").len(), fabric.tools.runs_of("lookup").len()], [3, 2]);

    let path = format!("/v1/runs/{}", run_of(&second));
    fabric.api.post(&format!("{path}/cancel"), json!({})).await.ok();
    fabric.api.get("/v1/runs/up-to-date").await;
    fabric.sql("update gateway.runs set updated_at = now() - interval '11 minutes'").await;
    assert_ne!(run_of(&client.call("refund", sixty()).await), run_of(&second));
}

#[tokio::test]
async fn an_outcome_that_nobody_was_listening_for_is_uncollected() {
    let fabric = Fabric::start("").await;
    fabric.rule_refunds().await;
    let client = Client { headers: vec![("mcp-session-id", "one")], ..Client::new(&fabric.api, "/mcp") };
    let held = |amount| json!({"amount": amount, "then": "hold"});

    let closing = client.request("tools/call", json!({"name": "refund", "arguments": held(1)})).send().await.unwrap();
    fabric.tools.until_runs("refund", 1).await;
    drop(closing);
    let giving_up = async {
        fabric.tools.until_runs("refund", 2).await;
        assert_eq!(
            fabric.api.send(client.request("notifications/cancelled", json!({"requestId": 1}))).await.status,
            202
        );
        fabric.tools.release();
    };
    tokio::join!(client.call("refund", held(2)), giving_up);
    for amount in [1, 2] {
        let again = Client::new(&fabric.api, "/mcp").call("refund", held(amount)).await;
        assert_eq!(
            (&again["_meta"]["praxa/joined"], &again["_meta"]["praxa/status"]),
            (&json!(true), &json!("completed"))
        );
    }
    assert_eq!(fabric.tools.runs_of("refund").len(), 2);

    // The cancellation overtakes its request.
    let hasty = Client { headers: vec![("mcp-session-id", "two")], ..client.clone() };
    hasty.ask("notifications/cancelled", json!({"requestId": 1})).await;
    hasty.call("refund", json!({"amount": 3})).await;
    let again = Client::new(&fabric.api, "/mcp").call("refund", json!({"amount": 3})).await;
    assert_eq!((&again["_meta"]["praxa/joined"], fabric.tools.runs_of("refund").len()), (&json!(true), 3));

    let other = fabric.api.post("/v1/calls", json!({"tool": "shop.refund", "arguments": {"amount": 60}})).await.ok();
    assert_eq!(client.ask("tasks/cancel", json!({"taskId": other["id"]})).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_parked_call_is_a_task_for_a_client_that_declares_the_extension() {
    let fabric = Fabric::start("").await;
    fabric.rule_refunds().await;
    let plain = Client { stateless: Some(json!({})), ..Client::new(&fabric.api, "/mcp") };
    let client =
        Client { stateless: Some(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}})), ..plain.clone() };
    assert_eq!(client.call("refund", json!({"amount": 1})).await["resultType"], "complete");

    for (decision, is_error) in [("approved", Value::Null), ("rejected", json!(true))] {
        let task = client.call("refund", json!({"amount": 60})).await;
        assert_eq!((&task["resultType"], &task["status"]), (&json!("task"), &json!("working")));
        let named = json!({"taskId": task["taskId"]});
        assert_eq!(plain.ask("tasks/get", named.clone()).await["error"]["code"], -32021);
        fabric.decide_pending(decision).await;
        let ended =
            async || Some(client.ask("tasks/get", named.clone()).await).filter(|task| task["status"] == "completed");
        assert_eq!(eventually("the task", ended).await["result"]["isError"], is_error);
    }
    let named = json!({"taskId": client.call("refund", json!({"amount": 60})).await["taskId"]});
    client.ask("tasks/cancel", named.clone()).await;
    assert_eq!(client.ask("tasks/get", named).await["status"], "cancelled");
    assert_eq!(fabric.tools.runs_of("refund").len(), 2);

    let mismatched =
        Client { headers: vec![("mcp-protocol-version", "2026-07-28")], ..Client::new(&fabric.api, "/mcp") };
    assert_eq!(mismatched.ask("tools/list", json!({})).await["error"]["code"], -32020);
    let future = Client { headers: vec![("mcp-protocol-version", "2099-01-01")], ..mismatched };
    assert_eq!(future.ask("tools/list", json!({})).await["error"]["data"]["supported"][0], "2026-07-28");
}

#[tokio::test]
async fn an_agent_narrows_the_tools_and_takes_a_task_and_a_person_is_told_where_to_sign_in() {
    let (fabric, [ann]) = Fabric::with_people(["ann"]).await;
    fabric.put("/v1/agents/clerk", json!({"tools": {"allow": ["shop.lookup"]}})).await;
    fabric.put_policy(json!([{"name": "own", "when": "context.region != 'é'", "decision": "deny"}])).await;
    let client = Client {
        headers: vec![("x-praxa-context", r#"{"region": "\u00e9"}"#)],
        ..Client::new(&ann, "/mcp?agent=clerk")
    };
    assert_eq!(client.names().await, ["lookup", "praxa_task", "praxa_wait"]);
    assert_eq!(client.call("refund", json!({})).await["error"]["code"], -32602);
    assert_eq!(client.call("lookup", json!({})).await["content"][0]["text"], "{}");
    let (headers, calls) = {
        let state = fabric.tools.state();
        (state.last_headers.clone(), state.calls.clone())
    };
    assert!(!format!("{headers:?} {calls:?}").contains(&ann.token));
    assert_eq!(client.call("praxa_task", json!({"task": r#"{"say": "hello"}"#})).await["content"][0]["text"], "hello");
    assert_eq!(Client::new(&ann, "/mcp").call("lookup", json!({})).await["isError"], true);

    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_eq!(client.ask("initialize", json!({"protocolVersion": revision})).await["protocolVersion"], revision);
    }
    let batch =
        json!([{"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"jsonrpc": "2.0", "id": 2, "method": "nothing"}]);
    assert_eq!(ann.post("/mcp", batch).await.text.matches("data: ").count(), 2);
    assert_eq!(Client::new(&ann, "/mcp?agnet=clerk").ask("tools/list", json!({})).await["status"], 400);
    assert!(
        Client::new(&ann, "/mcp?agent=nobody").ask("tools/list", json!({})).await["error"]
            .to_string()
            .contains("no agent")
    );
    let foreign = Client { headers: vec![("origin", "https://elsewhere.example")], ..client };
    assert_eq!(
        (foreign.ask("ping", json!({})).await["status"].as_u64(), ann.get("/mcp").await.status),
        (Some(403), 405)
    );

    let nobody = ann.with_token("");
    let refusal = nobody.send(nobody.request("POST", "/mcp").timeout(Duration::from_secs(5))).await;
    let url = refusal.headers["www-authenticate"].to_str().unwrap().split('"').nth(1).unwrap();
    let metadata = nobody.at("").get(url).await.ok();
    assert_eq!(
        (&metadata["resource"], &metadata["authorization_servers"]),
        (&json!(format!("{}/mcp", ann.url)), &json!(["idp"]))
    );
}

#[tokio::test]
async fn a_revoked_key_gets_no_answer_that_it_was_waiting_for_in_plain_json() {
    let fabric = Fabric::start("").await;
    let made = json!({"name": "n", "subject": "s", "scopes": ["execute:write"]});
    let made = fabric.api.post("/v1/keys", made).await.ok();
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund", "arguments": {}}});
    let request = fabric.api.with_token(made["key"].as_str().unwrap()).request("POST", "/mcp?wait=25");
    let waiting = request.header("accept", "application/json").json(&call).send().await.unwrap();
    fabric.api.call("DELETE", &format!("/v1/keys/{}", made["id"].as_str().unwrap()), Value::Null).await.ok();
    assert_eq!(waiting.text().await.unwrap(), "");
}
