//! The projection that lists runs, and finds one by its request id.

use std::{collections::HashMap, time::Duration};

use praxa_contract::{
    Identifier, Page, PageQuery, Timestamp,
    run::{Links, RunSummary, Status, Usage},
    time_range, timestamp,
};
use praxa_proto::api::Caller;
use praxa_run::{
    RunKey,
    events::{self as stored, event::Kind},
};
use praxa_service::projection::Stored;
use praxa_service::{
    Outcome, access,
    projection::{self, Projection},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::{PgConnection, Row, postgres::PgRow};
use utoipa::IntoParams;
use uuid::Uuid;

use crate::Gateway;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    #[param(inline)]
    status: Option<Status>,
    /// Runs created on this date or at this RFC 3339 time, or later.
    from: Option<String>,
    /// Runs created before then.
    to: Option<String>,
    #[serde(alias = "conversationId")]
    conversation_id: Option<String>,
    #[serde(alias = "agentId")]
    agent_id: Option<String>,
    /// Only this run's children.
    #[serde(alias = "parentRunId")]
    parent_run_id: Option<Uuid>,
}

pub struct RunIndex;

/// What a batch changes of one run.
#[derive(Default, Serialize)]
pub struct Change {
    id: Uuid,
    updated_at: Timestamp,
    status: i32,
    outcome: Option<i32>,
    usage: Option<[i64; 5]>,
}

impl Projection for RunIndex {
    const NAME: &str = "runs";
    const CLEAR: Option<&str> = Some("truncate runs");

    type Changes = (Vec<Value>, HashMap<Uuid, Change>);

    async fn read(&self, batch: &[Stored]) -> anyhow::Result<Self::Changes> {
        let (mut admitted, mut changes) = (Vec::new(), HashMap::<Uuid, Change>::new());
        for fact in projection::facts(batch)? {
            let (id, record) = (fact.key.run, &fact.commit.record);
            let change = changes.entry(id).or_default();
            (change.id, change.updated_at, change.status) = (id, timestamp(record.at_ms), record.status);
            for (_, event) in fact.commit.events() {
                match event {
                    Kind::Admitted(terms) => admitted.push(json!({
                        "id": id,
                        "tenant_id": fact.key.tenant,
                        "position": fact.position,
                        "request_id": record.request_id,
                        "subject": terms.subject,
                        "mode": terms.mode,
                        "conversation_id": terms.conversation_id,
                        "confined": terms.confined,
                        "agent_id": terms.agent_id,
                        "parent_id": terms.parent.as_ref().map(|parent| &parent.run_id),
                        "created_at": change.updated_at,
                    })),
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
                    Kind::Finished(ending) => change.outcome = Some(ending.outcome),
                    _ => {}
                }
            }
        }
        Ok((admitted, changes))
    }

    async fn write(
        &self,
        transaction: &mut PgConnection,
        (mut admitted, mut changes): Self::Changes,
    ) -> anyhow::Result<()> {
        if !admitted.is_empty() {
            // A run is inserted as the batch leaves it, which spares most short runs an update.
            for run in &mut admitted {
                let id = run["id"].as_str().and_then(|id| id.parse().ok());
                let change = id.and_then(|id| changes.remove(&id)).unwrap_or_default();
                (run["updated_at"], run["status"]) = (json!(change.updated_at), change.status.into());
                (run["outcome"], run["usage"]) = (change.outcome.into(), json!(change.usage.unwrap_or_default()));
            }
            sqlx::query(
                "insert into runs select * from json_populate_recordset(null::runs, $1::json) on conflict do nothing",
            )
            .bind(Value::from(admitted).to_string())
            .execute(&mut *transaction)
            .await?;
        }
        sqlx::query(
            "update runs set updated_at = new.updated_at, status = new.status, outcome = new.outcome,
                 usage = coalesce(new.usage, runs.usage)
             from json_populate_recordset(null::runs, $1::json) as new
             where runs.id = new.id and runs.id = any ($2) and runs.outcome is null",
        )
        .bind(serde_json::to_string(&changes.values().collect::<Vec<_>>())?)
        .bind(changes.into_keys().collect::<Vec<_>>())
        .execute(transaction)
        .await?;
        Ok(())
    }
}

