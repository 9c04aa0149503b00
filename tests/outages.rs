//! Stores that fail without saying so: packets that vanish, disks that fill, and a projection that stands still.

use std::fs;

use praxa_servers::Nats;
use praxa_testkit::{Backing, address_in, eventually, proxy::Proxy};
use serde_json::json;

use crate::{
    fabric::{Fabric, id_of, settled, task, until_troubled},
    isolation::{Disk, is_isolated, shell},
};

#[tokio::test]
async fn work_resumes_when_the_databases_packets_vanish_and_its_name_moves() {
    if !is_isolated().await {
        return;
    }
    let mut backing = Backing::start().await;
    let (url, hosts) = (backing.postgres.url(), backing.directory.path().join("hosts"));
    // The server keeps the old address's sessions and their locks, since it hears nothing either.
    let _old_address =
        Proxy::start_at(&address_in(&url).replace("0.0.1", "0.0.2"), vec![address_in(&url).to_owned()]).await;
    shell("echo 127.0.0.2 database >$1 && mount --bind $1 /etc/hosts", &[&hosts]).await;
    backing.set("PRAXA_DATABASE_URL", &url.replace("127.0.0.1", "database"));
    let fabric = Fabric::start_on(backing, "").await;
    let (parked, approval) = fabric.park(json!({})).await;
    fabric.inbox(1).await;

    let drop_packets = "nft 'add table ip failover; add chain ip failover in { type filter hook input priority 0; };
        add rule ip failover in ip daddr 127.0.0.2 drop; add rule ip failover in ip saddr 127.0.0.2 drop'";
    shell(drop_packets, &[]).await;
    let began = std::time::Instant::now();
    let moving = async {
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        fs::write(&hosts, "127.0.0.1 database\n").unwrap();
    };
    let mut request = task(json!({"input": "during"}), json!({}));
    request["idempotencyKey"] = json!("during");
    let admitted =
        async || Some(fabric.api.post("/v1/execute", request.clone()).await).filter(|reply| reply.status < 300);
    let (run, ()) = tokio::join!(eventually("an admission", admitted), moving);
    let approved = async || (fabric.api.decide(&parked, &approval, "approved").await.status < 300).then_some(());
    eventually("the approval", approved).await;
    for id in [run.body["id"].as_str().unwrap(), id_of(&parked)] {
        let is_listed = async || fabric.api.get("/v1/runs?status=completed").await.text.contains(id).then_some(());
        eventually("the run's end in the list", is_listed).await;
    }
    assert_eq!((&settled(&fabric.api).await["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&json!(2), 1));
    println!("Both runs were listed and settled {:?} after the packets vanished.", began.elapsed());
    assert!(fabric.logs().contains("timed out"));
}

#[tokio::test]
async fn a_full_disk_of_either_store_shows_in_readyz_and_in_the_log() {
    if !is_isolated().await {
        return;
    }
    let (mut backing, disks) = (Backing::start().await, tempfile::TempDir::new().unwrap());
    shell("chmod 711 $1", &[disks.path()]).await;
    let (nats_disk, postgres_disk) =
        tokio::join!(Disk::mount(disks.path().join("a")), Disk::mount(disks.path().join("b")));
    let store = format!("jetstream {{ store_dir: {:?}, max_file_store: 1TB, sync_interval: always }}", nats_disk.0);
    backing.nats.kill();
    backing.nats = Nats::start_with(backing.directory.path(), "test", None, &store).await.unwrap();
    backing.set("PRAXA_NATS_URL", &backing.nats.url());
    let mut fabric = Fabric::start_on(backing, "").await;
    fabric.sql(format!("create tablespace small location '{}'", postgres_disk.0.display()).leak()).await;
    fabric.sql("alter table billing.holds set tablespace small").await;
    let submit =
        async || fabric.api.post("/v1/execute", task(json!({"input": "x".repeat(30_000)}), json!({}))).await.status;

    postgres_disk.fill().await;
    assert_eq!(submit().await, 503);
    until_troubled(&fabric, "billing", "PostgreSQL's disk is full").await;
    postgres_disk.make_room().await;
    fabric.api.until(&fabric.api.submit(json!("room again"), json!({})).await, "completed").await;
    let billing = fabric.api.at(&fabric.backing.variables["PRAXA_BILLING_URL"]);
    eventually("readiness", async || (billing.get("/readyz").await.status == 200).then_some(())).await;

    nats_disk.fill().await;
    assert_eq!(submit().await, 503);
    until_troubled(&fabric, "gateway", "as when its disk is full").await;
    nats_disk.make_room().await;
    fabric.backing.nats.restart().await.unwrap();
    eventually("readiness", async || (fabric.api.get("/readyz").await.status == 200).then_some(())).await;
    fabric.api.until(&fabric.api.submit(json!("room again"), json!({})).await, "completed").await;
    settled(&fabric.api).await;
}

#[tokio::test]
async fn a_stuck_projection_and_a_database_that_takes_no_writes_show_in_readyz() {
    let mut fabric = Fabric::start("").await;
    let mut blocker = praxa_service::JOURNAL.connect_for_long(&fabric.backing.environment()).await.unwrap();
    sqlx::raw_sql("begin; lock table gateway.run_texts").execute(&mut blocker).await.unwrap();
    fabric.api.submit(json!("x"), json!({})).await;
    until_troubled(&fabric, "gateway", "The projection `runs` is stuck").await;
    assert_eq!(fabric.api.get("/readyz?only=stores").await.status, 200);
    drop(blocker);
    eventually("readiness", async || (fabric.api.get("/readyz").await.status == 200).then_some(())).await;

    fabric.sql("alter database postgres set default_transaction_read_only = on").await;
    fabric.restart("collector").await;
    until_troubled(&fabric, "collector", "PostgreSQL takes no writes").await;
    fs::write(fabric.path("postgres/data/standby.signal"), "").unwrap();
    fs::set_permissions(
        fabric.path("postgres/data/standby.signal"),
        std::os::unix::fs::PermissionsExt::from_mode(0o666),
    )
    .unwrap();
    let _standby = tokio::time::timeout(std::time::Duration::from_secs(5), fabric.backing.postgres.restart()).await;
    eventually("a refused standby", async || fabric.logs().contains("the server is a standby").then_some(())).await;
}
