//! Starting a batch from a file, following it, and fetching its results.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use praxa_client::{Client, Method};
use praxa_contract::{
    batch::{Batch, BatchCounts, BatchStatus},
    wire_name,
};
use praxa_json::text::dollars;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    catalog::{self, Verb},
    parse_dollars, read_document, set_members,
};
use crate::{
    connection::Connection,
    exit,
    output::{self, time},
    progress::Progress,
};

const LOOK: Duration = Duration::from_millis(500);
/// Off a terminal, between two lines of progress.
const REPORT: Duration = Duration::from_secs(10);
/// With a gateway that is away.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
pub enum Batches {
    /// List batches, newest first (the default)
    List {
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Start one and follow it; exits 0 only if every item completes. Ctrl-C leaves it running
    Run(Box<Start>),
    /// Follow one again
    Attach {
        id: String,
        #[command(flatten)]
        results: Destination,
    },
    /// Say how far one is
    Show { id: String },
    /// Print what has become of each item so far
    Results {
        id: String,
        #[command(flatten)]
        results: Destination,
        /// Print CSV instead of JSON Lines
        #[arg(long, conflicts_with = "output")]
        csv: bool,
    },
    /// Skip its waiting items, and cancel its runs
    Cancel { id: String },
    /// Run again the failed items that made no write; this also resumes a paused batch
    Retry {
        id: String,
        /// The skipped items too
        #[arg(long)]
        skipped: bool,
        /// A new total, which what is spent already counts against
        #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
        max_cost: Option<u64>,
        /// A key that was used retries nothing
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// Erase one that has ended, with its items; its runs stay
    Delete { id: String },
}

#[derive(Args)]
pub struct Destination {
    /// Write the results to this file: CSV if its name ends in .csv, and otherwise JSON Lines
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Start {
    /// CSV with a column `input` or `id`, or JSON Lines
    file: PathBuf,
    /// The most that all items may cost together
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    max_cost: u64,
    /// The most that one may cost. Each running item holds this much of the total
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    item_max_cost: Option<u64>,
    /// Run each as this agent
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// What to do with each item
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Answer with JSON that fits this registered schema
    #[arg(long, value_name = "ID")]
    schema: Option<String>,
    /// A model or a lane
    #[arg(long)]
    model: Option<String>,
    /// A budget that it spends from
    #[arg(long, value_name = "ID")]
    budget: Option<String>,
    /// A task's request in YAML or JSON, for what no option sets
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    /// The most items at once [default: 8]
    #[arg(long, value_name = "COUNT")]
    concurrency: Option<u32>,
    /// The same key, file and options return the first batch, and start no other
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the batch's id and return at once
    #[arg(long, conflicts_with = "output")]
    detach: bool,
    #[command(flatten)]
    results: Destination,
}

pub async fn run(connection: &Connection, verb: Verb<Batches>) -> anyhow::Result<ExitCode> {
    let client = &connection.client;
    match verb.command.unwrap_or(Batches::List { limit: 20 }) {
        Batches::Run(start) => return start_batch(connection, *start).await,
        Batches::Attach { id, results } => return follow(connection, &id, results).await,
        Batches::List { limit } => {
            let page = client.list(&["v1", "batches"], &(), limit).await?;
            connection.show_page(&page, ["ID", "CREATED", "STATUS", "ITEMS"], |batch: &Batch| {
                [batch.id.to_string(), time(batch.created_at), state_of(batch), progress_of(batch)]
            })
        }
        Batches::Show { id } => show(connection, &client.get(&["v1", "batches", &id]).await?),
        Batches::Results { id, results: Destination { output: Some(path) }, .. } => save_results(client, &id, &path).await,
        Batches::Results { id, csv, .. } => copy_results(client, &id, csv, |line| output::print(line.trim_end_matches(['\r', '\n']))).await,
        Batches::Cancel { id } => show(connection, &client.post(&["v1", "batches", &id, "cancel"], &json!({})).await?),
        Batches::Retry { id, skipped, max_cost, idempotency_key } => {
            let retry = json!({"skipped": skipped, "maxCostMicros": max_cost, "idempotencyKey": idempotency_key});
            let batch: Batch = connection.post_once(&["v1", "batches", &id, "retry"], retry).await?;
            if batch.completed_at.is_some() {
                output::note("Nothing runs again, and the total is as it was. An item that made a write, or may have, is never retried, and a skipped one only with --skipped.");
            }
            show(connection, &batch)
        }
        Batches::Delete { id } => connection.delete(&["v1", "batches", &id]).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn start_batch(connection: &Connection, start: Start) -> anyhow::Result<ExitCode> {
    let mut request = start.request.as_deref().map_or(Ok(json!({})), read_document)?;
    set_members(
        &mut request,
        [
            ("task.agentId", json!(start.agent)),
            ("task.instructions", json!(start.instructions)),
            ("task.output", json!(start.schema.map(|id| json!({"mode": "structured", "schemaId": id})))),
            ("policy.model", json!(start.model)),
            ("policy.budgetId", json!(start.budget)),
            ("policy.maxCostMicros", json!(start.item_max_cost)),
        ],
    );
    if let Some(path) = &start.results.output {
        let is_input =
            fs::canonicalize(path).is_ok_and(|path| fs::canonicalize(&start.file).is_ok_and(|input| input == path));
        ensure!(!is_input, "the results would replace the items; name another file");
        check_writable(path)?;
    }
    if !start.detach {
        super::run::check_can_follow(connection).await?;
    }
    let body = json!({
        "request": request,
        "maxCostMicros": start.max_cost,
        "concurrency": start.concurrency,
        "idempotencyKey": start.idempotency_key,
    });
    let batch: Batch = post_with_file(connection, "batches", body, &start.file).await?;
    batch.warnings.iter().for_each(output::note);
    if start.detach {
        return connection.show(&batch, |batch| output::print(batch.id)).map(|()| ExitCode::SUCCESS);
    }
    output::note(format_args!("Started batch {}.", batch.id));
    follow(connection, &batch.id.to_string(), start.results).await
}

pub(super) async fn post_with_file<T: DeserializeOwned>(
    connection: &Connection,
    route: &str,
    mut body: Value,
    path: &Path,
) -> anyhow::Result<T> {
    let file = catalog::upload(&connection.client, path).await?;
    body["fileId"] = json!(file.id);
    let made = connection.post_once(&["v1", route], body).await;
    // The batch has its own copy of the items.
    _ = connection.client.delete(&["v1", "files", &file.id]).await;
    made.map_err(|error| match error.to_string().strip_prefix("fileId:") {
        Some(complaint) => anyhow::anyhow!("{}:{complaint}", path.display()),
        None => error,
    })
}

/// `None` after Ctrl-C, which leaves it running. `command` is the one that attaches again.
pub(super) async fn wait(client: &Client, id: &str, command: &str) -> anyhow::Result<Option<Batch>> {
    let advice = format!("It goes on. To follow it again: praxa {command} attach {id}");
    tokio::select! {
        ended = until_still(client, id) => {
            if ended.as_ref().is_err_and(|error| error.is_passing()) {
                output::note(&advice);
            }
            Ok(Some(ended?))
        }
        _ = tokio::signal::ctrl_c() => {
            output::note(format_args!("\n{advice}"));
            Ok(None)
        }
    }
}

async fn follow(connection: &Connection, id: &str, results: Destination) -> anyhow::Result<ExitCode> {
    let Some(batch) = wait(&connection.client, id, "batch").await? else {
        return Ok(ExitCode::from(exit::INTERRUPTED));
    };
    if let Some(path) = &results.output {
        save_results(&connection.client, id, path).await?;
    }
    show(connection, &batch)?;
    Ok(ExitCode::from(match batch.status {
        BatchStatus::Cancelled => 3,
        _ => u8::from(batch.counts.completed < total(batch.counts)),
    }))
}

/// Until it has ended, or is paused with nothing running.
async fn until_still(client: &Client, id: &str) -> Result<Batch, praxa_client::Error> {
    let (mut bar, mut heard_at, mut reported) = (Progress::new(""), Instant::now(), (Instant::now(), String::new()));
    let mut advised = 0;
    loop {
        match client.get::<Batch>(&["v1", "batches", id]).await {
            Ok(batch) if batch.completed_at.is_some() || batch.paused_reason.is_some() && batch.counts.running == 0 => {
                return Ok(batch);
            }
            Ok(batch @ Batch { counts, .. }) => {
                let (line, all) = (progress_of(&batch), total(counts));
                if let Some(advice) = advice_on(&batch).filter(|advice| advice.len() > advised) {
                    bar.clear();
                    advised = advice.len();
                    output::note(advice);
                }
                let is_drawn = bar.bar(all - counts.waiting - counts.running, all, &line);
                if !is_drawn && reported.0.elapsed() > REPORT && reported.1 != line {
                    output::note(&line);
                    reported = (Instant::now(), line);
                }
                heard_at = Instant::now();
            }
            Err(error) if !error.is_passing() || heard_at.elapsed() > PATIENCE => return Err(error),
            Err(_) => {}
        }
        tokio::time::sleep(LOOK).await;
    }
}

fn state_of(batch: &Batch) -> String {
    if batch.paused_reason.is_some() { "paused".to_owned() } else { wire_name(batch.status) }
}

/// What a person could do to let it go on.
fn advice_on(batch: &Batch) -> Option<String> {
    let parked = "Items are parked. `praxa approvals` lists those that wait for a person.";
    let holds = " Each keeps its cap held meanwhile, so others wait too. A smaller --item-max-cost leaves more room.";
    (batch.parked > 0).then(|| parked.to_owned() + if batch.waiting_reason.is_some() { holds } else { "" })
}

fn total(BatchCounts { waiting, running, completed, failed, skipped }: BatchCounts) -> u32 {
    waiting + running + completed + failed + skipped
}

fn progress_of(batch @ Batch { counts, parked, .. }: &Batch) -> String {
    let others = [
        (counts.failed, "failed"),
        (counts.skipped, "skipped"),
        (counts.running - parked, "running"),
        (*parked, "parked"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    let [spent, most] = [batch.usage.billable_amount_micros, batch.max_cost_micros].map(dollars);
    format!(
        "{spent} of {most} spent; {} of {} completed{}",
        counts.completed,
        total(*counts),
        String::from_iter(others)
    )
}

fn show(connection: &Connection, batch: &Batch) -> anyhow::Result<()> {
    connection.show(batch, |batch| {
        output::print(format_args!("Batch {} is {}: {}.", batch.id, state_of(batch), progress_of(batch)))?;
        advice_on(batch).iter().try_for_each(output::print)?;
        batch.waiting_reason.iter().try_for_each(|why| output::print(format_args!("Its next item waits. {why}")))?;
        batch.paused_reason.iter().try_for_each(|why| output::print(format_args!("{why} A retry resumes it.")))
    })
}

pub(super) fn check_writable(path: &Path) -> anyhow::Result<()> {
    let part = part_of(path);
    File::create(&part).and_then(|_| fs::remove_file(&part)).with_context(|| path.display().to_string())
}

fn part_of(path: &Path) -> PathBuf {
    path.with_added_extension("part")
}

/// A download that breaks off leaves no file that looks whole.
async fn save_results(client: &Client, id: &str, path: &Path) -> anyhow::Result<()> {
    let is_csv = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("csv"));
    let mut file = io::BufWriter::new(File::create(part_of(path)).with_context(|| path.display().to_string())?);
    let copied = copy_results(client, id, is_csv, |line| Ok(file.write_all(line.as_bytes())?)).await;
    let saved = copied.and_then(|()| Ok(file.flush().and_then(|()| fs::rename(part_of(path), path))?));
    saved.inspect_err(|_| _ = fs::remove_file(part_of(path)))
}

async fn copy_results(
    client: &Client,
    id: &str,
    is_csv: bool,
    mut write: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["v1", "batches", id, "results"]);
    let (mut response, mut rest) =
        (client.send(request.query(&[("format", if is_csv { "csv" } else { "jsonl" })])).await?, Vec::new());
    while let Some(chunk) = response.chunk().await.context("the results broke off")? {
        let whole = chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| rest.len() + last + 1);
        rest.extend(chunk);
        str::from_utf8(&rest[..whole])?.split_inclusive('\n').try_for_each(&mut write)?;
        rest.drain(..whole);
    }
    Ok(())
}
