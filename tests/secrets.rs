//! What a run needs, and can never get.

use praxa_testkit::{of_type, tools::Tools};
use serde_json::json;

use crate::fabric::{EGRESS, Fabric, calls, first, settled};

#[tokio::test]
async fn a_secret_that_no_key_opens_fails_its_call_and_the_run_ends() {
    let (mut fabric, own) = (Fabric::start(EGRESS).await, Tools::start().await);
    let api = fabric.api.clone();
    fabric.put("/v1/tool-servers/crm", json!({"url": own.url})).await;
    let run = api.submit(calls(json!([[["crm__refund", {}]]])), json!({})).await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    fabric.backing.set("PRAXA_MASTER_KEYS", &"ab".repeat(32));
    fabric.restart("scheduler").await;

    api.decide(&run, &approval, "approved").await.ok();
    let events = api.events(&run).await;
    assert!(first(&events, "warning").to_string().contains("cannot be decrypted"), "{events:?}");
    assert_eq!((of_type(&events, "tool.started").len(), own.runs_of("refund").len()), (0, 0));

    api.post("/v1/provider-keys", json!({"provider": "main", "key": "sk-made-up-for-a-test"})).await.ok();
    fabric.sql("update scheduler.secrets set sealed = sealed || 'x'::bytea").await;
    api.until(&api.submit(json!("hi"), json!({})).await, "failed").await;
    assert_eq!(settled(&api).await["totals"]["runs"], 2);
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_ends_the_run_without_its_call() {
    let mut fabric = Fabric::start("").await;
    let (api, (run, approval)) = (fabric.api.clone(), fabric.park(json!({})).await);
    fabric.kill("scheduler");
    fabric.add_replica("scheduler", &[("PRAXA_SERVICE_TOKEN", "a-token-that-no-peer-takes")]).await;
    api.decide(&run, &approval, "approved").await.ok();
    let failure = api.until(&run, "failed").await["failure"].take();
    assert!(failure["message"].as_str().unwrap().contains("policy"), "{failure}");
    assert_eq!((&settled(&api).await["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&json!(1), 0));
}
