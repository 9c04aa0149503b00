//! Reading a request of the Responses API, with its references to earlier responses.

use std::collections::HashMap;

use praxa_contract::{
    Problem,
    openai::{NamedSchema, ResponseFormat, ResponseRequest},
};
use praxa_proto::api::Caller;
use praxa_run::{
    Run,
    events::{PromptCall, prompt_part::Kind},
};
use praxa_service::Result;
use serde_json::{Value, json};

use super::{
    chain::{answer_of, handed_over, run_named_by},
    messages::{Said, past_call},
    request::Asked,
    responses::{call_item_id, message_id},
};
use crate::Gateway;

const MAX_ITEMS: usize = 4096;
/// A reference is a few bytes, and what it names can be megabytes.
const MAX_REFERENCED_BYTES: usize = 32 << 20;
/// They ask for parts of an answer that we do not have, or for what a run does anyway.
const HINTS: [&str; 3] = ["include", "truncation", "stream_options"];

/// Our own output items, by id.
#[derive(Default)]
struct Items {
    texts: HashMap<String, String>,
    calls: HashMap<String, PromptCall>,
    /// Of those, and of the copies that have been made of them.
    bytes: usize,
}

impl Items {
    /// A run has those of the runs before it too, so a long conversation costs one read.
    fn learn(&mut self, run: &Run) {
        for message in &run.prompt().messages {
            let texts = message
                .parts
                .iter()
                .filter_map(|part| if let Some(Kind::Text(text)) = &part.kind { Some(&**text) } else { None });
            if let Ok(run) = message.run_id.parse() {
                self.add_text(message_id(run), texts.collect());
            }
        }
        self.add_text(message_id(run.key.run), answer_of(run));
        let earlier = run.prompt().earlier_calls.iter().filter(|earlier| earlier.refusal.is_none());
        let calls = earlier.filter_map(|earlier| earlier.call.clone()).chain(handed_over(run));
        for call in calls {
            self.bytes += call.arguments_json.len();
            self.bytes -= self.calls.insert(call_item_id(&call), call).map_or(0, |old| old.arguments_json.len());
        }
    }

    fn add_text(&mut self, id: String, text: String) {
        self.bytes += text.len();
        self.bytes -= self.texts.insert(id, text).map_or(0, |old| old.len());
    }

    fn has(&self, id: &str) -> bool {
        self.calls.contains_key(id) || self.texts.contains_key(id)
    }

    fn said(&mut self, id: &str) -> Option<Said> {
        let reply = Said { role: "assistant".to_owned(), ..Said::default() };
        if let Some(call) = self.calls.get(id) {
            self.bytes += call.arguments_json.len();
            return Some(Said { calls: vec![call.clone()], ..reply });
        }
        let text = self.texts.get(id)?;
        self.bytes += text.len();
        Some(Said { content: json!(text), run_id: run_named_by(id)?.to_string(), ..reply })
    }
}

pub async fn read(gateway: &Gateway, caller: &Caller, mut request: ResponseRequest) -> Result<Asked> {
    let input = match request.input.take() {
        None => Vec::new(),
        Some(Value::String(text)) => vec![json!({"role": "user", "content": text})],
        Some(Value::Array(items)) if items.len() <= MAX_ITEMS => items,
        Some(_) => {
            return Err(
                Problem::invalid_field("input", format!("must be text, or a list of up to {MAX_ITEMS} items")).into()
            );
        }
    };
    let named = match &request.previous_response_id {
        Some(id) => run_named_by(id),
        None => input
            .iter()
            .rev()
            .find_map(|item| [&item["call_id"], &item["id"]].into_iter().find_map(|id| run_named_by(id.as_str()?))),
    };
    let mut link = gateway.link(caller, named).await?;
    link.brings_history = request.previous_response_id.is_some();
    if link.brings_history && link.previous.is_none() {
        return Err(Problem::invalid_field("previous_response_id", "there is no such response, or it has been erased")
            .with_status(404)
            .into());
    }

    let (mut said, mut known) = (Vec::new(), Items::default());
    link.previous.iter().for_each(|run| known.learn(run));
    for (position, mut item) in input.into_iter().enumerate() {
        let (path, text) = (format!("input.{position}"), |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let untyped = if item.get("role").is_some() { "message" } else { "item_reference" };
        let one = match item["type"].as_str().unwrap_or(untyped) {
            "message" => Said { role: text(&item["role"]), content: item["content"].take(), ..Said::default() },
            "function_call" => Said {
                role: "assistant".to_owned(),
                calls: vec![past_call(&path, &item["call_id"], &item)?],
                ..Said::default()
            },
            "function_call_output" => Said {
                role: "tool".to_owned(),
                call_id: text(&item["call_id"]),
                content: item["output"].take(),
                ..Said::default()
            },
            // Another provider's. Our models' own reasoning comes back through the chain.
            "reasoning" => continue,
            "item_reference" => {
                let id = text(&item["id"]);
                if !known.has(&id) {
                    let run = gateway.link(caller, run_named_by(&id)).await?.previous;
                    run.iter().for_each(|run| known.learn(run));
                }
                if known.bytes > MAX_REFERENCED_BYTES {
                    let detail = "the items referred to, with their responses, are larger than 32 MiB";
                    return Err(Problem::invalid_field(&path, detail).with_status(413).into());
                }
                known.said(&id).ok_or_else(|| {
                    Problem::invalid_field(&path, "there is no such item, or it has been erased").with_status(404)
                })?
            }
            _ => {
                return Err(Problem::invalid_field(
                    &path,
                    "must be a message, function_call, function_call_output or item_reference",
                )
                .into());
            }
        };
        said.push(Said { path, ..one });
    }

    let (text, reasoning) =
        (Value::from(request.text.unwrap_or_default()), Value::from(request.reasoning.unwrap_or_default()));
    request.rest.retain(|name, _| !HINTS.contains(&name.as_str()));
    request.rest.extend([
        ("verbosity".to_owned(), text["verbosity"].clone()),
        ("reasoning_effort".to_owned(), reasoning["effort"].clone()),
    ]);
    let format = &text["format"];
    Ok(Asked {
        model: request.model,
        messages_path: "input",
        said,
        instructions: request.instructions.unwrap_or_default(),
        link,
        begins_chain: true,
        tools: request.tools,
        tool_choice: request.tool_choice,
        max_output_tokens: request.max_output_tokens,
        format: format["type"].as_str().map(|kind| ResponseFormat {
            kind: kind.to_owned(),
            json_schema: Some(NamedSchema {
                name: format["name"].as_str().map(str::to_owned),
                schema: format.get("schema").cloned(),
            }),
        }),
        user: request.user,
        rest: request.rest,
    })
}
