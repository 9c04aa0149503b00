//! Evaluations, of past runs and of files of cases.

use std::fs;

use praxa_testkit::{Api, model, receiver::Receiver};
use serde_json::{Value, json};

use crate::{
    batches::ended,
    documents::saying,
    fabric::{EGRESS, Fabric, calls, finish, output, task},
};

fn refund(order: u64, amount: u64) -> Value {
    calls(json!([[["lookup", {"order": order}]], [["refund", {"order": order, "amount": amount, "why": "Broken"}]]]))
}

/// Its counts and its cases, once it has ended.
async fn evaluate(api: &Api, mut request: Value) -> (Value, Vec<Value>) {
    request["maxCostMicros"] = request.get("maxCostMicros").cloned().unwrap_or(json!(50_000_000));
    report(api, api.post("/v1/evals", request).await.ok()["id"].as_str().unwrap()).await
}

async fn report(api: &Api, id: &str) -> (Value, Vec<Value>) {
    ended(api, &format!("/v1/batches/{id}")).await;
    let mut counts = api.get(&format!("/v1/evals/{id}")).await.ok()["cases"].take();
    counts.as_object_mut().unwrap().retain(|_, count| count != 0);
    (counts, api.get(&format!("/v1/evals/{id}/cases?limit=200")).await.ok()["data"].as_array().unwrap().clone())
}

