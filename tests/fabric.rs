//! Each service as a process of `praxa serve`, with a stand-in model and tool server.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Output},
};

use praxa_servers::free_port;
use praxa_testkit::{Api, Backing, eventually, issuer::SigningKey, model::Model, tools::Tools};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const EGRESS: &str = "[egress]\nallow = ['127.0.0.0/8']\n";
pub const SERVICES: [&str; 6] = ["approval", "billing", "collector", "scheduler", "webhook-dispatcher", "gateway"];

/// Killed when dropped, as by `kill -9`.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Process {
    /// Waits for a `STOP` to take effect, since the process's other threads run on until then.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
    }
}

/// The binary, or `PRAXA_BINARY`, with none of the variables that the person running the tests has set.
pub fn praxa() -> Command {
    praxa_at(&binary())
}

pub fn binary() -> PathBuf {
    std::env::var_os("PRAXA_BINARY").unwrap_or(env!("CARGO_BIN_EXE_praxa").into()).into()
}

pub fn praxa_at(binary: &Path) -> Command {
    let kept = ["PATH", "PRAXA_LOG", "PRAXA_NATS_SERVER", "PRAXA_POSTGRES_BIN", "XDG_CACHE_HOME"];
    let mut command = Command::new(binary);
    command
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| kept.contains(&name.as_str())))
        .env("HOME", "/nonexistent");
    command.stdin(std::process::Stdio::null());
    command
}

pub async fn output(command: Command) -> Output {
    tokio::process::Command::from(command).output().await.unwrap()
}

