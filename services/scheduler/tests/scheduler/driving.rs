use praxa_journal::{History, now_ms, queue::Offers};
use praxa_run::{
    Input, Phase,
    events::{NameList, Outcome, Status, ToolFilter},
};
use praxa_testkit::{
    eventually,
    model::{Piece, delta, ending},
    of_type, runs,
    tools::Tools,
    types_of,
};
use serde_json::json;

use crate::Rig;

#[tokio::test]
async fn model_tool_model_takes_six_appends_and_the_tool_knows_whom_it_serves() {
    let rig = Rig::start("").await;
    rig.run("warm up", &["openai"]).await;
    let (run, events) =
        rig.run(json!({"steps": [[["lookup", {"amount": 9_007_199_254_740_993_u64}]]]}), &["openai"]).await;
    let expected = "request.accepted model.started usage tool.proposed tool.started tool.completed model.started text.delta usage response.final";
    assert_eq!(types_of(&events).join(" "), expected);
    assert!(rig.log.read_after(&run.key, 0).await.unwrap().entries.len() <= 6);

    let call = rig.tools.state().calls[0].clone();
    assert_eq!(call["arguments"]["amount"], 9_007_199_254_740_993_u64);
    assert_eq!(call["_meta"]["praxa/idempotencyKey"], run.steps[0].calls[0].digest);
    assert_eq!([&call["_meta"]["praxa/subject"], &call["_meta"]["praxa/runId"]], ["alice", &run.key.run.to_string()]);
}

#[tokio::test]
async fn an_offered_run_starts_with_its_admission_even_when_that_must_be_checked_against_the_archive() {
    let rig = Rig::start("[storage]\nkeep_in_log_seconds = 0.01").await;
    let log = &rig.log;
    // The first finds no tools listed, and a busy machine lets an offer grow old.
    let events = eventually("an offer to be taken up", async || {
        let mut history = History::new(runs::new_key());
        let admission = history.chain.admit("request", runs::terms("go", &["openai"]), &[], now_ms() - 10).unwrap();
        Offers::new(log).admit(&mut history, admission).await.unwrap();
        let (_, events) = rig.ended(&history.chain.key).await;
        history.run().unwrap().model_call.is_some().then_some(events)
    })
    .await;
    assert_eq!(types_of(&events).join(" "), "request.accepted model.started text.delta usage response.final");
}

#[tokio::test]
async fn calls_of_one_reply_run_at_once_and_a_filter_hides_and_refuses_the_rest() {
    let rig = Rig::start("").await;
    let mut terms = runs::terms(
        &json!({"steps": [[["lookup", {"then": "hold"}], ["lookup", {"then": "hold"}], ["upsert", {}]]]}).to_string(),
        &["openai"],
    );
    terms.tools = Some(ToolFilter {
        allow: vec![NameList { names: vec!["shop.*".into()] }],
        deny: vec!["*.up*".into(), "shop.refund".into()],
    });
    let key = rig.admit(terms).await;
    rig.tools.until_runs("lookup", 2).await;
    rig.tools.release();

    assert_eq!(of_type(&rig.ended(&key).await.1, "tool.failed")[0]["code"], "authorization_failed");
    assert_eq!((rig.model.last().1["tools"].as_array().unwrap().len(), rig.tools.runs_of("upsert").len()), (1, 0));
}

