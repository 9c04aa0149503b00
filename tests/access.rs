use std::{collections::BTreeSet, time::Duration};

use praxa_contract::access::Scope;
use praxa_testkit::receiver::Receiver;
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, id_of, start};

fn yearly() -> Value {
    json!({"everySeconds": 31536000, "request": {"task": {"input": "go"}}})
}

/// Every route, with its scope and a body that it would accept.
fn routes(digest: &Value) -> Vec<(&'static str, &'static str, Value)> {
    let none = Value::Null;
    vec![
        ("POST /v1/execute", "execute:write", none.clone()),
        ("POST /v1/chat", "execute:write", none.clone()),
        ("POST /v1/chat/completions", "execute:write", none.clone()),
        ("GET /v1/models", "execute:write", none.clone()),
        ("GET /v1/models/{id}", "execute:write", none.clone()),
        ("POST /v1/responses", "execute:write", none.clone()),
        ("POST /v1/calls", "execute:write", none.clone()),
        ("POST /v1/calls/claim", "execute:write calls:execute", json!({})),
        (
            "POST /v1/runs/{id}/calls/{toolCallId}/result",
            "execute:write calls:execute",
            json!({"claim": "c", "result": 1}),
        ),
        ("POST /mcp", "execute:write", none.clone()),
        ("GET /.well-known/oauth-protected-resource/mcp", "public", none.clone()),
        ("GET /v1/me", "any", none.clone()),
        ("POST /v1/sign-out", "any", none.clone()),
        ("GET /v1/runs/{id}/calls", "runs:read", none.clone()),
        ("GET /v1/approvals/{id}/decision", "approvals:write", none.clone()),
        ("POST /v1/sign-in-codes", "admin", none.clone()),
        ("POST /v1/sign-in", "a code", json!({"code": "made up"})),
        ("GET /v1/sign-in/providers", "public", none.clone()),
        ("POST /v1/sign-in/providers/{id}/begin", "public", none.clone()),
        ("POST /v1/sign-in/providers/{id}/finish", "public", json!({"code": "c", "verifier": "v".repeat(43)})),
        ("POST /v1/runs/{id}/messages", "runs:write execute:write", json!({"text": "Stop."})),
        ("POST /v1/approvals/{id}/decision", "approvals:write", json!({"decision": "approved", "arguments": {}})),
        ("GET /v1/approvals/{id}/run", "approvals:write", none.clone()),
        ("GET /v1/runs", "runs:read", none.clone()),
        ("GET /v1/runs/{id}", "runs:read", none.clone()),
        ("GET /v1/runs/{id}/events", "runs:read", none.clone()),
        ("GET /v1/runs/{id}/receipt", "runs:read", none.clone()),
        ("GET /v1/runs/{id}/steps", "runs:read audit:read", none.clone()),
        ("GET /v1/runs/{id}/steps/{n}/request", "audit:read", none.clone()),
        ("POST /v1/runs/{id}/fork", "execute:write", json!({"step": 1})),
        ("GET /v1/runs/{id}/case", "audit:read", none.clone()),
        ("POST /v1/evals", "execute:write", json!({"runs": {}, "maxCostMicros": 0})),
        ("GET /v1/evals", "runs:read", none.clone()),
        ("GET /v1/evals/{id}", "runs:read", none.clone()),
        ("GET /v1/evals/{id}/cases", "runs:read", none.clone()),
        ("GET /v1/runs/{id}/log", "audit:read", none.clone()),
        ("POST /v1/runs/{id}/cancel", "runs:write", json!({})),
        ("DELETE /v1/runs/{id}/content", "admin", none.clone()),
        ("POST /v1/runs/{id}/approve", "approvals:write", json!({"action_digest": digest, "decision": "approved"})),
        ("POST /v1/runs/{id}/reconcile", "approvals:write", json!({"toolCallId": "call00001", "outcome": "happened"})),
        ("GET /v1/approvals", "approvals:write", none.clone()),
        ("GET /v1/approvals/{id}", "approvals:write", none.clone()),
        ("POST /v1/approvals/{id}/receipt", "approvals:write", none.clone()),
        ("GET /v1/policy", "admin", none.clone()),
        ("PUT /v1/policy", "admin", json!({"rules": []})),
        ("POST /v1/policy/simulate", "admin", json!({"rules": [{"name": "all", "decision": "deny"}]})),
        ("GET /v1/policy/versions", "admin", none.clone()),
        ("GET /v1/limits/{name}", "admin", none.clone()),
        ("GET /v1/grants", "admin", none.clone()),
        ("POST /v1/grants", "admin", none.clone()),
        ("DELETE /v1/grants/{id}", "admin", none.clone()),
        ("GET /v1/usage", "usage:read", none.clone()),
        ("POST /v1/files", "execute:write", none.clone()),
        ("GET /v1/files", "runs:read", none.clone()),
        ("GET /v1/files/{id}", "runs:read", none.clone()),
        ("GET /v1/files/{id}/content", "runs:read", none.clone()),
        ("GET /v1/files/{id}/text", "runs:read", none.clone()),
        ("DELETE /v1/files/{id}", "execute:write", none.clone()),
        ("GET /v1/collections", "runs:read admin", none.clone()),
        ("GET /v1/collections/{id}", "runs:read admin", none.clone()),
        ("POST /v1/collections/{id}/search", "execute:write", json!({"query": "text"})),
        ("DELETE /v1/collections/{id}", "admin", none.clone()),
        ("PUT /v1/collections/{id}", "admin", json!({"fileIds": []})),
        ("DELETE /v1/users/{id}", "admin", none.clone()),
        ("POST /v1/memories", "execute:write", none.clone()),
        ("GET /v1/memories", "runs:read", none.clone()),
        ("DELETE /v1/memories", "runs:write", none.clone()),
        ("DELETE /v1/memories/{id}", "runs:write", none.clone()),
        ("POST /v1/batches", "execute:write", none.clone()),
        ("GET /v1/batches", "runs:read", none.clone()),
        ("GET /v1/batches/{id}", "runs:read", none.clone()),
        ("GET /v1/batches/{id}/results", "runs:read", none.clone()),
        ("POST /v1/batches/{id}/cancel", "runs:write", none.clone()),
        ("POST /v1/batches/{id}/retry", "execute:write", none.clone()),
        ("DELETE /v1/batches/{id}", "admin", none.clone()),
        ("GET /v1/schedules", "runs:read", none.clone()),
        ("GET /v1/schedules/{id}", "runs:read", none.clone()),
        ("PATCH /v1/schedules/{id}", "execute:write admin", json!({"paused": true})),
        ("POST /v1/schedules/{id}/trigger", "execute:write admin", none.clone()),
        ("DELETE /v1/schedules/{id}", "execute:write admin", none.clone()),
        ("PUT /v1/schedules/{id}", "execute:write", yearly()),
        ("POST /v1/drafts/check", "admin", json!({"kind": "agent", "id": "a", "body": {}})),
        ("GET /v1/budgets", "usage:read admin", none.clone()),
        ("GET /v1/budgets/{id}", "usage:read admin", none.clone()),
        ("DELETE /v1/budgets/{id}", "admin", none.clone()),
        ("PUT /v1/budgets/{id}", "admin", json!({"capMicros": 1})),
        ("GET /v1/connections", "execute:write admin", none.clone()),
        ("POST /v1/connections", "execute:write admin", json!({"server": "notes"})),
        ("POST /v1/connections/finish", "execute:write admin", json!({"state": "s", "code": "c"})),
        ("GET /v1/connections/{id}", "execute:write admin", none.clone()),
        ("DELETE /v1/connections/{id}", "execute:write admin", none.clone()),
        ("GET /v1/connections/callback", "public", none.clone()),
        ("GET /v1/connections/client.json", "public", none.clone()),
        ("GET /v1/schemas", "admin", none.clone()),
        ("GET /v1/schemas/{id}", "admin", none.clone()),
        ("DELETE /v1/schemas/{id}", "admin", none.clone()),
        ("PUT /v1/schemas/{id}", "admin", json!({})),
        ("GET /v1/agents", "admin", none.clone()),
        ("GET /v1/agents/{id}", "admin", none.clone()),
        ("DELETE /v1/agents/{id}", "admin", none.clone()),
        ("PUT /v1/agents/{id}", "admin", json!({})),
        ("GET /v1/tools", "admin", none.clone()),
        ("GET /v1/tool-servers", "admin", none.clone()),
        ("DELETE /v1/tool-servers/{id}", "admin", none.clone()),
        ("PUT /v1/tool-servers/{id}", "admin", json!({"url": "http://127.0.0.1:1/"})),
        ("GET /v1/webhooks", "webhooks:write", none.clone()),
        ("POST /v1/webhooks", "webhooks:write", none.clone()),
        ("GET /v1/webhooks/{id}", "webhooks:write", none.clone()),
        ("PATCH /v1/webhooks/{id}", "webhooks:write", json!({"enabled": false})),
        ("DELETE /v1/webhooks/{id}", "webhooks:write", none.clone()),
        ("POST /v1/webhooks/{id}/rotate-secret", "webhooks:write", none.clone()),
        ("POST /v1/webhooks/{id}/replay", "webhooks:write", none.clone()),
        ("GET /v1/webhook-deliveries", "webhooks:write", none.clone()),
        ("GET /v1/webhook-deliveries/{id}", "webhooks:write", none.clone()),
        ("POST /v1/webhook-deliveries/{id}/replay", "webhooks:write", none.clone()),
        ("GET /v1/events", "webhooks:write", none.clone()),
        ("GET /v1/audit", "audit:read", none.clone()),
        ("POST /v0/events", "events:write", none.clone()),
        ("POST /v0/events/batch", "events:write", none.clone()),
        ("GET /v0/settings", "events:write", none.clone()),
        ("GET /v1/telemetry/events", "audit:read", none.clone()),
        ("DELETE /v1/telemetry/events", "admin", none.clone()),
        ("GET /v1/telemetry/sessions", "audit:read", none.clone()),
        ("GET /v1/telemetry/sessions/{id}", "audit:read", none.clone()),
        ("GET /v1/telemetry/tools", "audit:read", none.clone()),
        ("GET /v1/telemetry/signals", "audit:read", none.clone()),
        ("GET /v1/telemetry/surfaces", "audit:read", none.clone()),
        ("GET /v1/keys", "admin", none.clone()),
        ("POST /v1/keys", "admin", none.clone()),
        ("DELETE /v1/keys/{id}", "admin", none.clone()),
        ("GET /v1/provider-keys", "admin", none.clone()),
        ("POST /v1/provider-keys", "admin", none.clone()),
        ("DELETE /v1/provider-keys/{provider}", "admin", none.clone()),
        ("GET /v1/admin/tenants", "operator", none.clone()),
        ("POST /v1/admin/tenants", "operator", none.clone()),
        ("POST /v1/admin/tenants/{id}/credits", "operator", none.clone()),
        ("GET /v1/admin/tenants/{id}/runs", "operator", none.clone()),
        ("POST /v1/admin/tenants/{id}/runs/{run}/cancel", "operator", none.clone()),
        ("POST /v1/admin/tenants/{id}/cancel-runs", "operator", none.clone()),
        ("POST /v1/admin/tenants/{id}/suspend", "operator", none.clone()),
        ("POST /v1/admin/tenants/{id}/resume", "operator", none.clone()),
        ("GET /.well-known/jwks.json", "public", none),
    ]
}

