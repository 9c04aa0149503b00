//! `praxa dev`, and a real model calling a real tool.

use std::{
    fs,
    net::TcpStream,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
};

use praxa_testkit::{Api, address_in, eventually, installed, model::Model};
use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fabric::{Process, ROOT, binary, calls, first, output, praxa, praxa_at, succeed};

pub async fn start(mut command: Command, data: &Path) -> (Process, Api, Value) {
    _ = fs::remove_file(data.join("dev.json"));
    let mut process =
        Process(command.args(["--port", "0", "--data-dir"]).arg(data).stderr(Stdio::null()).spawn().unwrap());
    let info: Value = eventually("dev.json", async || {
        assert_eq!(process.0.try_wait().unwrap(), None);
        serde_json::from_slice(&fs::read(data.join("dev.json")).ok()?).ok()
    })
    .await;
    (process, Api::new(info["url"].as_str().unwrap(), info["api_key"].as_str().unwrap()), info)
}

fn servers_listening(info: &Value) -> usize {
    let is_listening = |name: &&str| TcpStream::connect(address_in(info[name].as_str().unwrap())).is_ok();
    ["nats_url", "database_url"].into_iter().filter(is_listening).count()
}

#[tokio::test]
async fn the_shop_example_survives_kill_9_and_ctrl_c_leaves_nothing_behind() {
    let (folder, model) = (TempDir::new().unwrap(), Model::start().await);
    // As under /root, PostgreSQL's user cannot enter the folder above the data.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let data = folder.path().join("data dir");
    let dev = || {
        let mut command = praxa();
        command
            .args(["dev", "--config", &format!("{ROOT}/examples/shop/praxa.toml")])
            .env("OPENAI_BASE_URL", &model.url)
            .env("PRAXA_MODEL", "m");
        command.env("PATH", format!("{}:{}", installed("python/bin"), std::env::var("PATH").unwrap()));
        command
    };
    let (killed, api, before) = start(dev(), &data).await;
    assert_eq!(fs::metadata(data.join("dev.json")).unwrap().permissions().mode() & 0o777, 0o600);
    let run = api
        .submit(
            calls(json!([[["get_order", {"order_id": 7}]], [["refund", {"order_id": 7, "amount": 80}]]])),
            json!({}),
        )
        .await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    let mut second = dev();
    second.arg("--data-dir").arg(&data);
    assert!(String::from_utf8_lossy(&output(second).await.stderr).contains("another `praxa dev` is using"));
    drop(killed);

    let (mut process, api, after) = start(dev(), &data).await;
    assert_eq!((&after["api_key"], servers_listening(&after)), (&before["api_key"], 2));
    api.decide(&run, &approval, "approved").await.ok();
    assert!(json!(api.events(&run).await).to_string().contains("Refunded $80.00 of order 7."));
    process.signal(Signal::INT);
    assert!(eventually("the exit", async || process.0.try_wait().unwrap()).await.success());
    assert_eq!(servers_listening(&before) + servers_listening(&after), 0);
}

#[tokio::test]
async fn it_waits_for_a_database_that_fails_its_first_requests() {
    let folder = TempDir::new().unwrap();
    let dev = || {
        let mut command = praxa();
        command.arg("dev").current_dir(folder.path());
        command
    };
    let (process, _, info) = start(dev(), &folder.path().join("data")).await;
    let flaky = "create sequence public.tries;
        create function public.flake() returns trigger language plpgsql as $$ begin
            if nextval('public.tries') <= 3 then perform pg_terminate_backend(pg_backend_pid()); end if; return new;
        end $$;
        create trigger flake before insert on gateway.sign_in_codes for each row execute function public.flake()";
    let connect = async |info: &Value| sqlx::PgPool::connect(info["database_url"].as_str().unwrap()).await.unwrap();
    sqlx::raw_sql(flaky).execute(&connect(&info).await).await.unwrap();
    drop(process);

    let (_process, _, info) = start(dev(), &folder.path().join("data")).await;
    let tries = sqlx::query_scalar::<_, i64>("select last_value from public.tries");
    assert_eq!(tries.fetch_one(&connect(&info).await).await.unwrap(), 4);
}

#[tokio::test]
async fn an_ordinary_user_can_start_it_without_a_model() {
    let folder = TempDir::new().unwrap();
    let mut command = praxa();
    if geteuid().is_root() {
        let copy = folder.path().join("praxa");
        assert!(Command::new("cp").arg(command.get_program()).arg(&copy).status().unwrap().success());
        chown(folder.path(), Some(65534), Some(65534)).unwrap();
        command = Command::new(copy);
        command.env_clear().env("PATH", "/usr/bin:/bin").uid(65534).gid(65534);
    }
    command.arg("dev").current_dir(folder.path());
    let (process, api, info) = start(command, &folder.path().join("data")).await;
    assert_eq!(api.get("/v1/usage").await.ok()["balance"]["availableMicros"], 100_000_000);
    assert!(
        api.post("/v1/execute", json!({"mode": "task", "task": {"input": "x"}}))
            .await
            .text
            .contains("No model is configured")
    );
    drop(process);
    eventually("the servers to follow their parent", async || (servers_listening(&info) == 0).then_some(())).await;
}

