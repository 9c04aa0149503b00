//! NATS and PostgreSQL as companies have them: shared, guarded, pooled, and slow to start.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
};

use async_nats::jetstream::{object_store, stream};
use praxa_servers::{Nats, free_port};
use praxa_testkit::{Backing, address_in, installed};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    archive::{BRIEF, approved_run, portrait, refund_task},
    chaos::cluster::start_cluster,
    fabric::{
        Fabric, Process, SERVICES, make_certificates, output, refusal_of, settled, start, succeed, until_ready, upload,
    },
};

/// `settings` replace those of the same name.
pub async fn with_nats(fabric: &mut Fabric, settings: &str) -> String {
    fabric.backing.nats.kill();
    fabric.backing.nats = Nats::start_with(&fabric.path(""), "test", None, settings).await.unwrap();
    fabric.backing.set("PRAXA_NATS_URL", &fabric.backing.nats.url());
    address_in(&fabric.backing.nats.url()).to_owned()
}

#[tokio::test]
async fn another_applications_stream_is_refused_and_left_as_it_was() {
    let fabric = Fabric::configure(Backing::start().await, "").await;
    let jetstream = fabric.context().await.nats.jetstream;
    for (name, subject) in [("TELEMETRY", "sensors.>"), ("TELEMETRY", "telemetry.>"), ("RUNS", "laps.>")] {
        let theirs = stream::Config { name: name.to_owned(), subjects: vec![subject.to_owned()], ..Default::default() };
        let before = jetstream.create_stream(theirs).await.unwrap().cached_info().config.clone();
        assert!(
            refusal_of(fabric.command(&["migrate"])).await.contains(&format!("another application's stream {name}"))
        );
        assert_eq!(jetstream.get_stream(name).await.unwrap().cached_info().config, before);
        jetstream.delete_stream(name).await.unwrap();
    }
    let bucket = object_store::Config { bucket: "FILES".to_owned(), ..Default::default() };
    jetstream.create_object_store(bucket).await.unwrap().put("theirs", &mut &b"x"[..]).await.unwrap();
    assert!(refusal_of(fabric.command(&["migrate", "--stream-replicas", "1"])).await.contains("stream OBJ_FILES"));
    assert!(fabric.sql("select from pg_namespace where nspname = 'collector'").await.is_empty());
}

#[tokio::test]
async fn streams_lose_copies_only_when_that_is_asked_for() {
    let (mut fabric, folder) = (Fabric::configure(Backing::start().await, "").await, tempfile::TempDir::new().unwrap());
    let nodes = start_cluster(&folder, "nats").await;
    fabric.backing.set("PRAXA_NATS_URL", &nodes[0].url());
    let jetstream = fabric.context().await.nats.jetstream;
    for (arguments, expected) in [(&["--stream-replicas", "3"][..], 3), (&[], 3), (&["--stream-replicas", "1"], 1)] {
        let command = || fabric.command(&[&["migrate"], arguments].concat());
        // A cluster that has just formed may refuse at first.
        praxa_testkit::eventually("the migration", async || output(command()).await.status.success().then_some(()))
            .await;
        for name in ["RUNS", "OBJ_RUN_CONTENT", "OBJ_FILES", "TELEMETRY"] {
            let copies = async || Some(jetstream.get_stream(name).await.ok()?.cached_info().config.num_replicas);
            assert_eq!(praxa_testkit::eventually(name, copies).await, expected, "{name}");
        }
    }
}

