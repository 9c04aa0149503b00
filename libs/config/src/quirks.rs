//! What a model refuses or needs. The providers' table gives these, and the configuration can change them.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensMember {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// Request members that are never sent, unless `extra_body` has them.
    pub omit: Vec<String>,
    /// Request members that replace the caller's whenever tools are sent.
    pub with_tools: Map<String, Value>,
    /// Members for a call in the transcript that this model did not sign.
    pub unsigned_call: Map<String, Value>,
    pub max_tools: NonZeroUsize,
    /// What the provider adds to a request that has tools.
    pub tool_prompt_tokens: u64,
    pub forced_tool_calls: bool,
    /// Whether a chat may end with the assistant's words, for the model to go on from.
    pub prefill: bool,
    pub pdfs: bool,
    /// Of one image, in Base64. 0 for a model that takes none.
    pub max_image_bytes: usize,
    /// Whether Chat Completions messages get Anthropic's cache marks.
    pub cache_marks: bool,
    pub max_tokens_member: MaxTokensMember,
    pub response_format_with_tools: bool,
    pub always_send_reasoning: bool,
}

impl Default for Quirks {
    fn default() -> Self {
        Self {
            omit: Vec::new(),
            with_tools: Map::new(),
            unsigned_call: Map::new(),
            max_tools: const { NonZeroUsize::new(128).unwrap() },
            tool_prompt_tokens: 0,
            forced_tool_calls: true,
            prefill: true,
            pdfs: true,
            max_image_bytes: usize::MAX,
            cache_marks: false,
            max_tokens_member: MaxTokensMember::MaxTokens,
            response_format_with_tools: false,
            always_send_reasoning: false,
        }
    }
}

/// Some of the members of [`Quirks`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct QuirkChanges(pub Map<String, Value>);

impl TryFrom<Map<String, Value>> for QuirkChanges {
    type Error = String;

    fn try_from(members: Map<String, Value>) -> Result<Self, String> {
        let quirks = Quirks::deserialize(&members).map_err(|error| error.to_string())?;
        crate::models::refuse_reserved("omit", quirks.omit.iter())?;
        crate::models::refuse_reserved("with_tools", quirks.with_tools.keys())?;
        Ok(Self(members))
    }
}
