//! Budgets that several runs spend from. Each of the stand-in model's replies costs 15 micros.

use futures::future::join_all;
use praxa_testkit::{Api, Reply, of_type};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, settled};

async fn submit(api: &Api, task: Value, policy: Value, user: Option<&str>) -> Reply {
    api.post("/v1/execute", json!({"mode": "task", "task": task, "policy": policy, "context": {"userId": user}})).await
}

async fn figures(api: &Api, budget: &str) -> [Value; 3] {
    let mut budget = api.get(&format!("/v1/budgets/{budget}")).await.ok();
    ["spentMicros", "heldMicros", "leftMicros"].map(|name| budget[name].take())
}

#[tokio::test]
async fn runs_that_race_on_two_replicas_never_pass_a_budget_and_what_they_leave_is_used() {
    let mut fabric = Fabric::start("").await;
    let second = fabric.second_front().await;
    let fronts = [fabric.api.clone(), fabric.api.at(&second)];
    fabric.cli(&["budgets", "put", "night", "0.01", "--period", "month"]).await;
    let (held, policy) = (json!({"input": {"hold": true}}), json!({"budgetId": "night", "maxCostMicros": 1000}));
    let answers = join_all((0..40).map(|n| submit(&fronts[n % 2], held.clone(), policy.clone(), None))).await;
    let (admitted, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 200);
    assert_eq!((admitted.len(), figures(&fronts[1], "night").await), (10, [0, 10_000, 0].map(Value::from)));
    assert!(
        refused
            .iter()
            .all(|it| it.status == 402 && it.body["retryable"] == true && it.text.contains("The budget night"))
    );

    fabric.restart("billing").await;
    fabric.model.release();
    settled(&fabric.api).await;
    assert_eq!(figures(&fabric.api, "night").await, [150, 0, 9850]);
    let run = submit(&fabric.api, json!({"input": "go"}), json!({"budgetId": "night"}), None).await.ok();
    let events = fabric.api.events(run["links"]["self"].as_str().unwrap()).await;
    assert!(of_type(&events, "warning")[0]["message"].as_str().unwrap().contains("left of a budget"));

    // Last month's spending counts only in a budget that never starts again.
    settled(&fabric.api).await;
    fabric.sql("update billing.key_days set day = day - 31").await;
    assert_eq!(figures(&fabric.api, "night").await, [0, 0, 10_000]);
    fabric.put("/v1/budgets/night", json!({"capMicros": 100})).await;
    assert_eq!(figures(&fabric.api, "night").await, [165, 0, 0]);
    let spent = submit(&fabric.api, json!({"input": "go"}), json!({"budgetId": "night"}), None).await;
    assert_eq!((spent.status, &spent.body["retryable"]), (402, &json!(false)));
}

#[tokio::test]
async fn a_keys_an_agents_and_a_requests_budgets_all_bind_and_every_breakdown_adds_up() {
    let fabric = Fabric::start("overrides.lookup.price_usd = 0.0001").await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(1_000_000).await);
    let key =
        json!({"name": "n", "subject": "s", "scopes": ["execute:write", "runs:read", "admin"], "budgetId": "app"});
    assert_eq!(api.post("/v1/keys", key.clone()).await.status, 400);
    for (id, per) in [("app", None), ("helper", None), ("people", Some("userId"))] {
        fabric.put(&format!("/v1/budgets/{id}"), json!({"capMicros": 5000, "per": per})).await;
    }
    fabric.put("/v1/agents/helper", json!({"policy": {"budgetId": "helper"}})).await;
    fabric.put("/v1/agents/lead", json!({"agents": ["helper"]})).await;
    let app = api.with_token(api.post("/v1/keys", key).await.ok()["key"].as_str().unwrap());
    let code = app.post("/v1/sign-in-codes", json!({})).await.ok();
    assert_eq!(api.post("/v1/sign-in", code).await.ok()["budgetId"], "app");

    let (plain, people) = (json!({"input": "go"}), json!({"budgetId": "people"}));
    assert!(submit(api, plain.clone(), people.clone(), None).await.text.contains("context.userId"));
    assert!(submit(&stranger, plain.clone(), people.clone(), Some("ann")).await.text.contains("no budget people"));
    let led = json!({"input": calls(json!([[["lookup", {}]]])), "agentId": "lead"});
    for (api, task, policy, user) in [
        (&app, led, people.clone(), Some("ann")),
        (api, plain.clone(), people, Some("bob")),
        (api, plain.clone(), json!({}), None),
    ] {
        api.until(submit(api, task, policy, user).await.ok()["links"]["self"].as_str().unwrap(), "completed").await;
    }
    for budget in ["app", "helper", "people?user_id=ann"] {
        assert_eq!(figures(api, budget).await, [130, 0, 4870], "{budget}");
    }
    assert_eq!(figures(api, "people").await, [json!(145), json!(0), Value::Null]);

    for is_rebuilt in [false, true] {
        for (by, member, expected) in [
            ("budget", "byBudget", json!([["", 15], ["app,helper,people", 130], ["people", 15]])),
            ("agent", "byAgent", json!([["", 30], ["lead", 130]])),
            ("user", "byUser", json!([["", 15], ["ann", 130], ["bob", 15]])),
        ] {
            let usage = api.get(&format!("/v1/usage?group_by={by}")).await.ok();
            let rows =
                usage[member].as_array().unwrap().iter().map(|row| json!([row["id"], row["billableAmountMicros"]]));
            assert_eq!(Value::from_iter(rows), expected, "{is_rebuilt}");
            let parts = [
                &usage["byModel"][0]["billableAmountMicros"],
                &usage["toolChargesMicros"],
                &usage["totals"]["billableAmountMicros"],
            ];
            assert_eq!(parts, [60, 100, 160]);
        }
        fabric.cli(&["admin", "rebuild", "usage"]).await;
    }
    assert!(fabric.cli(&["usage", "--by", "budget", "--csv"]).await.contains("\"app,helper,people\",1,"));

    fabric.cli(&["budgets", "delete", "app"]).await;
    let chat = json!({"model": "default", "messages": [{"role": "user", "content": "go"}]});
    for refusal in [submit(&app, plain, json!({}), None).await, app.post("/v1/chat/completions", chat).await] {
        assert!(refusal.status == 400 && refusal.text.contains("no budget app"), "{}", refusal.text);
    }
}
