//! The public HTTP API: authentication, admission, batches, schedules, streaming and the run index.

mod admission;
mod auth;
mod batches;
mod catalog;
mod connections;
mod console;
mod dialect;
mod erasure;
mod evals;
mod extract;
mod forks;
mod intake;
mod library;
mod mcp;
mod openai;
mod openapi;
mod pack_warnings;
mod peers;
mod principal;
mod restore;
mod router;
mod routes;
mod run_index;
mod schedules;
mod sse;
mod tenants;
mod waiters;
mod watch;

use std::{sync::Arc, time::Duration};

pub use auth::check_issuers;
pub use openapi::openapi;
use praxa_contract::BodyReader;
use praxa_journal::Log;
use praxa_service::{ByteBudget, Context, Running, Schema, audit};
pub use restore::forgo_unattended_work;
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::{
    admission::Admissions, auth::Authenticator, catalog::Catalog, peers::Peers, run_index::RunIndex, tenants::Tenants,
    waiters::Waiters,
};

/// Migrate the scheduler's schema first, since this one has views of it.
pub const SCHEMA: Schema = Schema {
    name: "gateway",
    migrations: &[
        audit::MIGRATION,
        ("tenants, keys and runs", include_str!("../../../migrations/gateway/0001_tenants_keys_runs.sql")),
        ("catalog", include_str!("../../../migrations/gateway/0002_catalog.sql")),
        ("suspension and makers", include_str!("../../../migrations/gateway/0003_suspension_and_makers.sql")),
        ("functions", include_str!("../../../migrations/gateway/0004_functions.sql")),
        ("search", include_str!("../../../migrations/gateway/0005_search.sql")),
        ("labels", include_str!("../../../migrations/gateway/0006_labels.sql")),
        ("people", include_str!("../../../migrations/gateway/0007_people.sql")),
        ("connections", include_str!("../../../migrations/gateway/0008_connections.sql")),
        ("budgets", include_str!("../../../migrations/gateway/0009_budgets.sql")),
        ("batches", include_str!("../../../migrations/gateway/0010_batches.sql")),
        ("schedules", include_str!("../../../migrations/gateway/0011_schedules.sql")),
        ("forks", include_str!("../../../migrations/gateway/0012_forks.sql")),
        ("library", include_str!("../../../migrations/gateway/0013_library.sql")),
        ("operations", include_str!("../../../migrations/gateway/0014_operations.sql")),
    ],
};

/// A change made on another replica holds here within this.
const CACHE_LIFETIME: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// What the routes share.
struct Gateway {
    context: Context,
    database: PgPool,
    log: Log,
    peers: Peers,
    auth: Authenticator,
    bodies: BodyReader,
    large_bodies: Arc<ByteBudget>,
    intake: intake::Intake,
    egress: praxa_egress::Guard,
    catalog: Catalog,
    runs: RunIndex,
    tenants: Tenants,
    admissions: Admissions,
    waiters: Waiters,
    batches: batches::Batches,
    checks: evals::Checks,
    schedules: schedules::Schedules,
}

type App = axum::extract::State<Arc<Gateway>>;

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let (database, log) = (SCHEMA.pool(&context.environment)?, context.open_log().await?);
    let (peers, catalog) = (Peers::new(&context.environment)?, Catalog::new(&context, &database).await?);
    let (runs, tenants) = (RunIndex::new(&context, &database, &log), Tenants::new(&database));
    let gateway = Arc::new(Gateway {
        admissions: Admissions::new(&context.config, &log, &peers, &catalog, &runs, &tenants),
        auth: Authenticator::new(&context, &database)?,
        bodies: BodyReader::default(),
        large_bodies: Arc::new(ByteBudget::new(context.config.limits.mebibytes_in_flight.get())),
        egress: praxa_egress::Guard::new(&context.config.egress.allow)?,
        intake: intake::Intake::new(&context),
        waiters: Waiters::new(&database),
        batches: Default::default(),
        checks: Default::default(),
        schedules: Default::default(),
        context: context.clone(),
        database,
        log,
        peers,
        catalog,
        runs,
        tenants,
    });
    let content_lifetime = context.config.storage.content_retention_seconds.map(|seconds| seconds.0);
    let working = async {
        tokio::join!(
            gateway.runs.keep(),
            context.every(auth::KEYS_REFRESH, "refreshing issuers' keys", || gateway.auth.issuers.refresh()),
            context.every(Duration::from_secs(600), "sweeping sessions", || gateway.auth.sessions.sweep()),
            context.every(Duration::from_secs(1), "measuring the run log", || gateway.admissions.room.measure()),
            context.every(Duration::from_secs(600), "sweeping files", || gateway.catalog.files.sweep()),
            context.every(waiters::RENEWAL, "renewing waiters' holds", || gateway.waiters.renew_holds()),
            context.every(Duration::from_secs(10), "expiring runs' texts", || gateway
                .runs
                .expire_texts(context.config.storage.content_retention_seconds)),
            context.every(Duration::from_secs(10), "dropping old runs", || gateway.runs.drop_old_runs()),
            context.every(Duration::from_secs(60), "sweeping waiters", || gateway.waiters.sweep()),
            context.every(Duration::from_secs(1), "embedding", || gateway.start_indexing()),
            context.every(Duration::from_secs(2), "finishing erasures", || gateway.finish_erasures()),
            context.every(Duration::from_secs(10), "finding older runs' users", || gateway.runs.find_users()),
            batches::drive_all(&gateway),
            context
                .every(Duration::from_secs(10), "expiring batches' items", || gateway.expire_batches(content_lifetime)),
            context.every(schedules::TICK, "finding due schedules", || gateway.make_due_firings()),
            context.every(schedules::TICK, "starting firings", || gateway.start_firings()),
        );
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        () = connections::serve(&context, listener, router::build(&gateway)) => {}
        () = working => {}
    }
    Ok(())
}
