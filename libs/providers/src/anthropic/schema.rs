use serde_json::{Map, Value, json};

/// A copy with only the keywords that Anthropic can hold a model to, and with its objects closed, as Anthropic requires.
pub(super) fn constraining_schema(original: &Value) -> Value {
    let mut schema = Map::new();
    for (keyword, value) in original.as_object().into_iter().flatten() {
        let kept = match keyword.as_str() {
            "type" | "enum" | "const" | "required" | "$ref" | "title" | "description" => value.clone(),
            "properties" | "$defs" | "definitions" => value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, inner)| (name, constraining_schema(inner)))
                .collect(),
            "anyOf" | "oneOf" | "allOf" => value.as_array().into_iter().flatten().map(constraining_schema).collect(),
            "items" => constraining_schema(value),
            _ => continue,
        };
        schema.insert(keyword.replace("oneOf", "anyOf"), kept);
    }
    if schema.contains_key("properties") {
        schema.insert("additionalProperties".to_owned(), json!(false));
    }
    schema.into()
}
