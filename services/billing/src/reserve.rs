//! Holding a run's cap at admission. A tenant's concurrent admissions share one database commit.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use chrono::{Datelike, NaiveDate};
use futures::{StreamExt, stream::FuturesUnordered};
use praxa_contract::{ErrorCode, Problem, timestamp};
use praxa_journal::now_ms;
use praxa_json::text::dollars;
use praxa_proto::{
    api::{ReserveRequest, ReserveResponse},
    run::CapSource,
};
use praxa_service::{Failure, Result, projection, random_id};
use sqlx::PgConnection;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold, KeySums, signed},
    settle::Settlement,
};

/// Of all tenants on their way in, and of one tenant behind its own transaction.
pub const MAX_WAITING: usize = 8192;

pub type Waiting = (ReserveRequest, oneshot::Sender<Result<ReserveResponse>>);

/// What billing already knows of some runs.
struct Earlier {
    holds: HashMap<Uuid, Vec<Hold>>,
    settled: HashSet<Uuid>,
}

#[derive(sqlx::FromRow)]
struct KeyDay {
    api_key_id: String,
    day: NaiveDate,
    #[sqlx(flatten)]
    sums: KeySums,
}

/// One limit on a reservation: the tenant's credit, or a key's cap.
struct Allowance {
    name: &'static str,
    source: CapSource,
    /// What is left once what is held is taken off.
    free: i64,
    held: i64,
}

/// What a key has held and spent today, and this month.
#[derive(Clone, Copy, Default)]
struct KeyUse {
    day: KeySums,
    month: KeySums,
}

impl Billing {
    pub async fn hold(&self, request: ReserveRequest) -> Result<ReserveResponse> {
        match self.queue_reservation(request.clone()).await {
            // The holds in the way may belong to runs that the caller has just seen end.
            Err(refusal) if refusal.0.code == ErrorCode::EntitlementFailed && refusal.0.retryable => {
                _ = projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_millis(500)).await;
                self.queue_reservation(request).await
            }
            answer => answer,
        }
    }

    async fn queue_reservation(&self, request: ReserveRequest) -> Result<ReserveResponse> {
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

    async fn reserve_all(&self, tenant: &str, requests: &[ReserveRequest]) -> Result<Vec<Result<ReserveResponse>>> {
        let runs = requests
            .iter()
            .map(|request| request.run_id.parse())
            .collect::<Result<Vec<Uuid>, _>>()
            .map_err(Failure::internal)?;
        let mut transaction = self.database.begin().await?;
        let mut account = Account::lock(&mut transaction, tenant).await?;
        let now = timestamp(now_ms());
        let admit_by = now + self.context.config.billing.admit_within_seconds.0;
        let Earlier { mut holds, settled } = earlier(&mut transaction, &runs).await?;
        let mut key_use = key_use(&mut transaction, tenant, requests, now.date_naive()).await?;

        let mut answers = Vec::new();
        for (request, run_id) in requests.iter().zip(runs) {
            let holds = holds.entry(run_id).or_default();
            if settled.contains(&run_id) || request.only_if_new && !holds.is_empty() {
                answers.push(Ok(ReserveResponse { is_known: true, ..ReserveResponse::default() }));
                continue;
            }
            let serves_again =
                |hold: &&Hold| hold.request_hash == request.request_hash && (hold.admitted || hold.admit_by > now);
            if let Some(hold) = holds.iter().find(serves_again) {
                answers.push(Ok(response(hold)));
                continue;
            }
            let used = key_use.entry(request.api_key_id.clone()).or_default();
            answers.push(self.grant(&account, request, *used).map_err(Failure::from).map(|(amount, source)| {
                let hold = Hold {
                    id: random_id::<16>("hold_"),
                    run_id,
                    request_hash: request.request_hash.clone(),
                    api_key_id: request.api_key_id.clone(),
                    day: now.date_naive(),
                    amount,
                    admit_by,
                    admitted: false,
                    parked: false,
                };
                (used.day.held, used.month.held) = (used.day.held + amount, used.month.held + amount);
                account.open(hold.clone());
                ReserveResponse { limited_by: source.into(), ..response(holds.push_mut(hold)) }
            }));
        }
        account.save(&mut transaction).await?;
        transaction.commit().await?;
        Ok(answers)
    }

    /// How much to hold and what limited that, or why nothing can be.
    fn grant(&self, account: &Account, request: &ReserveRequest, used: KeyUse) -> Result<(i64, CapSource), Problem> {
        let max_waiting = self.context.config.limits.waiting_runs_per_tenant.get();
        if account.waiting_runs >= max_waiting.into() {
            let detail = format!("The tenant has {max_waiting} runs queued or running, which is its limit.");
            return Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(1000));
        }
        let cap = |name, source, cap: Option<u64>, KeySums { held, spent }| {
            cap.map(|cap| Allowance { name, source, free: signed(cap) - held - spent, held })
        };
        let allowances = [
            Some(Allowance {
                name: "The tenant's credit",
                source: CapSource::Credit,
                free: account.books.available,
                held: account.books.held,
            }),
            cap("The key's daily cap", CapSource::DailyCap, request.daily_cap_micros, used.day),
            cap("The key's monthly cap", CapSource::MonthlyCap, request.monthly_cap_micros, used.month),
        ];
        let wanted = signed(request.amount_micros);
        let mut granted = (wanted, CapSource::Unspecified);
        for Allowance { name, source, free, held } in
            allowances.into_iter().flatten().filter(|allowance| allowance.free < wanted)
        {
            if request.may_shrink && held == 0 && free > 0 {
                granted = granted.min((free, source));
                continue;
            }
            let [left, others, needed] = [free, held, wanted].map(dollars);
            let detail =
                format!("{name} has {left} left, with {others} more held by other runs, and this run needs {needed}.");
            let problem = Problem::new(ErrorCode::EntitlementFailed, detail);
            let holds_are_the_cause = free + held >= if request.may_shrink { 1 } else { wanted };
            return Err(if holds_are_the_cause { problem.retry_after(1000) } else { problem });
        }
        Ok(granted)
    }
}

