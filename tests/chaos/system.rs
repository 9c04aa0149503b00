//! What is put under faults, and the world around it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::Command,
    sync::atomic::AtomicUsize,
    time::Duration,
};

use async_nats::jetstream;
use praxa_servers::{Nats, Postgres, free_port};
use praxa_testkit::{Api, eventually, model::Model, proxy::Proxy, receiver::Receiver, tools::Tools};
use serde_json::json;
use tempfile::TempDir;

use super::{
    client::{Client, GIVE_UP},
    cluster::{connect, start_cluster},
    work::POT,
};
use crate::{
    fabric::{EGRESS, Process, SERVICES, binary, id_of, output, praxa_at, succeed, until_ready, url_variable},
    isolation::Disk,
};

/// The last has enough for only a few runs at once, and runs out.
const CREDITS: [u64; 3] = [1_000_000_000, 1_000_000_000, 9_000];
/// Short, so that trimming, sweeping and retries all happen among the faults.
const SETTINGS: &str = "timeout_seconds = 3\n[storage]\nreplicas = 3\nkeep_in_log_seconds = 3\n[billing]\nadmit_within_seconds = 3\n\
                        [webhooks]\ntimeout_seconds = 3\nretry_seconds = [1, 1, 1, 1, 2, 2, 2, 2, 4, 4]\n";

pub struct Replica {
    pub service: &'static str,
    address: String,
    pub process: Option<Process>,
}

