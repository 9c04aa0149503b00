//! Starting the run or the batch of each pending firing, or saying why not. A schedule's firings go one at a time.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use praxa_contract::{
    Identifier, Timestamp,
    schedule::{Overlap, ScheduleRequest},
};
use praxa_json::text::visible;
use praxa_run::RunKey;
use praxa_service::{Result, access, sweep};
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::{Row, WITH_KEY, due::SUPERSEDED};
use crate::{Gateway, auth::delegates, batches::Origin};

/// A firing that the tenant's other work leaves no money or room for is tried for at least this long.
const PATIENCE_WHEN_BUSY: TimeDelta = TimeDelta::minutes(10);
/// Tenants take turns. A subquery, since a join that was planned while none were pending would compare every pair.
const PENDING: &str = "select id from firings
    where status = 'pending' and next_try_at <= now()
        and serial = (select min(serial) from firings as first where first.schedule = firings.schedule and status = 'pending')
    order by row_number() over (partition by tenant_id order by next_try_at)";

#[derive(sqlx::FromRow)]
struct Pending {
    id: Uuid,
    schedule: i64,
    tenant_id: String,
    due_at: Timestamp,
    created_at: Timestamp,
    triggered_by: Option<String>,
    reason: Option<String>,
    refused_at: Option<Timestamp>,
    give_up_at: Option<Timestamp>,
    /// Of its schedule's latest firing that was not made by hand.
    latest_due_at: Option<Timestamp>,
}

enum Fate {
    Run(Uuid),
    Batch(Uuid),
    Skipped(String),
    /// With how long it may go on being refused, if it was.
    Waits(String, Option<TimeDelta>),
}

impl Gateway {
    pub async fn start_firings(self: &Arc<Self>) -> Result<()> {
        sweep::all(&self.database, PENDING, |(id,): (Uuid,)| self.start_firing(id)).await
    }

