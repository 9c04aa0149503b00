//! The API from a shell.

pub mod admin;
pub mod approvals;
pub mod budgets;
pub mod calls;
pub mod catalog;
pub mod console;
mod import;
pub mod keys;
pub mod policy;
mod prompts;
pub mod receipt;
pub mod run;
pub mod runs;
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
