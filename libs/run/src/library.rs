//! What a run can search and read: its collections, its long files, and its results that were cut.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    Call, Executor, Run, Step, allows_tool,
    events::{
        Admitted, Collection, Delivery, Price, PromptFile, Proposer, TokenCount, Tokens, ToolFilter, prompt_part,
    },
    money,
};

pub const SEARCH: &str = "praxa.search";
pub const READ: &str = "praxa.read";
/// Embeds what waits for that. Only the fabric's own runs have it.
pub const INDEX: &str = "praxa.index";
/// The most texts that one such run embeds.
pub const INDEXED_AT_ONCE: usize = 256;

/// Of a file's id, in a marker.
const MARKER_DIGITS: usize = 6;
const MAX_CITED: usize = 200;

/// What a model writes to cite that passage of that file, between brackets.
pub fn marker(file_id: &str, number: u32) -> String {
    format!("{}:{number}", &praxa_json::sha256_hex(file_id)[..MARKER_DIGITS])
}

/// The request's, and those of every agent that work could reach.
pub fn all_collections(terms: &Admitted) -> impl Iterator<Item = &Collection> {
    let prompts = terms.prompt.iter();
    prompts.flat_map(|prompt| prompt.collections.iter().chain(prompt.team.iter().flat_map(|agent| &agent.collections)))
}

/// They give the model nothing that its request has not, so they need no place in an allow-list.
pub fn is_denied(terms: &Admitted, tool: &str) -> bool {
    let deny = terms.tools.iter().flat_map(|filter| &filter.deny).cloned().collect();
    !allows_tool(&ToolFilter { allow: Vec::new(), deny }, tool)
}

pub fn size_as_sent(file: &PromptFile) -> TokenCount {
    /// Stands for the words around an outline.
    const REMARK: TokenCount = TokenCount { typical: 60, conservative: 120 };
    match file.delivery() {
        Delivery::Unspecified => file.size.unwrap_or_default(),
        Delivery::Text => file.text_size.unwrap_or_default(),
        Delivery::Outline | Delivery::Nothing => money::total([money::count_tokens([file.outline.as_str()]), REMARK]),
    }
}

/// In their order, each once. Each says whether it stands between brackets.
fn markers_in(text: &str) -> Vec<(&str, bool)> {
    let (mut seen, mut markers) = (HashSet::new(), Vec::new());
    for (place, piece) in text.split('[').enumerate() {
        let (inside, after) = piece.split_once(']').filter(|_| place > 0).unwrap_or(("", piece));
        for (part, is_bracketed) in [(inside, true), (after, false)] {
            let words = part.split(|character: char| !character.is_ascii_alphanumeric() && character != ':');
            let found = words.map(|word| word.trim_matches(':')).filter(|word| {
                word.split_once(':').is_some_and(|(file, number)| {
                    file.len() == MARKER_DIGITS
                        && file.bytes().all(|byte| byte.is_ascii_hexdigit())
                        && number.parse::<u32>().is_ok()
                })
            });
            markers.extend(found.filter(|marker| seen.insert(*marker)).map(|marker| (marker, is_bracketed)));
        }
    }
    markers.truncate(MAX_CITED);
    markers
}

impl Run {
    /// The request's, and then those of its agent.
    pub fn collections(&self) -> impl Iterator<Item = &Collection> {
        let (prompt, has_own_tools) = (self.prompt(), self.terms.proposer() != Proposer::ModelForClient);
        let agent = prompt.team.iter().filter(move |agent| has_own_tools && agent.id == self.terms.agent_id);
        let own = agent.flat_map(|agent| &agent.collections).filter(|it| !prompt.collections.contains(it));
        prompt.collections.iter().chain(own)
    }

    pub fn files(&self) -> impl Iterator<Item = &PromptFile> {
        self.prompt().messages.iter().flat_map(|message| &message.parts).filter_map(|part| match &part.kind {
            Some(prompt_part::Kind::File(file)) => Some(file),
            _ => None,
        })
    }

    pub fn outlined_files(&self) -> impl Iterator<Item = &PromptFile> {
        self.files().filter(|file| file.delivery() == Delivery::Outline)
    }

    /// Whether the model is sent only a part of the call's result, and could read the rest.
    pub fn can_read_on(&self, step: &Step, call: &Call) -> bool {
        let is_shortened =
            call.answer().is_some_and(|(answer, is_error)| !is_error && answer.len() > step.result_bytes);
        (call.whole_text.is_some() || is_shortened && call.executor != Executor::Library)
            && self.terms.proposer() == Proposer::Unspecified
            && !is_denied(&self.terms, READ)
    }

    pub fn cut_calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().flat_map(|step| step.calls.iter().filter(|call| self.can_read_on(step, call)))
    }

    pub fn has_library(&self) -> bool {
        self.collections().next().is_some()
            || self.outlined_files().next().is_some()
            || self.cut_calls().next().is_some()
    }

    pub(crate) fn embedding_cost(&self, tokens: u64) -> u64 {
        embedding_cost(&self.terms, tokens)
    }

    pub fn can_pay_for_embedding(&self, tokens: u64) -> bool {
        self.embedding_cost(tokens) <= self.cap_left().min(self.hold_left())
    }

    /// The passages that its searches and reads gave, and that its answer cites, as those calls' results have them.
    pub fn cited_passages(&self) -> Vec<Value> {
        let retrieved = self.retrieved();
        let text = if retrieved.is_empty() { String::new() } else { self.text() };
        let found = |(marker, _): (&str, bool)| retrieved.iter().find(|passage| is_marked(passage, marker)).cloned();
        markers_in(&text).into_iter().filter_map(found).collect()
    }

    pub(crate) fn unfounded_citations(&self) -> Vec<String> {
        if self.collections().next().is_none() && self.outlined_files().next().is_none() {
            return Vec::new();
        }
        let (retrieved, text) = (self.retrieved(), self.text());
        let is_unfounded =
            |(marker, is_bracketed): &(&str, bool)| *is_bracketed && !retrieved.iter().any(|it| is_marked(it, marker));
        markers_in(&text).into_iter().filter(is_unfounded).map(|(marker, _)| format!("[{marker}]")).collect()
    }

    fn retrieved(&self) -> Vec<Value> {
        let results = self.calls().filter(|call| call.executor == Executor::Library).filter_map(Call::answer);
        let passages = results.filter(|(_, is_error)| !is_error).filter_map(|(json, _)| {
            serde_json::from_value::<Vec<Value>>(serde_json::from_str::<Value>(json).ok()?.get_mut("data")?.take()).ok()
        });
        passages.flatten().collect()
    }
}

fn is_marked(passage: &Value, marker: &str) -> bool {
    passage["marker"].as_str().is_some_and(|own| own.trim_matches(['[', ']']) == marker)
}

pub fn embedding_cost(terms: &Admitted, tokens: u64) -> u64 {
    let price =
        Price { input: terms.pricing.as_ref().map_or(0, |pricing| pricing.embedding_micros), ..Price::default() };
    money::cost(price, Tokens { input: tokens, ..Tokens::default() })
}

#[cfg(test)]
mod tests {
    use super::markers_in;

    #[test]
    fn a_marker_is_found_however_a_model_sets_it_off() {
        let found = markers_in(
            "See [3fa9c1:14, 3fa9c1:2] and 【0b0b0b:7】: at 12:30, not 3fa9c1:14x or [a3fa9c1:1]. [3fa9c1:14]",
        );
        assert_eq!(found, [("3fa9c1:14", true), ("3fa9c1:2", true), ("0b0b0b:7", false)]);
    }
}
