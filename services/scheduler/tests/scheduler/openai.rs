//! The ways in which OpenAI-compatible servers differ.

use praxa_run::events::{PromptMessage, Status};
use praxa_testkit::{
    model::{Piece, call, delta, ending, frame},
    of_type, runs, text_of, types_of,
};
use serde_json::json;

use crate::Rig;

#[tokio::test]
async fn calls_without_an_index_are_told_apart_and_a_signature_survives_parking() {
    let mut rig = Rig::start("").await;
    let signature = json!({"google": {"thought_signature": "sig=="}});
    let fragments = [
        json!({"id": "a", "function": {"name": "refund", "arguments": "{\"amou"}}),
        json!({"function": {"arguments": "nt\":1}"}}),
        json!({"extra_content": signature}),
        json!({"id": "b", "function": {"name": "lookup", "arguments": "{"}}),
        json!({"function": {"arguments": "}"}}),
    ];
    rig.model.queue([ending(fragments.map(|fragment| delta(json!({"tool_calls": [fragment]}))).into(), "stop", 5)]);
    let key = rig.admit(runs::terms("go", &["openai"])).await;
    rig.restart_and_decide(&key, &[true]).await;
    rig.ended(&key).await;

    assert_eq!(
        (rig.tools.runs_of("refund"), rig.tools.runs_of("lookup")),
        (vec![json!({"amount": 1})], vec![json!({})])
    );
    let calls = &rig.messages()[1]["tool_calls"];
    assert_eq!((&calls[0]["extra_content"], calls[1].get("extra_content")), (&signature, None));
}

#[tokio::test]
async fn arguments_may_be_an_object_or_empty_and_ids_may_be_missing() {
    let rig = Rig::start("").await;
    let fragments = [
        json!({"index": 0, "id": "", "function": {"name": "lookup", "arguments": {"amount": 2}}}),
        json!({"index": 1, "id": "", "function": {"name": "lookup", "arguments": ""}}),
        json!({"index": 2, "function": {"name": "lookup", "arguments": null}}),
        json!({"index": 3, "function": {"name": "lookup"}}),
        json!({"index": 4, "function": {"name": "lookup", "arguments": "{\"amount\": \"two\"}"}}),
        json!({"index": 5, "function": {"name": "invented"}}),
    ];
    rig.model.queue([ending(vec![delta(json!({"tool_calls": fragments}))], "tool_calls", 5)]);
    let (run, events) = rig.run("go", &["openai"]).await;

    assert_eq!(
        (run.status(), rig.tools.runs_of("lookup").len(), of_type(&events, "tool.failed").len()),
        (Status::Completed, 4, 2)
    );
    let messages = rig.messages();
    assert_eq!(messages[1]["tool_calls"][0]["function"]["arguments"], "{\"amount\":2}");
    for position in 0..6 {
        assert_eq!(messages[1]["tool_calls"][position]["id"], format!("call0000{}", position + 1));
        assert_eq!(messages[2 + position]["tool_call_id"], format!("call0000{}", position + 1));
    }
    assert!(messages[6]["content"].as_str().unwrap().contains("amount: value is not of type \"number\""));
}

#[tokio::test]
async fn a_call_that_may_be_cut_off_is_never_proposed_but_is_paid_for() {
    let rig = Rig::start("").await;
    let cut = || call(0, "a", "refund", "{\"note\": \"half a sente");
    for (answer, code) in [
        (ending(vec![cut()], "length", 7), "provider_failed"),
        (ending(vec![cut()], "tool_calls", 7), "provider_failed"),
        (vec![cut(), Piece::Cut], "stream_interrupted"),
        (ending(vec![call(0, "a", "refund", "{}")], "tool_calls", 1000), "provider_failed"),
    ] {
        rig.model.queue([answer.clone(), answer]);
        let (run, events) = rig.run("go", &["openai"]).await;
        assert_eq!(
            types_of(&events),
            ["request.accepted", "model.started", "usage", "retry", "model.started", "usage", "request.failed"]
        );
        assert_eq!(events[6]["problem"]["code"], code);
        assert!(run.usage.output_tokens >= 14 && run.usage.billed_micros > run.usage.output_tokens);
        assert_eq!(rig.messages().as_array().unwrap().len(), 1);
    }
    assert!(rig.tools.state().calls.is_empty());
}

