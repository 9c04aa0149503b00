//! The definitions of the fabric's own tools.

use std::sync::Arc;

use praxa_run::events::{Agent, MemoryAccess};
use praxa_tools::Tool;
use serde_json::json;

use crate::{baton, memory};

pub fn tools(memory: &MemoryAccess, delegates: &[&Agent], friction_tool: bool, asks: bool) -> Vec<Arc<Tool>> {
    let delegate = (!delegates.is_empty()).then(|| {
        let roster: String = delegates.iter().map(|agent| format!("\n- {}: {}", agent.id, agent.description)).collect();
        let ids: Vec<_> = delegates.iter().map(|agent| &agent.id).collect();
        let task = json!({"type": "string", "minLength": 1, "description": "All that the agent needs to know. It sees nothing else."});
        json!({
            "name": "delegate",
            "description": format!("Hand a piece of work to another agent, and get its answer. The agents are:{roster}"),
            "inputSchema": {"type": "object", "properties": {"agent": {"type": "string", "enum": ids}, "task": task}, "required": ["agent", "task"]},
        })
    });
    let ask = asks.then(|| {
        let text = |max: usize| json!({"type": "string", "minLength": 1, "maxLength": max});
        let properties = json!({"question": text(4000), "choices": {"type": "array", "items": text(200), "maxItems": 20}});
        json!({
            "name": "ask",
            "description": "Ask the person whose task this is, and wait for their answer. Use it when you cannot go on without them.",
            "inputSchema": {"type": "object", "properties": properties, "required": ["question"]},
        })
    });
    let labelled = memory::definitions(memory)
        .into_iter()
        .map(|tool| (tool, "memory"))
        .chain(delegate.map(|tool| (tool, "agent")))
        .chain(ask.map(|tool| (tool, "question")))
        .chain(friction_tool.then(|| (baton::friction_definition(), "telemetry")));
    labelled.map(|(definition, label)| Tool::built_in(&definition, label)).collect()
}
