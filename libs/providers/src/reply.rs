//! Gathering a streamed reply, and judging whether it is whole.

use praxa_json::{Inexact, canonical, refuse_inexact};
use praxa_run::{
    MAX_CALLS_PER_STEP, ModelFault, Progress, ReportedTokens,
    events::{Block, BlockCall, FinishReason, Tokens, block},
};
use serde_json::{Map, Value};

use crate::fault;

pub struct Reply {
    pub blocks: Vec<Block>,
    /// One for each call among the blocks.
    pub calls: Vec<ToolUse>,
    pub finish_reason: FinishReason,
    pub tokens: ReportedTokens,
    pub sent: praxa_run::events::SentRequest,
}

pub struct ToolUse {
    /// As the model wrote it.
    pub name: String,
    pub arguments: Value,
    /// A number that `arguments` does not have as the model wrote it.
    pub inexact: Option<Inexact>,
}

pub(crate) enum Part {
    Text(String),
    Call(PartialCall),
    Native(Value),
}

#[derive(Default)]
pub(crate) struct PartialCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub native: Map<String, Value>,
    /// Of arguments that came as an object, and so were parsed with their frame.
    pub inexact: Option<Inexact>,
}

/// Reads one provider's frames.
pub(crate) trait Decoder: Send {
    fn take(&mut self, frame: Value, json: &str, meter: &mut Meter) -> Result<(), ModelFault>;
    /// The reply, and why it ended if the provider said.
    fn finish(&mut self) -> (Vec<Part>, Option<FinishReason>);
}

/// No tokenizer averages more than this on real text.
const MAX_BYTES_PER_TOKEN: u64 = 12;

/// What a call has produced and cost so far.
#[derive(Default)]
pub(crate) struct Meter {
    pub tokens: ReportedTokens,
    /// The provider has said that nothing follows.
    pub ended: bool,
    /// The provider has ignored the output limit, and the rest of its reply is not read.
    pub is_cut: bool,
    estimated_output: u64,
    /// How much more output there may be. A word is at least a token.
    words_left: u64,
    bytes_left: u64,
    is_in_word: bool,
    text_bytes: usize,
    reasoning: bool,
    unreported: Option<Progress>,
}

impl Meter {
    /// It allows a little over the limit, so that no reply which keeps to it is cut.
    pub fn new(max_output_tokens: u64) -> Self {
        let words_left = max_output_tokens.saturating_add(max_output_tokens / 4 + 16);
        Self { words_left, bytes_left: words_left.saturating_mul(MAX_BYTES_PER_TOKEN), ..Self::default() }
    }

    pub fn text(&mut self, text: &str) {
        let text = self.count(text);
        if !text.is_empty() {
            self.text_bytes += text.len();
            self.unreported.get_or_insert_default().text.push_str(text);
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        self.hidden(text);
        if !std::mem::replace(&mut self.reasoning, true) {
            self.unreported.get_or_insert_default().began_reasoning = true;
        }
    }

    /// Output that is paid for and not shown.
    pub fn hidden(&mut self, text: &str) {
        self.count(text);
    }

    /// Returns as much as is within the limit. Every fragment is estimated as at least one token.
    fn count<'a>(&mut self, text: &'a str) -> &'a str {
        let mut kept = 0;
        for letter in text.chars() {
            let words = u64::from(!letter.is_whitespace() && !self.is_in_word);
            let left = self.words_left.checked_sub(words).zip(self.bytes_left.checked_sub(letter.len_utf8() as u64));
            let Some(left) = left.filter(|_| !self.is_cut) else {
                self.is_cut = true;
                break;
            };
            ((self.words_left, self.bytes_left), self.is_in_word) = (left, !letter.is_whitespace());
            kept += letter.len_utf8();
        }
        if kept > 0 {
            self.estimated_output += kept.div_ceil(4) as u64;
            self.unreported.get_or_insert_default();
        }
        &text[..kept]
    }

    /// Leaves a reply that was cut with only the text that was counted.
    pub fn cut(&self, parts: &mut Vec<Part>) {
        let mut left = self.text_bytes;
        parts.retain(|part| !matches!(part, Part::Native(_)));
        for part in parts {
            if let Part::Text(text) = part {
                text.truncate(text.floor_char_boundary(left));
                left -= text.len();
            }
        }
    }

    pub fn take_progress(&mut self) -> Option<Progress> {
        let ReportedTokens { input, cache_read, cache_write, .. } = self.tokens;
        let reported_input = input.map(|input| Tokens { input, output: 0, cache_read, cache_write });
        self.unreported.take().map(|progress| Progress {
            output_tokens: self.estimated_output,
            reported_input,
            ..progress
        })
    }
}