#[tokio::test]
async fn migrating_waits_for_the_stores_and_takes_a_later_releases_schema() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    fabric.backing.nats.kill();
    fabric.backing.postgres.kill();
    assert!(refusal_of(fabric.command(&["migrate", "--wait", "0"])).await.contains("connecting to PostgreSQL"));
    let mut migration = tokio::process::Command::from(fabric.command(&["migrate"]));
    let mut migration = migration.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut said = BufReader::new(migration.stderr.take().unwrap()).lines();
    assert!(said.next_line().await.unwrap().unwrap().contains("connecting to PostgreSQL"));
    fabric.backing.postgres.restart().await.unwrap();
    assert!(said.next_line().await.unwrap().unwrap().contains("connecting to NATS"));
    fabric.backing.nats.restart().await.unwrap();
    assert!(migration.wait().await.unwrap().success());

    fabric.sql("insert into billing._sqlx_migrations values (999, 'later', now(), true, '', 0)").await;
    fabric.cli(&["migrate"]).await;
    fabric.restart("billing").await;
}

#[tokio::test]
async fn nats_takes_a_token_or_an_nkey_and_a_wrong_one_is_refused_at_once() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let address = with_nats(&mut fabric, "authorization { token: 'a/token' }").await;
    let said = refusal_of(fabric.command(&["migrate"])).await;
    assert!(said.contains("connecting to NATS") && !said.contains("Waiting"), "{said}");
    fabric.backing.set("PRAXA_NATS_URL", &format!("nats://a%2Ftoken@{address}"));
    fabric.cli(&["migrate"]).await;

    let key = nkeys::KeyPair::new_user();
    let address =
        with_nats(&mut fabric, &format!("authorization {{ users: [{{ nkey: {} }}] }}", key.public_key())).await;
    fs::write(fabric.path("seed"), key.seed().unwrap() + "\n").unwrap();
    fabric.backing.set("PRAXA_NATS_URL", &format!("nats://{address}"));
    fabric.backing.set("PRAXA_NATS_NKEY_FILE", "seed");
    fabric.cli(&["migrate"]).await;
}

/// The services' database is then behind it.
pub async fn start_pgbouncer(fabric: &mut Fabric, mode: &str) -> (Process, tempfile::TempDir) {
    let (folder, port, direct) =
        (tempfile::TempDir::new().unwrap(), free_port().unwrap(), fabric.backing.postgres.url());
    let (host, server_port) = address_in(&direct).split_once(':').unwrap();
    let settings = format!(
        "[databases]\npostgres = host={host} port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = 100\n"
    );
    fs::write(folder.path().join("settings"), settings).unwrap();
    fs::write(folder.path().join("users"), "\"praxa\" \"test\"\n").unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut pooler = Command::new("pgbouncer");
    pooler.current_dir(&folder).args(["--quiet", "settings"]);
    if rustix::process::geteuid().is_root() {
        pooler.uid(65534);
    }
    let pooler = Process(pooler.spawn().unwrap());
    fabric.backing.set("PRAXA_DATABASE_URL", &direct.replace(address_in(&direct), &format!("127.0.0.1:{port}")));
    praxa_testkit::eventually("PgBouncer", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    (pooler, folder)
}

#[tokio::test]
async fn a_run_completes_through_pgbouncer() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let _pooler = start_pgbouncer(&mut fabric, "session").await;
    fabric.install().await;
    let api = fabric.api.clone();
    assert!(fabric.cli(&["doctor"]).await.contains("ok      postgres.sessions"));
    approved_run(&api, refund_task("pooled")).await;
    assert_eq!(settled(&api).await["balance"]["spentMicros"], 30);
    let show = sqlx::query_scalar::<_, String>("show idle_in_transaction_session_timeout");
    assert_eq!(show.fetch_one(&fabric.context().await.journal_database).await.unwrap(), "10s");
}

