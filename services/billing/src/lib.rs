//! The ledger, usage, and sealing receipts.

mod api;
mod budgets;
mod credit;
mod ledger;
mod receipts;
mod recent;
mod reserve;
mod settle;
mod sweep;
mod tallies;
mod usage;
mod usage_rows;

use std::{sync::Arc, time::Duration};

use praxa_journal::Log;
use praxa_proto::api::billing_service_server::BillingServiceServer;
use praxa_receipt::Signer;
use praxa_service::{Context, Running, Schema, audit, decode_keys, grpc, projection};
use sqlx::PgPool;
use tokio::{net::TcpListener, sync::mpsc};
use tonic::service::Routes;
pub use usage_rows::rebuild as rebuild_usage;

pub const SCHEMA: Schema = Schema {
    name: "billing",
    migrations: &[
        audit::MIGRATION,
        ("ledger", include_str!("../../../migrations/billing/0001_ledger.sql")),
        ("budgets", include_str!("../../../migrations/billing/0002_budgets.sql")),
        ("usage days", include_str!("../../../migrations/billing/0003_usage_days.sql")),
    ],
};

#[derive(Clone)]
struct Billing {
    context: Context,
    log: Log,
    database: PgPool,
    /// The first one signs.
    signers: Arc<[Signer]>,
    reservations: mpsc::Sender<reserve::Waiting>,
}

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let signers = decode_keys(&context.environment, "PRAXA_SIGNING_KEYS")?.iter().map(Signer::new).collect();
    let (reservations, waiting) = mpsc::channel(reserve::MAX_WAITING);
    let log = context.open_log().await?;
    let billing =
        Billing { context: context.clone(), log: log.clone(), database: database.clone(), signers, reservations };
    // An alert takes its absence to mean that no replica is running.
    metrics::counter!("praxa_spend_micros_total").increment(0);
    let routes = Routes::new(BillingServiceServer::new(billing.clone())).add_service(audit::service(&database));
    let serving = async {
        tokio::select! {
            served = grpc::serve(&context, listener, routes, &database, &SCHEMA) => served,
            () = billing.take_reservations(waiting) => Ok(()),
        }
    };
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, &log, settle::Settlement::new(log.clone(), billing.signers.clone())),
            context.every(Duration::from_secs(1), "sweeping holds", || billing.sweep()),
            context.every(Duration::from_secs(10), "expiring usage", || usage_rows::expire(&context, &database)),
        );
        Ok(())
    };
    tokio::try_join!(serving, working).map(drop)
}
