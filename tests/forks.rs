//! Forks: rehearsals, live ones, and agents' versions.

use praxa_testkit::{Api, model, of_type, receiver::Receiver};
use serde_json::{Value, json};

use crate::fabric::{EGRESS, Fabric, calls, finish, id_of, settled, start, task};

async fn fork(api: &Api, run: &str, body: Value) -> String {
    api.post(&format!("{run}/fork"), body).await.ok()["links"]["self"].as_str().unwrap().to_owned()
}

/// The fork's path, and its resource once it has ended.
async fn forked(api: &Api, run: &str, body: Value) -> (String, Value) {
    let fork = fork(api, run, body).await;
    api.events(&fork).await;
    (fork.clone(), api.get(&fork).await.ok())
}

fn refunds(amount: u64) -> Value {
    calls(json!([[["lookup", {"order": 7}]], [["refund", {"amount": amount}]]]))
}

fn live(input: Value) -> Value {
    json!({"step": 1, "tools": "live", "changes": {"input": input}})
}

#[tokio::test]
async fn a_fork_from_any_step_sends_what_the_original_sent_and_touches_nothing() {
    let (mut fabric, receiver) = (Fabric::start(EGRESS).await, Receiver::start(200).await);
    let api = fabric.api.clone();
    let limit = json!({"name": "once", "tool": "shop.refund", "max": 1, "windowSeconds": 3600});
    fabric.put("/v1/policy", json!({"rules": [], "limits": [limit]})).await;
    fabric.put("/v1/agents/support", json!({"instructions": "Be kind.\n", "tools": {"deny": ["shop.upsert"]}})).await;
    api.post("/v1/memories", json!({"scope": "user", "scopeId": "ann", "text": "Wants a refund by mail"})).await.ok();
    let steps = json!([
        [["lookup", {"then": "picture"}], ["lookup", {"then": "error"}], ["nothing", {}]],
        [["refund", {"amount": 60}]],
        [["memory_save", {"scope": "user", "text": "Was refunded"}], ["lookup", {"then": "picture"}]],
    ]);
    let context = json!({"userId": "ann", "conversationId": "c"});
    let run = start(
        &api,
        task(json!({"input": calls(steps), "agentId": "support", "instructions": "Be brief."}), context.clone()),
    )
    .await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"]["approvalId"].take();
    let amendment = json!({"decision": "approved", "arguments": {"amount": 40}, "reason": "Less the postage."});
    api.post(&format!("/v1/approvals/{}/decision", approval.as_str().unwrap()), amendment).await.ok();
    api.until(&run, "completed").await;
    let (sent, made) = (fabric.model.bodies(), fabric.tools.state().calls.len());
    assert!(
        sent.len() == 4 && ["by mail", "Less the postage."].iter().all(|words| sent[3].contains(words)),
        "{sent:?}"
    );
    fabric.put("/v1/agents/support", json!({"instructions": "Be rude."})).await;
    api.post("/v1/webhooks", json!({"url": receiver.url})).await.ok();
    fabric.restart("scheduler").await;

    let mut first = String::new();
    for step in (1..=4).rev() {
        let before = fabric.model.bodies().len();
        let (fork, shown) = forked(&api, &run, json!({"step": step})).await;
        assert_eq!(fabric.model.bodies()[before..], sent[step - 1..], "{step}");
        let origin = json!({"runId": id_of(&run), "step": step, "tools": "recorded"});
        assert_eq!(
            json!([
                shown["status"],
                shown["rehearsal"],
                shown["forkedFrom"],
                shown["divergences"],
                shown["usage"]["billableAmountMicros"]
            ]),
            json!(["completed", true, origin, null, 15 * (5 - step)])
        );
        assert_eq!(api.get(&format!("{fork}/steps/1/request")).await.ok()["exact"], true);
        first = fork;
    }
    let before = fabric.model.bodies().len();
    let (second, _) = forked(&api, &first, json!({"step": 2})).await;
    forked(&api, &second, json!({"step": 2})).await;
    assert_eq!(fabric.model.bodies()[before..], [&sent[1..], &sent[2..]].concat());

    settled(&api).await;
    let receipt = api.get(&format!("{second}/receipt")).await.ok()["receipt"].take();
    let refund = &receipt["toolCalls"][0];
    assert_eq!(
        json!([
            receipt["rehearsal"],
            receipt["forkedFrom"]["runId"],
            refund["tier"],
            refund["replay"],
            refund["attempts"]
        ]),
        json!([true, id_of(&first), "human_approval", "recorded", 0])
    );
    assert!(fabric.cli(&["runs", "calls", id_of(&first)]).await.contains("Policy says human approval"));
    assert_eq!(fabric.tools.state().calls.len(), made);
    assert_eq!(api.get("/v1/limits/once").await.ok()["used"], 1);
    assert_eq!(api.get("/v1/memories").await.ok()["data"].as_array().unwrap().len(), 2);
    fabric.inbox(0).await;
    fabric.model.queue([crate::documents::saying("Nothing.")]);
    let (next, _) = finish(&api, task(json!({"input": "And now?"}), context)).await;
    assert_eq!(
        fabric.model.last().1["messages"].as_array().unwrap().iter().filter(|it| it["role"] == "user").count(),
        2
    );
    // Deliveries are made in the order of the log.
    let told = receiver.until_requests(1).await;
    assert!(told.iter().all(|request| request.body.contains(next["id"].as_str().unwrap())));
    let deliveries = api.get("/v1/webhook-deliveries").await.ok()["data"].take();
    assert!(deliveries.as_array().unwrap().iter().all(|delivery| delivery["runId"] == next["id"]), "{deliveries}");

    api.call("DELETE", &format!("{run}/content"), Value::Null).await.ok();
    for fork in [&first, &second] {
        assert_eq!(api.get(&format!("{fork}/steps/1/request")).await.status, 410);
    }
    assert_eq!(api.post(&format!("{run}/fork"), json!({"step": 1})).await.status, 410);
}

