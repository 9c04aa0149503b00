//! Batches. Their items wait in PostgreSQL, and each is admitted as an ordinary run under a key derived from its place.

mod change;
mod create;
mod dealing;
mod driver;
mod ending;
pub mod file;
mod leases;
mod results;

pub use create::{Checked, Gathered, Origin, Plan, any_item};
pub use leases::drive_all;
use praxa_contract::{
    Page, PageQuery, Problem, Timestamp,
    batch::{Batch, BatchCounts, BatchStatus},
    run::Status,
};
use praxa_proto::api::Caller;
use praxa_run::events as stored;
use praxa_service::Result;
use sqlx::AssertSqlSafe;
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use crate::{Gateway, run_index::usage_of};

const SHOWN: &str = "select serial, batches.id, batches.subject, agent_id, file_name, schedule_id, warnings, max_cost, concurrency,
        key_id, repeats, items, completed, failed, skipped, waiting_reason, is_cancelled, created_at, ended_at, ended_because, open.running,
        open.parked, add_usage(batches.usage, open.usage) as usage
    from batches left join delegates on delegates.id = key_id, lateral (
        select count(*)::integer as running, count(*) filter (where state = 'parked')::integer as parked, sum_usage(runs.usage) as usage
        from batch_items left join runs on runs.id = run_id
        where batch_items.batch_id = batches.id and state in ('running', 'parked', 'ended')
    ) as open
    where batches.tenant_id = $1 and ($2 or batches.subject = $3)";

pub struct Batches {
    /// Spares a batch that was made or changed on this replica the wait for the next look.
    changed: Notify,
    /// Reading a batch's items takes some ten times their size.
    pub readers: Semaphore,
}

impl Default for Batches {
    fn default() -> Self {
        Self { changed: Notify::new(), readers: Semaphore::new(2) }
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: Uuid,
    subject: String,
    agent_id: Option<String>,
    file_name: Option<String>,
    schedule_id: Option<String>,
    warnings: Vec<String>,
    max_cost: i64,
    concurrency: i32,
    key_id: String,
    repeats: Option<i32>,
    items: i32,
    completed: i32,
    failed: i32,
    skipped: i32,
    running: i32,
    parked: i32,
    usage: [i64; 5],
    waiting_reason: Option<String>,
    ended_because: Option<String>,
    is_cancelled: bool,
    created_at: Timestamp,
    ended_at: Option<Timestamp>,
}

/// Of an item whose run has this status.
pub fn item_state(status: stored::Status) -> &'static str {
    match Status::from(status) {
        status if status.has_ended() => "ended",
        status if status.is_parked() => "parked",
        _ => "running",
    }
}

pub fn parse_id(id: &str) -> Result<Uuid> {
    Ok(id.parse().map_err(|_| Problem::not_found("batch"))?)
}

impl Gateway {
    pub async fn batch(&self, caller: &Caller, id: Uuid) -> Result<Batch> {
        let find = sqlx::query_as::<_, Row>(AssertSqlSafe(format!("{SHOWN} and batches.id = $4")));
        let find = find.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        Ok(find.fetch_optional(&self.database).await?.ok_or_else(|| Problem::not_found("batch"))?.into())
    }

    pub async fn batch_page(&self, caller: &Caller, of_evals: bool, page: PageQuery) -> Result<Page<Batch>> {
        let (limit, before) = (page.limit()?, PageQuery::before(page.cursor.as_deref())?);
        let find = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{SHOWN} and serial < $4 and (repeats is not null) = $6 order by serial desc limit $5"
        )));
        let find = find.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(before);
        let rows = find.bind(i64::from(limit) + 1).bind(of_evals).fetch_all(&self.database).await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.serial, row.into())), limit))
    }
}

impl From<Row> for Batch {
    fn from(row: Row) -> Self {
        let [items, running, completed, failed, skipped, parked, concurrency] =
            [row.items, row.running, row.completed, row.failed, row.skipped, row.parked, row.concurrency]
                .map(i32::unsigned_abs);
        let waiting = items - running - completed - failed - skipped;
        Self {
            id: row.id,
            status: match row.ended_at {
                _ if row.is_cancelled => BatchStatus::Cancelled,
                Some(_) => BatchStatus::Completed,
                None => BatchStatus::Running,
            },
            counts: BatchCounts { waiting, running, completed, failed, skipped },
            parked,
            usage: usage_of(row.usage),
            max_cost_micros: row.max_cost.unsigned_abs(),
            concurrency,
            subject: row.subject,
            key_id: row.ended_at.is_none().then_some(row.key_id),
            waiting_reason: row.waiting_reason.filter(|_| waiting > 0 && row.ended_because.is_none()),
            paused_reason: row.ended_because.filter(|_| waiting > 0),
            agent_id: row.agent_id,
            file_name: row.file_name,
            schedule_id: row.schedule_id,
            evaluation: row.repeats.is_some(),
            warnings: row.warnings,
            created_at: row.created_at,
            completed_at: row.ended_at,
        }
    }
}
