//! NATS and PostgreSQL as companies have them: shared, guarded, pooled, and slow to start.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
};

use async_nats::jetstream::{self, object_store, stream};
use praxa_servers::{Nats, free_port};
use praxa_testkit::{Backing, address_in};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    archive::{approved_run, refund_task},
    chaos::cluster::start_cluster,
    fabric::{Fabric, Process, output, settled, succeed, until_ready, upload},
};

async fn refusal_of(command: Command) -> String {
    let refused = output(command).await;
    assert!(!refused.status.success());
    String::from_utf8(refused.stderr).unwrap()
}

/// `settings` replace those of the same name.
async fn with_nats(fabric: &mut Fabric, settings: &str) -> String {
    fabric.backing.nats.kill();
    fabric.backing.nats = Nats::start_with(&fabric.path(""), "test", None, settings).await.unwrap();
    fabric.backing.set("PRAXA_NATS_URL", &fabric.backing.nats.url());
    address_in(&fabric.backing.nats.url()).to_owned()
}

#[tokio::test]
async fn another_applications_stream_is_refused_and_left_as_it_was() {
    let fabric = Fabric::configure(Backing::start().await, "").await;
    let jetstream = jetstream::new(fabric.context().await.nats);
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
    let nodes = start_cluster(&folder).await;
    fabric.backing.set("PRAXA_NATS_URL", &nodes[0].url());
    let jetstream = jetstream::new(fabric.context().await.nats);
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

#[tokio::test]
async fn a_run_completes_through_pgbouncer_on_a_nats_account_that_requires_limits() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let account = "jetstream: { max_bytes_required: true }, users: [{ user: praxa, password: test }]";
    with_nats(&mut fabric, &format!("authorization {{}}\naccounts {{ hosted: {{ {account} }} }}")).await;

    let (folder, port, direct) =
        (tempfile::TempDir::new().unwrap(), free_port().unwrap(), fabric.backing.postgres.url());
    let (host, server_port) = address_in(&direct).split_once(':').unwrap();
    let settings = format!(
        "[databases]\npostgres = host={host} port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = session\ndefault_pool_size = 100\n"
    );
    fs::write(folder.path().join("settings"), settings).unwrap();
    fs::write(folder.path().join("users"), "\"praxa\" \"test\"\n").unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut pooler = Command::new("pgbouncer");
    pooler
        .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
        .current_dir(&folder)
        .args(["--quiet", "settings"]);
    if rustix::process::geteuid().is_root() {
        pooler.uid(65534);
    }
    let _pooler = Process(pooler.spawn().unwrap());
    fabric.backing.set("PRAXA_DATABASE_URL", &direct.replace(address_in(&direct), &format!("127.0.0.1:{port}")));

    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    let (api, _) = fabric.operator.new_tenant(100_000_000).await;
    upload(&api, "a.txt", "", "kept").await;
    approved_run(&api, refund_task("pooled")).await;
    assert_eq!(settled(&api).await["balance"]["spentMicros"], 30);
    let show = sqlx::query_scalar::<_, String>("show idle_in_transaction_session_timeout");
    assert_eq!(show.fetch_one(&fabric.context().await.journal_database).await.unwrap(), "10s");
}

#[tokio::test]
async fn both_stores_are_reached_over_tls_and_only_with_the_right_certificates_which_can_be_renewed() {
    let mut fabric = Fabric::configure(Backing::start().await, "").await;
    let folder = fabric.backing.directory.path().to_owned();
    let mut make = Command::new("sh");
    make.current_dir(&folder).args([
        "-ec",
        "
        new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.crt
        $new -subj /CN=other -keyout other.key -out other.crt
        $new -subj /CN=own -keyout own.key -out own.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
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
