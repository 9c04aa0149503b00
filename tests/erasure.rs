//! Erasing a user, and the copies of a run in its conversation.

use praxa_testkit::{Api, eventually};
use serde_json::{Value, json};

use crate::{
    archive::verify,
    collections::collect,
    connections::Notes,
    fabric::{EGRESS, Fabric, calls, finish, id_of, start, task, upload},
};

async fn ask(api: &Api, input: &str, context: Value) -> String {
    finish(api, task(json!({"input": input}), context)).await.0["links"]["self"].as_str().unwrap().to_owned()
}

async fn is_erased(api: &Api, run: &str) -> bool {
    api.get(run).await.ok()["result"]["text"] != "done"
}

#[tokio::test]
async fn erasing_a_user_leaves_nothing_of_theirs_and_all_of_everyone_elses() {
    const SECRET: &str = "only-anns";
    let (fabric, [ann]) = Fabric::with_people_and(EGRESS, ["ann"]).await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    let notes = Notes::start().await;
    fabric.put("/v1/tool-servers/notes", json!({"url": notes.url(), "auth": "user"})).await;
    notes.connect(&ann, "notes", "ann").await;
    let own = upload(&ann, "own.html", "", format!("<html><p>{SECRET}")).await["id"].take();
    let (shared, collected) =
        (upload(api, "a.txt", "", "shared").await["id"].take(), collect(api, "help", &["kept"]).await.remove(0));
    // Each is sent twice, as after a lost reply.
    let memory = json!({"scope": "user", "scopeId": "ann", "text": SECRET});
    for (path, body) in [("/v1/files", json!(SECRET)), ("/v1/memories", memory)] {
        let send = async || ann.send(ann.request("POST", path).header("idempotency-key", "k").json(&body)).await.ok();
        assert_eq!(send().await, send().await);
    }
    let second = upload(api, "second.txt", "", SECRET).await["id"].take();
    let mut erased = vec![ask(&ann, SECRET, json!({"fileIds": [own]})).await];
    ask(api, "hi", json!({"userId": "ann", "conversationId": "shared", "fileIds": [second]})).await;
    ask(api, "hi", json!({"userId": "bob", "conversationId": "shared"})).await;
    erased.push(ask(api, SECRET, json!({"userId": "ann", "fileIds": [shared, collected]})).await);
    let fork = api.post(&format!("{}/fork", erased[1]), json!({"step": 1})).await.ok();
    erased.push(fork["links"]["self"].as_str().unwrap().to_owned());
    api.events(&erased[2]).await;
    let saves = ["user", "conversation"].map(|scope| json!(["memory_save", {"scope": scope, "text": SECRET}]));
    let steps = calls(json!([saves, [["refund", {"note": SECRET}]]]));
    let parked = start(api, task(json!({"input": steps}), json!({"userId": "ann", "conversationId": "c"}))).await;
    api.until(&parked, "waiting_approval").await;
    let spared = [
        (api, ask(api, "hi", json!({"userId": "bob", "fileIds": [shared]})).await),
        (&stranger, ask(&stranger, "hi", json!({"userId": "ann"})).await),
    ];
    api.post("/v1/memories", json!({"scope": "user", "scopeId": "bob", "text": "Likes tea"})).await.ok();
    assert!(fabric.tables_with(SECRET).await.contains(&"scheduler.memories".to_owned()));

    let counts =
        async || serde_json::from_str::<Value>(&fabric.cli(&["--json", "users", "erase", "ann"]).await).unwrap();
    assert_eq!(counts().await, json!({"runs": 6, "memories": 3, "connections": 1, "files": 3}));
    assert_eq!(counts().await, json!({"runs": 0, "memories": 0, "connections": 0, "files": 0}));
    assert_eq!(fabric.tables_with(SECRET).await, [""; 0]);
    assert!(api.get(&parked).await.ok()["status"] == "cancelled" && fabric.tools.runs_of("refund").is_empty());
    for run in erased {
        assert!(is_erased(api, &run).await);
        assert!(verify(&fabric, &run).await.contains("whose content is erased"));
    }
    for (api, run) in spared {
        assert!(!is_erased(api, &run).await);
    }
    for (file, status) in [(own, 404), (shared, 200), (collected, 200)] {
        assert_eq!(api.get(&format!("/v1/files/{}/text", file.as_str().unwrap())).await.status, status);
    }
    assert_eq!(api.get("/v1/memories").await.ok()["data"][0]["text"], "Likes tea");
}

#[tokio::test]
async fn erasing_a_run_reaches_the_later_runs_that_were_sent_its_words() {
    const SECRET: &str = "said-once";
    let fabric = Fabric::start("").await;
    let (api, chat) = (&fabric.api, json!({"conversationId": "c"}));
    let mut runs = Vec::new();
    for (input, context) in
        [("before", &chat), (SECRET, &chat), ("after", &chat), ("apart", &json!({"conversationId": "d"}))]
    {
        runs.push(ask(api, input, context.clone()).await);
    }
    fabric.model.queue([crate::documents::calling("refund", json!({}))]);
    let open = start(api, task(json!({"input": "last"}), chat.clone())).await;
    api.until(&open, "waiting_approval").await;
    assert!(fabric.told().contains(SECRET));

    let refusal = api.call("DELETE", &format!("{}/content", runs[1]), Value::Null).await;
    assert!(refusal.status == 409 && refusal.text.contains(id_of(&open)), "{refusal:?}");
    for (run, expected) in runs.iter().zip([false, true, true, false]) {
        assert_eq!(is_erased(api, run).await, expected);
    }
    fabric.decide_pending("approved").await;
    api.until(&open, "completed").await;
    eventually("the open run's erasure", async || is_erased(api, &open).await.then_some(())).await;
    ask(api, "again", chat).await;
    assert!(fabric.told().contains("before") && !fabric.told().contains(SECRET));
    eventually("no copy", async || fabric.tables_with(SECRET).await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn erasing_a_response_reaches_the_one_that_follows_it_under_another_conversation() {
    const SECRET: &str = "said-once";
    let fabric = Fabric::start("").await;
    let api = &fabric.api;
    let first = api.post("/v1/responses", json!({"model": "main", "input": SECRET})).await;
    let run = format!("/v1/runs/{}", first.headers["x-praxa-run-id"].to_str().unwrap());
    let next = json!({"model": "main", "input": "and?", "previous_response_id": first.ok()["id"]});
    let request = api.request("POST", "/v1/responses").header("x-praxa-context", r#"{"conversationId": "other"}"#);
    let next = api.send(request.json(&next)).await;
    let copy = format!("/v1/runs/{}", next.headers["x-praxa-run-id"].to_str().unwrap());
    assert!(fabric.told().contains(SECRET) && !is_erased(api, &copy).await);
    fabric.cli(&["runs", "erase", id_of(&run)]).await;
    assert!(is_erased(api, &copy).await);
}
