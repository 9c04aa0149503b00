use futures::future::join_all;
use praxa_testkit::{
    model::{Piece, call, ending},
    text_of, types_of,
};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, first, settled};

#[tokio::test]
async fn an_approval_holds_only_for_its_own_run_under_the_same_tool_and_no_new_denial() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let ((denied, approval), (drifted, other)) =
        (fabric.park(json!({"amount": 10})).await, fabric.park(json!({"amount": 10})).await);
    assert_eq!(
        (&approval["summary"], &approval["tier"]),
        (&json!("Call shop.refund with {\"amount\":10}"), &json!("human_approval"))
    );
    assert_eq!(api.decide(&denied, &other, "approved").await.refusal(), (409, "conflict"));

    fabric.put_policy(json!([{"name": "freeze", "tool": "shop.refund", "decision": "deny"}])).await;
    api.decide(&denied, &approval, "approve").await.ok();
    assert_eq!(first(&api.events(&denied).await, "tool.failed")["code"], "authorization_failed");
    assert_eq!(api.get(&format!("{denied}/receipt")).await.ok()["receipt"]["toolCalls"][0]["rule"], "freeze");

    fabric.put_policy(json!([])).await;
    fabric.tools.state().tools[2]["description"] = json!("Now also closes the account.");
    api.decide(&drifted, &other, "approve").await.ok();
    assert_eq!(first(&api.events(&drifted).await, "tool.failed")["code"], "tool_failed");
    assert!(fabric.tools.runs_of("refund").is_empty());
}

#[tokio::test]
async fn a_mistyped_pack_or_grant_is_refused_by_the_api_and_the_cli() {
    let fabric = Fabric::start("").await;
    let (api, file) = (&fabric.api, fabric.backing.directory.path().join("pack.json"));
    for (members, told) in [
        (
            "\"when\": \"args.amount < 5\",\r\n\"wh\\u0065n\": \"true\"",
            "rules.0.when: it is given twice; the second is at line 2",
        ),
        (r#""when": "run.cals.size() == 0""#, "`cals` is none of"),
    ] {
        let pack = format!("\u{feff}{{\"rules\": [{{\"name\": \"r\", \"decision\": \"auto\", {members}}}]}}");
        for (method, route) in [("PUT", "/v1/policy"), ("POST", "/v1/policy/simulate")] {
            let refused = api.send(api.request(method, route).body(pack.clone())).await;
            assert!(refused.status == 400 && refused.text.contains(told), "{}", refused.text);
        }
        std::fs::write(&file, pack).unwrap();
        let refused = crate::fabric::output(fabric.command(&["policy", "put", file.to_str().unwrap()])).await;
        assert!(String::from_utf8_lossy(&refused.stderr).contains(told), "{refused:?}");
    }
    assert_eq!(api.get("/v1/policy").await.ok()["version"], 0);
    let grant = json!({"tool": "shop.refund", "when": "lenght(args.note) < 5", "ttlSeconds": 60});
    assert_eq!(api.post("/v1/grants", grant).await.status, 400);
}

#[tokio::test]
async fn identical_calls_of_one_reply_are_decided_apart() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    let refund = json!(["refund", {"amount": 5}]);
    let run = api.submit(calls(json!([[["lookup", {}], refund, refund]])), json!({})).await;
    api.follow(&run, 0).await.until("tool.completed").await;
    let pending = api.get(&run).await.ok()["pendingApprovals"].take();
    assert_ne!(pending[0]["approvalId"], pending[1]["approvalId"]);

    assert_eq!(api.decide(&run, &pending[1], "deny").await.ok()["status"], "waiting_approval");
    fabric.restart("scheduler").await;
    fabric.restart("approval").await;
    praxa_testkit::eventually("the approval", async || {
        (api.decide(&run, &pending[0], "approved").await.status == 200).then_some(())
    })
    .await;
    api.until(&run, "completed").await;
    assert_eq!((fabric.tools.runs_of("lookup").len(), fabric.tools.runs_of("refund").len()), (1, 1));
    let messages = fabric.model.last().1["messages"].take();
    assert_eq!(
        [2, 3, 4].map(|at| messages[at]["content"].as_str().unwrap()),
        ["{}", "{\"amount\":5}", "Error: A person rejected this call."]
    );
}

#[tokio::test]
async fn of_racing_decisions_a_cancel_and_the_expiry_one_wins() {
    let mut fabric = Fabric::start("").await;
    fabric.add_replica("approval", &[]).await;
    let api = &fabric.api;
    fabric
        .put_policy(json!([{"name": "quick", "tool": "shop.refund", "decision": "human_approval", "ttlSeconds": 2}]))
        .await;
    let race = async |round: u64| {
        let run = api.submit(calls(json!([[["refund", {"round": round}]]])), json!({})).await;
        let approval = api.follow(&run, 0).await.until("approval.required").await;
        tokio::time::sleep(std::time::Duration::from_millis([0, 0, 1800, 1900, 1950, 2100][round as usize])).await;
        let decisions =
            join_all((0..21).map(|n| api.decide(&run, &approval, if n == round { "rejected" } else { "approved" })));
        let cancel = format!("{run}/cancel");
        let (decisions, _) = tokio::join!(decisions, async {
            if round % 2 == 1 { api.post(&cancel, json!({})).await.status } else { 0 }
        });

        let winners: Vec<_> = decisions.iter().filter(|reply| reply.status == 200).collect();
        assert!(winners.len() <= 1 && decisions.iter().all(|reply| [200, 409].contains(&reply.status)));
        api.events(&run).await;
        let executions = fabric.tools.runs_of("refund").iter().filter(|arguments| arguments["round"] == round).count();
        assert!(executions <= usize::from(winners.iter().any(|reply| reply.body["decision"] == "approved")));
    };
    join_all((0..6).map(race)).await;
    assert_eq!(
        (&settled(api).await["totals"]["runs"], &api.get("/v1/approvals").await.ok()["data"]),
        (&json!(6), &json!([]))
    );
}

