//! Replacing a release's replicas with this one's, a service at a time, while runs go on.

use praxa_testkit::Backing;
use serde_json::{Value, json};

use crate::{
    archive::{BRIEF, approved_run, portrait, refund_task},
    fabric::{Fabric, SERVICES, binary, settled},
};

async fn approve(fabric: &Fabric, (run, approval): (String, Value)) {
    fabric.api.decide(&run, &approval, "approved").await.ok();
    fabric.api.until(&run, "completed").await;
}

async fn old_release() -> Fabric {
    let mut fabric = Fabric::configure(Backing::start().await, BRIEF).await;
    fabric.binary = std::env::var_os("PRAXA_OLD_BINARY").expect("PRAXA_OLD_BINARY names a release's binary").into();
    fabric.install().await;
    fabric
}

async fn upgrade_in_order(services: Vec<&'static str>) {
    let mut fabric = old_release().await;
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

/// The recipe in docs/upgrading.md.
#[tokio::test]
#[ignore = "needs PRAXA_OLD_BINARY"]
async fn the_backup_from_before_an_upgrade_takes_the_old_release_back() {
    let mut fabric = old_release().await;
    let old = fabric.binary.clone();
    let (ended, open) = (approved_run(&fabric.api, refund_task("before")).await, fabric.park(json!({})).await);
    let before = portrait(&fabric.api, &ended).await;
    fabric.cli(&["admin", "backup", "before-upgrade"]).await;

    fabric.binary = binary();
    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    fabric.cli(&["doctor"]).await;
    approve(&fabric, open.clone()).await;

    SERVICES.into_iter().for_each(|service| fabric.kill(service));
    let empty = Backing::start().await;
    for name in ["PRAXA_NATS_URL", "PRAXA_DATABASE_URL"] {
        fabric.backing.set(name, &empty.variables[name]);
    }
    fabric.binary = old;
    fabric.cli(&["admin", "restore", "before-upgrade", "--open-runs", "cancel"]).await;
    fabric.restart_all().await;
    assert_eq!(portrait(&fabric.api, &ended).await, before);
    fabric.api.until(&open.0, "cancelled").await;
    approved_run(&fabric.api, refund_task("after")).await;
    assert_eq!((&settled(&fabric.api).await["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&json!(3), 3));
}