impl Gateway {
    /// The run with this id, else the caller's latest with this request id.
    pub async fn resolve_run(&self, caller: &Caller, id: &str) -> Outcome<RunKey> {
        Identifier::is_valid(id).then_some(()).ok_or_else(access::no_such_run)?;
        if let Ok(key) = access::run_key(caller, id)
            && self.context.journal.exists(&key).await?
        {
            return Ok(key);
        }
        projection::catch_up::<RunIndex>(&self.context, &self.database, Duration::from_secs(10)).await?;
        let run = sqlx::query_scalar("select id from runs where tenant_id = $1 and subject = $2 and request_id = $3 order by position desc limit 1")
            .bind(&caller.tenant_id)
            .bind(&caller.subject)
            .bind(id)
            .fetch_optional(&self.database)
            .await?;
        Ok(RunKey::new(&caller.tenant_id, run.ok_or_else(access::no_such_run)?))
    }

    pub async fn list_runs(&self, caller: &Caller, filter: RunFilter, page: PageQuery) -> Outcome<Page<RunSummary>> {
        let (limit, before) = (page.limit()?, PageQuery::before(page.cursor.as_deref())?);
        let (from, to) = time_range(filter.from.as_deref(), filter.to.as_deref())?;
        // A list may lag, but seldom needs to.
        _ = projection::catch_up::<RunIndex>(&self.context, &self.database, Duration::from_millis(500)).await;
        let rows = sqlx::query(
            "select * from runs
             where tenant_id = $1 and position < $2 and created_at >= $3 and created_at < $4 and ($5 or subject = $6)
               and ($7::integer is null or status = $7)
               and ($8::text is null or conversation_id = $8 and conversation_id <> '')
               and ($10::text is null or agent_id = $10 and agent_id <> '')
               and ($11::uuid is null or parent_id = $11)
             order by position desc limit $9",
        )
        .bind(&caller.tenant_id)
        .bind(before)
        .bind(from)
        .bind(to)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(filter.status.map(|status| stored::Status::from(status) as i32))
        .bind(filter.conversation_id)
        .bind(i64::from(limit) + 1)
        .bind(filter.agent_id)
        .bind(filter.parent_run_id)
        // Planned each time, for the filters that are given.
        .persistent(false)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.iter().map(|row| (row.get::<i64, _>("position"), summary_of(row))), limit))
    }
}

fn summary_of(row: &PgRow) -> RunSummary {
    let (id, updated_at) = (row.get("id"), row.get("updated_at"));
    let outcome = row
        .get::<Option<i32>, _>("outcome")
        .map(|outcome| stored::Outcome::try_from(outcome).unwrap_or_default().into());
    let [input_tokens, output_tokens, model_calls, tool_calls, billable_amount_micros] =
        row.get::<[i64; 5], _>("usage").map(i64::cast_unsigned);
    RunSummary {
        id,
        run_id: id,
        request_id: row.get("request_id"),
        mode: stored::Mode::try_from(row.get::<i32, _>("mode")).unwrap_or_default().into(),
        subject: row.get("subject"),
        status: stored::Status::try_from(row.get::<i32, _>("status")).unwrap_or_default().into(),
        outcome,
        conversation_id: Some(row.get::<String, _>("conversation_id")).filter(|id| !id.is_empty()),
        agent_id: Some(row.get::<String, _>("agent_id")).filter(|id| !id.is_empty()),
        parent_run_id: row.get("parent_id"),
        created_at: row.get("created_at"),
        updated_at,
        completed_at: outcome.map(|_| updated_at),
        usage: Usage { input_tokens, output_tokens, model_calls, tool_calls, billable_amount_micros },
        links: Links::of(id),
    }
}
