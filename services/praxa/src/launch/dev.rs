//! `praxa dev`: the real services on real servers, in one process.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    net::Ipv4Addr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail};
use backon::{ConstantBuilder, Retryable};
use clap::{Args, ValueEnum};
use praxa_client::Client;
use praxa_config::{Config, process_variables};
use praxa_contract::access::{Tenant, TenantRequest};
use praxa_providers::NO_MODEL_ADVICE;
use praxa_servers::{Nats, Postgres, write_private};
use praxa_service::{Context, Environment, random_id, telemetry};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use super::{ConfigFiles, Service, describe, migrate, on_signal};
use crate::output;

pub const DEFAULT_PORT: u16 = 7420;
const CREDIT_MICROS: u64 = 100_000_000;
/// A second apart.
const MAX_TRIES: usize = 60;

#[derive(Args)]
pub struct Arguments {
    /// Where everything is kept [default: ~/.local/share/praxa]
    #[arg(long, env = "PRAXA_DATA_DIR", value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// The gateway's port; 0 takes any that is free
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    files: ConfigFiles,
    #[command(flatten)]
    metrics: super::Metrics,
}

/// `dev.json`. It is written once everything is ready.
#[derive(Serialize, Deserialize)]
pub struct DevInfo {
    pub url: String,
    pub api_key: String,
    pub tenant_id: String,
    pub operator_token: String,
    pub nats_url: String,
    pub database_url: String,
}

/// `secrets.json`: what must stay the same from one start to the next.
#[derive(Serialize, Deserialize)]
struct Secrets {
    nats_password: String,
    database_password: String,
    /// `PRAXA_*` variables.
    variables: BTreeMap<String, String>,
    tenant: Option<Tenant>,
}

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let data_home = || {
        process_variables("XDG_DATA_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/share")))
    };
    let directory = process_variables("PRAXA_DATA_DIR").map(PathBuf::from).or_else(|| Some(data_home()?.join("praxa")));
    directory.context("there is no home directory, so set PRAXA_DATA_DIR")
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut config = arguments.files.load_with_model()?;
    config.warnings().iter().for_each(|warning| crate::output::note(format_args!("Warning: {warning}")));
    let (_telemetry, shutdown) = (telemetry::init("dev", false)?, on_signal()?);
    arguments.metrics.serve().await?;
    let directory = arguments.data_dir.map_or_else(default_data_dir, Ok)?;
    let _lock = lock(&directory).await?;
    _ = fs::remove_file(directory.join("dev.json"));
    let gateway = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port)).await;
    let gateway = gateway.with_context(|| format!("listening on port {}; --port chooses another", arguments.port))?;
    let url = format!("http://{}", gateway.local_addr()?);
    config.console.own_origin.clone_from(&url);

    let mut secrets = Secrets::load(&directory)?;
    let starting = async {
        tokio::try_join!(
            Nats::start(&directory, &secrets.nats_password),
            Postgres::start(&directory, &secrets.database_password)
        )
    };
    let Some((mut nats, mut postgres)) = shutdown.run_until_cancelled(starting).await.transpose()? else {
        return Ok(());
    };
    let mut variables = secrets.variables.clone();
    variables.extend([("PRAXA_NATS_URL".to_owned(), nats.url()), ("PRAXA_DATABASE_URL".to_owned(), postgres.url())]);
    let mut listeners = vec![(Service::Gateway, gateway)];
    for service in Service::value_variants().iter().filter(|service| **service != Service::Gateway) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        variables.insert(service.url_variable(), format!("http://{}", listener.local_addr()?));
        listeners.push((*service, listener));
    }
    migrate(&config, &Environment(variables.clone()), None).await?;

    let context = Context { shutdown: shutdown.clone(), ..Context::new(config, Environment(variables)).await? };
    let mut services: JoinSet<_> =
        listeners.into_iter().map(|(service, listener)| service.run(context.clone(), listener)).collect();
    let serving = async {
        let (tenant_id, api_key) = secrets.tenant(&directory, &url).await?;
        let operator_token = secrets.variables["PRAXA_OPERATOR_TOKEN"].clone();
        let info =
            DevInfo { url, api_key, tenant_id, operator_token, nats_url: nats.url(), database_url: postgres.url() };
        let client = Client::new(&info.url, &info.api_key)?;
        let link = patiently(|| crate::commands::console::link(&client)).await?;
        write_private(&directory.join("dev.json"), &serde_json::to_string_pretty(&info)?)?;
        output::note(banner(&context.config, &info, &link, &directory, nats.syncs_every_write));
        supervise(&mut nats, &mut postgres).await
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        Some(ended) = services.join_next() => ended?,
        () = shutdown.cancelled() => Ok(()),
    };
    shutdown.cancel();
    services.join_all().await;
    outcome
}

