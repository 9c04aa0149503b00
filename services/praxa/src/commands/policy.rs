use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use praxa_client::Method;
use praxa_contract::{
    approval::{Grant, GrantRequest, PolicyVersion, Ruling, Simulation},
    wire_name,
};

use super::{parse_json, read_text};
use crate::{
    connection::Connection,
    output::{self, Table, time},
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the pack, in the form that `put` takes (the default)
    #[command(alias = "get")]
    Show {
        /// An earlier version
        #[arg(long)]
        version: Option<u32>,
    },
    /// Publish a pack as the new version
    #[command(alias = "set")]
    Put { file: PathBuf },
    /// List the past tool calls that a draft pack would decide differently
    Simulate {
        file: PathBuf,
        /// How many of the latest runs to try
        #[arg(long, default_value_t = 200)]
        runs: u32,
    },
    /// Let calls of one tool run without asking, for a time
    Grant {
        tool: String,
        /// A CEL condition, such as 'args.amount <= 200'
        #[arg(long)]
        when: Option<String>,
        #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
        ttl: u32,
    },
    /// List the grants in force
    Grants,
    /// Revoke a grant
    Revoke { grant: String },
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let client = &connection.client;
    match arguments.command.unwrap_or(Command::Show { version: None }) {
        Command::Show { version } => {
            let request = client.request(Method::GET, &["v1", "policy"]).query(&[("version", version)]);
            output::print_json(&client.json::<PolicyVersion>(request).await?)
        }
        Command::Put { file } => {
            let stored: PolicyVersion =
                client.json(client.request(Method::PUT, &["v1", "policy"]).json(&read_pack(&file)?)).await?;
            connection.show(&stored, |stored| {
                output::print(format_args!("Published version {}, with {} rules.", stored.version, stored.rules.len()))
            })
        }
        Command::Simulate { file, runs } => {
            let mut draft = read_pack(&file)?;
            draft.as_object_mut().and_then(|draft| draft.insert("runs".to_owned(), runs.into()));
            connection.show(&client.post(&["v1", "policy", "simulate"], &draft).await?, describe)
        }
        Command::Grant { tool, when, ttl } => {
            let grant: Grant = client
                .post(&["v1", "grants"], &GrantRequest { tool, when, expires_at: None, ttl_seconds: Some(ttl) })
                .await?;
            connection.show(&grant, |grant| {
                output::print(format_args!("{} holds until {}.", grant.id, time(grant.expires_at)))
            })
        }
        Command::Grants => {
            let page = client.list(&["v1", "grants"], &(), usize::MAX).await?;
            connection.show_page(&page, ["GRANT", "TOOL", "WHEN", "BY", "UNTIL"], |grant: &Grant| {
                [
                    grant.id.clone(),
                    grant.tool.clone(),
                    grant.when.clone().unwrap_or_default(),
                    grant.created_by.clone(),
                    time(grant.expires_at),
                ]
            })
        }
        Command::Revoke { grant } => connection.delete(&["v1", "grants", &grant]).await,
    }
}

/// The gateway would never see a member that was given twice, since it is sent what was parsed here.
fn read_pack(path: &Path) -> anyhow::Result<serde_json::Value> {
    let text = read_text(path)?;
    praxa_json::refuse_repeats(text.as_bytes())
        .map_err(|repeat| anyhow::anyhow!("{}: {}: {repeat}", path.display(), repeat.path))?;
    parse_json(&text, path)
}

fn describe(simulation: &Simulation) -> anyhow::Result<()> {
    let ruling = |ruling: &Ruling| {
        format!(
            "{} ({}){}",
            wire_name(ruling.tier),
            ruling.rule,
            ruling.error.as_ref().map(|error| format!(" {error}")).unwrap_or_default()
        )
    };
    let rows = simulation
        .data
        .iter()
        .map(|call| [call.run_id.to_string(), ruling(&call.before), ruling(&call.after), call.summary.clone()]);
    if !simulation.data.is_empty() {
        Table::new(["RUN", "WAS", "WOULD BE", "CALL"], rows).print()?;
    }
    let Simulation { calls_changed, calls_examined, runs_examined, .. } = simulation;
    output::print(format_args!(
        "{calls_changed} of {calls_examined} calls, in {runs_examined} runs, would be decided differently."
    ))
}
