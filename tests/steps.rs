//! What a model was sent. The scheduler's own tests cover each wire format.

use praxa_contract::step::StepRequest;
use praxa_testkit::{Api, eventually, model};
use serde_json::{Value, json};
use sqlx::Row;

use crate::{
    documents::{calling, saying},
    fabric::{Fabric, calls, finish, id_of, start, task},
};

async fn sent(api: &Api, run: &str, step: u32) -> StepRequest {
    let answer = api.get(&format!("{run}/steps/{step}/request")).await;
    serde_json::from_str(&answer.text).expect(&answer.text)
}

#[tokio::test]
async fn a_request_is_rebuilt_to_the_byte_after_its_agent_memory_tools_and_settings_have_changed_until_it_is_erased() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    fabric.put("/v1/agents/clerk", json!({"description": "Private words."})).await;
    let agent = json!({"instructions": "Be kind.", "agents": ["clerk"], "functions": [{"name": "peek", "description": "Private words."}]});
    fabric.put("/v1/agents/lead", agent).await;
    let memory =
        api.post("/v1/memories", json!({"scope": "user", "scopeId": "ann", "text": "Prefers mail"})).await.ok();
    let file = api.post("/v1/files?name=a.txt", json!("A note.")).await.ok();
    let looks = calling("lookup", json!({}));
    let verdicts = saying(r#"{"verdicts": [{"met": true, "reason": "Yes."}]}"#);
    fabric.model.queue([vec![model::Piece::Refuse(500, "0")], looks, saying("Done."), verdicts]);
    let work = json!({"input": "Prefers what?", "agentId": "lead", "acceptance": ["It is kind."]});
    let (run, _) = finish(&api, task(work, json!({"userId": "ann", "fileIds": [file["id"]]}))).await;
    let (run, bodies) = (run["links"]["self"].as_str().unwrap(), fabric.model.bodies());

    fabric.put("/v1/agents/lead", json!({"instructions": "Be brief."})).await;
    api.call("DELETE", &format!("/v1/memories/{}", memory["id"].as_str().unwrap()), Value::Null).await.ok();
    let config = fabric.backing.directory.path().join("praxa.toml");
    let changed = std::fs::read_to_string(&config)
        .unwrap()
        .replace("tools.shop", "tools.store")
        .replace("api_key_env", "extra_body.seed = 1\napi_key_env");
    std::fs::write(config, changed).unwrap();
    fabric.restart("scheduler").await;

    let steps = api.get(&format!("{run}/steps")).await.ok()["data"].take();
    let listed = steps
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["step"], it["status"], it["billableAmountMicros"], it["calls"], it["judges"]]));
    let expected = json!([
        [1, "failed", 0, [], null],
        [2, "replied", 15, ["shop.lookup"], null],
        [3, "replied", 15, [], null],
        [4, "replied", 15, [], true]
    ]);
    assert_eq!(Value::from_iter(listed), expected);
    for (step, body) in (1..).zip(&bodies) {
        let sent = sent(&api, run, step).await;
        assert_eq!((sent.request.get(), sent.exact), (body.as_str(), true), "{step}");
    }
    let shown = fabric.cli(&["runs", "show", id_of(run), "--step", "3"]).await;
    assert!(
        ["exactly as it was sent", "  Be kind.", "Prefers mail", "A note.", "call:\n  lookup {}"]
            .iter()
            .all(|part| shown.contains(part)),
        "{shown}"
    );
    assert!(fabric.cli(&["runs", "steps", id_of(run)]).await.contains("replied as judge"));
    for step in ["0", "5", "x"] {
        assert_eq!(api.get(&format!("{run}/steps/{step}/request")).await.status, 404);
    }

    let settings = fabric.sql("select setting from scheduler.request_settings").await;
    assert!(
        settings.len() == 2
            && settings.iter().all(|row| !row.get::<String, _>(0).contains("Private"))
            && bodies[1].matches("Private").count() == 2
    );
    api.call("DELETE", &format!("/v1/files/{}", file["id"].as_str().unwrap()), Value::Null).await.ok();
    assert!(sent(&api, run, 3).await.reason.unwrap().contains("has been deleted"));
    api.call("DELETE", &format!("{run}/content"), Value::Null).await.ok();
    assert_eq!(
        (
            api.get(&format!("{run}/steps/3/request")).await.status,
            api.get(&format!("{run}/steps")).await.ok()["data"].take()
        ),
        (410, steps)
    );
}

#[tokio::test]
async fn a_call_that_is_under_way_is_shown_and_not_called_exact() {
    let fabric = Fabric::start("").await;
    let mut script = calls(json!([[["lookup", {}]]]));
    script["hold"] = true.into();
    let run = start(&fabric.api, task(json!({"input": script}), json!({}))).await;
    eventually("the second step", async || (fabric.model.bodies().len() == 2).then_some(())).await;
    let open = sent(&fabric.api, &run, 2).await;
    assert_eq!((open.request.get(), open.exact), (fabric.model.bodies()[1].as_str(), false));
}
