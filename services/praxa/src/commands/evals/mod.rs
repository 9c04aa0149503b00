//! Starting an evaluation, following it, and exporting runs as its cases.

mod report;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use praxa_client::Error;
use praxa_contract::{
    AgentName, Page,
    eval::{Case, Eval},
    run::RunSummary,
    wire_name,
};
use praxa_json::text::dollars;
use serde_json::{Value, json};

use super::{batches, forks, is_document, parse_dollars, read_document};
use crate::{
    connection::Connection,
    exit,
    output::{self, time},
    words::counted,
};

const DEFAULT_RUNS: usize = 100;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(after_help = "It exits 1 if a case regressed, or could not be tried.\n\nExamples:\n  \
    praxa eval --agent agents/support.yaml --last 100 --max-cost 5\n  praxa eval export --of support -o cases.jsonl\n  \
    praxa eval --cases cases.jsonl --agent agents/support.yaml --max-cost 5 --junit report.xml")]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    changes: forks::Changes,
    #[command(flatten)]
    runs: Selection,
    /// In place of past runs: a file of cases, as JSON Lines or CSV
    #[arg(long, value_name = "FILE", conflicts_with_all = ["last", "of", "from", "to", "search", "status"])]
    cases: Option<PathBuf>,
    /// The most that all tries may cost together
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars, required = true)]
    max_cost: Option<u64>,
    /// A condition in CEL over answer, value, calls, outcome and costMicros; may be repeated
    #[arg(long, value_name = "CEL")]
    check: Vec<String>,
    /// A criterion in words, which a model judges; may be repeated
    #[arg(long, value_name = "TEXT")]
    accept: Vec<String>,
    /// A JSON Schema that each answer must fit: a registered one's id, or a .json or .yaml file
    #[arg(long, value_name = "ID|FILE")]
    schema: Option<PathBuf>,
    /// An argument that is free text, and so is not compared; may be repeated
    #[arg(long, value_name = "NAME")]
    ignore: Vec<String>,
    /// How often to try each case, which tells a flaky one from a changed one
    #[arg(long, value_name = "COUNT")]
    repeats: Option<u32>,
    /// With reads, a trusted read that has no recorded result runs
    #[arg(long, default_value = "recorded", value_parser = ["recorded", "reads"])]
    tools: String,
    /// The most tries at once [default: 8]
    #[arg(long, value_name = "COUNT")]
    concurrency: Option<u32>,
    /// The same key and options return the first evaluation, and start no other
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print its id and return at once
    #[arg(long, conflicts_with_all = ["junit", "strict"])]
    detach: bool,
    #[command(flatten)]
    report: Reporting,
}