pub struct System {
    pub replicas: Vec<Replica>,
    pub nats: Vec<Nats>,
    pub postgres: Postgres,
    pub proxies: BTreeMap<String, Proxy>,
    /// What is launched from now on.
    pub binary: PathBuf,
    /// Each NATS node's, and then PostgreSQL's.
    pub disks: Vec<Disk>,
    variables: BTreeMap<String, String>,
    /// What sets the clock of each service's second replica.
    skew: [(&'static str, String); 3],
    directory: TempDir,
}

pub struct Tenant {
    pub id: String,
    pub client: Client,
    pub credit: u64,
}

/// The parties whose own records are the evidence.
pub struct World {
    pub tenants: Vec<Tenant>,
    pub tools: Tools,
    pub receiver: Receiver,
    pub submitted: AtomicUsize,
    /// The replicas are of the release before this one, or were.
    pub began_old: bool,
    nats: praxa_journal::NatsClient,
}

impl World {
    pub async fn until_trimmed(&self, tenant: usize, run: &str) -> Result<(), String> {
        let subject = format!("runs.{}.{}", self.tenants[tenant].id, id_of(run));
        let stream = self.nats.jetstream.get_stream_no_info("RUNS").await.unwrap();
        let is_gone = async || {
            let last = stream.get_last_raw_message_by_subject(&subject).await;
            last.is_err_and(|error| error.kind() == jetstream::stream::LastRawMessageErrorKind::NoMessageFound)
        };
        let waiting = async {
            while !is_gone().await {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::time::timeout(GIVE_UP / 2, waiting).await.map_err(|_| "it stayed in the stream while parked".to_owned())
    }
}

impl System {
    pub async fn start(first_binary: PathBuf, skew_seconds: i64) -> (Self, World) {
        let (directory, mut model, mut tools) = (TempDir::new().unwrap(), Model::start().await, Tools::start().await);
        let (folder, mut disks) = (directory.path(), Vec::new());
        for name in ["node0/nats", "node1/nats", "node2/nats"] {
            disks.push(Disk::mount(folder.join(name)).await);
        }
        disks.push(Disk::mount(folder.join("database")).await);
        let (nats, postgres) =
            (start_cluster(&directory, "nats").await, Postgres::start(&disks[3].0, "test").await.unwrap());
        let began_old = first_binary != binary();
        let mut system = Self {
            replicas: Vec::new(),
            nats,
            postgres,
            proxies: BTreeMap::new(),
            binary: first_binary,
            disks,
            variables: praxa_service::new_secrets(),
            skew: clock_off_by(skew_seconds).await,
            directory,
        };

        let mut nats_urls = Vec::new();
        for node in 0..3 {
            nats_urls.push(system.front(&format!("NATS node {node}"), system.nats[node].url()).await);
        }
        let database_url = system.front("PostgreSQL", system.postgres.url()).await;
        (model.url, tools.url) =
            (system.front("the model", model.url).await, system.front("the tools", tools.url).await);
        let (path, models) =
            (system.directory.path().join("praxa.toml"), model.config("main", "openai", "max_attempts = 10"));
        fs::write(&path, format!("{models}max_output_tokens = 100\n{}{EGRESS}", tools.config("shop", SETTINGS)))
            .unwrap();
        system.variables.extend([
            ("PRAXA_NATS_URL".to_owned(), nats_urls.join(",")),
            ("PRAXA_DATABASE_URL".to_owned(), database_url),
            ("PRAXA_CONFIG".to_owned(), path.to_str().unwrap().to_owned()),
        ]);
        for service in SERVICES {
            let addresses = [(); 2].map(|()| format!("127.0.0.1:{}", free_port().unwrap()));
            let proxy = Proxy::start(addresses.to_vec()).await;
            system.variables.insert(url_variable(service), format!("http://{}", proxy.address));
            system.proxies.insert(service.to_owned(), proxy);
            system.replicas.extend(addresses.map(|address| Replica { service, address, process: None }));
        }
        system.migrate().await;
        (0..system.replicas.len()).for_each(|replica| system.launch(replica));
        for replica in &system.replicas {
            until_ready(&format!("http://{}", replica.address)).await;
        }

        let receiver = Receiver::start(200).await;
        let endpoint = system.front("the webhook receiver", receiver.url.clone()).await;
        let operator = Api::new(&system.variables["PRAXA_GATEWAY_URL"], &system.variables["PRAXA_OPERATOR_TOKEN"]);
        let mut tenants = Vec::new();
        for credit in CREDITS {
            let (api, id) = operator.new_tenant(credit).await;
            let small =
                json!({"name": "small", "tool": "shop.refund", "when": "args.amount <= 50", "decision": "auto"});
            let mut pack = json!({"rules": [small]});
            if !began_old {
                pack["rules"][0]["tool"] = json!("*.refund");
                pack["limits"] = json!([{"name": "pot", "when": "has(args.pot)", "per": "args.pot", "max": POT, "windowSeconds": 86400}]);
            }
            api.call("PUT", "/v1/policy", pack).await.ok();
            api.call("PUT", "/v1/agents/clerk", json!({})).await.ok();
            api.call("PUT", "/v1/agents/lead", json!({"agents": ["clerk"]})).await.ok();
            api.post("/v1/webhooks", json!({"url": endpoint})).await.ok();
            tenants.push(Tenant { id, client: Client(api), credit });
        }
        let nats = connect(&system.nats).await.unwrap();
        (system, World { tenants, tools, receiver, submitted: AtomicUsize::new(0), began_old, nats })
    }

    pub async fn migrate(&self) {
        eventually("the cluster", async || {
            let mut migrate = praxa_at(&self.binary);
            migrate.arg("migrate").envs(&self.variables);
            let migrated = output(migrate).await;
            eprint!("{}", String::from_utf8_lossy(&migrated.stderr));
            migrated.status.success().then_some(())
        })
        .await;
    }

    pub fn launch(&mut self, replica: usize) {
        let Replica { service, address, process } = &mut self.replicas[replica];
        *process = None;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory.path().join(format!("{service}-{}.log", replica % 2)));
        let mut command = praxa_at(&self.binary);
        command.envs(self.skew.iter().filter(|_| replica % 2 == 1).cloned());
        command.args(["serve", service, "--listen", address]).envs(&self.variables).stderr(log.unwrap());
        *process = Some(Process(command.spawn().unwrap()));
    }

    /// The node that leads the run log, and how many messages that has.
    pub async fn log_state(&self) -> Option<(usize, u64)> {
        let stream = connect(&self.nats).await?.jetstream.get_stream("RUNS").await.ok()?;
        let info = stream.cached_info();
        Some((info.cluster.as_ref()?.leader.as_ref()?.strip_prefix("node")?.parse().ok()?, info.state.messages))
    }

    pub async fn until_archived_only(&self) {
        eventually("an empty log", async || self.log_state().await.filter(|(_, messages)| *messages == 0)).await;
    }

    pub async fn sql(&self, statement: String) {
        let database = sqlx::PgPool::connect(&self.postgres.url()).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&database).await.unwrap();
    }

    async fn front(&mut self, name: &str, url: String) -> String {
        let (proxy, url) = Proxy::before(&url).await;
        self.proxies.insert(name.to_owned(), proxy);
        url
    }
}

/// The variables with which libfaketime moves a process's time of day.
async fn clock_off_by(seconds: i64) -> [(&'static str, String); 3] {
    let mut find = Command::new("faketime");
    find.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
    let variables = [
        ("LD_PRELOAD", succeed(find).await.trim().to_owned()),
        ("FAKETIME", format!("{seconds:+}s")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
    ];
    let (mut date, before) = (Command::new("date"), praxa_journal::now_ms());
    date.arg("+%s%3N").envs(variables.clone());
    let said: i64 = succeed(date).await.trim().parse().unwrap();
    assert!((before..=praxa_journal::now_ms()).contains(&(said - seconds * 1000)), "the clock was not moved");
    variables
}

impl Drop for System {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.directory.disable_cleanup(true);
            eprintln!("The logs are in {}.", self.directory.path().display());
        }
    }
}
