use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    AssistantPart, Image, Message, Request, ToolResult, UserPart,
    openai::{choose_tools, plain_if_text},
    request::merge,
};

/// A lower limit is refused.
const MIN_OUTPUT_TOKENS: u64 = 16;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Tool<'a> {
    /// Left out, `strict` would be true, and every optional argument required.
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue, strict: bool },
}

pub(crate) fn body(request: &Request) -> Vec<u8> {
    let mut body = json!({
        "model": request.model,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": request.max_output_tokens.max(MIN_OUTPUT_TOKENS),
    });
    if !request.instructions.is_empty() {
        body["instructions"] = json!(request.instructions);
    }
    let items = request.messages.iter().flat_map(|message| match message {
        Message::User(parts) => {
            vec![json!({"role": "user", "content": plain_if_text(parts.iter().map(user_part).collect())})]
        }
        Message::Assistant(parts) => assistant_items(parts),
        Message::Results(results) => results.iter().map(result_item).collect(),
    });
    body["input"] = items.collect();
    for (name, value) in &request.sampling {
        match name.as_str() {
            "reasoning_effort" => body["reasoning"] = json!({"effort": value}),
            "verbosity" => body["text"] = json!({"verbosity": value}),
            _ => body[name] = value.clone(),
        }
    }
    merge(&mut body, &request.extra_body);
    let (schema, offered) = request.schema_and_tools();
    if let Some(schema) = schema.filter(|_| body["text"].is_null() || body["text"].is_object()) {
        body["text"]["format"] = json!({"type": "json_schema", "name": "answer", "schema": schema, "strict": false});
    }
    let tools = Vec::from_iter(offered.iter().map(|tool| Tool::Function {
        name: &tool.name,
        description: &tool.description,
        parameters: &tool.schema,
        strict: false,
    }));
    choose_tools(request, &mut body);
    request.encode(body, &tools)
}

fn user_part(part: &UserPart) -> Value {
    match part {
        UserPart::Text(text) => json!({"type": "input_text", "text": text}),
        UserPart::Image(image) => image_part(image),
        UserPart::Pdf { name, base64 } => {
            json!({"type": "input_file", "filename": name, "file_data": format!("data:application/pdf;base64,{base64}")})
        }
    }
}

fn image_part(image: &Image) -> Value {
    json!({"type": "input_image", "image_url": image.url(), "detail": "auto"})
}

fn result_item(result: &ToolResult) -> Value {
    let text = result.marked_text();
    let output = match &result.images[..] {
        [] => text.into(),
        images => Value::from_iter(
            [json!({"type": "input_text", "text": text})].into_iter().chain(images.iter().map(image_part)),
        ),
    };
    json!({"type": "function_call_output", "call_id": result.call_id, "output": output})
}

/// A message's own members, such as its phase, are the native part before its text.
fn assistant_items(parts: &[AssistantPart]) -> Vec<Value> {
    let (mut items, mut opening) = (Vec::new(), None);
    for part in parts {
        match part {
            AssistantPart::Native(item) if item["type"] == "message" => opening = Some(item.clone()),
            AssistantPart::Native(item) if item["type"].is_string() => items.push(item.clone()),
            AssistantPart::Native(_) => {}
            AssistantPart::Text(text) => items.push(match opening.take() {
                Some(mut message) => {
                    message["content"] = json!([{"type": "output_text", "text": text, "annotations": []}]);
                    message
                }
                None => json!({"type": "message", "role": "assistant", "content": text}),
            }),
            AssistantPart::Call(call) => {
                let mut item = json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json});
                merge(&mut item, call.native.iter().filter_map(Value::as_object).flatten());
                items.push(item);
            }
        }
    }
    // Reasoning is refused without the item that followed it.
    while items.pop_if(|last| last["type"] == "reasoning").is_some() {}
    items
}
