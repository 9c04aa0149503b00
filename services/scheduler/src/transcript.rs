//! Between a run's state and what a model reads and writes.

use std::collections::{HashMap, HashSet};

use praxa_contract::call::{answer_text, excerpt};
use praxa_contract::stored_json;
use praxa_providers::{AssistantPart, Image, Message, PastCall, Reply, Request, ToolResult, UserPart};
use praxa_run::{
    Call, ModelReply, Run, Step,
    events::{Delivery, Native, PromptFile, PromptMessage, block, prompt_part},
    functions, images,
};
use praxa_tools::Toolset;

use crate::{proposals, setting::Setting};

/// By id, those that are sent whole or as their text. A file that has been deleted is missing.
pub type Files = HashMap<String, UserPart>;

/// Puts the run's instructions before those about its tools, and fills in the messages.
pub fn write(run: &Run, setting: &Setting, files: &Files, request: &mut Request) {
    let paragraphs = [run.system_prompt(), std::mem::take(&mut request.instructions)];
    request.instructions = Vec::from_iter(paragraphs.into_iter().filter(|text| !text.is_empty())).join("\n\n");
    request.messages.extend(run.shown_messages().iter().map(|message| prompt_message(run, message, setting, files)));
    let parts = run.shown_messages().iter().flat_map(|message| &message.parts);
    let mut used_ids = HashSet::from_iter(parts.filter_map(|part| match &part.kind {
        Some(prompt_part::Kind::Call(call)) => Some(call.id.as_str()),
        _ => None,
    }));
    let steering = |steps| run.steering_after(steps).map(|text| Message::User(vec![UserPart::Text(text.to_owned())]));
    let dropped = run.steps.len() - run.shown_steps().len();
    request.messages.extend(steering(dropped));
    if run.steps[..dropped].iter().any(|step| step.forgot_reasoning) {
        request.forget_reasoning();
    }
    for (done, step) in (dropped + 1..).zip(run.shown_steps()) {
        if step.forgot_reasoning {
            request.forget_reasoning();
        }
        request.messages.extend(step_messages(run, step, setting, &mut used_ids));
        request
            .messages
            .extend(step.correction.iter().map(|text| Message::User(vec![UserPart::Text(text.to_string())])));
        request.messages.extend(steering(done));
    }
}

fn prompt_message(run: &Run, message: &PromptMessage, setting: &Setting, files: &Files) -> Message {
    use prompt_part::Kind;
    let parts = message.parts.iter().filter_map(|part| part.kind.as_ref());
    let own = |native: &Native| (native.model == run.model().id).then(|| stored_json(&native.json));
    if message.from_assistant {
        let parts = parts.filter_map(|part| match part {
            Kind::Text(text) => Some(AssistantPart::Text(text.clone())),
            Kind::File(file) => Some(AssistantPart::Text(format!("[file {:?}]", file.name))),
            Kind::Native(native) => own(native).map(AssistantPart::Native),
            Kind::Call(call) => Some(AssistantPart::Call(PastCall {
                id: call.id.clone(),
                name: setting.alias_of(&format!("{}{}", functions::PREFIX, call.name), &call.name),
                arguments_json: call.arguments_json.clone(),
                native: call.native.as_ref().and_then(own),
            })),
            Kind::Result(_) => None,
        });
        return Message::Assistant(parts.collect());
    }
    let (mut said, mut results) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Kind::Text(text) => said.push(UserPart::Text(text.clone())),
            Kind::File(file) => said.push(file_part(file, files.get(&file.id))),
            Kind::Result(result) => results.push(ToolResult {
                call_id: result.call_id.clone(),
                text: result.text.clone(),
                images: Vec::new(),
                is_error: result.is_error,
            }),
            Kind::Call(_) | Kind::Native(_) => {}
        }
    }
    if results.is_empty() { Message::User(said) } else { Message::Results(results) }
}

fn file_part(file: &PromptFile, fetched: Option<&UserPart>) -> UserPart {
    let PromptFile { id, name, outline, .. } = file;
    UserPart::Text(match (file.delivery(), fetched) {
        (Delivery::Outline, _) => format!(
            "<file name={name:?} id={id:?}>\nIt is too long to show. Use the tools that search and read. This is its outline.\n{outline}\n</file>"
        ),
        (Delivery::Nothing, _) => format!("[The file {name:?} cannot be shown: {outline}.]"),
        (_, Some(part)) => return part.clone(),
        (_, None) => format!("[The file {name:?} has been deleted.]"),
    })
}

/// A model gets back its own signed blocks, and a provider its own call ids. Any other gets our ids and no blocks.
fn step_messages<'a>(run: &Run, step: &'a Step, setting: &Setting, used_ids: &mut HashSet<&'a str>) -> [Message; 2] {
    let (author, reader) = (&step.author, run.model());
    let native = |json: &str| Some(stored_json(json)).filter(|value| author.id == reader.id && !value.is_null());
    let (mut parts, mut results, mut calls) = (Vec::new(), Vec::new(), step.calls.iter());
    for block in step.blocks.iter().filter_map(|block| block.kind.as_ref()) {
        match block {
            block::Kind::Text(text) => parts.push(AssistantPart::Text(text.clone())),
            block::Kind::NativeJson(json) => parts.extend(native(json).map(AssistantPart::Native)),
            block::Kind::Call(written) => {
                let Some(call) = calls.next() else { continue };
                let theirs = written.provider_call_id.as_str();
                let keeps_id = author.provider == reader.provider && !theirs.is_empty() && used_ids.insert(theirs);
                let id = if keeps_id { theirs } else { call.id() }.to_owned();
                results.push(result_of(run, step, call, id.clone()));
                parts.push(AssistantPart::Call(PastCall {
                    id,
                    name: setting.alias_of(&call.proposed.tool, &written.name),
                    arguments_json: match &written.arguments_json {
                        as_written if as_written.is_empty() => call.proposed.arguments_json.clone(),
                        as_written => as_written.clone(),
                    },
                    native: native(&written.native_json),
                }));
            }
        }
    }
    [Message::Assistant(parts), Message::Results(results)]
}

fn result_of(run: &Run, step: &Step, written: &Call, call_id: String) -> ToolResult {
    let (call, remarks) = step.outcome_of(written);
    let (answer, is_error) = call.answer().unwrap_or(("The call did not finish.", true));
    let (text, images) = match &call.pictured {
        _ if is_error => (answer.to_owned(), Vec::new()),
        Some((without, _)) if step.result_bytes == usize::MAX => {
            (answer_text(call, without), images::take(&mut stored_json(answer)))
        }
        _ => (answer_text(call, answer), Vec::new()),
    };
    let images = images.into_iter().map(|(media_type, base64)| Image { media_type, base64 }).collect();
    let is_cut = (call.whole_text.is_some() || text.len() > step.result_bytes) && run.can_read_on(step, call);
    let way_on =
        if is_cut { format!("\n[Search or read the rest under the id {}.]", call.id()) } else { String::new() };
    ToolResult { call_id, text: excerpt(&text, step.result_bytes) + &way_on + &remarks, images, is_error }
}

pub fn read_reply(reply: Reply, toolset: &Toolset) -> ModelReply {
    let calls = reply.calls.iter().map(|call| proposals::of_model(call, toolset)).collect();
    ModelReply {
        blocks: reply.blocks,
        calls,
        finish_reason: reply.finish_reason,
        tokens: reply.tokens,
        forgot_reasoning: reply.sent.without_reasoning,
        sent: Some(reply.sent.into()),
        ..ModelReply::default()
    }
}
