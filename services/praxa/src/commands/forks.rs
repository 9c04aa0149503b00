//! Starting a run from a step of another.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Args;
use praxa_contract::catalog::AgentDefinition;
use serde_json::{Value, json};

use super::{is_document, parse_dollars, read_document, set_members};
use crate::{connection::Connection, output};

#[derive(Args)]
pub struct Arguments {
    run: String,
    /// The model call to make anew, as `praxa runs steps` numbers it
    #[arg(long, value_name = "N", default_value_t = 1)]
    step: u32,
    #[command(flatten)]
    changes: Changes,
    /// In place of the task's text
    #[arg(long, value_name = "TEXT")]
    input: Option<String>,
    /// recorded: no tool runs. reads: trusted reads run too. live: tools run, but no write is sent again
    #[arg(long, default_value = "recorded", value_parser = ["recorded", "reads", "live"])]
    tools: String,
    /// The most that it may cost
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    max_cost: Option<u64>,
    /// The same key and options return the first fork, and start no other
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the fork's id and return at once
    #[arg(long)]
    detach: bool,
}

#[derive(Args)]
pub struct Changes {
    /// Another agent: ID, ID@VERSION, or a draft in a .yaml or .json file
    #[arg(long, value_name = "ID|FILE")]
    pub agent: Option<PathBuf>,
    /// Another model or lane
    #[arg(long)]
    model: Option<String>,
    /// In place of the task's own instructions, which follow its agent's
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
}

impl Changes {
    pub fn body(&self) -> anyhow::Result<Value> {
        let mut changes = json!({});
        set_members(&mut changes, [("model", json!(self.model)), ("instructions", json!(self.instructions))]);
        match &self.agent {
            Some(path) if is_document(path) => {
                changes["agent"] = read_document(path)?;
                let read = praxa_contract::BodyReader::default().read::<AgentDefinition>(&changes["agent"]);
                read.map_err(|problem| anyhow::anyhow!(problem.detail)).with_context(|| path.display().to_string())?;
            }
            Some(id) => changes["agentId"] = json!(id),
            None => {}
        }
        Ok(changes)
    }
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut body = json!({
        "step": arguments.step,
        "changes": arguments.changes.body()?,
        "tools": arguments.tools,
        "maxCostMicros": arguments.max_cost,
        "idempotencyKey": arguments.idempotency_key,
    });
    set_members(&mut body, [("changes.input", json!(arguments.input))]);
    if arguments.tools != "live" {
        output::note("This is a rehearsal, so no write is made.");
    }
    super::run::start(connection, &["v1", "runs", &arguments.run, "fork"], &body, arguments.detach).await
}
