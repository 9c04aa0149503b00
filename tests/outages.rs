//! Stores that fail without saying so: packets that vanish, disks that fill, and a projection that stands still.

use std::{fs, path::Path, process::Command};

use praxa_servers::Nats;
use praxa_testkit::{Backing, address_in, eventually, proxy::Proxy};
use rustix::process::geteuid;
use serde_json::json;
use tempfile::TempDir;

use crate::fabric::{Fabric, id_of, settled, succeed, task, until_troubled};

/// Runs the calling test again, with a network and mounts of its own. Returns true in that second run.
async fn is_isolated() -> bool {
    if std::env::var_os("PRAXA_TEST_ISOLATED").is_some() {
        shell("ip link set lo up", &[]).await;
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount"]).env("PRAXA_TEST_ISOLATED", "1");
    if !geteuid().is_root() {
        again.args(["--map-current-user", "--keep-caps"]);
    }
    again.arg(std::env::current_exe().unwrap()).args([
        "--nocapture",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    let said = succeed(again).await;
    assert!(said.contains("1 passed"), "{said}");
    println!("{}", said.replace("test result", "its result"));
    false
}

async fn shell(script: &str, paths: &[&Path]) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).args(paths);
    succeed(shell).await;
}

async fn small_disk() -> TempDir {
    let folder = TempDir::new().unwrap();
    shell("mount -t tmpfs -o size=16m,mode=700 none $1 && { [ $(id -u) != 0 ] || chown 65534 $1; }", &[folder.path()])
        .await;
    folder
}

fn fill(disk: &TempDir) {
    assert_eq!(
        fs::write(disk.path().join("filler"), vec![1; 16 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );
}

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
    let (mut backing, nats_disk, postgres_disk) = (Backing::start().await, small_disk().await, small_disk().await);
    let store =
        format!("jetstream {{ store_dir: {:?}, max_file_store: 1TB, sync_interval: always }}", nats_disk.path());
    backing.nats.kill();
    backing.nats = Nats::start_with(backing.directory.path(), "test", None, &store).await.unwrap();
    backing.set("PRAXA_NATS_URL", &backing.nats.url());
    let mut fabric = Fabric::start_on(backing, "").await;
    fabric.sql(format!("create tablespace small location '{}'", postgres_disk.path().display()).leak()).await;
    fabric.sql("alter table billing.holds set tablespace small").await;
    let submit =
        async || fabric.api.post("/v1/execute", task(json!({"input": "x".repeat(30_000)}), json!({}))).await.status;

    fill(&postgres_disk);
    assert_eq!(submit().await, 503);
    until_troubled(&fabric, "billing", "PostgreSQL's disk is full").await;
    fs::remove_file(postgres_disk.path().join("filler")).unwrap();
    fabric.api.until(&fabric.api.submit(json!("room again"), json!({})).await, "completed").await;
    let billing = fabric.api.at(&fabric.backing.variables["PRAXA_BILLING_URL"]);
    eventually("readiness", async || (billing.get("/readyz").await.status == 200).then_some(())).await;

    fill(&nats_disk);
    assert_eq!(submit().await, 503);
    until_troubled(&fabric, "gateway", "as when its disk is full").await;
    fs::remove_file(nats_disk.path().join("filler")).unwrap();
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
