use std::sync::Arc;

use praxa_config::ToolServerConfig;
use praxa_contract::{ForeignSchema, stored_json};
use praxa_json::{canonical_hash, text::clip};
use praxa_run::{
    events::{Function, ToolTraits},
    functions,
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    extras::{self, Operation},
    task,
};

const MAX_NAME_CHARS: usize = 512;
const HINTS: [&str; 4] = ["readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint"];

pub struct Tool {
    /// `SERVER.TOOL`.
    pub name: String,
    /// What its server calls it.
    pub own_name: String,
    pub description: String,
    pub schema: Value,
    /// The schema as models are sent it.
    pub portable_schema: Arc<RawValue>,
    pub traits: ToolTraits,
    pub timeout_ms: u64,
    pub operation: Operation,
    /// In revision 2025-11-25, it can be called only as a task.
    pub needs_task: bool,
    pub output_schema: Option<Arc<ForeignSchema>>,
    validator: ForeignSchema,
}

/// A server's tools, and why any are left out.
#[derive(Default)]
pub struct Listing {
    pub tools: Vec<Arc<Tool>>,
    /// Each with the tool's name.
    pub unusable: Vec<(String, String)>,
    /// `server_info`, `capabilities`, `instructions` and `tools`, as the server gave them.
    pub surface: Value,
}

impl Listing {
    /// Tools that have not changed since `earlier` keep their compiled schemas.
    pub(crate) fn read(server: &str, config: &ToolServerConfig, surface: Value, earlier: &Self) -> Self {
        let mut listing = Self::default();
        for definition in surface["tools"].as_array().into_iter().flatten() {
            let name = format!("{server}.{}", clip(definition["name"].as_str().unwrap_or_default(), MAX_NAME_CHARS));
            let hash = definition_hash(definition);
            let is_same = |tool: &&Arc<Tool>| {
                tool.traits.definition_hash == hash && tool.needs_task == task::is_required(definition)
            };
            let unchanged = earlier.tools.iter().find(is_same).cloned();
            match unchanged.map_or_else(|| Tool::new(&name, config, definition).map(Arc::new), Ok) {
                Ok(_) if listing.tools.iter().any(|tool| tool.name == name) => {
                    listing.unusable.push((name, "the server lists it twice, and the first is used".to_owned()));
                }
                Ok(tool) => listing.tools.push(tool),
                Err(reason) => listing.unusable.push((name, reason)),
            }
        }
        // A tool of the server's own keeps its name.
        for (operation, definition) in extras::definitions(server, &surface["capabilities"]) {
            let name = format!("{server}.{}", definition["name"].as_str().unwrap_or_default());
            if config.resources_and_prompts && listing.tools.iter().all(|tool| tool.name != name) {
                listing
                    .tools
                    .extend(Tool::new(&name, config, &definition).map(|tool| Arc::new(Tool { operation, ..tool })));
            }
        }
        for named in config.overrides.keys().chain(&config.disabled_tools).filter(|named| *named != "*") {
            let name = format!("{server}.{named}");
            let mut known =
                listing.tools.iter().map(|tool| &tool.name).chain(listing.unusable.iter().map(|(name, _)| name));
            if !known.any(|known| *known == name) {
                if !earlier.unusable.iter().any(|(told, _)| *told == name) {
                    tracing::warn!(tool = name, "the configuration names a tool that its server does not list");
                }
                listing.unusable.push((
                    name,
                    "the configuration has settings for it, but its server lists no such tool".to_owned(),
                ));
            }
        }
        listing.tools.retain(|tool| config.offers(&tool.own_name));
        // A steady order keeps the provider's prompt cache warm.
        listing.tools.sort_by(|a, b| a.name.cmp(&b.name));
        Self { surface, ..listing }
    }
}

impl Tool {
    /// From a definition as `tools/list` gives it.
    pub fn new(name: &str, config: &ToolServerConfig, definition: &Value) -> Result<Self, String> {
        let own_name = definition["name"].as_str().filter(|name| (1..=MAX_NAME_CHARS).contains(&name.chars().count()));
        let own_name = own_name.ok_or(format!("its name is not 1 to {MAX_NAME_CHARS} characters long"))?;
        let schema = definition.get("inputSchema").cloned().unwrap_or_else(|| json!({}));
        if !schema.is_object() || schema["type"].as_str().is_some_and(|kind| kind != "object") {
            return Err("its input schema does not describe an object".to_owned());
        }
        let validator =
            ForeignSchema::compile(&schema).map_err(|error| format!("its input schema is invalid: {error}"))?;

        let hint = |name: &str| definition["annotations"][name].as_bool();
        let believed = |name: &str| config.trust_annotations && hint(name) == Some(true);
        let said = config.overrides.get(own_name).cloned().unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            own_name: own_name.to_owned(),
            description: definition["description"].as_str().unwrap_or_default().to_owned(),
            traits: ToolTraits {
                definition_hash: definition_hash(definition),
                read_only: said.read_only.unwrap_or(believed("readOnlyHint")),
                idempotent: said.idempotent.unwrap_or(believed("idempotentHint")),
                labels: said.labels,
                annotations: HINTS.iter().filter_map(|name| Some(((*name).to_owned(), hint(name)?))).collect(),
                ..ToolTraits::default()
            },
            timeout_ms: said.timeout_seconds.unwrap_or(config.timeout_seconds).ms(),
            operation: Operation::CallTool,
            needs_task: task::is_required(definition),
            output_schema: definition
                .get("outputSchema")
                .and_then(|schema| ForeignSchema::compile(schema).ok())
                .map(Arc::new),
            portable_schema: to_raw_value(&crate::portable::portable_schema(&schema)).expect("it is JSON").into(),
            schema,
            validator,
        })
    }

    /// One of the fabric's own, which changes nothing outside it.
    pub fn built_in(definition: &Value, label: &str) -> Arc<Self> {
        let name = format!("praxa.{}", definition["name"].as_str().unwrap_or_default());
        let config = ToolServerConfig { trust_annotations: true, ..ToolServerConfig::default() };
        let mut tool = Self::new(&name, &config, definition).expect("the built-in tools are well defined");
        (tool.traits.contained, tool.traits.labels) = (true, vec![label.to_owned()]);
        Arc::new(tool)
    }

    pub fn of_function(function: &Function) -> Result<Self, String> {
        let definition = json!({
            "name": function.name,
            "description": function.description,
            "inputSchema": stored_json(&function.schema_json),
            "annotations": {"readOnlyHint": function.read_only, "idempotentHint": function.idempotent},
        });
        let config = ToolServerConfig { trust_annotations: true, ..ToolServerConfig::default() };
        let mut tool = Self::new(&functions::tool_name(function), &config, &definition)?;
        (tool.traits.claimant, tool.timeout_ms) = (function.claimant, function.timeout_ms);
        tool.traits.labels.clone_from(&function.labels);
        Ok(tool)
    }

    pub fn server(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// The error is worded for the model.
    pub fn check_arguments(&self, arguments: &Value) -> Result<(), String> {
        if !arguments.is_object() {
            return Err("The arguments must be a JSON object.".to_owned());
        }
        self.validator
            .check(arguments)
            .map_err(|faults| format!("The arguments do not fit the tool's schema. {faults}"))
    }
}

fn definition_hash(definition: &Value) -> String {
    let members = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];
    canonical_hash(&members.into_iter().map(|member| (member, definition[member].clone())).collect())
}