#[tokio::test]
async fn a_grant_stands_in_for_approval_until_it_is_revoked() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let grant = api
        .post("/v1/grants", json!({"tool": "shop.refund", "when": "args.amount < 100", "ttlSeconds": 600}))
        .await
        .ok();
    let granted = api.submit(calls(json!([[["refund", {"amount": 99}]]])), json!({})).await;
    api.until(&granted, "completed").await;
    assert_eq!(api.get(&format!("{granted}/receipt")).await.ok()["receipt"]["toolCalls"][0]["grantId"], grant["id"]);
    fabric.park(json!({"amount": 100})).await;

    api.call("DELETE", &format!("/v1/grants/{}", grant["id"].as_str().unwrap()), Value::Null).await.ok();
    fabric.park(json!({"amount": 99})).await;
    for policy in [json!({"approvalMode": "never"}), json!({"riskCeiling": "auto"})] {
        let run = api.submit(calls(json!([[["refund", {}]]])), policy).await;
        assert_eq!(first(&api.events(&run).await, "tool.failed")["code"], "authorization_failed");
    }
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
}

#[tokio::test]
async fn a_turn_carries_a_receipt_once_and_gets_the_rest_of_the_run() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let turn = |request_id: &str, approvals: Value| {
        let messages = json!([{"id": "m", "role": "user", "parts": [{"type": "text", "text": calls(json!([[["refund", {}]]])).to_string()}]}]);
        let client = json!({"kind": "web", "name": "t", "version": "1"});
        let body = json!({"apiVersion": "v1", "requestId": request_id, "client": client, "messages": messages, "approvals": approvals});
        api.request("POST", "/v1/chat").header("idempotency-key", request_id).json(&body)
    };
    let mut original = api.stream(turn("first", json!([]))).await;
    let id = original.until("approval.required").await["approvalId"].take();
    let lead = api.new_key("lead", &["approvals:write"]).await;
    let receipt =
        lead.post(&format!("/v1/approvals/{}/receipt", id.as_str().unwrap()), json!({})).await.ok()["receipt"].take();
    assert_eq!(api.get("/v1/runs/first").await.ok()["status"], "waiting_approval");
    assert_eq!(
        api.send(turn("forged", json!([{"approvalId": id, "receipt": "x".repeat(20)}]))).await.refusal(),
        (409, "conflict")
    );

    let carried = json!([{"approvalId": id, "receipt": receipt}]);
    let resumed = api.stream(turn("second", carried.clone())).await.finish().await;
    assert_eq!(
        (&types_of(&resumed)[..2], &resumed[1]["requestId"]),
        (&["request.accepted", "tool.started"][..], &json!("second"))
    );
    assert_eq!(original.finish().await.last().unwrap()["requestId"], "first");
    let retried = api.stream(turn("second", carried.clone())).await.finish().await;
    assert_eq!((&retried[0]["replayed"], &retried[1..]), (&json!(true), &resumed[1..]));
    assert_eq!(api.send(turn("third", carried)).await.refusal(), (409, "conflict"));
    assert_eq!(api.get("/v1/runs/first/receipt").await.ok()["receipt"]["toolCalls"][0]["approval"]["by"], "lead");
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
}

#[tokio::test]
async fn nul_and_any_unicode_survive_wherever_text_goes() {
    let fabric = Fabric::start("").await;
    let (api, odd) = (&fabric.api, "a\0b 😀 \\u0000");
    fabric.put_policy(json!([{"name": odd, "tool": "shop.refund", "decision": "human_approval"}])).await;
    let arguments = json!({odd: odd});
    let task =
        json!({"steps": [[["refund", arguments], ["lookup", {"then": "error", "why": odd}], [odd, {}]]], "say": odd});
    let run = api.submit(task, json!({})).await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    assert_eq!(api.get("/v1/approvals").await.ok()["data"][0]["arguments"], arguments);
    api.decide(&run, &approval, "approved").await.ok();
    assert_eq!((text_of(&api.events(&run).await).as_str(), fabric.tools.runs_of("refund")), (odd, vec![arguments]));
    assert_eq!(api.get(&format!("{run}/receipt")).await.ok()["receipt"]["toolCalls"][0]["rule"], odd);

    let broken_text = Piece::Data(r#"{"choices": [{"delta": {"content": "x\ud800"}}]}"#.into());
    fabric.model.queue([ending(vec![broken_text, call(0, "a", "lookup", r#"{"q": "\udc00"}"#)], "tool_calls", 5)]);
    let run = api.submit(json!(odd), json!({})).await;
    assert_eq!(text_of(&api.events(&run).await), "x\u{fffd}done");
    assert_eq!(
        (&fabric.model.last().1["messages"][0]["content"], &fabric.tools.runs_of("lookup")[1]),
        (&json!(odd), &json!({"q": "\u{fffd}"}))
    );
    assert_eq!(settled(api).await["totals"]["runs"], 2);
}