/// On a busy machine, a service's first connection to PostgreSQL can take longer than a request waits for one.
async fn patiently<T, F: Future<Output = Result<T, praxa_client::Error>>>(
    request: impl FnMut() -> F,
) -> Result<T, praxa_client::Error> {
    let pauses = ConstantBuilder::new().with_max_times(MAX_TRIES);
    request
        .retry(pauses)
        .when(praxa_client::Error::is_passing)
        .notify(|error, _| output::note(format_args!("Waiting: {error}")))
        .await
}

/// The lock goes with the process, so a start right after `kill -9` need only wait a moment.
async fn lock(directory: &Path) -> anyhow::Result<File> {
    let cannot_use = || format!("using the data directory {}", directory.display());
    DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot_use)?;
    let lock = File::create(directory.join("lock")).with_context(cannot_use)?;
    for _ in 0..40 {
        if lock.try_lock().is_ok() {
            return Ok(lock);
        }
        sleep(Duration::from_millis(50)).await;
    }
    bail!("another `praxa dev` is using {}; stop it, or give --data-dir", directory.display())
}

/// Starts a server again if it dies. Returns only if that fails.
async fn supervise(nats: &mut Nats, postgres: &mut Postgres) -> anyhow::Result<()> {
    loop {
        sleep(Duration::from_millis(500)).await;
        if nats.has_exited() {
            tracing::warn!("nats-server has stopped, and is being started again");
            nats.restart().await?;
        }
        if postgres.has_exited() {
            tracing::warn!("PostgreSQL has stopped, and is being started again");
            postgres.restart().await?;
        }
    }
}

fn banner(config: &Config, info: &DevInfo, link: &str, directory: &Path, syncs_every_write: bool) -> String {
    let mut lines = vec![
        format!("Praxa Fabric is ready at {}", info.url),
        describe(config),
        format!("Key:    api_key in {}", directory.join("dev.json").display()),
        format!("Console: {link}"),
    ];
    if config.models.is_empty() {
        lines.push(NO_MODEL_ADVICE.to_owned());
    }
    if !syncs_every_write {
        lines.push("This nats-server (2.9) syncs to disk every two minutes, so a power cut can lose acknowledged work. Install 2.15, which syncs every write.".to_owned());
    }
    lines.join("\n")
}

impl Secrets {
    fn load(directory: &Path) -> anyhow::Result<Self> {
        let path = directory.join("secrets.json");
        if path.exists() {
            let secrets = serde_json::from_str(&fs::read_to_string(&path)?).ok();
            return secrets.with_context(|| format!("{} is damaged", path.display()));
        }
        let variables = praxa_service::new_secrets();
        let secrets = Self {
            nats_password: random_id::<16>(""),
            database_password: random_id::<16>(""),
            variables,
            tenant: None,
        };
        secrets.save(directory).map(|()| secrets)
    }

    fn save(&self, directory: &Path) -> anyhow::Result<()> {
        Ok(write_private(&directory.join("secrets.json"), &serde_json::to_string_pretty(self)?)?)
    }

    /// The tenant's id and key. On the first start they are made through the API, like any other tenant's.
    async fn tenant(&mut self, directory: &Path, url: &str) -> anyhow::Result<(String, String)> {
        if self.tenant.is_none() {
            let operator = Client::new(url, self.variables.get("PRAXA_OPERATOR_TOKEN").map_or("", String::as_str))?;
            let request = TenantRequest { name: "dev".to_owned(), credit_micros: CREDIT_MICROS };
            self.tenant = Some(patiently(|| operator.post(&["v1", "admin", "tenants"], &request)).await?);
            self.save(directory)?;
        }
        self.tenant
            .as_ref()
            .and_then(|tenant| Some((tenant.id.clone(), tenant.key.clone()?)))
            .context("secrets.json has no key")
    }
}
