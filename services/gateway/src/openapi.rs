//! The OpenAPI document: what the routes declare, and what is common to all of them.

use std::sync::Arc;

use axum::Router;
use praxa_contract::{Problem, event::Event, openai::ChatFailure, telemetry::IngestFailure};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::{Gateway, dialect::Dialect, routes};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Praxa Fabric",
        description = "An independent implementation of the published Praxa Execution Fabric API."
    ),
    components(schemas(Problem, Event, IngestFailure, ChatFailure))
)]
struct Document;

/// What `/openapi.json` serves.
pub fn openapi() -> Value {
    documented_routes().1
}

pub(crate) fn documented_routes() -> (Router<Arc<Gateway>>, Value) {
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi()).merge(routes::all()).split_for_parts();
    let mut document = json!(document);
    if let Some(info) = document["info"].as_object_mut() {
        info.shift_remove("license");
    }
    document["components"]["securitySchemes"] = json!({
        "ApiKeyAuth": {"type": "http", "scheme": "bearer", "description": "An API key, or a JWT from a configured issuer."},
        "OperatorAuth": {"type": "http", "scheme": "bearer", "description": "The operator token."},
    });
    let declared = document.clone();
    merge_combinations(&mut document["components"]["schemas"], &declared);
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in operations.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            if let Some(event) = operation.pointer_mut("/responses/200/content/text~1event-stream/schema") {
                let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": event});
                *event = json!({"description": "One frame.", "type": "object", "properties": {"id": {"type": "string"}, "data": data}});
            }
            if let Some(bytes) = operation.pointer_mut("/requestBody/content/application~1octet-stream/schema") {
                bytes["format"] = "binary".into();
            }
            operation["responses"]["default"] =
                json!({"description": "An error.", "content": Dialect::of(path).error_content()});
        }
    }
    (router, document)
}

/// Writes each `allOf` out as one object, or a choice of objects. Client generators stumble over nested ones.
fn merge_combinations(schema: &mut Value, document: &Value) {
    if schema["allOf"].is_array() {
        let mut choices = choices(schema, document);
        let mut merged = if choices.len() == 1 { choices.remove(0) } else { json!({"oneOf": choices}) };
        schema.get("description").into_iter().for_each(|description| merged["description"] = description.clone());
        *schema = merged;
    }
    match schema {
        Value::Object(members) => members.values_mut().for_each(|member| merge_combinations(member, document)),
        Value::Array(items) => items.iter_mut().for_each(|item| merge_combinations(item, document)),
        _ => {}
    }
}

fn choices(schema: &Value, document: &Value) -> Vec<Value> {
    if let Some(target) = schema["$ref"].as_str().and_then(|reference| document.pointer(&reference[1..])) {
        return choices(target, document);
    }
    if let Some(options) = schema["oneOf"].as_array() {
        return options.iter().flat_map(|option| choices(option, document)).collect();
    }
    let Some(parts) = schema["allOf"].as_array() else { return vec![schema.clone()] };
    let join = |one: &Value, other: &Value| {
        let required: Vec<_> =
            [one, other].into_iter().filter_map(|part| part["required"].as_array()).flatten().collect();
        let properties = [one, other].into_iter().filter_map(|part| part["properties"].as_object().cloned()).flatten();
        json!({"type": "object", "required": required, "properties": properties.collect::<serde_json::Map<_, _>>()})
    };
    parts.iter().fold(vec![json!({})], |merged, part| {
        let options = choices(part, document);
        merged.iter().flat_map(|one| options.iter().map(move |other| join(one, other))).collect()
    })
}
