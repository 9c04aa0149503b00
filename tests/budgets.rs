use futures::{StreamExt, future::join_all, stream};
use praxa_testkit::{
    eventually,
    model::{Piece, anthropic, delta, frame},
    text_of,
};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, first, output, settled};

fn capped(input: Value, max_cost_micros: u64) -> Value {
    json!({"mode": "task", "task": {"input": input}, "tools": {"allow": []}, "policy": {"maxCostMicros": max_cost_micros}})
}

#[tokio::test]
async fn fifty_runs_on_two_replicas_get_exactly_the_ten_holds_that_there_is_credit_for() {
    let mut fabric = Fabric::start("").await;
    let (api, _) = fabric.operator.new_tenant(10_000).await;
    let apis = [api.clone(), api.at(&fabric.second_front().await)];

    fabric.sql("alter table billing.transfers add constraint broken check (false) not valid").await;
    assert!(api.post("/v1/execute", capped(json!("x"), 1000)).await.status >= 500);
    fabric.sql("alter table billing.transfers drop constraint broken").await;
    assert_eq!(
        api.post("/v1/execute", json!({"mode": "task", "task": {"input": "x"}, "policy": {"model": "unpriced"}}))
            .await
            .status,
        400
    );

    let replies = join_all((0..50).map(|n| apis[n % 2].post("/v1/execute", capped(json!({"hold": true}), 1000)))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 10);
    assert_eq!(replies.iter().filter(|reply| reply.status == 402 && reply.body["retryable"] == true).count(), 40);
    assert_eq!(
        api.get("/v1/usage").await.ok()["balance"],
        json!({"availableMicros": 0, "heldMicros": 10_000, "spentMicros": 0})
    );
    eventually("ten calls", async || (fabric.model.open_streams() == 10).then_some(())).await;
    assert!(fabric.model.requests().iter().all(|request| request["max_tokens"].as_u64().unwrap() < 1000));

    fabric.restart("scheduler").await;
    fabric.process("billing").signal(rustix::process::Signal::KILL);
    assert_eq!(api.post("/v1/execute", capped(json!("x"), 1)).await.refusal(), (503, "internal_failed"));
    fabric.model.release();
    let usage = settled(&apis[1]).await;
    assert_eq!((&usage["totals"]["runs"], &usage["totals"]["modelCalls"]), (&json!(10), &json!(20)));
    assert_eq!(
        usage["balance"]["availableMicros"].as_u64().unwrap()
            + usage["totals"]["billableAmountMicros"].as_u64().unwrap(),
        10_000
    );
}

