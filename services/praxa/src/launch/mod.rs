//! Starting services.

pub mod check;
pub mod dev;
mod migration;
pub mod serve;

use std::path::PathBuf;

use anyhow::Context as _;
use clap::{Args, ValueEnum};
use futures::FutureExt;
pub use migration::{
    account_limits, bytes, check_streams, file_bytes, find_stream, migrate, schemas, stream_names, wait_for_stores,
};
use praxa_config::{Config, process_variables};
use praxa_service::{Context, Schema};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Service {
    Gateway,
    Scheduler,
    Approval,
    Billing,
    WebhookDispatcher,
    Collector,
}

impl Service {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The variable that tells the other services where this one is.
    fn url_variable(self) -> String {
        format!("PRAXA_{}_URL", self.name().to_uppercase().replace('-', "_"))
    }

    fn schema(self) -> Schema {
        match self {
            Self::Gateway => praxa_gateway::SCHEMA,
            Self::Scheduler => praxa_scheduler::SCHEMA,
            Self::Approval => praxa_approval::SCHEMA,
            Self::Billing => praxa_billing::SCHEMA,
            Self::WebhookDispatcher => praxa_webhook_dispatcher::SCHEMA,
            Self::Collector => praxa_collector::SCHEMA,
        }
    }

    fn run(self, context: Context, listener: TcpListener) -> impl Future<Output = anyhow::Result<()>> {
        let running = match self {
            Self::Gateway => praxa_gateway::run(context, listener),
            Self::Scheduler => praxa_scheduler::run(context, listener),
            Self::Approval => praxa_approval::run(context, listener),
            Self::Billing => praxa_billing::run(context, listener),
            Self::WebhookDispatcher => praxa_webhook_dispatcher::run(context, listener),
            Self::Collector => praxa_collector::run(context, listener),
        };
        running.map(move |outcome| outcome.with_context(|| self.name()))
    }
}

#[derive(Args)]
pub struct ConfigFiles {
    /// The configuration file [default: praxa.toml, if there is one]
    #[arg(long, env = "PRAXA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Further MCP servers, in the `mcpServers` JSON that other clients use
    #[arg(long, env = "PRAXA_MCP_CONFIG", value_name = "FILE")]
    mcp_config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Metrics {
    /// Serve Prometheus metrics at /metrics on this address, which should not be public
    #[arg(long, env = "PRAXA_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<std::net::SocketAddr>,
}

impl Metrics {
    async fn serve(&self) -> anyhow::Result<()> {
        match self.metrics_listen {
            Some(address) => praxa_service::metrics::serve(address).await,
            None => Ok(()),
        }
    }
}

impl ConfigFiles {
    pub fn load(&self) -> anyhow::Result<Config> {
        let path = self.config.clone().or(Some(PathBuf::from("praxa.toml")).filter(|path| path.exists()));
        let mut config = path.map(|path| Config::load(&path)).transpose()?.unwrap_or_default();
        if let Some(path) = &self.mcp_config {
            config.load_mcp_servers(path, &process_variables)?;
        }
        Ok(config)
    }

    /// If the file has no model, one is taken from the variables.
    pub fn load_with_model(&self) -> anyhow::Result<Config> {
        let mut config = self.load()?;
        praxa_providers::adopt_model(&mut config, &process_variables)?;
        config.remarks.extend(praxa_providers::warnings(&config));
        Ok(config)
    }
}

fn describe(config: &Config) -> String {
    let listed = |names: Vec<String>| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    let models = config.lane("default").into_iter().flatten().map(|(id, model)| {
        let dollars = |price: praxa_config::Dollars| price.micros as f64 / 1e6;
        format!(
            "{id} (${} in, ${} out per million tokens)",
            dollars(model.input_usd_per_mtok),
            dollars(model.output_usd_per_mtok)
        )
    });
    format!("Models: {}\nTools:  {}", listed(models.collect()), listed(config.tools.keys().cloned().collect()))
}

/// Cancelled by the first SIGINT, SIGTERM or SIGHUP. A SIGINT after that ends the process without draining.
fn on_signal() -> anyhow::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hangup, signalled) = (signal(SignalKind::hangup())?, CancellationToken::new());
    let token = signalled.clone();
    tokio::spawn(async move {
        loop {
            let insists = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => false,
                _ = hangup.recv() => false,
            };
            if insists && token.is_cancelled() {
                std::process::exit(130);
            }
            token.cancel();
        }
    });
    Ok(signalled)
}
