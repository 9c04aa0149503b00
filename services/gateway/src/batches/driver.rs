//! Starting one tenant's items, in the capacity that its other runs leave.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use futures::{StreamExt, future::join_all, stream};
use praxa_contract::{ErrorCode, Timestamp};
use praxa_run::{
    Run, RunKey,
    events::{CapSource, Status},
};
use praxa_service::{Result, column};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{
    dealing::Dealer,
    ending::{Ending, Items},
    item_state,
};
use crate::{Gateway, auth::delegates, principal::Principal};

/// Of the tenant's admissions at once. A batch's part doubles from one while none is refused.
const MAX_BURST: usize = 32;
const TIDIED_AT_ONCE: usize = 4;
/// For this long after the tenant has started another run, its batches start one item each [`PACE`].
const COURTESY: TimeDelta = TimeDelta::seconds(30);
const PACE: Duration = Duration::from_millis(25);
const PACED_BURST: usize = 8;
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct Driver {
    gateway: Arc<Gateway>,
    tenant: String,
    batches: HashMap<Uuid, Learned>,
    dealer: Dealer,
    other_run_at: Option<Timestamp>,
}

#[derive(Default)]
struct Learned {
    burst: usize,
    /// No item is tried until then, or until one of the batch's own has ended.
    rests_until: Option<Instant>,
    /// The items up to this one wait for their own users' budgets, and are tried again when the rest have been.
    passed_over: i32,
    /// How many calls at once its model's provider takes.
    provider_limit: Option<usize>,
    last_failure: Option<String>,
}

#[derive(sqlx::FromRow)]
struct Open {
    id: Uuid,
    key_id: String,
    schedule_id: Option<String>,
    max_cost: i64,
    spent: i64,
    concurrency: i32,
    waiting_reason: Option<String>,
    is_cancelled: bool,
    is_eval: bool,
    is_over: bool,
    /// Not parked.
    running: i64,
    has_ended_items: bool,
    has_waiting_items: bool,
}

#[derive(sqlx::FromRow)]
struct Item {
    position: i32,
    attempt: i32,
    body: Option<String>,
}

#[derive(Default)]
struct Step {
    has_moved: bool,
    /// The places ran out before every batch had one. Those that could not use theirs now rest, so the others can go at once.
    has_passed_over: bool,
}

/// A quarter of any limit is left for the tenant's other runs.
fn share_of(limit: usize) -> usize {
    (limit - limit.div_ceil(4)).max(1)
}

impl Driver {
    pub fn new(gateway: Arc<Gateway>, tenant: String) -> Self {
        Self { gateway, tenant, batches: HashMap::new(), dealer: Dealer::default(), other_run_at: None }
    }

    /// The longer nothing has happened, the less often it looks.
    pub async fn run(mut self) {
        let (gateway, mut progress_at, mut last_failure) = (self.gateway.clone(), Instant::now(), None);
        loop {
            let changed = gateway.batches.changed.notified();
            let step = self.step().await;
            last_failure = last_failure.filter(|_| step.is_err());
            let step = self.unless_failed(step, None, &mut last_failure);
            if step.has_moved {
                progress_at = Instant::now();
            } else if !step.has_passed_over {
                let shortest = if self.is_paced() { PACE * PACED_BURST as u32 / 2 } else { MIN_PAUSE };
                _ = timeout((progress_at.elapsed() / 4).clamp(shortest, MAX_PAUSE), changed).await;
                _ = gateway.runs.catch_up(MAX_PAUSE).await;
            }
        }
    }

    fn is_paced(&self) -> bool {
        self.other_run_at.is_some_and(|at| Utc::now() - at < COURTESY)
    }

    /// A failure is logged once, however often it repeats.
    fn unless_failed<T: Default>(&self, outcome: Result<T>, batch_id: Option<Uuid>, last: &mut Option<String>) -> T {
        outcome.unwrap_or_else(|failure| {
            let (error, batch_id) = (failure.to_string(), batch_id.map(tracing::field::display));
            if last.replace(error.clone()).is_none_or(|last| last != error) {
                tracing::warn!(
                    error,
                    tenant_id = self.tenant,
                    batch_id,
                    "driving batches failed, and will be tried again"
                );
            }
            T::default()
        })
    }

