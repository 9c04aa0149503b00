//! What would have to change, with each change checked.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail, ensure};
use praxa_client::Client;
use praxa_contract::draft::{DraftCheck, DraftKind as Kind};
use serde_json::{Value, json};

use super::{Name, forms, secrets};

pub struct Change {
    /// As the tenant has it, if it does.
    pub name: Name,
    pub before: Option<Value>,
    /// Absent for a removal.
    pub after: Option<Value>,
    pub changes_secrets: bool,
}

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// What the tenant has, and the directory does not.
    pub others: BTreeMap<Name, Value>,
    pub notes: Vec<String>,
}

struct Wanted {
    name: Name,
    path: PathBuf,
    body: Value,
    unset: Vec<String>,
}

pub struct Planner<'a> {
    pub client: &'a Client,
    pub current: BTreeMap<Name, Value>,
    pub prunes: bool,
    pub adopts: bool,
    /// Nothing will be stored, so no secret is needed.
    pub only_compares: bool,
}

impl Planner<'_> {
    /// Fails with the faults of every file.
    pub async fn plan(&self, files: Vec<(Name, PathBuf, Value)>) -> anyhow::Result<Plan> {
        let names = Vec::from_iter(files.iter().map(|(name, ..)| name.clone()));
        let (mut plan, mut faults, mut wanted) =
            (Plan { others: self.current.clone(), ..Plan::default() }, Vec::new(), Vec::new());
        for (name, path, mut body) in files {
            let known_url = self.current.get(&name).and_then(|current| current["url"].as_str());
            match secrets::fill(name.kind, &mut body, known_url)
                .and_then(|unset| Ok((forms::normal(name.kind, &body)?, unset)))
            {
                Ok((body, unset)) => wanted.push(Wanted { name, path, body, unset }),
                Err(fault) => faults.push(format!("{}: {fault:#}", path.display())),
            }
        }
        let mut counterparts = Vec::from_iter(wanted.iter().map(|_| None));
        // An endpoint has no name, so a file stands for the one whose id it has, else one like it, else one with its URL.
        let likenesses: [fn(&Wanted, &Value) -> bool; 2] =
            [|wanted, it| wanted.body == *it, |wanted, it| wanted.body["url"] == it["url"]];
        for likeness in [None, Some(likenesses[0]), Some(likenesses[1])] {
            for (wanted, found) in wanted.iter().zip(&mut counterparts).filter(|(_, found)| found.is_none()) {
                let is_hook = wanted.name.kind == Kind::Webhook;
                let fits = |it: &Value| !is_hook || it["format"] == wanted.body["format"];
                let name = match likeness {
                    None => plan.others.get(&wanted.name).filter(|it| fits(it)).map(|_| wanted.name.clone()),
                    Some(_) if !is_hook => None,
                    Some(is_like) => plan
                        .others
                        .iter()
                        .find(|(name, it)| name.kind == Kind::Webhook && fits(it) && is_like(wanted, it))
                        .map(|(name, _)| name.clone()),
                };
                *found = name.and_then(|name| plan.others.remove_entry(&name));
            }
        }
        for (wanted, counterpart) in wanted.into_iter().zip(counterparts) {
            let path = wanted.path.display().to_string();
            plan.notes.extend(
                wanted.unset.iter().map(|name| format!("{path}: {name} is not set, so its value is not compared.")),
            );
            match self.change(wanted, counterpart, &names).await {
                Ok(change) => plan.changes.extend(change),
                Err(error) if error.downcast_ref().is_some_and(praxa_client::Error::is_passing) => return Err(error),
                Err(fault) => faults.push(format!("{path}: {fault:#}")),
            }
        }
        if !faults.is_empty() {
            bail!("nothing was changed.\n{}", faults.join("\n"));
        }
        if self.prunes {
            let removals = std::mem::take(&mut plan.others).into_iter().rev();
            plan.changes.extend(removals.map(|(name, body)| Change {
                name,
                before: Some(body),
                after: None,
                changes_secrets: false,
            }));
        }
        Ok(plan)
    }

    /// `names` are the directory's, in order.
    async fn change(
        &self,
        Wanted { name, body, unset, .. }: Wanted,
        counterpart: Option<(Name, Value)>,
        names: &[Name],
    ) -> anyhow::Result<Option<Change>> {
        let (kind, mut draft) = (name.kind, body.clone());
        for (place, other) in forms::references(kind, &body) {
            let (is_here, is_there) = (names.binary_search(&other).is_ok(), self.current.contains_key(&other));
            ensure!(is_here || is_there, "it names {other}, which neither the directory nor the tenant has");
            ensure!(is_here || !self.prunes, "it names {other}, which --prune would remove");
            // The gateway would refuse what it does not have yet.
            if !is_there && kind == Kind::Schedule {
                *draft.pointer_mut(&place).context("a reference")? = Value::Null;
                let mode = draft.pointer_mut(&place.replace("/schemaId", "/mode")).filter(|mode| *mode == "structured");
                mode.into_iter().for_each(|mode| *mode = "text".into());
            }
        }
        let (stored_name, before) = counterpart.unzip();
        let shown = |body: &Value| secrets::hidden(kind, body);
        let looks_same = before
            .as_ref()
            .map_or(kind == Kind::Pack && body == forms::no_pack(), |before| shown(before) == shown(&body));
        let looks_same = looks_same && !(self.adopts && kind == Kind::Schedule);
        let is_whole = kind != Kind::ToolServer || secrets::is_whole(&body);
        // A server's secret may have changed, and a schedule's file may be gone.
        if looks_same && !(matches!(kind, Kind::ToolServer | Kind::Schedule) && is_whole) {
            return Ok(None);
        }
        ensure!(is_whole || self.only_compares, "storing it needs {}, which is not set", unset.join(" and "));
        if kind == Kind::Webhook {
            draft.as_object_mut().map(|members| members.shift_remove("enabled"));
        }
        let draft = json!({"kind": kind, "id": name.id, "body": draft});
        let DraftCheck { changes_secrets } = match self.client.post(&["v1", "drafts", "check"], &draft).await {
            // A key that only compares need not be able to store a schedule.
            Err(praxa_client::Error::Refused(problem)) if problem.status == 403 && looks_same => DraftCheck::default(),
            checked => checked?,
        };
        let changes_secrets = changes_secrets && is_whole;
        Ok((!looks_same || changes_secrets).then(|| Change {
            name: stored_name.unwrap_or(name),
            before,
            after: Some(body),
            changes_secrets,
        }))
    }
}
