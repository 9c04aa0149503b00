//! Holding a run's cap at admission. A tenant's concurrent admissions share one database commit.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use praxa_contract::{ErrorCode, FieldError, Problem, budget::BudgetPeriod, timestamp};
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
    Billing, budgets,
    ledger::{Account, Books, Hold, signed},
    settle::Settlement,
    tallies::{self, Sums, Tallies},
};

/// Of all tenants on their way in, and of one tenant behind its own transaction.
pub const MAX_WAITING: usize = 8192;

pub type Waiting = (ReserveRequest, oneshot::Sender<Result<ReserveResponse>>);

/// What billing already knows of some runs.
struct Earlier {
    holds: HashMap<Uuid, Vec<Hold>>,
    settled: HashSet<Uuid>,
}

/// One limit on a reservation: the tenant's credit, a key's cap, a budget or a batch's total.
struct Allowance {
    name: String,
    source: CapSource,
    /// What is left once what is held is taken off.
    free: i64,
    held: i64,
    is_one_users: bool,
}

/// The caps that some requests are under, and what is used of them.
struct Caps {
    budgets: HashMap<String, budgets::Row>,
    used: Tallies,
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
        let mut caps = Caps::read(&mut transaction, tenant, requests, now.date_naive()).await?;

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
            answers.push(self.grant(&account, request, &caps).map_err(Failure::from).map(|(amount, source)| {
                let hold = Hold {
                    id: random_id::<16>("hold_"),
                    run_id,
                    request_hash: request.request_hash.clone(),
                    api_key_id: request.api_key_id.clone(),
                    budget_tallies: budget_tallies(request),
                    day: now.date_naive(),
                    amount,
                    admit_by,
                    admitted: false,
                    parked: false,
                };
                hold.tallies().for_each(|name| caps.used.hold(name, amount));
                account.open(hold.clone());
                ReserveResponse { limited_by: source.into(), ..response(holds.push_mut(hold)) }
            }));
        }
        account.save(&mut transaction).await?;
        transaction.commit().await?;
        Ok(answers)
    }

    /// How much to hold and what limited that, or why nothing can be.
    fn grant(&self, account: &Account, request: &ReserveRequest, caps: &Caps) -> Result<(i64, CapSource), Problem> {
        let max_waiting = self.context.config.limits.waiting_runs_per_tenant.get();
        if account.waiting_runs >= max_waiting.into() {
            let detail = format!("The tenant has {max_waiting} runs queued or running, which is its limit.");
            return Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(1000));
        }
        let (name, Books { available: free, held, .. }) = ("The tenant's credit".to_owned(), account.books);
        let credit = Allowance { name, source: CapSource::Credit, free, held, is_one_users: false };
        let wanted = signed(request.amount_micros);
        let mut granted = (wanted, CapSource::Unspecified);
        for Allowance { name, source, free, held, is_one_users } in
            [credit].into_iter().chain(caps.of(request)?).filter(|allowance| allowance.free < wanted)
        {
            let may_shrink = request.may_shrink || source == CapSource::Batch;
            if may_shrink && held == 0 && free > 0 {
                granted = granted.min((free, source));
                continue;
            }
            let [left, others, needed] = [free.max(0), held, wanted].map(dollars);
            let detail =
                format!("{name} has {left} left, with {others} more held by other runs, and this run needs {needed}.");
            let field_errors =
                Vec::from_iter(is_one_users.then(|| FieldError::new("context.userId", "budget", &detail)));
            let problem = Problem { field_errors, ..Problem::new(ErrorCode::EntitlementFailed, detail) };
            let holds_are_the_cause = free + held >= if may_shrink { 1 } else { wanted };
            return Err(if holds_are_the_cause { problem.retry_after(1000) } else { problem });
        }
        let held_by_batch = batch_tally(request).map_or(0, |tally| caps.used.within(&tally, None).held);
        if held_by_batch > 0 && held_by_batch + granted.0 > free - granted.0 {
            let detail = "The batch would hold more of the tenant's credit than it leaves for other runs.";
            return Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(1000));
        }
        Ok(granted)
    }
}

fn response(hold: &Hold) -> ReserveResponse {
    ReserveResponse {
        hold_id: hold.id.clone(),
        granted_micros: hold.amount.unsigned_abs(),
        admit_by_ms: hold.admit_by.timestamp_millis(),
        knows_budgets: true,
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

/// A user's part is counted in every budget, so that one can be changed to or from `per`.
fn budget_tallies(request: &ReserveRequest) -> Vec<String> {
    let users = [""].into_iter().chain(Some(&*request.user_id).filter(|user| !user.is_empty()));
    let of_budgets = users.flat_map(|user| request.budget_ids.iter().map(|id| tallies::of_budget(id, user)));
    of_budgets.chain(batch_tally(request)).collect()
}

fn batch_tally(request: &ReserveRequest) -> Option<String> {
    (!request.batch_id.is_empty()).then(|| tallies::of_batch(&request.batch_id))
}

impl Caps {
    async fn read(
        transaction: &mut PgConnection,
        tenant: &str,
        requests: &[ReserveRequest],
        today: chrono::NaiveDate,
    ) -> sqlx::Result<Self> {
        let capped =
            requests.iter().filter(|request| request.daily_cap_micros.or(request.monthly_cap_micros).is_some());
        let names = Vec::from_iter(
            capped.map(|request| request.api_key_id.clone()).chain(requests.iter().flat_map(budget_tallies)),
        );
        let ids = Vec::from_iter(requests.iter().flat_map(|request| &request.budget_ids).map(String::as_str));
        Ok(Self {
            budgets: budgets::named(transaction, tenant, &ids).await?,
            used: Tallies::read(transaction, tenant, &names, today).await?,
        })
    }

    fn of(&self, request: &ReserveRequest) -> Result<Vec<Allowance>, Problem> {
        let allowance = |name: String, source, cap: i64, tally: &str, period| {
            let Sums { held, spent } = self.used.within(tally, period);
            Allowance { name, source, free: cap - held - spent, held, is_one_users: false }
        };
        let of_key = [
            ("The key's daily cap", CapSource::DailyCap, request.daily_cap_micros, BudgetPeriod::Day),
            ("The key's monthly cap", CapSource::MonthlyCap, request.monthly_cap_micros, BudgetPeriod::Month),
        ];
        let of_key = of_key.into_iter().filter_map(|(name, source, cap, period)| {
            Some(Ok(allowance(name.to_owned(), source, signed(cap?), &request.api_key_id, Some(period))))
        });
        let of_budgets = request.budget_ids.iter().map(|id| {
            let missing =
                || Problem::invalid(format!("There is no budget {id}, which the request, its key or an agent names."));
            let budget = self.budgets.get(id).ok_or_else(missing)?;
            let (name, user) = match (budget.is_per_user, &*request.user_id) {
                (false, _) => (format!("The budget {id}"), ""),
                (true, "") => {
                    return Err(Problem::invalid_field(
                        "context.userId",
                        format!("is needed, since the budget {id} is per user"),
                    ));
                }
                (true, user) => (format!("This user's part of the budget {id}"), user),
            };
            Ok(Allowance {
                is_one_users: budget.is_per_user,
                ..allowance(name, CapSource::Budget, budget.cap, &tallies::of_budget(id, user), budget.period())
            })
        });
        let of_batch = batch_tally(request).map(|tally| {
            Ok(allowance(
                "The batch's total".to_owned(),
                CapSource::Batch,
                signed(request.batch_total_micros),
                &tally,
                None,
            ))
        });
        of_batch.into_iter().chain(of_key).chain(of_budgets).collect()
    }
}
