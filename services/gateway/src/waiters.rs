//! Joining a repeated request to the run of the first, for clients that have no idempotency key to send.
//!
//! A run can be joined until its outcome has been sent on an open connection, or for ten minutes after it ends.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use praxa_proto::api::Caller;
use praxa_run::{Run, RunKey};
use praxa_service::Result;
use sqlx::{PgExecutor, PgPool};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

/// A gateway that dies gives up its holds within this.
pub const HOLD: Duration = Duration::from_secs(3);
pub const RENEWAL: Duration = Duration::from_secs(1);
const JOINABLE_AFTER_END: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Waiters {
    database: PgPool,
    held: Arc<Mutex<HashSet<i64>>>,
}

pub enum Joining {
    /// Any number of connections may wait for one run.
    Shared { tag: Option<String> },
    /// A run that another connection still has after this long is left to that one.
    Alone { patience: Duration },
}

/// One request's wait for a run. Dropping it leaves the outcome uncollected.
pub struct Waiter {
    pub key: RunKey,
    waiters: Waiters,
    serial: i64,
}

#[derive(sqlx::FromRow)]
struct Joinable {
    run_id: Uuid,
    is_held: bool,
}

impl Waiters {
    pub fn new(database: &PgPool) -> Self {
        Self { database: database.clone(), held: Arc::default() }
    }

    /// Names the run that the request joins, or else the one that it is to start.
    pub async fn enter(&self, caller: &Caller, request_hash: &str, joining: Joining) -> Result<Waiter> {
        let (is_alone, tag, patience) = match joining {
            // Such a run is held only while its outcome is being sent, and that decides whether it can be joined.
            Joining::Shared { tag } => (false, tag, HOLD + RENEWAL),
            Joining::Alone { patience } => (true, None, patience),
        };
        let deadline = Instant::now() + patience;
        loop {
            let mut transaction = self.database.begin().await?;
            praxa_service::advisory_lock(&mut transaction, &caller.tenant_id, request_hash).await?;
            let found = joinable(&mut *transaction, caller, request_hash).await?;
            if found.as_ref().is_some_and(|found| found.is_held) && Instant::now() < deadline {
                transaction.rollback().await?;
                sleep(Duration::from_millis(40)).await;
                continue;
            }
            let run =
                found.filter(|found| !(is_alone && found.is_held)).map_or_else(Uuid::now_v7, |found| found.run_id);
            let waiter = self.add(&mut *transaction, caller, request_hash, run, tag).await?;
            if is_alone {
                waiter.hold_with(&mut *transaction).await?;
            }
            transaction.commit().await?;
            return Ok(waiter);
        }
    }

    /// For a request that names the run.
    pub async fn attend(&self, caller: &Caller, run: &Run, tag: Option<String>) -> Result<Waiter> {
        self.add(&self.database, caller, &run.terms.request_hash, run.key.run, tag).await
    }

    /// The client has given up on this request, whatever is sent to it, or was. The request may not have entered yet.
    pub async fn cancel(&self, caller: &Caller, tag: &str) -> Result<()> {
        for statement in [
            "insert into cancelled_requests (tenant_id, subject, tag) values ($1, $2, $3) on conflict do nothing",
            "update waiters set is_cancelled = true where tag = $3 and tenant_id = $1 and subject = $2",
        ] {
            sqlx::query(statement)
                .bind(&caller.tenant_id)
                .bind(&caller.subject)
                .bind(tag)
                .execute(&self.database)
                .await?;
        }
        Ok(())
    }

    pub async fn renew_holds(&self) -> sqlx::Result<()> {
        let held = Vec::from_iter(self.held.lock().iter().copied());
        if held.is_empty() {
            return Ok(());
        }
        let renew = sqlx::query(
            "update waiters set held_until = now() + make_interval(secs => $2) where serial = any ($1) and held_until > '-infinity'",
        );
        renew.bind(held).bind(HOLD.as_secs_f64()).execute(&self.database).await.map(drop)
    }

