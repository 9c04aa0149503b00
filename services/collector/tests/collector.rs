//! The collector alone, fed straight from its stream.

use praxa_baton::{Envelope, buffer::Buffer};
use praxa_proto::api::{
    Caller, FilteredListRequest, ItemRequest, ListRequest, PutRequest, collector_service_client::CollectorServiceClient,
};
use praxa_service::{
    Context,
    grpc::{Peer, document},
};
use praxa_testkit::{Backing, TENANT, eventually};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

struct Rig {
    context: Context,
    client: CollectorServiceClient<Peer>,
}

impl Rig {
    async fn start(backing: &Backing, config: &str) -> Self {
        let (context, url) = backing.run(praxa_collector::SCHEMA, praxa_collector::run, config).await;
        Self { context, client: CollectorServiceClient::new(backing.peer(&url)) }
    }

    async fn send(&self, tenant: &str, events: &[Value]) {
        let events: Vec<_> = events.iter().map(|event| Envelope::accept(event.clone(), tenant).unwrap()).collect();
        Buffer::new(&self.context.nats.jetstream).add(tenant, &events).await.unwrap();
    }

    async fn derived(&self, tenant: &str) -> Value {
        let page = Some(ListRequest { caller: caller(tenant), limit: 200, cursor: String::new() });
        let list = |filter: Value| FilteredListRequest { page: page.clone(), filter: Some(document(filter)) };
        let put = |id: &str, body: Value| PutRequest {
            caller: caller(tenant),
            id: id.into(),
            document: Some(document(body)),
        };
        let mut client = self.client.clone();
        let answers = [
            ("sessions", client.list_sessions(list(json!({}))).await),
            ("signals", client.list_signals(list(json!([{}, {}]))).await),
            ("surfaces", client.list_surfaces(list(json!([{}, {}]))).await),
            ("figures", client.get_figures(put("", json!([{}, {"period": "hour"}]))).await),
            ("labels", client.get_figures(put("", json!([{}, {"group_by": "label"}]))).await),
            ("timeline", client.get_timeline(put("loop", json!({}))).await),
        ];
        let body = |json: String| serde_json::from_str::<Value>(&json).unwrap();
        answers
            .into_iter()
            .map(|(name, answer)| (name, answer.map_or(Value::Null, |found| body(found.into_inner().json))))
            .collect()
    }
}

fn caller(tenant: &str) -> Option<Caller> {
    Some(Caller {
        tenant_id: tenant.to_owned(),
        subject: "owner".to_owned(),
        sees_whole_tenant: true,
        ..Caller::default()
    })
}

fn traffic() -> Vec<Value> {
    let mut events = Vec::new();
    let mut add = |session: &str, event_type: &str, call: usize, payload: Value| {
        let number = events.len();
        events.push(json!({
            "event_id": format!("e{number}"), "event_type": event_type, "vendor_id": "shop", "session_id": session,
            "sequence_number": number, "captured_at": format!("2026-01-01T{:02}:{:02}:00Z", number / 30, number % 30),
            "consent_token": "yes", "call_id": format!("c{call}"), "agent_runtime": "Client", "payload": payload,
            "labels": if call.is_multiple_of(2) { json!(["even", "all"]) } else { json!(["all"]) },
            "principal": {"id": session, "source": "asserted", "form": "raw"},
        }));
    };
    for call in 1..=20 {
        add("steady", "tool_call_start", call, json!({"tool_name": "find", "params": {"id": call}}));
        add("steady", "tool_call_end", call, json!({"tool_name": "find", "duration_ms": call * 10}));
    }
    for (call, failure_kind) in [(1, json!("invalid_argument")), (2, json!("invalid_argument")), (3, Value::Null)] {
        add(
            "loop",
            "tool_call_start",
            call,
            json!({"tool_name": "pay", "params": {"try": call}, "call_intent": "Pay"}),
        );
        let error = json!({"tool_name": "pay", "error_type": "tool_error", "error_body": format!("no\0{call}"), "failure_kind": failure_kind});
        add("loop", "tool_call_error", call, error);
    }
    add("loop", "tool_call_start", 4, json!({"tool_name": "hang"}));
    add("loop", "annotation", 0, json!({"tool_name": "pay", "what_happened": "It never works"}));
    add("loop", "annotation", 0, json!({"intent": "Only a note"}));
    let tool =
        |name: &str, amount: &str| json!({"name": name, "inputSchema": {"properties": {"amount": {"type": amount}}}});
    for (hash, tools, intent_param) in [
        ("old", [tool("pay", "string"), tool("gone", "string")], json!({"name": "intent"})),
        ("new", [tool("pay", "number"), tool("find", "string")], json!({"names": ["user_goal"], "required_names": []})),
    ] {
        let snapshot =
            json!({"surface_hash": hash, "tools": tools, "seam_augmentations": {"intent_param": intent_param}});
        add("steady", "surface_snapshot", 0, snapshot);
    }
    events
}

