//! The `mcpServers` JSON that other MCP clients read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};

use crate::{Config, ConfigError, HttpUrl, ToolServerConfig, Variables, required_variable};

#[derive(Deserialize)]
struct McpFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, McpServer>,
    #[serde(default, rename = "disabledServers", alias = "disabledMcpServers")]
    disabled: Vec<String>,
    #[serde(flatten)]
    unread: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct McpServer {
    #[serde(rename = "type")]
    transport: String,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    /// Ours is a word. Some editors have an object here.
    auth: serde_json::Value,
    disabled: bool,
    enabled: Option<bool>,
    #[serde(rename = "includeTools", alias = "enabledTools", alias = "tools")]
    only_tools: Option<Vec<String>>,
    #[serde(rename = "excludeTools", alias = "disabledTools")]
    disabled_tools: Vec<String>,
    #[serde(alias = "trustAnnotations")]
    trust_annotations: bool,
    /// Other clients add members of their own.
    #[serde(flatten)]
    unread: BTreeMap<String, IgnoredAny>,
}

impl Config {
    pub fn load_mcp_servers(&mut self, path: &Path, variables: Variables<'_>) -> Result<(), ConfigError> {
        // An editor keeps the file in the project's root, or in a hidden folder there.
        let mut project = std::path::absolute(path).map_err(|error| ConfigError(error.to_string()))?;
        project.pop();
        if project.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            project.pop();
        }
        let editors = |name: &str| match name {
            "workspaceFolder" => Some(project.display().to_string()),
            "workspaceFolderBasename" => Some(project.file_name()?.display().to_string()),
            "userHome" => variables("HOME"),
            "pathSeparator" | "/" => Some("/".to_owned()),
            _ => variables(name),
        };
        crate::read(path, |text| self.add_mcp_servers(text, &editors))
    }

    pub fn add_mcp_servers(&mut self, json: &str, variables: Variables<'_>) -> Result<(), ConfigError> {
        let McpFile { servers, disabled, unread } =
            jsonc_parser::parse_to_serde_value(json.trim_start_matches('\u{feff}'), &Default::default())
                .map_err(|error| ConfigError(error.to_string()))?;
        let unread = unread.into_keys().filter(|member| member != "$schema");
        self.remarks.extend(unread.map(|member| format!("The MCP file's member {member:?} is not read.")));
        for (given_name, server) in servers {
            if server.disabled || server.enabled == Some(false) || disabled.contains(&given_name) {
                continue;
            }
            let unread = server.unread.keys().map(String::as_str).chain(server.auth.is_object().then_some("auth"));
            self.remarks.extend(
                unread.map(|member| format!("The member {member:?} of the MCP server {given_name:?} is not read.")),
            );
            let refuse = |complaint: String| ConfigError(format!("server {given_name:?}: {complaint}"));
            let name = given_name.replace(|character| !ToolServerConfig::is_name_character(character), "_");
            let server = server.into_config(variables).map_err(|error| refuse(error.0))?;
            server.check(&name).map_err(refuse)?;
            if self.tools.insert(name.clone(), server).is_some() {
                return Err(refuse(format!("another server is also named {name}")));
            }
        }
        Ok(())
    }
}

impl McpServer {
    fn into_config(self, variables: Variables<'_>) -> Result<ToolServerConfig, ConfigError> {
        if self.transport == "sse" {
            return Err(ConfigError("the old HTTP+SSE transport is not supported; use Streamable HTTP".to_owned()));
        }
        let expand_values = |map: BTreeMap<String, String>| -> Result<_, ConfigError> {
            map.into_iter().map(|(name, value)| Ok((name, expand(&value, variables)?))).collect()
        };
        let url = self
            .url
            .map(|url| HttpUrl::try_from(expand(&url, variables)?).map_err(|fault| ConfigError(fault.to_owned())));
        let auth = if self.auth.is_object() { Ok(None) } else { Deserialize::deserialize(&self.auth) };
        let words = self.command.map(|program| [program].into_iter().chain(self.args)).into_iter().flatten();
        Ok(ToolServerConfig {
            url: url.transpose()?,
            auth: auth.map_err(|error| ConfigError(format!("auth: {error}")))?,
            headers: expand_values(self.headers)?,
            command: words.map(|word| expand(&word, variables)).collect::<Result<_, _>>()?,
            cwd: self.cwd.map(|cwd| expand(&cwd, variables).map(PathBuf::from)).transpose()?,
            only_tools: self.only_tools,
            disabled_tools: self.disabled_tools,
            env: expand_values(self.env)?,
            trust_annotations: self.trust_annotations,
            ..ToolServerConfig::default()
        })
    }
}

/// Fills in `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
fn expand(mut text: &str, variables: Variables<'_>) -> Result<String, ConfigError> {
    let mut expanded = String::new();
    while let Some((before, (reference, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let reference = reference.strip_prefix("env:").unwrap_or(reference);
        if reference.starts_with("input:") {
            return Err(ConfigError(format!(
                "${{{reference}}} is asked of a person by an editor. Name a variable instead"
            )));
        }
        expanded.push_str(before);
        expanded.push_str(&match reference.split_once(":-") {
            Some((name, default)) => variables(name).unwrap_or_else(|| default.to_owned()),
            None => required_variable(reference, variables)?,
        });
        text = after;
    }
    Ok(expanded + text)
}
