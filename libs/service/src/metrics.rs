//! Prometheus metrics, on a port of their own. Nothing is recorded unless they are served.

use std::{net::SocketAddr, time::Duration};

use anyhow::Context as _;
use axum::{Router, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;

const SECONDS: [f64; 14] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

/// Serves `/metrics` until the process ends.
pub async fn serve(address: SocketAddr) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("listening for metrics on {address}"))?;
    let recorded = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    let rendered = recorded.clone();
    let router = Router::new().route("/metrics", get(move || async move { rendered.render() }));
    tokio::spawn(axum::serve(listener, router).into_future());
    // Samples would pile up if nobody scraped them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            recorded.run_upkeep();
        }
    });
    Ok(())
}
