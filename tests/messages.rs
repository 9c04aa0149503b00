//! Questions, their answers, and steering.

use std::{process::Command, time::Duration};

use futures::{StreamExt, stream};
use praxa_testkit::{Api, Reply, eventually, installed, model, of_type};
use serde_json::{Value, json};

use crate::{
    deciding::{amend, decide},
    fabric::{Fabric, ROOT, SERVICES, calls, id_of, settled, start},
    long_calls::serve,
};

async fn say(api: &Api, run: &str, message: Value) -> Reply {
    api.post(&format!("{run}/messages"), message).await
}

pub async fn start_asking(api: &Api, steps: Value) -> String {
    start(api, json!({"mode": "task", "task": {"input": calls(steps), "questions": true}})).await
}

async fn question(api: &Api, run: &str) -> Value {
    api.until(run, "waiting_input").await["pendingQuestions"][0].take()
}

#[tokio::test]
async fn a_message_withdraws_a_waiting_call_and_never_one_that_also_runs() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let run = api.submit(calls(json!([[["refund", {"order": 7}]], [["refund", {"order": 9}]]])), json!({})).await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    for _ in 0..2 {
        fabric.cli(&["runs", "say", id_of(&run), "Make it order 9", "--idempotency-key", "once"]).await;
    }
    assert_eq!(say(api, &run, json!({"text": "Other", "idempotencyKey": "once"})).await.status, 409);
    assert_eq!(api.decide(&run, &approval, "approved").await.refusal(), (409, "conflict"));
    api.decide(&run, &api.until(&run, "waiting_approval").await["pendingApproval"], "approved").await.ok();
    api.until(&run, "completed").await;
    assert_eq!(fabric.tools.runs_of("refund"), [json!({"order": 9})]);
    assert!(
        fabric.told().contains("withdrawn") && fabric.told().matches("Make it order 9").count() == 1,
        "{}",
        fabric.told()
    );
    assert_eq!(say(api, &run, json!({"text": "Late"})).await.status, 409);

    let fabric = &fabric;
    let race = async |number: u64| {
        let (run, approval) = fabric.park(json!({"race": number})).await;
        let after = |ms: u64| tokio::time::sleep(Duration::from_millis(ms));
        let approving = async {
            after(number % 2 * (number % 10)).await;
            api.decide(&run, &approval, "approved").await.status
        };
        let steering = async {
            after((1 - number % 2) * number).await;
            say(api, &run, json!({"text": "Make it order 9"})).await.status
        };
        let (approved, steered) = tokio::join!(approving, steering);
        api.until(&run, "completed").await;
        let status = api.get(&format!("{run}/calls")).await.ok()["data"][0]["status"].take();
        let times = fabric.tools.runs_of("refund").iter().filter(|given| given["race"] == number).count();
        let outcome = (status.as_str().unwrap(), times, approved, steered);
        assert!(matches!(outcome, ("withdrawn", 0, 200 | 409, 200) | ("completed", 1, 200, 200 | 409)), "{outcome:?}");
        times
    };
    let ran: usize = stream::iter(0..200).map(race).buffer_unordered(4).collect::<Vec<_>>().await.into_iter().sum();
    assert!((1..200).contains(&ran), "one side won every race: {ran}");
    settled(api).await;
}

#[tokio::test]
async fn a_message_withdraws_a_reply_and_awaits_a_write() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    fabric.model.queue([vec![model::delta(json!({"content": "Order 7 is"})), model::Piece::Hold]]);
    let run = api.submit(calls(json!([[["refund", {"then": "hold"}]]])), json!({})).await;
    let mut events = api.follow(&run, 0).await;
    events.until("text.delta").await;
    say(api, &run, json!({"text": "First."})).await.ok();
    events.until("retry").await;
    fabric.tools.until_runs("refund", 1).await;
    assert!(fabric.told().contains("First.") && !fabric.told().contains("Order 7"));
    eventually("the reply dropped", async || (fabric.model.open_streams() == 0).then_some(())).await;

    say(api, &run, json!({"text": "Second."})).await.ok();
    assert_eq!(fabric.model.requests().len(), 2);
    fabric.tools.release();
    assert_eq!(of_type(&events.finish().await, "tool.completed").len(), 1);
    assert!(fabric.told().ends_with("{\"then\":\"hold\"}\nSecond.\n"), "{}", fabric.told());
}

