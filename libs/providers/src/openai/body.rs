use praxa_config::{MaxTokensMember, Quirks};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{AssistantPart, Image, Message, Request, ToolResult, UserPart, anthropic::cached, request::merge};

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue },
}

pub(crate) fn body(request: &Request) -> Vec<u8> {
    let (quirks, mut messages) = (&request.quirks, Vec::new());
    if !request.instructions.is_empty() {
        messages.push(json!({"role": "system", "content": request.instructions}));
    }
    for message in &request.messages {
        match message {
            Message::User(parts) => messages.push(json!({"role": "user", "content": user_content(parts)})),
            Message::Assistant(parts) => messages.extend(assistant(parts, quirks)),
            Message::Results(results) => messages.extend(result_messages(results)),
        }
    }
    if quirks.cache_marks {
        messages.first_mut().into_iter().for_each(mark_for_cache);
        messages.last_mut().into_iter().for_each(mark_for_cache);
    }

    let mut body = json!({"model": request.model, "stream": true, "stream_options": {"include_usage": true}});
    body["messages"] = messages.into();
    merge(&mut body, request.sampling.iter().chain(&request.extra_body));
    let limit = match quirks.max_tokens_member {
        MaxTokensMember::MaxTokens => "max_tokens",
        MaxTokensMember::MaxCompletionTokens => "max_completion_tokens",
    };
    body[limit] = json!(request.max_output_tokens);
    let (schema, offered) = request.schema_and_tools();
    if let Some(schema) = schema {
        body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    }
    let tools = Vec::from_iter(offered.iter().map(|tool| Tool::Function {
        name: &tool.name,
        description: &tool.description,
        parameters: &tool.schema,
    }));
    choose_tools(request, &mut body);
    request.encode(body, &tools)
}

/// Both of OpenAI's formats say this alike.
pub(crate) fn choose_tools(request: &Request, body: &mut Value) {
    if request.require_tool_call {
        body["tool_choice"] = json!("required");
    }
    if request.one_call_at_a_time {
        body["parallel_tool_calls"] = json!(false);
    }
}

fn mark_for_cache(message: &mut Value) {
    match &mut message["content"] {
        Value::Array(parts) => message["content"] = cached(std::mem::take(parts)),
        Value::String(text) if !text.is_empty() => {
            message["content"] = cached(vec![json!({"type": "text", "text": text})])
        }
        _ => {}
    }
}

/// A tool's message can hold only text, so the images follow in one of the user's.
fn result_messages(results: &[ToolResult]) -> impl Iterator<Item = Value> {
    let with_images = results.iter().filter(|result| !result.images.is_empty());
    let shown = Vec::from_iter(with_images.flat_map(|result| {
        let text = format!("The result of the call {} has these images.", result.call_id);
        [json!({"type": "text", "text": text})].into_iter().chain(result.images.iter().map(image_part))
    }));
    let texts = results
        .iter()
        .map(|result| json!({"role": "tool", "tool_call_id": result.call_id, "content": result.marked_text()}));
    texts.chain((!shown.is_empty()).then(|| json!({"role": "user", "content": shown})))
}

fn image_part(image: &Image) -> Value {
    json!({"type": "image_url", "image_url": {"url": image.url()}})
}

fn user_content(parts: &[UserPart]) -> Value {
    let parts = parts.iter().map(|part| match part {
        UserPart::Text(text) => json!({"type": "text", "text": text}),
        UserPart::Image(image) => image_part(image),
        UserPart::Pdf { name, base64 } => {
            json!({"type": "file", "file": {"filename": name, "file_data": format!("data:application/pdf;base64,{base64}")}})
        }
    });
    plain_if_text(parts.collect())
}

/// Plain text where that will do, since some servers take nothing else.
pub(crate) fn plain_if_text(parts: Vec<Value>) -> Value {
    match parts.iter().map(|part| part["text"].as_str()).collect::<Option<Vec<_>>>() {
        Some(texts) => texts.join("\n\n").into(),
        None => parts.into(),
    }
}

fn assistant(parts: &[AssistantPart], quirks: &Quirks) -> Option<Value> {
    let (mut message, mut text, mut calls) = (json!({"role": "assistant"}), String::new(), Vec::new());
    if quirks.always_send_reasoning {
        message["reasoning_content"] = json!("");
    }
    for part in parts {
        match part {
            AssistantPart::Text(more) => text.push_str(more),
            AssistantPart::Native(members) => merge(&mut message, members.as_object().into_iter().flatten()),
            AssistantPart::Call(call) => {
                let function = json!({"name": call.name, "arguments": call.arguments_json});
                let mut entry = json!({"id": call.id, "type": "function", "function": function});
                // Of a reply's calls, a model signs only the first.
                let unsigned = Some(&quirks.unsigned_call).filter(|_| calls.is_empty());
                merge(&mut entry, call.native.as_ref().and_then(Value::as_object).or(unsigned).into_iter().flatten());
                calls.push(entry);
            }
        }
    }
    if text.is_empty() && calls.is_empty() {
        return None;
    }
    message["content"] = Some(text).filter(|text| !text.is_empty()).into();
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    Some(message)
}
