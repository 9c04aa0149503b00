use praxa_testkit::{eventually, of_type};
use serde_json::{Value, json};

use crate::fabric::{Fabric, SERVICES, calls, finish, first, settled, start, task};

pub fn delegate(agent: &str, script: Value) -> Value {
    json!(["delegate", {"agent": agent, "task": script.to_string()}])
}

fn as_lead(delegations: Value) -> Value {
    task(json!({"input": calls(json!([delegations])), "agentId": "lead"}), json!({}))
}

fn refund(arguments: Value) -> Value {
    calls(json!([[["refund", arguments]]]))
}

async fn team(config: &str) -> Fabric {
    let fabric = Fabric::start(config).await;
    fabric.put("/v1/agents/clerk", json!({"instructions": "Be a clerk.", "agents": ["clerk"]})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"]})).await;
    fabric
}

async fn child(fabric: &Fabric, run: &Value, position: usize) -> Value {
    fabric.api.get(&format!("/v1/runs/{}", run["children"][position]["runId"].as_str().unwrap())).await.ok()
}

#[tokio::test]
async fn a_parent_with_two_children_one_parked_survives_a_restart_of_everything_and_is_billed_once() {
    let mut fabric = team("").await;
    let api = fabric.api.clone();
    let run = start(
        &api,
        as_lead(json!([delegate("clerk", json!({"say": "quick"})), delegate("clerk", refund(json!({"amount": 5})))])),
    )
    .await;
    let approval = api.follow(&run, 0).await.until("approval.required").await;
    api.follow(&run, 0).await.until("tool.completed").await;
    fabric.put("/v1/agents/clerk", json!({"instructions": "Changed."})).await;

    SERVICES.iter().for_each(|service| fabric.kill(service));
    fabric.backing.nats.restart().await.unwrap();
    fabric.backing.postgres.restart().await.unwrap();
    fabric.restart_all().await;
    let parked = api.get(&run).await.ok();
    let pending = &parked["pendingApproval"];
    assert_eq!(
        json!([parked["status"], pending["toolCallId"], pending["arguments"]]),
        json!(["waiting_approval", "call00002.call00001", {"amount": 5}])
    );
    assert_eq!(api.get("/v1/approvals").await.ok()["data"][0]["parentRunId"], parked["id"]);
    assert_eq!(api.decide(&run, &approval, "approved").await.ok()["status"], "running");
    assert_eq!(api.decide(&run, &approval, "approved").await.refusal(), (409, "conflict"));

    let (events, usage) = (api.events(&run).await, settled(&api).await);
    assert_eq!((of_type(&events, "approval.required").len(), fabric.tools.runs_of("refund").len()), (1, 1));
    assert_eq!(fabric.model.last().1["messages"][2]["content"], "quick");
    assert!(!json!(fabric.model.requests()).to_string().contains("Changed."));
    let receipt = api.get(&format!("{run}/receipt")).await.ok()["receipt"].take();
    let billed =
        [&receipt["usage"], &usage["totals"], &usage["byModel"][0]].map(|usage| &usage["billableAmountMicros"]);
    assert_eq!(json!([billed, usage["balance"]["spentMicros"], usage["totals"]["runs"]]), json!([[75, 75, 75], 75, 1]));
    let of_child =
        api.get(child(&fabric, &parked, 1).await["links"]["receipt"].as_str().unwrap()).await.ok()["receipt"].take();
    assert_eq!(
        (&of_child["logHead"], &of_child["agent"]),
        (&receipt["children"][1]["logHead"], &json!({"id": "clerk", "version": 1}))
    );
    assert_eq!(api.get(&format!("/v1/runs?agent_id=clerk&parent_run_id={}", parked["id"].as_str().unwrap())).await.ok()["data"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn cancels_go_down_and_expiries_and_doubts_come_up() {
    let fabric = team("timeout_seconds = 1").await;
    let api = &fabric.api;
    let two_down = |script: Value| delegate("clerk", calls(json!([[delegate("clerk", script)]])));
    let run = start(api, as_lead(json!([two_down(refund(json!({}))), delegate("clerk", json!({"hold": true}))]))).await;
    assert_eq!(
        api.until(&run, "waiting_approval").await["pendingApproval"]["toolCallId"],
        "call00001.call00001.call00001"
    );
    api.post(&format!("{run}/cancel"), json!({})).await.ok();
    api.until(&run, "cancelled").await;
    assert_eq!(api.get("/v1/runs?status=cancelled").await.ok()["data"].as_array().unwrap().len(), 4);
    eventually("the child's model call to close", async || (fabric.model.open_streams() == 0).then_some(())).await;

    let quick = json!({"name": "quick", "when": "has(args.late)", "decision": "human_approval", "ttlSeconds": 1});
    fabric.put_policy(json!([quick, {"name": "go", "tool": "shop.refund", "decision": "auto"}])).await;
    let (expired, _) = finish(api, as_lead(json!([two_down(refund(json!({"late": true})))]))).await;
    assert_eq!(json!([expired["outcome"], expired["failure"]["code"]]), json!(["expired", "approval_timed_out"]));

    for (answers, outcome) in [(true, "completed"), (false, "outcome_unknown")] {
        let run = start(api, as_lead(json!([two_down(refund(json!({"then": "cut"})))]))).await;
        let doubt = api.until(&run, "reconcile_required").await["pendingReconciliation"].take();
        let (verb, body) = if answers {
            ("reconcile", json!({"toolCallId": doubt["toolCallId"], "outcome": "happened"}))
        } else {
            ("cancel", json!({}))
        };
        api.post(&format!("{run}/{verb}"), body).await.ok();
        assert_eq!(first(&api.events(&run).await, "warning")["code"], "outcome_unknown");
        assert_eq!(api.get(&run).await.ok()["outcome"], outcome);
    }
    assert_eq!((fabric.tools.runs_of("refund").len(), &settled(api).await["totals"]["runs"]), (2, &json!(4)));
}

#[tokio::test]
async fn a_child_has_no_more_authority_money_or_depth_than_it_is_given() {
    let fabric = team("").await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    assert_eq!(stranger.post("/v1/execute", as_lead(json!([]))).await.body["fieldErrors"][0]["path"], "task.agentId");
    assert_eq!(
        api.call("PUT", "/v1/agents/x", json!({"agents": ["clerc"]})).await.body["fieldErrors"][0]["path"],
        "agents.0"
    );
    let generous = json!({"agents": ["clerk"], "tools": {"allow": ["*"]}, "policy": {"riskCeiling": "peer_review", "maxSteps": 90}});
    for _ in 0..2 {
        assert_eq!(fabric.put("/v1/agents/clerk", generous.clone()).await["version"], 2);
    }

    let mut request = as_lead(json!([
        delegate("clerk", calls(json!([[["refund", {}], ["upsert", {}]]]))),
        delegate("lead", json!({}))
    ]));
    (request["tools"], request["policy"]) = (json!({"allow": ["shop.refund"]}), json!({"riskCeiling": "auto"}));
    let (run, events) = finish(api, request).await;
    let of_child = api.events(child(&fabric, &run, 0).await["links"]["self"].as_str().unwrap()).await;
    assert_eq!(
        (
            of_type(&of_child, "tool.failed").len(),
            of_type(&events, "tool.failed").len(),
            fabric.tools.state().calls.len()
        ),
        (2, 1, 0)
    );

    let deep = (0..4).fold(json!({}), |script, _| calls(json!([[delegate("clerk", script)]])));
    let (run, _) = finish(api, task(json!({"input": deep, "agentId": "lead"}), json!({}))).await;
    assert_eq!(run["usage"]["modelCalls"], 4 * 2);
    let (run, _) = finish(api, as_lead(json!(vec![delegate("clerk", json!({})); 21]))).await;
    assert_eq!(run["children"].as_array().unwrap().len(), 20);

    let mut request = as_lead(json!(vec![delegate("clerk", json!({"steps": [[["lookup", {}]]], "forever": true})); 2]));
    request["policy"] = json!({"maxCostMicros": 3000});
    let (run, _) = finish(api, request).await;
    let failure = child(&fabric, &run, 1).await["failure"]["message"].take();
    assert!(failure.as_str().unwrap().contains("cost ceiling of $0.00132"), "{failure}");
    assert!((100..=3000).contains(&run["usage"]["billableAmountMicros"].as_u64().unwrap()), "{run}");
}

#[tokio::test]
async fn once_a_cancel_has_answered_no_descendant_starts_a_call_or_can_be_approved() {
    let fabric = team("[limits]\nconcurrent_runs_per_tenant = 1").await;
    fabric.put_policy(json!([{"name": "go", "tool": "shop.upsert", "decision": "auto"}])).await;
    let (api, two_down) =
        (&fabric.api, |script| as_lead(json!([delegate("clerk", calls(json!([[delegate("clerk", script)]])))])));
    let parked = start(api, two_down(refund(json!({})))).await;
    let approval = api.until(&parked, "waiting_approval").await["pendingApproval"].take();
    let grandchild = api.get("/v1/approvals").await.ok()["data"][0]["runId"].take();
    // This one's grandchild takes the tenant's only place, and keeps it.
    let looping = start(api, two_down(json!({"steps": [[["upsert", {"then": "slow"}]]], "forever": true}))).await;
    fabric.tools.until_runs("upsert", 2).await;

    assert_eq!(api.post(&format!("{parked}/cancel"), json!({})).await.ok()["status"], "cancelled");
    for run in [&format!("/v1/runs/{}", grandchild.as_str().unwrap()), &parked] {
        assert_eq!(api.decide(run, &approval, "approved").await.refusal(), (409, "cancelled"));
    }
    api.post(&format!("{looping}/cancel"), json!({})).await.ok();
    let lowest = child(&fabric, &child(&fabric, &api.get(&looping).await.ok(), 0).await, 0).await;
    tokio::join!(api.until(&looping, "cancelled"), api.until(&parked, "cancelled"));
    assert_eq!(
        (json!(fabric.tools.runs_of("upsert").len()), fabric.tools.runs_of("refund").len()),
        (lowest["usage"]["toolCalls"].clone(), 0)
    );
}

#[tokio::test]
async fn an_agents_list_binds_the_memory_tools_but_not_delegating() {
    let fabric = team("").await;
    fabric.put("/v1/agents/lead", json!({"agents": ["clerk"], "tools": {"allow": ["shop.lookup"]}})).await;
    let save = calls(json!([[["memory_save", {"scope": "user", "text": "Planted."}]]]));
    let steps = calls(json!([[delegate("clerk", save.clone())], save["steps"][0]]));
    finish(&fabric.api, task(json!({"input": steps, "agentId": "lead"}), json!({"userId": "ann"}))).await;
    assert_eq!(fabric.offered(), ["lookup", "delegate"]);
    assert_eq!(fabric.api.get("/v1/memories").await.ok()["data"], json!([]));

    finish(&fabric.api, task(json!({"input": save, "agentId": "clerk"}), json!({"userId": "ann"}))).await;
    assert_eq!(fabric.api.get("/v1/memories").await.ok()["data"][0]["text"], "Planted.");
}
