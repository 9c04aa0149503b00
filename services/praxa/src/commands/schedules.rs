//! Tasks and batches that start at set times.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use praxa_client::Method;
use praxa_contract::{
    Identifier,
    schedule::{Firing, FiringStatus, Schedule},
    wire_name,
};
use serde_json::json;

use super::{catalog::Verb, read_document, set_members};
use crate::{
    connection::Connection,
    output::{self, Table, time},
};

#[derive(Subcommand)]
pub enum Schedules {
    /// List schedules (the default)
    List,
    /// Show one's next times and its firings
    Show { id: String },
    /// Make or replace one, from a file, from options, or from both
    Put(Box<Definition>),
    /// Fire one now; exits 1 if that is skipped
    Trigger {
        id: String,
        /// The same key returns the first firing
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// Stop one from firing
    Pause { id: String },
    /// Let one fire again, from its next time on
    Resume { id: String },
    /// Delete one; what it has started goes on
    Delete { id: String },
}

#[derive(Args)]
pub struct Definition {
    id: String,
    /// The body of `PUT /v1/schedules/{id}`, in YAML or JSON
    #[arg(required_unless_present = "task")]
    file: Option<PathBuf>,
    /// Minute, hour, day of the month, month and day of the week
    #[arg(long, value_name = "PATTERN")]
    cron: Option<String>,
    #[arg(long, value_name = "SECONDS")]
    every: Option<u32>,
    /// Once, at this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// What to do
    #[arg(long, value_name = "TEXT")]
    task: Option<String>,
    /// Run it as this agent
    #[arg(long, value_name = "ID", requires = "task")]
    agent: Option<String>,
    /// What to do while its last run has not ended [default: skip]
    #[arg(long, value_parser = ["skip", "queue", "allow"])]
    overlap: Option<String>,
}

pub async fn run(connection: &Connection, verb: Verb<Schedules>) -> anyhow::Result<()> {
    let client = &connection.client;
    let at = |method, id: &str| client.request(method, &["v1", "schedules", id]);
    let request = match verb.command.unwrap_or(Schedules::List) {
        Schedules::List => {
            let page = client.list(&["v1", "schedules"], &(), usize::MAX).await?;
            return connection.show_page(&page, ["ID", "WHEN", "NEXT", "LAST"], |schedule: &Schedule| {
                let none = if schedule.definition.paused == Some(true) { "paused" } else { "never" };
                let next = schedule.next_times.first().map_or(none.to_owned(), |at| time(*at));
                [schedule.id.clone(), when(schedule), next, schedule.firings.first().map(fate).unwrap_or_default()]
            });
        }
        Schedules::Delete { id } => return connection.delete(&["v1", "schedules", &id]).await,
        Schedules::Trigger { id, idempotency_key } => {
            anyhow::ensure!(
                idempotency_key.as_deref().is_none_or(Identifier::is_valid),
                "the key must be {}",
                Identifier::RULE
            );
            let body = json!({"idempotencyKey": idempotency_key});
            let firing: Firing = connection.post_once(&["v1", "schedules", &id, "trigger"], body).await?;
            connection.show(&firing, |firing| output::print(fate(firing)))?;
            anyhow::ensure!(firing.status != FiringStatus::Skipped, "nothing was started");
            return Ok(());
        }
        Schedules::Show { id } => at(Method::GET, &id),
        Schedules::Pause { id } => at(Method::PATCH, &id).json(&json!({"paused": true})),
        Schedules::Resume { id } => at(Method::PATCH, &id).json(&json!({"paused": false})),
        Schedules::Put(given) => {
            let mut body = given.file.as_deref().map_or(Ok(json!({})), read_document)?;
            set_members(
                &mut body,
                [
                    ("cron", json!(given.cron)),
                    ("everySeconds", json!(given.every)),
                    ("at", json!(given.at)),
                    ("timezone", json!(given.timezone)),
                    ("overlap", json!(given.overlap)),
                    ("request.task.input", json!(given.task)),
                    ("request.task.agentId", json!(given.agent)),
                ],
            );
            at(Method::PUT, &given.id).json(&body)
        }
    };
    connection.show(&client.json(request).await?, describe)
}

fn when(Schedule { definition: it, .. }: &Schedule) -> String {
    let when = it.cron.clone().or(it.at.clone()).or(it.every_seconds.map(|seconds| format!("every {seconds} s")));
    Vec::from_iter(when.into_iter().chain(it.timezone.clone())).join(" in ")
}

fn fate(firing: &Firing) -> String {
    let started = firing.run_id.map(|id| format!("run {id}")).or(firing.batch_id.map(|id| format!("batch {id}")));
    Vec::from_iter([wire_name(firing.status)].into_iter().chain(started).chain(firing.reason.clone())).join(": ")
}

fn describe(schedule: &Schedule) -> anyhow::Result<()> {
    let Schedule { id, subject, key_id, next_times, .. } = schedule;
    schedule.warnings.iter().for_each(output::note);
    output::print(format_args!("{id}: {}, as {subject}, with the key {key_id}", when(schedule)))?;
    output::print(match &schedule.paused_reason {
        Some(why) => format!("It is paused. {why} Put it again to resume it."),
        None if schedule.definition.paused == Some(true) => "It is paused.".to_owned(),
        None if next_times.is_empty() => "It has no next time.".to_owned(),
        None => format!("Next: {}", Vec::from_iter(next_times.iter().copied().map(time)).join(", ")),
    })?;
    let row = |firing: &Firing| {
        [time(firing.at), firing.triggered_by.clone().unwrap_or("the clock".to_owned()), fate(firing)]
    };
    if schedule.firings.is_empty() {
        Ok(())
    } else {
        Table::new(["DUE", "BY", "FIRING"], schedule.firings.iter().map(row)).print()
    }
}