#[tokio::test]
async fn a_call_that_was_not_recorded_is_a_divergence_unless_it_is_a_read_that_may_run() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.rule_refunds().await;
    let (run, _) = finish(api, task(json!({"input": refunds(20)}), json!({}))).await;
    let run = run["links"]["self"].as_str().unwrap();
    let other = calls(
        json!([[["lookup", {"order": 7}], ["lookup", {"order": 8}], ["refund", {"amount": 21}], ["refund", {"amount": 5000}]]]),
    );
    for (tools, diverging, lookups) in [("recorded", 2, 1), ("reads", 1, 2)] {
        let (fork, shown) = forked(api, run, json!({"step": 1, "tools": tools, "changes": {"input": other}})).await;
        assert_eq!(
            (shown["divergences"].as_array().unwrap().len(), fabric.tools.runs_of("lookup").len()),
            (diverging, lookups)
        );
        assert!(fabric.told().contains("is unavailable") && fabric.told().contains("Policy denied"));
        let events = api.events(&fork).await;
        assert_eq!(of_type(&events, "warning").iter().filter(|it| it["code"] == "divergence").count(), diverging);
    }
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);

    let says = |text: &str| {
        model::anthropic(
            &[json!({"type": "text", "text": text})],
            [json!({"input_tokens": 1}), json!({"output_tokens": 1})],
        )
    };
    fabric.model.queue([says("From the other model.")]);
    let printed = fabric
        .cli(&["runs", "fork", id_of(run), "--step", "3", "--model", "claude", "--instructions", "Sum up."])
        .await;
    let request = fabric.model.last().1;
    assert!(
        printed.contains("From the other model.") && request["system"].to_string().contains("Sum up."),
        "{printed}"
    );
    assert_eq!(request["messages"][3]["content"][0]["input"], json!({"amount": 20}));
    let listed = fabric.cli(&["runs", "--forked-from", id_of(run)]).await;
    assert_eq!(listed.matches("(rehearsal)").count(), 3);
    for (body, named) in [
        (json!({"step": 4}), "last step is 3"),
        (json!({"step": 1, "tools": "real"}), "tools"),
        (json!({"step": 1, "changes": {"instruction": "x"}}), "changes.instruction"),
        (json!({"step": 1, "changes": {"model": "none"}}), "changes.model"),
        (json!({"step": 1, "changes": {"agentId": "none"}}), "changes.agentId"),
    ] {
        let refusal = api.post(&format!("{run}/fork"), body).await;
        assert!(refusal.status == 400 && refusal.text.contains(named), "{}", refusal.text);
    }
}

