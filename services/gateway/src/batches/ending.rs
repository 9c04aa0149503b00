//! Counting the items that have ended, and ending their batch.

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::batch::{BATCH_ENDED, BatchEnded};
use praxa_run::{
    Call, Run, RunKey, Share,
    events::{CapSource, FailureCode, Outcome},
};
use praxa_service::{Result, access, family};
use sqlx::{AssertSqlSafe, PgExecutor};
use uuid::Uuid;

use super::item_state;
use crate::{Gateway, auth::delegates, principal::Principal};

pub const CANCELLED: &str = "The batch was cancelled.";
const AT_ONCE: usize = 8;

pub struct Ending<'a> {
    state: &'static str,
    reason: Option<&'a str>,
    has_written: bool,
}

pub enum Items<'a> {
    Ended(&'a [i32]),
    Starting(i32),
    Waiting,
    /// Those waiting whose input is this long, or longer.
    Longer(i32),
}

#[derive(sqlx::FromRow)]
struct Ended {
    position: i32,
    run_id: Uuid,
    outcome: i32,
    input_bytes: Option<i32>,
}

impl<'a> Ending<'a> {
    const COMPLETED: Self = Self { state: "completed", reason: None, has_written: false };

    pub fn skipped(reason: &'a str) -> Self {
        Self { state: "skipped", reason: Some(reason), has_written: false }
    }

    pub fn refused(reason: &'a str) -> Self {
        Self { state: "failed", ..Self::skipped(reason) }
    }

    /// The batch's row is locked first, as by everything that changes its counts.
    pub async fn apply(&self, database: impl PgExecutor<'_>, batch: Uuid, items: Items<'_>) -> sqlx::Result<()> {
        let (which, numbers) = match items {
            Items::Ended(positions) => ("state = 'ended' and position = any ($2)", positions.to_vec()),
            Items::Starting(position) => ("state = 'starting' and position = any ($2)", vec![position]),
            Items::Waiting => ("state = 'waiting' and position <> all ($2)", Vec::new()),
            Items::Longer(bytes) => ("state = 'waiting' and input_bytes >= all ($2)", vec![bytes]),
        };
        let state = self.state;
        let end = format!(
            "with ended as (
                 update batch_items set state = '{state}', reason = $3, has_written = $4,
                     body = case when '{state}' <> 'completed' then body end, run_id = case when state = 'ended' then run_id end
                 where batch_id = (select id from batches where id = $1 for no key update) and {which} returning run_id
             )
             update batches set {state} = {state} + (select count(*) from ended),
                 usage = add_usage(usage, (select sum_usage(runs.usage) from ended join runs on runs.id = run_id))
             where id = $1"
        );
        let reason = self.reason.map(praxa_json::text::visible);
        sqlx::query(AssertSqlSafe(end))
            .bind(batch)
            .bind(numbers)
            .bind(reason)
            .bind(self.has_written)
            .execute(database)
            .await
            .map(drop)
    }
}

/// It was given what was left of some total, and that would not pay for its first model call.
fn could_not_begin(run: &Run) -> bool {
    let is_own_cap = matches!(run.budget().cap_source(), CapSource::Request | CapSource::Agent | CapSource::Default);
    let hit_ceiling = run.finished.as_ref().is_some_and(|ending| ending.code() == FailureCode::Ceiling);
    hit_ceiling && !is_own_cap && run.steps.is_empty() && run.usage.billed_micros == 0
}

impl Gateway {
    pub(super) async fn count_ended_items(&self, tenant: &str, batch: Uuid, is_eval: bool) -> Result<bool> {
        let find = sqlx::query_as::<_, Ended>(
            "select batch_items.position, run_id, outcome, input_bytes from batch_items join runs on runs.id = run_id
             where batch_items.batch_id = $1 and state = 'ended' and outcome is not null limit 500",
        );
        let ended = find.bind(batch).fetch_all(&self.database).await?;
        if is_eval {
            self.note_findings(tenant, batch, ended.iter().map(|item| (item.position, item.run_id)).collect()).await?;
        }
        let (completed, others): (Vec<_>, Vec<_>) =
            ended.iter().partition(|item| item.outcome == Outcome::Completed as i32);
        if !completed.is_empty() {
            let positions = Vec::from_iter(completed.iter().map(|item| item.position));
            Ending::COMPLETED.apply(&self.database, batch, Items::Ended(&positions)).await?;
        }
        for item in others {
            self.count_unfinished(&RunKey::new(tenant, item.run_id), batch, item).await?;
        }
        Ok(!ended.is_empty())
    }

