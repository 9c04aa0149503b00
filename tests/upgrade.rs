//! Replacing a release's replicas with this one's, a service at a time, while runs go on.

use serde_json::{Value, json};

use crate::{
    archive::BRIEF,
    fabric::{Fabric, SERVICES, binary, settled},
};

async fn approve(fabric: &Fabric, (run, approval): (String, Value)) {
    fabric.api.decide(&run, &approval, "approved").await.ok();
    fabric.api.until(&run, "completed").await;
}

async fn upgrade_in_order(services: Vec<&'static str>) {
    let mut fabric = Fabric::configure(praxa_testkit::Backing::start().await, BRIEF).await;
    fabric.binary = std::env::var_os("PRAXA_OLD_BINARY").expect("PRAXA_OLD_BINARY names a release's binary").into();
    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    (fabric.api, fabric.tenant) = fabric.operator.new_tenant(100_000_000).await;
    let (mut kept, mut passed_on) = (Vec::new(), fabric.park(json!({"passedOn": "migrate"})).await);

    let provider_key = json!({"provider": "claude", "key": "sk-made-up-for-a-test"});
    fabric.api.post("/v1/provider-keys", provider_key).await.ok();

    fabric.binary = binary();
    fabric.cli(&["migrate"]).await;
    let refused = json!({"provider": "main", "key": "sk-made-up-for-a-test"});
    assert!(fabric.api.post("/v1/provider-keys", refused).await.status >= 500);
    assert!(fabric.api.call("DELETE", "/v1/provider-keys/claude", Value::Null).await.status >= 500);
    for service in services {
        kept.push(fabric.park(json!({"kept": service})).await);
        let (cancelled, _) = fabric.park(json!({"cancelled": service})).await;
        // Both releases run side by side for longer than a commit is kept.
        fabric.add_replica(service, &[]).await;
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        approve(&fabric, passed_on).await;
        passed_on = fabric.park(json!({"passedOn": service})).await;
        fabric.restart(service).await;
        fabric.api.post(&format!("{cancelled}/cancel"), json!({})).await.ok();
        fabric.api.until(&cancelled, "cancelled").await;
    }

    fabric.until_messages_in("RUNS", 0).await;
    kept.push(passed_on);
    let keys = fabric.api.get("/v1/provider-keys").await.ok()["data"].take();
    assert_eq!((keys.as_array().unwrap().len(), &keys[0]["provider"]), (1, &json!("claude")));
    assert_eq!(fabric.api.get("/v1/approvals").await.ok()["data"].as_array().unwrap().len(), kept.len());
    for parked in kept {
        approve(&fabric, parked).await;
    }
    let usage = settled(&fabric.api).await;
    assert_eq!((&usage["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&json!(19), 13));
    for (file, command) in [("audit.jsonl", "audit"), ("jwks.json", "jwks")] {
        std::fs::write(fabric.backing.directory.path().join(file), fabric.cli(&["receipt", command]).await).unwrap();
    }
    assert!(fabric.cli(&["receipt", "verify", "audit.jsonl", "--jwks", "jwks.json"]).await.contains("19"));
}

#[tokio::test]
#[ignore = "needs PRAXA_OLD_BINARY"]
async fn runs_go_on_while_the_gateway_is_replaced_last() {
    upgrade_in_order(SERVICES.to_vec()).await;
}

#[tokio::test]
#[ignore = "needs PRAXA_OLD_BINARY"]
async fn runs_go_on_while_the_gateway_is_replaced_first() {
    upgrade_in_order(SERVICES.into_iter().rev().collect()).await;
}
