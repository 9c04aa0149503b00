use std::{path::PathBuf, process::ExitCode};

use anyhow::Context as _;
use clap::{ArgGroup, Subcommand};
use praxa_client::Method;
use praxa_contract::call::{ClaimedCall, Reported};
use serde_json::{Value, json};

use super::{read_json, run::start};
use crate::words::term;
use crate::{connection::Connection, output};

/// The client gives up on a longer silence.
const MAX_WAIT_SECONDS: i64 = 60;

#[derive(Subcommand)]
pub enum Command {
    /// Call one tool, with no model; exits 0 only if it answers without error
    Make {
        /// SERVER.TOOL
        tool: String,
        /// A JSON object
        #[arg(default_value = "{}", value_parser = parse_json)]
        arguments: Value,
        /// Keep within this agent's tools and ceilings
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
        /// A JSON object for policy to read
        #[arg(long, value_name = "JSON", value_parser = parse_json)]
        context: Option<Value>,
        /// Let the tool's server ask you questions
        #[arg(long)]
        questions: bool,
        /// The same key and call return the first run, and make no other call
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// Print the run's id and return at once
        #[arg(long)]
        detach: bool,
    },
    /// Claim a function's call and print it as JSON; exits 75 if there is none
    Claim {
        /// Only calls of these, such as app.refund; * stands for any text
        #[arg(value_name = "PATTERN")]
        tools: Vec<String>,
        /// Only this run's calls
        #[arg(long)]
        run: Option<String>,
        /// How long to wait for one
        #[arg(long, value_name = "SECONDS", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=MAX_WAIT_SECONDS))]
        wait: u32,
    },
    /// Say what came of a claimed call
    #[command(group(ArgGroup::new("finding").required(true)))]
    Report {
        /// What `praxa calls claim` printed, or - for standard input
        file: PathBuf,
        /// What the function returned
        #[arg(long, group = "finding", value_name = "JSON", value_parser = parse_json)]
        result: Option<Value>,
        /// It did nothing, for this reason
        #[arg(long, group = "finding", value_name = "TEXT")]
        error: Option<String>,
        /// It may or may not have acted
        #[arg(long, group = "finding")]
        unknown: bool,
    },
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

pub async fn run(connection: &Connection, command: Command) -> anyhow::Result<ExitCode> {
    let client = &connection.client;
    match command {
        Command::Make { tool, arguments, agent, context, questions, idempotency_key, detach } => {
            let request = json!({"tool": tool, "arguments": arguments, "agentId": agent, "context": context, "questions": questions.then_some(true), "idempotencyKey": idempotency_key});
            return start(connection, &["v1", "calls"], &request, detach).await;
        }
        Command::Claim { tools, run, wait } => {
            let wanted =
                json!({"tools": Some(tools).filter(|tools| !tools.is_empty()), "runId": run, "waitSeconds": wait});
            let answer = client.text(client.request(Method::POST, &["v1", "calls", "claim"]).json(&wanted)).await?;
            if answer.is_empty() {
                output::note("There is no call to claim.");
                return Ok(ExitCode::from(crate::exit::TRY_AGAIN));
            }
            output::print_json(&serde_json::from_str::<ClaimedCall>(&answer)?)?;
        }
        Command::Report { file, result, error, unknown } => {
            let call: ClaimedCall =
                serde_json::from_value(read_json(&file)?).context("this is not what `praxa calls claim` printed")?;
            let mut report = json!({"claim": call.claim, "error": error, "unknown": unknown});
            result.into_iter().for_each(|result| report["result"] = result);
            let route = ["v1", "runs", &call.run_id.to_string(), "calls", &call.tool_call_id, "result"];
            connection.show(&client.post(&route, &report).await?, |reported: &Reported| {
                output::print(format_args!("Reported. Run {} is {}.", reported.run_id, term(reported.status)))
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
