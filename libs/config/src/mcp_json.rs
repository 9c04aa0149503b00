//! The `mcpServers` JSON that other MCP clients read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{Config, ConfigError, HttpUrl, ToolServerConfig, Variables, required_variable};

#[derive(Deserialize)]
struct McpFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, McpServer>,
}

/// Other clients add members of their own, so unknown ones are let be.
#[derive(Default, Deserialize)]
#[serde(default)]
struct McpServer {
    #[serde(rename = "type")]
    transport: String,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
    #[serde(alias = "trustAnnotations")]
    trust_annotations: bool,
}

impl Config {
    pub fn load_mcp_servers(&mut self, path: &Path, variables: Variables<'_>) -> Result<(), ConfigError> {
        crate::read(path, |text| self.add_mcp_servers(text, variables))
    }

    pub fn add_mcp_servers(&mut self, json: &str, variables: Variables<'_>) -> Result<(), ConfigError> {
        let file: McpFile = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| ConfigError(error.to_string()))?;
        for (given_name, server) in file.servers.into_iter().filter(|(_, server)| !server.disabled) {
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
        let words = self.command.map(|program| [program].into_iter().chain(self.args)).into_iter().flatten();
        Ok(ToolServerConfig {
            url: url.transpose()?,
            headers: expand_values(self.headers)?,
            command: words.map(|word| expand(&word, variables)).collect::<Result<_, _>>()?,
            cwd: self.cwd,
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
        expanded.push_str(before);
        expanded.push_str(&match reference.split_once(":-") {
            Some((name, default)) => variables(name).unwrap_or_else(|| default.to_owned()),
            None => required_variable(reference, variables)?,
        });
        text = after;
    }
    Ok(expanded + text)
}