fn columns(list: &Value, members: &[&str]) -> Value {
    let row = |item: &Value| members.iter().map(|member| item[member].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn what_is_derived_is_right_whatever_the_order_the_repeats_and_a_rebuild() {
    let backing = Backing::start().await;
    let (rig, mut events) = (Rig::start(&backing, "").await, traffic());
    rig.send(TENANT, &events).await;
    let derived = rig.derived(TENANT).await;
    let sessions = columns(&derived["sessions"]["data"], &["sessionId", "client", "events", "calls", "errors"]);
    assert_eq!(sessions, json!([["loop", "client", 9, 4, 3], ["steady", "client", 42, 20, 0]]));
    let figures = columns(&derived["figures"]["data"], &["name", "calls", "errorRate", "p50Ms", "p95Ms"]);
    assert_eq!(figures, json!([["find", 20, 0.0, 100, 190], ["pay", 3, 1.0, null, null]]));
    assert_eq!(columns(&derived["figures"]["data"][0]["series"], &["calls", "p50Ms"]), json!([[15, 80], [5, 180]]));
    assert_eq!(
        columns(&derived["labels"]["data"], &["group", "calls"]),
        json!([["all", 20], ["even", 10], ["all", 3], ["even", 1]])
    );
    assert_eq!(
        columns(&derived["signals"]["data"], &["kind", "name", "callId", "count", "failureKind", "message"]),
        json!([
            ["report", "pay", "c3", 1, null, "It never works"],
            ["unended_call", "hang", "c4", 1, null, null],
            ["error", "pay", "c3", 1, null, "no\u{fffd}3"],
            ["retry_loop", "pay", "c3", 3, null, null],
            ["error", "pay", "c2", 2, "invalid_argument", "no\u{fffd}2"],
        ])
    );
    assert_eq!(
        columns(&derived["timeline"]["steps"], &["status", "intent"]),
        json!([
            ["error", "Pay"],
            ["error", "Pay"],
            ["error", "Pay"],
            ["unended", null],
            ["ok", null],
            ["ok", "Only a note"]
        ])
    );
    let changes = json!({
        "since": "old", "addedTools": ["find"], "removedTools": ["gone"],
        "changedTools": {"pay": ["inputSchema.properties.amount"]}, "other": ["intent_param"],
    });
    assert_eq!(
        columns(&derived["surfaces"]["data"], &["intentParams", "requiredIntentParams", "changes"]),
        json!([[["user_goal"], [], changes], [["intent"], null, null]])
    );

    events.extend(traffic());
    for seed in 0..3 {
        let tenant = format!("ten_{seed}");
        events.shuffle(&mut StdRng::seed_from_u64(seed));
        for piece in events.chunks(7) {
            rig.send(&tenant, piece).await;
        }
        assert_eq!(rig.derived(&tenant).await, derived, "seed {seed}");
    }
    let database = praxa_collector::SCHEMA.pool(&backing.environment()).unwrap();
    sqlx::raw_sql("update events set name = 'spoilt', detail = null; delete from sessions")
        .execute(&database)
        .await
        .unwrap();
    praxa_collector::rebuild(&backing.environment()).await.unwrap();
    assert_eq!(rig.derived(TENANT).await, derived);
}

#[tokio::test]
async fn erasure_and_retention_leave_nothing_derived_behind() {
    let backing = Backing::start().await;
    let mut rig = Rig::start(&backing, "").await;
    rig.send(TENANT, &traffic()).await;
    rig.send("ten_other", &traffic()).await;
    let erased =
        rig.client.erase_principal(ItemRequest { caller: caller(TENANT), id: "loop".to_owned() }).await.unwrap();
    let (ours, theirs) = (rig.derived(TENANT).await, rig.derived("ten_other").await);
    assert_eq!((erased.into_inner().json.as_str(), &ours["signals"]["data"]), (r#"{"erased":9}"#, &json!([])));
    assert!(!ours.to_string().contains("loop") && theirs.to_string().contains("loop"));
    let stream = rig.context.nats.jetstream.get_stream("TELEMETRY").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 0);

    let rig = Rig::start(&backing, "[telemetry]\nretention_seconds = 0.1").await;
    let is_pruned = |derived: &Value| derived["figures"]["data"] == json!([]);
    eventually("pruning", async || Some(rig.derived("ten_other").await).filter(is_pruned)).await;
    let left = rig.derived("ten_other").await;
    assert_eq!(columns(&left["surfaces"]["data"], &["surfaceHash"]), json!([["new"]]));
    assert_eq!(columns(&left["sessions"]["data"], &["events"]), json!([[1]]));
}

/// Signals of one kind or of all, a few at a time.
async fn paged_signals(rig: &Rig, filter: &Value, kind: Value, limit: u32) -> Vec<Value> {
    let (mut signals, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = Some(ListRequest { caller: caller(TENANT), limit, cursor });
        let request = FilteredListRequest { page, filter: Some(document(json!([filter, {"kind": kind}]))) };
        let json = rig.client.clone().list_signals(request).await.unwrap().into_inner().json;
        let page: Value = serde_json::from_str(&json).unwrap();
        signals.extend(page["data"].as_array().unwrap().clone());
        let Some(next) = page["nextCursor"].as_str() else { return signals };
        cursor = next.to_owned();
    }
}

#[tokio::test]
async fn sums_and_reviews_change_no_answer_for_any_range_or_page() {
    let backing = Backing::start().await;
    let (rig, database) =
        (Rig::start(&backing, "").await, praxa_collector::SCHEMA.pool(&backing.environment()).unwrap());
    for day in 1..=4 {
        let on_day = json!(traffic()).to_string().replace("2026-01-01", &format!("2026-01-0{day}"));
        let on_day = on_day.replace(r#""event_id":""#, &format!(r#""event_id":"{day}"#));
        let on_day = on_day.replace(r#""session_id":""#, &format!(r#""session_id":"{day}"#));
        rig.send(TENANT, &serde_json::from_str::<Vec<Value>>(&on_day).unwrap()).await;
    }
    let figures = async |filter: &Value, period: &str| {
        let document = Some(document(json!([filter, {"period": period}])));
        let found =
            rig.client.clone().get_figures(PutRequest { caller: caller(TENANT), id: String::new(), document }).await;
        let page: Value = serde_json::from_str(&found.unwrap().into_inner().json).unwrap();
        columns(&page["data"], &["name", "calls", "errors", "p50Ms", "p95Ms"])
    };
    assert_eq!(figures(&json!({}), "month").await, json!([["find", 80, 0, 100, 190], ["pay", 12, 12, null, null]]));
    let document = Some(document(json!([{}, {"period": "budget"}])));
    let refused =
        rig.client.clone().get_figures(PutRequest { caller: caller(TENANT), id: String::new(), document }).await;
    assert_eq!(praxa_service::Failure::from(refused.unwrap_err()).0.status, 400);
    let suspects = "select count(*) from sessions where signal_at is not null or reviewed_events <> events";
    eventually("the reviews", async || {
        (sqlx::query_scalar(suspects).fetch_one(&database).await.ok() == Some(4_i64)).then_some(())
    })
    .await;

    // Each range has this many of the sessions with a loop, and of the errors that have a kind.
    for (filter, loops, errors) in [
        (json!({}), 4, 8),
        (json!({"from": "2026-01-02", "to": "2026-01-04"}), 2, 4),
        (json!({"from": "2026-01-01T01:12:00Z", "to": "2026-01-04T01:12:00Z"}), 2, 6),
        (json!({"from": "2026-01-02T00:05:00Z", "to": "2026-01-02T05:00:00Z"}), 1, 2),
        (json!({"session_id": "3loop"}), 1, 2),
    ] {
        // By the hour, no sums are used.
        assert_eq!(figures(&filter, "day").await, figures(&filter, "hour").await, "{filter}");
        let all = paged_signals(&rig, &filter, Value::Null, 200).await;
        let error = all.iter().find(|signal| signal["failureKind"] == "invalid_argument").unwrap();
        assert_eq!(paged_signals(&rig, &filter, Value::Null, 1).await, all, "{filter}");
        assert_eq!(
            (paged_signals(&rig, &filter, json!("retry_loop"), 1).await.len(), &error["count"]),
            (loops, &json!(errors)),
            "{filter}"
        );
    }
}

#[tokio::test]
async fn percentiles_are_exact_however_large_a_duration_or_a_count() {
    let backing = Backing::start().await;
    let rig = Rig::start(&backing, "").await;
    let days: [&[i64]; 4] = [&[0], &[255; 300], &[256, 70_000], &[5, 1 << 50]];
    let calls = (1..).zip(days).flat_map(|(day, durations)| durations.iter().map(move |duration| (day, duration)));
    let events = calls.enumerate().map(|(number, (day, duration))| {
        json!({
            "event_id": format!("e{number}"), "event_type": "tool_call_end", "vendor_id": "shop", "session_id": "one",
            "sequence_number": number, "captured_at": format!("2026-01-0{day}T12:00:00Z"), "consent_token": "yes",
            "call_id": format!("c{number}"), "payload": {"tool_name": "find", "duration_ms": duration},
        })
    });
    rig.send(TENANT, &Vec::from_iter(events)).await;

    let (derived, members) = (rig.derived(TENANT).await, ["calls", "p50Ms", "p95Ms"]);
    // The first is from the events, and the second from the days' sums.
    for figures in [&derived["figures"]["data"], &derived["labels"]["data"]] {
        assert_eq!(columns(figures, &members), json!([[305, 255, 255]]));
        let each_day = json!([[1, 0, 0], [300, 255, 255], [2, 256, 70_000], [2, 5, 1_i64 << 50]]);
        assert_eq!(columns(&figures[0]["series"], &members), each_day);
    }
}
