//! From a client's messages to a run's prompt.

use std::collections::HashSet;

use praxa_contract::Problem;
use praxa_run::{
    context::is_said_by_user,
    events::{PromptCall, PromptFile, PromptMessage, PromptPart, PromptResult, prompt_part::Kind},
};
use praxa_service::Result;
use serde_json::{Value, json};

use crate::{
    Gateway,
    admission::{
        Submission,
        prompt::{MAX_FILES, text_part},
    },
    principal::Principal,
};

/// One message of the Chat API, or one item of the Responses API.
#[derive(Default)]
pub struct Said {
    /// Where the request has it.
    pub path: String,
    pub role: String,
    pub content: Value,
    pub calls: Vec<PromptCall>,
    /// The call that a `tool` message answers.
    pub call_id: String,
    /// The run whose answer it is, if that is known.
    pub run_id: String,
}

pub fn past_call(path: &str, id: &Value, function: &Value) -> Result<PromptCall, Problem> {
    match [id, &function["name"], &function["arguments"]].map(Value::as_str) {
        [Some(id), Some(name), Some(arguments)] if !id.is_empty() => Ok(PromptCall {
            id: id.to_owned(),
            name: name.to_owned(),
            arguments_json: arguments.to_owned(),
            native: None,
        }),
        _ => Err(Problem::invalid_field(path, "a call must have an id, a name and arguments, all as text")),
    }
}

pub fn part(kind: Kind) -> PromptPart {
    PromptPart { kind: Some(kind) }
}

pub fn calls_in(message: &PromptMessage) -> impl Iterator<Item = &PromptCall> {
    message.parts.iter().filter_map(|part| if let Some(Kind::Call(call)) = &part.kind { Some(call) } else { None })
}

pub fn results_in(message: &PromptMessage) -> impl Iterator<Item = &PromptResult> {
    message
        .parts
        .iter()
        .filter_map(|part| if let Some(Kind::Result(result)) = &part.kind { Some(result) } else { None })
}

fn joined(first: &str, second: &str) -> String {
    format!("{first}{}{second}", if first.is_empty() || second.is_empty() { "" } else { "\n\n" })
}

impl Gateway {
    pub(super) async fn add_message(
        &self,
        principal: &Principal,
        said: Said,
        submission: &mut Submission,
    ) -> Result<()> {
        let Said { path, role, content, calls, call_id, run_id } = said;
        if !["system", "developer", "user", "assistant", "tool"].contains(&&*role)
            || !calls.is_empty() && role != "assistant"
        {
            let rule =
                "must be a system, developer, user, assistant or tool message, and only an assistant makes calls";
            return Err(Problem::invalid_field(&path, rule).into());
        }
        let given = match content {
            Value::Array(parts) => parts,
            Value::Null => Vec::new(),
            text => vec![json!({"type": "text", "text": text})],
        };
        let (mut parts, mut result) = (Vec::new(), String::new());
        for (index, given) in given.iter().enumerate() {
            let path = format!("{path}.content.{index}");
            match (role.as_str(), given["text"].as_str().or(given["refusal"].as_str())) {
                (_, Some("")) => {}
                ("system" | "developer", Some(text)) => {
                    let instructions = &mut submission.terms.prompt.get_or_insert_default().instructions;
                    instructions.extend([if instructions.is_empty() { "" } else { "\n\n" }, text]);
                }
                ("tool", Some(text)) => result.extend([if result.is_empty() { "" } else { "\n" }, text]),
                (_, Some(text)) => parts.push(text_part(text.to_owned())),
                ("user", None) if submission.file_paths.len() < MAX_FILES => {
                    let id = self.file_of_part(principal, &path, given).await?;
                    parts.push(submission.file_part(path, PromptFile { id, ..PromptFile::default() }));
                }
                _ => {
                    return Err(Problem::invalid_field(
                        &path,
                        format!("must be text; a user may also send {MAX_FILES} files"),
                    )
                    .into());
                }
            }
        }
        let (from_assistant, makes_calls) = (role == "assistant", !calls.is_empty());
        parts.extend(calls.into_iter().map(|call| part(Kind::Call(call))));
        parts.extend(
            (role == "tool").then(|| part(Kind::Result(PromptResult { call_id, text: result, is_error: false }))),
        );

        // A reply and its calls are one message, and so are their results.
        let messages = &mut submission.terms.prompt.get_or_insert_default().messages;
        let goes_on = |last: &&mut PromptMessage| match role.as_str() {
            "assistant" => last.from_assistant && (makes_calls || calls_in(last).next().is_some()),
            "tool" => results_in(last).next().is_some(),
            _ => false,
        };
        match messages.last_mut().filter(goes_on) {
            Some(last) => last.parts.extend(parts),
            None => messages.extend((!parts.is_empty()).then_some(PromptMessage { from_assistant, parts, run_id })),
        }
        Ok(())
    }
}

/// Refuses what a provider would, and puts the request's own instructions first.
pub fn finish(
    path: &str,
    instructions: String,
    may_be_followed: bool,
    submission: &mut Submission,
) -> Result<(), Problem> {
    let prompt = submission.terms.prompt.get_or_insert_default();
    if may_be_followed {
        prompt.lasting_instructions.clone_from(&prompt.instructions);
    }
    prompt.instructions = joined(&instructions, &prompt.instructions);
    let refuse = |complaint: String| Err(Problem::invalid_field(path, complaint));
    if !prompt.messages.iter().any(is_said_by_user) {
        return refuse("must have a user message that is not empty".to_owned());
    }
    let mut unanswered = HashSet::new();
    for message in prompt.messages.iter().chain([&PromptMessage::default()]) {
        if let Some(stray) = results_in(message).find(|result| !unanswered.remove(&result.call_id)) {
            return refuse(format!(
                "has a result for {:?}, which is no unanswered call of the reply before it",
                stray.call_id
            ));
        }
        if let Some(id) = unanswered.iter().next() {
            return refuse(format!("has no result for the call {id:?}, right after the reply that made it"));
        }
        unanswered.extend(calls_in(message).map(|call| &call.id));
    }
    Ok(())
}
