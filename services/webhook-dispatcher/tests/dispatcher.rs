//! The dispatcher alone, on real NATS and PostgreSQL. Tests play the other services by writing to the journal.

use std::time::Duration;

use praxa_proto::api::{webhook_service_client::WebhookServiceClient, *};
use praxa_run::{
    Input,
    events::{Admitted, NameList},
};
use praxa_service::{
    Context,
    grpc::{Peer, document},
};
use praxa_testkit::{
    Backing, TENANT, eventually,
    issuer::python,
    peers::body,
    receiver::{HANG, Received, Receiver},
    runs,
};
use serde_json::{Value, json};

struct Rig {
    context: Context,
    log: praxa_journal::Log,
    client: WebhookServiceClient<Peer>,
    database: sqlx::PgPool,
}

fn caller() -> Option<Caller> {
    Some(Caller { tenant_id: TENANT.into(), subject: "admin".into(), sees_whole_tenant: true, ..Caller::default() })
}

fn item(of: &Value) -> ItemRequest {
    ItemRequest { caller: caller(), id: of["id"].as_str().unwrap_or_default().into() }
}

fn put(of: &Value, body: Value) -> PutRequest {
    PutRequest { caller: caller(), id: item(of).id, document: Some(document(body)) }
}

impl Rig {
    async fn start(backing: &Backing, settings: &str) -> Self {
        let config = format!("[egress]\nallow = ['127.0.0.1/32']\n[webhooks]\n{settings}");
        let (context, url) =
            backing.run(praxa_webhook_dispatcher::SCHEMA, praxa_webhook_dispatcher::run, &config).await;
        let client = WebhookServiceClient::new(backing.peer(&url)).max_decoding_message_size(usize::MAX);
        Self {
            log: context.open_log().await.unwrap(),
            context,
            client,
            database: praxa_webhook_dispatcher::SCHEMA.pool(&backing.environment()).unwrap(),
        }
    }

    async fn register(&self, url: &str, events: &[&str]) -> Value {
        body(self.client.clone().create_endpoint(put(&Value::Null, json!({"url": url, "events": events}))).await)
    }

    /// A run with `request.accepted` and this many warnings.
    async fn emit(&self, warnings: usize, terms: Admitted) {
        let key = runs::admit(&self.log, terms).await;
        let warn = |n| Input::Warn { code: "test".into(), message: format!("é\0{n}") };
        runs::decide(&self.log, &key, &(0..warnings).map(warn).collect::<Vec<_>>()).await;
    }

    async fn until_deliveries(&self, endpoint: &Value, status: &str, count: usize) -> Vec<Value> {
        // Listing long answers over and over would leave the sender no time.
        let counted = async || {
            let query = sqlx::query_scalar("select count(*) from deliveries where endpoint_id = $1 and status = $2");
            let found: i64 = query.bind(item(endpoint).id).bind(status).fetch_one(&self.database).await.unwrap();
            (found == count as i64).then_some(())
        };
        eventually(status, counted).await;
        let page = Some(ListRequest { caller: caller(), limit: 1000, cursor: String::new() });
        let request = FilteredListRequest {
            page,
            filter: Some(document(json!({"webhook_id": endpoint["id"], "status": status}))),
        };
        let listed =
            async || body(self.client.clone().list_deliveries(request.clone()).await)["data"].as_array().cloned();
        eventually(status, async || listed().await.filter(|deliveries| deliveries.len() == count)).await
    }
}

fn terms() -> Admitted {
    runs::terms("", &["main"])
}

/// Which of the secrets the official Python package accepts a request under.
fn verifies(request: &Received, endpoints: [&Value; 2]) -> String {
    let script = "
import json, sys
from standardwebhooks import Webhook, WebhookVerificationError
for secret in sys.argv[3:]:
    try:
        print(Webhook(secret).verify(sys.argv[1], json.loads(sys.argv[2]))['type'], end=' ')
    except WebhookVerificationError:
        print('refused', end=' ')
";
    let [old, new] = endpoints.map(|endpoint| endpoint["secret"].as_str().unwrap());
    python(script, &[&request.body, &request.headers.to_string(), old, new])
}

#[tokio::test]
async fn retries_are_signed_anew_before_during_and_after_a_rotation() {
    let (backing, receiver) = (Backing::start().await, Receiver::start(HANG).await);
    let mut rig = Rig::start(&backing, "retry_seconds = [0.1, 5]").await;
    let old = rig.register(&receiver.url, &["warning"]).await;
    rig.emit(1, terms()).await;
    receiver.until_requests(1).await;
    let new = body(rig.client.rotate_secret(put(&old, json!({"graceSeconds": 4}))).await);
    receiver.answer(500);

    let requests = receiver.until_requests(3).await;
    assert_eq!(
        [0, 1, 2].map(|at| verifies(&requests[at], [&old, &new])),
        ["warning refused", "warning warning", "refused warning"]
    );
    assert_ne!(requests[1].headers["webhook-timestamp"], requests[2].headers["webhook-timestamp"]);
    assert_eq!((receiver.distinct(), body(rig.client.get_endpoint(item(&old)).await).get("secret")), (1, None));
    let stored: Vec<u8> =
        sqlx::query_scalar("select secret || old_secret from endpoints").fetch_one(&rig.database).await.unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("whsec_"));
}

