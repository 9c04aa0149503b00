//! A tenant that takes too much, and what the operator can do about it.

use praxa_testkit::eventually;
use serde_json::{Value, json};

use crate::fabric::{Fabric, id_of, settled, task};

#[tokio::test]
async fn a_tenant_that_fills_the_log_is_refused_alone_and_can_be_listed_suspended_and_cancelled() {
    let fabric = Fabric::start("[storage]\nlog_mebibytes = 8\nkeep_in_log_seconds = 600").await;
    let (hog, tenant, (other, other_tenant)) =
        (&fabric.api, &fabric.tenant, fabric.operator.new_tenant(10_000_000).await);
    let large = task(json!({"input": {"steps": [[["refund", {}]]], "padding": "x".repeat(600_000)}}), json!({}));
    let mut parked = Vec::new();
    let refusal = loop {
        let reply = hog.post("/v1/execute", large.clone()).await;
        let Some(run) = reply.body["links"]["self"].as_str() else { break reply };
        hog.until(run, "waiting_approval").await;
        parked.push(run.to_owned());
    };
    assert_eq!((refusal.refusal(), parked.len()), ((429, "rate_limited"), 8), "{}", refusal.text);
    let spared = other.submit(json!({"steps": [[["refund", {}]]]}), json!({})).await;
    other.until(&spared, "waiting_approval").await;

    let admin = async |arguments: &[&str]| -> Value {
        serde_json::from_str(&fabric.cli(&[&["--json", "admin"], arguments].concat()).await).unwrap()
    };
    assert!(admin(&["tenants"]).await["data"][1]["logBytes"].as_u64() > Some(8 * 600_000));
    let listed = admin(&["runs", tenant]).await;
    assert_eq!((listed["data"].as_array().unwrap().len(), listed.to_string().contains("xxxx")), (8, false));
    assert_eq!(fabric.operator.get(&format!("/v1/admin/tenants/{tenant}/runs?q=refund")).await.status, 400);

    assert_eq!(admin(&["suspend", tenant]).await["suspended"], true);
    let small = || task(json!({"input": "small"}), json!({}));
    assert_eq!(hog.post("/v1/execute", small()).await.refusal(), (403, "authorization_failed"));
    other.post("/v1/execute", small()).await.ok();
    assert_eq!(admin(&["cancel", tenant, id_of(&parked[0])]).await["status"], "cancelled");
    for cancelled in [7, 0] {
        assert_eq!(admin(&["cancel", tenant, "--all"]).await["cancelled"], cancelled);
    }
    assert_eq!(settled(hog).await["totals"]["runs"], 8);
    assert_eq!(other.get(&spared).await.ok()["status"], "waiting_approval");
    assert_eq!(admin(&["resume", tenant]).await["suspended"], false);
    eventually("a run", async || (hog.post("/v1/execute", small()).await.status == 200).then_some(())).await;
    let audit = hog.get("/v1/audit").await.text;
    assert!(["tenant.suspended", "tenant.resumed", "runs.cancelled"].iter().all(|action| audit.contains(action)));

    let misdirected = format!("/v1/admin/tenants/{other_tenant}/runs/{}/cancel", id_of(&parked[0]));
    for path in [&misdirected, "/v1/admin/tenants/ten_0/suspend", "/v1/admin/tenants/*.>/cancel-runs"] {
        assert_eq!(fabric.operator.post(path, json!({})).await.status, 404, "{path}");
    }
}