/// What it prints.
pub async fn succeed(command: Command) -> String {
    let name = format!("{:?} {:?}", command.get_program(), command.get_args());
    let Output { status, stdout, stderr } = output(command).await;
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{name}: {stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// What it says, when it fails.
pub async fn refusal_of(command: Command) -> String {
    let refused = output(command).await;
    assert!(!refused.status.success());
    String::from_utf8(refused.stderr).unwrap()
}

pub fn calls(steps: Value) -> Value {
    json!({"steps": steps})
}

pub fn task(task: Value, context: Value) -> Value {
    json!({"mode": "task", "task": task, "context": context})
}

/// Submits a task, and returns the run's path.
pub async fn start(api: &Api, task: Value) -> String {
    api.post("/v1/execute", task).await.ok()["links"]["self"].as_str().unwrap().to_owned()
}

/// With the type that a browser guessed, or none. Returns the file.
pub async fn upload(api: &Api, name: &str, guess: &str, bytes: impl Into<Vec<u8>>) -> Value {
    let request = api.request("POST", &format!("/v1/files?name={name}")).body(bytes.into());
    api.send(if guess.is_empty() { request } else { request.header("content-type", guess) }).await.ok()
}

/// Runs a task to its end, and returns the run and its events.
pub async fn finish(api: &Api, task: Value) -> (Value, Vec<Value>) {
    let run = start(api, task).await;
    let events = api.events(&run).await;
    (api.get(&run).await.ok(), events)
}

pub struct Fabric {
    processes: Vec<(&'static str, Process)>,
    /// What is started from now on.
    pub binary: PathBuf,
    pub backing: Backing,
    pub model: Model,
    pub tools: Tools,
    pub api: Api,
    pub operator: Api,
    pub tenant: String,
}

impl Fabric {
    /// `config` follows the table of the tool server `shop`. The tenant has $100.
    pub async fn start(config: &str) -> Self {
        Self::start_on(Backing::start().await, config).await
    }

    pub async fn start_on(backing: Backing, config: &str) -> Self {
        let mut fabric = Self::configure(backing, config).await;
        fabric.install().await;
        fabric
    }

    /// Migrates, starts the services and makes the tenant.
    pub async fn install(&mut self) {
        let (first, second) = tokio::join!(output(self.command(&["migrate"])), output(self.command(&["migrate"])));
        assert!(first.status.success() && second.status.success(), "{first:?} {second:?}");
        self.restart_all().await;
        (self.api, self.tenant) = self.operator.new_tenant(100_000_000).await;
    }

    /// Nothing is migrated or started.
    pub async fn configure(mut backing: Backing, config: &str) -> Self {
        let (model, tools) = tokio::join!(Model::start(), Tools::start());
        let path = backing.directory.path().join("praxa.toml");
        let models =
            model.config("main", "openai", "api_key_env = 'MODEL_KEY'") + &model.config("claude", "anthropic", "");
        fs::write(&path, format!("lanes.default = ['main']\n{models}{}", tools.config("shop", config))).unwrap();
        backing.set("PRAXA_CONFIG", path.to_str().unwrap());
        backing.set("MODEL_KEY", "sk-operator");
        for service in SERVICES {
            backing.set(&url_variable(service), &format!("http://127.0.0.1:{}", free_port().unwrap()));
        }
        let operator = Api::new(&backing.variables["PRAXA_GATEWAY_URL"], &backing.variables["PRAXA_OPERATOR_TOKEN"]);
        Self {
            processes: Vec::new(),
            binary: binary(),
            backing,
            model,
            tools,
            api: operator.clone(),
            operator,
            tenant: String::new(),
        }
    }

    /// For the processes that start from now on.
    pub fn add_config(&self, more: &str) {
        let path = self.backing.directory.path().join("praxa.toml");
        fs::write(&path, format!("{}\n{more}", fs::read_to_string(&path).unwrap())).unwrap();
    }

    pub async fn restart_all(&mut self) {
        for service in SERVICES {
            self.restart(service).await;
        }
    }

    /// A client of the same stores.
    pub async fn context(&self) -> praxa_service::Context {
        praxa_service::Context::new(Default::default(), self.backing.environment()).await.unwrap()
    }

    pub async fn log(&self) -> praxa_journal::Log {
        let config = fs::read_to_string(&self.backing.variables["PRAXA_CONFIG"]).unwrap();
        let context =
            praxa_service::Context::new(praxa_config::Config::parse(&config).unwrap(), self.backing.environment());
        context.await.unwrap().open_log().await.unwrap()
    }

    pub async fn until_messages_in(&self, stream: &str, count: u64) {
        let jetstream = self.context().await.nats.jetstream;
        let held = async || Some(jetstream.get_stream(stream).await.ok()?.cached_info().state.messages);
        eventually(&format!("{count} messages in {stream}"), async || held().await.filter(|held| *held == count)).await;
    }

    /// Also returns a client for each person, who signs in with a JWT.
    pub async fn with_people<const N: usize>(names: [&str; N]) -> (Self, [Api; N]) {
        Self::with_people_and("", names).await
    }

    pub async fn with_people_and<const N: usize>(config: &str, names: [&str; N]) -> (Self, [Api; N]) {
        let key = SigningKey::new("key");
        let jwks = axum::Json(key.jwks.clone());
        let issuer = praxa_testkit::serve(axum::Router::new().fallback(move || async { jwks })).await;
        let fabric = Self::start(&format!("{config}\n{}", SigningKey::config(&issuer))).await;
        let scopes = "execute:write runs:read runs:write approvals:write";
        let people =
            names.map(|name| fabric.api.with_token(&key.sign(&SigningKey::claims(&fabric.tenant, name, scopes))));
        (fabric, people)
    }

    /// The names of the tools that the last model call was offered.
    pub fn offered(&self) -> Vec<String> {
        let tools = self.model.last().1["tools"].as_array().cloned().unwrap_or_default();
        tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.api.call("PUT", path, body).await.ok()
    }

    /// The path of a file that the commands can read.
    pub fn path(&self, name: &str) -> PathBuf {
        self.backing.directory.path().join(name)
    }

    /// The tables of a new backup that hold that text.
    pub async fn tables_with(&self, text: &str) -> Vec<String> {
        let backup = self.path(&praxa_service::random_id::<8>("backup"));
        self.cli(&["admin", "backup", backup.to_str().unwrap()]).await;
        let tables = fs::read_dir(backup).unwrap().map(|file| file.unwrap().path());
        let holding = tables.filter(|path| path.extension().unwrap() == "copy").filter(|path| {
            let rows = fs::read_to_string(path).unwrap();
            rows.contains(text) || rows.contains(&hex::encode(text))
        });
        let mut names = Vec::from_iter(holding.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()));
        names.sort();
        names
    }

    /// The binary with the services' variables, and the tenant's key.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = praxa_at(&self.binary);
        command
            .args(arguments)
            .envs(&self.backing.variables)
            .env("PRAXA_URL", &self.api.url)
            .env("PRAXA_API_KEY", &self.api.token);
        command.current_dir(self.backing.directory.path());
        command
    }

    /// What a command prints, when it succeeds.
    pub async fn cli(&self, arguments: &[&str]) -> String {
        succeed(self.command(arguments)).await
    }

    /// Kills every replica.
    pub fn kill(&mut self, service: &str) {
        self.processes.retain(|(name, _)| *name != service);
    }

    /// The oldest replica.
    pub fn process(&mut self, service: &str) -> &mut Process {
        &mut self.processes.iter_mut().find(|(name, _)| *name == service).unwrap().1
    }

    pub async fn restart(&mut self, service: &'static str) {
        self.restart_with(service, &[]).await;
    }

    pub async fn restart_with(&mut self, service: &'static str, variables: &[(&str, &str)]) {
        self.kill(service);
        self.serve(service, self.backing.variables[&url_variable(service)].clone(), variables).await;
    }

    /// Returns its URL.
    pub async fn add_replica(&mut self, service: &'static str, variables: &[(&str, &str)]) -> String {
        self.serve(service, format!("http://127.0.0.1:{}", free_port().unwrap()), variables).await
    }

    /// A second gateway, which uses a second billing replica.
    pub async fn second_front(&mut self) -> String {
        let billing = self.add_replica("billing", &[]).await;
        self.add_replica("gateway", &[("PRAXA_BILLING_URL", &billing)]).await
    }

    pub fn logs(&self) -> String {
        fs::read_to_string(self.backing.directory.path().join("services.log")).unwrap_or_default()
    }

    pub async fn sql(&self, statement: &'static str) -> Vec<sqlx::postgres::PgRow> {
        sqlx::raw_sql(statement)
            .fetch_all(&sqlx::PgPool::connect(&self.backing.postgres.url()).await.unwrap())
            .await
            .unwrap()
    }

    /// Runs the statement, and keeps its locks until what is returned is dropped.
    pub async fn lock(&self, statement: String) -> sqlx::PgConnection {
        let mut connection =
            <sqlx::PgConnection as sqlx::Connection>::connect(&self.backing.postgres.url()).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("begin; {statement}"))).execute(&mut connection).await.unwrap();
        connection
    }

    /// Until this many statements that begin so wait for a lock.
    pub async fn until_blocked(&self, beginning: &str, count: usize) {
        let are_blocked = async || {
            let blocked = self.sql("select query from pg_stat_activity where wait_event_type = 'Lock'").await;
            let texts = blocked.iter().map(|row| sqlx::Row::get::<&str, _>(row, 0));
            (texts.filter(|text| text.starts_with(beginning)).count() >= count).then_some(())
        };
        eventually(beginning, are_blocked).await;
    }

    pub async fn put_policy(&self, rules: Value) {
        self.api.call("PUT", "/v1/policy", json!({"rules": rules})).await.ok();
    }

    /// Small refunds pass, huge ones are denied, and those between wait for a person.
    pub async fn rule_refunds(&self) {
        let rule = |when: &str, decision: &str| json!({"name": decision, "tool": "*.refund", "when": when, "decision": decision});
        let rules = [
            rule("args.amount <= 50", "auto"),
            rule("args.amount > 50", "human_approval"),
            rule("args.amount > 1000", "deny"),
        ];
        let limit =
            json!({"name": "a/day", "tool": "app.refund", "per": "subject", "max": 1000000, "windowSeconds": 86400});
        self.put("/v1/policy", json!({"rules": rules, "limits": [limit]})).await;
    }

    /// A key that starts, reads, steers and approves.
    pub async fn member(&self, subject: &str, groups: &[&str]) -> Api {
        let scopes = ["execute:write", "runs:read", "runs:write", "approvals:write"];
        let key = json!({"name": subject, "subject": subject, "groups": groups, "scopes": scopes});
        self.api.with_token(self.api.post("/v1/keys", key).await.ok()["key"].as_str().unwrap())
    }

    /// The messages of the last model call, as one text.
    pub fn told(&self) -> String {
        let messages = self.model.last().1["messages"].as_array().cloned().unwrap();
        messages.iter().filter_map(|message| Some(format!("{}\n", message["content"].as_str()?))).collect()
    }

    /// Waits until the inbox has this many items.
    pub async fn inbox(&self, count: usize) -> Vec<Value> {
        let items = async || self.api.get("/v1/approvals").await.body["data"].as_array().cloned();
        eventually(&format!("{count} in the inbox"), async || items().await.filter(|items| items.len() == count)).await
    }

    /// Decides the one approval that is pending, and returns its run's path.
    pub async fn decide_pending(&self, decision: &str) -> String {
        let item = self.inbox(1).await.remove(0);
        let run = format!("/v1/runs/{}", item["runId"].as_str().unwrap());
        self.api.decide(&run, &item, decision).await.ok();
        run
    }

    /// A run that waits for approval of one refund, and that approval.
    pub async fn park(&self, arguments: Value) -> (String, Value) {
        let run = self.api.submit(calls(json!([[["refund", arguments]]])), json!({})).await;
        let approval = self.api.until(&run, "waiting_approval").await["pendingApproval"].take();
        (run, approval)
    }

    async fn serve(&mut self, service: &'static str, url: String, variables: &[(&str, &str)]) -> String {
        let log =
            File::options().create(true).append(true).open(self.backing.directory.path().join("services.log")).unwrap();
        let mut command = self.command(&["serve", service, "--listen", url.trim_start_matches("http://")]);
        self.processes.push((service, Process(command.envs(variables.iter().copied()).stderr(log).spawn().unwrap())));
        until_ready(&url).await;
        url
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}

