//! Schedules. A time that has come is first stored as a firing, and then started under a key derived from that.

mod due;
mod starting;
mod timing;

use std::{collections::HashMap, sync::Arc};

use chrono::{SubsecRound, TimeDelta, Utc};
pub use due::{Schedules, TICK};
use praxa_contract::{
    ErrorCode, Identifier, Page, PageQuery, Problem, Timestamp,
    access::Scope,
    schedule::{Firing, Schedule, ScheduleRequest},
};
use praxa_proto::api::Caller;
use praxa_service::{Result, audit, column};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection};
use timing::Timing;
use uuid::Uuid;

use crate::{Gateway, auth::delegates, batches::any_item, principal::Principal};

const MAX_SCHEDULES: i64 = 20_000;
const MAX_DEFINITION_BYTES: usize = 256 << 10;
/// Of each schedule: how many that have ended are kept, and how many may be pending.
const MAX_FIRINGS: i64 = 100;
const WITH_KEY: &str = "select schedules.*, ended_because from schedules left join delegates on delegates.id = key_id";

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    subject: String,
    key_id: String,
    timing: String,
    definition: String,
    paused: bool,
    warnings: Vec<String>,
    next_at: Option<Timestamp>,
    last_run_id: Option<Uuid>,
    last_batch_id: Option<Uuid>,
    last_file_id: Option<String>,
    updated_at: Timestamp,
    ended_because: Option<String>,
}

#[derive(sqlx::FromRow)]
struct FiringRow {
    id: Uuid,
    schedule: i64,
    due_at: Timestamp,
    status: String,
    run_id: Option<Uuid>,
    batch_id: Option<Uuid>,
    reason: Option<String>,
    triggered_by: Option<String>,
}

impl FiringRow {
    fn shown(self) -> Result<Firing> {
        let Self { id, due_at: at, run_id, batch_id, reason, triggered_by, .. } = self;
        Ok(Firing {
            id,
            at,
            status: serde_json::from_value(self.status.into())?,
            run_id,
            batch_id,
            reason,
            triggered_by,
        })
    }
}

fn timing_in(stored: &str) -> Result<Timing> {
    Ok(Timing::of(&serde_json::from_str(stored)?)?)
}

/// No other change of it goes on until the transaction ends. Only its maker and an administrator may make one.
async fn lock(
    transaction: &mut PgConnection,
    Principal { caller, scopes, .. }: &Principal,
    id: &str,
) -> Result<Option<Row>> {
    praxa_service::advisory_lock(transaction, &caller.tenant_id, id).await?;
    let find =
        format!("{WITH_KEY} where schedules.tenant_id = $1 and schedules.id = $2 for no key update of schedules");
    match sqlx::query_as::<_, Row>(AssertSqlSafe(find))
        .bind(&caller.tenant_id)
        .bind(id)
        .fetch_optional(transaction)
        .await?
    {
        Some(row) if row.subject != caller.subject && !scopes.contains(&Scope::Admin) => {
            let detail = "That schedule is someone else's. Only its maker, or an administrator, can change or fire it.";
            Err(Problem::new(ErrorCode::AuthorizationFailed, detail).into())
        }
        row => Ok(row),
    }
}

/// One that the caller cannot see is missing.
async fn lock_existing(transaction: &mut PgConnection, principal: &Principal, id: &str) -> Result<Row> {
    match lock(transaction, principal, id).await {
        Err(failure) if failure.0.status == 403 && !principal.caller.sees_whole_tenant => None,
        locked => locked?,
    }
    .ok_or_else(|| Problem::not_found("schedule").into())
}

fn check_key(row: &Row) -> Result<(), Problem> {
    let ended = |why: &String| Problem::conflict(format!("{why} Put the schedule again, to give it a new key."));
    row.ended_because.as_ref().map(ended).map_or(Ok(()), Err)
}

/// A time that passed while its request was on the way still counts.
fn first_time(timing: &Timing) -> Result<Timestamp, Problem> {
    let now = Utc::now().trunc_subsecs(3);
    match timing {
        Timing::At(_) => {
            timing.after(now - TimeDelta::minutes(1)).ok_or_else(|| Problem::invalid_field("at", "is in the past"))
        }
        _ => timing.after(now).ok_or_else(|| Problem::invalid_field("cron", "names no time that will come")),
    }
}

