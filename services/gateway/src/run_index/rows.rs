//! The projection that keeps the tables `runs`, `run_texts`, `run_files` and `conversation_labels`, and the states of
//! batches' items while they have a run.

use std::collections::HashMap;

use praxa_contract::{Timestamp, timestamp};
use praxa_journal::{Entry, Log};
use praxa_run::{
    context::task_text,
    events::{self as stored, event::Kind},
};
use praxa_service::{column, projection::Projection};
use serde::Serialize;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    texts::{self, Text},
    users,
};
use crate::batches::item_state;

pub struct Rows(pub Log);

/// What a batch says of one run.
#[derive(Default, Serialize)]
pub struct Change {
    id: Uuid,
    #[serde(flatten)]
    opening: Option<Opening>,
    updated_at: Timestamp,
    status: i32,
    outcome: Option<i32>,
    usage: Option<[i64; 5]>,
}

#[derive(Serialize)]
struct Opening {
    tenant_id: String,
    position: u64,
    request_id: String,
    subject: String,
    mode: i32,
    conversation_id: String,
    confined: bool,
    agent_id: String,
    parent_id: Option<String>,
    batch_id: Option<String>,
    schedule_id: Option<String>,
    user_id: String,
    agent_version: u32,
    origin_id: Option<String>,
    previous_id: Option<String>,
    fork: Option<(u32, i32)>,
    lineage_id: Option<String>,
    is_rehearsal: bool,
    created_at: Timestamp,
}

fn given(id: &str) -> Option<String> {
    (!id.is_empty()).then(|| id.to_owned())
}

impl Projection for Rows {
    const NAME: &str = "runs";
    const CLEAR: Option<&str> = Some("truncate runs, run_texts, conversation_labels");
    type Source = Log;
    type Changes = (HashMap<Uuid, Change>, Vec<Text>, Vec<(Uuid, String)>, Vec<(Uuid, String)>);

    async fn read(&self, batch: Vec<Entry>) -> anyhow::Result<Self::Changes> {
        let (mut changes, mut texts, mut labels, mut files) = Self::Changes::default();
        for Entry { key, position, commit, sealed, .. } in
            batch.into_iter().filter(|entry| entry.commit.fenced_hold().is_none())
        {
            let (change, record) = (changes.entry(key.run).or_default(), &commit.record);
            (change.id, change.updated_at, change.status) = (key.run, timestamp(record.at_ms), record.status);
            for (_, event) in commit.events() {
                match event {
                    Kind::Admitted(terms) => {
                        change.usage = Some([0; 5]);
                        change.opening = Some(Opening {
                            tenant_id: key.tenant.clone(),
                            position,
                            request_id: record.request_id.clone(),
                            subject: terms.subject.clone(),
                            mode: terms.mode,
                            conversation_id: if record.is_rehearsal {
                                String::new()
                            } else {
                                terms.conversation_id.clone()
                            },
                            confined: terms.confined,
                            agent_id: terms.agent_id.clone(),
                            parent_id: terms.parent.as_ref().map(|parent| parent.run_id.clone()),
                            batch_id: given(&terms.batch_id),
                            schedule_id: given(&terms.schedule_id),
                            user_id: terms.user_id.clone(),
                            agent_version: terms.agent_version,
                            previous_id: given(&terms.previous_run_id),
                            origin_id: terms.fork.as_ref().and_then(|fork| given(&fork.origin_id)),
                            fork: terms.fork.as_ref().map(|fork| (fork.step, fork.tools)),
                            lineage_id: terms.fork.as_ref().and_then(|fork| given(&fork.lineage_id)),
                            is_rehearsal: record.is_rehearsal,
                            created_at: change.updated_at,
                        });
                    }
                    Kind::UsageTotalled(usage) => {
                        let counts = [
                            usage.input_tokens,
                            usage.output_tokens,
                            usage.model_calls,
                            usage.tool_calls,
                            usage.billed_micros,
                        ];
                        change.usage = Some(counts.map(u64::cast_signed));
                    }
                    Kind::CallStarted(call) => labels.extend(call.labels.iter().map(|label| (key.run, label.clone()))),
                    Kind::Finished(ending) => change.outcome = Some(ending.outcome),
                    _ => {}
                }
            }
            if commit.admission().is_some() {
                let whole = self.0.fill(&key, [(position, sealed)]).await?;
                let prompt = whole.commits().find_map(|commit| commit.admission()?.prompt.as_ref());
                files.extend(users::files_in(key.run, prompt));
                texts.extend(prompt.and_then(|prompt| Text::of(key.run, change.updated_at, &task_text(prompt))));
            }
        }
        Ok((changes, texts, labels, files))
    }

    /// A run is inserted as the batch leaves it, which spares most short runs an update.
    async fn write(
        &self,
        transaction: &mut PgConnection,
        (changes, texts, labels, files): Self::Changes,
    ) -> anyhow::Result<()> {
        users::insert_files(&mut *transaction, &files).await?;
        if !texts.is_empty() {
            texts::insert(transaction, &texts).await?;
        }
        let state_of = |change: &Change| item_state(stored::Status::try_from(change.status).unwrap_or_default());
        let (runs, states): (Vec<_>, Vec<_>) = changes.values().map(|change| (change.id, state_of(change))).unzip();
        let (opened, others): (Vec<_>, Vec<_>) = changes.into_values().partition(|change| change.opening.is_some());
        sqlx::query(
            "with inserted as (
                 insert into runs select * from json_populate_recordset(null::runs, $1::json)
                 on conflict (id) do update
                 set updated_at = excluded.updated_at, status = excluded.status, outcome = excluded.outcome, usage = excluded.usage
                 where runs.outcome is null
             ), items as (
                 update batch_items set state = new.state from unnest($4, $5) as new (run_id, state)
                 where batch_items.run_id = new.run_id and batch_items.run_id = any ($4)
                     and batch_items.state in ('starting', 'running', 'parked') and batch_items.state <> new.state
             )
             update runs set updated_at = new.updated_at, status = new.status, outcome = new.outcome,
                 usage = coalesce(new.usage, runs.usage)
             from json_populate_recordset(null::runs, $2::json) as new
             where runs.id = new.id and runs.id = any ($3) and runs.outcome is null",
        )
        .bind(serde_json::to_string(&opened)?)
        .bind(serde_json::to_string(&others)?)
        .bind(column(&others, |change| change.id))
        .bind(runs)
        .bind(states)
        .execute(&mut *transaction)
        .await?;
        if !labels.is_empty() {
            let insert = sqlx::query(
                "insert into conversation_labels select tenant_id, conversation_id, case when confined then subject else '' end, label
                 from unnest($1, $2) as seen (id, label) join runs using (id) where conversation_id <> '' on conflict do nothing",
            );
            insert
                .bind(column(&labels, |seen| seen.0))
                .bind(column(&labels, |seen| &seen.1))
                .execute(transaction)
                .await?;
        }
        Ok(())
    }
}
