use base64::{Engine, prelude::BASE64_STANDARD};
use praxa_config::{MaxTokensMember, ProviderConfig};
use reqwest::Url;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{AssistantPart, Message, Request, UserPart, request::encode_body};

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue },
}

pub(crate) fn body(
    request: &Request,
    config: &ProviderConfig,
    url: &Url,
    extra_body: Map<String, Value>,
    schema: Option<&Value>,
) -> Vec<u8> {
    let mut messages = Vec::new();
    if !request.instructions.is_empty() {
        messages.push(json!({"role": "system", "content": request.instructions}));
    }
    for message in &request.messages {
        match message {
            Message::User(parts) => messages.push(json!({"role": "user", "content": user_content(parts)})),
            Message::Assistant(parts) => messages.extend(assistant(parts, config)),
            Message::Results(results) => messages.extend(results.iter().map(|result| {
                let content = if result.is_error { format!("Error: {}", result.text) } else { result.text.clone() };
                json!({"role": "tool", "tool_call_id": result.call_id, "content": content})
            })),
        }
    }

    let mut body = json!({"model": request.model, "stream": true, "stream_options": {"include_usage": true}});
    body["messages"] = messages.into();
    for (name, value) in extra_body {
        body[name] = value;
    }
    body[max_tokens_member(config, url)] = json!(request.max_output_tokens);
    let formats_with_tools = config.response_format_with_tools.unwrap_or(is_openai(url));
    let schema = schema.filter(|_| request.tools.is_empty() || request.is_repair || formats_with_tools);
    if let Some(schema) = schema {
        body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    }
    let offered = request.tools.iter().filter(|_| schema.is_none() || formats_with_tools);
    let tools: Vec<_> = offered
        .map(|tool| Tool::Function { name: &tool.name, description: &tool.description, parameters: &tool.schema })
        .collect();
    if !tools.is_empty() {
        if request.require_tool_call {
            body["tool_choice"] = json!("required");
        }
        if request.one_call_at_a_time {
            body["parallel_tool_calls"] = json!(false);
        }
    } else if let Some(body) = body.as_object_mut() {
        // OpenAI refuses these in a request without tools.
        body.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
    }
    encode_body(&body, &tools)
}

/// OpenAI's reasoning models refuse the old name, and several other servers ignore the new one.
fn max_tokens_member(config: &ProviderConfig, url: &Url) -> &'static str {
    match config.max_tokens_member {
        Some(MaxTokensMember::MaxCompletionTokens) => "max_completion_tokens",
        None if is_openai(url) => "max_completion_tokens",
        Some(MaxTokensMember::MaxTokens) | None => "max_tokens",
    }
}

fn is_openai(url: &Url) -> bool {
    url.host_str().is_some_and(|host| host.ends_with(".openai.com") || host.ends_with(".azure.com"))
}

/// Plain text where that will do, since some servers take nothing else.
fn user_content(parts: &[UserPart]) -> Value {
    let data_url =
        |media_type: &str, bytes: &[u8]| format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes));
    let parts: Vec<_> = parts
        .iter()
        .map(|part| match part {
            UserPart::Text(text) => json!({"type": "text", "text": text}),
            UserPart::Image { media_type, bytes } => {
                json!({"type": "image_url", "image_url": {"url": data_url(media_type, bytes)}})
            }
            UserPart::Pdf { name, bytes } => {
                json!({"type": "file", "file": {"filename": name, "file_data": data_url("application/pdf", bytes)}})
            }
        })
        .collect();
    match parts.iter().map(|part| part["text"].as_str()).collect::<Option<Vec<_>>>() {
        Some(texts) => texts.join("\n\n").into(),
        None => parts.into(),
    }
}

fn assistant(parts: &[AssistantPart], config: &ProviderConfig) -> Option<Value> {
    let (mut message, mut text, mut calls) = (json!({"role": "assistant"}), String::new(), Vec::new());
    if config.always_send_reasoning {
        message["reasoning_content"] = json!("");
    }
    for part in parts {
        match part {
            AssistantPart::Text(more) => text.push_str(more),
            AssistantPart::Native(members) => merge(&mut message, members),
            AssistantPart::Call(call) => {
                let function = json!({"name": call.name, "arguments": call.arguments_json});
                let mut entry = json!({"id": call.id, "type": "function", "function": function});
                call.native.iter().for_each(|members| merge(&mut entry, members));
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

fn merge(target: &mut Value, members: &Value) {
    for (name, value) in members.as_object().into_iter().flatten() {
        target[name] = value.clone();
    }
}