pub fn url_variable(service: &str) -> String {
    format!("PRAXA_{}_URL", service.to_uppercase().replace('-', "_"))
}

pub fn id_of(run: &str) -> &str {
    run.rsplit('/').next().unwrap()
}

pub async fn until_ready(url: &str) {
    let probe = Api::new(url, "");
    eventually(url, async || probe.request("GET", "/readyz?only=stores").send().await.ok()?.error_for_status().ok())
        .await;
}

/// Waits until a service's `/readyz` says this, and checks that its log does too.
pub async fn until_troubled(fabric: &Fabric, service: &str, trouble: &str) {
    let probe = Api::new(&fabric.backing.variables[&url_variable(service)], "");
    let ask = async || Some(probe.get("/readyz").await).filter(|reply| reply.text.contains(trouble));
    assert_eq!(eventually(trouble, ask).await.status, 503);
    assert!(fabric.logs().contains(trouble));
}

/// Makes `ca`, `own` for 127.0.0.1, and an unrelated `other`, each as a `.crt` and a `.key`.
pub async fn make_certificates(folder: &Path) {
    let script = "mkdir -p \"$0\" && cd \"$0\"
        new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.crt
        $new -subj /CN=other -keyout other.key -out other.crt
        $new -subj /CN=own -keyout own.key -out own.crt -CA ca.crt -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut make = Command::new("sh");
    make.args(["-ec", script]).arg(folder);
    succeed(make).await;
}

/// Waits until the tenant has nothing held, and returns its usage.
pub async fn settled(api: &Api) -> Value {
    eventually("nothing held", async || {
        Some(api.get("/v1/usage").await.body).filter(|usage| usage["balance"]["heldMicros"] == 0)
    })
    .await
}

pub fn first<'a>(events: &'a [Value], kind: &str) -> &'a Value {
    events.iter().find(|event| event["type"] == kind).unwrap_or_else(|| panic!("no {kind} in {events:?}"))
}
