//! Holding a run's cap at admission. A tenant's concurrent admissions share one database commit.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use chrono::{Datelike, NaiveDate};
use futures::{StreamExt, stream::FuturesUnordered};
use praxa_contract::{ErrorCode, Problem, Timestamp, timestamp};
use praxa_journal::now_ms;
use praxa_proto::api::{ReserveRequest, ReserveResponse};
use praxa_service::{Failure, Outcome, projection, random_id};
use sqlx::PgConnection;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold, signed},
    settle::Settlement,
};

/// Of all tenants on their way in, and of one tenant behind its own transaction.
pub const MAX_WAITING: usize = 8192;

pub type Waiting = (ReserveRequest, oneshot::Sender<Outcome<ReserveResponse>>);

/// Holds, by run and by the hash of the request.
type Standing = HashMap<Uuid, HashMap<String, ReserveResponse>>;

/// One limit on a reservation: the tenant's credit, or a key's cap.
struct Allowance {
    name: &'static str,
    /// What is left once what is held is taken off.
    free: i64,
    held: i64,
}

/// What a key has held and spent today, and this month.
#[derive(Clone, Copy, Default)]
struct KeyUse {
    day: (i64, i64),
    month: (i64, i64),
}

impl Billing {
    pub async fn hold(&self, request: ReserveRequest) -> Outcome<ReserveResponse> {
        match self.queue_reservation(request.clone()).await {
            // The holds in the way may belong to runs that the caller has just seen end.
            Err(refusal) if refusal.0.code == ErrorCode::EntitlementFailed && refusal.0.retryable => {
                _ = projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_millis(500)).await;
                self.queue_reservation(request).await
            }
            answer => answer,
        }
    }

    async fn queue_reservation(&self, request: ReserveRequest) -> Outcome<ReserveResponse> {
        let (sender, answer) = oneshot::channel();
        _ = self.reservations.try_send((request, sender));
        answer.await.unwrap_or_else(|_| Err(Problem::unavailable("Billing").into()))
    }

    /// Each tenant has one transaction at a time, which takes all that queued up behind the last.
    pub async fn take_reservations(&self, mut incoming: mpsc::Receiver<Waiting>) {
        let (mut queues, mut under_way) = (HashMap::<String, Vec<Waiting>>::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some(waiting) = incoming.recv() => match queues.get_mut(&waiting.0.tenant_id) {
                    Some(queue) if queue.len() >= MAX_WAITING => {}
                    Some(queue) => queue.push(waiting),
                    None => {
                        queues.insert(waiting.0.tenant_id.clone(), Vec::new());
                        under_way.push(self.answer_batch(waiting.0.tenant_id.clone(), vec![waiting]));
                    }
                },
                Some(tenant) = under_way.next() => match queues.get_mut(&tenant).map(std::mem::take) {
                    Some(batch) if !batch.is_empty() => under_way.push(self.answer_batch(tenant, batch)),
                    _ => _ = queues.remove(&tenant),
                },
                else => return,
            }
        }
    }

    async fn answer_batch(&self, tenant: String, batch: Vec<Waiting>) -> String {
        let (requests, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let answers =
            self.reserve_all(&tenant, &requests).await.unwrap_or_else(|failure| vec![Err(failure); requests.len()]);
        for (sender, answer) in senders.into_iter().zip(answers) {
            _ = sender.send(answer);
        }
        tenant
    }

    async fn reserve_all(&self, tenant: &str, requests: &[ReserveRequest]) -> Outcome<Vec<Outcome<ReserveResponse>>> {
        let runs = requests
            .iter()
            .map(|request| request.run_id.parse())
            .collect::<Result<Vec<Uuid>, _>>()
            .map_err(Failure::internal)?;
        if let Some(answers) = self.reserve_at_once(tenant, requests, &runs).await? {
            return Ok(answers);
        }
        let mut transaction = self.database.begin().await?;
        let mut account = Account::lock(&mut transaction, tenant).await?;
        let now = timestamp(now_ms());
        let admit_by = now + self.context.config.billing.admit_within_seconds.0;
        let (mut standing, settled) = earlier_holds(&mut transaction, &runs, now).await?;
        let mut key_use = key_use(&mut transaction, tenant, requests, now.date_naive()).await?;

        let (mut answers, mut opened) = (Vec::new(), (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new()));
        for (request, run) in requests.iter().zip(runs) {
            if settled.contains(&run) || request.only_if_new && standing.contains_key(&run) {
                answers.push(Ok(ReserveResponse { is_known: true, ..ReserveResponse::default() }));
                continue;
            }
            if let Some(hold) = standing.get(&run).and_then(|holds| holds.get(&request.request_hash)) {
                answers.push(Ok(hold.clone()));
                continue;
            }
            let used = key_use.entry(request.api_key_id.clone()).or_default();
            answers.push(self.grant(&account, request, *used).map_err(Failure::from).map(|amount| {
                let (id, api_key_id) = (random_id::<16>("hold_"), request.api_key_id.clone());
                account.open(&Hold {
                    id: id.clone(),
                    api_key_id: api_key_id.clone(),
                    day: now.date_naive(),
                    amount,
                    parked: false,
                });
                (used.day.0, used.month.0) = (used.day.0 + amount, used.month.0 + amount);
                opened.extend([(id.clone(), run, request.request_hash.clone(), api_key_id, amount)]);
                let hold = response(id, amount, admit_by);
                standing.entry(run).or_default().insert(request.request_hash.clone(), hold.clone());
                hold
            }));
        }
        if !opened.0.is_empty() {
            sqlx::query(
                "insert into holds (tenant_id, day, admit_by, id, run_id, request_hash, api_key_id, amount)
                 select $1, $2, $3, * from unnest($4, $5, $6, $7, $8)",
            )
            .bind(tenant)
            .bind(now.date_naive())
            .bind(admit_by)
            .bind(opened.0)
            .bind(opened.1)
            .bind(opened.2)
            .bind(opened.3)
            .bind(opened.4)
            .execute(&mut *transaction)
            .await?;
            account.save(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(answers)
    }

    /// The usual case, in one round trip: new runs, no caps on their keys, and credit and room for all of them.
    async fn reserve_at_once(
        &self,
        tenant: &str,
        requests: &[ReserveRequest],
        runs: &[Uuid],
    ) -> Outcome<Option<Vec<Outcome<ReserveResponse>>>> {
        let has_cap = |request: &ReserveRequest| request.daily_cap_micros.or(request.monthly_cap_micros).is_some();
        if requests.iter().any(has_cap) || HashSet::<&Uuid>::from_iter(runs).len() < runs.len() {
            return Ok(None);
        }
        let (config, now) = (&self.context.config, timestamp(now_ms()));
        let admit_by = now + config.billing.admit_within_seconds.0;
        let ids: Vec<_> = requests.iter().map(|_| random_id::<16>("hold_")).collect();
        let amounts: Vec<_> = requests.iter().map(|request| signed(request.amount_micros)).collect();
        let opened = sqlx::query(include_str!("open_holds.sql"))
            .bind(tenant)
            .bind(now.date_naive())
            .bind(admit_by)
            .bind(i64::from(config.limits.waiting_runs_per_tenant.get()))
            .bind(&ids)
            .bind(runs)
            .bind(Vec::from_iter(requests.iter().map(|request| &request.request_hash)))
            .bind(Vec::from_iter(requests.iter().map(|request| &request.api_key_id)))
            .bind(&amounts)
            .bind(amounts.iter().copied().fold(0, i64::saturating_add))
            .execute(&self.database)
            .await?;
        let answers = ids.into_iter().zip(amounts).map(|(id, amount)| Ok(response(id, amount, admit_by)));
        Ok((opened.rows_affected() > 0).then(|| answers.collect()))
    }

    /// How much to hold, or why nothing can be.
    fn grant(&self, account: &Account, request: &ReserveRequest, used: KeyUse) -> Result<i64, Problem> {
        let max_waiting = self.context.config.limits.waiting_runs_per_tenant.get();
        if account.waiting_runs >= max_waiting.into() {
            let detail = format!("The tenant has {max_waiting} runs queued or running, which is its limit.");
            return Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(1000));
        }
        let cap = |name, cap: Option<u64>, (held, spent): (i64, i64)| {
            cap.map(|cap| Allowance { name, free: signed(cap) - held - spent, held })
        };
        let allowances = [
            Some(Allowance {
                name: "The tenant's credit",
                free: account.balance.available_micros,
                held: account.balance.held_micros,
            }),
            cap("The key's daily cap", request.daily_cap_micros, used.day),
            cap("The key's monthly cap", request.monthly_cap_micros, used.month),
        ];
        let wanted = signed(request.amount_micros);
        let mut granted = wanted;
        for Allowance { name, free, held } in
            allowances.into_iter().flatten().filter(|allowance| allowance.free < wanted)
        {
            if request.may_shrink && held == 0 && free > 0 {
                granted = granted.min(free);
                continue;
            }
            let detail = format!(
                "{name} has {free} micros left, with {held} more held by other runs, and this run needs {wanted}."
            );
            let problem = Problem::new(ErrorCode::EntitlementFailed, detail);
            let holds_are_the_cause = free + held >= if request.may_shrink { 1 } else { wanted };
            return Err(if holds_are_the_cause { problem.retry_after(1000) } else { problem });
        }
        Ok(granted)
    }
}

fn response(hold_id: String, amount: i64, admit_by: Timestamp) -> ReserveResponse {
    ReserveResponse {
        hold_id,
        granted_micros: amount.unsigned_abs(),
        admit_by_ms: admit_by.timestamp_millis(),
        is_known: false,
    }
}

/// The holds that a retried admission can use again, and the runs that are already settled.
async fn earlier_holds(
    transaction: &mut PgConnection,
    runs: &[Uuid],
    now: Timestamp,
) -> sqlx::Result<(Standing, HashSet<Uuid>)> {
    let holds: Vec<(Uuid, String, String, i64, Timestamp)> = sqlx::query_as(
        "select run_id, request_hash, id, amount, admit_by from holds where run_id = any ($1) and (admitted or admit_by > $2)",
    )
    .bind(runs)
    .bind(now)
    .fetch_all(&mut *transaction)
    .await?;
    let settled = sqlx::query_scalar("select run_id from receipts where run_id = any ($1)")
        .bind(runs)
        .fetch_all(transaction)
        .await?;
    let mut standing = Standing::new();
    for (run, hash, id, amount, admit_by) in holds {
        standing.entry(run).or_default().insert(hash, response(id, amount, admit_by));
    }
    Ok((standing, settled.into_iter().collect::<HashSet<Uuid>>()))
}

async fn key_use(
    transaction: &mut PgConnection,
    tenant: &str,
    requests: &[ReserveRequest],
    today: NaiveDate,
) -> sqlx::Result<HashMap<String, KeyUse>> {
    let capped = requests.iter().filter(|request| request.daily_cap_micros.or(request.monthly_cap_micros).is_some());
    let keys: Vec<_> = capped.map(|request| request.api_key_id.as_str()).collect();
    let mut key_use = HashMap::<String, KeyUse>::new();
    if keys.is_empty() {
        return Ok(key_use);
    }
    let days: Vec<(String, NaiveDate, i64, i64)> =
        sqlx::query_as("select api_key_id, day, held, spent from key_days where tenant_id = $1 and api_key_id = any ($2) and day >= $3")
            .bind(tenant)
            .bind(keys)
            .bind(today.with_day(1))
            .fetch_all(transaction)
            .await?;
    for (key, day, held, spent) in days {
        let used = key_use.entry(key).or_default();
        used.month = (used.month.0 + held, used.month.1 + spent);
        if day == today {
            used.day = (held, spent);
        }
    }
    Ok(key_use)
}
