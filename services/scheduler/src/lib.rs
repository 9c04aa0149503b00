//! Drives runs: model calls, tool calls, retries and deadlines. Also archives and trims their log.

mod api;
mod baton;
mod built_in;
mod clearance;
mod connections;
mod dispatch;
mod effects;
mod fair;
mod held;
mod inspect;
mod judge;
mod library;
mod meaning;
mod memory;
mod model_call;
mod observe;
mod own_servers;
mod proposals;
mod provider_places;
mod retention;
mod rules;
mod setting;
mod streaming;
mod supplies;
mod task_watch;
mod toolbox;
mod transcript;
mod vault;
mod worker;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
};

use anyhow::Context as _;
pub use meaning::prepare_vectors;
use praxa_journal::{Files, Log, queue::Queue};
use praxa_proto::api::scheduler_service_server::SchedulerServiceServer;
use praxa_providers::Provider;
use praxa_service::{ByteBudget, Context, Running, Schema, audit, grpc};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::{
    connections::Connections, fair::FairGate, memory::Memories, rules::RuleBook, toolbox::Toolbox, vault::Vault,
};

pub const SCHEMA: Schema = Schema {
    name: "scheduler",
    migrations: &[
        ("secrets", include_str!("../../../migrations/scheduler/0001_secrets.sql")),
        ("memories", include_str!("../../../migrations/scheduler/0002_memories.sql")),
        ("own resources", include_str!("../../../migrations/scheduler/0003_own_resources.sql")),
        audit::MIGRATION,
        ("connections", include_str!("../../../migrations/scheduler/0004_connections.sql")),
        ("request settings", include_str!("../../../migrations/scheduler/0005_settings.sql")),
        ("library", include_str!("../../../migrations/scheduler/0006_library.sql")),
        ("provider places", include_str!("../../../migrations/scheduler/0007_provider_places.sql")),
    ],
};

/// Runs that are being read at once. A run's size is known only once it is read.
const LOADS: usize = 16;
const LOADS_PER_TENANT: usize = 4;

/// What all of a replica's workers share.
struct Shared {
    context: Context,
    log: Log,
    queue: Queue,
    files: Files,
    /// Wakes that are held at this position or before are in the trim's way.
    overdue_through: AtomicU64,
    loads: FairGate,
    large_runs: ByteBudget,
    providers: HashMap<String, (Provider, FairGate)>,
    speakers: streaming::Speakers,
    task_watches: Semaphore,
    emitter: Arc<baton::Emitter>,
    toolbox: Toolbox,
    memories: Memories,
    library: library::Library,
    /// With an embedding model.
    meaning: Option<meaning::Meaning>,
    settings: Arc<setting::Settings>,
    rules: RuleBook,
    vault: Vault,
    /// Workers, and writes, which outlive a worker that loses its run.
    tasks: TaskTracker,
}

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let variables = |name: &str| context.environment.get(name);
    let mut providers = HashMap::new();
    for (name, config) in &context.config.providers {
        let provider = Provider::new(config, &variables).with_context(|| format!("providers.{name}"))?;
        providers.insert(name.clone(), (provider, FairGate::new(0, usize::MAX)));
    }
    let vault = Vault::new(&context.environment, database.clone())?;
    let emitter = Arc::new(baton::Emitter::new(&context));
    let log = context.open_log().await?;
    let tasks = TaskTracker::new();
    let connections = Connections::new(&context, database.clone(), tasks.clone())?;
    let shared = Arc::new(Shared {
        queue: Queue::new(&log),
        log,
        files: Files::new(&context.nats).await?,
        overdue_through: AtomicU64::new(0),
        loads: FairGate::new(LOADS, LOADS_PER_TENANT),
        large_runs: ByteBudget::new(context.config.limits.mebibytes_in_flight.get()),
        providers,
        speakers: streaming::Speakers::default(),
        task_watches: Semaphore::new(task_watch::MAX_AT_ONCE),
        toolbox: Toolbox::new(&context, vault.clone(), connections, emitter.clone())?,
        emitter,
        memories: Memories(database.clone()),
        library: library::Library::new(&database),
        meaning: meaning::Meaning::new(&context.config, &database).await?,
        settings: Arc::new(setting::Settings::new(database.clone())),
        rules: RuleBook::new(&context.environment)?,
        vault,
        tasks,
        context: context.clone(),
    });

    let api = SchedulerServiceServer::new(api::Api(shared.clone()));
    let routes =
        Routes::new(api.max_decoding_message_size(grpc::MAX_MESSAGE_BYTES)).add_service(audit::service(&database));
    let driving = shared.emitter.outbox.send_during(async {
        tokio::select! {
            dispatched = dispatch::run(&shared) => dispatched?,
            () = provider_places::keep(&shared, &database) => {}
        }
        shared.toolbox.close().await;
        Ok(())
    });
    let tending = async {
        tokio::join!(
            context.shutdown.run_until_cancelled(shared.toolbox.warm()),
            shared.vault.rotate(&context),
            shared.toolbox.connections.tend(&context),
            shared.index_files(),
            retention::run(&shared)
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), driving, tending).map(drop)
}
