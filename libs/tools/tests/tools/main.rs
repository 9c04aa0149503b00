//! The MCP client against servers that misbehave, and against other people's real ones.

mod http;
mod names;
mod stdio;

use std::{sync::Arc, time::Duration};

use praxa_config::{Config, process_variables};
use praxa_contract::call::result_text;
use praxa_run::CallOutcome;
use praxa_tools::{Server, ToolCall};
use serde_json::Value;

fn servers(config: &str) -> Vec<Arc<Server>> {
    Config::parse(config)
        .unwrap()
        .tools
        .iter()
        .map(|(name, config)| Server::new(name, config, &process_variables).unwrap())
        .collect()
}

fn request(name: &str, arguments: Value) -> ToolCall {
    let arguments = arguments.as_object().unwrap().clone();
    ToolCall {
        name: name.into(),
        operation: praxa_tools::Operation::CallTool,
        arguments,
        timeout: Duration::from_secs(30),
        ..ToolCall::default()
    }
}

async fn text(server: &Arc<Server>, name: &str, arguments: Value) -> String {
    match server.call(request(name, arguments)).await.outcome {
        CallOutcome::Completed { result_json, .. } => result_text(&serde_json::from_str(&result_json).unwrap()),
        other => panic!("{other:?}"),
    }
}