    /// The batches go side by side, so that a slow service delays them once and not once each.
    async fn step(&mut self) -> Result<Step> {
        let find = sqlx::query_as(
            "select id, key_id, schedule_id, max_cost, usage[5] as spent, concurrency, waiting_reason, is_cancelled, repeats is not null as is_eval,
                 completed + failed + skipped = items as is_over,
                 (select count(*) from batch_items where batch_id = batches.id and state = 'running') as running,
                 exists (select from batch_items where batch_id = batches.id and state = 'ended') as has_ended_items,
                 exists (select from batch_items where batch_id = batches.id and state in ('starting', 'waiting')) as has_waiting_items
             from batches where tenant_id = $1 and not is_announced order by ended_at nulls first, serial limit 200",
        );
        let open: Vec<Open> = find.bind(&self.tenant).fetch_all(&self.gateway.database).await?;
        let free = self.free_places().await?.saturating_sub(open.iter().map(|batch| batch.running as usize).sum());
        let mut learned = Vec::from_iter(open.iter().map(|batch| self.batches.remove(&batch.id).unwrap_or_default()));
        let tidying = Vec::from_iter(open.iter().map(|batch| self.tidy(batch)));
        let tidied: Vec<_> = stream::iter(tidying).buffered(TIDIED_AT_ONCE).collect().await;

        let wanted = open.iter().zip(&mut learned).zip(&tidied).map(|((batch, learned), tidied)| {
            tidied.as_ref().map_or(0, |has_ended_items| self.wanted(batch, learned, *has_ended_items))
        });
        let wanted = Vec::from_iter(wanted);
        let places = self.dealer.deal(free.min(MAX_BURST), &wanted);

        let (this, paces, mut rounds) = (&*self, &AtomicU32::new(1), Vec::new());
        for (((batch, learned), tidied), &places) in open.iter().zip(&mut learned).zip(tidied).zip(&places) {
            rounds.push(async move {
                let round = async { Ok(tidied? | (places > 0 && this.start(batch, places, paces, learned).await?)) };
                this.unless_failed(round.await, Some(batch.id), &mut learned.last_failure)
            });
        }
        let has_moved = join_all(rounds).await.contains(&true);
        self.batches = open.iter().map(|batch| batch.id).zip(learned).collect();
        let has_passed_over =
            free > 0 && wanted.iter().zip(&places).any(|(wanted, places)| *wanted > 0 && *places == 0);
        Ok(Step { has_moved, has_passed_over })
    }

    /// For all of the tenant's batches together.
    async fn free_places(&mut self) -> Result<usize> {
        let limits = &self.gateway.context.config.limits;
        let limit = limits.concurrent_runs_per_tenant.min(limits.concurrent_runs).get();
        let share = share_of(limit.min(limits.waiting_runs_per_tenant.get() as usize));
        let look = sqlx::query_as(
            "select (select count(*) from (select from runs where tenant_id = $1 and status = any ($2) and batch_id is null limit $3) as busy),
                 (select max(created_at) from (select * from runs where tenant_id = $1 order by position desc limit 100) as latest
                  where batch_id is null and parent_id is null)",
        );
        let look = look.bind(&self.tenant).bind([Status::Queued as i32, Status::Running as i32]).bind(share as i64);
        let (busy, latest): (i64, Option<Timestamp>) = look.fetch_one(&self.gateway.database).await?;
        self.other_run_at = self.other_run_at.max(latest);
        Ok(share - busy as usize)
    }

    /// Counts the items that have ended, and ends or cancels what is due for that.
    async fn tidy(&self, batch: &Open) -> Result<bool> {
        let (gateway, tenant) = (&self.gateway, &self.tenant);
        if batch.is_over {
            return gateway.end_batch(tenant, batch.id).await.map(|()| true);
        }
        let has_counted = batch.has_ended_items && gateway.count_ended_items(tenant, batch.id, batch.is_eval).await?;
        Ok(batch.is_cancelled && gateway.cancel_items(tenant, batch.id).await? || has_counted)
    }

    /// How many items it would start now.
    fn wanted(&self, batch: &Open, learned: &mut Learned, has_ended_items: bool) -> usize {
        learned.rests_until = learned.rests_until.filter(|until| !has_ended_items && *until > Instant::now());
        if batch.is_cancelled || !batch.has_waiting_items || learned.rests_until.is_some() {
            return 0;
        }
        let most = (batch.concurrency as usize).min(learned.provider_limit.map_or(usize::MAX, share_of));
        learned.burst = learned.burst.clamp(1, if self.is_paced() { PACED_BURST } else { MAX_BURST });
        most.saturating_sub(batch.running as usize).min(learned.burst)
    }

    fn key_of(&self, batch: &Open, item: &Item) -> RunKey {
        RunKey::for_occasion(&self.tenant, &format!("batch/{}/{}/{}", batch.id, item.position, item.attempt))
    }

    /// Marking comes before admitting, so that a cancel knows where to look.
    async fn next_items(&self, batch: &Open, after: i32, count: usize) -> Result<Vec<Item>> {
        let find = sqlx::query_as(
            "(select position, attempt, body from batch_items where batch_id = $1 and state = 'starting' and position > $3 order by position limit $2) union all
             (select position, attempt, body from batch_items where batch_id = $1 and state = 'waiting' and position > $3 order by position limit $2)
             order by position limit $2",
        );
        let mut items: Vec<Item> =
            find.bind(batch.id).bind(count as i64).bind(after).fetch_all(&self.gateway.database).await?;
        let mark = sqlx::query_scalar(
            "update batch_items set state = 'starting', run_id = new.run_id from unnest($2, $3, $4) as new (position, attempt, run_id)
             where batch_id = $1 and (batch_items.position, batch_items.attempt) = (new.position, new.attempt) and new.position in (
                 select position from batch_items where batch_id = $1 and position = any ($2) and state in ('starting', 'waiting')
                 for update skip locked
             ) returning new.position",
        );
        let mark =
            mark.bind(batch.id).bind(column(&items, |item| item.position)).bind(column(&items, |item| item.attempt));
        let marked: Vec<i32> =
            mark.bind(column(&items, |item| self.key_of(batch, item).run)).fetch_all(&self.gateway.database).await?;
        items.retain(|item| marked.contains(&item.position));
        Ok(items)
    }

