use futures::{StreamExt, stream};
use praxa_run::{Input, Progress};
use praxa_testkit::{runs, text_of};
use serde_json::json;

use crate::{
    MODEL, Rig,
    connections::{head, send, until_closed},
};

fn text(text: String) -> Input {
    Input::ModelStreamed(Progress { text, ..Progress::default() })
}

#[tokio::test]
async fn a_stream_resumed_from_any_cursor_on_another_gateway_equals_the_original() {
    let rig = Rig::start(MODEL).await;
    let other = rig.another_gateway(MODEL).await;
    let run = rig.api.submit(json!("go"), json!({})).await;
    let live = rig.api.follow(&run, 0).await;
    rig.decide(&run, &runs::start_model()).await;
    let writing = async {
        for commit in 0..10 {
            rig.decide(&run, &(0..100).map(|n| text(format!("{commit}.{n} "))).collect::<Vec<_>>()).await;
        }
        rig.decide(&run, &[runs::reply(1, Vec::new())]).await;
    };
    // This client drops its connection after every event, while the run is being written.
    let hopping = async {
        let mut events: Vec<serde_json::Value> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != "response.final") {
            let cursor = events.last().map_or(0, |event| event["sequence"].as_u64().unwrap());
            events.extend(
                [&other, &rig.api][events.len() % 2]
                    .follow(&run, cursor)
                    .await
                    .frame()
                    .await
                    .filter(|event| !event.is_null()),
            );
        }
        events
    };
    let ((), original, hopped) = tokio::join!(writing, live.finish(), hopping);
    assert_eq!((original.len(), &hopped), (1004, &original));

    rig.context.shutdown.cancel();
    let restarted = rig.another_gateway(MODEL).await;
    let last = original[1003]["sequence"].as_u64().unwrap();
    let resume = async |cursor: u64| {
        let rest: Vec<_> = original.iter().filter(|event| event["sequence"].as_u64() > Some(cursor)).cloned().collect();
        assert_eq!(restarted.follow(&run, cursor).await.finish().await, rest, "after {cursor}");
    };
    stream::iter((0..6).chain(100..106).chain(last - 5..last + 2)).for_each_concurrent(4, resume).await;
    let malformed = restarted.request("GET", &format!("{run}/events")).header("last-event-id", "-1");
    assert_eq!(restarted.send(malformed).await.refusal(), (400, "invalid_request"));
}

#[tokio::test]
async fn an_idle_stream_has_heartbeats_and_tells_proxies_to_leave_it_alone() {
    let rig = Rig::start(&format!("{MODEL}[streaming]\nheartbeat_seconds = 0.05")).await;
    let run = rig.api.submit(json!("go"), json!({})).await;
    let mut stream =
        rig.api.stream(rig.api.request("GET", &format!("{run}/events")).header("accept-encoding", "gzip")).await;
    assert_eq!(
        [&stream.headers["x-accel-buffering"], &stream.headers["cache-control"]],
        ["no", "no-cache, no-transform"]
    );
    assert!(!stream.headers.contains_key("content-encoding"));
    while stream.heartbeats < 3 {
        stream.frame().await.unwrap();
    }
    let long = "é\u{2028}".repeat(60_000);
    rig.decide(&run, &[&runs::start_model()[..], &[text(long.clone()), runs::reply(1, Vec::new())]].concat()).await;
    let events = stream.finish().await;
    assert_eq!((&events[1]["sequence"], text_of(&events) == long), (&json!(3), true));
}

#[tokio::test]
async fn a_client_that_stops_reading_is_let_go_and_can_resume() {
    let rig = Rig::start(&format!("{MODEL}[streaming]\nstall_timeout_seconds = 0.2")).await;
    let run = rig.api.submit(json!("go"), json!({})).await;
    rig.decide(&run, &runs::start_model()).await;
    let stalled = send(&rig.api, &head(&rig.api, &format!("GET {run}/events"), 0)).await;
    let http2 = reqwest::Client::builder().http2_prior_knowledge().build().unwrap();
    let http2 = http2.get(format!("{}{run}/events", rig.api.url)).bearer_auth(&rig.api.token).send().await.unwrap();
    let key = praxa_run::RunKey::new(&rig.tenant, run.rsplit('/').next().unwrap().parse().unwrap());
    let mut history = rig.log.load(&key).await.unwrap();
    // Each character takes six bytes in JSON, so this soon fills the socket's buffers.
    for _ in 0..60 {
        let mut draft = praxa_run::Draft::new(history.run().unwrap(), 0);
        draft.decide(text("\u{1}".repeat(60_000))).unwrap();
        rig.log.append(&mut history, draft.finish().unwrap()).await.unwrap();
    }
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert!(http2.bytes().await.is_err(), "the connection was left open");
    let received = until_closed(stalled).await;
    let (whole_frames, _) = received.rsplit_once("}\n\n").unwrap();
    let last = whole_frames.rsplit_once("id: ").unwrap().1.lines().next().unwrap().parse().unwrap();

    rig.decide(&run, &[runs::reply(1, Vec::new())]).await;
    let rest = rig.another_gateway(MODEL).await.follow(&run, last).await.finish().await;
    assert_eq!(whole_frames.matches("text.delta").count() * 60_000 + text_of(&rest).len(), 3_600_000);
    assert!(!text_of(&rest).is_empty());
}
