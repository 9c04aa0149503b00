//! From a name and arguments to a call that policy can rule on.

use praxa_contract::{Problem, stored_json};
use praxa_json::{canonical, text::clip};
use praxa_providers::ToolUse;
use praxa_run::{
    Proposal, Run, RunKey, allows_tool,
    events::{FailureCode, PromptCall},
};
use praxa_service::{Result, access};
use praxa_tools::{Tool, Toolset};
use serde_json::{Value, json};

use crate::Shared;

const NO_SUCH_TOOL: &str = "No such tool is available.";
const NOT_ALLOWED: &str = "This run may not use this tool.";

pub fn of_model(call: &ToolUse, toolset: &Toolset) -> Proposal {
    match toolset.resolve(&call.name) {
        Some((tool, true)) if let Some(number) = &call.inexact => Proposal {
            traits: tool.traits.clone(),
            ..faulty(tool.name.clone(), &json!({}), FailureCode::Tool, &number.to_string())
        },
        Some((tool, true)) => checked(tool, &call.arguments),
        Some((tool, false)) => Proposal {
            traits: tool.traits.clone(),
            ..faulty(tool.name.clone(), &call.arguments, FailureCode::NotAuthorized, NOT_ALLOWED)
        },
        None => faulty(clip(&call.name, 128), &call.arguments, FailureCode::Tool, NO_SUCH_TOOL),
    }
}

/// A caller gives the tool's whole name, and is told why that is missing.
pub fn of_caller(run: &Run, call: &PromptCall, toolset: &Toolset) -> Proposal {
    let (name, arguments) = (call.name.clone(), stored_json(&call.arguments_json));
    if let Some((_, tool)) = toolset.tools.iter().find(|(_, tool)| tool.name == name) {
        return checked(tool, &arguments);
    }
    if !run.terms.tools.iter().all(|filter| allows_tool(filter, &name)) {
        return faulty(name, &arguments, FailureCode::NotAuthorized, NOT_ALLOWED);
    }
    let causes: String = toolset.warnings.iter().map(|(_, message)| format!(" {message}")).collect();
    Proposal {
        retryable: toolset.warnings.iter().any(|(code, _)| *code == "tool_server_unavailable"),
        ..faulty(name, &arguments, FailureCode::Tool, &format!("{NO_SUCH_TOOL}{causes}"))
    }
}

impl Shared {
    /// For a person's change to a call. It is refused before it replaces the call, so that a slip loses nothing.
    pub async fn check_arguments(&self, key: &RunKey, tool: String, arguments: Value) -> Result<()> {
        let run = self.log.load(key).await?.chain.run.ok_or_else(access::no_such_run)?;
        let toolset = self.toolbox.toolset(&run).await;
        match toolset.tools.iter().find(|(_, offered)| offered.name == tool) {
            Some((_, tool)) => Ok(tool
                .check_arguments(&arguments)
                .map_err(|complaint| Problem::invalid_field("arguments", complaint))?),
            None => {
                let detail = format!("{tool} cannot be listed now, so the arguments cannot be checked.");
                Err(Problem::conflict(detail).retry_after(1000).into())
            }
        }
    }
}

fn checked(tool: &Tool, arguments: &Value) -> Proposal {
    Proposal {
        tool: tool.name.clone(),
        arguments_json: canonical(arguments),
        traits: tool.traits.clone(),
        fault: tool.check_arguments(arguments).err().map(|complaint| (FailureCode::Tool, complaint)),
        retryable: false,
    }
}

fn faulty(tool: String, arguments: &Value, code: FailureCode, message: &str) -> Proposal {
    Proposal {
        tool,
        arguments_json: canonical(arguments),
        fault: Some((code, message.to_owned())),
        ..Proposal::default()
    }
}