#[tokio::test]
async fn a_question_outlasts_every_process_and_all_that_people_wrote_can_be_erased() {
    let mut fabric = Fabric::start("").await;
    let ask = json!(["praxa.ask", {"question": "Which hush order?", "choices": ["hush 7", "hush 9"]}]);
    let run = start_asking(
        &fabric.api,
        json!([[ask], [["refund", {}]], [["refund", {"amount": 1}]], [["refund", {"amount": 2}]]]),
    )
    .await;
    let asked = question(&fabric.api, &run).await;
    assert_eq!((&asked["question"], &asked["choices"]), (&json!("Which hush order?"), &json!(["hush 7", "hush 9"])));
    SERVICES.into_iter().for_each(|service| fabric.kill(service));
    fabric.backing.nats.kill();
    fabric.backing.postgres.kill();
    fabric.backing.nats.restart().await.unwrap();
    fabric.backing.postgres.restart().await.unwrap();
    fabric.restart_all().await;

    let api = &fabric.api;
    assert_eq!(question(api, &run).await, asked);
    assert!(fabric.cli(&["runs", "show", id_of(&run)]).await.contains("Which hush order?"));
    assert_eq!(say(api, &run, json!({"text": "9", "toolCallId": "call00009"})).await.status, 409);
    let answer = json!({"text": "hush answer", "toolCallId": asked["toolCallId"], "idempotencyKey": "k"});
    for replayed in [false, true] {
        assert_eq!(say(api, &run, answer.clone()).await.ok()["replayed"], replayed);
    }
    assert_eq!(say(api, &run, json!({"text": "again", "toolCallId": asked["toolCallId"]})).await.status, 409);
    let approval = async || api.until(&run, "waiting_approval").await["pendingApproval"].take();
    decide(api, &approval().await, json!({"decision": "rejected", "reason": "hush reason"})).await.ok();
    approval().await;
    say(api, &run, json!({"text": "hush message"})).await.ok();
    decide(api, &approval().await, json!({"decision": "approved", "reason": "hush note", "arguments": {"to": "hush"}}))
        .await
        .ok();
    assert!(of_type(&api.events(&run).await, "warning").iter().any(|warning| warning["code"] == "waiting_input"));
    assert!(
        ["hush answer", "hush reason", "hush message", "hush note"].iter().all(|text| fabric.told().contains(text))
    );

    let receipt = fabric.cli(&["receipt", "get", id_of(&run)]).await;
    fabric.cli(&["runs", "erase", id_of(&run)]).await;
    let log = fabric.cli(&["runs", "log", id_of(&run)]).await;
    for route in ["", "/events", "/calls", "/receipt", "/log"] {
        assert!(!api.get(&format!("{run}{route}")).await.text.contains("hush"), "{route}");
    }
    let stored =
        fabric.log().await.read_after(&praxa_run::RunKey::new(&fabric.tenant, id_of(&run).parse().unwrap()), 0).await;
    assert!(stored.unwrap().commits().all(|commit| !format!("{commit:?}").contains("hush")));
    for (name, text) in
        [("jwks.json", fabric.cli(&["receipt", "jwks"]).await), ("receipt.json", receipt), ("log.jsonl", log)]
    {
        std::fs::write(fabric.backing.directory.path().join(name), text).unwrap();
    }
    fabric.cli(&["receipt", "verify", "receipt.json", "--jwks", "jwks.json", "--log", "log.jsonl"]).await;
}

#[tokio::test]
async fn only_a_run_that_opted_in_parks_and_the_model_hears_of_silence() {
    let fabric = Fabric::start("[limits]\nquestion_ttl_seconds = 0.5").await;
    let (api, steps) = (&fabric.api, json!([[["praxa.ask", {"question": "Which?"}]]]));
    let events = api.events(&api.submit(calls(steps.clone()), json!({})).await).await;
    assert!(of_type(&events, "warning").is_empty() && !fabric.offered().iter().any(|name| name.contains("ask")));
    api.until(&start_asking(api, steps).await, "completed").await;
    assert!(fabric.told().contains("Nobody answered") && fabric.offered().iter().any(|name| name.contains("ask")));
}

