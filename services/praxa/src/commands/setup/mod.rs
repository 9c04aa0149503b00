//! `apply` and `export`: a tenant's definitions, kept in a directory.

mod directory;
mod forms;
mod plan;
mod secrets;

use std::{
    collections::BTreeSet,
    fmt,
    io::IsTerminal,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Args;
use plan::{Change, Planner};
use praxa_client::{Client, Method};
use praxa_contract::{access::Identity, draft::DraftKind as Kind};
use serde_json::{Value, json};

use crate::{connection::Connection, output};

/// Each is also the name of its route.
const FOLDERS: [(Kind, &str); 6] = [
    (Kind::Budget, "budgets"),
    (Kind::Schema, "schemas"),
    (Kind::ToolServer, "tool-servers"),
    (Kind::Agent, "agents"),
    (Kind::Webhook, "webhooks"),
    (Kind::Schedule, "schedules"),
];

#[derive(Args)]
pub struct Arguments {
    directory: PathBuf,
    /// Only compare, and exit 1 if there is a difference
    #[arg(long)]
    check: bool,
    /// Remove what the directory does not have
    #[arg(long)]
    prune: bool,
    /// Store unchanged schedules too, so that they run as this key and outlive the one before
    #[arg(long, conflicts_with = "check")]
    adopt: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    kind: Kind,
    id: String,
}

impl Name {
    fn folder(&self) -> Option<&'static str> {
        FOLDERS.iter().find(|(kind, _)| *kind == self.kind).map(|(_, folder)| *folder)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder().iter().try_for_each(|folder| write!(formatter, "{folder}/"))?;
        formatter.write_str(&self.id)
    }
}

pub async fn apply(
    connection: &Connection,
    Arguments { directory, check, prune, adopt }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (client, files) = (&connection.client, directory::read(&directory)?);
    let forms::Current { definitions: current, pack_version, schedules } = forms::current(client).await?;
    ensure!(!files.is_empty() || current.is_empty(), "{} has no definitions", directory.display());
    let planner = Planner { client, current, prunes: prune, adopts: adopt, only_compares: check };
    let plan = planner.plan(files).await?;
    plan.notes.iter().for_each(output::note);
    let me: Identity = client.get(&["v1", "me"]).await?;
    for Change { name, .. } in plan.changes.iter().filter(|change| change.after.is_some()) {
        if let Some(earlier) = schedules.get(name).filter(|earlier| earlier.subject != me.subject) {
            output::note(format_args!(
                "{name} runs as {}. Once it is stored, it runs as {}.",
                earlier.subject, me.subject
            ));
        }
    }
    plan.others
        .keys()
        .for_each(|name| output::note(format_args!("{name} is not in the directory. --prune would remove it.")));
    let listed = plan
        .changes
        .iter()
        .map(|change| json!({"name": change.name.to_string(), "action": change.action(), "diff": change.diff()}));
    connection
        .show(&json!({"changes": Vec::from_iter(listed)}), |_| {
            plan.changes.iter().try_for_each(|change| {
                output::print(format_args!("{} {}\n{}", change.action(), change.name, change.diff()))
            })
        })
        .or_else(|error| {
            if check {
                Ok(())
            } else {
                Err(anyhow::anyhow!("nothing was changed, since the diff cannot be printed: {error}"))
            }
        })?;

    if !check {
        let agents = planner.current.into_keys().filter(|name| name.kind == Kind::Agent).map(|name| name.id).collect();
        Writer { client, pack_version, agents }.write_all(&plan.changes).await?;
    }
    let summary = match (plan.changes.len(), check) {
        (0, _) => "Nothing differs.".to_owned(),
        (count, true) => format!("Differences: {count}. Nothing was changed."),
        (count, false) => format!("Changes made: {count}."),
    };
    if !connection.json {
        _ = output::print(summary);
    }
    Ok(ExitCode::from(u8::from(check && !plan.changes.is_empty())))
}

impl Change {
    fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "change",
        }
    }

    fn diff(&self) -> String {
        let text = |body: &Option<Value>| {
            let mut shown = body.as_ref().map(|body| secrets::hidden(self.name.kind, body))?;
            shown.sort_all_objects();
            Some(directory::yaml(&shown))
        };
        let [before, after] = [&self.before, &self.after].map(|body| text(body).unwrap_or_default());
        let diff =
            similar::TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&before, &after);
        diff.unified_diff().to_string() + if self.changes_secrets { "A secret has a new value.\n" } else { "" }
    }
}

struct Writer<'a> {
    client: &'a Client,
    pack_version: u64,
    /// Those that the tenant has by now.
    agents: BTreeSet<String>,
}