    /// The batch rests afterwards, unless every item was started in full or given up. `paces` is how long the step's next item waits.
    async fn start(&self, batch: &Open, count: usize, paces: &AtomicU32, learned: &mut Learned) -> Result<bool> {
        let database = &self.gateway.database;
        learned.rests_until = Some(Instant::now() + MAX_PAUSE);
        let burst = std::mem::replace(&mut learned.burst, 1);
        let Ok(principal) = &delegates::principal(database, &batch.key_id).await? else { return Ok(false) };
        let request: String =
            sqlx::query_scalar("select request from batches where id = $1").bind(batch.id).fetch_one(database).await?;
        let (request, items) =
            (serde_json::from_str(&request)?, self.next_items(batch, learned.passed_over, count).await?);
        if items.is_empty() {
            learned.passed_over = 0;
            return Ok(false);
        }
        let pace = if self.is_paced() { PACE } else { Duration::ZERO };
        let admit = async |item: &Item| {
            if !pace.is_zero() {
                sleep(pace * paces.fetch_add(1, Ordering::Relaxed)).await;
            }
            self.admit(batch, principal, &request, item).await
        };
        let admissions = join_all(Vec::from_iter(items.iter().map(admit))).await;

        let (mut started, mut waiting_reason, mut took_the_rest) = (Vec::new(), None, false);
        let (mut has_moved, mut is_held_up) = (false, false);
        for (item, admission) in items.iter().zip(admissions) {
            let problem = match admission {
                Ok(run) => {
                    let provider = run
                        .terms
                        .models
                        .first()
                        .and_then(|model| self.gateway.context.config.providers.get(&model.provider));
                    learned.provider_limit = provider.map(|provider| provider.concurrent_calls.get());
                    took_the_rest |= run.budget().cap_source() == CapSource::Batch;
                    started.push((run.key.run, item_state(run.status())));
                    continue;
                }
                Err(failure) => failure.0,
            };
            let ending = match problem.code {
                // A suspension, too, is lifted some day.
                _ if problem.retryable || problem.status >= 500 || problem.status == 403 => {
                    is_held_up |= problem.field_errors.is_empty();
                    learned.passed_over = if is_held_up { learned.passed_over } else { item.position };
                    waiting_reason = Some(problem.detail);
                    continue;
                }
                ErrorCode::EntitlementFailed => Ending::skipped(&problem.detail),
                _ => Ending::refused(&problem.detail),
            };
            ending.apply(database, batch.id, Items::Starting(item.position)).await?;
            if problem.code == ErrorCode::EntitlementFailed && batch.spent >= batch.max_cost {
                ending.apply(database, batch.id, Items::Waiting).await?;
            }
            has_moved = true;
        }
        self.gateway.note_started(&started).await?;
        if waiting_reason != batch.waiting_reason {
            sqlx::query("update batches set waiting_reason = $2 where id = $1")
                .bind(batch.id)
                .bind(&waiting_reason)
                .execute(database)
                .await?;
        }
        (learned.burst, learned.rests_until) = match waiting_reason {
            _ if is_held_up || took_the_rest => (1, learned.rests_until),
            Some(_) => (PACED_BURST, Some(Instant::now() + MAX_PAUSE / 10)),
            None => (burst * 2, None),
        };
        Ok(has_moved || !started.is_empty())
    }

    async fn admit(
        &self,
        batch: &Open,
        principal: &Principal,
        request: &Map<String, Value>,
        item: &Item,
    ) -> Result<Run> {
        let erased = || praxa_contract::Problem::invalid("The item has been erased.");
        let body = item.body.as_deref().ok_or_else(erased)?;
        let mut submission = match batch.is_eval {
            true => self.gateway.try_of(principal, &serde_json::from_value(request.clone().into())?, body).await?,
            false => self.gateway.kept_task(principal, request, Some(serde_json::from_str(body)?))?,
        };
        (submission.terms.batch_id, submission.batch_total) = (batch.id.to_string(), batch.max_cost.unsigned_abs());
        submission.terms.schedule_id = batch.schedule_id.clone().unwrap_or_default();
        let admission = self.gateway.admissions.admit(principal, &self.key_of(batch, item), submission).await?;
        admission.history.chain.run.ok_or_else(praxa_service::access::no_such_run)
    }
}
