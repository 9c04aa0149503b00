//! `praxa doctor`, on stores that are sound and on stores that are not.

use std::collections::BTreeMap;

use praxa_servers::{Nats, free_port};
use praxa_testkit::{Backing, installed};
use serde_json::Value;

use crate::{
    fabric::{Fabric, output},
    stores::{start_pgbouncer, with_nats},
};

/// Each check's verdict and detail.
pub async fn findings(fabric: &Fabric, arguments: &[&str]) -> BTreeMap<String, (String, String)> {
    let said = output(fabric.command(&[&["doctor", "--json"], arguments].concat())).await;
    let report: Value = serde_json::from_slice(&said.stdout).unwrap();
    let (all, text) = (report["findings"].as_array().unwrap(), |value: &Value| value.as_str().unwrap().to_owned());
    assert_eq!(said.status.success(), all.iter().all(|found| found["verdict"] != "failed"));
    all.iter().map(|found| (text(&found["name"]), (text(&found["verdict"]), text(&found["detail"])))).collect()
}

async fn faults(fabric: &Fabric, arguments: &[&str]) -> Vec<String> {
    let faults = findings(fabric, arguments).await.into_iter().filter(|(_, (verdict, _))| verdict != "ok");
    faults.map(|(name, (verdict, _))| format!("{name} {verdict}")).collect()
}

#[tokio::test]
async fn it_names_each_setting_that_would_break_a_promise() {
    let (mut fabric, port) = (Fabric::configure(Backing::start().await, "").await, free_port().unwrap());
    let (monitor, url) = (format!("http: '127.0.0.1:{port}'"), format!("http://127.0.0.1:{port}"));
    let monitored = ["--nats-monitor", url.as_str()];
    with_nats(&mut fabric, &monitor).await;
    assert_eq!(
        faults(&fabric, &monitored).await,
        ["nats.clock warning", "nats.streams failed", "postgres.schemas failed"]
    );
    fabric.cli(&["migrate"]).await;
    assert_eq!(faults(&fabric, &monitored).await, [""; 0]);
    assert_eq!(faults(&fabric, &[]).await, ["nats.syncing warning"]);
    fabric.sql("update journal.cursors set position = 7").await;
    assert_eq!(faults(&fabric, &monitored).await, ["stores.pair failed"]);
    fabric.add_config("[storage]\nlog_mebibytes = 1000000");
    assert_eq!(faults(&fabric, &monitored).await, ["nats.room failed"]);
    fabric.until_messages_in("RUNS", 0).await;
    fabric.until_messages_in("TELEMETRY", 0).await;

    with_nats(
        &mut fabric,
        &format!("{monitor}\nmax_payload: 64KB\njetstream {{ store_dir: nats, max_file_store: 1TB }}"),
    )
    .await;
    fabric.sql("alter role praxa set synchronous_commit = off").await;
    let pooler = start_pgbouncer(&mut fabric, "transaction").await;
    let expected = [
        "nats.messages failed",
        "nats.room failed",
        "nats.syncing failed",
        "postgres.sessions failed",
        "postgres.syncing failed",
    ];
    assert_eq!(faults(&fabric, &monitored).await, expected);

    drop(pooler);
    let folder = tempfile::TempDir::new().unwrap();
    let old = Nats::start_with(folder.path(), "test", Some(installed("nats-2.9").into()), "").await.unwrap();
    fabric.backing.set("PRAXA_NATS_URL", &old.url());
    let found = findings(&fabric, &[]).await;
    assert!(found["nats.version"].1.ends_with("It cannot sync each write. Use 2.15."));
    assert!(found["postgres.connection"].1.starts_with("connecting to PostgreSQL"));
}

#[tokio::test]
async fn it_finds_a_clock_that_is_wrong_and_a_role_that_may_do_too_little() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    fabric.cli(&["migrate"]).await;
    for (offset, verdict) in [("+5s", "WARNING"), ("-1m", "FAILED ")] {
        let mut skewed = std::process::Command::new("faketime");
        skewed
            .args(["--exclude-monotonic", "-f", offset])
            .arg(&fabric.binary)
            .arg("doctor")
            .envs(&fabric.backing.variables);
        let said = String::from_utf8(output(skewed).await.stdout).unwrap();
        assert!(["nats", "postgres"].iter().all(|store| said.contains(&format!("{verdict} {store}.clock"))), "{said}");
    }
    fabric.sql("create role guest login password 'test' connection limit 5").await;
    fabric.backing.set("PRAXA_DATABASE_URL", &fabric.backing.postgres.url().replace("praxa:", "guest:"));
    assert_eq!(
        faults(&fabric, &[]).await,
        [
            "nats.syncing warning",
            "postgres.connections warning",
            "postgres.permissions failed",
            "postgres.schemas failed"
        ]
    );
}
