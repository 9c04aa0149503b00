use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{Dollars, HttpUrl, Seconds};

/// An MCP server: a `url` or a `command`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolServerConfig {
    pub url: Option<HttpUrl>,
    pub headers: BTreeMap<String, String>,
    pub headers_env: BTreeMap<String, String>,
    /// Whose OAuth token a call carries.
    pub auth: Option<ToolAuth>,
    pub oauth: OauthClient,
    /// Absent means all.
    pub tenants: Option<Vec<String>>,
    pub command: Vec<String>,
    /// Relative to the configuration file.
    pub cwd: Option<PathBuf>,
    /// Variables to set for the command, with their values.
    pub env: BTreeMap<String, String>,
    /// Our own variables that the command also gets.
    pub pass_env: Vec<String>,
    pub trust_annotations: bool,
    /// Whether models get tools for the server's resources and prompts, if it has any.
    pub resources_and_prompts: bool,
    /// Whether models get the server's own instructions.
    pub instructions: bool,
    /// The longest silence of a call.
    pub timeout_seconds: Seconds,
    /// The longest that a call which reports progress may take. By default ten of its timeouts.
    pub max_timeout_seconds: Option<Seconds>,
    pub task_timeout_seconds: Seconds,
    pub startup_timeout_seconds: Seconds,
    /// A longer result is cut to this.
    pub max_result_bytes: usize,
    /// By the tools' own names. Absent means all.
    pub only_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
    /// By the tool's own name.
    pub overrides: BTreeMap<String, ToolOverride>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolAuth {
    Tenant,
    User,
}

/// For an authorization server that wants a client to be registered beforehand.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OauthClient {
    pub client_id: Option<String>,
    pub client_secret_env: Option<String>,
    /// By default those that the server asks for.
    pub scopes: Vec<String>,
    /// The only authorization server that may be used.
    pub issuer: Option<String>,
}

/// What the operator knows of one tool. It overrides what the server says.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolOverride {
    pub labels: Vec<String>,
    pub read_only: Option<bool>,
    pub idempotent: Option<bool>,
    pub timeout_seconds: Option<Seconds>,
    pub price_usd: Option<Dollars>,
}

impl Default for ToolServerConfig {
    fn default() -> Self {
        Self {
            url: None,
            headers: BTreeMap::new(),
            headers_env: BTreeMap::new(),
            auth: None,
            oauth: OauthClient::default(),
            tenants: None,
            command: Vec::new(),
            cwd: None,
            env: BTreeMap::new(),
            // Launchers such as npx and uvx cannot find their interpreter or cache without these.
            pass_env: vec!["PATH".to_owned(), "HOME".to_owned()],
            trust_annotations: false,
            resources_and_prompts: true,
            instructions: true,
            timeout_seconds: Seconds::whole(60),
            max_timeout_seconds: None,
            task_timeout_seconds: Seconds::whole(3600),
            startup_timeout_seconds: Seconds::whole(30),
            max_result_bytes: 64 * 1024,
            only_tools: None,
            disabled_tools: Vec::new(),
            overrides: BTreeMap::new(),
        }
    }
}

impl ToolServerConfig {
    pub fn check_name(name: &str) -> Result<(), String> {
        if !(1..=64).contains(&name.len()) || !name.chars().all(Self::is_name_character) {
            Err("a server's name is 1 to 64 letters, digits, _ and -".to_owned())
        } else if name == "praxa" {
            Err("this name is kept for the built-in tools".to_owned())
        } else {
            Ok(())
        }
    }

    pub fn offers(&self, tool: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|name| name == tool || name == "*");
        self.only_tools.as_ref().is_none_or(has) && !has(&self.disabled_tools)
    }

    pub fn serves(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.iter().any(|id| id == tenant))
    }

    /// How long a call with this timeout may take, with all its extensions.
    pub fn max_timeout(&self, timeout: Duration) -> Duration {
        self.max_timeout_seconds.map_or(timeout * 10, |most| most.0.max(timeout))
    }

    /// The same for the slowest of its tools.
    pub fn longest_call(&self) -> Duration {
        let timeouts = self.overrides.values().filter_map(|tool| tool.timeout_seconds);
        self.max_timeout(timeouts.fold(self.timeout_seconds.0, |longest, timeout| longest.max(timeout.0)))
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let is_unpinned = self.oauth.client_secret_env.is_some() && self.oauth.issuer.is_none();
        let unpinned =
            is_unpinned.then_some("has no oauth.issuer, so its secret goes to whichever issuer the server names");
        unpinned
            .into_iter()
            .chain(self.tenants.as_ref().filter(|ids| ids.is_empty()).map(|_| "lists no tenants, so nobody has it"))
    }

    pub(crate) fn is_name_character(character: char) -> bool {
        character.is_ascii_alphanumeric() || "_-".contains(character)
    }

    pub fn check(&self, name: &str) -> Result<(), String> {
        Self::check_name(name)?;
        let is_tenant = |id: &String| {
            id.strip_prefix("ten_")
                .is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
        };
        let mut headers = self.headers.keys().chain(self.headers_env.keys());
        let complaint = if self.url.is_some() != self.command.is_empty() {
            "give either url or command"
        } else if self.url.is_some() && (!self.env.is_empty() || self.cwd.is_some()) {
            "env and cwd go with command; a url takes headers_env"
        } else if self.url.is_none() && !(self.headers.is_empty() && self.headers_env.is_empty()) {
            "headers go with url; a command takes env"
        } else if self.auth.is_some() && self.url.is_none() {
            "auth goes with url"
        } else if self.auth.is_some() && headers.any(|name| name.eq_ignore_ascii_case("authorization")) {
            "auth sets the Authorization header, so leave that out"
        } else if self.auth.is_none() && self.oauth != OauthClient::default() {
            "oauth goes with auth, which is \"tenant\" or \"user\""
        } else if self.oauth.client_secret_env.is_some() && self.oauth.client_id.is_none() {
            "a client's secret goes with its id"
        } else if !self.tenants.iter().flatten().all(is_tenant) {
            "tenants lists ids, which are ten_ and 32 hex digits"
        } else if self.max_timeout_seconds.is_some_and(|most| most.0 < self.timeout_seconds.0) {
            "max_timeout_seconds is below timeout_seconds"
        } else if !(1024..=4 << 20).contains(&self.max_result_bytes) {
            "max_result_bytes must be from 1024 to 4194304"
        } else {
            return Ok(());
        };
        Err(complaint.to_owned())
    }
}
