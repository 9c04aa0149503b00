//! The API from a shell.

pub mod admin;
pub mod approvals;
pub mod batches;
pub mod budgets;
pub mod calls;
pub mod catalog;
pub mod collections;
pub mod console;
pub mod evals;
mod forks;
mod import;
pub mod keys;
pub mod policy;
mod prompts;
pub mod receipt;
pub mod run;
pub mod runs;
pub mod schedules;
pub mod setup;
mod steps;
pub mod telemetry;
pub mod tools;
pub mod usage;
mod watch;
pub mod webhooks;

use std::{fs, io, path::Path};

use anyhow::Context;
use praxa_config::Dollars;
use serde_json::Value;

/// For arguments in dollars. Gives micros.
fn parse_dollars(text: &str) -> Result<u64, &'static str> {
    let amount: f64 = text.trim_start_matches('$').parse().map_err(|_| "expected dollars, such as 0.50")?;
    Ok(Dollars::try_from(amount)?.micros)
}

/// `-` is standard input.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = if path == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(path) };
    Ok(text.with_context(|| path.display().to_string())?.trim_start_matches('\u{feff}').to_owned())
}

fn read_json(path: &Path) -> anyhow::Result<Value> {
    parse_json(&read_text(path)?, path)
}

fn parse_json(text: &str, path: &Path) -> anyhow::Result<Value> {
    serde_json::from_str(text).with_context(|| format!("{} is not JSON", path.display()))
}

fn is_document(path: &Path) -> bool {
    path.extension().is_some_and(|kind| ["yaml", "yml", "json"].iter().any(|ours| kind.eq_ignore_ascii_case(ours)))
}

/// JSON if its name says so, and otherwise YAML. A member that is given twice is refused.
fn read_document(path: &Path) -> anyhow::Result<Value> {
    let mut text = read_text(path)?;
    if path.extension().is_none_or(|kind| !kind.eq_ignore_ascii_case("json")) {
        // Without a snippet, since the file could hold a secret by mistake.
        let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
        let read = serde_saphyr::from_str_with_options::<Value>(&text, options);
        let explain = |error: serde_saphyr::Error| {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let hint = if text.contains(": *") { ". A value that starts with * needs quotation marks" } else { "" };
            anyhow::anyhow!("{} is not YAML: {cause}{hint}", path.display())
        };
        text = read.map_err(explain)?.to_string();
    }
    praxa_json::refuse_repeats(text.as_bytes())
        .map_err(|repeat| anyhow::anyhow!("{}: {}: {repeat}", path.display(), repeat.path))?;
    praxa_json::refuse_inexact(text.as_bytes()).map_err(|number| anyhow::anyhow!("{}: {number}", path.display()))?;
    let document =
        praxa_json::parse_bounded(text.as_bytes()).map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))?;
    anyhow::ensure!(document.is_object(), "{} must hold one object, of names and their values", path.display());
    Ok(document)
}

/// Sets the members that have a value, each by its path with dots. What is no object is left for the gateway to refuse.
fn set_members<const N: usize>(body: &mut Value, members: [(&str, Value); N]) {
    for (path, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
        let place = path
            .split('.')
            .try_fold(&mut *body, |within, name| (within.is_object() || within.is_null()).then(|| &mut within[name]));
        place.into_iter().for_each(|place| *place = value.clone());
    }
}
