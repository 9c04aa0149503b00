//! Policy packs, standing grants, the inbox, people's decisions, workers' claims, and expiry.

mod api;
mod claims;
mod decisions;
mod grants;
mod inbox;
mod inbox_index;
mod inline;
mod packs;
mod simulate;

use std::{sync::Arc, time::Duration};

use praxa_journal::Log;
use praxa_policy::Policy;
use praxa_proto::api::approval_service_server::ApprovalServiceServer;
use praxa_service::{Cache, Context, Schema, audit, grpc, projection};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tonic::service::Routes;

pub const SCHEMA: Schema = Schema {
    name: "approval",
    migrations: &[
        audit::MIGRATION,
        ("approvals", include_str!("../../../migrations/approval/0001_approvals.sql")),
        ("functions", include_str!("../../../migrations/approval/0002_functions.sql")),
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
}

pub async fn run(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let log = context.open_log().await?;
    let policies = Arc::new(Cache::new(Duration::from_secs(3600)));
    let approval = Approval { context: context.clone(), log: log.clone(), database: database.clone(), policies };
    let api = ApprovalServiceServer::new(approval.clone()).max_decoding_message_size(grpc::MAX_MESSAGE_BYTES);
    let routes = Routes::new(api).add_service(audit::service(&database));
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, &log, inbox_index::Inbox(log.clone())),
            context.every(Duration::from_millis(250), "expiring approvals", || approval.expire_overdue()),
            context.every(Duration::from_secs(3600), "pruning", || approval.prune()),
            context.every(Duration::from_secs(5), "measuring the inbox", || approval.measure_inbox()),
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), working).map(drop)
}

impl Approval {
    /// A week's delay keeps "expired" a different answer from "never existed".
    async fn prune(&self) -> sqlx::Result<()> {
        let expired = "delete from inline_receipts where expires_at < now() - interval '7 days';
                       delete from grants where expires_at < now() - interval '7 days'";
        sqlx::raw_sql(expired).execute(&self.database).await.map(drop)
    }
}
