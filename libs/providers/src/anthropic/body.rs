use praxa_config::Host;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::schema::constraining_schema;
use crate::{AssistantPart, Image, Message, Request, ToolResult, UserPart, hosting, request::merge};

const MIN_THINKING_TOKENS: u64 = 1024;

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
}

pub(crate) fn body(request: &Request, host: Option<Host>) -> Vec<u8> {
    let mut body = json!({"model": request.model, "max_tokens": request.max_output_tokens, "stream": true});
    for (name, value) in &request.sampling {
        body[if name == "stop" { "stop_sequences" } else { name }] = value.clone();
    }
    merge(&mut body, &request.extra_body);
    let schema = request.output_schema.as_ref();
    fit_thinking(&mut body, request.max_output_tokens);
    if let Some(schema) = schema.filter(|_| body["output_config"].is_null() || body["output_config"].is_object()) {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": constraining_schema(schema)});
    }

    // The cache has a mark after the tools and after the instructions, which other runs share, and after the last
    // message, which this run's next step shares.
    if let Some(instructions) = text_block(&request.instructions) {
        body["system"] = cached(vec![instructions]);
    }
    let mut tools = Vec::from_iter(request.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: &tool.description,
        input_schema: &tool.schema,
        cache_control: None,
    }));
    if let Some(last) = tools.last_mut() {
        last.cache_control = Some(cache_mark());
        if request.require_tool_call {
            body["tool_choice"] = json!({"type": "any"});
        }
        if request.one_call_at_a_time {
            let kind = if request.require_tool_call { "any" } else { "auto" };
            body["tool_choice"] = json!({"type": kind, "disable_parallel_tool_use": true});
        }
    }
    let mut turns = turns(&request.messages);
    let last = turns.pop().map(|(role, blocks)| json!({"role": role, "content": cached(blocks)}));
    body["messages"] =
        turns.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).chain(last).collect();
    hosting::wrap_anthropic(host, &mut body);
    request.encode(body, &tools)
}

/// The thinking budget must stay under the output limit, which a run's cap may have lowered.
fn fit_thinking(body: &mut Value, max_output_tokens: u64) {
    if body["thinking"]["budget_tokens"].as_u64().is_some_and(|budget| budget >= max_output_tokens) {
        if max_output_tokens > MIN_THINKING_TOKENS {
            body["thinking"]["budget_tokens"] = json!(MIN_THINKING_TOKENS.max(max_output_tokens / 2));
        } else {
            body["thinking"] = json!({"type": "disabled"});
        }
    }
}

/// Empty messages are refused, so they are left out, and the neighbours that then share a role are joined.
fn turns(messages: &[Message]) -> Vec<(&'static str, Vec<Value>)> {
    let mut turns: Vec<(_, Vec<Value>)> = Vec::new();
    for message in messages {
        let (role, blocks): (_, Vec<Value>) = match message {
            Message::User(parts) => ("user", parts.iter().filter_map(user_block).collect()),
            Message::Assistant(parts) => ("assistant", parts.iter().filter_map(assistant_block).collect()),
            Message::Results(results) => ("user", results.iter().map(result_block).collect()),
        };
        match turns.last_mut() {
            _ if blocks.is_empty() => {}
            Some((last_role, earlier)) if *last_role == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    turns
}

fn result_block(result: &ToolResult) -> Value {
    let content = match &result.images[..] {
        [] => json!(result.text),
        images => text_block(&result.text).into_iter().chain(images.iter().map(image_block)).collect(),
    };
    json!({"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": result.is_error})
}

fn user_block(part: &UserPart) -> Option<Value> {
    match part {
        UserPart::Text(text) => text_block(text),
        UserPart::Image(image) => Some(image_block(image)),
        UserPart::Pdf { name, base64 } => {
            Some(json!({"type": "document", "title": name, "source": source("application/pdf", base64)}))
        }
    }
}

fn image_block(image: &Image) -> Value {
    json!({"type": "image", "source": source(&image.media_type, &image.base64)})
}

fn source(media_type: &str, base64: &str) -> Value {
    json!({"type": "base64", "media_type": media_type, "data": base64})
}

fn assistant_block(part: &AssistantPart) -> Option<Value> {
    match part {
        AssistantPart::Text(text) => text_block(text),
        AssistantPart::Native(block) => Some(block.clone()),
        AssistantPart::Call(call) => {
            let input: Map<_, _> = serde_json::from_str(&call.arguments_json).unwrap_or_default();
            Some(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}))
        }
    }
}

fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

pub(crate) fn cached(mut blocks: Vec<Value>) -> Value {
    if let Some(last) = blocks.last_mut() {
        last["cache_control"] = cache_mark();
    }
    blocks.into()
}

fn cache_mark() -> Value {
    json!({"type": "ephemeral"})
}
