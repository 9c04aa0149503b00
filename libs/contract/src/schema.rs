//! JSON Schemas that tenants and tool servers supply.

use jsonschema::Validator;
use serde_json::Value;

use crate::validate::schema_faults;

/// A few references that each use the next twice would otherwise take for ever to check a value against.
const MAX_EXPANDED_NODES: usize = 2_000_000;
const MAX_REFERENCE_DEPTH: usize = 64;

pub struct ForeignSchema(Validator);

impl ForeignSchema {
    /// Nothing is fetched: a `$ref` to another document is an error.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        expand(schema, schema, &mut Vec::new(), &mut 0)?;
        let validator = jsonschema::options().offline().build(schema);
        validator.map(Self).map_err(|error| match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("at {path}, {}", error.masked()),
        })
    }

    /// The error lists the first faults, for a model to mend.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let faults = schema_faults(&self.0, value);
        let listed: Vec<_> = faults.iter().take(8).map(|fault| format!("{}: {}", fault.path, fault.message)).collect();
        if listed.is_empty() { Ok(()) } else { Err(listed.join("; ")) }
    }
}

/// Counts the nodes that following every reference would visit, stopping where one leads back into itself.
fn expand<'a>(root: &'a Value, node: &'a Value, within: &mut Vec<&'a str>, visited: &mut usize) -> Result<(), String> {
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        *visited += 1;
        if *visited > MAX_EXPANDED_NODES || within.len() > MAX_REFERENCE_DEPTH {
            return Err(format!(
                "its references expand to more than {MAX_EXPANDED_NODES} nodes or {MAX_REFERENCE_DEPTH} levels"
            ));
        }
        let members = node
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !matches!(name.as_str(), "$defs" | "definitions"));
        pending.extend(members.map(|(_, member)| member).chain(node.as_array().into_iter().flatten()));
        if let Some(pointer) = node["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'))
            && let Some(target) = root.pointer(pointer).filter(|_| !within.contains(&pointer))
        {
            within.push(pointer);
            expand(root, target, within, visited)?;
            within.pop();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_may_recur_but_not_explode_or_leave_the_document() {
        let tree = json!({"type": "object", "properties": {"below": {"type": "array", "items": {"$ref": "#"}}}});
        let tree = ForeignSchema::compile(&tree).unwrap();
        assert!(tree.check(&json!({"below": [{"below": [7]}]})).unwrap_err().starts_with("below.0.below.0: "));

        let twice = |level: usize| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", level + 1)}); 2]});
        let levels: Value =
            (0..40).map(|level| (level.to_string(), twice(level))).chain([("40".into(), json!({}))]).collect();
        assert!(
            ForeignSchema::compile(&json!({"$ref": "#/$defs/0", "$defs": levels})).err().unwrap().contains("expand")
        );
        assert!(ForeignSchema::compile(&json!({"$ref": "other.json"})).is_err());
        if let Ok(endless) = ForeignSchema::compile(&json!({"allOf": [{"$ref": "#"}], "type": "string"})) {
            assert!(endless.check(&json!(1)).is_err());
        }
    }
}
