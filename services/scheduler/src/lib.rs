//! Drives runs: model calls, tool calls, retries and deadlines.

mod api;
mod baton;
mod dispatch;
mod effects;
mod fair;
mod judge;
mod memory;
mod model_call;
mod observe;
mod rules;
mod streaming;
mod supplies;
mod toolbox;
mod transcript;
mod vault;
mod worker;

use std::{collections::HashMap, sync::Arc};

use anyhow::Context as _;
use praxa_proto::api::scheduler_service_server::SchedulerServiceServer;
use praxa_providers::Provider;
use praxa_service::{Context, Schema, grpc};

use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::{fair::FairGate, memory::Memories, rules::RuleBook, toolbox::Toolbox, vault::Vault};

pub const SCHEMA: Schema = Schema {
    name: "scheduler",
    migrations: &[
        ("secrets", include_str!("../../../migrations/scheduler/0001_secrets.sql")),
        ("memories", include_str!("../../../migrations/scheduler/0002_memories.sql")),
    ],
};

/// What all of a replica's workers share.
struct Shared {
    context: Context,
    providers: HashMap<String, (Provider, FairGate)>,
    text_turns: FairGate,
    emitter: Arc<baton::Emitter>,
    toolbox: Toolbox,
    memories: Memories,
    rules: RuleBook,
    vault: Vault,
    /// Workers, and writes, which outlive a worker that loses its run.
    tasks: TaskTracker,
}

pub async fn run(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let variables = |name: &str| context.environment.get(name);
    let mut providers = HashMap::new();
    for (name, config) in &context.config.providers {
        let provider = Provider::new(config, &variables).with_context(|| format!("providers.{name}"))?;
        let limit = config.concurrent_calls.get();
        providers.insert(name.clone(), (provider, FairGate::new(limit, limit)));
    }
    let vault = Vault::new(&context.environment, database.clone())?;
    let emitter = Arc::new(baton::Emitter::new(&context));
    let shared = Arc::new(Shared {
        providers,
        text_turns: streaming::turns(),
        toolbox: Toolbox::new(&context, vault.clone(), emitter.clone())?,
        emitter,
        memories: Memories(database.clone()),
        rules: RuleBook::new(&context.environment)?,
        vault,
        tasks: TaskTracker::new(),
        context: context.clone(),
    });

    let api = SchedulerServiceServer::new(api::Api(shared.clone()));
    let routes = Routes::new(api.max_decoding_message_size(grpc::MAX_MESSAGE_BYTES));
    let driving = async {
        tokio::select! {
            dispatched = dispatch::run(&shared) => dispatched?,
            () = shared.emitter.outbox.send_forever() => {}
        }
        _ = tokio::time::timeout(std::time::Duration::from_secs(3), shared.emitter.outbox.flush()).await;
        Ok(())
    };
    let tending = async {
        tokio::join!(context.shutdown.run_until_cancelled(shared.toolbox.warm()), shared.vault.rotate(&context));
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), driving, tending).map(drop)
}
