use futures::future::join_all;
use praxa_testkit::eventually;
use serde_json::json;

use crate::{MODEL, Rig, task, turn, with};

#[tokio::test]
async fn bad_input_gets_a_problem_that_names_the_field_or_limit() {
    let Rig { api, backing: _backing, .. } = Rig::start(MODEL).await;
    let part = |part| json!({"messages": [{"id": "m", "role": "user", "parts": [part]}]});
    for (body, path) in [
        (with(task(), json!({"policy": {"maxCostMicro": 1}})), "policy.maxCostMicro"),
        (with(task(), json!({"policy": {"maxSteps": 0}})), "policy.maxSteps"),
        (with(task(), json!({"policy": {"riskCeiling": "high"}})), "policy.riskCeiling"),
        (with(task(), json!({"policy": {"model": "nope"}})), "policy.model"),
        (with(task(), json!({"tools": {"allow": [""]}})), "tools.allow.0"),
        (with(task(), json!({"requestId": "a b"})), "requestId"),
        (with(task(), json!({"context": {"userId": "a\0"}})), "context.userId"),
        (with(task(), json!({"task": {}})), "task"),
        (with(task(), json!({"mode": "batch"})), "mode"),
        (json!({"task": {"input": "hi"}}), "mode"),
        (json!([]), "$"),
        (with(turn("r"), json!({"temperature": 1})), "temperature"),
        (with(turn("r"), json!({"timeoutMs": 10})), "timeoutMs"),
        (with(turn("r"), json!({"trace": {"a": []}})), "trace.a"),
        (with(turn("r"), part(json!({"type": "text", "text": ""}))), "messages.0.parts.0.text"),
        (with(turn("r"), part(json!({"type": "text", "text": "a", "extra": 1}))), "messages.0.parts.0"),
        (
            with(turn("r"), part(json!({"type": "file_reference", "fileId": "f", "mediaType": "text/plain"}))),
            "messages.0.parts.0.fileId",
        ),
    ] {
        let reply = api.post("/v1/execute", body).await;
        assert_eq!(
            (reply.refusal(), &reply.body["fieldErrors"][0]["path"]),
            ((400, "invalid_request"), &json!(path)),
            "{}",
            reply.text
        );
    }
    for (body, status, cause) in [
        ("{".to_owned(), 400, "not valid JSON"),
        (r#"{"mode": "task", "task": {"input": "\ud800"}}"#.to_owned(), 400, "not valid JSON"),
        ("[".repeat(100_000), 400, "64 levels"),
        (format!("[{}0]", "0,".repeat(300_000)), 413, "250000 values"),
        (" ".repeat(17 << 20), 413, "16 MiB"),
    ] {
        let reply = api.send(api.request("POST", "/v1/execute").body(body)).await;
        assert!(reply.status == status && reply.text.contains(cause), "{}", reply.text);
    }
    for (request, status) in [
        (api.request("GET", "/v1/nothing"), 404),
        (api.request("DELETE", "/v1/execute"), 405),
        (api.request("GET", "/v1/runs/%00"), 404),
        (api.request("GET", "/v1/runs/%ff"), 400),
        (api.request("GET", "/v1/runs/*.>"), 404),
        (api.request("GET", "/v1/runs?limit=0"), 400),
        (api.request("GET", "/v1/runs?status=odd"), 400),
        (api.request("GET", "/v1/runs?conversation_id=%00"), 400),
        (api.request("GET", "/v1/runs").header("x-ai-platform-version", "v2"), 400),
        (api.request("POST", "/v1/execute").header("idempotency-key", "a b").json(&task()), 400),
    ] {
        assert_eq!(api.send(request).await.refusal(), (status, "invalid_request"));
    }
    assert_eq!(api.get("/v1/runs").await.ok()["data"], json!([]));
}

#[tokio::test]
async fn whatever_the_contract_leaves_open_is_read() {
    let Rig { api, backing: _backing, .. } = Rig::start(MODEL).await;
    let open = json!({"extra": 1, "task": {"goal": "x"}, "context": {"team": [1]}, "delivery": {"mode": "poll"}, "policy": {"maxSteps": 2.0}});
    api.post("/v1/execute", with(task(), open)).await.ok();
    api.submit(json!("x".repeat(9 << 20)), json!({})).await;
    let full = json!({"mode": "turn", "stream": true, "trace": {"a": null}, "memory": {"read": "deny"}, "output": {}, "approvals": [], "tools": {}});
    api.stream(api.request("POST", "/v1/execute").json(&with(turn("r"), full))).await.until("request.accepted").await;
    let listed = async || (api.get("/v1/runs").await.ok()["data"].as_array()?.len() == 3).then_some(());
    eventually("three runs in the list", listed).await;
}

#[tokio::test]
async fn one_key_makes_one_run_for_each_subject() {
    let rig = Rig::start(MODEL).await;
    let (api, other) = (&rig.api, rig.another_gateway(MODEL).await);
    let submit = async |api: &praxa_testkit::Api, body: &str| {
        api.send(api.request("POST", "/v1/execute").header("idempotency-key", "k").body(body.to_owned())).await
    };
    let bodies = [r#"{"mode":"task","task":{"n":1}}"#, r#"{ "task": {"n": 1.0}, "mode": "task" }"#];
    let replies = join_all((0..20).map(|n| submit([api, &other][n % 2], bodies[n / 10]))).await;
    assert_eq!(replies.iter().filter(|reply| reply.body["replayed"] == false).count(), 1);
    assert!(
        replies.iter().all(|reply| reply.headers["location"] == replies[0].body["links"]["self"].as_str().unwrap())
    );
    assert_eq!(submit(api, &task().to_string()).await.refusal(), (409, "conflict"));
    assert_ne!(
        submit(&api.new_key("bob", &["execute:write"]).await, bodies[0]).await.ok()["id"],
        replies[0].body["id"]
    );

    for replayed in [false, true] {
        let mut stream =
            api.stream(api.request("POST", "/v1/chat").json(&with(turn("r"), json!({"idempotencyKey": "t"})))).await;
        assert_eq!(stream.until("request.accepted").await["replayed"], replayed);
    }
}

#[tokio::test]
async fn runs_are_listed_found_by_request_id_and_cancelled() {
    let Rig { api, backing: _backing, .. } = Rig::start(MODEL).await;
    let mut ids = Vec::new();
    for conversation in ["a", "b", "b"] {
        ids.push(
            api.post(
                "/v1/execute",
                with(task(), json!({"requestId": "mine", "context": {"conversationId": conversation}})),
            )
            .await
            .ok()["id"]
                .clone(),
        );
    }
    let cancelled = api.send(api.request("POST", "/v1/runs/mine/cancel")).await.ok();
    assert_eq!((&cancelled["id"], &cancelled["status"]), (&ids[2], &json!("cancelled")));
    assert_eq!(api.post("/v1/runs/mine/cancel", json!({})).await.ok(), cancelled);
    assert_eq!(api.new_key("bob", &["runs:read"]).await.get("/v1/runs/mine").await.status, 404);

    let listed = async |query: &str| {
        let page = api.get(&format!("/v1/runs?{query}")).await.ok();
        (
            page["data"].as_array().unwrap().iter().map(|run| run["id"].clone()).collect::<Vec<_>>(),
            page["nextCursor"].as_str().map(str::to_owned),
        )
    };
    let (first, cursor) = listed("limit=2").await;
    assert_eq!(first, [ids[2].clone(), ids[1].clone()]);
    assert_eq!(listed(&format!("cursor={}", cursor.unwrap())).await, (vec![ids[0].clone()], None));
    eventually("the cancellation", async || {
        (listed("status=queued&conversation_id=b").await.0 == [ids[1].clone()]).then_some(())
    })
    .await;
    assert!(listed("to=2020-01-01").await.0.is_empty());
}

#[tokio::test]
async fn a_key_has_a_rate_limit_and_browsers_get_cors() {
    let Rig { api, backing: _backing, .. } = Rig::start("[cors]\norigins = ['https://app.example.com/']").await;
    let key = api
        .post("/v1/keys", json!({"name": "n", "subject": "s", "scopes": ["runs:read"], "requestsPerMinute": 2}))
        .await
        .ok();
    let limited = api.with_token(key["key"].as_str().unwrap());
    let replies = [limited.get("/v1/runs").await, limited.get("/v1/runs").await, limited.get("/v1/runs").await];
    assert_eq!((replies[1].status, replies[2].refusal()), (200, (429, "rate_limited")));
    assert_eq!(
        replies[2].headers["retry-after"],
        replies[2].body["retryAfterMs"].as_u64().unwrap().div_ceil(1000).to_string()
    );

    let from =
        async |origin: &str| api.send(api.request("POST", "/v1/execute").header("origin", origin).json(&task())).await;
    let refused = from("https://app.example.com").await;
    assert!(refused.status == 503 && refused.text.contains("ANTHROPIC_API_KEY"));
    assert_eq!(
        [&refused.headers["access-control-allow-origin"], &refused.headers["access-control-expose-headers"]],
        [
            "https://app.example.com",
            "etag,location,retry-after,www-authenticate,mcp-session-id,x-praxa-run-id,x-should-retry"
        ]
    );
    assert!(!from("https://other.example.com").await.headers.contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn while_a_store_is_away_or_nearly_full_the_answer_is_503() {
    let mut rig = Rig::start(&format!("{MODEL}[storage]\nlog_mebibytes = 1")).await;
    let api = rig.api.clone();
    rig.backing.nats.kill();
    let refused = api.post("/v1/execute", task()).await;
    assert_eq!(
        (refused.refusal(), &refused.body["retryable"], api.get("/readyz").await.status),
        ((503, "internal_failed"), &json!(true), 503)
    );
    rig.backing.nats.restart().await.unwrap();
    rig.backing.postgres.kill();
    assert_eq!((api.get("/v1/keys").await.status, api.get("/healthz").await.status), (503, 200));
    rig.backing.postgres.restart().await.unwrap();
    eventually("readiness", async || (api.get("/readyz?only=stores").await.status == 200).then_some(())).await;

    let run = api.submit(json!("x"), json!({})).await;
    let growth = praxa_run::Input::Warn { code: "test".into(), message: "x".repeat(60_000) };
    for _ in 0..13 {
        rig.decide(&run, std::slice::from_ref(&growth)).await;
    }
    eventually("a full log", async || api.post("/v1/execute", task()).await.text.contains("70% full").then_some(()))
        .await;
    let ready = api.get("/readyz").await;
    assert!(ready.status == 503 && ready.text.contains("70% full"));
    assert_eq!(api.post(&format!("{run}/cancel"), json!({})).await.ok()["status"], "cancelled");
}

#[tokio::test]
async fn a_misspelt_guard_is_refused_and_any_other_ignored_member_is_warned_of() {
    let Rig { api, backing: _backing, .. } = Rig::start(MODEL).await;
    let top = ["tool", "Tools", "toosl", "polcy", "policies", "POLICY", "dryRun", "dry_run"]
        .map(|name| (json!({name: {"deny": ["*"]}}), name));
    let nested = [(json!({"task": {"input": "hi", "tools": {}}}), "task.tools"), (json!({"dryRun": true}), "dryRun")];
    for (members, path) in top.into_iter().chain(nested) {
        let reply = api.post("/v1/execute", with(task(), members)).await;
        assert_eq!((reply.status, &reply.body["fieldErrors"][0]["path"]), (400, &json!(path)), "{}", reply.text);
    }
    assert_eq!(api.get("/v1/runs").await.ok()["data"], json!([]));

    let harmless =
        json!({"priority": 1, "tool": null, "task": {"input": "hi", "title": "t"}, "delivery": {"mode": "poll"}});
    let run = api.post("/v1/execute", with(task(), harmless)).await.ok();
    let warning = api.follow(run["links"]["self"].as_str().unwrap(), 0).await.until("warning").await;
    let message = r#"These members of the request are not read: "priority", "task.title", "delivery.mode"."#;
    assert_eq!([&warning["code"], &warning["message"]], ["member_ignored", message]);
}
