use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Dollars, HttpUrl, Seconds};

/// Members that the budget or the transcript depend on.
const RESERVED_MEMBERS: [&str; 8] =
    ["model", "messages", "system", "stream", "tools", "n", "max_tokens", "max_completion_tokens"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Openai,
    Anthropic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensMember {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    pub kind: ProviderKind,
    pub base_url: Option<HttpUrl>,
    pub api_key_env: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
    #[serde(default = "default_concurrent_calls")]
    pub concurrent_calls: NonZeroUsize,
    #[serde(default = "default_max_attempts")]
    pub max_attempts: NonZeroU32,
    /// How long the provider may stay silent, before its answer or within it.
    #[serde(default = "default_idle_timeout")]
    pub idle_timeout_seconds: Seconds,
    pub max_tokens_member: Option<MaxTokensMember>,
    /// Sends an empty `reasoning_content` on assistant messages that had none, which DeepSeek requires.
    #[serde(default)]
    pub always_send_reasoning: bool,
    /// Whether the server can still call tools when it is given a response format. Most open servers cannot.
    pub response_format_with_tools: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub provider: String,
    pub name: String,
    pub input_usd_per_mtok: Dollars,
    pub output_usd_per_mtok: Dollars,
    pub cache_read_usd_per_mtok: Option<Dollars>,
    pub cache_write_usd_per_mtok: Option<Dollars>,
    #[serde(default = "default_max_output_tokens")]
    pub max_output_tokens: NonZeroU64,
    pub context_tokens: Option<NonZeroU64>,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
    /// Makes a run's first reply a tool call, for models too small to choose one.
    #[serde(default)]
    pub require_first_tool_call: bool,
}

fn default_concurrent_calls() -> NonZeroUsize {
    const { NonZeroUsize::new(512).unwrap() }
}

fn default_max_attempts() -> NonZeroU32 {
    const { NonZeroU32::new(3).unwrap() }
}

fn default_idle_timeout() -> Seconds {
    Seconds::whole(300)
}

fn default_max_output_tokens() -> NonZeroU64 {
    const { NonZeroU64::new(4096).unwrap() }
}

impl ProviderConfig {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.max_attempts.get() > 20 {
            return Err("max_attempts may be 20 at most".to_owned());
        }
        check_extra_body(&self.extra_body)
    }
}

impl ModelConfig {
    pub(crate) fn check(&self, providers: &BTreeMap<String, ProviderConfig>) -> Result<(), String> {
        if !providers.contains_key(&self.provider) {
            return Err(format!("there is no [providers.{}]", self.provider));
        }
        check_extra_body(&self.extra_body)
    }
}

fn check_extra_body(extra_body: &Map<String, Value>) -> Result<(), String> {
    match RESERVED_MEMBERS.iter().find(|member| extra_body.contains_key(**member)) {
        Some(member) => Err(format!("extra_body may not set `{member}`, which each run sets for itself")),
        None => Ok(()),
    }
}