impl Writer<'_> {
    /// An agent waits for those that it names.
    async fn write_all(&mut self, changes: &[Change]) -> anyhow::Result<()> {
        for group in changes
            .chunk_by(|one, other| (one.name.kind, one.after.is_some()) == (other.name.kind, other.after.is_some()))
        {
            let mut left = Vec::from_iter(group);
            while let Some(&first) = left.first() {
                let (change, body) = match left
                    .iter()
                    .position(|change| self.without_unknown_agents(change) == change.after)
                {
                    Some(ready) => (left[ready], left.remove(ready).after.clone()),
                    // They name each other, so one is first stored without the others.
                    None => {
                        let new =
                            left.iter().copied().find(|change| !self.agents.contains(&change.name.id)).unwrap_or(first);
                        (new, self.without_unknown_agents(new))
                    }
                };
                let advice = "could not be written. Those before it were, so apply again once that is mended";
                self.write(change, body).await.with_context(|| format!("{} {advice}", change.name))?;
                self.agents.extend((change.name.kind == Kind::Agent).then(|| change.name.id.clone()));
            }
        }
        Ok(())
    }

    fn without_unknown_agents(&self, Change { name, after, .. }: &Change) -> Option<Value> {
        let mut body = after.clone()?;
        if let Some(named) = body.get_mut("agents").and_then(Value::as_array_mut).filter(|_| name.kind == Kind::Agent) {
            named.retain(|other| {
                other
                    .as_str()
                    .is_some_and(|other| other == name.id || other.contains('@') || self.agents.contains(other))
            });
        }
        Some(body)
    }

    async fn write(&self, Change { name, before, .. }: &Change, body: Option<Value>) -> anyhow::Result<()> {
        let client = self.client;
        let request = match (name.folder(), body) {
            (None, pack) => {
                let put = client.request(Method::PUT, &["v1", "policy"]).header("if-match", self.pack_version);
                put.json(&pack.unwrap_or_else(forms::no_pack))
            }
            (Some(folder), None) => return Ok(client.delete(&["v1", folder, &name.id]).await?),
            (Some(_), Some(body)) if name.kind == Kind::Webhook => {
                return self.write_endpoint(name, before.is_none(), body).await;
            }
            (Some(folder), Some(body)) => client.request(Method::PUT, &["v1", folder, &name.id]).json(&body),
        };
        let stored: Value = client.json(request).await?;
        stored["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .for_each(|text| output::note(format_args!("{name}: {text}")));
        Ok(())
    }

    async fn write_endpoint(&self, name: &Name, is_new: bool, body: Value) -> anyhow::Result<()> {
        let without = |left_out: &str| {
            Value::from_iter(
                body.as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| *name != left_out)
                    .map(|(name, value)| (name, value.clone())),
            )
        };
        let mut id = name.id.clone();
        if is_new {
            let made: Value = self.client.post(&["v1", "webhooks"], &without("enabled")).await?;
            id = made["id"].as_str().unwrap_or_default().to_owned();
            // Off a terminal, this is likely to be a build's log.
            output::note(match made["secret"].as_str() {
                Some(secret) if std::io::stderr().is_terminal() => {
                    format!("{name} is {id}. Its secret, shown this once: {secret}")
                }
                Some(_) => format!("{name} is {id}. For a secret to verify it with: praxa webhooks rotate {id}"),
                None => format!("{name} is {id}."),
            });
        }
        if !is_new || body["enabled"] == false {
            self.client
                .send(self.client.request(Method::PATCH, &["v1", "webhooks", &id]).json(&without("format")))
                .await?;
        }
        Ok(())
    }
}

pub async fn export(connection: &Connection, directory: &Path) -> anyhow::Result<()> {
    let forms::Current { definitions: current, schedules, .. } = forms::current(&connection.client).await?;
    std::fs::create_dir_all(directory).with_context(|| directory.display().to_string())?;
    ensure!(
        directory::find(directory)?.is_empty(),
        "{} has definitions already. Name a new directory",
        directory.display()
    );
    let (mut files, mut variables) = (Vec::new(), Vec::new());
    for (name, mut body) in current {
        if let Some(schedule) = schedules.get(&name) {
            output::note(format_args!("{name} runs as {}, which its file does not say.", schedule.subject));
            // A key that has ended is no part of its definition.
            body["paused"] = (body["paused"] == true && schedule.paused_reason.is_none()).into();
        }
        variables.extend(secrets::name_variables(&name, &mut body));
        directory::write(directory, &name, &body)?;
        files.push(format!("{name}.yaml"));
    }
    connection.show(&json!({"files": files, "variables": variables}), |_| {
        files.iter().try_for_each(output::print)?;
        variables
            .iter()
            .try_for_each(|name| output::print(format_args!("A secret is left out, and named as the variable {name}.")))
    })
}