#[tokio::test]
async fn an_error_inside_a_200_is_never_a_success() {
    let rig = Rig::start("").await;
    let error = |code| frame(json!({"error": {"code": code, "message": "upstream broke"}}));
    rig.model.queue([
        ending(vec![error(json!(502))], "stop", 1),
        ending(vec![delta(json!({"content": "so far"})), error(json!("server_error"))], "stop", 1),
    ]);
    let (run, events) = rig.run("go", &["openai"]).await;
    let problem = &events.last().unwrap()["problem"];
    assert_eq!((&problem["code"], &problem["detail"]), (&json!("provider_failed"), &json!("openai: upstream broke")));
    assert_eq!((of_type(&events, "retry").len(), run.text()), (1, String::new()));
}

#[tokio::test]
async fn reasoning_is_sent_back_and_never_shown() {
    let rig = Rig::start("").await;
    let thoughts = ["let me ", "think"].map(|text| delta(json!({"reasoning_content": text})));
    rig.model.queue([ending([&thoughts[..], &[call(0, "a", "lookup", "{}")]].concat(), "tool_calls", 5)]);
    let mut terms = runs::terms("go", &["deepseek"]);
    let messages = &mut terms.prompt.as_mut().unwrap().messages;
    messages.extend([PromptMessage { from_assistant: true, ..messages[0].clone() }, messages[0].clone()]);
    let (_, events) = rig.ended(&rig.admit(terms).await).await;

    assert_eq!(
        (&rig.messages()[1]["reasoning_content"], &rig.messages()[3]["reasoning_content"]),
        (&json!(""), &json!("let me think"))
    );
    assert_eq!((text_of(&events).as_str(), of_type(&events, "reasoning.status").len()), ("done", 1));
}

#[tokio::test]
async fn a_repeated_call_id_needs_its_own_approval_and_is_made_legal_for_the_next_provider() {
    let mut rig = Rig::start("").await;
    let pay =
        |amount: u32| ending(vec![call(0, "pay:0", "refund", &json!({"amount": amount}).to_string())], "tool_calls", 5);
    let answer = praxa_testkit::model::anthropic(&[json!({"type": "text", "text": "paid"})], [json!({}), json!({})]);
    rig.model.queue([pay(1), pay(2), vec![Piece::Refuse(400, "")], answer]);
    let key = rig.admit(runs::terms("go", &["openai", "anthropic"])).await;
    rig.restart_and_decide(&key, &[true]).await;
    runs::until(&rig.log, &key, |run| run.steps.len() == 2).await;
    assert_eq!(rig.tools.runs_of("refund").len(), 1);
    rig.restart_and_decide(&key, &[true]).await;

    assert_eq!(rig.ended(&key).await.0.text(), "paid");
    assert_eq!(rig.tools.runs_of("refund"), [json!({"amount": 1}), json!({"amount": 2})]);
    assert_eq!(rig.model.requests()[1]["messages"][2]["tool_call_id"], "pay:0");
    let messages = rig.messages();
    assert_eq!(
        [&messages[1]["content"][0]["id"], &messages[4]["content"][0]["tool_use_id"]],
        ["call00001", "call00002"]
    );
}

#[tokio::test]
async fn retry_after_is_heeded_settings_are_sent_and_the_key_stays_out_of_errors() {
    let rig = Rig::start("").await;
    let cached = frame(
        json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 900}}}),
    );
    let answer = vec![delta(json!({"content": "hi"})), cached, Piece::Data("[DONE]".into())];
    rig.model.queue([vec![Piece::Refuse(429, "1")], answer]);
    let (run, events) = rig.run("go", &["openai"]).await;

    let retry = of_type(&events, "retry")[0];
    assert_eq!(
        (&retry["delayMs"], &retry["reason"]),
        (&json!(1000), &json!("openai: HTTP 429: refused Bearer [redacted]"))
    );
    assert!(run.updated_at_ms - run.created_at_ms >= 1000);
    assert_eq!((run.usage.input_tokens, run.usage.billed_micros), (1000, 100 + 90 + 3));
    let (headers, body) = rig.model.last();
    assert_eq!(
        (headers["x-team"].as_bytes(), &body["temperature"], &body["max_tokens"]),
        (&b"a"[..], &json!(0), &json!(1000))
    );
}