    async fn count_unfinished(&self, key: &RunKey, batch: Uuid, item: &Ended) -> Result<()> {
        let (family, this) =
            (family::load_all(&self.log, self.log.load(key).await?).await?, Items::Ended(&[item.position]));
        if let Some(run) = family[0].1.run().filter(|run| could_not_begin(run)) {
            let source = run.budget().cap_source();
            let (left, origin) =
                (praxa_json::text::dollars(run.budget().cap_micros), praxa_run::money::origin_of_cap(source));
            let reason = format!("It could not begin with {left}, {origin}.");
            // No item that is as long could begin either, unless what ran out is this user's alone.
            let is_shared =
                run.terms.user_id.is_empty() || !matches!(source, CapSource::Budget | CapSource::Unspecified);
            if let Some(bytes) = item.input_bytes.filter(|_| is_shared) {
                Ending::skipped(&reason).apply(&self.database, batch, Items::Longer(bytes)).await?;
            }
            return Ok(Ending::skipped(&reason).apply(&self.database, batch, this).await?);
        }
        let is_write = |call: &Call| {
            call.has_outside_effects()
                && call.replay.is_none()
                && call.child.is_none()
                && call.share(true) != Share::Returned
        };
        // A run that cannot be read may have done anything.
        let has_written = family.iter().any(|(_, history)| {
            history.chain.damage.is_some() || history.run().is_none_or(|run| run.calls().any(is_write))
        });
        Ok(Ending { state: "failed", reason: None, has_written }.apply(&self.database, batch, this).await?)
    }

    /// For when the projection has not said so already.
    pub(super) async fn note_started(&self, runs: &[(Uuid, &str)]) -> sqlx::Result<()> {
        let note = sqlx::query(
            "update batch_items set state = new.state from unnest($1, $2) as new (run_id, state) where batch_items.run_id = new.run_id
             and new.run_id in (select run_id from batch_items where run_id = any ($1) and state = 'starting' for update skip locked)",
        );
        let (ids, states): (Vec<_>, Vec<_>) = runs.iter().copied().unzip();
        note.bind(ids).bind(states).execute(&self.database).await.map(drop)
    }

    /// Some of those that have not been told yet. Returns whether there were any.
    pub(super) async fn cancel_items(&self, tenant: &str, batch: Uuid) -> Result<bool> {
        let find = sqlx::query_as(
            "select position, run_id from batch_items where batch_id = $1 and state in ('starting', 'running', 'parked') and reason is null limit 200",
        );
        let open: Vec<(i32, Uuid)> = find.bind(batch).fetch_all(&self.database).await?;
        let cancel = async |(position, run): (i32, Uuid)| -> Result<()> {
            let key = RunKey::new(tenant, run);
            let Some(run) = self.log.load(&key).await?.chain.run else {
                return Ok(Ending::skipped(CANCELLED).apply(&self.database, batch, Items::Starting(position)).await?);
            };
            self.note_started(&[(key.run, item_state(run.status()))]).await?;
            family::cancel(&self.log, &key, "batch", CANCELLED).await?;
            let note = sqlx::query("update batch_items set reason = $3 where batch_id = $1 and position = $2");
            Ok(note.bind(batch).bind(position).bind(CANCELLED).execute(&self.database).await.map(drop)?)
        };
        let cancels = Vec::from_iter(open.iter().copied().map(cancel));
        stream::iter(cancels).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(!open.is_empty())
    }

    /// Each step can be repeated, and gives way to a retry.
    pub(super) async fn end_batch(&self, tenant: &str, id: Uuid) -> Result<()> {
        let end = sqlx::query_as(
            "update batches set ended_at = coalesce(ended_at, now()) where id = $1 and completed + failed + skipped = items
             returning cardinality(retries), key_id",
        );
        let Some((retries, key_id)): Option<(i32, String)> = end.bind(id).fetch_optional(&self.database).await? else {
            return Ok(());
        };
        let fabric = Principal { caller: access::operator(tenant), scopes: Vec::new(), key: None };
        let data = self.batch(&fabric.caller, id).await?;
        if let Some(timestamp) = data.completed_at.filter(|_| !data.evaluation) {
            let payload = BatchEnded { kind: BATCH_ENDED.to_owned(), timestamp, batch_id: id, data };
            self.peers.webhooks().announce_batch(fabric.put(retries, payload)).await?;
        }
        let mut transaction = self.database.begin().await?;
        let close = sqlx::query("update batches set is_announced = true where id = $1 and cardinality(retries) = $2");
        close.bind(id).bind(retries).execute(&mut *transaction).await?;
        delegates::retire(&mut transaction, &key_id).await?;
        Ok(transaction.commit().await?)
    }
}
