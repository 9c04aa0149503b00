use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use praxa_client::Method;
use praxa_contract::billing::SignedReceipt;
use praxa_receipt::{Jwks, verify, verify_chain, verify_log};
use serde_json::{Value, json};

use super::{read_json, read_text};
use crate::{connection::Connection, output};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The same as `show RUN`
    run: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Print a finished run's receipt
    #[command(alias = "get")]
    Show { run: String },
    /// Print the keys that verify receipts
    Jwks,
    /// Print the tenant's receipts and administrative changes, as JSON Lines
    Audit {
        /// A date or an RFC 3339 time
        #[arg(long)]
        from: Option<String>,
        #[arg(long)]
        to: Option<String>,
    },
    /// Check a receipt, or an audit trail's chain of them, offline; exits 1 with the first thing that does not hold
    Verify {
        file: PathBuf,
        #[arg(long, value_name = "FILE")]
        jwks: PathBuf,
        /// The run's log, from `praxa runs log`, to check event by event
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
    },
}

pub async fn run(arguments: Arguments, json: bool) -> anyhow::Result<()> {
    let client = || Connection::for_tenant(json).map(|connection| connection.client);
    match arguments.command.unwrap_or(Command::Show { run: arguments.run.unwrap_or_default() }) {
        Command::Show { run } => output::print_json(&client()?.get::<Value>(&["v1", "runs", &run, "receipt"]).await?),
        Command::Jwks => output::print_json(&client()?.get::<Value>(&[".well-known", "jwks.json"]).await?),
        Command::Audit { from, to } => {
            let client = client()?;
            let trail =
                client.text(client.request(Method::GET, &["v1", "audit"]).query(&[("from", from), ("to", to)])).await?;
            trail.split_terminator('\n').try_for_each(output::print)
        }
        Command::Verify { file, jwks, log } => verify_files(&file, &jwks, log.as_deref(), json),
    }
}

fn verify_files(file: &Path, jwks: &Path, log: Option<&Path>, json: bool) -> anyhow::Result<()> {
    let keys: Jwks = serde_json::from_value(read_json(jwks)?)
        .with_context(|| format!("{} is not a JSON Web Key Set", jwks.display()))?;
    let mut receipts = Vec::new();
    for (number, document) in (1..).zip(read_documents(file)?) {
        if document["type"].as_str().is_some_and(|kind| kind != "receipt") && document.get("receipt").is_none() {
            continue;
        }
        let place = || format!("{}, entry {number}", file.display());
        let signed: SignedReceipt = serde_json::from_value(document).with_context(place)?;
        receipts.push(verify(&signed, &keys).with_context(place)?);
    }
    ensure!(!receipts.is_empty(), "{} holds no receipt", file.display());
    verify_chain(&receipts)?;

    let (commits, mut is_erased) = (log.map(read_documents).transpose()?, false);
    if let Some(commits) = &commits {
        ensure!(receipts.len() == 1, "--log goes with one receipt, and {} holds {}", file.display(), receipts.len());
        is_erased = verify_log(&receipts[0], commits)?;
    }
    let numbers = || receipts.iter().map(|verified| verified.receipt.link.sequence);
    let (first, last, commits) =
        (numbers().min().unwrap_or(0), numbers().max().unwrap_or(0), commits.map(|commits| commits.len()));
    match (&receipts[..], commits) {
        _ if json => output::print_json(
            &json!({"valid": true, "firstSequence": first, "lastSequence": last, "commits": commits, "erased": is_erased}),
        ),
        ([one], Some(commits)) => output::print(format_args!(
            "Valid: the receipt of run {}, and the {commits} commits of its log{}.",
            one.receipt.run_id,
            if is_erased { ", whose content is erased" } else { "" }
        )),
        ([one], None) => output::print(format_args!("Valid: the receipt of run {}.", one.receipt.run_id)),
        _ => output::print(format_args!("Valid: receipts {first} to {last}, with none missing between them.")),
    }
}

/// One JSON document, or JSON Lines.
fn read_documents(path: &Path) -> anyhow::Result<Vec<Value>> {
    let documents = serde_json::Deserializer::from_str(&read_text(path)?).into_iter().collect::<Result<_, _>>();
    documents.with_context(|| format!("{} is not JSON", path.display()))
}