#[tokio::test]
async fn odd_schemas_are_adapted_and_a_broken_tool_or_server_costs_only_a_warning() {
    let odd = Tools::start().await;
    let branch = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
    odd.state().tools = vec![
        json!({"name": "either", "inputSchema": {"anyOf": [branch("a"), branch("b")]}}),
        json!({"name": "typeless", "inputSchema": {}}),
        json!({"name": "remote", "inputSchema": {"$ref": format!("{}/schema", odd.url)}}),
        json!({"name": "broken", "inputSchema": 7}),
    ];
    let rig = Rig::start(&(odd.config("odd", "") + "[tools.gone]\ncommand = ['/no/such/program']")).await;
    let (run, events) = rig.run(json!({"steps": [[["either", {}], ["lookup", {}]]]}), &["openai"]).await;

    let warnings: Vec<_> =
        of_type(&events, "warning").into_iter().map(|warning| warning["code"].as_str().unwrap()).collect();
    assert_eq!(
        (run.status(), warnings),
        (Status::Completed, vec!["tool_server_unavailable", "tool_unusable", "tool_unusable"])
    );
    let tools = &rig.model.last().1["tools"];
    assert_eq!(
        tools[0]["function"]["parameters"],
        json!({"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}})
    );
    assert_eq!(tools[1]["function"]["parameters"], json!({"type": "object", "properties": {}}));
    assert_eq!((of_type(&events, "tool.failed").len(), odd.runs_of("either").len()), (1, 0));
}

#[tokio::test]
async fn ceilings_and_timeouts_stop_what_does_not_stop_itself() {
    let slow = Tools::start().await;
    let rig = Rig::start(&slow.config("slow", "timeout_seconds = 0.3")).await;
    let (looping, events) = rig.run(json!({"steps": [[["shop__lookup", {}]]], "forever": true}), &["openai"]).await;
    assert_eq!((looping.usage.model_calls, looping.finished.unwrap().outcome()), (10, Outcome::Partial));
    assert!(events.last().unwrap()["problem"]["detail"].as_str().unwrap().contains("ceiling of 10 steps"));

    let mut terms = runs::terms(&json!({"say": "so far", "hold": true}).to_string(), &["openai"]);
    terms.limits.as_mut().unwrap().max_duration_ms = 2000;
    let (stalled, events) = rig.ended(&rig.admit(terms).await).await;
    assert_eq!(
        (stalled.text().as_str(), &events.last().unwrap()["problem"]["code"]),
        ("so far", &json!("entitlement_failed"))
    );

    let (run, events) = rig.run(json!({"steps": [[["slow__lookup", {"then": "hold"}]]]}), &["openai"]).await;
    assert_eq!(
        (run.status(), &of_type(&events, "tool.failed")[0]["code"]),
        (Status::Completed, &json!("tool_timed_out"))
    );
}

#[tokio::test]
async fn a_run_beyond_a_limit_waits_as_queued_and_a_cancel_frees_its_place() {
    for (config, provider) in [("[limits]\nconcurrent_runs_per_tenant = 1", "openai"), ("", "deepseek")] {
        let rig = Rig::start(config).await;
        let log = &rig.log;
        rig.model.queue([ending(vec![delta(json!({"content": "busy"})), Piece::Hold], "stop", 1)]);
        let first = rig.admit(runs::terms("first", &[provider])).await;
        runs::until(log, &first, |run| run.text() == "busy").await;
        let second = rig.admit(runs::terms("second", &[provider])).await;
        tokio::time::sleep(std::time::Duration::from_millis(800)).await;
        assert_eq!(
            (log.load(&second).await.unwrap().run().unwrap().phase, rig.model.requests().len()),
            (Phase::Queued, 1)
        );

        runs::decide(log, &first, &[Input::Cancel { by: "alice".into(), reason: String::new() }]).await;
        assert_eq!(rig.ended(&second).await.0.status(), Status::Completed);
        eventually("the cancelled call to be closed", async || (rig.model.open_streams() == 0).then_some(())).await;
    }
}

#[tokio::test]
async fn a_run_whose_log_is_damaged_fails_alone() {
    let rig = Rig::start("").await;
    let key = rig.admit(runs::terms(&json!({"hold": true}).to_string(), &["openai"])).await;
    runs::until(&rig.log, &key, |run| run.text() == "done").await;
    rig.context.nats.publish(format!("runs.{}.{}", key.tenant, key.run), "not a commit".into()).await.unwrap();
    assert_eq!(rig.ended(&key).await.1.last().unwrap()["problem"]["code"], "internal_failed");
    assert_eq!(rig.run("next", &["openai"]).await.0.status(), Status::Completed);
}

#[tokio::test]
async fn a_long_run_stays_inside_the_window_with_each_call_beside_its_result() {
    let rig = Rig::start("").await;
    let look_up = |step: usize| {
        let arguments = json!({"step": step, "text": "word ".repeat(200)}).to_string();
        praxa_testkit::model::ending(
            vec![praxa_testkit::model::call(0, &format!("c{step}"), "lookup", &arguments)],
            "tool_calls",
            5,
        )
    };
    rig.model.queue((0..30).map(look_up));
    let mut terms = runs::terms("the task", &["openai"]);
    (terms.models[0].context_tokens, terms.limits.as_mut().unwrap().max_steps) = (4000, 50);
    let (_, events) = rig.ended(&rig.admit(terms).await).await;
    assert_eq!((of_type(&events, "warning").len(), of_type(&events, "response.final").len()), (1, 1));
    for request in rig.model.requests() {
        let messages = request["messages"].as_array().unwrap();
        assert!(request["messages"].to_string().len() < 4000 * 4 && messages[0]["content"] == "the task");
        assert!(messages[1..].chunks(2).all(|pair| pair[0]["tool_calls"][0]["id"] == pair[1]["tool_call_id"]));
    }
    let last = rig.messages().to_string();
    assert!(last.contains("c29") && last.contains("[truncated") && !last.contains("\"c0\""));

    // With no window configured, the provider's complaint is what shortens it.
    let complaint = praxa_testkit::model::frame(
        json!({"error": {"type": "invalid_request_error", "message": "prompt is too long"}}),
    );
    rig.model.queue((0..4).map(look_up).chain([vec![complaint]]));
    let (_, events) = rig.run("the task", &["openai"]).await;
    let sizes: Vec<_> =
        rig.model.requests().iter().rev().take(2).map(|request| request["messages"].to_string().len()).collect();
    assert!(of_type(&events, "response.final").len() == 1 && sizes[0] < sizes[1] * 2 / 3, "{sizes:?}");
}

#[tokio::test]
async fn a_reply_that_ignores_its_output_limit_is_cut_near_it_and_the_run_ends() {
    let rig = Rig::start("").await;
    let arguments =
        |text| json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "lookup", "arguments": text}}]});
    for piece in [
        json!({"content": "word ".repeat(100)}),
        json!({"content": "é".repeat(500)}),
        json!({"reasoning_content": "x".repeat(500)}),
        arguments("x".repeat(500)),
    ] {
        let endless = || [vec![delta(piece.clone()); 2000], vec![Piece::Hold]].concat();
        rig.model.queue([endless()]);
        let (run, _) = rig.run("go", &["openai"]).await;
        let stored: usize =
            rig.log.read_after(&run.key, 0).await.unwrap().entries.iter().map(|entry| entry.sealed.content.len()).sum();
        // The limit is 1,000 tokens.
        assert!(stored < 40_000 && run.text().split_whitespace().count() < 1300, "{stored} bytes of {piece}");
        eventually("the call to be closed", async || (rig.model.open_streams() == 0).then_some(())).await;
    }
}
