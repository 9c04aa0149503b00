//! Drives runs: model calls, tool calls, retries and deadlines.

mod dispatch;
mod effects;
mod fair;
mod rules;
mod supplies;
mod transcript;
mod vault;
mod worker;

use std::{collections::HashMap, sync::Arc};

use anyhow::Context as _;
use praxa_proto::api::scheduler_service_server::SchedulerServiceServer;
use praxa_providers::Provider;
use praxa_service::{Context, Schema, grpc};
use praxa_tools::Server;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::{fair::FairGate, rules::RuleBook, vault::Vault};

pub const SCHEMA: Schema = Schema {
    name: "scheduler",
    migrations: &[("provider keys", include_str!("../../../migrations/scheduler/0001_provider_keys.sql"))],
};

/// What all of a replica's workers share.
struct Shared {
    context: Context,
    providers: HashMap<String, (Provider, FairGate)>,
    servers: Vec<Arc<Server>>,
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
    let mut servers = Vec::new();
    for (name, config) in &context.config.tools {
        servers.push(Server::new(name, config, &variables).with_context(|| format!("tools.{name}"))?);
    }
    let shared = Arc::new(Shared {
        providers,
        servers,
        rules: RuleBook::new(&context.environment)?,
        vault: Vault::new(&context.environment, database.clone())?,
        tasks: TaskTracker::new(),
        context: context.clone(),
    });

    // Started now, so that the first run does not wait for them and their faults show in the log at once.
    let warming = futures::future::join_all(shared.servers.iter().map(|server| server.listing()));
    let routes = Routes::new(SchedulerServiceServer::new(shared.vault.clone()));
    let working = async {
        tokio::join!(
            context.shutdown.run_until_cancelled(warming),
            dispatch::run(&shared),
            shared.vault.rotate(&context)
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database), working).map(drop)
}