pub async fn start_llama() -> (Process, Api) {
    let port = praxa_servers::free_port().unwrap();
    let mut llama = Command::new(format!("{ROOT}/scripts/local-model/serve"));
    // With more threads than free cores it spins, and other tests run beside this one.
    llama.arg(port.to_string()).env("LLAMA_ARG_THREADS", "1").stdout(Stdio::null()).stderr(Stdio::null());
    let (llama, model) = (Process(llama.spawn().unwrap()), Api::new(&format!("http://127.0.0.1:{port}"), ""));
    eventually("llama.cpp", async || model.request("GET", "/health").send().await.ok()?.error_for_status().ok()).await;
    (llama, model)
}

#[tokio::test]
async fn a_real_model_calls_a_real_tool_and_answers() {
    let (folder, (_llama, model)) = (TempDir::new().unwrap(), start_llama().await);

    let servers = json!({"mcpServers": {"time": {"command": installed("python/bin/mcp-server-time"), "args": ["--local-timezone", "UTC"], "trustAnnotations": true}}});
    fs::write(folder.path().join("mcp.json"), servers.to_string()).unwrap();
    let mut command = praxa();
    command
        .args(["dev", "--mcp-config", "mcp.json"])
        .current_dir(folder.path())
        .env("OPENAI_BASE_URL", format!("{}/v1", model.url));
    command.envs([
        ("PRAXA_MODEL", "smollm2"),
        ("PRAXA_REQUIRE_FIRST_TOOL_CALL", "1"),
        ("PRAXA_MAX_OUTPUT_TOKENS", "60"),
    ]);
    let (_process, api, _) = start(command, &folder.path().join("data")).await;

    let run = api
        .submit(
            json!("Get the current time in timezone Asia/Tokyo."),
            json!({"tools": ["time.get_current_time"], "maxSteps": 3}),
        )
        .await;
    let mut stream = api.follow(&run, 0).await;
    while stream.frame().await.is_some() {}
    let events = stream.finish().await;
    assert_eq!(first(&events, "tool.started")["tool"], "time.get_current_time");
    assert!(first(&events, "tool.completed")["result"].to_string().contains("+09:00"));
    assert!(!api.until(&run, "completed").await["result"]["text"].as_str().unwrap().is_empty());
}

#[tokio::test]
async fn the_packages_run_the_readmes_example_outside_the_checkout() {
    let (folder, model) = (TempDir::new().unwrap(), Model::start().await);
    let script = "PRAXA_BINARY=$1 $0/scripts/dist . && dpkg-deb --extract praxa_*.deb . && tar -xf praxa-*.tar.gz && diff -r usr praxa-*/";
    let mut pack = Command::new("sh");
    pack.args(["-ec", script, ROOT]).arg(binary()).current_dir(&folder);
    succeed(pack).await;
    let (data, shop) = (folder.path().join("data"), "usr/share/praxa/examples/shop");
    let packaged = |arguments: &[&str]| {
        let mut command = praxa_at(&folder.path().join("usr/bin/praxa"));
        command.args(arguments).current_dir(&folder).env("PRAXA_DATA_DIR", &data).env_remove("PRAXA_NATS_SERVER");
        command.env("PATH", format!("{}:/usr/bin:/bin", installed("python/bin")));
        command.env("OPENAI_BASE_URL", &model.url).env("PRAXA_MODEL", "m");
        command
    };
    let (_process, api, _) = start(packaged(&["dev", "--config", &format!("{shop}/praxa.toml")]), &data).await;
    succeed(packaged(&["apply", shop])).await;
    let run = api.submit(calls(json!([[["refund", {"order_id": 7, "amount": 60}]]])), json!({})).await;
    let approval = api.until(&run, "waiting_approval").await["pendingApproval"].take();
    api.decide(&run, &approval, "approved").await.ok();
    assert!(json!(api.events(&run).await).to_string().contains("Refunded $60.00 of order 7."));
    assert!(succeed(packaged(&["doctor"])).await.lines().all(|line| line.starts_with("ok")));
    let mut processes = Command::new("ps");
    processes.args(["-ww", "-eo", "args"]);
    assert!(
        succeed(processes).await.contains(&format!("{}/usr/bin/../lib/praxa/nats-server", folder.path().display()))
    );
}