#[tokio::test]
async fn cached_cancelled_and_unreported_tokens_are_each_charged_once() {
    let mut fabric = Fabric::start("").await;
    let second = fabric.second_front().await;
    let apis = [fabric.api.clone(), fabric.api.at(&second)];
    let model_call = async |run: &str| {
        apis[0].events(run).await;
        apis[1].get(&format!("{run}/receipt")).await.ok()["receipt"]["modelCalls"][0].take()
    };
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200, "output_tokens": 5});
    fabric.model.queue([anthropic(&[], [usage.clone(), usage])]);
    let cached = model_call(&apis[0].submit(json!("x"), json!({"model": "claude"})).await).await;
    assert_eq!((&cached["billableAmountMicros"], &cached["estimated"]), (&json!(10 + 100 + 400 + 5), &json!(false)));

    let deltas = vec![delta(json!({"content": "a"})); 200];
    fabric.model.queue([
        [&deltas[..], &[Piece::Hold]].concat(),
        [deltas, vec![frame(json!({"choices": [{"finish_reason": "stop"}]}))]].concat(),
    ]);
    let cancelled = apis[1].submit(json!("x"), json!({})).await;
    let (mut subscriber, mut seen) = (apis[0].follow(&cancelled, 0).await, Vec::new());
    while text_of(&seen).len() < 200 {
        seen.push(subscriber.until("text.delta").await);
    }
    drop(subscriber);
    assert_eq!(apis[0].get(&cancelled).await.ok()["status"], "running");
    apis[0].post(&format!("{cancelled}/cancel"), json!({})).await.ok();
    eventually("the upstream to close", async || (fabric.model.open_streams() == 0).then_some(())).await;

    for call in [model_call(&cancelled).await, model_call(&apis[0].submit(json!("x"), json!({})).await).await] {
        assert_eq!((&call["estimated"], &call["outputTokens"]), (&json!(true), &json!(200)));
        assert!(call["billableAmountMicros"].as_u64() > Some(200));
    }
    assert_eq!(settled(&apis[0]).await["byModel"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_model_that_loops_for_ever_stops_under_its_cap_with_margin_and_tool_prices() {
    let fabric = Fabric::start("overrides.lookup.price_usd = 0.0001\n[billing]\nmargin_percent = 100").await;
    let (api, _) = fabric.operator.new_tenant(3000).await;
    let run = api.submit(json!({"steps": [[["lookup", {}]]], "forever": true}), json!({})).await;
    let events = api.events(&run).await;
    assert_eq!(first(&events, "warning")["code"], "budget_reduced");
    assert!(
        first(&events, "request.failed")["problem"]["detail"].as_str().unwrap().contains("left of the tenant's credit")
    );

    let resource = api.get(&run).await.ok();
    let count = |name: &str| resource["usage"][name].as_u64().unwrap();
    assert_eq!(
        (&resource["outcome"], count("billableAmountMicros")),
        (&json!("partial"), count("modelCalls") * 30 + count("toolCalls") * 100)
    );
    assert!((2000..=3000).contains(&count("billableAmountMicros")));
    assert_eq!(events[events.len() - 2]["modelCalls"], count("modelCalls"));
}

#[tokio::test]
async fn a_tenants_own_key_costs_the_fee_counts_at_list_price_and_survives_rotation() {
    let mut fabric = Fabric::start("[billing]\nown_key_fee_usd = 0.000002").await;
    let api = fabric.api.clone();
    let stored = api.post("/v1/provider-keys", json!({"provider": "main", "key": "sk-tenant-secret"})).await;
    let sealed = async |fabric: &Fabric| {
        sqlx::Row::get::<Vec<u8>, _>(&fabric.sql("select sealed from scheduler.secrets").await[0], 0)
    };
    let (before, newer) = (sealed(&fabric).await, "11".repeat(32));
    fabric.backing.set("PRAXA_MASTER_KEYS", &format!("{newer},{}", fabric.backing.variables["PRAXA_MASTER_KEYS"]));
    fabric.restart("scheduler").await;
    eventually("re-encryption", async || (sealed(&fabric).await != before).then_some(())).await;
    fabric.backing.set("PRAXA_MASTER_KEYS", &newer);
    fabric.restart("scheduler").await;

    fabric.model.queue([vec![Piece::Refuse(500, "0")]]);
    let run = api.submit(json!({"steps": [[["lookup", {}]]], "forever": true}), json!({"maxCostMicros": 600})).await;
    let resource = api.until(&run, "failed").await;
    assert!(resource["failure"]["message"].as_str().unwrap().contains("which its request set"));
    assert_eq!(resource["usage"]["billableAmountMicros"], (resource["usage"]["modelCalls"].as_u64().unwrap() - 1) * 2);
    assert_eq!(fabric.model.last().0["authorization"], "Bearer sk-tenant-secret");
    let exported = [
        api.get("/v1/provider-keys").await.text,
        api.get("/v1/audit").await.text,
        api.get(&format!("{run}/log")).await.text,
    ];
    assert!(
        ![stored.text, fabric.logs(), String::from_utf8_lossy(&before).into(), exported.concat()]
            .concat()
            .contains("tenant-secret")
    );

    api.call("DELETE", "/v1/provider-keys/main", Value::Null).await.ok();
    assert_eq!(
        api.until(&api.submit(json!("x"), json!({})).await, "completed").await["usage"]["billableAmountMicros"],
        15
    );
    assert_eq!(fabric.model.last().0["authorization"], "Bearer sk-operator");
}

#[tokio::test]
async fn a_batch_of_five_thousand_queues_finishes_and_leaves_nothing_held() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    fabric.kill("scheduler");
    stream::iter(0..5000)
        .for_each_concurrent(32, async |_| {
            assert_eq!(api.post("/v1/execute", capped(json!("x"), 1000)).await.ok()["status"], "queued")
        })
        .await;
    assert_eq!(api.get("/v1/usage").await.ok()["balance"]["heldMicros"], 5_000_000);
    fabric.restart("scheduler").await;

    let mut runs = 0;
    while runs < 5000 {
        runs = eventually("progress", async || {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            api.get("/v1/usage").await.ok()["totals"]["runs"].as_u64().filter(|now| *now > runs)
        })
        .await;
    }
    assert_eq!(api.get("/v1/runs?status=failed").await.ok()["data"], json!([]));
    let balance = settled(&api).await["balance"].take();
    assert_eq!((&balance["spentMicros"], fabric.model.requests().len()), (&json!(5000 * 15), 5000));
    let refused = output(fabric.command(&["run", "--max-cost", "500", &calls(json!([])).to_string()])).await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains("entitlement_failed"));
}