#[tokio::test]
async fn failing_endpoints_do_not_hold_up_a_healthy_one_across_a_restart() {
    const SETTINGS: &str = "timeout_seconds = 600\nretry_seconds = [0.2]";
    let backing = Backing::start().await;
    let (rig, mut receivers, mut endpoints) = (Rig::start(&backing, SETTINGS).await, Vec::new(), Vec::new());
    for status in [HANG, 500, 429, 410, 200] {
        receivers.push(Receiver::start(status).await);
        endpoints.push(rig.register(&receivers.last().unwrap().url, &[]).await);
    }
    rig.emit(249, terms()).await;
    receivers[4].until_requests(100).await;
    rig.context.shutdown.cancel();
    let mut rig = Rig::start(&backing, SETTINGS).await;
    rig.emit(249, terms()).await;

    // The hanging endpoint has not answered once, and holds only its own places on each of the two replicas.
    rig.until_deliveries(&endpoints[4], "succeeded", 500).await;
    assert_eq!((receivers[4].distinct(), receivers[0].received().len()), (500, 16));
    let dead = rig.until_deliveries(&endpoints[1], "dead", 500).await;
    assert_eq!((receivers[1].distinct(), &dead[0]["attempts"][1]["status"]), (500, &json!(500)));
    assert_eq!(dead[0]["attempts"][0]["response"], "a\0".repeat(1024));
    let limited = receivers[2].received();
    let mut repeats = limited.iter().filter_map(|later| {
        Some(later.at - limited.iter().find(|earlier| earlier.id == later.id && earlier.at < later.at)?.at)
    });
    assert!(limited.len() < 500 && repeats.all(|gap| gap >= Duration::from_secs(3)));
    rig.until_deliveries(&endpoints[3], "dead", 500).await;
    assert_eq!(body(rig.client.get_endpoint(item(&endpoints[3])).await)["disabledReason"], "It answered 410 Gone.");
    assert!(receivers[3].received().len() <= 16);
}

#[tokio::test]
async fn long_failure_disables_an_endpoint_and_its_dead_letters_can_be_replayed() {
    let (backing, receiver) = (Backing::start().await, Receiver::start(503).await);
    let mut rig = Rig::start(&backing, "retry_seconds = [0.5, 600]\ndisable_after_seconds = 0.3").await;
    let endpoint = rig.register(&receiver.url, &[]).await;
    rig.emit(2, terms()).await;
    let dead = rig.until_deliveries(&endpoint, "dead", 3).await;
    assert_eq!(body(rig.client.replay_delivery(item(&dead[0])).await)["status"], 409);
    assert_eq!(body(rig.client.get_endpoint(item(&endpoint)).await)["deadLetters"], 3);

    // Attempts that were under way when it was disabled are recorded before it is enabled again.
    tokio::time::sleep(Duration::from_secs(1)).await;
    receiver.answer(200);
    assert_eq!(body(rig.client.change_endpoint(put(&endpoint, json!({"enabled": true}))).await)["enabled"], true);
    assert_eq!(body(rig.client.replay_delivery(item(&dead[0])).await)["replayed"], 1);
    for (range, replayed) in [(json!({"to": "2020-01-01"}), 0), (json!({"from": "2020-01-01"}), 2)] {
        assert_eq!(body(rig.client.replay_dead_letters(put(&endpoint, range)).await)["replayed"], replayed);
    }
    rig.until_deliveries(&endpoint, "succeeded", 3).await;
    assert_eq!(
        (receiver.distinct(), &body(rig.client.get_delivery(item(&dead[0])).await)["payload"]["data"]["message"]),
        (3, &json!("é\u{0}1"))
    );

    Rig::start(&backing, "retention_seconds = 0.1").await.until_deliveries(&endpoint, "succeeded", 0).await;
}

#[tokio::test]
async fn a_pause_is_shown_and_a_replay_lifts_it() {
    let (backing, receiver) = (Backing::start().await, Receiver::start(200).await);
    let mut rig = Rig::start(&backing, "").await;
    let endpoint = rig.register(&receiver.url, &[]).await;
    sqlx::query("update endpoints set paused_until = '2100-01-01Z'").execute(&rig.database).await.unwrap();
    rig.emit(0, terms()).await;
    let waiting = rig.until_deliveries(&endpoint, "pending", 1).await.remove(0);
    let shown = body(rig.client.get_endpoint(item(&endpoint)).await);
    assert_eq!([&shown["pausedUntil"], &waiting["nextAttemptAt"]], ["2100-01-01T00:00:00Z"; 2]);
    let put_off = sqlx::query("update deliveries set failures = 1, next_attempt_at = '2100-01-01Z'");
    put_off.execute(&rig.database).await.unwrap();
    assert_eq!(body(rig.client.replay_dead_letters(put(&endpoint, json!({}))).await)["replayed"], 0);
    rig.until_deliveries(&endpoint, "succeeded", 1).await;
}

#[tokio::test]
async fn an_endpoint_gets_only_later_events_of_its_types_from_runs_that_do_not_exclude_it() {
    let (backing, receiver) = (Backing::start().await, Receiver::start(200).await);
    let mut rig = Rig::start(&backing, "").await;
    for (url, events, path) in
        [("nonsense", "usage", "url"), ("http://127.0.0.2/", "usage", "url"), (&receiver.url, "run.done", "events.0")]
    {
        assert_eq!(rig.register(url, &[events]).await["fieldErrors"][0]["path"], path);
    }
    let all = rig.register(&receiver.url, &[]).await;
    rig.emit(1, terms()).await;
    let warnings = rig.register(&receiver.url, &["warning"]).await;
    rig.emit(2, terms()).await;
    rig.emit(4, Admitted { webhook_ids: Some(NameList { names: vec![item(&warnings).id] }), ..terms() }).await;

    rig.until_deliveries(&warnings, "succeeded", 2 + 4).await;
    rig.until_deliveries(&all, "succeeded", 2 + 3).await;
    assert_eq!(receiver.received().len(), 11);
    rig.client.delete_endpoint(item(&all)).await.unwrap();
    rig.until_deliveries(&all, "succeeded", 0).await;
}
