//! The public HTTP API: authentication, admission, streaming and the run index.

mod admission;
mod auth;
mod catalog;
mod completion;
mod console;
mod dialect;
mod extract;
mod intake;
mod openapi;
mod peers;
mod router;
mod routes;
mod run_index;
mod sse;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use axum::serve::ListenerExt;
pub use openapi::openapi;
use praxa_contract::BodyReader;
use praxa_service::{Cache, Context, Schema, audit, projection};
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::{auth::Authenticator, peers::Peers};

pub const SCHEMA: Schema = Schema {
    name: "gateway",
    migrations: &[
        audit::MIGRATION,
        ("tenants, keys and runs", include_str!("../../../migrations/gateway/0001_tenants_keys_runs.sql")),
        ("catalog", include_str!("../../../migrations/gateway/0002_catalog.sql")),
    ],
};

/// A change made on another replica holds here within this.
const CACHE_LIFETIME: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

struct Gateway {
    context: Context,
    database: PgPool,
    peers: Peers,
    auth: Authenticator,
    bodies: BodyReader,
    intake: intake::Intake,
    egress: praxa_egress::Guard,
    /// By tenant.
    policy_versions: Cache<String, u32>,
    own_things: Cache<String, Arc<OwnThings>>,
    log_is_full: AtomicBool,
    arrivals: admission::Arrivals,
}

/// The providers that a tenant has its own key for, and the names of its own tool servers.
type OwnThings = (Vec<String>, Vec<String>);

type App = axum::extract::State<Arc<Gateway>>;

pub async fn run(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let gateway = Arc::new(Gateway {
        peers: Peers::new(&context.environment)?,
        auth: Authenticator::new(&context, &database)?,
        bodies: BodyReader::default(),
        egress: praxa_egress::Guard::new(&context.config.egress.allow)?,
        intake: intake::Intake::new(&context),
        policy_versions: Cache::new(CACHE_LIFETIME),
        own_things: Cache::new(CACHE_LIFETIME),
        log_is_full: AtomicBool::new(false),
        arrivals: Default::default(),
        database: database.clone(),
        context: context.clone(),
    });
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    // Given the router itself, axum would copy all of it for each connection.
    let serving = axum::serve(listener, router::build(&gateway).into_make_service())
        .with_graceful_shutdown(context.shutdown.clone().cancelled_owned());
    let working = async {
        tokio::join!(
            projection::keep(&context, &database, run_index::RunIndex),
            context.every(Duration::from_secs(1), "measuring the run log", || gateway.measure_log()),
            context.every(Duration::from_secs(600), "sweeping files", || gateway.sweep_files()),
        );
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = working => Ok(()),
    }
}
