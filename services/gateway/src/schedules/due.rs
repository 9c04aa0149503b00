//! Making firings: of the times that have come, and by hand.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use praxa_contract::{
    ErrorCode, Problem, Timestamp,
    schedule::{Firing, FiringStatus},
};
use praxa_service::{Result, audit};
use serde_json::json;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{FiringRow, MAX_FIRINGS, check_key, lock_existing, timing_in};
use crate::{Gateway, principal::Principal, restore::MAY_HAVE_RUN};

pub const TICK: Duration = Duration::from_millis(250);
/// A longer gap between two looks is an outage.
const MAX_GAP: TimeDelta = TimeDelta::seconds(3);
const AT_ONCE: usize = 500;
pub(super) const SUPERSEDED: &str = "It was missed, and a later time has come.";
/// How often a trigger looks whether its firing has been tried.
const TRIGGER_LOOKS: usize = 100;

/// When this replica last came back, and when it last looked for due times.
pub struct Schedules(Mutex<(Timestamp, Timestamp)>);

impl Default for Schedules {
    fn default() -> Self {
        Self(Mutex::new((Utc::now(), Utc::now())))
    }
}

impl Schedules {
    /// What was due before this is late because of an outage, and not because there is much to do.
    pub(super) fn awake_since(&self) -> Timestamp {
        self.0.lock().0
    }

    fn note_look(&self, now: Timestamp) {
        let (awake_since, looked_at) = &mut *self.0.lock();
        if now - std::mem::replace(looked_at, now) > MAX_GAP {
            *awake_since = now;
        }
    }
}

#[derive(sqlx::FromRow)]
struct Due {
    serial: i64,
    tenant_id: String,
    timing: String,
    next_at: Timestamp,
    restored_at: Option<Timestamp>,
    pending: i64,
}

/// Keeps the latest of those that have ended.
async fn forget_old_firings(transaction: &mut PgConnection, schedules: &[i64]) -> sqlx::Result<()> {
    let forget = sqlx::query(
        "delete from firings where id in (
             select old.id from unnest($1) as wanted, lateral (
                 select id from firings where schedule = wanted and status <> 'pending' order by serial desc offset $2
             ) as old
         )",
    );
    forget.bind(schedules).bind(MAX_FIRINGS).execute(transaction).await.map(drop)
}

impl Gateway {
    pub async fn make_due_firings(&self) -> Result<()> {
        // Without the log this is an outage, and its times are missed ones.
        praxa_journal::check_connection(&self.context.nats)?;
        while self.make_some_firings().await? == AT_ONCE {}
        Ok(())
    }

    /// A firing is stored in the transaction that moves its schedule's next time, so there is one for each time.
    async fn make_some_firings(&self) -> Result<usize> {
        let mut transaction = self.database.begin().await?;
        let now = Utc::now();
        let find = sqlx::query_as(
            "select serial, tenant_id, timing, next_at, restored_at, (select count(*) from firings where schedule = schedules.serial and status = 'pending') as pending
             from schedules where next_at <= $1 order by next_at limit $2 for no key update skip locked",
        );
        let due: Vec<Due> = find.bind(now).bind(AT_ONCE as i64).fetch_all(&mut *transaction).await?;
        self.schedules.note_look(now);
        let (mut firings, mut next_times) = (Vec::new(), Vec::new());
        for Due { serial, tenant_id, timing, next_at, restored_at, pending } in &due {
            let mut add = |due_at, reason: Option<String>| {
                let reason = if Some(due_at) <= *restored_at { Some(MAY_HAVE_RUN.to_owned()) } else { reason };
                let status = if reason.is_some() { "skipped" } else { "pending" };
                firings.push(json!({"schedule": serial, "tenant_id": tenant_id, "due_at": due_at, "status": status, "reason": reason}));
            };
            next_times.push(match timing_in(timing) {
                Ok(timing) => {
                    let times = timing.due(*next_at, now);
                    times[1..].iter().rev().for_each(|at| add(*at, Some(SUPERSEDED.to_owned())));
                    add(
                        times[0],
                        (*pending >= MAX_FIRINGS).then(|| format!("{MAX_FIRINGS} firings were waiting already.")),
                    );
                    timing.after(times[0])
                }
                Err(failure) => {
                    add(*next_at, Some(format!("The schedule has stopped, since it can no longer be read: {failure}")));
                    None
                }
            });
        }
        if !due.is_empty() {
            let schedules = praxa_service::column(&due, |due| due.serial);
            let store = sqlx::query(
                "with moved as (update schedules set next_at = new.at from unnest($1, $2) as new (serial, at) where schedules.serial = new.serial)
                 insert into firings (schedule, tenant_id, due_at, status, reason)
                 select schedule, tenant_id, due_at, status, reason from json_populate_recordset(null::firings, $3::json)",
            );
            store.bind(&schedules).bind(next_times).bind(json!(firings).to_string()).execute(&mut *transaction).await?;
            forget_old_firings(&mut transaction, &schedules).await?;
        }
        transaction.commit().await?;
        Ok(due.len())
    }

    /// Answers once the firing has been tried, or after some seconds.
    pub async fn trigger_schedule(
        &self,
        principal: &Principal,
        id: &str,
        idempotency_key: Option<String>,
    ) -> Result<Firing> {
        let (caller, mut transaction) = (&principal.caller, self.database.begin().await?);
        let row = lock_existing(&mut transaction, principal, id).await?;
        let earlier = sqlx::query_scalar("select id from firings where schedule = $1 and idempotency_key = $2");
        let firing: Uuid = match earlier
            .bind(row.serial)
            .bind(&idempotency_key)
            .fetch_optional(&mut *transaction)
            .await?
        {
            Some(firing) => firing,
            None => {
                check_key(&row)?;
                let insert = sqlx::query_scalar(
                    "insert into firings (schedule, tenant_id, due_at, triggered_by, idempotency_key) select $1, $2, now(), $3, $4
                     where (select count(*) from firings where schedule = $1 and status = 'pending') < $5 returning id",
                );
                let insert =
                    insert.bind(row.serial).bind(&caller.tenant_id).bind(&caller.subject).bind(idempotency_key);
                let full = || {
                    Problem::new(ErrorCode::RateLimited, format!("{MAX_FIRINGS} firings are waiting already."))
                        .retry_after(5000)
                };
                let firing = insert.bind(MAX_FIRINGS).fetch_optional(&mut *transaction).await?.ok_or_else(full)?;
                forget_old_firings(&mut transaction, &[row.serial]).await?;
                audit::record(&mut transaction, caller, "schedule.triggered", json!({"id": id})).await?;
                firing
            }
        };
        transaction.commit().await?;
        for looks in 1.. {
            tokio::time::sleep(TICK / 5).await;
            let find = sqlx::query_as::<_, FiringRow>("select * from firings where id = $1").bind(firing);
            let Some(found) = find.fetch_optional(&self.database).await?.map(FiringRow::shown).transpose()? else {
                break;
            };
            if found.status != FiringStatus::Pending || found.reason.is_some() || looks == TRIGGER_LOOKS {
                return Ok(found);
            }
        }
        Err(Problem::not_found("schedule").into())
    }
}
