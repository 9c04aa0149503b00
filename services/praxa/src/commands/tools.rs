//! Tools, the tenant's own servers, and connections to those that need OAuth.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use praxa_client::{Client, Method};
use praxa_config::{process_variables, required_variable};
use praxa_contract::{
    catalog::{Tool, ToolList, ToolServer},
    connection::{self, ConnectionStatus},
    wire_name,
};
use praxa_json::text::clip;
use reqwest::Url;
use serde_json::{Value, json};

use super::{catalog::Verb, prompts::read_lines};
use crate::{
    connection::Connection,
    output::{self, Table, time},
    words::term,
};

#[derive(Subcommand)]
pub enum Tools {
    /// List every tool with its default tier (the default)
    List,
    /// List the tenant's own MCP servers
    Servers,
    /// Add or replace one of the tenant's own MCP servers
    Put(Box<Settings>),
    /// Remove one of the tenant's own MCP servers
    Delete { name: String },
    /// Connect a server that needs OAuth, through your browser
    Connect { name: String },
    /// List connections
    Connections {
        /// Only this person's
        #[arg(long)]
        subject: Option<String>,
    },
    /// Revoke a connection
    Disconnect { id: String },
}

#[derive(Args)]
pub struct Settings {
    name: String,
    url: String,
    /// A header, and the variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE")]
    header_env: Vec<String>,
    /// Believe its readOnlyHint and idempotentHint
    #[arg(long)]
    trust_annotations: bool,
    /// Whose OAuth token its calls carry
    #[arg(long, value_parser = ["tenant", "user"])]
    auth: Option<String>,
    /// An OAuth client that you have registered
    #[arg(long, requires = "auth")]
    client_id: Option<String>,
    /// The variable that holds that client's secret
    #[arg(long, requires = "client_id", value_name = "VARIABLE")]
    client_secret_env: Option<String>,
    /// The OAuth scopes to ask for, with commas [default: those that the server names]
    #[arg(long, requires = "auth", value_delimiter = ',')]
    scopes: Vec<String>,
    /// The only authorization server that may be used
    #[arg(long, requires = "auth", value_name = "URL")]
    issuer: Option<String>,
    /// The longest silence of a call [default: 60]
    #[arg(long)]
    timeout_seconds: Option<u32>,
    /// A longer result is cut to this [default: 65536]
    #[arg(long)]
    max_result_bytes: Option<u32>,
}

pub async fn run(connection: &Connection, verb: Verb<Tools>) -> anyhow::Result<()> {
    let client = &connection.client;
    match verb.command.unwrap_or(Tools::List) {
        Tools::List => connection.show(&client.get(&["v1", "tools"]).await?, |list: &ToolList| {
            let row = |tool: &Tool| {
                [
                    tool.name.clone(),
                    term(tool.default_tier),
                    clip(tool.description.lines().next().unwrap_or_default(), 80),
                ]
            };
            list.warnings.iter().for_each(output::note);
            Table::new(["TOOL", "DEFAULT", "DESCRIPTION"], list.data.iter().map(row)).print()
        }),
        Tools::Servers => connection.show_page(
            &client.get(&["v1", "tool-servers"]).await?,
            ["NAME", "URL", "HEADERS", "AUTH"],
            |server: &ToolServer| {
                let auth = server.auth.map(wire_name).unwrap_or_default();
                [server.name.clone(), server.url.clone(), server.header_names.join(","), auth]
            },
        ),
        Tools::Put(settings) => {
            let request = client.request(Method::PUT, &["v1", "tool-servers", &settings.name]);
            connection.show(
                &client.json(request.json(&settings.body()?)).await?,
                |ToolServer { name, auth, .. }| {
                    let once = if auth.is_some() {
                        format!(", with the connection that its URL has. To make one: praxa tools connect {name}")
                    } else {
                        ".".to_owned()
                    };
                    output::print(format_args!("New runs are offered the tools of {name}{once}"))
                },
            )
        }
        Tools::Delete { name } => connection.delete(&["v1", "tool-servers", &name]).await,
        Tools::Connect { name } => {
            connection.show(&connect(client, &name).await?, |_| output::print(format_args!("{name} is connected.")))
        }
        Tools::Connections { subject } => connection.show_page(
            &client.list(&["v1", "connections"], &[("subject", subject)], usize::MAX).await?,
            ["ID", "SERVER", "FOR", "SIGNED_IN_BY", "STATUS", "CREATED"],
            |made: &connection::Connection| {
                let owner = if made.auth == connection::ServerAuth::User { &made.subject } else { "the tenant" };
                [
                    made.id.clone(),
                    made.server.clone(),
                    owner.to_owned(),
                    made.issuer.clone().unwrap_or("an API key".to_owned()),
                    term(made.status),
                    time(made.created_at),
                ]
            },
        ),
        Tools::Disconnect { id } => connection.delete(&["v1", "connections", &id]).await,
    }
}

