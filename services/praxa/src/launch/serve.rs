//! `praxa serve`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context as _;
use clap::Args;
use praxa_service::{Context, Environment, telemetry};
use tokio::net::TcpListener;

use super::{ConfigFiles, Service, dev::DEFAULT_PORT, on_signal};

#[derive(Args)]
pub struct Arguments {
    service: Service,
    #[command(flatten)]
    files: ConfigFiles,
    /// The address to listen on [default: 127.0.0.1, on 7420 for the gateway and the next ports for the others]
    #[arg(long, env = "PRAXA_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    metrics: super::Metrics,
}

pub async fn run(Arguments { service, files, listen, metrics }: Arguments) -> anyhow::Result<()> {
    let _telemetry = telemetry::init(&service.name(), true)?;
    metrics.serve().await?;
    let config = if matches!(service, Service::Gateway | Service::Scheduler) {
        files.load_with_model()?
    } else {
        files.load()?
    };
    if matches!(service, Service::Gateway) {
        config.warnings().iter().for_each(|warning| tracing::warn!(warning, "the configuration may not be as meant"));
    }
    let context = Context { shutdown: on_signal()?, ..Context::new(config, Environment::default()).await? };
    let address = listen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT + service as u16).into());
    let listener = TcpListener::bind(address).await.with_context(|| format!("listening on {address}"))?;
    tracing::info!(service = service.name(), address = %listener.local_addr()?, "listening");
    service.run(context, listener).await
}

pub async fn check_ready(address: SocketAddr, only_stores: bool) -> anyhow::Result<()> {
    let client = reqwest::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(5)).build()?;
    let query = if only_stores { "?only=stores" } else { "" };
    let answer = client.get(format!("http://{address}/readyz{query}")).send().await?;
    anyhow::ensure!(answer.status().is_success(), "not ready: {}", answer.text().await?);
    Ok(())
}
