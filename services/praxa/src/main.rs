//! The one binary: it launches the services, and is their command-line client.

mod backup;
mod commands;
mod connection;
mod doctor;
mod exit;
mod launch;
mod output;
mod progress;
mod words;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{
    commands::{
        admin, approvals, batches, calls,
        catalog::{self, Verb},
        keys, policy, receipt, run, runs, schedules, setup, telemetry, usage, webhooks,
    },
    connection::Connection,
    launch::{dev, serve},
};

/// Hand work to an AI agent: durably, under a policy, within a budget, with a receipt.
///
/// Client commands use PRAXA_URL and PRAXA_API_KEY, else the `praxa dev` of the default data directory.
#[derive(Parser)]
#[command(name = "praxa", version, after_help = exit::HELP)]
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
    #[command(after_help = "Example:\n  praxa dev --config examples/shop/praxa.toml")]
    Dev(dev::Arguments),
    /// Run one service, configured by --config and PRAXA_* variables
    #[command(after_help = "Example:\n  praxa serve gateway --listen 0.0.0.0:7420")]
    Serve(serve::Arguments),
    /// Create or upgrade schemas and streams
    #[command(after_help = "Example:\n  praxa migrate --config praxa.toml")]
    Migrate {
        #[command(flatten)]
        files: launch::ConfigFiles,
        /// Copies of each stream [default: storage.replicas, or as many as they have]
        #[arg(long, value_name = "COUNT")]
        stream_replicas: Option<usize>,
        /// How long to wait for stores that are still starting
        #[arg(long, value_name = "SECONDS", default_value_t = 120)]
        wait: usize,
    },
    /// Exit 0 if the service on this address is ready, for a container's health check
    #[command(after_help = "Example:\n  praxa ready 127.0.0.1:7420")]
    Ready {
        address: std::net::SocketAddr,
        /// Ask only whether it reaches its stores, and not whether a disk is full or a projection stuck
        #[arg(long)]
        only_stores: bool,
    },
    /// Read the configuration as `dev` would, and print its models and tool servers
    #[command(after_help = "Examples:\n  praxa check --config praxa.toml\n  praxa check --live")]
    Check(launch::check::Arguments),
    /// Check the stores' versions, syncing, permissions and clocks, and say what to change
    #[command(
        after_help = "Example:\n  praxa doctor --nats-monitor http://nats:8222\n\nIt uses a service's variables, else the stores of `praxa dev`."
    )]
    Doctor(doctor::Arguments),
    /// Submit a task, stream its answer, and ask for each approval
    Run(Box<run::Arguments>),
    /// List, show, watch, fork and cancel runs
    Runs(Box<runs::Arguments>),
    /// Run one task for each row of a file, under one total
    #[command(alias = "batches")]
    #[command(
        after_help = "Examples:\n  praxa batch run tickets.csv --agent triage --max-cost 20 -o results.csv\n  praxa batch attach BATCH -o results.csv"
    )]
    Batch(Verb<batches::Batches>),
    /// Try a change on past runs, or on a file of cases, without making any write
    #[command(alias = "evals")]
    Eval(Box<commands::evals::Arguments>),
    /// Start tasks and batches at set times
    #[command(
        after_help = "Examples:\n  praxa schedules put digest --cron '0 7 * * MON-FRI' --timezone Europe/Berlin --task 'Sum up the open orders'\n  praxa schedules trigger digest"
    )]
    Schedules(Verb<schedules::Schedules>),
    /// Make the tenant's agents, schemas, pack, budgets, schedules, tool servers and webhooks match a directory
    #[command(after_help = "Examples:\n  praxa apply examples/shop\n  praxa apply --check --prune fabric/")]
    Apply(setup::Arguments),
    /// Write those as a directory that `apply` takes
    #[command(after_help = "Example:\n  praxa export fabric/")]
    Export { directory: std::path::PathBuf },
    /// Call one tool under policy, or run functions' calls from a script
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  praxa calls make shop.refund '{\"order_id\": 7, \"amount\": 60}'\n  praxa calls claim app.refund --wait 30 > call.json\n  praxa calls report call.json --result '\"done\"'"
    )]
    Calls(calls::Command),
    /// List and decide what waits for a person
    #[command(
        after_help = "Examples:\n  praxa approvals\n  praxa approvals approve DIGEST\n  praxa approvals reconcile RUN call00001 --attempt 1 happened"
    )]
    Approvals(approvals::Arguments),
    /// Show, test and publish policy packs, look at their limits, and manage standing grants
    #[command(
        after_help = "Examples:\n  praxa policy test pack.json\n  praxa policy put pack.json\n  praxa policy limit 'daily refunds' --key ann\n  praxa policy grant shop.refund --when 'args.amount <= 200'"
    )]
    Policy(Verb<policy::Command>),
    /// Manage agents: named instructions, tools and ceilings
    #[command(after_help = "Examples:\n  praxa agents put clerk clerk.json\n  praxa agents show clerk")]
    Agents(Verb<catalog::Definitions>),
    /// Manage the JSON Schemas of structured output
    #[command(after_help = "Example:\n  praxa schemas put order order.schema.json")]
    Schemas(Verb<catalog::Definitions>),
    /// Manage files for runs to read
    #[command(after_help = "Example:\n  praxa files create report.pdf")]
    Files(Verb<catalog::Files>),
    /// Manage collections: files that runs search, and cite
    #[command(
        after_help = "Examples:\n  praxa collections add handbook docs/\n  praxa collections search handbook 'parental leave'\n  praxa run --collection handbook 'How long is parental leave?'"
    )]
    Collections(Verb<commands::collections::Collections>),
    /// Erase all that is kept of a user
    #[command(subcommand, after_help = "Example:\n  praxa users erase ann")]
    Users(catalog::Users),
    /// List, add and erase memories
    #[command(
        after_help = "Examples:\n  praxa memories create user ann 'Prefers email'\n  praxa memories erase user ann"
    )]
    Memories(Verb<catalog::Memories>),
    /// List tools, manage the tenant's own MCP servers, and connect those that need OAuth
    #[command(
        after_help = "Examples:\n  praxa tools\n  praxa tools put crm https://crm.example.com/mcp --header-env Authorization=CRM_AUTH\n  praxa tools put notes https://notes.example.com/mcp --auth user\n  praxa tools connect notes"
    )]
    Tools(Verb<commands::tools::Tools>),
    /// Show what was used, and the balance
    #[command(after_help = "Example:\n  praxa usage --by model --from 2026-01-01 --csv")]
    Usage(usage::Arguments),
    /// Manage budgets: totals that several runs spend from
    #[command(
        after_help = "Examples:\n  praxa budgets put support 20 --period day\n  praxa run --budget support 'Look up order 7'"
    )]
    Budgets(Verb<commands::budgets::Budgets>),
    /// Fetch receipts, and verify them offline
    #[command(
        after_help = "Examples:\n  praxa receipt RUN > receipt.json\n  praxa receipt verify receipt.json --jwks jwks.json"
    )]
    Receipt(receipt::Arguments),
    /// Manage API keys and the tenant's own provider keys
    #[command(
        after_help = "Examples:\n  praxa keys create backend --scopes execute:write,runs:read\n  praxa keys delete KEY_ID"
    )]
    Keys(Verb<keys::Command>),
    /// Manage webhook endpoints and deliveries, and listen to live events
    #[command(
        after_help = "Examples:\n  praxa webhooks create https://example.com/hook --events response.final\n  praxa webhooks listen --forward 8000"
    )]
    Webhooks(Verb<webhooks::Command>),
    /// See how agents use tools, and import Baton events
    Telemetry(telemetry::Arguments),
    /// Print a link that signs in to the console, once
    #[command(after_help = "Example:\n  xdg-open \"$(praxa console)\"")]
    Console,
    /// Say who the key is, and what it may do
    #[command(after_help = "Example:\n  praxa whoami")]
    Whoami,
    /// Print the OpenAPI document, for generating a client
    #[command(after_help = "Example:\n  praxa openapi > openapi.json")]
    Openapi,
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(praxa completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// The operator's commands
    #[command(
        after_help = "Example:\n  praxa admin create-tenant acme --credit 100\n\nThese use PRAXA_OPERATOR_TOKEN, and `rebuild`, `backup` and `restore` the stores' URLs; else those of `praxa dev`.\n`restore` needs empty stores, so it cannot fill those of `praxa dev`."
    )]
    Admin(admin::Arguments),
}

