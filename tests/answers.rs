//! Structured and UI output, acceptance criteria, and all the event types together.

use std::collections::BTreeSet;

use praxa_contract::event::EVENT_TYPES;
use praxa_testkit::{
    model::{Answer, Piece, anthropic, call, delta, ending},
    of_type, text_of, types_of,
};
use serde_json::{Value, json};

use crate::fabric::{Fabric, finish, first, start, task};

fn say(text: impl ToString) -> Answer {
    crate::documents::saying(&text.to_string())
}

fn verdicts(met: &[bool]) -> Answer {
    say(json!({"verdicts": met.iter().map(|met| json!({"met": met, "reason": "because"})).collect::<Vec<_>>()}))
}

fn amount_schema() -> Value {
    json!({"type": "object", "properties": {"amount": {"type": "number", "minimum": 1}}, "required": ["amount"]})
}

fn structured() -> Value {
    task(json!({"input": "x", "output": {"mode": "structured", "schemaId": "amount"}}), json!({}))
}

#[tokio::test]
async fn every_event_type_comes_from_real_behaviour() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/schemas/amount", amount_schema()).await;
    let acts = vec![
        delta(json!({"reasoning_content": "secret musings"})),
        call(0, "a", "memory_save", r#"{"scope": "user", "text": "t"}"#),
        call(1, "b", "refund", "{}"),
    ];
    fabric.model.queue([ending(acts, "tool_calls", 5), say("not JSON"), say(json!({"amount": 2}))]);
    let mut request = structured();
    request["context"] = json!({"userId": "ann"});
    let run = start(api, request).await;
    api.decide(&run, &api.until(&run, "waiting_approval").await["pendingApproval"], "rejected").await.ok();
    let mut events = api.events(&run).await;
    assert!(!json!(events).to_string().contains("musings"));

    fabric.model.queue([say(json!({"components": [{"type": "text", "text": "<b>"}]})), vec![Piece::Refuse(401, "")]]);
    events.extend(
        finish(api, task(json!({"input": "x", "output": {"mode": "ui", "schemaId": "unused"}}), json!({}))).await.1,
    );
    events.extend(finish(api, task(json!({"input": "x"}), json!({}))).await.1);
    let (parked, _) = fabric.park(json!({})).await;
    api.post(&format!("{parked}/cancel"), json!({})).await.ok();
    events.extend(api.events(&parked).await);
    assert_eq!(BTreeSet::from_iter(types_of(&events)), BTreeSet::from(EVENT_TYPES));
}

#[tokio::test]
async fn an_answer_is_held_to_its_schema_with_a_bounded_number_of_repairs() {
    let fabric = Fabric::start("").await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    let remote = format!("{}/schema.json", fabric.model.url);
    for schema in [json!({"$ref": remote}), json!({"type": "nonsense"}), json!([])] {
        assert_eq!(api.call("PUT", "/v1/schemas/amount", schema).await.status, 400);
    }
    fabric.put("/v1/schemas/amount", amount_schema()).await;
    assert_eq!(stranger.post("/v1/execute", structured()).await.body["fieldErrors"][0]["path"], "task.output.schemaId");

    // This server is not known to take a format beside tools, and then refuses the format as well.
    fabric.model.queue([say(json!({"amount": 0})), vec![Piece::Refuse(400, "")], say("```json\n{\"amount\": 2}\n```")]);
    let (run, events) = finish(api, structured()).await;
    assert_eq!(
        (&run["result"]["value"], &first(&events, "output.structured")["value"]),
        (&json!({"amount": 2}), &json!({"amount": 2}))
    );
    let requests = fabric.model.requests();
    let forms = requests.iter().map(|request| {
        (request["tools"].is_array(), request["response_format"]["json_schema"]["schema"] == amount_schema())
    });
    assert_eq!(forms.collect::<Vec<_>>(), [(true, false), (false, true), (true, false)]);
    assert!(requests[2]["messages"][3]["content"].as_str().unwrap().contains("amount: value is less than the minimum"));

    fabric.model.queue([say("{}"), say("{}"), say("{}")]);
    let (run, events) = finish(api, structured()).await;
    assert_eq!(
        json!([run["failure"]["code"], run["result"]["value"], run["usage"]["modelCalls"]]),
        json!(["provider_failed", null, 3])
    );
    assert!(of_type(&events, "output.structured").is_empty());

    fabric.model.queue([anthropic(&[json!({"type": "text", "text": "{\"amount\": 3}"})], [json!({}), json!({})])]);
    let mut request = structured();
    request["policy"] = json!({"model": "claude"});
    assert_eq!(finish(api, request).await.0["result"]["value"]["amount"], 3);
    let closed = json!({"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"], "additionalProperties": false});
    assert_eq!(fabric.model.last().1["output_config"]["format"], json!({"type": "json_schema", "schema": closed}));

    let table = |row: Value| json!({"type": "table", "columns": ["a", "b"], "rows": [row]});
    let answers = [json!({"type": "html", "html": "<b>"}), table(json!([1])), table(json!([1, "x"]))];
    fabric.model.queue(answers.iter().map(|component| say(json!({"components": [component]}))));
    let (_, events) = finish(api, task(json!({"input": "x", "output": {"mode": "ui"}}), json!({}))).await;
    let shown: Vec<_> = of_type(&events, "ui.component").into_iter().map(|event| &event["component"]).collect();
    assert_eq!((shown, text_of(&events).as_str()), (vec![&answers[2]], ""));
}

#[tokio::test]
async fn unmet_criteria_get_one_more_attempt_and_the_receipt_says_that_a_model_judged() {
    let fabric = Fabric::start("").await;
    let (api, request) =
        (&fabric.api, task(json!({"input": "x", "acceptance": ["is polite", "cites the order"]}), json!({})));
    let look_up = ending(vec![call(0, "a", "lookup", r#"{"order": 7}"#)], "tool_calls", 5);
    fabric.model.queue([
        look_up,
        say("one"),
        verdicts(&[true, false]),
        say("two"),
        verdicts(&[true]),
        verdicts(&[true, true]),
    ]);
    let (run, events) = finish(api, request.clone()).await;
    assert_eq!(
        json!([run["outcome"], run["result"]["text"], run["usage"]["billableAmountMicros"]]),
        json!(["completed", "two", 6 * 15])
    );
    assert_eq!(
        (text_of(&events).as_str(), of_type(&events, "retry").len(), of_type(&events, "model.started").len()),
        ("onetwo", 1, 3)
    );
    let requests = fabric.model.requests();
    let evidence: Value = serde_json::from_str(requests[2]["messages"][1]["content"].as_str().unwrap()).unwrap();
    assert_eq!(
        json!([evidence["answer"], evidence["toolCalls"][0]["result"], requests[2]["tools"]]),
        json!(["one", "{\"order\":7}", null])
    );
    assert!(
        requests[3]["messages"][5]["content"].as_str().unwrap().contains("not met:\n- cites the order (because)\n")
    );

    fabric.model.queue([say("one"), verdicts(&[false, false]), say("two"), verdicts(&[true, false])]);
    let (run, _) = finish(api, request).await;
    assert_eq!(
        json!([run["status"], run["outcome"], run["result"]["text"], run["acceptance"][1]["met"]]),
        json!(["failed", "partial", "two", false])
    );
    let receipt = api.get(run["links"]["receipt"].as_str().unwrap()).await.ok()["receipt"].take();
    assert_eq!(
        receipt["acceptance"][3],
        json!({"attempt": 2, "criterion": 1, "met": false, "basis": "model-judged", "model": "main"})
    );
    assert_eq!(receipt["modelCalls"][3]["judge"], true);
}
