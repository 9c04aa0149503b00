//! The ledger, usage, and sealing receipts.

mod api;
mod credit;
mod ledger;
mod receipts;
mod recent;
mod reserve;
mod settle;
mod sweep;
mod usage;

use std::{sync::Arc, time::Duration};

use praxa_proto::api::billing_service_server::BillingServiceServer;
use praxa_receipt::Signer;
use praxa_service::{Context, Schema, audit, decode_keys, grpc, projection};
use sqlx::PgPool;
use tokio::{net::TcpListener, sync::mpsc};
use tonic::service::Routes;
pub use usage::rebuild as rebuild_usage;

pub const SCHEMA: Schema = Schema {
    name: "billing",
    migrations: &[audit::MIGRATION, ("ledger", include_str!("../../../migrations/billing/0001_ledger.sql"))],
};

/// No writer is paused for this long between storing a large value and committing it.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
struct Billing {
    context: Context,
    database: PgPool,
    /// The first one signs.
    signers: Arc<[Signer]>,
    reservations: mpsc::Sender<reserve::Waiting>,
}

pub async fn run(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let signers = decode_keys(&context.environment, "PRAXA_SIGNING_KEYS")?.iter().map(Signer::new).collect();
    let (reservations, waiting) = mpsc::channel(reserve::MAX_WAITING);
    let billing = Billing { context: context.clone(), database: database.clone(), signers, reservations };
    let routes = Routes::new(BillingServiceServer::new(billing.clone())).add_service(audit::service(&database));
    let serving = async {
        tokio::select! {
            served = grpc::serve(&context, listener, routes, &database, &SCHEMA) => served,
            () = billing.take_reservations(waiting) => Ok(()),
        }
    };
    let content_lifetime = context.config.storage.content_retention_seconds.map(|seconds| seconds.0);
    // Runs are archived as they are settled, so the log is trimmed from here too.
    let trimmer = tokio::sync::Mutex::new(praxa_journal::Trimmer::new(context.journal.clone(), content_lifetime));
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, settle::Settlement::new(billing.clone())),
            context
                .every(Duration::from_secs(1), "trimming the run log", || async { trimmer.lock().await.trim().await }),
            context.every(Duration::from_secs(1), "sweeping holds", || billing.sweep()),
            context
                .every(Duration::from_secs(600), "sweeping orphans", || context.journal.sweep_orphans(ABANDONED_AFTER)),
        );
        Ok(())
    };
    tokio::try_join!(serving, working).map(drop)
}