/// The system's allocator took a quarter of the services' time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([praxa_documents::COMMAND]) {
        return praxa_documents::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    run_command()
}

fn run_command() -> ExitCode {
    // Unoptimised, a request's futures nest deeper than the usual 2 MiB. Only what is used takes memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build();
    let ran = runtime.expect("a runtime starts").block_on(dispatch(Arguments::parse()));
    ran.unwrap_or_else(|error| exit::of_error(&error))
}

async fn dispatch(Arguments { json, command }: Arguments) -> anyhow::Result<ExitCode> {
    let connect = || Connection::for_tenant(json);
    match command {
        Command::Run(arguments) => return run::run(&connect()?, *arguments).await,
        Command::Runs(arguments) => return runs::run(&connect()?, *arguments).await,
        Command::Calls(command) => return calls::run(&connect()?, command).await,
        Command::Batch(verb) => return batches::run(&connect()?, verb).await,
        Command::Eval(arguments) => return commands::evals::run(&connect()?, *arguments).await,
        Command::Collections(verb) => return commands::collections::run(&connect()?, verb).await,
        Command::Users(command) => catalog::users(&connect()?, command).await,
        Command::Apply(arguments) => return setup::apply(&connect()?, arguments).await,
        Command::Export { directory } => setup::export(&connect()?, &directory).await,
        Command::Schedules(verb) => schedules::run(&connect()?, verb).await,
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Serve(arguments) => serve::run(arguments).await,
        Command::Migrate { files, stream_replicas, wait } => {
            let (config, environment) = (files.load()?, Default::default());
            launch::wait_for_stores(&environment, wait).await?;
            launch::migrate(&config, &environment, stream_replicas).await
        }
        Command::Ready { address, only_stores } => serve::check_ready(address, only_stores).await,
        Command::Check(arguments) => launch::check::run(arguments, json).await,
        Command::Doctor(arguments) => doctor::run(arguments, json).await,
        Command::Openapi => output::print_json(&praxa_gateway::openapi()),
        Command::Whoami => keys::show_identity(&connect()?).await,
        Command::Console => {
            let connection = connect()?;
            let url = commands::console::link(&connection.client).await?;
            connection.show(&serde_json::json!({"url": url}), |_| output::print(&url))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Arguments as clap::CommandFactory>::command(), "praxa", &mut script);
            output::print(String::from_utf8(script)?)
        }
        Command::Approvals(arguments) => approvals::run(&connect()?, arguments).await,
        Command::Policy(verb) => policy::run(verb, json).await,
        Command::Agents(verb) => catalog::definitions(&connect()?, verb, "agents", "definition").await,
        Command::Schemas(verb) => catalog::definitions(&connect()?, verb, "schemas", "schema").await,
        Command::Files(verb) => catalog::files(&connect()?, verb).await,
        Command::Memories(verb) => catalog::memories(&connect()?, verb).await,
        Command::Tools(verb) => commands::tools::run(&connect()?, verb).await,
        Command::Budgets(verb) => commands::budgets::run(&connect()?, verb).await,
        Command::Usage(arguments) => usage::run(&connect()?, arguments).await,
        Command::Receipt(arguments) => receipt::run(arguments, json).await,
        Command::Keys(verb) => keys::run(&connect()?, verb).await,
        Command::Webhooks(verb) => webhooks::run(&connect()?, verb).await,
        Command::Telemetry(arguments) => telemetry::run(&connect()?, arguments).await,
        Command::Admin(arguments) => admin::run(arguments, json).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