    async fn start_firing(self: &Arc<Self>, id: Uuid) -> Result<()> {
        let find = sqlx::query_as::<_, Pending>(
            "select *, (select due_at from firings as other where other.schedule = firings.schedule and triggered_by is null order by serial desc limit 1)
                 as latest_due_at
             from firings where id = $1 and status = 'pending'",
        );
        let Some(firing) = find.bind(id).fetch_optional(&self.database).await? else { return Ok(()) };
        let find =
            sqlx::query_as::<_, Row>(AssertSqlSafe(format!("{WITH_KEY} where serial = $1"))).bind(firing.schedule);
        let Some(schedule) = find.fetch_optional(&self.database).await? else { return Ok(()) };
        let request: ScheduleRequest = serde_json::from_str(&schedule.definition)?;
        // A second's grace, since another replica may have been about to start it.
        let catch_up = TimeDelta::seconds(request.catch_up_seconds.unwrap_or_default().max(1).into());
        let fate = self.fire(&schedule, request, &firing, catch_up).await.unwrap_or_else(|failure| match failure.0 {
            problem if problem.status >= 500 => Fate::Waits(problem.detail, Some(catch_up)),
            problem if problem.retryable => Fate::Waits(problem.detail, Some(catch_up.max(PATIENCE_WHEN_BUSY))),
            problem => Fate::Skipped(problem.detail),
        });
        let (status, run, batch, reason, patience) = match fate {
            Fate::Run(run) => ("started", Some(run), None, None, None),
            Fate::Batch(batch) => ("started", None, Some(batch), None, None),
            Fate::Skipped(reason) => ("skipped", None, None, Some(reason), None),
            Fate::Waits(reason, patience) => ("pending", None, None, Some(reason), patience),
        };
        let refused_at = patience.map(|_| firing.refused_at.unwrap_or_else(Utc::now));
        // The schedule's row is locked first, as everywhere.
        let record = sqlx::query(
            "with locked as (
                 update schedules set last_run_id = case when $3 = 'started' then $4 else last_run_id end,
                     last_batch_id = case when $3 = 'started' then $5 else last_batch_id end,
                     last_file_id = coalesce((select file_id from batches where id = $5), last_file_id)
                 where serial = $2 and exists (select from firings where id = $1 and status = 'pending') returning serial
             )
             update firings set status = $3, run_id = $4, batch_id = $5, reason = $6, refused_at = $7, give_up_at = $8,
                 next_try_at = now() + least((now() - created_at) / 8, interval '10 seconds')
             where id = $1 and status = 'pending' and schedule = (select serial from locked)",
        );
        let record = record
            .bind(id)
            .bind(schedule.serial)
            .bind(status)
            .bind(run)
            .bind(batch)
            .bind(reason.as_deref().map(visible));
        let give_up_at = refused_at.zip(patience).map(|(since, patience)| since + patience);
        if let Some((since, until)) = firing.refused_at.zip(firing.give_up_at) {
            // Those that came due meanwhile were held up as well, though they were never tried.
            let hold_up = sqlx::query(
                "update firings set refused_at = due_at, give_up_at = due_at + ($3 - $2), reason = $4
                 where schedule = $1 and status = 'pending' and triggered_by is null and refused_at is null and due_at > $2",
            );
            hold_up.bind(schedule.serial).bind(since).bind(until).bind(&firing.reason).execute(&self.database).await?;
        }
        Ok(record.bind(refused_at).bind(give_up_at).execute(&self.database).await.map(drop)?)
    }

    async fn fire(
        self: &Arc<Self>,
        schedule: &Row,
        request: ScheduleRequest,
        firing: &Pending,
        catch_up: TimeDelta,
    ) -> Result<Fate> {
        let (tenant, occasion) = (&firing.tenant_id, format!("firing/{}", firing.id));
        let key = RunKey::for_occasion(tenant, &occasion);
        // A replica may have started it, and died before it could say so.
        let made = sqlx::query_scalar("select id from batches where id = $1").bind(key.run);
        if let Some(batch) = made.fetch_optional(&self.database).await? {
            return Ok(Fate::Batch(batch));
        } else if self.log.load(&key).await?.run().is_some() {
            return Ok(Fate::Run(key.run));
        }
        let principal = match delegates::principal(&self.database, &schedule.key_id).await? {
            Ok(principal) => principal,
            Err(why) => {
                let pause = sqlx::query("update schedules set next_at = null where serial = $1 and key_id = $2");
                pause.bind(schedule.serial).bind(&schedule.key_id).execute(&self.database).await?;
                return Ok(Fate::Skipped(why));
            }
        };
        let overlap = request.overlap.unwrap_or_default();
        if schedule.paused && firing.triggered_by.is_none() {
            return Ok(Fate::Skipped("The schedule was paused.".to_owned()));
        } else if let Some(why) = firing.missed(self.schedules.awake_since(), overlap, catch_up) {
            return Ok(Fate::Skipped(why));
        } else if overlap != Overlap::Allow
            && let Some(open) = self.unended(tenant, schedule).await?
        {
            let why = format!("The {open}, which an earlier firing started, had not ended.");
            return Ok(if overlap == Overlap::Queue {
                Fate::Waits(why.replace("had not", "has not"), None)
            } else {
                Fate::Skipped(why)
            });
        }
        if let Some(mut batch) = request.batch {
            if let Some(name) = batch.file_name.take() {
                let latest = self.catalog.files.latest_named(&principal.caller, &name).await?;
                let Some(id) = latest.filter(|id| Some(id) != schedule.last_file_id.as_ref()) else {
                    return Ok(Fate::Skipped(format!("{} has uploaded no new file named {name:?}.", schedule.subject)));
                };
                batch.file_id = Some(Identifier(id));
            }
            let origin = Origin::Firing { batch_id: key.run, schedule_id: &schedule.id, key_id: &schedule.key_id };
            return self.create_batch(&principal, batch, origin).await.map(Fate::Batch);
        }
        let mut submission = self.kept_task(&principal, &request.request.unwrap_or_default(), None)?;
        submission.terms.schedule_id = schedule.id.clone();
        self.admissions.admit(&principal, &key, submission).await.map(|_| Fate::Run(key.run))
    }

    /// What the schedule started last, if that has not ended.
    async fn unended(&self, tenant: &str, schedule: &Row) -> Result<Option<String>> {
        if let Some(id) = schedule.last_run_id {
            let history = self.log.load(&RunKey::new(tenant, id)).await?;
            return Ok(history.run().filter(|run| run.finished.is_none()).map(|_| format!("run {id}")));
        }
        let Some(id) = schedule.last_batch_id else { return Ok(None) };
        let batch = match self.batch(&access::operator(tenant), id).await {
            Err(failure) if failure.0.status == 404 => return Ok(None),
            batch => batch?,
        };
        // A paused batch would keep its schedule from firing for ever.
        let is_still = batch.completed_at.is_some() || batch.paused_reason.is_some() && batch.counts.running == 0;
        Ok((!is_still).then(|| format!("batch {id}")))
    }
}

impl Pending {
    /// Why it is too late for it, if it is.
    fn missed(&self, awake_since: Timestamp, overlap: Overlap, catch_up: TimeDelta) -> Option<String> {
        let now = Utc::now();
        // A replica whose clock is behind may have refused it before its own time.
        let is_superseded = |since: Timestamp| {
            self.triggered_by.is_none() && self.latest_due_at.is_some_and(|latest| latest > since.max(self.due_at))
        };
        if self.refused_at.is_some_and(is_superseded) || self.give_up_at.is_some_and(|at| at < now) {
            return Some(format!("It could not start in time. {}", self.reason.as_deref().unwrap_or_default()));
        }
        // One that was in the queue before the outage keeps its place.
        let was_queued = overlap == Overlap::Queue && self.created_at < awake_since;
        if self.due_at >= awake_since || was_queued {
            None
        } else if is_superseded(self.due_at) {
            Some(SUPERSEDED.to_owned())
        } else {
            (awake_since - self.due_at > catch_up).then(|| "It was missed by more than catchUpSeconds.".to_owned())
        }
    }
}
