//! What replicas share, and how the services reach each other.

use std::{fs, time::Duration};

use futures::future::join_all;
use praxa_testkit::{Backing, eventually, model::Piece};
use serde_json::json;

use crate::{
    archive::{approved_run, refund_task},
    fabric::{Fabric, SERVICES, make_certificates, refusal_of, task, until_troubled, url_variable},
};

#[tokio::test]
async fn a_keys_rate_limit_holds_across_gateways() {
    let mut fabric = Fabric::start("").await;
    let second = fabric.add_replica("gateway", &[]).await;
    let key = json!({"name": "n", "subject": "s", "scopes": ["runs:read"], "requestsPerMinute": 3});
    let mut keys = Vec::new();
    for _ in 0..2 {
        keys.push(fabric.api.with_token(fabric.api.post("/v1/keys", key.clone()).await.ok()["key"].as_str().unwrap()));
    }
    for key in keys {
        let replicas = [key.at(&second), key];
        let replies = join_all(replicas.iter().cycle().take(12).map(|api| api.get("/v1/runs"))).await;
        let count = |status| replies.iter().filter(|reply| reply.status == status).count();
        assert_eq!((count(200), count(429)), (3, 9));
    }
}

#[tokio::test]
async fn a_providers_concurrency_holds_across_schedulers_and_a_dead_ones_places_come_back() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let config = fs::read_to_string(fabric.path("praxa.toml")).unwrap();
    fs::write(fabric.path("praxa.toml"), config.replace("[providers.main]", "[providers.main]\nconcurrent_calls = 3"))
        .unwrap();
    fabric.install().await;
    fabric.add_replica("scheduler", &[]).await;
    fabric.model.queue((0..3).map(|_| vec![Piece::Hold]));
    fabric.model.queue((0..3).map(|_| vec![Piece::Hold, Piece::Cut]));
    let runs = join_all((0..16).map(|_| fabric.api.submit(json!("x"), json!({})))).await;
    let until_open = async |fabric: &Fabric| {
        let both = "select from scheduler.provider_places where provider = 'main' and wanted > 0";
        eventually("three calls", async || (fabric.model.open_streams() >= 3).then_some(())).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        (fabric.model.open_streams(), fabric.sql(both).await.len())
    };
    assert_eq!(until_open(&fabric).await, (3, 2));

    fabric.restart("scheduler").await;
    eventually("the calls to go on", async || (fabric.model.requests().len() >= 6).then_some(())).await;
    assert_eq!(until_open(&fabric).await, (3, 1));
    fabric.model.release();
    for run in runs {
        fabric.api.until(&run, "completed").await;
    }
}

#[tokio::test]
async fn services_call_each_other_over_tls_and_take_a_renewed_certificate() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let (first, second, mounted) = (fabric.path("first"), fabric.path("second"), fabric.path("mounted"));
    tokio::join!(make_certificates(&first), make_certificates(&second));
    std::os::unix::fs::symlink(&first, &mounted).unwrap();
    fabric.backing.set("PRAXA_GRPC_CERTIFICATE_FILE", "mounted/own.crt");
    fabric.backing.set("PRAXA_GRPC_KEY_FILE", "mounted/own.key");
    fabric.cli(&["migrate"]).await;
    for service in ["approval", "billing", "collector", "webhook-dispatcher", "gateway"] {
        fabric.restart(service).await;
    }
    assert_eq!(fabric.operator.post("/v1/admin/tenants", json!({"name": "n", "creditMicros": 1})).await.status, 500);
    assert!(fabric.logs().contains("a service called without TLS"));
    let mut half_done = fabric.command(&["serve", "gateway", "--listen", "127.0.0.1:0"]);
    half_done.env("PRAXA_GRPC_CA_FILE", "mounted/ca.crt");
    assert!(refusal_of(half_done).await.contains("PRAXA_APPROVAL_URL an https:// URL"));

    let urls = SERVICES.map(|service| {
        (url_variable(service), fabric.backing.variables[&url_variable(service)].replace("http", "https"))
    });
    let trusting = |authority| {
        Vec::from_iter(urls.iter().map(|(name, url)| (&**name, &**url)).chain([("PRAXA_GRPC_CA_FILE", authority)]))
    };
    fabric.restart_with("scheduler", &trusting("mounted/ca.crt")).await;
    fabric.restart_with("gateway", &trusting("mounted/ca.crt")).await;
    (fabric.api, fabric.tenant) = fabric.operator.new_tenant(100_000_000).await;
    approved_run(&fabric.api, refund_task("encrypted")).await;

    // As the kubelet updates a Secret. Billing goes on running, and a new gateway trusts only the new authority.
    fs::remove_file(&mounted).and_then(|()| std::os::unix::fs::symlink(&second, &mounted)).unwrap();
    fs::remove_dir_all(first).unwrap();
    fabric.restart_with("gateway", &trusting("mounted/ca.crt")).await;
    assert_eq!(fabric.api.get("/v1/usage").await.status, 200);

    fabric.restart_with("gateway", &trusting("mounted/other.crt")).await;
    assert_eq!(fabric.api.post("/v1/execute", task(json!({"input": "x"}), json!({}))).await.status, 503);
    until_troubled(&fabric, "gateway", "TLS to another service fails").await;
}
