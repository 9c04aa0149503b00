//! The one binary: it launches the services, and is their command-line client.

mod commands;
mod connection;
mod launch;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{
    commands::{
        admin, approvals,
        catalog::{self, Verb},
        keys, policy, receipt, run, runs, telemetry, usage, webhooks,
    },
    connection::Connection,
    launch::{dev, serve},
};

/// Hand work to an AI agent: durably, under a policy, within a budget, with a receipt.
///
/// Client commands use PRAXA_URL and PRAXA_API_KEY, else the `praxa dev` of the default data directory.
#[derive(Parser)]
#[command(name = "praxa", version)]
struct Arguments {
    /// Print JSON instead of tables and text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start private NATS and PostgreSQL servers and every service, on loopback
    Dev(dev::Arguments),
    /// Run one service, configured by --config and PRAXA_* variables
    Serve(serve::Arguments),
    /// Create or upgrade schemas and streams
    Migrate(launch::ConfigFiles),
    /// Read the configuration as `dev` would, and print its models and tool servers
    Check(launch::ConfigFiles),
    /// Submit a task, stream its answer, and ask for each approval
    Run(Box<run::Arguments>),
    /// List, show, watch and cancel runs
    Runs(runs::Arguments),
    /// List and decide what waits for a person
    Approvals(approvals::Arguments),
    /// Show, publish and try policy packs, and manage standing grants
    Policy(policy::Arguments),
    /// Manage agents: named instructions, tools and ceilings
    Agents(Verb<catalog::Definitions>),
    /// Manage the JSON Schemas of structured output
    Schemas(Verb<catalog::Definitions>),
    /// Manage files for runs to read
    Files(Verb<catalog::Files>),
    /// List, add and erase memories
    Memories(Verb<catalog::Memories>),
    /// List tools, and manage the tenant's own MCP servers
    Tools(Verb<catalog::Tools>),
    /// Show what was used, and the balance
    Usage(usage::Arguments),
    /// Fetch receipts, and verify them offline
    Receipt(receipt::Arguments),
    /// Manage API keys and the tenant's own provider keys
    Keys(keys::Arguments),
    /// Manage webhook endpoints and deliveries, and listen to live events
    Webhooks(webhooks::Arguments),
    /// See how agents use tools, and import Baton events
    Telemetry(telemetry::Arguments),
    /// The operator's commands
    Admin(admin::Arguments),
}

#[tokio::main]
async fn main() -> ExitCode {
    match dispatch(Arguments::parse()).await {
        Ok(code) => code,
        // The reader has all it wants, as with `| head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::note(format_args!("praxa: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(Arguments { json, command }: Arguments) -> anyhow::Result<ExitCode> {
    let connect = || Connection::for_tenant(json);
    match command {
        Command::Run(arguments) => return run::run(&connect()?, *arguments).await,
        Command::Runs(arguments) => return runs::run(&connect()?, arguments).await,
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Serve(arguments) => serve::run(arguments).await,
        Command::Migrate(files) => launch::migrate(&files.load()?, &Default::default()).await,
        Command::Check(files) => output::print(launch::describe(&files.load_for_dev()?)),
        Command::Approvals(arguments) => approvals::run(&connect()?, arguments).await,
        Command::Policy(arguments) => policy::run(&connect()?, arguments).await,
        Command::Agents(verb) => catalog::definitions(&connect()?, verb, "agents", "definition").await,
        Command::Schemas(verb) => catalog::definitions(&connect()?, verb, "schemas", "schema").await,
        Command::Files(verb) => catalog::files(&connect()?, verb).await,
        Command::Memories(verb) => catalog::memories(&connect()?, verb).await,
        Command::Tools(verb) => catalog::tools(&connect()?, verb).await,
        Command::Usage(arguments) => usage::run(&connect()?, arguments).await,
        Command::Receipt(arguments) => receipt::run(arguments, json).await,
        Command::Keys(arguments) => keys::run(&connect()?, arguments).await,
        Command::Webhooks(arguments) => webhooks::run(&connect()?, arguments).await,
        Command::Telemetry(arguments) => telemetry::run(&connect()?, arguments).await,
        Command::Admin(arguments) => admin::run(arguments, json).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
