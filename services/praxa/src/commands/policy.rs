use std::path::{Path, PathBuf};

use clap::Subcommand;
use praxa_client::Method;
use praxa_contract::{
    BodyReader, Problem,
    approval::Ruling,
    policy::{Grant, GrantRequest, LimitUse, Pack, PolicyVersion, PublishedVersion, Simulation},
};
use praxa_policy::Policy;

use super::{catalog::Verb, parse_json, read_text};
use crate::{
    connection::Connection,
    output::{self, Table, time},
    words::{counted, term},
};

#[derive(Subcommand)]
pub enum Command {
    /// Print the pack, in the form that `put` takes (the default)
    #[command(alias = "get")]
    Show {
        /// An earlier version
        #[arg(long)]
        version: Option<u32>,
    },
    /// Publish a pack as the new version
    #[command(alias = "set")]
    Put {
        file: PathBuf,
        /// Only if this is still the current version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u32>,
    },
    /// Check a pack and run its tests, with no server
    Test { file: PathBuf },
    /// List the versions, and who published each
    Versions {
        /// The most to list
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Show how much of a limit is used
    Limit {
        name: String,
        /// A value of the limit's `per`, such as a user's id
        #[arg(long)]
        key: Option<String>,
    },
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

pub async fn run(verb: Verb<Command>, json: bool) -> anyhow::Result<()> {
    match verb.command.unwrap_or(Command::Show { version: None }) {
        Command::Test { file } => test(&file, json),
        command => ask(&Connection::for_tenant(json)?, command).await,
    }
}

fn test(file: &Path, json: bool) -> anyhow::Result<()> {
    let read =
        BodyReader::default().read::<Pack>(&read_pack(file)?).map_err(|Problem { field_errors, .. }| field_errors);
    let passed = read.as_ref().map_or(0, |pack| pack.tests.len());
    match read.and_then(|pack| Policy::review(pack, praxa_journal::now_ms())) {
        Ok(_) if json => output::print_json(&serde_json::json!({"passed": passed})),
        Ok(_) if passed == 0 => output::print("The pack is valid. It has no tests."),
        Ok(_) => output::print(format_args!("The pack is valid, and passes its {}.", counted(passed, "test"))),
        Err(faults) => {
            let lines: String = faults.iter().map(|fault| format!("\n{}: {}", fault.path, fault.message)).collect();
            anyhow::bail!("{} would not be published:{lines}", file.display())
        }
    }
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| output::note(format_args!("Warning: {warning}")));
}

async fn ask(connection: &Connection, command: Command) -> anyhow::Result<()> {
    let client = &connection.client;
    match command {
        Command::Test { .. } => unreachable!("it needs no connection"),
        Command::Show { version } => {
            let request = client.request(Method::GET, &["v1", "policy"]).query(&[("version", version)]);
            output::print_json(&client.json::<PolicyVersion>(request).await?)
        }
        Command::Put { file, if_version } => {
            let request = client.request(Method::PUT, &["v1", "policy"]).json(&read_pack(&file)?);
            let request = if_version
                .iter()
                .fold(request, |request, version| request.header("if-match", format!("\"{version}\"")));
            connection.show(&client.json(request).await?, |stored: &PolicyVersion| {
                warn(stored.warnings.as_deref().unwrap_or_default());
                output::print(format_args!("Published version {}, with {} rules.", stored.version, stored.rules.len()))
            })
        }
        Command::Versions { limit } => {
            let page = client.list(&["v1", "policy", "versions"], &(), limit).await?;
            connection.show_page(&page, ["VERSION", "PUBLISHED", "BY"], |each: &PublishedVersion| {
                [each.version.to_string(), time(each.created_at), each.created_by.clone()]
            })
        }
        Command::Limit { name, key } => {
            let request = client.request(Method::GET, &["v1", "limits", &name]).query(&[("key", key)]);
            connection.show(&client.json(request).await?, |LimitUse { used, max, left, room_returns_at, .. }| {
                let room = room_returns_at.map(|at| format!(" Room returns at {}.", time(at))).unwrap_or_default();
                output::print(format_args!("{used} of {max} is used, and {left} is left.{room}"))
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
            term(ruling.tier),
            ruling.rule,
            ruling.error.as_ref().or(ruling.notice.as_ref()).map(|error| format!(" {error}")).unwrap_or_default()
        )
    };
    warn(&simulation.warnings);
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