#[tokio::test]
async fn a_childs_question_and_approval_are_reached_through_its_parent() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    fabric.put("/v1/agents/clerk", json!({"questions": true})).await;
    fabric.put("/v1/agents/boss", json!({"agents": ["clerk"], "questions": true})).await;
    let task = calls(json!([[["praxa.ask", {"question": "Which?"}]], [["refund", {"amount": 7}]]])).to_string();
    let run = start(api, json!({"mode": "task", "task": {"input": calls(json!([[["delegate", {"agent": "clerk", "task": task}]]])), "agentId": "boss"}})).await;
    assert_eq!(question(api, &run).await["toolCallId"], "call00001.call00001");
    assert_eq!(say(api, &run, json!({"text": "7"})).await.ok()["toolCallId"], "call00001.call00001");
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    say(api, &run, json!({"text": "Make it order 9"})).await.ok();
    assert_eq!(
        [api.decide(&run, &approval, "approved").await.status, amend(api, &approval, json!(1)).await.status],
        [409; 2]
    );
    api.until(&run, "completed").await;
    assert!(fabric.tools.runs_of("refund").is_empty() && fabric.told().contains("Make it order 9"));
}

#[tokio::test]
async fn real_servers_ask_in_each_revision() {
    let (everything, python) = (installed("node_modules/.bin/mcp-server-everything"), installed("baton/bin/python"));
    let (url, _server) =
        serve(Command::new(&everything).arg("streamableHttp"), |command, port| command.env("PORT", port)).await;
    let servers = format!(
        "[tools.web]\nurl = '{url}'\n[tools.old]\ncommand = ['{everything}']\n[tools.new]\ncommand = ['{python}', '{ROOT}/tests/clients/asking_server.py']"
    );
    let mut fabric = Fabric::start(&servers).await;
    fabric.put_policy(json!([{"name": "all", "decision": "auto"}])).await;
    let api = fabric.api.clone();
    let call = async |tool: &str, arguments: Value, questions: bool| {
        let run =
            api.post("/v1/calls", json!({"tool": tool, "arguments": arguments, "questions": questions})).await.ok();
        run["links"]["self"].as_str().unwrap().to_owned()
    };
    let answered = async |run: &str, message: Value| {
        say(&api, run, message).await.ok();
        api.until(run, "completed").await["result"]["text"].as_str().unwrap().to_owned()
    };

    let run = call("old.trigger-elicitation-request", json!({}), true).await;
    assert_eq!(question(&api, &run).await["schema"]["required"], json!(["name"]));
    assert_eq!(say(&api, &run, json!({"text": "{}"})).await.status, 400);
    assert!(answered(&run, json!({"text": r#"{"name": "Zoë"}"#})).await.contains("Zoë"));
    let run = call("old.trigger-url-elicitation", json!({"url": "https://pay.example/7"}), true).await;
    assert_eq!(question(&api, &run).await["url"], "https://pay.example/7");
    assert!(answered(&run, json!({"decline": true})).await.contains("declined"));

    let mut runs = Vec::new();
    for url in ["https://pay.example/1", "https://pay.example/2"] {
        let run = call("web.trigger-url-elicitation", json!({"url": url}), true).await;
        assert_eq!(question(&api, &run).await["url"], url);
        runs.push(run);
    }
    assert!(answered(&runs[1], json!({"decline": true})).await.contains("declined"));
    assert!(answered(&runs[0], json!({"text": "done"})).await.contains("pay.example/1"));
    let run =
        call("web.trigger-url-elicitation", json!({"url": "https://pay.example/3", "errorPath": true}), true).await;
    assert_eq!(question(&api, &run).await["url"], "https://modelcontextprotocol.io/");
    say(&api, &run, json!({"text": "done"})).await.ok();
    assert_eq!(question(&api, &run).await["toolCallId"], "call00001-2");
    assert!(answered(&run, json!({"text": "done"})).await.contains("pay.example/3"));

    api.until(&call("new.ship", json!({}), false).await, "failed").await;
    let run = call("new.ship", json!({}), true).await;
    assert_eq!(question(&api, &run).await["question"], "To which city?");
    fabric.restart("scheduler").await;
    assert_eq!(answered(&run, json!({"text": "Oslo"})).await, "Parcel 7 goes to Oslo.");
}
