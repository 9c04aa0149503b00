//! A tool's result, as it is stored and as a model reads it.

use praxa_run::CallOutcome;
use serde_json::{Value, json};

pub(crate) fn outcome(mut result: Value, max_bytes: usize) -> CallOutcome {
    if result["isError"] == true {
        return CallOutcome::Failed { message: excerpt(&result_text(&result), max_bytes) };
    }
    if let Some(members) = result.as_object_mut() {
        members.retain(|name, _| name == "content" || name == "structuredContent");
    }
    let mut result_json = result.to_string();
    if result_json.len() > max_bytes {
        let text = excerpt(&result_text(&result), max_bytes);
        result_json = json!({"content": [{"type": "text", "text": text}], "truncated": true}).to_string();
    }
    CallOutcome::Completed { result_json }
}

/// The text of an MCP result. Any other JSON, such as a person's reconciled result, is given as it is.
pub fn result_text(result: &Value) -> String {
    let Some(blocks) = result["content"].as_array() else {
        return result.as_str().map_or_else(|| result.to_string(), str::to_owned);
    };
    let texts = blocks.iter().map(|block| match block["text"].as_str().or(block["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
        None if block["type"] == "resource_link" || !block["type"].is_string() => block.to_string(),
        None => format!("[{} content, not shown]", block["mimeType"].as_str().or(block["type"].as_str()).unwrap_or("")),
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    match result.get("structuredContent") {
        Some(structured) if !blocks.iter().any(|block| block["type"] == "text") => {
            format!("{structured}\n{text}").trim_end().to_owned()
        }
        _ if text.is_empty() => "(no output)".to_owned(),
        _ => text,
    }
}

pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    if kept.len() == text.len() {
        text.to_owned()
    } else {
        format!("{kept}\n[truncated: these are the first {} of {} bytes]", kept.len(), text.len())
    }
}
