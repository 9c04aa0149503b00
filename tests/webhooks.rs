use std::{collections::HashSet, process::Stdio};

use praxa_testkit::{
    eventually, installed,
    receiver::{HANG, Receiver},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::fabric::{EGRESS, Fabric, ROOT, calls, id_of};

#[tokio::test]
async fn kill_9_in_the_middle_of_a_thousand_deliveries_loses_none() {
    let (mut fabric, receiver) =
        (Fabric::start(&format!("{EGRESS}[webhooks]\ntimeout_seconds = 3")).await, Receiver::start(200).await);
    let api = fabric.api.clone();
    let endpoint = api.post("/v1/webhooks", json!({"url": receiver.url})).await;
    assert_eq!(endpoint.status, 201);
    let unknown = api
        .post(
            "/v1/execute",
            json!({"mode": "task", "task": {"input": "x"}, "delivery": {"webhookIds": [endpoint.body["id"], "wh_0"]}}),
        )
        .await;
    assert_eq!(unknown.body["fieldErrors"][0]["path"], "delivery.webhookIds.1");

    let (mut expected, task) = (HashSet::new(), calls(json!([vec![json!(["lookup", {}]); 55]])));
    for round in 0..6 {
        if round == 3 {
            receiver.until_requests(300).await;
            receiver.answer(HANG);
        }
        let run = api.submit(task.clone(), json!({})).await;
        expected.extend(api.events(&run).await.into_iter().map(|event| json!([id_of(&run), event]).to_string()));
    }
    assert!(expected.len() >= 1000 && receiver.distinct() < 1000);
    fabric.restart("webhook-dispatcher").await;
    fabric.add_replica("webhook-dispatcher", &[]).await;
    receiver.answer(200);

    eventually("every delivery", async || (receiver.distinct() >= expected.len()).then_some(())).await;
    eventually("every record", async || {
        (api.get("/v1/webhook-deliveries?status=pending").await.body["data"] == json!([])).then_some(())
    })
    .await;
    let payloads = receiver.received().into_iter().map(|request| serde_json::from_str::<Value>(&request.body).unwrap());
    assert!(
        payloads.map(|payload| json!([payload["run_id"], payload["data"]]).to_string()).collect::<HashSet<_>>()
            == expected
    );
    assert!(receiver.received().len() > expected.len() && receiver.distinct() == expected.len());
    assert_eq!(api.get("/v1/webhook-deliveries?status=dead").await.ok()["data"], json!([]));
}

#[tokio::test]
async fn the_documented_receiver_takes_deliveries_and_what_listen_forwards() {
    let (fabric, port) = (Fabric::start(EGRESS).await, praxa_servers::free_port().unwrap().to_string());
    let created =
        fabric.cli(&["webhooks", "create", &format!("http://127.0.0.1:{port}/"), "--events", "response.final"]).await;
    let secret = created.split_whitespace().last().unwrap();
    let mut receiver = Command::new(installed("python/bin/python"));
    receiver.args([&format!("{ROOT}/examples/webhooks/receiver.py"), &port]).env("PRAXA_WEBHOOK_SECRET", secret);
    let mut receiver = receiver.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut listener = Command::from(fabric.command(&["webhooks", "listen", "--forward", &port, "--secret", secret]));
    let mut listener = listener.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut remarks = BufReader::new(listener.stderr.take().unwrap()).lines();
    assert!(remarks.next_line().await.unwrap().unwrap().starts_with("Listening"));
    eventually("the receiver", async || tokio::net::TcpStream::connect(format!("127.0.0.1:{port}")).await.ok()).await;

    let (stranger, _) = fabric.operator.new_tenant(1_000_000).await;
    stranger.events(&stranger.submit(json!("x"), json!({})).await).await;
    let run = fabric.api.submit(json!("x"), json!({})).await;
    let (mut printed, mut types) = (BufReader::new(receiver.stdout.take().unwrap()).lines(), Vec::new());
    while types.len() < 6 {
        let line = timeout(praxa_testkit::PATIENCE, printed.next_line()).await.unwrap().unwrap().unwrap();
        types.push(line.strip_prefix(id_of(&run)).expect("only this tenant's run").to_owned());
    }
    types.sort();
    assert_eq!(types.concat(), " model.started request.accepted response.final response.final text.delta usage");
    eventually("the record", async || fabric.cli(&["webhooks", "deliveries"]).await.contains("HTTP 204").then_some(()))
        .await;
}

#[tokio::test]
async fn event_types_is_read_as_events_and_a_misspelt_filter_is_refused() {
    let (fabric, receiver) = (Fabric::start(EGRESS).await, Receiver::start(200).await);
    let register = async |mut body: Value| {
        body["url"] = json!(receiver.url);
        fabric.api.post("/v1/webhooks", body).await
    };
    for filter in [
        json!({"eventTypes": ["usage"]}),
        json!({"event": "usage"}),
        json!({"events": ["usage"], "event_types": ["retry"]}),
    ] {
        assert_eq!(register(filter).await.refusal(), (400, "invalid_request"));
    }
    let draft = json!({"kind": "webhook", "id": "a", "body": {"url": receiver.url, "event_types": ["no.such"]}});
    assert_eq!(fabric.api.post("/v1/drafts/check", draft).await.refusal(), (400, "invalid_request"));
    assert_eq!(register(json!({"event_types": ["response.final"]})).await.ok()["events"], json!(["response.final"]));
    fabric.api.submit(json!("hi"), json!({})).await;
    assert!(receiver.until_requests(1).await[0].body.contains("response.final"));
    assert_eq!(fabric.api.get("/v1/webhook-deliveries").await.ok()["data"].as_array().unwrap().len(), 1);
}
