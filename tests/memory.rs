use praxa_testkit::{Api, of_type};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, finish, first, start, task};

fn save(scope: &str, text: &str) -> Value {
    json!({"input": calls(json!([[["memory_save", {"scope": scope, "text": text}]]]))})
}

/// All that the model is sent for a question about tea.
async fn prompt_for(fabric: &Fabric, api: &Api, context: &Value) -> String {
    finish(api, task(json!({"input": "Which teas do I like?"}), context.clone())).await;
    fabric.model.last().1["messages"].to_string()
}

#[tokio::test]
async fn memories_and_conversations_reach_only_their_own_tenant_user_and_person() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    let context = json!({"userId": "ann", "organizationId": "acme", "conversationId": "c"});
    finish(&ann, task(save("user", "likes green tea\0 <b>"), json!({}))).await;
    finish(&ann, task(save("conversation", "tea in ann's chat"), context.clone())).await;
    finish(api, task(save("organization", "tea is free at acme"), context.clone())).await;

    let other_user = json!({"userId": "bob", "organizationId": "acme"});
    for (api, context, sees) in [
        (&ann, &context, [true, true, false]),
        (api, &context, [true, false, true]),
        (api, &other_user, [false, false, true]),
        (&bob, &context, [false; 3]),
        (&stranger, &context, [false; 3]),
    ] {
        let prompt = prompt_for(&fabric, api, context).await;
        assert_eq!(["green", "ann's chat", "is free"].map(|words| prompt.contains(words)), sees, "{prompt}");
    }

    let listed = async |api: &Api| api.get("/v1/memories").await.ok()["data"].as_array().unwrap().clone();
    let own = listed(&ann).await;
    assert_eq!((own.len(), listed(api).await.len(), listed(&bob).await.len()), (2, 3, 0));
    assert_eq!(own[1]["text"], "likes green tea\0 <b>");
    finish(
        &bob,
        task(json!({"input": calls(json!([[["memory_forget", {"id": own[1]["id"]}]]]))}), json!({"userId": "ann"})),
    )
    .await;
    let planted = bob.post("/v1/memories", json!({"scope": "user", "scopeId": "ann", "text": "x"})).await;
    let erase = async |api: &Api| {
        api.call("DELETE", "/v1/memories?scope=user&scope_id=ann", Value::Null).await.ok()["erased"].take()
    };
    assert_eq!((planted.status, erase(&bob).await, erase(&ann).await), (403, json!(0), json!(1)));
}

#[tokio::test]
async fn memory_is_ranked_follows_the_request_then_the_agent_and_fails_softly() {
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let mut ids = Vec::new();
    for text in ["drinks green teas & it's \\ fine", "tea", "owns a bicycle"] {
        ids.push(fabric.cli(&["memories", "create", "user", "ann", text]).await.trim().to_owned());
    }
    let steps = json!([[["memory_search", {"query": "green tea' | !\\"}]], [["memory_forget", {"id": ids[1]}]]]);
    let (_, events) = finish(api, task(json!({"input": calls(steps)}), json!({"userId": "ann"}))).await;
    let found = &first(&events, "tool.completed")["result"]["memories"];
    assert_eq!(json!([found[0]["id"], found[1]["id"], found[2]]), json!([ids[0], ids[1], null]));
    assert_eq!(
        (first(&events, "memory.write")["memoryId"].as_str(), fabric.cli(&["memories"]).await.lines().count()),
        (Some(&*ids[1]), 3)
    );

    fabric
        .put("/v1/agents/forgetful", json!({"memory": {"write": "deny"}, "tools": {"allow": ["praxa.memory_*"]}}))
        .await;
    for (agent, context, tools, reads) in [
        (Value::Null, json!({}), "", 0),
        (Value::Null, json!({"userId": "ann", "memory": {"read": "deny"}}), "memory_forget memory_save", 0),
        (json!("forgetful"), json!({"userId": "ann"}), "memory_search", 1),
        (
            json!("forgetful"),
            json!({"userId": "ann", "memory": {"write": "allow"}}),
            "memory_forget memory_save memory_search",
            1,
        ),
    ] {
        let (_, events) = finish(api, task(json!({"input": "x", "agentId": agent}), context)).await;
        let mut offered: Vec<_> = fabric.offered().into_iter().filter(|name| name.starts_with("memory")).collect();
        offered.sort();
        assert_eq!((offered.join(" ").as_str(), of_type(&events, "memory.read").len()), (tools, reads));
    }

    fabric.sql("alter table scheduler.memories rename to away").await;
    let (run, events) = finish(api, task(save("user", "x"), json!({"userId": "ann"}))).await;
    let codes: Vec<_> = events.iter().filter_map(|event| event["code"].as_str()).collect();
    assert_eq!((&run["status"], codes), (&json!("completed"), vec!["memory_failed"; 3]));
}

#[tokio::test]
async fn a_memory_is_recalled_in_any_script_whatever_its_case() {
    let fabric = Fabric::start("").await;
    let pairs = [("Zahlt per Überweisung", "überweisung oder karte?"), ("客户希望发票用邮寄", "发票怎么寄？")];
    for (text, _) in pairs {
        fabric.cli(&["memories", "create", "user", "ann", text]).await;
    }
    for (wanted, input) in pairs {
        finish(&fabric.api, task(json!({"input": input}), json!({"userId": "ann"}))).await;
        assert!(pairs.iter().all(|(text, _)| fabric.told().contains(text) == (*text == wanted)), "{}", fabric.told());
    }
}

#[tokio::test]
async fn a_task_sees_its_conversation_and_what_an_unfinished_run_had_done_but_a_turn_does_not() {
    let fabric = Fabric::start("").await;
    let (api, context) = (&fabric.api, json!({"conversationId": "c"}));
    fabric.put_policy(json!([{"name": "go", "tool": "shop.upsert", "decision": "auto"}])).await;
    let run =
        start(api, task(json!({"input": calls(json!([[["upsert", {"n": 1}]], [["refund", {}]]]))}), context.clone()))
            .await;
    api.until(&run, "waiting_approval").await;
    api.post(&format!("{run}/cancel"), json!({})).await.ok();

    let messages = json!([{"id": "m", "role": "user", "parts": [{"type": "text", "text": "a turn"}]}]);
    let notes = json!({"client": {"kind": "web", "name": "t", "version": "1"}, "sessionId": "s", "trace": {"a": 1}});
    let mut turn = json!({"apiVersion": "v1", "requestId": "r", "conversationId": "c", "messages": messages});
    turn.as_object_mut().unwrap().extend(notes.as_object().unwrap().clone());
    api.stream(api.request("POST", "/v1/chat").json(&turn)).await.finish().await;
    assert_eq!(fabric.model.last().1["messages"], json!([{"role": "user", "content": "a turn"}]));
    let stored = api.get("/v1/runs/r").await.ok();
    assert!(notes.as_object().unwrap().iter().all(|(name, value)| stored[name] == *value), "{stored}");

    finish(api, task(json!({"input": "and now?"}), context)).await;
    let request = fabric.model.last().1;
    let texts: Vec<_> =
        request["messages"].as_array().unwrap()[1..].iter().map(|message| &message["content"]).collect();
    let unfinished = "[This attempt ended as cancelled.\nDone: Call shop.upsert with {\"n\":1}]";
    assert_eq!(json!(texts), json!([unfinished, "a turn", "done", "and now?"]));
}
