//! Traces, metrics and logs, as an operator's tools receive them.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    process::{Command, Stdio},
    sync::Arc,
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use praxa_servers::free_port;
use praxa_testkit::{Api, Backing, eventually, installed, receiver::Receiver};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::fabric::{EGRESS, Fabric, Process, ROOT, SERVICES, id_of, settled, until_ready, url_variable};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const PRIVATE: &str = "private-words";

/// Each span, with its service.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Spans {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        for group in request.into_inner().resource_spans {
            let service = attribute(&group.resource.unwrap().attributes, "service.name");
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(tonic::Response::new(Default::default()))
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn one_trace_follows_a_run_through_every_service_and_metrics_and_logs_tell_of_it_without_its_content() {
    let (spans, receiver) = (Spans::default(), Receiver::start(200).await);
    let otlp =
        praxa_testkit::serve(tonic::service::Routes::new(TraceServiceServer::new(spans.clone())).into_axum_router())
            .await;
    let mut fabric = Fabric::configure(Backing::start().await, EGRESS).await;
    fabric.backing.set("OTEL_EXPORTER_OTLP_ENDPOINT", &otlp);
    fabric.backing.set("OTEL_BSP_SCHEDULE_DELAY", "100");
    fabric.cli(&["migrate"]).await;
    let mut scraped = Vec::new();
    for service in SERVICES {
        scraped.push(format!("127.0.0.1:{}", free_port().unwrap()));
        fabric.backing.set("PRAXA_METRICS_LISTEN", scraped.last().unwrap());
        fabric.restart(service).await;
    }
    let api = fabric.operator.new_tenant(100_000_000).await.0;
    api.post("/v1/webhooks", json!({"url": receiver.url, "events": ["response.final"]})).await.ok();

    let body = json!({"mode": "task", "task": {"input": {"steps": [[["refund", {"note": PRIVATE}]]], "say": PRIVATE}}});
    let submit = api.request("POST", "/v1/execute").header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    let run = api.send(submit.json(&body)).await.ok()["links"]["self"].as_str().unwrap().to_owned();
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    api.decide(&run, &approval, "approved").await.ok();
    let delivery = receiver.until_requests(1).await.remove(0);
    settled(&api).await;

    let expected = [
        ("praxa-gateway", "POST /v1/execute"),
        ("praxa-gateway", "admit"),
        ("praxa-billing", "praxa.api.v1.BillingService/Reserve"),
        ("praxa-approval", "praxa.api.v1.ApprovalService/GetRules"),
        ("praxa-scheduler", "invoke_agent"),
        ("praxa-scheduler", "chat main"),
        ("praxa-scheduler", "tools/call shop.refund"),
        ("praxa-billing", "settle"),
        ("praxa-webhook-dispatcher", "POST"),
    ];
    let trace = eventually("a connected trace", async || {
        let all = spans.0.lock().clone().into_iter().filter(|(_, span)| hex::encode(&span.trace_id) == TRACE);
        let trace: HashMap<_, _> = all.map(|(service, span)| (hex::encode(&span.span_id), (service, span))).collect();
        let names: BTreeSet<_> = trace.values().map(|(service, span)| (service.as_str(), span.name.as_str())).collect();
        let mut parents = trace.values().map(|(_, span)| hex::encode(&span.parent_span_id));
        let is_connected = parents.all(|parent| parent == CALLER || trace.contains_key(&parent));
        (is_connected && names == expected.into()).then(|| trace.clone())
    })
    .await;
    let sender = |traceparent: &str| {
        &trace[traceparent.strip_prefix(&format!("00-{TRACE}-")).unwrap().split('-').next().unwrap()].1
    };
    let chat = sender(fabric.model.last().0["traceparent"].to_str().unwrap());
    let usage =
        ["gen_ai.operation.name", "gen_ai.request.model", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"];
    assert_eq!(usage.map(|key| attribute(&chat.attributes, key)), ["chat", "main", "10", "5"]);
    let call = sender(fabric.tools.state().calls[0]["_meta"]["traceparent"].as_str().unwrap());
    assert_eq!(attribute(&call.attributes, "mcp.method.name"), "tools/call");
    assert_eq!(
        attribute(&sender(delivery.headers["traceparent"].as_str().unwrap()).attributes, "http.response.status_code"),
        "200"
    );

    let alerts = fs::read_to_string(format!("{ROOT}/deploy/helm/praxa/files/alerts.yaml")).unwrap();
    let words = alerts.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    let mut wanted: Vec<_> = words.filter(|word| word.starts_with("praxa_")).map(|name| format!("\n{name}")).collect();
    wanted.extend(
        [
            "praxa_run_seconds_count{outcome=\"completed\"} 1\n",
            "praxa_spend_micros_total 30\n",
            "praxa_tokens_total{model=\"main\",direction=\"output\"} 10\n",
            "praxa_delivery_attempts_total{result=\"succeeded\"} 1\n",
            "praxa_consumer_lag{consumer=\"runs\"} 0\n",
        ]
        .map(str::to_owned),
    );
    let metrics = eventually("the metrics", async || {
        let mut text = String::new();
        for address in &scraped {
            text += &Api::new(&format!("http://{address}"), "").get("/metrics").await.text;
        }
        wanted.iter().all(|line| text.contains(line)).then_some(text)
    })
    .await;
    assert_eq!(api.get("/metrics").await.status, 404);
    assert_prometheus_takes(&fabric, &scraped, alerts.matches("- alert:").count()).await;

    let logs = fabric.logs();
    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ended = lines.iter().find(|line| line["fields"]["message"] == "a run has ended").unwrap();
    assert_eq!([&ended["span"]["run_id"], &ended["span"]["trace_id"]], [id_of(&run), TRACE]);
    let told = format!("{logs}{metrics}{:?}", spans.0.lock());
    for secret in
        [PRIVATE, "sk-operator", &api.token, &fabric.operator.token, &fabric.backing.variables["PRAXA_SERVICE_TOKEN"]]
    {
        assert!(!told.contains(secret), "{secret}");
    }
}

async fn assert_prometheus_takes(fabric: &Fabric, targets: &[String], alerts: usize) {
    let (folder, address) = (fabric.backing.directory.path(), format!("127.0.0.1:{}", free_port().unwrap()));
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [format!("{ROOT}/deploy/helm/praxa/files/alerts.yaml")],
        "scrape_configs": [{"job_name": "praxa", "static_configs": [{"targets": targets}]}],
    });
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = Command::new(installed("deploy/bin/prometheus"));
    let _prometheus = Process(
        command.args(["--web.listen-address", &address]).current_dir(folder).stderr(Stdio::null()).spawn().unwrap(),
    );
    let prometheus = Api::new(&format!("http://{address}"), "");
    let ask = async |path: &str| prometheus.request("GET", path).send().await.ok()?.json::<Value>().await.ok();
    eventually("Prometheus", async || {
        let (up, rules) = (ask("/api/v1/query?query=sum(up)").await?, ask("/api/v1/rules").await?);
        let healthy = rules["data"]["groups"][0]["rules"].as_array()?.iter().filter(|rule| rule["health"] == "ok");
        (up["data"]["result"][0]["value"][1] == "6" && healthy.count() == alerts).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_alert_for_an_absent_service_watches_a_metric_that_it_reports_while_idle() {
    let mut fabric = Fabric::start("").await;
    let alerts = fs::read_to_string(format!("{ROOT}/deploy/helm/praxa/files/alerts.yaml")).unwrap();
    for (service, alert) in [("billing", "PraxaBillingAway"), ("scheduler", "PraxaSchedulerAway")] {
        let rule = alerts.split_once(alert).unwrap().1;
        let metric = rule.split_once("absent(").unwrap().1.split_once(')').unwrap().0;
        let address = format!("127.0.0.1:{}", free_port().unwrap());
        fabric.add_replica(service, &[("PRAXA_METRICS_LISTEN", &address)]).await;
        let scraper = Api::new(&format!("http://{address}"), "");
        eventually(metric, async || scraper.get("/metrics").await.text.contains(metric).then_some(())).await;
    }
}

#[tokio::test]
async fn services_start_before_their_stores_and_are_ready_only_when_they_can_work() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    fabric.backing.nats.kill();
    fabric.backing.postgres.kill();
    let urls = SERVICES.map(|service| fabric.backing.variables[&url_variable(service)].clone());
    let _processes: Vec<_> = (SERVICES.iter().zip(&urls))
        .map(|(service, url)| fabric.command(&["serve", service, "--listen", url.trim_start_matches("http://")]))
        .map(|mut command| Process(command.stderr(Stdio::null()).spawn().unwrap()))
        .collect();
    let all_unready = async || {
        for probe in urls.iter().map(|url| Api::new(url, "")) {
            let status = async |path| Some(probe.request("GET", path).send().await.ok()?.status().as_u16());
            eventually("a live but unready service", async || {
                ((status("/healthz").await?, status("/readyz").await?) == (200, 503)).then_some(())
            })
            .await;
        }
    };
    all_unready().await;
    fabric.backing.nats.restart().await.unwrap();
    fabric.backing.postgres.restart().await.unwrap();
    all_unready().await;
    fabric.cli(&["migrate"]).await;
    for url in &urls {
        until_ready(url).await;
    }
    let api = fabric.operator.new_tenant(100_000_000).await.0;
    api.until(&api.submit(json!("Hello"), json!({})).await, "completed").await;
    fabric.backing.nats.kill();
    all_unready().await;
}

#[tokio::test]
async fn an_open_connection_costs_the_gateway_no_copy_of_its_routes() {
    const CONNECTIONS: u64 = 200;
    let mut fabric = Fabric::start("").await;
    let gateway = fabric.process("gateway").0.id().to_string();
    let resident_kib = || {
        let listed = Command::new("ps").args(["-o", "rss=", "-p", &gateway]).output().unwrap();
        String::from_utf8(listed.stdout).unwrap().trim().parse::<u64>().unwrap()
    };
    let (before, mut open) = (resident_kib(), Vec::new());
    for _ in 0..CONNECTIONS {
        let mut connection = TcpStream::connect(fabric.api.url.trim_start_matches("http://")).await.unwrap();
        connection.write_all(b"GET /healthz HTTP/1.1\r\nHost: praxa\r\n\r\n").await.unwrap();
        connection.read_u8().await.unwrap();
        open.push(connection);
    }
    let each_kib = resident_kib().saturating_sub(before) / CONNECTIONS;
    assert!(each_kib < 150, "{each_kib} KiB");
}
