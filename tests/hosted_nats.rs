//! A NATS that someone else runs: an account with limits and permissions, and a JetStream behind a leaf node.

use std::fs;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use praxa_servers::{Nats, free_port};
use praxa_testkit::{Backing, eventually};
use serde_json::{Value, json};

use crate::{
    archive::{BRIEF, approved_run, refund_task},
    doctor::findings,
    fabric::{Fabric, ROOT, SERVICES, settled, until_troubled, upload},
    stores::with_nats,
};

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({"jti": "1", "iat": 1, "name": "n", "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// The subjects that the docs ask for.
fn documented(verb: &str) -> Vec<String> {
    let page = fs::read_to_string(format!("{ROOT}/docs/deployment.md")).unwrap();
    serde_json::from_str(page.lines().find_map(|line| line.trim().strip_prefix(&format!("{verb}: "))).unwrap()).unwrap()
}

/// Replaces the fabric's NATS with one in operator mode. `user.creds` has the documented permissions, and `mute.creds` fewer.
async fn with_hosted_account(fabric: &mut Fabric) {
    let (operator, system, account) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({
        "subs": -1, "data": -1, "payload": -1, "conn": 50, "disk_storage": 16_i64 << 30, "streams": 4, "consumer": 20,
        "max_bytes_required": true,
    });
    let accounts = [(&system, json!({"type": "account"})), (&account, json!({"type": "account", "limits": limits}))]
        .map(|(key, claims)| format!("{}: {}\n", key.public_key(), jwt(&operator, key, claims)));
    let settings = format!(
        "authorization {{}}\noperator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}}}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        accounts.concat()
    );
    for (file, withheld) in [("user.creds", ""), ("mute.creds", "hurry.>")] {
        let allow =
            |verb| json!({"allow": Vec::from_iter(documented(verb).into_iter().filter(|subject| subject != withheld))});
        let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1, "pub": allow("publish"), "sub": allow("subscribe")});
        let user = KeyPair::new_user();
        let credentials = format!(
            "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            jwt(&account, &user, claims),
            user.seed().unwrap()
        );
        fs::write(fabric.path(file), credentials).unwrap();
    }
    let address = with_nats(fabric, &settings).await;
    fabric.backing.set("PRAXA_NATS_URL", &format!("nats://{address}"));
    fabric.backing.set("PRAXA_NATS_CREDENTIALS_FILE", fabric.path("user.creds").to_str().unwrap());
}

/// A run with a large value, a file, the trim, the index and a backup use every kind of subject.
async fn use_everything(fabric: &Fabric, name: &str) {
    let file = upload(&fabric.api, "a.txt", "", name).await;
    let run = approved_run(&fabric.api, refund_task(name)).await;
    assert!(fabric.api.get("/v1/runs").await.text.contains(crate::fabric::id_of(&run)));
    let has_session = async || fabric.api.get("/v1/telemetry/sessions").await.ok()["data"].get(0).cloned();
    eventually("telemetry", has_session).await;
    assert_eq!(
        fabric.api.call("DELETE", &format!("/v1/files/{}", file["id"].as_str().unwrap()), Value::Null).await.status,
        204
    );
    settled(&fabric.api).await;
    fabric.until_messages_in("RUNS", 0).await;
    fabric.cli(&["admin", "backup", name]).await;
}

#[tokio::test]
async fn a_backup_moves_to_an_account_with_limits_and_only_the_documented_permissions() {
    let mut own = Fabric::start(BRIEF).await;
    use_everything(&own, "own").await;
    SERVICES.into_iter().for_each(|service| own.kill(service));

    let mut fabric = Fabric::configure(Backing::start().await, BRIEF).await;
    for name in ["PRAXA_MASTER_KEYS", "PRAXA_SIGNING_KEYS"] {
        fabric.backing.set(name, &own.backing.variables[name]);
    }
    with_hosted_account(&mut fabric).await;
    fabric.cli(&["admin", "restore", own.path("own").to_str().unwrap(), "--open-runs", "resume"]).await;
    fabric.restart_all().await;
    fabric.api = fabric.operator.with_token(&own.api.token);
    use_everything(&fabric, "hosted").await;
    assert_eq!(settled(&fabric.api).await["totals"]["runs"], 2);
    assert!(!fabric.logs().contains("Permissions Violation"));
    assert_eq!(findings(&fabric, &[]).await["nats.permissions"].0, "ok");

    fabric.backing.set("PRAXA_NATS_CREDENTIALS_FILE", "mute.creds");
    fabric.add_config("log_mebibytes = 8192");
    let found = findings(&fabric, &[]).await;
    assert_eq!(found["nats.permissions"].1, "Let the user publish to hurry.>, subscribe to hurry.>.");
    assert!(found["nats.room"].1.starts_with("NATS allows 16384 MiB, and the streams reserve 25600."));
    fabric.restart("billing").await;
    until_troubled(&fabric, "billing", "Permissions Violation for Subscription").await;
}

#[tokio::test]
async fn the_streams_can_be_in_another_domain_than_the_server_that_is_connected_to() {
    let (mut fabric, port) = (Fabric::configure(Backing::start().await, BRIEF).await, free_port().unwrap());
    let store = |domain: &str| format!("jetstream {{ store_dir: nats, domain: {domain}, max_file_store: 1TB }}");
    let (folder, settings) =
        (tempfile::TempDir::new().unwrap(), format!("{}\nleafnodes {{ listen: '127.0.0.1:{port}' }}", store("hub")));
    let _hub = Nats::start_with(folder.path(), "test", None, &settings).await.unwrap();
    let remote = format!("leafnodes {{ remotes: [{{ url: 'nats://praxa:test@127.0.0.1:{port}' }}] }}");
    with_nats(&mut fabric, &format!("{}\n{remote}", store("edge"))).await;
    let edge = fabric.context().await.nats;
    fabric.backing.set("PRAXA_NATS_DOMAIN", "hub");
    fabric.install().await;
    use_everything(&fabric, "domain").await;
    assert_eq!(edge.jetstream.request::<_, _, Value>("INFO", &json!({})).await.unwrap()["streams"], 0);
}
