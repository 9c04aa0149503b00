//! `scripts/up`, as a new user meets it, in a copy of the checkout and with a stand-in for the container engine.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use praxa_testkit::installed;
use serde_json::Value;
use tempfile::TempDir;

use crate::fabric::{ROOT, binary, output, succeed};

const SHOP: &str = "examples/shop/praxa.toml";

#[tokio::test]
async fn it_says_what_is_in_use_applies_an_edit_and_stops_nothing_for_a_bad_file_or_other_data() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut copy = Command::new("sh");
    let script = "tar -C $0 -c --exclude '*.env' scripts deploy examples | tar -x; cp $0/tests/up/docker $1 .; ln -s $2 compose; chmod -R a+rX .";
    copy.args(["-ec", script, ROOT]).arg(binary()).arg(installed("deploy/bin/docker-compose")).current_dir(&folder);
    succeed(copy).await;
    let up = async |arguments: &[&str], model: &[(&str, &str)]| {
        let mut up = Command::new(path("scripts/up"));
        let programs = format!("{}:{}:/usr/bin:/bin", folder.path().display(), installed("python/bin"));
        up.args(arguments).current_dir(&folder).env_clear().envs([("PATH", &*programs), ("HOME", "/nonexistent")]);
        up.env("STATE", folder.path()).envs(model.iter().copied());
        let said = output(up).await;
        (said.status.success(), String::from_utf8(said.stderr).unwrap())
    };
    let running = || serde_json::from_slice::<Value>(&fs::read(path("running")).unwrap()).unwrap();

    let (is_up, said) = up(&[], &[]).await;
    assert!(is_up && said.contains("Configuration: none") && said.contains("refused until there is a model"), "{said}");

    let ollama = [("OLLAMA_HOST", "localhost:11434"), ("PRAXA_MODEL", "qwen3")];
    let (is_up, said) = up(&["--config", SHOP], &ollama).await;
    assert!(is_up && said.contains(&format!("{SHOP}\nModels: qwen3")) && said.contains("Tools:  shop"), "{said}");
    let before = running();
    let (variables, mounts) = (&before["scheduler"]["environment"], before["scheduler"]["volumes"].as_array().unwrap());
    assert_eq!(
        [&variables["OLLAMA_HOST"], &variables["PRAXA_CONFIG"]],
        ["host.docker.internal:11434", "/srv/praxa/praxa.toml"]
    );
    let beside = mounts.iter().find(|mount| mount["target"] == "/srv/praxa").unwrap();
    assert!(fs::exists(format!("{}/server.py", beside["source"].as_str().unwrap())).unwrap());

    // Compose replaces a container whose definition has changed.
    fs::write(path(SHOP), fs::read_to_string(path(SHOP)).unwrap() + "[limits]\nmax_steps = 5\n").unwrap();
    assert!(up(&["--config", SHOP], &ollama).await.0);
    let after = running();
    assert!(
        before["gateway"] != after["gateway"]
            && before["migrate"] != after["migrate"]
            && before["nats"] == after["nats"]
    );

    fs::copy(path(SHOP), path("beside-the-secrets.toml")).unwrap();
    assert!(up(&["--config", "beside-the-secrets.toml"], &ollama).await.1.contains("its folder holds secrets"));
    let after = running();
    assert_eq!(after["scheduler"]["volumes"].as_array().unwrap().len(), 1);

    fs::write(path("typo.toml"), "[limits]\nmax_step = 5\n").unwrap();
    let unreadable = if rustix::process::geteuid().is_root() { 0o600 } else { 0 };
    fs::set_permissions(path(SHOP), Permissions::from_mode(unreadable)).unwrap();
    for (file, cause) in [("typo.toml", "max_step"), (SHOP, "Permission denied")] {
        let (is_up, said) = up(&["--config", file], &ollama).await;
        assert!(!is_up && said.contains(cause) && running() == after, "{said}");
    }

    let secrets = path("deploy/compose/.env");
    let another = fs::read_to_string(&secrets).unwrap().replace("POSTGRES_PASSWORD=", "POSTGRES_PASSWORD=0");
    for change in [&(|| fs::write(&secrets, &another)) as &dyn Fn() -> _, &|| fs::remove_file(&secrets)] {
        change().unwrap();
        let (is_up, said) = up(&[], &ollama).await;
        assert!(!is_up && said.contains("belongs to another .env") && said.contains("just down --volumes"), "{said}");
    }
    assert!(running() == after && !secrets.exists());
}
