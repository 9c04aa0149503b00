use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use futures::StreamExt;
use praxa_client::Method;
use praxa_contract::webhook::{
    ReplayRange, Replayed, SecretRotation, WebhookChange, WebhookDelivery, WebhookEndpoint, WebhookFormat,
    WebhookPayload, WebhookRegistration,
};
use praxa_contract::{Subject, wire_name};
use praxa_webhook_dispatcher::{new_secret, signed};

use super::catalog::Verb;
use crate::words::term;
use crate::{
    connection::Connection,
    output::{self, time},
};

#[derive(Args)]
pub struct Narrowing {
    /// For messages: only those about calls that one of these rules held
    #[arg(long, value_delimiter = ',', num_args = 0..=1, alias = "rule", value_name = "NAMES", value_parser = name)]
    rules: Option<Vec<Subject>>,
    /// For messages: only those about calls whose rule names one of these, such as group:leads
    #[arg(long, value_delimiter = ',', num_args = 0..=1, alias = "approver", value_name = "NAMES", value_parser = name)]
    approvers: Option<Vec<Subject>>,
}

fn name(text: &str) -> anyhow::Result<Subject> {
    Ok(Subject(text.trim().to_owned()))
}

#[derive(Subcommand)]
pub enum Command {
    /// List endpoints (the default)
    List,
    /// Register an endpoint, and print its secret this once
    #[command(alias = "add")]
    Create {
        /// An HTTPS URL, or mailto:ADDRESS
        url: String,
        /// Send people a message for each approval, question and unknown outcome, in place of events
        #[arg(long, value_parser = ["slack", "teams", "json"])]
        format: Option<String>,
        #[command(flatten)]
        narrowing: Narrowing,
        /// Such as approval.required,response.final [default: every type]
        #[arg(long, value_delimiter = ',')]
        events: Option<Vec<String>>,
        #[arg(long)]
        description: Option<String>,
    },
    /// Change an endpoint's URL, event types or description
    Change {
        id: String,
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        narrowing: Narrowing,
        #[arg(long, value_delimiter = ',', num_args = 0..)]
        events: Option<Vec<String>>,
        #[arg(long)]
        description: Option<String>,
    },
    /// Stop sending to an endpoint; its events become dead letters
    Disable { id: String },
    /// Send to an endpoint again
    Enable { id: String },
    /// Delete an endpoint and its deliveries
    Delete { id: String },
    /// Make a new secret; the old one also signs for a grace period
    Rotate {
        id: String,
        /// [default: a day]
        #[arg(long, value_name = "SECONDS")]
        grace: Option<u32>,
    },
    /// List deliveries, newest first; --json has every attempt
    Deliveries {
        #[arg(long, value_name = "ID")]
        webhook: Option<String>,
        /// pending, succeeded or dead
        #[arg(long)]
        status: Option<String>,
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Send again one delivery (msg_…), or an endpoint's dead letters (wh_…)
    Replay {
        id: String,
        /// A date or an RFC 3339 time
        #[arg(long)]
        from: Option<String>,
        #[arg(long)]
        to: Option<String>,
    },
    /// Print the tenant's events as they happen, or forward them, signed, to a local receiver
    Listen {
        /// A port on this machine, or a URL
        #[arg(long, value_name = "PORT|URL", alias = "forward-to")]
        forward: Option<String>,
        /// What to sign with [default: a new secret, which is printed]
        #[arg(long, env = "PRAXA_WEBHOOK_SECRET", hide_env_values = true)]
        secret: Option<String>,
    },
}

pub async fn run(connection: &Connection, verb: Verb<Command>) -> anyhow::Result<()> {
    let client = &connection.client;
    let change = async |id: &str, change: WebhookChange| {
        client.json(client.request(Method::PATCH, &["v1", "webhooks", id]).json(&change)).await
    };
    let endpoint: WebhookEndpoint = match verb.command.unwrap_or(Command::List) {
        Command::Create { url, format, narrowing: Narrowing { rules, approvers }, events, description } => {
            let format = serde_json::from_value(format.into())?;
            let request = WebhookRegistration { event_types: None, url, events, description, format, rules, approvers };
            client.post(&["v1", "webhooks"], &request).await?
        }
        Command::Change { id, url, narrowing: Narrowing { rules, approvers }, events, description } => {
            change(&id, WebhookChange { url, events, description, rules, approvers, ..WebhookChange::default() })
                .await?
        }
        Command::Disable { id } => {
            change(&id, WebhookChange { enabled: Some(false), ..WebhookChange::default() }).await?
        }
        Command::Enable { id } => {
            change(&id, WebhookChange { enabled: Some(true), ..WebhookChange::default() }).await?
        }
        Command::Rotate { id, grace } => {
            if client.get::<WebhookEndpoint>(&["v1", "webhooks", &id]).await?.old_secret_until.is_some() {
                output::note("The secret from before the last rotation was still signing, and stops now.");
            }
            client.post(&["v1", "webhooks", &id, "rotate-secret"], &SecretRotation { grace_seconds: grace }).await?
        }
        Command::Delete { id } => return connection.delete(&["v1", "webhooks", &id]).await,
        Command::List => {
            let page = client.list(&["v1", "webhooks"], &(), usize::MAX).await?;
            return connection.show_page(&page, ["ID", "URL", "EVENTS", "STATE"], endpoint_row);
        }
        Command::Deliveries { webhook, status, limit } => {
            let page = client
                .list(&["v1", "webhook-deliveries"], &[("webhook_id", webhook), ("status", status)], limit)
                .await?;
            return connection.show_page(&page, ["ID", "CREATED", "TYPE", "STATUS", "ATTEMPTS", "LAST"], delivery_row);
        }
        Command::Replay { id, from, to } => {
            let collection = if id.starts_with("msg_") { "webhook-deliveries" } else { "webhooks" };
            let replayed: Replayed = client.post(&["v1", collection, &id, "replay"], &ReplayRange { from, to }).await?;
            return connection
                .show(&replayed, |replayed| output::print(format_args!("{} pending again.", replayed.replayed)));
        }
        Command::Listen { forward, secret } => return listen(connection, forward, secret).await,
    };
    connection.show(&endpoint, |endpoint| {
        output::print(endpoint_row(endpoint).join("  "))?;
        endpoint
            .secret
            .iter()
            .try_for_each(|secret| output::print(format_args!("Secret, shown only this once: {secret}")))
    })
}

fn endpoint_row(endpoint: &WebhookEndpoint) -> [String; 4] {
    let chosen = [&endpoint.events[..], &endpoint.rules, &endpoint.approvers].concat();
    let mut events = if chosen.is_empty() { "all".to_owned() } else { chosen.join(",") };
    if endpoint.format != WebhookFormat::Json {
        events = format!("{}:{events}", wire_name(endpoint.format));
    }
    let state = [
        Some(endpoint.disabled_reason.clone().unwrap_or("enabled".to_owned())),
        endpoint.paused_until.map(|until| format!("paused until {}", time(until))),
        endpoint.failing_since.map(|since| format!("failing since {}", time(since))),
        endpoint.dead_letters.filter(|count| *count > 0).map(|count| format!("{count} dead")),
    ];
    [endpoint.id.clone(), endpoint.url.clone(), events, Vec::from_iter(state.into_iter().flatten()).join(", ")]
}

fn delivery_row(delivery: &WebhookDelivery) -> [String; 6] {
    let WebhookDelivery { id, kind, attempts, .. } = delivery;
    let last = attempts.last().map(|attempt| {
        attempt.status.map_or(attempt.response.clone(), |status| {
            format!("{} {status}", if delivery.kind == "notice" { "status" } else { "HTTP" })
        })
    });
    [
        id.clone(),
        time(delivery.created_at),
        kind.clone(),
        term(delivery.status),
        attempts.len().to_string(),
        last.unwrap_or_default(),
    ]
}

async fn listen(connection: &Connection, forward: Option<String>, secret: Option<String>) -> anyhow::Result<()> {
    let target = forward.map(|target| match target.parse::<u16>() {
        Ok(port) => format!("http://127.0.0.1:{port}/"),
        Err(_) if target.contains("://") => target,
        Err(_) => format!("http://{target}"),
    });
    let target =
        target.map(|target| reqwest::Url::parse(&target)).transpose().context("--forward takes a port or a URL")?;
    let response = connection.client.send(connection.client.request(Method::GET, &["v1", "events"])).await?;
    let secret = secret.unwrap_or_else(|| {
        let secret = new_secret();
        target.iter().for_each(|_| output::note(format_args!("Signing with {secret}")));
        secret
    });
    output::note("Listening. Nothing is retried, and Ctrl-C stops it.");

    let (receiver, secrets) =
        (reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(15)).build()?, [secret.into()]);
    let mut frames = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(response.bytes_stream()));
    while let Some(Ok(frame)) = frames.next().await {
        let Some(json) = frame.data else { continue };
        let Some(target) = &target else {
            output::print(json)?;
            continue;
        };
        let payload: WebhookPayload = serde_json::from_str(&json)?;
        let id = format!("msg_{}_{}", payload.run_id.simple(), payload.data["sequence"]);
        let outcome = match signed(receiver.post(target.clone()), &id, json, &secrets)?.send().await {
            Ok(answer) => answer.status().to_string(),
            Err(error) => anyhow::Error::from(error).root_cause().to_string(),
        };
        output::print(format_args!("{} {} {outcome}", payload.run_id, payload.kind))?;
    }
    bail!("the gateway closed the stream")
}
