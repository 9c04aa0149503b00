//! A tool's result, as it is stored.

use praxa_contract::{
    ForeignSchema,
    call::{MAX_WHOLE_TEXT_BYTES, excerpt, result_text},
};
use praxa_run::{CallOutcome, images};
use rmcp::model::ServerResult;
use serde_json::{Value, json};

/// Of one result, apart from its other limit. The bytes are of their Base64.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: usize = 8 << 20;
/// Holds a result that rmcp's types would lose members of.
const AS_SENT: &str = "praxa/asSent";

pub(crate) fn outcome(mut result: Value, schema: Option<&ForeignSchema>, max_bytes: usize) -> CallOutcome {
    if result["isError"] == true {
        return CallOutcome::Failed { message: excerpt(&result_text(&result), max_bytes) };
    }
    if let Some(members) = result.as_object_mut() {
        members.retain(|name, _| name == "content" || name == "structuredContent");
    }
    // The tool has run, so this is no failure, which would invite the call again.
    if let Some(faults) = schema.and_then(|schema| schema.check(&result["structuredContent"]).err())
        && !has_quoted_number(&result["structuredContent"])
        && let Some(content) = result.get_mut("content").and_then(Value::as_array_mut)
    {
        let text = format!("[The call was made, but its result does not fit the tool's output schema. {faults}]");
        content.insert(0, json!({"type": "text", "text": text}));
    }
    let result_json = result.to_string();
    if result_json.len() <= max_bytes {
        return CallOutcome::completed(result_json);
    }
    let text = Some(result_text(&result)).filter(|text| text.len() > max_bytes).unwrap_or_default();
    CallOutcome::Completed {
        result_json: shortened(result, max_bytes).to_string(),
        whole_text: excerpt(&text, MAX_WHOLE_TEXT_BYTES),
    }
}

/// We may have quoted it ourselves, to keep its digits.
fn has_quoted_number(value: &Value) -> bool {
    match value {
        Value::String(text) => text.parse::<f64>().is_ok() && praxa_json::refuse_inexact(text.as_bytes()).is_err(),
        Value::Array(items) => items.iter().any(has_quoted_number),
        Value::Object(members) => members.values().any(has_quoted_number),
        _ => false,
    }
}

fn shortened(mut result: Value, max_bytes: usize) -> Value {
    let mut rest = result.clone();
    let found = images::take(&mut rest);
    let cut = |result: &Value| json!({"type": "text", "text": excerpt(&result_text(result), max_bytes)});
    let image_bytes: usize = found.iter().map(|(_, base64)| base64.len()).sum();
    if found.is_empty() || found.len() > MAX_IMAGES || image_bytes > MAX_IMAGE_BYTES {
        return json!({"content": [cut(&result)], "truncated": true});
    }
    if rest.to_string().len() > max_bytes {
        let blocks = found.into_iter().map(|(kind, data)| json!({"type": "image", "mimeType": kind, "data": data}));
        result = json!({"content": Value::from_iter([cut(&rest)].into_iter().chain(blocks)), "truncated": true});
    }
    result["_meta"] = json!({images::LARGE: true});
    result
}

pub(crate) fn as_json(result: ServerResult) -> Value {
    let mut result = json!(result);
    result.get_mut(AS_SENT).map(Value::take).unwrap_or(result)
}

/// A server's message, made fit to parse. A result's numbers keep their digits, as text if they must.
pub(crate) fn parseable(message: &str) -> String {
    let mut message = praxa_json::repair_surrogates(message).into_owned();
    if message.contains("\"structuredContent\"") {
        message = praxa_json::quote_inexact(&message).into_owned();
    }
    if (message.contains("\"taskId\"") || message.contains("\"taskSupport\""))
        && let Ok(mut parsed) = serde_json::from_str::<Value>(&message)
        && concerns_tasks(&parsed["result"])
    {
        parsed["result"] = json!({AS_SENT: parsed["result"].take()});
        return parsed.to_string();
    }
    message
}

fn concerns_tasks(result: &Value) -> bool {
    let mut tools = result["tools"].as_array().into_iter().flatten();
    crate::task::id_in(result).is_some() || tools.any(crate::task::is_required)
}