#[tokio::test]
async fn both_stores_are_reached_over_tls_and_only_with_the_right_certificates_which_can_be_renewed() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let folder = fabric.backing.directory.path().to_owned();
    make_certificates(&folder).await;
    let mut make = Command::new("sh");
    make.current_dir(&folder).args([
        "-ec",
        "
        mkdir first && cp ca.crt own.* first && ln -s first mounted
        cd postgres/data && cp ../../own.key server.key && cp ../../own.crt server.crt
        chown --reference . server.* && chmod 600 server.* && echo 'ssl = on' >>postgresql.conf",
    ]);
    succeed(make).await;
    fabric.backing.postgres.restart().await.unwrap();
    fabric.backing.nats.kill();
    let tls = "tls { cert_file: own.crt, key_file: own.key, ca_file: ca.crt, verify: true }";
    fabric.backing.nats = Nats::start_with(&folder, "test", None, tls).await.unwrap();
    let (nats, postgres) = (fabric.backing.nats.url(), fabric.backing.postgres.url().replace("?sslmode=disable", ""));
    for (name, value) in [
        ("PRAXA_NATS_URL", nats.as_str()),
        ("PRAXA_NATS_CA_FILE", "mounted/ca.crt"),
        ("PRAXA_NATS_CERTIFICATE_FILE", "mounted/own.crt"),
        ("PRAXA_NATS_KEY_FILE", "mounted/own.key"),
        ("PRAXA_DATABASE_URL", &postgres),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", "ca.crt"),
    ] {
        fabric.backing.set(name, value);
    }
    fabric.cli(&["migrate"]).await;
    for (name, store) in [("PRAXA_NATS_CA_FILE", "NATS"), ("PGSSLROOTCERT", "PostgreSQL")] {
        let mut command = fabric.command(&["migrate"]);
        command.env(name, "other.crt");
        let said = String::from_utf8(output(command).await.stderr).unwrap();
        assert!(said.contains(&format!("connecting to {store}")) && said.contains("certificate"), "{said}");
    }

    // As the kubelet updates a Secret.
    fabric.restart("billing").await;
    let mut renew = Command::new("sh");
    renew.current_dir(&folder).args(["-ec", "cp -r first second && ln -sfn second mounted && rm -r first"]);
    succeed(renew).await;
    fabric.backing.nats.restart().await.unwrap();
    until_ready(&fabric.backing.variables["PRAXA_BILLING_URL"]).await;
}

#[tokio::test]
async fn what_nats_2_9_and_2_10_stored_goes_on_under_the_server_that_is_shipped() {
    let mut fabric = Fabric::configure(Backing::start().await, BRIEF).await;
    let (folder, mut parked, mut ended) = (tempfile::TempDir::new().unwrap(), Vec::new(), Vec::new());
    for server in ["nats-2.9", "nats-2.10", "nats"] {
        SERVICES.into_iter().for_each(|service| fabric.kill(service));
        fabric.backing.nats.kill();
        fabric.backing.nats =
            Nats::start_with(folder.path(), "test", Some(installed(server).into()), "").await.unwrap();
        fabric.backing.set("PRAXA_NATS_URL", &fabric.backing.nats.url());
        if ended.is_empty() {
            fabric.install().await
        } else {
            fabric.restart_all().await
        }
        let run = approved_run(&fabric.api, refund_task(server)).await;
        fabric.until_messages_in("RUNS", 0).await;
        ended.push((portrait(&fabric.api, &run).await, run, upload(&fabric.api, "a.txt", "", server).await, server));
        // Only the stream has this one, and its wake is still in the queue.
        fabric.kill("scheduler");
        parked.push(start(&fabric.api, refund_task(&format!("{server}-queued"))).await);
    }
    fabric.cli(&["migrate"]).await;
    fabric.restart("scheduler").await;
    for run in parked {
        let approval = fabric.api.until(&run, "waiting_approval").await["pendingApproval"].take();
        fabric.api.decide(&run, &approval, "approved").await.ok();
        fabric.api.until(&run, "completed").await;
    }
    for (before, run, file, text) in ended {
        assert_eq!(portrait(&fabric.api, &run).await, before);
        let read = fabric.api.request("GET", &format!("/v1/files/{}/text", file["id"].as_str().unwrap())).send();
        assert!(read.await.unwrap().text().await.unwrap().contains(text));
    }
    assert_eq!((&settled(&fabric.api).await["totals"]["runs"], fabric.tools.runs_of("refund").len()), (&6.into(), 6));
}
