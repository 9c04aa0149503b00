//! The images in an MCP result. They are too large to be counted, cut or shown as text.

use serde_json::{Value, json};

/// In `_meta`, on a result that passes its server's limit only by its images.
pub const LARGE: &str = "praxa/largeImages";

/// Puts a line of text in the place of each image that models take. Returns their media types and their Base64.
pub fn take(result: &mut Value) -> Vec<(String, String)> {
    let mut images = Vec::new();
    for block in result.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        let (holder, member) = if block["type"] == "image" { (&*block, "data") } else { (&block["resource"], "blob") };
        if let Some(media_type @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp")) =
            holder["mimeType"].as_str()
            && let Some(base64) = holder[member].as_str().filter(|base64| !base64.is_empty())
        {
            images.push((media_type.to_owned(), base64.to_owned()));
            *block = json!({"type": "text", "text": format!("[image {}]", images.len())});
        }
    }
    images
}

/// A stored result for events and telemetry, which keep to the server's limit.
pub fn without_large(result_json: &str) -> Value {
    let mut result: Value = serde_json::from_str(result_json).unwrap_or_default();
    if result["_meta"][LARGE] == true {
        take(&mut result);
    }
    result
}

/// `None` for a result that has none.
pub(crate) fn count(result_json: &str) -> Option<(String, usize)> {
    let mut result = serde_json::from_str(Some(result_json).filter(|json| json.contains("\"image/"))?).ok()?;
    Some(take(&mut result).len()).filter(|count| *count > 0).map(|count| (result.to_string(), count))
}
