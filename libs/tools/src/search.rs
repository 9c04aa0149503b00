//! For a run with more tools than its model takes: which to offer, and finding the rest.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use praxa_contract::stored_json;
use praxa_json::text::clip;
use praxa_run::{CallOutcome, Executor, Run, SEARCH_TOOLS};
use serde_json::{Value, json};

use crate::{Tool, Toolset};

const MAX_FOUND: usize = 10;
const MAX_WORDS: usize = 64;

pub static TOOL: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    let query = json!({"type": "string", "minLength": 1, "maxLength": 1000, "description": "Words for what the tool does, or its name."});
    let definition = json!({
        "name": "search_tools",
        "description": "There are more tools than you are shown. Search them all. Those that are found are yours to call from the next step on.",
        "inputSchema": {"type": "object", "properties": {"query": query}, "required": ["query"]},
        "annotations": {"readOnlyHint": true},
    });
    Tool::built_in(&definition, "tools")
});

impl Toolset {
    /// The names of at most `room` tools: the search, those that the run has lately found or called, the built-in
    /// ones, and then those that best fit its task. Any other can still be called by its name.
    pub fn shortlist(&mut self, run: &Run, room: usize) -> HashSet<String> {
        let known = run.calls().rev().flat_map(|call| match call.answer() {
            Some((result, false)) if call.executor == Executor::Toolbox => {
                serde_json::from_value(stored_json(result)["tools"].take()).unwrap_or_default()
            }
            _ => vec![call.proposed.tool.clone()],
        });
        let own = self.tools.iter().filter(|(_, tool)| tool.traits.contained).map(|(_, tool)| tool.name.clone());
        let fitting = self.ranked(&run.task_text()).into_iter().map(|(_, (_, tool))| tool.name.clone());
        let (there, mut chosen) = (
            HashSet::<&str>::from_iter(self.tools.iter().map(|(_, tool)| &*tool.name)),
            HashSet::from([SEARCH_TOOLS.to_owned()]),
        );
        for name in known.chain(own).chain(fitting).filter(|name| there.contains(&**name)) {
            if chosen.len() < room {
                chosen.insert(name);
            }
        }
        self.add(TOOL.clone());
        chosen
    }

    pub fn search(&self, query: &str) -> CallOutcome {
        let found =
            Vec::from_iter(self.ranked(query).into_iter().take_while(|(score, _)| *score > 0.0).take(MAX_FOUND));
        let lines = found.iter().map(|(_, (alias, tool))| format!("{alias}: {}", clip(&tool.description, 300)));
        let text = if found.is_empty() {
            "No tool fits. Try other words.".to_owned()
        } else {
            Vec::from_iter(lines).join("\n")
        };
        let names = Value::from_iter(found.iter().map(|(_, (_, tool))| tool.name.clone()));
        CallOutcome::completed(json!({"content": [{"type": "text", "text": text}], "tools": names}).to_string())
    }

    /// The best first. A word counts for more the rarer it is, and double in a name.
    fn ranked(&self, text: &str) -> Vec<(f64, &(String, Arc<Tool>))> {
        let (text, mut seen) = (clip(text, 4000).to_lowercase(), HashSet::new());
        let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| word.len() > 1);
        let stems = words.map(|word| word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word));
        let texts =
            self.tools.iter().map(|(_, tool)| [tool.name.to_lowercase(), clip(&tool.description, 1000).to_lowercase()]);
        let (texts, mut ranked) = (Vec::from_iter(texts), Vec::from_iter(self.tools.iter().map(|entry| (0.0, entry))));
        for stem in stems.filter(|stem| seen.insert(*stem)).take(MAX_WORDS) {
            let weights = Vec::from_iter(
                texts.iter().map(|[name, about]| 2 * u8::from(name.contains(stem)) + u8::from(about.contains(stem))),
            );
            let rarity =
                (1.0 + texts.len() as f64 / weights.iter().filter(|weight| **weight > 0).count().max(1) as f64).ln();
            ranked.iter_mut().zip(weights).for_each(|((score, _), weight)| *score += rarity * f64::from(weight));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked
    }
}
