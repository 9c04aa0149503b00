//! A server's resources and prompts, offered to models as four more of its tools.

use serde_json::{Value, json};

/// What calling a tool asks of its server.
#[derive(Clone, Copy, Debug, PartialEq, Default)]
pub enum Operation {
    #[default]
    CallTool,
    ListResources,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

/// Those that the server's capabilities call for, as it would list them.
pub(crate) fn definitions(server: &str, capabilities: &Value) -> Vec<(Operation, Value)> {
    let text = json!({"type": "string"});
    let page = json!({"cursor": {"type": "string", "description": "The nextCursor of the page before."}});
    let prompt = json!({"name": text, "arguments": {"type": "object", "additionalProperties": text}});
    let extras = [
        (Operation::ListResources, "resources", "list_resources", "List the resources", page.clone(), json!([])),
        (
            Operation::ReadResource,
            "resources",
            "read_resource",
            "Read a resource",
            json!({"uri": text}),
            json!(["uri"]),
        ),
        (Operation::ListPrompts, "prompts", "list_prompts", "List the prompts", page, json!([])),
        (Operation::GetPrompt, "prompts", "get_prompt", "Get a prompt", prompt, json!(["name"])),
    ];
    let offered = extras.into_iter().filter(|(_, capability, ..)| capabilities[capability].is_object());
    let definitions = offered.map(|(operation, _, name, does, properties, required)| {
        let definition = json!({
            "name": name,
            "description": format!("{does} of {server}."),
            "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": true},
        });
        (operation, definition)
    });
    definitions.collect()
}

impl Operation {
    pub fn method(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::ListResources => "resources/list",
            Self::ReadResource => "resources/read",
            Self::ListPrompts => "prompts/list",
            Self::GetPrompt => "prompts/get",
        }
    }

    /// The server's answer as a tool's result, and how many things it lists.
    pub(crate) fn result(self, answer: Value) -> (Value, usize) {
        let text = |text: String| json!({"type": "text", "text": text});
        let items = |member: &str| answer[member].as_array().into_iter().flatten();
        let content: Vec<_> = match self {
            Self::ReadResource => items("contents").map(|item| json!({"type": "resource", "resource": item})).collect(),
            Self::GetPrompt => items("messages")
                .flat_map(|message| {
                    [text(format!("{}:", message["role"].as_str().unwrap_or_default())), message["content"].clone()]
                })
                .collect(),
            _ => vec![text(answer.to_string())],
        };
        (json!({"content": content}), items("resources").chain(items("prompts")).count())
    }
}
