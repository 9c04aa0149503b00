use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand, ValueEnum};
use praxa_client::Method;
use praxa_contract::{
    Identifier,
    access::{CancelledRuns, Tenant, TenantRequest},
    billing::{CreditRequest, Credited},
    run::RunSummary,
};
use praxa_service::{JOURNAL, projection, random_id};
use serde_json::json;

use super::{parse_dollars, runs};
use crate::{
    backup::{self, OpenRuns},
    connection::{Connection, stores},
    launch::ConfigFiles,
    output::{self, dollars},
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List tenants, with how much of the run log each takes up
    Tenants,
    /// Make a tenant, and print its first key this once
    CreateTenant {
        name: String,
        #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars, default_value = "0")]
        credit: u64,
    },
    /// Add to a tenant's credit
    Credit {
        tenant: String,
        #[arg(value_parser = parse_dollars)]
        dollars: u64,
        /// Repeating the command with the same key adds nothing more [default: a new one]
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List a tenant's runs, newest first
    Runs {
        tenant: String,
        #[command(flatten)]
        filter: Box<runs::Filter>,
    },
    /// Cancel one of a tenant's runs, or all that are open
    #[command(group = clap::ArgGroup::new("which").required(true))]
    #[command(override_usage = "praxa admin cancel [OPTIONS] <TENANT> <RUN|--all>")]
    Cancel {
        tenant: String,
        #[arg(group = "which")]
        run: Option<String>,
        /// Every run that has not ended
        #[arg(long, group = "which")]
        all: bool,
        /// What the tenant is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Keep a tenant from starting runs. Its open runs go on
    Suspend { tenant: String },
    /// Let a suspended tenant start runs again
    Resume { tenant: String },
    /// Make a projection anew from the records behind it
    Rebuild { projection: Rebuildable },
    /// Copy NATS's streams and PostgreSQL's tables into a new directory. The services may be running
    Backup { directory: PathBuf },
    /// Put a backup into empty servers, with the services stopped
    Restore {
        directory: PathBuf,
        /// What becomes of the runs that had not ended
        #[arg(long)]
        open_runs: OpenRuns,
        /// Copies of each stream [default: as in the backup, or storage.replicas if that is more]
        #[arg(long, value_name = "COUNT")]
        stream_replicas: Option<usize>,
        #[command(flatten)]
        files: ConfigFiles,
    },
}

#[derive(Clone, ValueEnum)]
enum Rebuildable {
    /// The list of runs, from the archive and the log. A gateway must be running
    Runs,
    /// What waits for a person, from the same. An approval service must be running
    Inbox,
    /// From the receipts
    Usage,
    /// Sessions, and all else that is read off the stored Baton events
    Telemetry,
}

pub async fn run(arguments: Arguments, json: bool) -> anyhow::Result<()> {
    let connect = || Connection::for_operator(json);
    let report =
        |value: serde_json::Value, text: String| if json { output::print_json(&value) } else { output::print(text) };
    match arguments.command {
        Command::Tenants => {
            let connection = connect()?;
            let page = connection.client.list(&["v1", "admin", "tenants"], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "NAME", "STATE", "IN LOG"], |tenant: &Tenant| {
                let in_log = format!("{:.1} MiB", tenant.log_bytes as f64 / f64::from(1 << 20));
                [tenant.id.clone(), tenant.name.clone(), state(tenant).to_owned(), in_log]
            })
        }
        Command::Runs { tenant, filter } => {
            runs::list(&connect()?, &["v1", "admin", "tenants", &tenant, "runs"], *filter).await
        }
        Command::Cancel { tenant, run: Some(run), reason, .. } => {
            let (connection, route) = (connect()?, ["v1", "admin", "tenants", &tenant, "runs", &run, "cancel"]);
            let run: RunSummary = connection.client.post(&route, &json!({"reason": reason})).await?;
            connection.show(&run, |run| output::print(format_args!("Cancelled {}.", run.id)))
        }
        Command::Cancel { tenant, reason, .. } => {
            let cancelled = cancel_all(&connect()?, &tenant, reason).await?;
            report(json!({"cancelled": cancelled}), format!("Runs cancelled: {cancelled}."))
        }
        Command::Suspend { tenant } => change_state(&connect()?, &tenant, "suspend").await,
        Command::Resume { tenant } => change_state(&connect()?, &tenant, "resume").await,
        Command::CreateTenant { name, credit } => {
            let connection = connect()?;
            let tenant: Tenant = connection
                .client
                .post(&["v1", "admin", "tenants"], &TenantRequest { name, credit_micros: credit })
                .await?;
            connection.show(&tenant, |tenant| {
                output::print(format_args!(
                    "Tenant: {}\nKey:    {}",
                    tenant.id,
                    tenant.key.as_deref().unwrap_or_default()
                ))
            })
        }
        Command::Credit { tenant, dollars: credit_micros, idempotency_key } => {
            let connection = connect()?;
            let idempotency_key = Some(Identifier(idempotency_key.unwrap_or_else(|| random_id::<12>("cli_"))));
            let request = CreditRequest { credit_micros, idempotency_key };
            connection.show(
                &connection.client.post(&["v1", "admin", "tenants", &tenant, "credits"], &request).await?,
                |credited: &Credited| {
                    let verb = if credited.replayed { "Already added" } else { "Added" };
                    output::print(format_args!("{verb}. Available: ${}.", dollars(credited.balance.available_micros)))
                },
            )
        }
        Command::Rebuild { projection } => {
            let name = projection.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            match projection {
                Rebuildable::Runs | Rebuildable::Inbox => replay_log(&name).await?,
                Rebuildable::Usage => _ = praxa_billing::rebuild_usage(&stores()).await?,
                Rebuildable::Telemetry => praxa_collector::rebuild(&stores()).await?,
            }
            report(json!({"rebuilt": name}), format!("Rebuilt {name}."))
        }
        Command::Backup { directory } => {
            backup::create(&stores(), &directory).await?;
            let advice = "It does not hold PRAXA_MASTER_KEYS or PRAXA_SIGNING_KEYS, so keep those too.";
            report(json!({"directory": directory}), format!("The backup is in {}. {advice}", directory.display()))
        }
        Command::Restore { directory, open_runs, stream_replicas, files } => {
            let cancelled = backup::restore(files.load()?, stores(), &directory, open_runs, stream_replicas).await?;
            for run in &cancelled {
                output::note(format_args!("Check what this run did after the backup: {} of {}", run.run, run.tenant));
            }
            let cancelled = cancelled.len();
            report(json!({"cancelledRuns": cancelled}), format!("Restored. Open runs cancelled: {cancelled}."))
        }
    }
}

fn state(tenant: &Tenant) -> &'static str {
    if tenant.suspended { "suspended" } else { "active" }
}