#[derive(Subcommand)]
enum Command {
    /// List evaluations, newest first
    List {
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Follow one to its end, and print its report
    #[command(alias = "show")]
    Attach {
        id: String,
        #[command(flatten)]
        report: Reporting,
    },
    /// Write past runs as cases, with their recorded results
    Export {
        /// These runs, in place of the latest
        #[arg(value_name = "RUN", conflicts_with_all = ["last", "of", "from", "to", "search", "status"])]
        ids: Vec<String>,
        #[command(flatten)]
        runs: Selection,
        /// In place of standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Selection {
    /// How many of the latest runs [default: 100]
    #[arg(long, value_name = "COUNT")]
    last: Option<usize>,
    /// Only this agent's runs. The default is the agent that --agent is named after, if that has any
    #[arg(long, value_name = "ID")]
    of: Option<String>,
    /// Such as completed or failed
    #[arg(long)]
    status: Option<String>,
    /// Only those whose task has these words
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// A date or an RFC 3339 time
    #[arg(long)]
    from: Option<String>,
    /// Runs created before then
    #[arg(long)]
    to: Option<String>,
}

#[derive(Args)]
struct Reporting {
    /// Also write the report to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Exit 1 for a flaky case too
    #[arg(long)]
    strict: bool,
}

impl Selection {
    fn filter(&self) -> Value {
        let members = [
            ("agentId", &self.of),
            ("status", &self.status),
            ("q", &self.search),
            ("from", &self.from),
            ("to", &self.to),
        ];
        members.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }

    async fn list(&self, connection: &Connection, limit: usize) -> Result<Page<RunSummary>, Error> {
        let mut filter = self.filter();
        filter["evaluable"] = true.into();
        connection.client.list(&["v1", "runs"], &filter, limit).await
    }
}

pub async fn run(connection: &Connection, mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.command.take() {
        None => return start(connection, arguments).await,
        Some(Command::Attach { id, report }) => return follow(connection, &id, &report).await,
        Some(Command::Export { ids, runs, output }) => export(connection, ids, &runs, output).await,
        Some(Command::List { limit }) => {
            let page = connection.client.list(&["v1", "evals"], &(), limit).await?;
            connection.show_page(&page, ["ID", "CREATED", "STATUS", "COST", "CASES"], |eval @ Eval { batch, .. }| {
                let cost = dollars(batch.usage.billable_amount_micros);
                [batch.id.to_string(), time(batch.created_at), wire_name(batch.status), cost, report::summary(eval)]
            })
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn start(connection: &Connection, mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut checks = Vec::from_iter(arguments.check.iter().map(|source| json!({"cel": source})));
    if let Some(schema) = &arguments.schema {
        checks.push(json!({"schema": if is_document(schema) { read_document(schema)? } else { json!(schema) }}));
    }
    checks.extend(arguments.accept.iter().map(|criterion| json!({"acceptance": criterion})));
    let mut body = json!({
        "changes": arguments.changes.body()?,
        "checks": checks,
        "repeats": arguments.repeats,
        "tools": arguments.tools,
        "ignoreArguments": arguments.ignore,
        "maxCostMicros": arguments.max_cost,
        "concurrency": arguments.concurrency,
        "idempotencyKey": arguments.idempotency_key,
    });
    arguments.report.junit.as_deref().map(batches::check_writable).transpose()?;
    if !arguments.detach {
        super::run::check_can_follow(connection).await?;
    }
    let (eval, cases): (Eval, _) = if let Some(path) = &arguments.cases {
        (batches::post_with_file(connection, "evals", body, path).await?, format!("from {}", path.display()))
    } else {
        let runs = &mut arguments.runs;
        if let (None, Some(agent)) = (&runs.of, &arguments.changes.agent) {
            let name = if is_document(agent) { agent.file_stem().unwrap_or_default() } else { agent.as_os_str() };
            runs.of = Some(AgentName::split(&name.to_string_lossy()).0.to_owned());
            let has_none = runs.list(connection, 1).await?.data.is_empty();
            runs.of.take_if(|_| has_none);
        }
        body["runs"] = runs.filter();
        body["runs"]["limit"] = runs.last.unwrap_or(DEFAULT_RUNS).into();
        let whose = runs.of.as_ref().map_or("any agent".to_owned(), |id| format!("the agent {id}"));
        (connection.post_once(&["v1", "evals"], body).await?, format!("from the runs of {whose}"))
    };
    eval.batch.warnings.iter().for_each(output::note);
    output::note(format_args!("Started evaluation {}, with {} {cases}.", eval.batch.id, report::count(&eval)));
    if arguments.detach {
        return connection.show(&eval, |eval| output::print(eval.batch.id)).map(|()| ExitCode::SUCCESS);
    }
    follow(connection, &eval.batch.id.to_string(), &arguments.report).await
}

async fn follow(connection: &Connection, id: &str, reporting: &Reporting) -> anyhow::Result<ExitCode> {
    let client = &connection.client;
    client.get::<Eval>(&["v1", "evals", id]).await?;
    if batches::wait(client, id, "eval").await?.is_none() {
        return Ok(ExitCode::from(exit::INTERRUPTED));
    }
    let eval: Eval = client.get(&["v1", "evals", id]).await?;
    let cases = client.list(&["v1", "evals", id, "cases"], &(), usize::MAX).await?.data;
    if let Some(path) = &reporting.junit {
        fs::write(path, report::junit(&cases, reporting.strict)).with_context(|| path.display().to_string())?;
    }
    let code = ExitCode::from(u8::from(cases.iter().any(|case| report::fails(case.finding, reporting.strict))));
    match connection.show(&json!({"eval": eval, "cases": cases}), |_| report::print(&eval, &cases)) {
        // A reader that leaves early must not turn a regression into success.
        Err(error) if !error.is::<std::io::Error>() => Err(error),
        _ => Ok(code),
    }
}

async fn export(
    connection: &Connection,
    mut ids: Vec<String>,
    runs: &Selection,
    output: Option<PathBuf>,
) -> anyhow::Result<()> {
    let (is_named, mut lines) = (!ids.is_empty(), Vec::new());
    if !is_named {
        let listed = runs.list(connection, runs.last.unwrap_or(DEFAULT_RUNS)).await?.data;
        ids = listed.iter().rev().map(|run| run.id.to_string()).collect();
    }
    for id in ids {
        match connection.client.get::<Case>(&["v1", "runs", &id, "case"]).await {
            Err(Error::Refused(problem)) if !is_named && [409, 410].contains(&problem.status) => {
                output::note(format_args!("{id} is left out. {}", problem.detail));
            }
            case => lines.push(serde_json::to_string(&case?)?),
        }
    }
    ensure!(!lines.is_empty(), "no run matches that has called a model and ended");
    let Some(path) = output else { return lines.iter().try_for_each(output::print) };
    fs::write(&path, lines.join("\n") + "\n").with_context(|| path.display().to_string())?;
    output::note(format_args!(
        "Wrote {} to {}. They hold what people and tools said, so read them before you share them.",
        counted(lines.len(), "case"),
        path.display()
    ));
    Ok(())
}