fn response(hold: &Hold) -> ReserveResponse {
    ReserveResponse {
        hold_id: hold.id.clone(),
        granted_micros: hold.amount.unsigned_abs(),
        admit_by_ms: hold.admit_by.timestamp_millis(),
        ..ReserveResponse::default()
    }
}

/// Call it with the account locked, since settling a run swaps its hold for a receipt.
async fn earlier(transaction: &mut PgConnection, runs: &[Uuid]) -> sqlx::Result<Earlier> {
    let mut holds = HashMap::<Uuid, Vec<Hold>>::new();
    let find = sqlx::query_as::<_, Hold>("select * from holds where run_id = any ($1)").bind(runs);
    for hold in find.fetch_all(&mut *transaction).await? {
        holds.entry(hold.run_id).or_default().push(hold);
    }
    let settled = sqlx::query_scalar::<_, Uuid>("select run_id from receipts where run_id = any ($1)").bind(runs);
    Ok(Earlier { holds, settled: settled.fetch_all(transaction).await?.into_iter().collect() })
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
    let days =
        sqlx::query_as("select api_key_id, day, held, spent from key_days where tenant_id = $1 and api_key_id = any ($2) and day >= $3")
            .bind(tenant)
            .bind(keys)
            .bind(today.with_day(1))
            .fetch_all(transaction)
            .await?;
    for KeyDay { api_key_id, day, sums } in days {
        let used = key_use.entry(api_key_id).or_default();
        used.month = KeySums { held: used.month.held + sums.held, spent: used.month.spent + sums.spent };
        if day == today {
            used.day = sums;
        }
    }
    Ok(key_use)
}