async fn change_state(connection: &Connection, tenant: &str, verb: &str) -> anyhow::Result<()> {
    let tenant = connection
        .client
        .json(connection.client.request(Method::POST, &["v1", "admin", "tenants", tenant, verb]))
        .await?;
    connection.show(&tenant, |tenant: &Tenant| output::print(format_args!("{} is {}.", tenant.id, state(tenant))))
}

async fn cancel_all(
    Connection { client, .. }: &Connection,
    tenant: &str,
    reason: Option<String>,
) -> anyhow::Result<u32> {
    let (mut total, mut cursor) = (0, None);
    loop {
        let request = client
            .request(Method::POST, &["v1", "admin", "tenants", tenant, "cancel-runs"])
            .query(&[("cursor", cursor)]);
        let CancelledRuns { cancelled, next_cursor } = client.json(request.json(&json!({"reason": reason}))).await?;
        (total, cursor) = (total + cancelled, next_cursor);
        if cursor.is_none() {
            return Ok(total);
        }
    }
}

async fn replay_log(name: &str) -> anyhow::Result<()> {
    output::note("Its service is reading the archive and the log again. It goes on if you stop waiting.");
    Ok(projection::rebuild(&JOURNAL.pool(&stores())?, name, Duration::from_secs(24 * 3600)).await?)
}
