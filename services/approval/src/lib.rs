//! Policy packs, the ledger of limits, standing grants, the inbox, people's decisions, workers' claims, and expiry.

mod api;
mod claims;
mod decisions;
mod grants;
mod inbox;
mod inbox_index;
mod inline;
pub mod ledger;
mod limits;
mod packs;
mod simulate;

use std::{sync::Arc, time::Duration};

use praxa_journal::{Log, now_ms};
use praxa_policy::Policy;
use praxa_proto::api::approval_service_server::ApprovalServiceServer;
use praxa_service::{Cache, Context, Result, Running, Schema, audit, grpc, projection};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tonic::service::Routes;

use crate::{inbox_index::Inbox, ledger::Ledger};

pub const SCHEMA: Schema = Schema {
    name: "approval",
    migrations: &[
        audit::MIGRATION,
        ("approvals", include_str!("../../../migrations/approval/0001_approvals.sql")),
        ("functions", include_str!("../../../migrations/approval/0002_functions.sql")),
        ("limits", include_str!("../../../migrations/approval/0003_limits.sql")),
        ("people", include_str!("../../../migrations/approval/0004_people.sql")),
        ("retention", include_str!("../../../migrations/approval/0005_retention.sql")),
    ],
};

/// How many runs' logs are read at once.
const READS_AT_ONCE: usize = 16;

#[derive(Clone)]
struct Approval {
    context: Context,
    log: Log,
    database: PgPool,
    /// By tenant and version.
    policies: Arc<Cache<(String, u32), Arc<Policy>>>,
    ledger: Ledger,
    /// Lets all who wait for the inbox at one time share one wait.
    catching_up: Arc<Cache<(), Result<()>>>,
}

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let log = context.open_log().await?;
    let approval = Approval {
        context: context.clone(),
        log: log.clone(),
        database: database.clone(),
        policies: Arc::new(Cache::new(Duration::from_secs(3600))),
        ledger: Ledger(database.clone()),
        catching_up: Arc::new(Cache::new(Duration::from_secs(60))),
    };
    let api = ApprovalServiceServer::new(approval.clone()).max_decoding_message_size(grpc::MAX_MESSAGE_BYTES);
    let routes = Routes::new(api).add_service(audit::service(&database));
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, &log, Inbox { log: log.clone(), ledger: approval.ledger.clone() }),
            context.every(Duration::from_secs(5), "checking the ledger of limits", || approval.check_entries()),
            context.every(Duration::from_millis(250), "expiring approvals", || approval.expire_overdue()),
            context.every(Duration::from_secs(3600), "pruning", || approval.prune()),
            context.every(Duration::from_secs(10), "expiring the inbox", || inbox_index::expire(&context, &database)),
            context.every(Duration::from_secs(5), "measuring the inbox", || approval.measure_inbox()),
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), working).map(drop)
}

impl Approval {
    /// Waits until the inbox and the ledger have read all that is in the log now.
    async fn catch_up(&self) -> Result<()> {
        let waiting =
            async { Ok(projection::catch_up::<Inbox>(&self.context, &self.database, Duration::from_secs(5)).await) };
        self.catching_up.load_fresh((), waiting).await.and_then(|outcome| outcome)
    }

    /// A week's delay keeps "expired" a different answer from "never existed".
    async fn prune(&self) -> sqlx::Result<()> {
        let expired = "delete from inline_receipts where expires_at < now() - interval '7 days';
                       delete from grants where expires_at < now() - interval '7 days'";
        sqlx::raw_sql(expired).execute(&self.database).await?;
        self.ledger.prune(now_ms()).await
    }
}
