//! The catalog of components that a UI answer is made of.

use serde_json::{Value, json};

/// The schema of a UI answer.
pub fn schema() -> Value {
    let text = |max: u32| json!({"type": "string", "maxLength": max});
    let list = |items: Value, max: u32| json!({"type": "array", "items": items, "maxItems": max});
    let object = |properties: Value, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let component = |kind: &str, mut properties: Value, required: &[&str]| {
        (properties["type"], properties["title"]) = (json!({"const": kind}), text(200));
        object(properties, &[&["type"], required].concat())
    };
    let cell = json!({"type": ["string", "number", "boolean", "null"]});
    let pair = object(json!({"key": text(200), "value": cell}), &["key", "value"]);
    let series =
        object(json!({"name": text(200), "values": list(json!({"type": "number"}), 500)}), &["name", "values"]);
    let chart = json!({"kind": {"enum": ["bar", "line"]}, "labels": list(text(200), 500), "series": list(series, 8)});
    let catalog = [
        component("text", json!({"text": text(20_000)}), &["text"]),
        component(
            "table",
            json!({"columns": list(text(200), 50), "rows": list(list(cell, 50), 1000)}),
            &["columns", "rows"],
        ),
        component("key-value", json!({"items": list(pair, 200)}), &["items"]),
        component("chart", chart, &["kind", "labels", "series"]),
    ];
    object(
        json!({"components": {"type": "array", "items": {"anyOf": catalog}, "minItems": 1, "maxItems": 50}}),
        &["components"],
    )
}

/// What the schema cannot say: that rows are as long as the columns, and series as long as the labels.
pub fn check_lengths(answer: &Value) -> Result<(), String> {
    let items = |list: &Value| list.as_array().map_or(0, Vec::len);
    for (position, component) in answer["components"].as_array().into_iter().flatten().enumerate() {
        let each = |member: &str| component[member].as_array().into_iter().flatten();
        if each("rows").any(|row| items(row) != items(&component["columns"])) {
            return Err(format!("components.{position}: each row must have one cell for each column"));
        }
        if each("series").any(|series| items(&series["values"]) != items(&component["labels"])) {
            return Err(format!("components.{position}: each series must have one value for each label"));
        }
    }
    Ok(())
}