fn timing_json(ScheduleRequest { cron, every_seconds, at, timezone, .. }: &ScheduleRequest) -> String {
    json!({"cron": cron, "everySeconds": every_seconds, "at": at, "timezone": timezone}).to_string()
}

impl Gateway {
    /// Returns its warnings.
    pub async fn check_schedule(
        self: &Arc<Self>,
        principal: &Principal,
        id: &str,
        request: &ScheduleRequest,
    ) -> Result<Vec<String>> {
        Identifier::check("id", id)?;
        if json!(request).to_string().len() > MAX_DEFINITION_BYTES {
            return Err(Problem::invalid_field("$", "is larger than 256 KiB. Put a batch's items in a file")
                .with_status(413)
                .into());
        }
        if let Err(past) = first_time(&Timing::of(request)?) {
            let kept = sqlx::query("select from schedules where tenant_id = $1 and id = $2 and timing = $3");
            kept.bind(principal.tenant())
                .bind(id)
                .bind(timing_json(request))
                .fetch_optional(&self.database)
                .await?
                .ok_or(past)?;
        }
        let (member, checked) = match (&request.request, request.batch.clone()) {
            (Some(task), None) => (
                "request",
                match Self::refuse_unread(task).map_err(Into::into).and_then(|()| self.kept_task(principal, task, None))
                {
                    Ok(submission) => self.rehearse_admission(principal, submission).await,
                    Err(failure) => Err(failure),
                },
            ),
            (None, Some(batch)) if batch.idempotency_key.is_some() => (
                "batch",
                Err(Problem::invalid_field("idempotencyKey", "has no place here, since each firing gets its own")
                    .into()),
            ),
            (None, Some(mut batch)) => {
                // A file that goes by its name is uploaded later.
                if batch.items.is_none() && batch.file_id.is_none() && batch.file_name.take().is_some() {
                    batch.items = Some(vec![any_item()]);
                }
                ("batch", self.check_batch(principal, &mut batch).await.map(|checked| checked.warnings))
            }
            _ => return Err(Problem::invalid_field("request", "give either request or batch").into()),
        };
        Ok(checked.map_err(|failure| failure.0.within(member))?)
    }

