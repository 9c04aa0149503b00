//! Refusing functions that could not be offered to a model, or told apart.

use std::collections::HashSet;

use praxa_contract::{ForeignSchema, Problem, stored_json};
use praxa_run::{events::Function, functions};
use praxa_service::{Failure, Result};

use super::Submission;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 2 << 20;

/// `path` is where the request has the list.
pub async fn check_functions(path: &'static str, declared: Vec<Function>) -> Result<()> {
    if declared.iter().map(|function| function.schema_json.len() + function.description.len()).sum::<usize>()
        > MAX_BYTES
    {
        return Err(Problem::invalid_field(path, "is larger than 2 MiB").with_status(413).into());
    }
    let checking = tokio::task::spawn_blocking(move || {
        let mut names = HashSet::new();
        declared.iter().try_for_each(|function| {
            let checked =
                if names.insert(&function.name) { check_schema(function) } else { Err("is there twice".to_owned()) };
            checked.map_err(|complaint| {
                Problem::invalid_field(path, format!("the function {} {complaint}", function.name))
            })
        })
    });
    Ok(checking.await.map_err(Failure::internal)??)
}

pub(super) async fn check_declared(submission: &Submission) -> Result<()> {
    let declared = submission.terms.prompt.as_ref().map_or(&[][..], |prompt| &prompt.functions);
    if declared.is_empty() {
        return Ok(());
    }
    let agents: HashSet<_> =
        functions::offered(&submission.terms).skip(declared.len()).map(|function| &function.name).collect();
    if let Some(clash) = declared.iter().find(|function| agents.contains(&function.name)) {
        let complaint = format!("the agent has a function named {} already", clash.name);
        return Err(Problem::invalid_field(submission.functions_path, complaint).into());
    }
    check_functions(submission.functions_path, declared.to_vec()).await
}

fn check_schema(function: &Function) -> Result<(), String> {
    let schema = stored_json(&function.schema_json);
    if function.schema_json.len() > MAX_SCHEMA_BYTES {
        Err("has a schema that is larger than 256 KiB".to_owned())
    } else if schema["type"].as_str().is_some_and(|kind| kind != "object") {
        Err("has a schema that does not describe an object".to_owned())
    } else {
        ForeignSchema::compile(&schema).map(drop).map_err(|fault| format!("has a schema that cannot be used: {fault}"))
    }
}