#[tokio::test]
async fn every_route_refuses_no_key_a_wrong_scope_a_revoked_key_and_another_tenant() {
    let (mut fabric, receiver) =
        (Fabric::start("[egress]\nallow = ['127.0.0.1/32']").await, Receiver::start(200).await);
    let replica = fabric.add_replica("gateway", &[]).await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(0).await);
    let webhook = api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    let (run, approval) = fabric.park(json!({})).await;
    let delivery = json!(receiver.until_requests(1).await[0].id);
    let grant = api.post("/v1/grants", json!({"tool": "shop.other", "ttlSeconds": 600})).await.ok();
    api.post("/v1/provider-keys", json!({"provider": "claude", "key": "k"})).await.ok();
    let key_id = api.get("/v1/keys").await.ok()["data"][0]["id"].take();
    let file = api.post("/v1/files?name=a.txt", json!("text")).await.ok();
    let memory =
        api.post("/v1/memories", json!({"scope": "user", "scopeId": "a-user-of-ours", "text": "t"})).await.ok();
    let own_name = json!("ours-only");
    fabric.put("/v1/schemas/ours-only", json!({})).await;
    fabric.put("/v1/agents/ours-only", json!({})).await;
    fabric.put("/v1/tool-servers/ours-only", json!({"url": fabric.tools.url})).await;
    fabric.put("/v1/policy", json!({"rules": [], "limits": [{"name": own_name, "max": 1, "windowSeconds": 1}]})).await;
    let notes = crate::connections::Notes::start().await;
    fabric.put("/v1/tool-servers/notes", json!({"url": notes.url(), "auth": "tenant"})).await;
    let connection = notes.connect(api, "notes", "us").await;
    fabric.put("/v1/budgets/ours-only", json!({"capMicros": 1})).await;
    fabric.put("/v1/schedules/ours-only", yearly()).await;
    fabric.put("/v1/collections/ours-only", json!({"fileIds": [file["id"]]})).await;
    let batch =
        api.post("/v1/batches", json!({"request": {}, "items": [{"input": "go"}], "maxCostMicros": 0})).await.ok();
    api.events(&api.submit(json!("go"), json!({})).await).await;
    let evaluation = api.post("/v1/evals", json!({"runs": {}, "maxCostMicros": 0})).await.ok();
    let ids = [
        ("evals", &evaluation["id"]),
        ("batches", &batch["id"]),
        ("schedules", &own_name),
        ("budgets", &own_name),
        ("connections", &connection["id"]),
        ("collections", &own_name),
        ("users", &json!("a-user-of-ours")),
        ("limits", &own_name),
        ("sign-in", &own_name),
        ("files", &file["id"]),
        ("memories", &memory["id"]),
        ("schemas", &own_name),
        ("agents", &own_name),
        ("models", &own_name),
        ("tool-servers", &own_name),
        ("runs", &json!(id_of(&run))),
        ("telemetry", &json!(id_of(&run))),
        ("approvals", &approval["approvalId"]),
        ("grants", &grant["id"]),
        ("keys", &key_id),
        ("webhooks", &webhook["id"]),
        ("webhook-deliveries", &delivery),
        ("provider-keys", &json!("claude")),
        ("admin", &json!(fabric.tenant)),
    ]
    .map(|(collection, id)| (collection, id.as_str().unwrap().to_owned()));

    let all_scopes = Scope::ALL.map(Scope::name);
    let made = api.post("/v1/keys", json!({"name": "n", "subject": "s", "scopes": all_scopes})).await.ok();
    let revoked = api.with_token(made["key"].as_str().unwrap()).at(&replica);
    let mut open_stream = revoked.follow(&run, 1).await;
    let long_wait = tokio::spawn(revoked.request("GET", &run).header("prefer", "wait=6").send());
    api.call("DELETE", &format!("/v1/keys/{}", made["id"].as_str().unwrap()), Value::Null).await.ok();
    assert_eq!(revoked.at(&api.url).get("/v1/keys").await.status, 401);
    tokio::time::sleep(Duration::from_secs(5)).await;
    open_stream.until("approval.required").await;
    open_stream.finish().await;
    assert_eq!(long_wait.await.unwrap().unwrap().status(), 401);

    let (table, document) = (routes(&approval["approvalId"]), api.get("/openapi.json").await.ok());
    let paths = document["paths"].as_object().unwrap();
    let documented = paths.iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(documented.collect::<BTreeSet<_>>(), table.iter().map(|route| route.0.to_owned()).collect());

    for (route, scope, body) in table {
        let (method, template) = route.split_once(' ').unwrap();
        let id =
            ids.iter().find(|(collection, _)| template.split('/').nth(2) == Some(collection)).map_or("", |(_, id)| id);
        let fill = |id: &str| {
            template
                .replace("{n}", "1")
                .replace("{id}", id)
                .replace("{name}", id)
                .replace("{provider}", id)
                .replace("{run}", id_of(&run))
        };
        let call = async |api: &praxa_testkit::Api, id: &str| api.call(method, &fill(id), body.clone()).await;
        if scope == "a code" {
            assert_eq!(call(api, id).await.status, 401);
            continue;
        }
        if scope == "public" {
            // With no issuer, there is nowhere to sign in.
            let status = if template.contains("oauth") || template.contains('{') { 404 } else { 200 };
            let answered = api.with_token("").request(method, &fill(id)).json(&body).send().await.unwrap();
            assert_eq!(answered.status(), status, "{route}");
            continue;
        }
        let others: Vec<_> = all_scopes.iter().map(String::as_str).filter(|other| !scope.contains(other)).collect();
        let (unknown, forbidden) = match template {
            _ if template.starts_with("/v0") => ("auth_invalid", "key_scope_refused"),
            "/v1/chat/completions" | "/v1/responses" | "/v1/models" | "/v1/models/{id}" => {
                ("invalid_api_key", "authorization_failed")
            }
            _ => ("authentication_failed", "authorization_failed"),
        };
        assert_eq!(call(&api.with_token(""), id).await.refusal(), (401, unknown), "{route}");
        assert_eq!(call(&revoked, id).await.refusal(), (401, unknown), "{route}");
        if scope != "any" {
            assert_eq!(call(&api.new_key("s", &others).await, id).await.refusal(), (403, forbidden), "{route}");
        }
        if scope != "operator" {
            assert_eq!(call(&fabric.operator, id).await.status, 401, "{route}");
            // That stream never ends. The test of `webhooks listen` shows that it keeps to its tenant.
            if template == "/v1/events" {
                continue;
            }
            let foreign = call(&stranger, id).await;
            if method == "PUT" && template.contains('{') {
                // Names are the tenant's own, so this is a new thing.
                assert!(foreign.status == 200 && foreign.body["version"].as_u64() <= Some(1), "{route}");
                assert_eq!(stranger.call("DELETE", &fill(id), Value::Null).await.status, 204);
                api.get(&fill(id).replace("tool-servers/ours-only", "tool-servers")).await.ok();
            } else if template == "/v1/users/{id}" {
                assert_eq!(foreign.ok()["memories"], 0);
            } else if template.contains('{') {
                assert_eq!((foreign.status, foreign.body), (404, call(&stranger, "missing").await.body), "{route}");
            } else {
                // The stranger has used that name too, as its own audit trail says. Models are the operator's.
                let is_theirs = |id: &String| {
                    (template == "/v1/audit" && id.contains("ours")) || (template, &**id) == ("/v1/models", "claude")
                };
                let shows = |id: &String| foreign.text.contains(id) && !is_theirs(id);
                assert!(foreign.status < 500 && !ids.iter().any(|(_, id)| shows(id)), "{route}: {}", foreign.text);
            }
        }
    }
    assert_eq!(api.get(&run).await.ok()["status"], "waiting_approval");
}

