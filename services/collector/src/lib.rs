//! Baton events, and what is derived from them.
//!
//! Beside the events are sums by session and by day. They change in the same transaction as the events, so they cannot
//! depend on the order of arrival, or outlive an erasure.

mod api;
mod erase;
mod figures;
mod lists;
mod ranked;
mod row;
mod signals;
mod store;
mod surfaces;
mod timeline;

use std::time::Duration;

use praxa_baton::buffer::Buffer;
use praxa_proto::api::collector_service_server::CollectorServiceServer;
use praxa_service::{Context, Running, Schema, audit, grpc, projection};
use sqlx::PgPool;
pub use store::rebuild;
use tokio::net::TcpListener;
use tonic::service::Routes;

pub const SCHEMA: Schema = Schema {
    name: "collector",
    migrations: &[
        audit::MIGRATION,
        ("events", include_str!("../../../migrations/collector/0001_events.sql")),
        ("summaries", include_str!("../../../migrations/collector/0002_summaries.sql")),
        ("ranked durations", include_str!("../../../migrations/collector/0003_ranked_durations.sql")),
    ],
};

#[derive(Clone)]
struct Collector {
    context: Context,
    database: PgPool,
    buffer: Buffer,
}

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let collector = Collector {
        buffer: Buffer::new(&context.nats.jetstream),
        context: context.clone(),
        database: database.clone(),
    };
    let routes = Routes::new(CollectorServiceServer::new(collector.clone())).add_service(audit::service(&database));
    let prune_interval = context.config.telemetry.retention_seconds.0.min(Duration::from_secs(60));
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, &store::Telemetry, store::Store),
            context.every(Duration::from_secs(5), "trimming the telemetry stream", || collector.trim()),
            context.every(Duration::from_secs(2), "reviewing sessions", || collector.review_sessions()),
            context.every(prune_interval, "pruning events", || collector.prune()),
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), working).map(drop)
}
