//! The operator's configuration file. Every service reads the same one.

mod embedding;
mod issuers;
mod mcp_json;
mod models;
mod quirks;
mod settings;
mod tools;
mod value;

use std::{collections::BTreeMap, path::Path};

pub use embedding::Embedding;
pub use issuers::{JwtIssuer, one_or_many};
pub use models::{Host, ModelConfig, PriceTier, ProviderAuth, ProviderConfig, ProviderKind};
pub use quirks::{MaxTokensMember, QuirkChanges, Quirks};
use serde::Deserialize;
pub use settings::{Billing, Console, Cors, Egress, Limits, Mail, MailTls, Storage, Streaming, Telemetry, Webhooks};
pub use tools::{OauthClient, ToolAuth, ToolOverride, ToolServerConfig};
pub use value::{Dollars, HttpUrl, Seconds};

/// Looks up an environment variable. Empty counts as unset.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

pub fn process_variables(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub providers: BTreeMap<String, ProviderConfig>,
    pub models: BTreeMap<String, ModelConfig>,
    /// Models in fallback order.
    pub lanes: BTreeMap<String, Vec<String>>,
    pub embedding: Option<Embedding>,
    pub tools: BTreeMap<String, ToolServerConfig>,
    pub limits: Limits,
    pub billing: Billing,
    pub jwt: Vec<JwtIssuer>,
    pub console: Console,
    pub mail: Option<Mail>,
    pub cors: Cors,
    pub egress: Egress,
    pub webhooks: Webhooks,
    pub streaming: Streaming,
    pub storage: Storage,
    pub telemetry: Telemetry,
    /// Warnings that arose as other files and the variables were read.
    #[serde(skip)]
    pub remarks: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

const MAX_LANE_MODELS: usize = 16;

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut config = read(path, Self::parse)?;
        for cwd in config.tools.values_mut().filter_map(|server| server.cwd.as_mut()) {
            *cwd = path.with_file_name(&cwd);
        }
        Ok(config)
    }

    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        // The parser's own message quotes the line, which may hold a secret.
        let mut config: Self = toml::from_str(text).map_err(|error| {
            let line =
                error.span().map_or(1, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
            ConfigError(format!("line {line}: {}", error.message()))
        })?;
        if let [only] = config.models.keys().collect::<Vec<_>>()[..] {
            config.lanes.entry("default".to_owned()).or_insert_with(|| vec![only.clone()]);
        }
        config.check()?;
        Ok(config)
    }

    /// The models that a name stands for. A lane hides a model of the same name.
    pub fn lane(&self, name: &str) -> Option<Vec<(&str, &ModelConfig)>> {
        let model = |id: &str| self.models.get_key_value(id).map(|(id, model)| (id.as_str(), model));
        match self.lanes.get(name) {
            Some(ids) => ids.iter().map(|id| model(id)).collect(),
            None => model(name).map(|model| vec![model]),
        }
    }

    /// What is allowed, but seldom meant.
    pub fn warnings(&self) -> Vec<String> {
        let issuers = self.jwt.iter().enumerate();
        let open =
            issuers.flat_map(|(position, issuer)| issuer.warnings().map(move |text| format!("jwt.{position} {text}.")));
        let unpinned = self.mail.is_some() && self.console.url.is_none();
        let links = "mail is set and console.url is not, so a tenant decides where the links in your mail lead.";
        let servers = self
            .tools
            .iter()
            .flat_map(|(name, server)| server.warnings().map(move |text| format!("tools.{name} {text}.")));
        open.chain(unpinned.then(|| links.to_owned())).chain(servers).chain(self.remarks.clone()).collect()
    }

    fn check(&self) -> Result<(), ConfigError> {
        let within = |section: &str, name: &str, outcome: Result<(), String>| {
            outcome.map_err(|complaint| ConfigError(format!("{section}.{name}: {complaint}")))
        };
        for (name, provider) in &self.providers {
            within("providers", name, provider.check())?;
        }
        for (name, model) in &self.models {
            within("models", name, model.check(&self.providers))?;
        }
        for (name, server) in &self.tools {
            within("tools", name, server.check(name))?;
        }
        for (name, lane) in &self.lanes {
            let outcome = match lane.iter().find(|id| !self.models.contains_key(*id)) {
                Some(id) => Err(format!("there is no [models.{id}]")),
                None if lane.is_empty() || lane.len() > MAX_LANE_MODELS => {
                    Err(format!("list 1 to {MAX_LANE_MODELS} models"))
                }
                None => Ok(()),
            };
            within("lanes", name, outcome)?;
        }
        if !self.models.is_empty() && self.lane("default").is_none() {
            return within(
                "lanes",
                "default",
                Err("with several models, list those that a run uses by default".to_owned()),
            );
        }
        for (position, issuer) in self.jwt.iter().enumerate() {
            within("jwt", &position.to_string(), issuer.check())?;
        }
        let embedding = self.embedding.iter().try_for_each(|embedding| embedding.check(&self.providers));
        embedding.map_err(|complaint| ConfigError(format!("embedding: {complaint}")))?;
        self.mail.iter().try_for_each(Mail::check).map_err(|complaint| ConfigError(format!("mail: {complaint}")))?;
        self.cors.check().map_err(|complaint| ConfigError(format!("cors.origins: {complaint}")))
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, ConfigError>) -> Result<T, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError(error.to_string()));
    text.and_then(|text| parse(&text)).map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

/// Resolves a map from header names to the variables that hold their values.
pub fn headers_from_env(
    literal: &BTreeMap<String, String>,
    from_env: &BTreeMap<String, String>,
    variables: Variables<'_>,
) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut headers = literal.clone();
    for (header, variable) in from_env {
        headers.insert(header.clone(), required_variable(variable, variables)?);
    }
    Ok(headers)
}

pub fn required_variable(name: &str, variables: Variables<'_>) -> Result<String, ConfigError> {
    let is_name = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    variables(name).ok_or_else(|| {
        // A key pasted where its variable's name belongs must not be printed.
        ConfigError(if is_name {
            format!("the variable {name} is not set")
        } else {
            "an *_env setting takes the name of a variable, not its value".to_owned()
        })
    })
}