#[tokio::test]
async fn a_person_sees_their_own_runs_and_the_approvals_that_name_them() {
    let (fabric, [ann, bob, lead]) = Fabric::with_people(["ann", "bob", "lead"]).await;
    fabric
        .put_policy(json!([{"name": "peer", "tool": "shop.refund", "decision": "peer_review", "approvers": ["lead"]}]))
        .await;

    let task =
        json!({"mode": "task", "task": {"input": calls(json!([[["refund", {}]]]))}, "context": {"userId": "bob"}});
    let run = start(&ann, task).await;
    let approval = ann.until(&run, "waiting_approval").await["pendingApproval"].take();
    for (person, runs, approvals) in [(&ann, 1, 0), (&bob, 0, 0), (&lead, 0, 1)] {
        let count = async |path: &str| person.get(path).await.ok()["data"].as_array().unwrap().len();
        assert_eq!((count("/v1/runs").await, count("/v1/approvals").await), (runs, approvals));
    }
    assert_eq!(bob.post(&format!("{run}/cancel"), json!({})).await.status, 404);
    for (person, status) in [(&bob, 404), (&ann, 403), (&lead, 200)] {
        assert_eq!(person.decide(&run, &approval, "approved").await.status, status);
    }
    ann.until(&run, "completed").await;
    let decision = format!("/v1/approvals/{}/decision", approval["approvalId"].as_str().unwrap());
    assert_eq!(
        (&lead.get(&decision).await.ok()["approval"]["by"], bob.get(&decision).await.status),
        (&json!("lead"), 404)
    );
    ann.get(&format!("{run}/receipt")).await.ok();
    for path in ["", "/events", "/calls", "/receipt"] {
        assert_eq!(bob.get(&format!("{run}{path}")).await.status, 404);
    }
    assert_eq!(fabric.tools.state().calls[0]["_meta"]["praxa/userId"], "ann");
}

#[tokio::test]
async fn an_approver_still_sees_a_call_that_a_newer_pack_denied() {
    let (fabric, [ann, lead]) = Fabric::with_people(["ann", "lead"]).await;
    fabric.put_policy(json!([{"name": "peer", "decision": "peer_review", "approvers": ["lead"]}])).await;
    let run = ann.submit(calls(json!([[["refund", {}]]])), json!({})).await;
    let approval = ann.until(&run, "waiting_approval").await["pendingApproval"].take();
    fabric.put_policy(json!([{"name": "none", "decision": "deny"}])).await;
    lead.decide(&run, &approval, "approved").await.ok();
    ann.until(&run, "completed").await;
    let decision = format!("/v1/approvals/{}/decision", approval["approvalId"].as_str().unwrap());
    assert_eq!(lead.get(&decision).await.ok()["status"], "denied");
}