impl Settings {
    fn body(&self) -> anyhow::Result<praxa_contract::catalog::ToolServerRequest> {
        let mut headers = BTreeMap::new();
        for pair in &self.header_env {
            let (header, variable) = pair.split_once('=').context("--header-env takes HEADER=VARIABLE")?;
            headers.insert(header.to_owned(), required_variable(variable, &process_variables)?);
        }
        let secret =
            self.client_secret_env.as_ref().map(|name| required_variable(name, &process_variables)).transpose()?;
        let oauth =
            json!({"clientId": self.client_id, "clientSecret": secret, "scopes": self.scopes, "issuer": self.issuer});
        Ok(serde_json::from_value(json!({
            "url": self.url,
            "headers": headers,
            "trustAnnotations": self.trust_annotations,
            "oauth": self.auth.is_some().then_some(oauth),
            "auth": self.auth,
            "timeoutSeconds": self.timeout_seconds,
            "maxResultBytes": self.max_result_bytes,
        }))?)
    }
}

/// The console finishes it, if the person is signed in there. Otherwise the address that the browser came to does.
async fn connect(client: &Client, name: &str) -> anyhow::Result<connection::Connection> {
    let begun: connection::Connection = client.post(&["v1", "connections"], &json!({"server": name})).await?;
    output::note(format_args!(
        "Open this address, and allow access:\n\n{}\n",
        begun.authorization_url.unwrap_or_default()
    ));
    output::note("If the console then asks you to sign in, you can paste its address here instead. Waiting…");
    let mut pasted = read_lines();
    loop {
        tokio::select! {
            Some(line) = pasted.recv() => match returned(&line)? {
                Some(members) => return Ok(client.post(&["v1", "connections", "finish"], &members).await?),
                None => output::note("That address has no code. Paste the one that the browser came to last."),
            },
            () = tokio::time::sleep(Duration::from_secs(1)) => {
                match client.get::<connection::Connection>(&["v1", "connections", &begun.id]).await {
                    Ok(made) if made.status != ConnectionStatus::Pending => return Ok(made),
                    Err(error) if !error.is_passing() => return Err(error).context("it has lapsed, or was begun again"),
                    _ => {}
                }
            }
        }
    }
}

/// The members are in the query of the redirect URI, and in the fragment of the console's address.
fn returned(address: &str) -> anyhow::Result<Option<Value>> {
    let query = address.trim().rsplit_once('?').unwrap_or_default().1;
    let members = BTreeMap::from_iter(Url::parse(&format!("http://localhost/?{query}"))?.query_pairs().into_owned());
    if let Some(error) = members.get("error_description").or(members.get("error")) {
        bail!("the authorization server refused: {error}");
    }
    let wanted = members.iter().filter(|(name, _)| ["code", "state", "iss"].contains(&name.as_str()));
    Ok(members.contains_key("code").then(|| wanted.map(|(name, value)| (name, value.as_str())).collect()))
}
