use clap::{Args, Subcommand, ValueEnum};
use praxa_contract::{
    Identifier,
    access::{Tenant, TenantRequest},
    billing::{CreditRequest, Credited},
};
use praxa_service::{Environment, random_id};
use serde_json::json;

use super::parse_dollars;
use crate::{
    connection::{Connection, local_dev},
    output::{self, dollars},
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List tenants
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
    /// Make a projection anew from the records behind it
    Rebuild { projection: Rebuildable },
}

#[derive(Clone, ValueEnum)]
enum Rebuildable {
    /// From the receipts
    Usage,
    /// Sessions, and all else that is read off the stored Baton events
    Telemetry,
}

pub async fn run(arguments: Arguments, json: bool) -> anyhow::Result<()> {
    let connect = || Connection::for_operator(json);
    match arguments.command {
        Command::Tenants => {
            let connection = connect()?;
            let page = connection.client.list(&["v1", "admin", "tenants"], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "NAME"], |tenant: &Tenant| [tenant.id.clone(), tenant.name.clone()])
        }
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
            let mut environment = Environment::default();
            if let Some(dev) = local_dev().filter(|_| environment.get("PRAXA_DATABASE_URL").is_none()) {
                environment.0.insert("PRAXA_DATABASE_URL".to_owned(), dev.database_url);
            }
            if matches!(projection, Rebuildable::Telemetry) {
                return praxa_collector::rebuild(&environment).await;
            }
            let receipts = praxa_billing::rebuild_usage(&environment).await?;
            if json {
                output::print_json(&json!({"receipts": receipts}))
            } else {
                output::print(format_args!("Rebuilt usage from {receipts} receipts."))
            }
        }
    }
}
