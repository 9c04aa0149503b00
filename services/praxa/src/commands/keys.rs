use std::path::Path;

use clap::Subcommand;
use praxa_contract::access::{ApiKey, Identity, ProviderKey, ProviderKeyRequest};
use serde_json::json;

use super::{catalog::Verb, parse_dollars, read_text};
use crate::{
    connection::Connection,
    output::{self, time},
};

#[derive(Subcommand)]
pub enum Command {
    /// List API keys (the default)
    List,
    /// Make an API key, and print it this once
    Create {
        /// The person or service that it stands for
        subject: String,
        /// Such as execute:write,runs:read
        #[arg(long, required = true, value_delimiter = ',', alias = "scope")]
        scopes: Vec<String>,
        /// For rules whose approvers name group:NAME
        #[arg(long, value_delimiter = ',', alias = "group", value_name = "NAMES")]
        groups: Vec<String>,
        /// [default: the subject]
        #[arg(long)]
        name: Option<String>,
        /// An RFC 3339 time
        #[arg(long, value_name = "TIME")]
        expires_at: Option<String>,
        #[arg(long, value_name = "COUNT")]
        requests_per_minute: Option<u32>,
        #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
        daily_cap: Option<u64>,
        #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
        monthly_cap: Option<u64>,
        /// A budget that binds all of its runs
        #[arg(long, value_name = "ID")]
        budget: Option<String>,
    },
    /// Revoke an API key by its id
    #[command(alias = "revoke")]
    Delete { id: String },
    /// List the providers that the tenant has its own key for
    Providers,
    /// Set the tenant's own key for a provider, from standard input
    #[command(alias = "set-provider")]
    PutProvider { provider: String },
    /// Go back to the operator's key for a provider
    #[command(alias = "remove-provider")]
    DeleteProvider { provider: String },
}

pub async fn run(connection: &Connection, verb: Verb<Command>) -> anyhow::Result<()> {
    let client = &connection.client;
    match verb.command.unwrap_or(Command::List) {
        Command::List => {
            let page = client.list(&["v1", "keys"], &(), usize::MAX).await?;
            connection.show_page(&page, ["ID", "NAME", "SUBJECT", "EXPIRES", "SCOPES", "GROUPS"], |key: &ApiKey| {
                let scopes: Vec<_> = key.scopes.iter().map(|scope| scope.name()).collect();
                [
                    key.id.clone(),
                    key.name.clone(),
                    key.subject.clone(),
                    key.limits.expires_at.map_or("never".to_owned(), time),
                    scopes.join(","),
                    key.groups.join(","),
                ]
            })
        }
        Command::Create {
            subject,
            scopes,
            groups,
            name,
            expires_at,
            requests_per_minute,
            daily_cap,
            monthly_cap,
            budget,
        } => {
            let mut request = json!({
                "name": name.as_ref().unwrap_or(&subject),
                "subject": subject,
                "scopes": scopes,
                "expiresAt": expires_at,
                "requestsPerMinute": requests_per_minute,
                "dailyCapMicros": daily_cap,
                "monthlyCapMicros": monthly_cap,
            });
            if let Some(id) = budget {
                request["budgetId"] = id.into();
            }
            if !groups.is_empty() {
                request["groups"] = groups.into();
            }
            connection.show(&client.post(&["v1", "keys"], &request).await?, |key: &ApiKey| {
                output::note(format_args!("Made {}. Its secret is shown only this once.", key.id));
                output::print(key.key.as_deref().unwrap_or_default())
            })
        }
        Command::Delete { id } => connection.delete(&["v1", "keys", &id]).await,
        Command::Providers => {
            let page = client.get(&["v1", "provider-keys"]).await?;
            connection
                .show_page(&page, ["PROVIDER", "SET"], |key: &ProviderKey| [key.provider.clone(), time(key.created_at)])
        }
        Command::PutProvider { provider } => {
            let request = ProviderKeyRequest { provider, key: read_text(Path::new("-"))?.trim().to_owned() };
            let stored: ProviderKey = client.post(&["v1", "provider-keys"], &request).await?;
            connection.show(&stored, |stored| {
                output::print(format_args!("New runs use your own key for {}.", stored.provider))
            })
        }
        Command::DeleteProvider { provider } => connection.delete(&["v1", "provider-keys", &provider]).await,
    }
}

pub async fn show_identity(connection: &Connection) -> anyhow::Result<()> {
    connection.show(&connection.client.get(&["v1", "me"]).await?, |me: &Identity| {
        let scopes = Vec::from_iter(me.scopes.iter().map(|scope| scope.name())).join(", ");
        output::print(format_args!("{} in {} ({}), with {scopes}", me.subject, me.tenant_name, me.tenant_id))?;
        if me.groups.is_empty() { Ok(()) } else { output::print(format_args!("Groups: {}", me.groups.join(", "))) }
    })
}