#[tokio::test]
async fn a_live_fork_never_sends_a_write_again_and_asks_before_a_reworded_one() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    fabric.put("/v1/agents/clerk", json!({})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
    let hands_on = |script: Value| calls(json!([[["delegate", {"agent": "clerk", "task": script.to_string()}]]]));
    let (run, _) = finish(api, task(json!({"input": hands_on(refunds(20)), "agentId": "lead"}), json!({}))).await;
    let run = run["links"]["self"].as_str().unwrap();

    // Whether the fork makes the child's write itself, or hands it on again.
    for input in [refunds(20), hands_on(refunds(20))] {
        let (_, shown) = forked(api, run, live(input)).await;
        assert_eq!((&shown["status"], &shown["rehearsal"]), (&json!("completed"), &Value::Null));
    }
    assert_eq!((fabric.tools.runs_of("refund").len(), fabric.tools.runs_of("lookup").len()), (1, 3));
    for (input, decision, made) in [(hands_on(refunds(21)), "rejected", 1), (refunds(22), "approved", 2)] {
        let fork = fork(api, run, live(input)).await;
        assert!(fabric.inbox(1).await[0].to_string().contains(r#"already. It was sent {\"amount\":20}"#));
        fabric.decide_pending(decision).await;
        api.until(&fork, "completed").await;
        assert_eq!(fabric.tools.runs_of("refund").len(), made);
    }

    // A tool that is new to the lineage runs unasked in one fork alone, however many race.
    let upserts = |n: usize| calls(json!([[["upsert", {"n": n}]], [["upsert", {"n": n, "again": true}]]]));
    futures::future::join_all((0..4).map(|n| fork(api, run, live(upserts(n))))).await;
    praxa_testkit::eventually("three that ask", async || {
        (api.get("/v1/approvals").await.ok()["data"].as_array()?.len() >= 3).then_some(())
    })
    .await;
    fabric.tools.until_runs("upsert", 1).await;
    let makers =
        std::collections::BTreeSet::from_iter(fabric.tools.runs_of("upsert").iter().map(|it| it["n"].as_u64()));
    assert_eq!(makers.len(), 1);
    let late = fork(api, run, live(upserts(9))).await;
    api.until(&late, "waiting_approval").await;

    let (rehearsal, _) = forked(api, &late, json!({"step": 1})).await;
    for (origin, why) in [(&late, "has ended"), (&rehearsal, "rehearsal")] {
        let refusal = api.post(&format!("{origin}/fork"), json!({"step": 1, "tools": "live"})).await;
        assert!(refusal.status == 409 && refusal.text.contains(why), "{}", refusal.text);
    }
    let erasure = api.call("DELETE", &format!("{run}/content"), Value::Null).await;
    assert!(erasure.status == 409 && erasure.text.contains("holds a copy"), "{}", erasure.text);
}

#[tokio::test]
async fn a_write_whose_outcome_is_unknown_is_not_sent_by_a_live_fork() {
    let fabric = Fabric::start("").await;
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    let run = fabric.api.submit(calls(json!([[["refund", {"then": "cut"}]]])), json!({})).await;
    fabric.api.until(&run, "reconcile_required").await;
    fabric.api.post(&format!("{run}/cancel"), json!({})).await.ok();
    forked(&fabric.api, &run, json!({"step": 1, "tools": "live"})).await;
    assert!(fabric.told().contains("not known what came of it"));
    assert_eq!(fabric.tools.runs_of("refund").len(), 1);
}

#[tokio::test]
async fn a_fork_acts_as_its_maker_and_a_draft_takes_an_administrator() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let api = &fabric.api;
    fabric
        .put(
            "/v1/agents/support",
            json!({"instructions": "First.", "tools": {"allow": ["shop.lookup"]}, "policy": {"maxSteps": 1}}),
        )
        .await;
    let (run, _) =
        finish(&ann, task(json!({"input": "Hello", "agentId": "support", "instructions": "Own."}), json!({}))).await;
    let (run, draft) =
        (run["links"]["self"].as_str().unwrap(), json!({"step": 1, "changes": {"agent": {"instructions": "Draft."}}}));
    let route = format!("{run}/fork");
    assert_eq!(bob.post(&route, json!({"step": 1})).await.status, 404);
    assert_eq!(ann.post(&route, draft.clone()).await.status, 403);
    assert_eq!(api.new_key("blind", &["execute:write"]).await.post(&route, json!({"step": 1})).await.status, 403);

    let (drafted, shown) = forked(api, run, draft).await;
    assert!(fabric.told().starts_with("Draft.\n\nOwn.\n") && fabric.offered().contains(&"refund".to_owned()));
    assert_eq!(
        json!([shown["agentId"], shown["agentVersion"], shown["context"]["userId"]]),
        json!(["support", null, "ann"])
    );
    assert_ne!(shown["subject"], "ann");
    assert_eq!(ann.get(&drafted).await.status, 404);
    assert_eq!(fabric.member("cy", &[]).await.post(&format!("{drafted}/fork"), json!({"step": 1})).await.status, 403);

    let once = json!({"step": 1, "idempotencyKey": "k"});
    let (first, _) = forked(&ann, run, once.clone()).await;
    assert_eq!(ann.post(&route, json!({"step": 1, "tools": "reads", "idempotencyKey": "k"})).await.status, 409);
    api.call("DELETE", &format!("{run}/content"), Value::Null).await.ok();
    assert_eq!(fork(&ann, run, once).await, first);
}

#[tokio::test]
async fn an_agent_is_named_with_its_version_anywhere_and_no_version_escapes_its_budget_or_its_deletion() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/agents/support", json!({"instructions": "First."})).await;
    fabric.put("/v1/budgets/b", json!({"capMicros": 9_000_000})).await;
    fabric.put("/v1/agents/support", json!({"instructions": "Second.", "policy": {"budgetId": "b"}})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["support@1"]})).await;
    assert_eq!(api.get("/v1/agents/support@1").await.ok()["definition"]["instructions"], "First.");

    let (run, _) = finish(api, task(json!({"input": "go", "agentId": "support@1"}), json!({}))).await;
    assert_eq!(json!([run["agentId"], run["agentVersion"]]), json!(["support", 1]));
    api.post("/v1/chat/completions", json!({"model": "support@1", "messages": [{"role": "user", "content": "go"}]}))
        .await
        .ok();
    finish(
        api,
        task(
            json!({"input": calls(json!([[["delegate", {"agent": "support", "task": "go"}]]])), "agentId": "lead"}),
            json!({}),
        ),
    )
    .await;
    let call = api.post("/v1/calls", json!({"tool": "shop.lookup", "agentId": "support@1"})).await.ok();
    assert_eq!(call["agentVersion"], 1);
    assert_eq!(fabric.model.bodies().iter().filter(|body| body.contains("First.")).count(), 3);
    for (name, count) in [("support@1", 4), ("support@2", 0)] {
        assert_eq!(api.get(&format!("/v1/runs?agent_id={name}")).await.ok()["data"].as_array().unwrap().len(), count);
    }
    settled(api).await;
    assert_eq!(api.get("/v1/budgets/b").await.ok()["spentMicros"], 75);

    let refused = async |name: &str| {
        api.post("/v1/execute", task(json!({"input": "go", "agentId": name}), json!({}))).await.status
    };
    assert_eq!([refused("support@3").await, refused("support@0").await, refused("support@").await], [400; 3]);
    api.call("DELETE", "/v1/agents/support", Value::Null).await.ok();
    assert_eq!(refused("support@1").await, 400);
}
