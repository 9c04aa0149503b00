//! Listing runs, and finding one by its request id.

mod expiry;
mod forks;
mod rows;
mod texts;
mod users;

use std::time::Duration;

use futures::{StreamExt, stream};
use praxa_contract::{
    AgentName, Identifier, Page, PageQuery, Timestamp,
    fork::Origin,
    run::{Links, Outcome, RunSummary, Status, Usage},
    time_range,
};
use praxa_journal::Log;
use praxa_proto::api::Caller;
use praxa_run::{RunKey, events as stored};
use praxa_service::{Context, Result, access, projection};
use rows::Rows;
use serde::Deserialize;
use sqlx::PgPool;
use utoipa::IntoParams;
use uuid::Uuid;

/// For a caller who needs every run that has been admitted.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    #[param(inline)]
    status: Option<Status>,
    #[param(inline)]
    outcome: Option<Outcome>,
    /// Runs whose task has, in its first 4,096 characters, a word that begins with each of these.
    pub q: Option<String>,
    /// Runs created on this date or at this RFC 3339 time, or later.
    from: Option<String>,
    /// Runs created before then.
    to: Option<String>,
    #[serde(alias = "conversationId")]
    conversation_id: Option<String>,
    /// As `support`, or for one version as `support@3`.
    #[serde(alias = "agentId")]
    agent_id: Option<String>,
    /// Only this run's children.
    #[serde(alias = "parentRunId")]
    parent_run_id: Option<Uuid>,
    #[serde(alias = "batchId")]
    batch_id: Option<Uuid>,
    #[serde(alias = "scheduleId")]
    schedule_id: Option<String>,
    /// Only this run's forks.
    #[serde(alias = "forkedFrom")]
    forked_from: Option<Uuid>,
    /// Only rehearsals, or none.
    rehearsal: Option<bool>,
    /// Only those that an evaluation can take: they called a model, have ended and are no forks. Children count only with `agent_id`.
    #[serde(default)]
    pub evaluable: bool,
}

#[derive(Clone)]
pub struct RunIndex {
    context: Context,
    database: PgPool,
    log: Log,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    position: i64,
    request_id: String,
    subject: String,
    mode: i32,
    conversation_id: String,
    agent_id: String,
    parent_id: Option<Uuid>,
    batch_id: Option<Uuid>,
    schedule_id: Option<String>,
    origin_id: Option<Uuid>,
    fork: Option<[i32; 2]>,
    is_rehearsal: Option<bool>,
    created_at: Timestamp,
    updated_at: Timestamp,
    status: i32,
    outcome: Option<i32>,
    usage: [i64; 5],
    #[sqlx(default)]
    excerpt: Option<String>,
}

impl RunIndex {
    pub fn new(context: &Context, database: &PgPool, log: &Log) -> Self {
        Self { context: context.clone(), database: database.clone(), log: log.clone() }
    }

    /// Runs until shutdown.
    pub async fn keep(&self) {
        projection::keep(&self.context, &self.database, &self.log, Rows(self.log.clone())).await;
    }

    pub async fn catch_up(&self, patience: Duration) -> Result<()> {
        projection::catch_up::<Rows>(&self.context, &self.database, patience).await
    }

    /// Of the conversation that a run with these terms would go on with. The index has caught up once this returns.
    pub async fn conversation_labels(
        &self,
        tenant: &str,
        terms: &stored::Admitted,
        limit: usize,
    ) -> Result<Vec<String>> {
        self.catch_up(PATIENCE).await?;
        let find = sqlx::query_scalar(
            "select label from conversation_labels where tenant_id = $1 and conversation_id = $2 and owner = $3 limit $4",
        );
        let find =
            find.bind(tenant).bind(&terms.conversation_id).bind(if terms.confined { &terms.subject } else { "" });
        Ok(find.bind(limit as i64).fetch_all(&self.database).await?)
    }

    /// The latest finished root runs of that conversation, newest first.
    pub async fn conversation(&self, tenant: &str, terms: &stored::Admitted, limit: usize) -> Result<Vec<Uuid>> {
        // A person's conversations are their own, whatever they name them.
        let find = sqlx::query_scalar(
            "select id from runs where tenant_id = $1 and conversation_id = $2 and conversation_id <> ''
                 and confined = $3 and (not confined or subject = $4) and parent_id is null and outcome is not null
                 and mode <> $6
             order by position desc limit $5",
        );
        let find = find.bind(tenant).bind(&terms.conversation_id).bind(terms.confined).bind(&terms.subject);
        Ok(find.bind(limit as i64).bind(stored::Mode::Call as i32).fetch_all(&self.database).await?)
    }