    /// A run that the index lacks was never admitted, or the index is being rebuilt.
    pub async fn sweep(&self) -> sqlx::Result<()> {
        let forget = sqlx::query(
            "with lapsed as (delete from cancelled_requests where created_at < now() - interval '1 hour' returning *)
             update waiters set is_cancelled = true from lapsed
             where (waiters.tag, waiters.tenant_id, waiters.subject) = (lapsed.tag, lapsed.tenant_id, lapsed.subject)",
        );
        forget.execute(&self.database).await?;
        let sweep = sqlx::query(
            "delete from waiters where coalesce(
                 (select outcome is not null and updated_at < now() - make_interval(secs => $1) from runs where id = run_id),
                 created_at < now() - interval '7 days')",
        );
        sweep.bind(JOINABLE_AFTER_END.as_secs_f64()).execute(&self.database).await.map(drop)
    }

    async fn add(
        &self,
        database: impl PgExecutor<'_>,
        caller: &Caller,
        request_hash: &str,
        run: Uuid,
        tag: Option<String>,
    ) -> Result<Waiter> {
        let insert = sqlx::query_scalar(
            "insert into waiters (tenant_id, subject, request_hash, run_id, tag) values ($1, $2, $3, $4, $5) returning serial",
        );
        let insert = insert.bind(&caller.tenant_id).bind(&caller.subject).bind(request_hash).bind(run).bind(tag);
        let serial = insert.fetch_one(database).await?;
        Ok(Waiter { key: RunKey::new(&caller.tenant_id, run), waiters: self.clone(), serial })
    }

    fn let_go(&self, serial: i64, has_collected: bool) {
        let (database, was_held) = (self.database.clone(), self.held.lock().remove(&serial));
        if was_held {
            // If this fails the hold lapses, and the outcome counts as uncollected.
            let update = sqlx::query(
                "update waiters set held_until = '-infinity', has_collected = $2, is_cancelled = is_cancelled or exists (
                     select from cancelled_requests as early
                     where (early.tag, early.tenant_id, early.subject) = (waiters.tag, waiters.tenant_id, waiters.subject))
                 where serial = $1",
            );
            tokio::spawn(async move { update.bind(serial).bind(has_collected).execute(&database).await });
        }
    }
}

/// A request that was refused has no run for its repeats to join.
pub async fn leave_if_refused<T>(waiter: Option<&Waiter>, admitted: Result<T>) -> Result<T> {
    if let Some(waiter) = waiter.filter(|_| admitted.as_ref().is_err_and(|failure| failure.0.status < 500)) {
        sqlx::query("delete from waiters where serial = $1")
            .bind(waiter.serial)
            .execute(&waiter.waiters.database)
            .await?;
    }
    admitted
}

async fn joinable(
    database: impl PgExecutor<'_>,
    caller: &Caller,
    request_hash: &str,
) -> sqlx::Result<Option<Joinable>> {
    sqlx::query_as(
        "select run_id, max(held_until) > clock_timestamp() as is_held from waiters left join runs on runs.id = run_id
         where request_hash = $3 and waiters.tenant_id = $1 and waiters.subject = $2
           and (is_cancelled or not has_collected)
           and (outcome is null or updated_at > now() - make_interval(secs => $4))
           and not exists (
               select from waiters as other where other.run_id = waiters.run_id and has_collected and not is_cancelled)
         group by run_id order by is_held, min(serial) limit 1",
    )
    .bind(&caller.tenant_id)
    .bind(&caller.subject)
    .bind(request_hash)
    .bind(JOINABLE_AFTER_END.as_secs_f64())
    .fetch_optional(database)
    .await
}

impl Waiter {
    /// Call it before the outcome is sent. A repeat of the request then waits to learn whether it was collected.
    pub async fn hold(&self) -> Result<()> {
        self.hold_with(&self.waiters.database).await
    }

    /// It must be held.
    pub fn collected(self) {
        self.waiters.let_go(self.serial, true);
    }

    async fn hold_with(&self, database: impl PgExecutor<'_>) -> Result<()> {
        self.waiters.held.lock().insert(self.serial);
        let hold = sqlx::query(
            "update waiters set held_until = clock_timestamp() + make_interval(secs => $2) where serial = $1",
        );
        Ok(hold.bind(self.serial).bind(HOLD.as_secs_f64()).execute(database).await.map(drop)?)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.waiters.let_go(self.serial, false);
    }
}