    /// It keeps its firings, and its next time unless its timing has changed.
    pub async fn put_schedule(
        self: &Arc<Self>,
        principal: &Principal,
        id: &str,
        request: ScheduleRequest,
    ) -> Result<()> {
        let warnings = self.check_schedule(principal, id, &request).await?;
        let (timing, paused, caller) = (Timing::of(&request)?, request.paused == Some(true), &principal.caller);
        let stored_timing = timing_json(&request);
        let mut transaction = self.database.begin().await?;
        let next_at = match lock(&mut transaction, principal, id).await? {
            Some(earlier) => {
                delegates::retire(&mut transaction, &earlier.key_id).await?;
                let has_same_timing = earlier.timing == stored_timing;
                if has_same_timing {
                    earlier.next_at.or_else(|| timing.after(Utc::now().trunc_subsecs(3)))
                } else {
                    Some(first_time(&timing)?)
                }
            }
            // Its time may have passed while the stores were slow, and it would then never fire.
            None => Some(first_time(&timing)?),
        };
        let key_id = delegates::create(&mut transaction, principal, &format!("schedule {id}"), None).await?;
        let put = sqlx::query(
            "insert into schedules (tenant_id, id, subject, key_id, timing, definition, paused, next_at, warnings)
             select $1, $2, $3, $4, $5, $6, $7, $8, $10 where (select count(*) from schedules where tenant_id = $1 and id <> $2) < $9
             on conflict (tenant_id, id) do update
             set subject = $3, key_id = $4, timing = $5, definition = $6, paused = $7, next_at = $8, warnings = $10, updated_at = now()",
        );
        let put = put.bind(&caller.tenant_id).bind(id).bind(&caller.subject).bind(&key_id).bind(stored_timing);
        let put = put.bind(json!(request.in_full()).to_string()).bind(paused).bind(next_at.filter(|_| !paused));
        if put.bind(MAX_SCHEDULES).bind(warnings).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::conflict(format!("A tenant may have {MAX_SCHEDULES} schedules.")).into());
        }
        audit::record(&mut transaction, caller, "schedule.set", json!({"id": id, "keyId": key_id, "paused": paused}))
            .await?;
        Ok(transaction.commit().await?)
    }

    /// It stays its maker's. The times that pass during a pause are not made up for.
    pub async fn pause_schedule(&self, principal: &Principal, id: &str, paused: bool) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let row = lock_existing(&mut transaction, principal, id).await?;
        let next_at = if paused {
            None
        } else {
            check_key(&row)?;
            row.next_at.or(timing_in(&row.timing)?.after(Utc::now().trunc_subsecs(3)))
        };
        let change =
            sqlx::query("update schedules set paused = $2, next_at = $3, updated_at = now() where serial = $1");
        change.bind(row.serial).bind(paused).bind(next_at).execute(&mut *transaction).await?;
        let action = if paused { "schedule.paused" } else { "schedule.resumed" };
        audit::record(&mut transaction, &principal.caller, action, json!({"id": id})).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn delete_schedule(&self, principal: &Principal, id: &str) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let row = lock_existing(&mut transaction, principal, id).await?;
        sqlx::query("delete from schedules where serial = $1").bind(row.serial).execute(&mut *transaction).await?;
        delegates::retire(&mut transaction, &row.key_id).await?;
        audit::record(&mut transaction, &principal.caller, "schedule.deleted", json!({"id": id})).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn schedule(&self, caller: &Caller, id: &str) -> Result<Schedule> {
        let found = self.find_schedules(caller, "=", id, 1, MAX_FIRINGS).await?.pop();
        Ok(found.ok_or_else(|| Problem::not_found("schedule"))?)
    }

    pub async fn schedule_page(&self, caller: &Caller, page: PageQuery) -> Result<Page<Schedule>> {
        let limit = page.limit()?;
        let found = self.find_schedules(caller, ">", &page.cursor.unwrap_or_default(), limit + 1, 1).await?;
        Ok(Page::of(found.into_iter().map(|schedule| (schedule.id.clone(), schedule)), limit))
    }

    async fn find_schedules(
        &self,
        caller: &Caller,
        comparison: &'static str,
        id: &str,
        limit: u32,
        firings: i64,
    ) -> Result<Vec<Schedule>> {
        let find = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{WITH_KEY} where schedules.tenant_id = $1 and ($2 or schedules.subject = $3) and schedules.id {comparison} $4 order by schedules.id limit $5"
        )));
        let find = find.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        let rows = find.bind(i64::from(limit)).fetch_all(&self.database).await?;
        let find = sqlx::query_as::<_, FiringRow>(
            "select latest.* from unnest($1) as wanted, lateral (select * from firings where schedule = wanted order by serial desc limit $2) as latest
             order by serial desc",
        );
        let mut fired = HashMap::<i64, Vec<Firing>>::new();
        for firing in find.bind(column(&rows, |row| row.serial)).bind(firings).fetch_all(&self.database).await? {
            fired.entry(firing.schedule).or_default().push(firing.shown()?);
        }
        let shown = |row: Row| {
            let (paused, timing) = (row.paused || row.ended_because.is_some(), timing_in(&row.timing).ok());
            let next_times = std::iter::successors(row.next_at.filter(|_| !paused), |at| timing.as_ref()?.after(*at));
            Ok(Schedule {
                definition: ScheduleRequest { paused: Some(paused), ..serde_json::from_str(&row.definition)? },
                next_times: next_times.take(5).collect(),
                firings: fired.remove(&row.serial).unwrap_or_default(),
                id: row.id,
                subject: row.subject,
                key_id: row.key_id,
                paused_reason: row.ended_because,
                warnings: row.warnings,
                updated_at: row.updated_at,
            })
        };
        rows.into_iter().map(shown).collect()
    }
}
