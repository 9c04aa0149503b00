//! Collections, searched by words.

use std::fs;

use praxa_testkit::{Api, eventually};
use serde_json::{Value, json};

use crate::{
    documents::{calling, saying},
    fabric::{Fabric, calls, finish, first, output, task, upload},
};

/// Makes a collection with a file of each text, and returns their ids.
pub async fn collect(api: &Api, id: &str, texts: &[&str]) -> Vec<Value> {
    let mut ids = Vec::new();
    for (place, text) in texts.iter().enumerate() {
        ids.push(upload(api, &format!("{place}.md"), "", *text).await["id"].take());
    }
    api.call("PUT", &format!("/v1/collections/{id}"), json!({"fileIds": ids})).await.ok();
    ids
}

pub async fn ready(api: &Api, id: &str) -> Value {
    let path = format!("/v1/collections/{id}");
    eventually("the indexing", async || Some(api.get(&path).await.ok()).filter(|it| it["status"] == "ready")).await
}

/// The texts, best first.
pub async fn found(api: &Api, id: &str, query: &str) -> Vec<String> {
    let answer = api.post(&format!("/v1/collections/{id}/search"), json!({"query": query})).await.ok();
    answer["data"].as_array().unwrap().iter().map(|passage| passage["text"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_directory_becomes_a_collection_that_follows_it_and_is_searched_in_any_script() {
    let mut fabric = Fabric::start("").await;
    let (api, folder) = (fabric.api.clone(), fabric.path("docs"));
    fs::create_dir_all(folder.join("more")).unwrap();
    let texts = [
        ("überweisungen", "Zahlt per Überweisung"),
        ("发票怎么寄？", "客户希望发票用邮寄"),
        ("ДОСТАВКОЙ", "Доставка занимает два дня"),
        ("คืนเงินได้ไหม", "ลูกค้าขอคืนเงินภายในเจ็ดวัน"),
        ("cafe refunded", "The café's refunds ' | !\\ %"),
    ];
    for (place, (_, text)) in texts.iter().enumerate() {
        fs::write(folder.join(format!("more/{place}.txt")), text).unwrap();
    }
    fs::write(folder.join(".env"), "SECRET=refunds").unwrap();
    fs::write(folder.join("logo.bin"), [0, 159, 146, 150]).unwrap();
    let added = output(fabric.command(&["collections", "add", "help", "docs"])).await;
    assert!(
        added.status.success() && String::from_utf8_lossy(&added.stderr).contains("logo.bin is left out"),
        "{added:?}"
    );
    fabric.restart("scheduler").await;
    for (query, text) in texts {
        assert_eq!(found(&api, "help", query).await, [text]);
    }
    assert!(fabric.cli(&["collections", "search", "help", "доставки"]).await.starts_with("more/2.txt\n  Доставка"));

    fs::write(folder.join("more/0.txt"), "Zahlt per Karte").unwrap();
    fs::remove_file(folder.join("more/1.txt")).unwrap();
    let before = ready(&api, "help").await["files"].take();
    fabric.cli(&["collections", "add", "help", "docs", "--prune"]).await;
    let after = ready(&api, "help").await["files"].take();
    assert!(after[0]["fileId"] != before[0]["fileId"] && after[1] == before[2], "{before} {after}");
    assert_eq!(found(&api, "help", "zahlt 发票").await, ["Zahlt per Karte"]);

    fabric.cli(&["files", "delete", after[0]["fileId"].as_str().unwrap()]).await;
    assert!(found(&api, "help", "zahlt").await.is_empty() && fabric.tables_with("per Karte").await.is_empty());
    assert_eq!(fabric.tables_with("два дня").await.last().unwrap(), "scheduler.passages");
    fabric.cli(&["collections", "delete", "help"]).await;
    assert!(!fabric.tables_with("два дня").await.contains(&"scheduler.passages".to_owned()));
}

#[tokio::test]
async fn a_run_searches_only_the_collections_that_it_names_and_that_its_person_may_use() {
    let (fabric, [ann]) = Fabric::with_people(["ann"]).await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    let help = collect(api, "help", &["# Returns\n\nA kettle can be returned for 30 days."]).await;
    let wages = collect(api, "wages", &["The kettle maker earns 9 an hour."]).await;
    collect(&stranger, "help", &["Our kettle is blue."]).await;
    fabric.put("/v1/agents/clerk", json!({"collections": ["help"], "tools": {"allow": ["shop.lookup"]}})).await;
    tokio::join!(ready(api, "help"), ready(api, "wages"), ready(&stranger, "help"));
    assert_eq!(found(&stranger, "help", "kettles").await, ["Our kettle is blue."]);
    assert_eq!(stranger.call("PUT", "/v1/collections/ours", json!({"fileIds": help})).await.status, 400);

    let (by_agent, text) = (
        task(json!({"input": "Kettles?", "agentId": "clerk"}), json!({})),
        format!("/v1/files/{}/text", help[0].as_str().unwrap()),
    );
    let search = async |api: &Api| api.post("/v1/collections/help/search", json!({"query": "kettle"})).await;
    let refusal = ann.post("/v1/execute", by_agent.clone()).await;
    assert!(refusal.status == 400 && refusal.text.contains("help"), "{refusal:?}");
    assert_eq!((search(&ann).await.status, ann.get(&text).await.status), (404, 404));
    fabric
        .put("/v1/collections/help", json!({"fileIds": help, "openToPeople": true, "description": "How we sell"}))
        .await;
    assert_eq!(
        (ann.get("/v1/collections").await.ok()["data"].as_array().unwrap().len(), ann.get(&text).await.status),
        (1, 200)
    );

    let passage = search(&ann).await.ok()["data"][0].take();
    let (reading, answer) =
        (calling("read", json!({"id": wages[0]})), saying(&format!("30 days {}", passage["marker"].as_str().unwrap())));
    fabric.model.queue([calling("search", json!({"query": "kettle"})), reading, answer]);
    let (run, events) = finish(&ann, by_agent).await;
    assert_eq!((&run["result"]["citations"], &passage["heading"]), (&json!([passage]), &json!("Returns")));
    assert!(first(&events, "tool.failed").is_object() && !fabric.told().contains("earns"));
    assert!(fabric.told().contains("How we sell"));

    let input = calls(json!([[["search", {"query": "kettle"}]]])).to_string();
    fabric.cli(&["run", "--collection", "wages", &input]).await;
    assert!(fabric.told().contains("earns") && !fabric.told().contains("30 days"));
    let misspelt = api.post("/v1/execute", task(json!({"input": "x", "collections": ["halp"]}), json!({}))).await;
    assert!(misspelt.status == 400 && misspelt.text.contains("halp"), "{misspelt:?}");
}
