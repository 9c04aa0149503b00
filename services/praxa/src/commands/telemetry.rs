use std::path::PathBuf;

use clap::{Args, Subcommand};
use praxa_client::Method;
use praxa_contract::{
    Page,
    memory::Erased,
    telemetry::{Session, Signal, Surface, Timeline, TimelineStep, ToolFigures},
};
use praxa_json::text::clip;
use serde_json::Value;

use crate::words::term;
use crate::{
    connection::Connection,
    output::{self, Table, time},
};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  praxa telemetry tools --by client --from 2026-01-31\n  praxa telemetry import events.jsonl"
)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this server's
    #[arg(long, value_name = "ID", global = true)]
    vendor: Option<String>,
    /// Only this session's; a run is a session
    #[arg(long, value_name = "ID", global = true)]
    session: Option<String>,
    /// A date or an RFC 3339 time
    #[arg(long, global = true)]
    from: Option<String>,
    /// What was captured before then
    #[arg(long, global = true)]
    to: Option<String>,
    /// The most to list [default: 50, or all tools]
    #[arg(long, global = true)]
    limit: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Calls, errors and durations of each tool, resource and prompt (the default)
    Tools {
        #[arg(long, value_parser = ["client", "organization", "label"])]
        by: Option<String>,
    },
    /// List sessions, newest first
    Sessions,
    /// Show a session's timeline
    Show {
        #[arg(value_name = "SESSION")]
        id: String,
    },
    /// List what went wrong for agents
    Signals {
        /// report, missing_capability, error, retry_loop, unended_call or lost_events
        #[arg(long)]
        kind: Option<String>,
    },
    /// List what each server offers, and what changed
    Surfaces {
        /// Compare with this surface, instead of the one before
        #[arg(long, value_name = "HASH")]
        against: Option<String>,
    },
    /// Print stored events as JSON Lines, oldest first
    Events,
    /// Store a producer's JSON Lines files under your own tenant; - is standard input
    Import {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Erase all of a principal's events, of every vendor and time
    Erase { principal: String },
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { command, vendor, session, from, to, limit: given_limit } = arguments;
    let limit = given_limit.unwrap_or(50);
    let (client, filter) =
        (&connection.client, [("vendor_id", vendor), ("session_id", session), ("from", from), ("to", to)]);
    let with = |name, value| [&filter[..], &[(name, value)]].concat();
    let path = |leaf| ["v1", "telemetry", leaf];
    match command.unwrap_or(Command::Tools { by: None }) {
        Command::Tools { by } => {
            let request = client.request(Method::GET, &path("tools")).query(&with("group_by", by));
            let mut page: Page<ToolFigures> = client.json(request).await?;
            page.data.truncate(given_limit.unwrap_or(usize::MAX));
            connection.show_page(
                &page,
                ["VENDOR", "KIND", "NAME", "GROUP", "CALLS", "ERRORS", "P50_MS", "P95_MS"],
                figures_row,
            )
        }
        Command::Sessions => {
            let page = client.list(&path("sessions"), &filter, limit).await?;
            connection.show_page(&page, ["SESSION", "VENDOR", "STARTED", "CLIENT", "CALLS", "ERRORS"], session_row)
        }
        Command::Show { id } => {
            let request = client.request(Method::GET, &["v1", "telemetry", "sessions", &id]).query(&filter);
            connection.show(&client.json(request).await?, |timeline: &Timeline| {
                timeline.truncated.then(|| output::note("Only its start is shown. --from shows a later part."));
                Table::new(["AT", "KIND", "NAME", "STATUS", "MS", "INTENT"], timeline.steps.iter().map(step_row))
                    .print()
            })
        }
        Command::Signals { kind } => {
            let page = client.list(&path("signals"), &with("kind", kind), limit).await?;
            connection.show_page(&page, ["LAST", "KIND", "VENDOR", "NAME", "COUNT", "MESSAGE"], signal_row)
        }
        Command::Surfaces { against } => {
            let page = client.list(&path("surfaces"), &with("against", against), limit).await?;
            connection.show_page(&page, ["VENDOR", "FIRST_SEEN", "TOOLS", "HASH", "CHANGES"], surface_row)
        }
        Command::Events => {
            let page = client.list::<Value>(&path("events"), &filter, limit).await?;
            page.next_cursor.iter().for_each(|_| output::note("There are more. Raise --limit to see them."));
            connection.show(&page, |page| page.data.iter().try_for_each(output::print))
        }
        Command::Import { files } => super::import::run(connection, &files).await,
        Command::Erase { principal } => {
            anyhow::ensure!(
                filter.iter().all(|(_, value)| value.is_none()) && given_limit.is_none(),
                "erase takes all of a principal's events, so it has no --vendor, --session, --from, --to or --limit"
            );
            let request = client.request(Method::DELETE, &path("events")).query(&[("principal_id", principal)]);
            connection
                .show(&client.json(request).await?, |Erased { erased }| output::print(format_args!("Erased {erased}.")))
        }
    }
}

fn cell(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".to_owned(), |value| clip(&value.to_string(), 80))
}

fn figures_row(ToolFigures { vendor_id, kind, name, group, figures, .. }: &ToolFigures) -> [String; 8] {
    let (calls, errors) = (figures.calls.to_string(), format!("{:.0}%", figures.error_rate * 100.0));
    [
        vendor_id.clone(),
        kind.clone(),
        clip(name, 80),
        cell(group),
        calls,
        errors,
        cell(&figures.p50_ms),
        cell(&figures.p95_ms),
    ]
}

fn session_row(Session { session_id, vendor_id, started_at, client, calls, errors, .. }: &Session) -> [String; 6] {
    [session_id.clone(), vendor_id.clone(), time(*started_at), cell(client), calls.to_string(), errors.to_string()]
}

fn step_row(step: &TimelineStep) -> [String; 6] {
    [
        time(step.at),
        step.kind.clone(),
        cell(&step.name),
        step.status.clone(),
        cell(&step.duration_ms),
        cell(&step.intent),
    ]
}

fn signal_row(Signal { last_seen_at, kind, vendor_id, name, count, message, .. }: &Signal) -> [String; 6] {
    [time(*last_seen_at), term(kind), vendor_id.clone(), cell(name), count.to_string(), cell(message)]
}

fn surface_row(surface: &Surface) -> [String; 5] {
    let changes = surface.changes.as_ref().map(|changes| {
        let changed = changes.changed_tools.keys().chain(&changes.other).map(|name| format!("~{name}"));
        let added = changes.added_tools.iter().map(|name| format!("+{name}"));
        added
            .chain(changes.removed_tools.iter().map(|name| format!("-{name}")))
            .chain(changed)
            .collect::<Vec<_>>()
            .join(" ")
    });
    let tools = surface.tools.len().to_string();
    [surface.vendor_id.clone(), time(surface.first_seen_at), tools, surface.surface_hash.clone(), cell(&changes)]
}