#[tokio::test]
async fn of_a_hundred_refunds_a_draft_changes_three_and_exactly_those_are_reported_with_no_call_and_no_webhook() {
    let (mut fabric, receiver) = (Fabric::start(EGRESS).await, Receiver::start(200).await);
    let (api, folder) = (fabric.api.clone(), fabric.backing.directory.path().to_owned());
    fabric.rule_refunds().await;
    fabric.put("/v1/agents/support", json!({"instructions": "Refund."})).await;
    let inputs = (0..100).map(|order| {
        let mut script = refund(order, 20);
        if [3, 50, 97].contains(&order) {
            script["if told"] = json!({"generous": refund(order, 60)});
        }
        json!({"input": script})
    });
    let batch = json!({"request": {"task": {"agentId": "support"}}, "items": Vec::from_iter(inputs), "maxCostMicros": 50_000_000});
    ended(&api, &format!("/v1/batches/{}", api.post("/v1/batches", batch).await.ok()["id"].as_str().unwrap())).await;
    api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    api.post("/v1/webhooks", json!({"url": receiver.url, "events": ["batch.ended"]})).await.ok();
    assert_eq!(fabric.tools.runs_of("refund").len(), 100);

    let draft = json!({"instructions": "Be generous."});
    let request = json!({"runs": {"agent_id": "support"}, "changes": {"agent": draft}, "maxCostMicros": 9_000_000, "idempotencyKey": "k"});
    let id = api.post("/v1/evals", request.clone()).await.ok()["id"].take();
    fabric.restart("gateway").await;
    assert_eq!(api.post("/v1/evals", request).await.ok()["id"], id);
    let (counts, cases) = report(&api, id.as_str().unwrap()).await;
    assert_eq!(counts, json!({"regressed": 3, "unchanged": 97}));
    let mut writes = Vec::from_iter(cases[..3].iter().map(|case| case["tries"][0]["writes"].clone()));
    writes.sort_by_key(|writes| writes[0]["after"]["order"].as_u64());
    let expected = [3, 50, 97].map(|order| {
        let [before, after] = [20, 60].map(|amount| json!({"amount": amount, "order": order, "why": "Broken"}));
        json!([{"tool": "shop.refund", "before": before, "after": after, "arguments": ["amount"], "tier": "human_approval"}])
    });
    assert_eq!(writes, expected);

    fs::write(folder.join("support.yaml"), "instructions: Be generous.\n").unwrap();
    let eval = async |arguments: &str| {
        let ran = output(fabric.command(&Vec::from_iter(["eval"].into_iter().chain(arguments.split(' '))))).await;
        (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
    };
    assert_eq!(eval("export --last 10 -o cases.jsonl").await.0, 0);
    for (arguments, code, summary) in [
        ("--agent support.yaml --last 100 --max-cost 9", 1, "100 cases: 3 regressed, 97 unchanged"),
        ("--cases cases.jsonl --max-cost 5", 0, "10 cases: 10 unchanged"),
        ("--cases cases.jsonl --agent support.yaml --ignore amount --max-cost 5", 0, "10 cases: 10 unchanged"),
        ("--cases cases.jsonl --max-cost 0", 1, "10 cases: 10 inconclusive"),
        ("--cases cases.jsonl --agent support.yaml --max-cost 5 --junit junit.xml", 1, "amount is 60, and was 20"),
    ] {
        let (ended_with, printed) = eval(arguments).await;
        assert!(ended_with == code && printed.contains(summary), "{arguments}: {printed}");
    }
    let mut parse = std::process::Command::new("python3");
    let count = "import sys, xml.etree.ElementTree as x; t = x.parse(sys.argv[1]); print(len(t.findall('*/testcase')), len(t.findall('.//failure')))";
    parse.args(["-c", count]).arg(folder.join("junit.xml"));
    assert_eq!(crate::fabric::succeed(parse).await, "10 1\n");

    assert_eq!(fabric.tools.state().calls.len(), 200);
    let (last, _) = finish(&api, task(json!({"input": "go"}), json!({}))).await;
    receiver.until_requests(1).await;
    let deliveries = api.get("/v1/webhook-deliveries").await.ok()["data"].take();
    assert!(deliveries.as_array().unwrap().iter().all(|delivery| delivery["runId"] == last["id"]), "{deliveries}");
}

#[tokio::test]
async fn checks_are_held_against_the_baseline_and_repeats_tell_a_flaky_case_from_a_changed_one() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/schemas/count", json!({"type": "object", "required": ["n"]})).await;
    let (run, _) = finish(api, task(json!({"input": {"say": "{}"}}), json!({}))).await;
    let checks = json!([{"name": "short", "cel": "size(answer) < 9 && calls.size() == 0"}, {"schema": "count"}]);
    for (answers, finding) in [
        (["{}", "{}"], "unchanged"),
        ([r#"{"n":1}"#, r#"{"n":2}"#], "improved"),
        (["{}", "Far too long."], "flaky"),
        (["Far too long.", "Also too long."], "regressed"),
    ] {
        fabric.model.queue(answers.map(saying));
        let (counts, cases) = evaluate(api, json!({"runs": {}, "checks": checks, "repeats": 2})).await;
        assert_eq!(
            (counts, &cases[0]["id"], &cases[0]["baseline"]["answer"]),
            (json!({finding: 1}), &run["id"], &json!("{}"))
        );
    }

    let (counts, cases) = evaluate(api, json!({"runs": {}, "checks": [{"cel": "value.missing > 0"}]})).await;
    assert!(counts == json!({"regressed": 1}) && cases[0].to_string().contains("could not be evaluated"));

    // The model is not told of the criterion, and gets no second try at it.
    let before = fabric.model.bodies().len();
    fabric.model.queue([saying("No."), saying(r#"{"verdicts": [{"met": false, "reason": "It is curt."}]}"#)]);
    let (counts, cases) = evaluate(api, json!({"runs": {}, "checks": [{"acceptance": "It is polite."}]})).await;
    let judged = json!([{"name": "It is polite.", "basis": "model-judged", "passed": false, "reason": "It is curt."}]);
    assert_eq!((counts, &cases[0]["tries"][0]["checks"]), (json!({"regressed": 1}), &judged));
    assert_eq!(
        Vec::from_iter(fabric.model.bodies()[before..].iter().map(|body| body.contains("polite"))),
        [false, true]
    );

    fabric.model.queue([vec![model::Piece::Refuse(401, "0")]]);
    let id = api.post("/v1/evals", json!({"runs": {}, "maxCostMicros": 1_000_000})).await.ok()["id"].take();
    let id = id.as_str().unwrap();
    assert_eq!(report(api, id).await.0, json!({"inconclusive": 1}));
    let maker = api.get(&format!("/v1/batches/{id}")).await.ok()["subject"].take();
    let key = api.post("/v1/keys", json!({"name": "blind", "subject": maker, "scopes": ["execute:write"]})).await.ok();
    let refusal =
        api.with_token(key["key"].as_str().unwrap()).post(&format!("/v1/batches/{id}/retry"), json!({})).await;
    assert!(refusal.status == 403 && refusal.body.to_string().contains("runs:read"), "{}", refusal.body);
    api.post(&format!("/v1/batches/{id}/retry"), json!({})).await.ok();
    assert_eq!(report(api, id).await.0, json!({"unchanged": 1}));
    api.call("DELETE", &format!("{}/content", run["links"]["self"].as_str().unwrap()), Value::Null).await.ok();
    let (counts, cases) = report(api, id).await;
    assert!(counts == json!({"unchanged": 1}) && !cases[0].to_string().contains("say"), "{cases:?}");
}

#[tokio::test]
async fn an_exported_case_is_sent_as_its_run_was_and_a_faulty_one_is_named_before_anything_starts() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let api = &fabric.api;
    fabric.rule_refunds().await;
    fabric.put("/v1/agents/support", json!({"instructions": "Refund.", "tools": {"deny": ["shop.upsert"]}})).await;
    ann.post("/v1/memories", json!({"scope": "user", "scopeId": "ann", "text": "Likes a refund"})).await.ok();
    let context = json!({"conversationId": "c", "plan": "gold"});
    finish(&ann, task(json!({"input": calls(json!([null, [["lookup", {"then": "error"}], ["refund", {"amount": 5}], ["refund", {"amount": 5000}]]]))}), context.clone())).await;
    let mut second = task(json!({"input": "A refund, please", "agentId": "support", "instructions": "Own."}), context);
    (second["tools"], second["policy"]) = (json!({"allow": ["shop.*"]}), json!({"maxSteps": 7}));
    let before = fabric.model.bodies().len();
    let (run, _) = finish(&ann, second).await;
    let sent = fabric.model.bodies()[before..].to_vec();
    let case = api.get(&format!("{}/case", run["links"]["self"].as_str().unwrap())).await.ok();
    assert!(case["calls"].as_array().unwrap().len() == 3 && sent[0].contains("Likes a refund"), "{case}");

    let upload = async |lines: String| {
        let request = api.request("POST", "/v1/files?name=cases.txt").header("content-type", "text/plain").body(lines);
        api.send(request).await.ok()["id"].take()
    };
    let before = fabric.model.bodies().len();
    assert_eq!(evaluate(api, json!({"fileId": upload(case.to_string()).await})).await.0, json!({"unchanged": 1}));
    assert_eq!(fabric.model.bodies()[before..], sent);
    let mut edited = case.clone();
    edited["checks"] = json!([{"cel": "answer == 'never'"}]);
    assert_eq!(evaluate(api, json!({"fileId": upload(edited.to_string()).await})).await.0, json!({"regressed": 1}));
    edited["calls"][1]["write"].take();
    let table = upload("id,input\r\na,Hello\r\n".to_owned()).await;
    assert_eq!(
        evaluate(api, json!({"fileId": table, "checks": [{"cel": "value.n == 1"}]})).await.0,
        json!({"regressed": 1})
    );

    let line = |case: Value| format!("{}\n{case}", json!({"input": "a", "checks": [{"cel": "true"}]}));
    for (mut request, named) in [
        (json!({"fileId": upload(edited.to_string()).await}), "line 1: calls.1.write"),
        (json!({"fileId": table}), "no case has a baseline"),
        (json!({"fileId": upload(line(json!({"input": "b", "check": []}))).await}), "line 2: unknown field `check`"),
        (
            json!({"fileId": upload(line(json!({"input": "b", "checks": [{"cel": "anwser == ''"}]}))).await}),
            "line 2: checks.0.cel",
        ),
        (json!({"runs": {}, "checks": [{"cel": "calls.all(c, c.name != 'x')"}]}), "is none of tool, args, status"),
        (json!({"runs": {}, "checks": [{"schema": "missing"}]}), "no such schema"),
        (json!({"runs": {}, "checks": [{}]}), "must have one of"),
        (json!({"runs": {"agent": "support"}}), "runs.agent"),
        (json!({"runs": {"agentId": "other"}}), "no run matches"),
        (json!({"runs": {}, "tools": "live"}), "never writes"),
        (json!({"runs": {}, "changes": {"agent": {"model": "none"}}}), "changes.agent"),
    ] {
        request["maxCostMicros"] = 1000.into();
        let refusal = api.post("/v1/evals", request).await;
        assert!(refusal.status == 400 && refusal.text.contains(named), "{}", refusal.text);
    }

    let own = ann.post("/v1/evals", json!({"runs": {}, "maxCostMicros": 9_000_000})).await.ok()["id"].take();
    assert_eq!(report(&ann, own.as_str().unwrap()).await.0, json!({"unchanged": 2}));
    assert_eq!(bob.get(&format!("/v1/evals/{}/cases", own.as_str().unwrap())).await.status, 404);
    assert_eq!(bob.post("/v1/evals", json!({"runs": {}, "maxCostMicros": 1})).await.status, 400);
    assert_eq!(
        ann.post("/v1/evals", json!({"runs": {}, "changes": {"agent": {}}, "maxCostMicros": 1})).await.status,
        403
    );
}

#[tokio::test]
async fn a_child_agent_is_evaluated_on_its_own_runs_and_what_cannot_be_seen_is_never_unchanged() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.rule_refunds().await;
    fabric.put("/v1/agents/clerk", json!({})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"], "questions": true})).await;
    let hands_on = |task: Value| calls(json!([[["delegate", {"agent": "clerk", "task": task.to_string()}]]]));
    let mut work = refund(7, 20);
    work["if told"] = json!({"generous": refund(7, 30)});
    finish(api, task(json!({"input": hands_on(work), "agentId": "lead"}), json!({}))).await;
    let generous = json!({"runs": {"agentId": "clerk"}, "changes": {"instructions": "Be generous."}});
    assert_eq!(evaluate(api, generous).await.1[0]["tries"][0]["writes"][0]["after"]["amount"], 30);

    let declines = json!({"say": "No.", "if told": {"generous": hands_on(refund(8, 20))}});
    finish(api, task(json!({"input": declines, "agentId": "lead", "questions": false}), json!({}))).await;
    let latest = json!({"runs": {"limit": 1}, "changes": {"instructions": "Be generous."}});
    assert_eq!(evaluate(api, latest).await.0, json!({"inconclusive": 1}));
    assert!(!fabric.offered().contains(&"ask".to_owned()));
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
}