/// Arguments are never repaired: a call that may have been cut off makes the whole reply a fault.
pub(crate) fn assemble(
    parts: Vec<Part>,
    finish_reason: FinishReason,
    tokens: ReportedTokens,
    max_output_tokens: u64,
) -> Result<Reply, ModelFault> {
    // Some servers report a cut-off call as finished, and only the count gives it away.
    let at_limit = tokens.output.is_some_and(|output| output >= max_output_tokens);
    let out_of_tokens = finish_reason == FinishReason::Length || at_limit;
    let mut reply = Reply { blocks: Vec::new(), calls: Vec::new(), finish_reason, tokens, sent: Default::default() };
    let is_signed = parts.iter().any(|part| matches!(part, Part::Native(_)));
    for part in parts {
        let kind = match part {
            Part::Text(text) if text.is_empty() => continue,
            Part::Text(text) => block::Kind::Text(text),
            Part::Native(value) => block::Kind::NativeJson(value.to_string()),
            Part::Call(_) if finish_reason == FinishReason::ContentFilter => continue,
            Part::Call(_) if out_of_tokens => {
                let message = format!("A tool call was cut off at the output limit of {max_output_tokens} tokens.");
                return Err(ModelFault { out_of_tokens, ..fault::passing(message) });
            }
            Part::Call(call) => {
                if call.name.is_empty() {
                    return Err(fault::passing("A tool call has no name, or was never finished."));
                }
                let inexact = call.inexact.or(refuse_inexact(call.arguments.as_bytes()).err());
                let arguments = parse_arguments(&call.arguments)?;
                // A signature can cover the order of the members, which the stored arguments do not keep.
                let as_written = Some(arguments.to_string()).filter(|json| is_signed && *json != canonical(&arguments));
                reply.calls.push(ToolUse { name: call.name.clone(), arguments, inexact });
                let native_json =
                    if call.native.is_empty() { String::new() } else { Value::from(call.native).to_string() };
                block::Kind::Call(BlockCall {
                    provider_call_id: call.id,
                    name: call.name,
                    native_json,
                    arguments_json: as_written.unwrap_or_default(),
                })
            }
        };
        reply.blocks.push(Block { kind: Some(kind) });
    }
    Ok(reply)
}

/// For a provider whose count of the input includes what the cache read and wrote.
pub(crate) fn split_input(all: u64, read: Option<u64>, written: Option<u64>) -> ReportedTokens {
    let cache_read = read.unwrap_or(0).min(all);
    let cache_write = written.unwrap_or(0).min(all - cache_read);
    ReportedTokens { input: Some(all - cache_read - cache_write), output: None, cache_read, cache_write }
}

pub(crate) fn check_call_count(calls: usize) -> Result<(), ModelFault> {
    let within = calls <= MAX_CALLS_PER_STEP;
    within
        .then_some(())
        .ok_or_else(|| fault::passing(format!("The reply has more than {MAX_CALLS_PER_STEP} tool calls.")))
}

fn parse_arguments(text: &str) -> Result<Value, ModelFault> {
    if matches!(text.trim(), "" | "null") {
        return Ok(Map::new().into());
    }
    praxa_json::parse_bounded(praxa_json::repair_surrogates(text).as_bytes())
        .map_err(|error| fault::passing(format!("A tool call's arguments are cut off or malformed: {error}")))
}
