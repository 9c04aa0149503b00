use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Dollars, HttpUrl, MaxTokensMember, QuirkChanges, Seconds};

/// Members that the budget or the transcript depend on.
const RESERVED_MEMBERS: [&str; 8] =
    ["model", "messages", "system", "stream", "tools", "n", "max_tokens", "max_completion_tokens"];

/// Their counterparts in the Responses format. Other formats have always let these through.
const RESERVED_IN_RESPONSES: [&str; 4] = ["input", "instructions", "max_output_tokens", "store"];

/// The wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProviderKind {
    Openai,
    OpenaiResponses,
    Anthropic,
}

/// A cloud with addresses and an envelope of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    Azure,
    Vertex,
    Bedrock,
    BedrockMantle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderAuth {
    Key,
    Google,
    Entra,
    Aws,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    pub kind: ProviderKind,
    pub host: Option<Host>,
    pub base_url: Option<HttpUrl>,
    pub region: Option<String>,
    /// Google's.
    pub project: Option<String>,
    /// By default a key, or the host's own credentials when no key is named.
    pub auth: Option<ProviderAuth>,
    pub api_key_env: Option<String>,
    pub api_key_header: Option<String>,
    pub entra_scope: Option<String>,
    #[serde(default)]
    pub quirks: QuirkChanges,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
    #[serde(default = "default_concurrent_calls")]
    pub concurrent_calls: NonZeroUsize,
    pub max_attempts: Option<NonZeroU32>,
    /// How long the provider may stay silent, before its answer or within it.
    #[serde(default = "default_idle_timeout")]
    pub idle_timeout_seconds: Seconds,
    pub max_tokens_member: Option<MaxTokensMember>,
    /// Sends an empty `reasoning_content` on assistant messages that had none, which DeepSeek requires.
    pub always_send_reasoning: Option<bool>,
    /// Whether the server can still call tools when it is given a response format. Most open servers cannot.
    pub response_format_with_tools: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub provider: String,
    pub name: String,
    /// The name under which the providers' table has it, if `name` is a deployment's or an alias.
    pub known_as: Option<String>,
    pub input_usd_per_mtok: Dollars,
    pub output_usd_per_mtok: Dollars,
    pub cache_read_usd_per_mtok: Option<Dollars>,
    pub cache_write_usd_per_mtok: Option<Dollars>,
    pub price_tiers: Option<Vec<PriceTier>>,
    #[serde(default)]
    pub quirks: QuirkChanges,
    #[serde(default = "default_max_output_tokens")]
    pub max_output_tokens: NonZeroU64,
    pub context_tokens: Option<NonZeroU64>,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
    /// Makes a run's first reply a tool call, for models too small to choose one.
    #[serde(default)]
    pub require_first_tool_call: bool,
}

/// The prices of a whole call whose input is longer than `above_input_tokens`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceTier {
    pub above_input_tokens: NonZeroU64,
    pub input_usd_per_mtok: Dollars,
    pub output_usd_per_mtok: Dollars,
    pub cache_read_usd_per_mtok: Option<Dollars>,
    pub cache_write_usd_per_mtok: Option<Dollars>,
}

fn default_concurrent_calls() -> NonZeroUsize {
    const { NonZeroUsize::new(512).unwrap() }
}

fn default_idle_timeout() -> Seconds {
    Seconds::whole(300)
}

fn default_max_output_tokens() -> NonZeroU64 {
    const { NonZeroU64::new(4096).unwrap() }
}

impl ProviderConfig {
    /// For each model in each step: as a rule, and while a lane's last model is busy. Eight take about a minute.
    pub fn attempts(&self) -> (u32, u32) {
        self.max_attempts.map_or((3, 8), |stated| (stated.get(), stated.get()))
    }

    pub fn auth(&self) -> ProviderAuth {
        self.auth.unwrap_or(match self.host.filter(|_| self.api_key_env.is_none()) {
            None => ProviderAuth::Key,
            Some(Host::Azure) => ProviderAuth::Entra,
            Some(Host::Vertex) => ProviderAuth::Google,
            Some(Host::Bedrock | Host::BedrockMantle) => ProviderAuth::Aws,
        })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let (auth, is_vertex) = (self.auth(), self.host == Some(Host::Vertex));
        let needs_region = auth == ProviderAuth::Aws || self.host.is_some_and(|host| host != Host::Azure);
        let is_word =
            |text: &String| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let complaint = if self.attempts().0 > 20 {
            "max_attempts may be 20 at most"
        } else if needs_region != self.region.is_some() {
            "region goes with Vertex, Bedrock and auth = \"aws\", and each of them needs it"
        } else if is_vertex != self.project.is_some() {
            "project goes with host = \"vertex\", which needs it"
        } else if !self.region.iter().chain(&self.project).all(is_word) {
            "region and project are ids, such as us-east-1 and my-project"
        } else if self.host == Some(Host::Azure) && self.base_url.is_none() {
            "host = \"azure\" needs your resource's base_url, such as https://NAME.openai.azure.com"
        } else if auth != ProviderAuth::Key && self.api_key_env.is_some() {
            "api_key_env goes with auth = \"key\""
        } else if auth != ProviderAuth::Entra && self.entra_scope.is_some() {
            "entra_scope goes with auth = \"entra\""
        } else {
            return self.check_extra_body(&self.extra_body);
        };
        Err(complaint.to_owned())
    }

    fn check_extra_body(&self, extra_body: &Map<String, Value>) -> Result<(), String> {
        let mut reserved = RESERVED_IN_RESPONSES.iter().filter(|_| self.kind == ProviderKind::OpenaiResponses);
        match reserved.find(|member| extra_body.contains_key(**member)) {
            Some(member) => Err(reserved_complaint("extra_body", member)),
            None => refuse_reserved("extra_body", extra_body.keys()),
        }
    }
}

impl ModelConfig {
    pub(crate) fn check(&self, providers: &BTreeMap<String, ProviderConfig>) -> Result<(), String> {
        let provider = providers.get(&self.provider).ok_or(format!("there is no [providers.{}]", self.provider))?;
        if !self.price_tiers.iter().flatten().is_sorted_by(|a, b| a.above_input_tokens < b.above_input_tokens) {
            return Err("price_tiers go from the lowest above_input_tokens to the highest".to_owned());
        }
        provider.check_extra_body(&self.extra_body)
    }
}

pub(crate) fn refuse_reserved<'a>(key: &str, mut members: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let is_limit = |member: &str| key != "extra_body" && RESERVED_IN_RESPONSES.contains(&member);
    let reserved = members.find(|member| RESERVED_MEMBERS.contains(&member.as_str()) || is_limit(member));
    reserved.map_or(Ok(()), |member| Err(reserved_complaint(key, member)))
}

fn reserved_complaint(key: &str, member: &str) -> String {
    format!("{key} may not set `{member}`, which each run sets for itself")
}