    /// The tenant's root runs that have not ended, newest first.
    pub async fn open_roots(&self, tenant: &str, page: PageQuery) -> Result<Page<RunKey>> {
        let (limit, before) = (page.limit()?, PageQuery::before(page.cursor.as_deref())?);
        self.catch_up(PATIENCE).await?;
        let find = sqlx::query_as(
            "select * from runs where tenant_id = $1 and status = any ($2) and position < $3 and parent_id is null
             order by position desc limit $4",
        );
        let find = find.bind(tenant).bind(Status::OPEN.map(|status| stored::Status::from(status) as i32)).bind(before);
        let rows: Vec<Row> = find.bind(i64::from(limit) + 1).persistent(false).fetch_all(&self.database).await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.position, RunKey::new(tenant, row.id))), limit))
    }

    /// The run with this id, else the caller's latest with this request id.
    pub async fn resolve(&self, caller: &Caller, id: &str) -> Result<RunKey> {
        Identifier::is_valid(id).then_some(()).ok_or_else(access::no_such_run)?;
        if let Ok(key) = access::run_key(caller, id)
            && self.log.exists(&key).await?
        {
            return Ok(key);
        }
        self.catch_up(PATIENCE).await?;
        let run = sqlx::query_scalar("select id from runs where tenant_id = $1 and subject = $2 and request_id = $3 order by position desc limit 1")
            .bind(&caller.tenant_id)
            .bind(&caller.subject)
            .bind(id)
            .fetch_optional(&self.database)
            .await?;
        Ok(RunKey::new(&caller.tenant_id, run.ok_or_else(access::no_such_run)?))
    }

    pub async fn page(&self, caller: &Caller, filter: RunFilter, page: PageQuery) -> Result<Page<RunSummary>> {
        let (limit, before) = (page.limit()?, PageQuery::before(page.cursor.as_deref())?);
        let (from, to) = time_range(filter.from.as_deref(), filter.to.as_deref())?;
        let words = filter.q.as_deref().filter(|typed| !typed.trim().is_empty()).map(texts::query).transpose()?;
        let (agent_id, agent_version) = filter.agent_id.as_deref().map(AgentName::split).unzip();
        // A list may lag, but seldom needs to.
        _ = self.catch_up(Duration::from_millis(500)).await;
        let rows: Vec<Row> = sqlx::query_as(
            "select runs.*, excerpt from runs left join run_texts on run_id = id
             where tenant_id = $1 and position < $2 and created_at >= $3 and created_at < $4 and ($5 or subject = $6) and is_dropped is null
               and ($7::integer is null or status = $7)
               and ($8::text is null or conversation_id = $8 and conversation_id <> '')
               and ($10::text is null or agent_id = $10 and agent_id <> '')
               and ($11::uuid is null or parent_id = $11)
               and ($12::integer is null or outcome = $12)
               and ($13::text is null or words @@ $13::tsquery)
               and ($14::uuid is null or batch_id = $14) and ($15::text is null or schedule_id = $15)
               and ($16::integer is null or agent_version = $16) and ($17::uuid is null or origin_id = $17)
               and ($18::boolean is null or coalesce(is_rehearsal, false) = $18)
               and (not $19 or outcome is not null and usage[3] > 0 and mode <> 3 and excerpt is not null and (parent_id is null or $10 is not null)
                    and origin_id is null and lineage_id is null and is_rehearsal is not true)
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
        .bind(agent_id)
        .bind(filter.parent_run_id)
        .bind(filter.outcome.map(|outcome| stored::Outcome::from(outcome) as i32))
        .bind(words)
        .bind(filter.batch_id)
        .bind(filter.schedule_id)
        .bind(agent_version.flatten().map(u32::cast_signed))
        .bind(filter.forked_from)
        .bind(filter.rehearsal)
        .bind(filter.evaluable)
        // Planned each time, for the filters that are given.
        .persistent(false)
        .fetch_all(&self.database)
        .await?;
        let mut page = Page::of(rows.into_iter().map(|row| (row.position, summary_of(row))), limit);
        let running = page.data.iter_mut().filter(|run| run.status == Status::Running);
        stream::iter(Vec::from_iter(running)).for_each_concurrent(16, |run| self.add_estimate(caller, run)).await;
        Ok(page)
    }

    /// Only the run's log has the reply in flight. The list is still of use while that is away.
    async fn add_estimate(&self, caller: &Caller, summary: &mut RunSummary) {
        let history = self.log.load(&RunKey::new(&caller.tenant_id, summary.id)).await.ok();
        if let Some(run) = history.and_then(|history| history.chain.run) {
            (summary.usage, summary.in_flight_estimate_micros) = (run.usage.into(), run.in_flight_estimate_micros());
        }
    }
}

pub fn usage_of(stored: [i64; 5]) -> Usage {
    let [input_tokens, output_tokens, model_calls, tool_calls, billable_amount_micros] = stored.map(i64::cast_unsigned);
    Usage { input_tokens, output_tokens, model_calls, tool_calls, billable_amount_micros }
}

fn summary_of(row: Row) -> RunSummary {
    let (id, updated_at) = (row.id, row.updated_at);
    let outcome = row.outcome.map(|outcome| stored::Outcome::try_from(outcome).unwrap_or_default().into());
    RunSummary {
        id,
        run_id: id,
        request_id: row.request_id,
        mode: stored::Mode::try_from(row.mode).unwrap_or_default().into(),
        subject: row.subject,
        status: stored::Status::try_from(row.status).unwrap_or_default().into(),
        outcome,
        conversation_id: Some(row.conversation_id).filter(|id| !id.is_empty()),
        agent_id: Some(row.agent_id).filter(|id| !id.is_empty()),
        parent_run_id: row.parent_id,
        batch_id: row.batch_id,
        schedule_id: row.schedule_id,
        forked_from: row.origin_id.zip(row.fork).and_then(|(id, [step, tools])| {
            Origin::of(&stored::Fork {
                origin_id: id.to_string(),
                step: step.unsigned_abs(),
                tools,
                ..Default::default()
            })
        }),
        rehearsal: row.is_rehearsal.unwrap_or_default(),
        created_at: row.created_at,
        updated_at,
        completed_at: outcome.map(|_| updated_at),
        excerpt: row.excerpt,
        usage: usage_of(row.usage),
        in_flight_estimate_micros: None,
        links: Links::of(id),
    }
}
