//! Following the log: noting which holds are in use, and settling each run once, with its receipt.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use praxa_journal::{Entry, History, Log};
use praxa_receipt::{Link, Receipt, Signer};
use praxa_run::{RunKey, SealedCommit, events::event::Kind};
use praxa_service::{column, projection::Projection, telemetry};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    ledger::{Account, Hold, signed},
    recent::Recent,
    usage_rows,
};

/// Each may have a large prompt.
const READS_AT_ONCE: usize = 4;
/// A tenant's admissions wait while its account is locked, and each transaction costs a sync.
const TENANTS_AT_ONCE: usize = 4;

pub struct Settlement {
    log: Log,
    /// The first one signs.
    signers: Arc<[Signer]>,
    recent: Mutex<Recent>,
}

/// By tenant, in the order in which their accounts are locked.
#[derive(Default)]
pub struct Changes(BTreeMap<String, TenantChanges>);

#[derive(Default)]
struct TenantChanges {
    admitted_holds: Vec<String>,
    parked: HashMap<Uuid, bool>,
    ended: Vec<Ended>,
}

struct Signed {
    receipt: Receipt,
    jws: String,
    excess_micros: u64,
}

struct Ended {
    receipt: Receipt,
    hold_id: String,
    excess_micros: u64,
    span: tracing::Span,
}

impl Projection for Settlement {
    const NAME: &str = "settlement";

    type Source = Log;
    type Changes = Changes;

    async fn read(&self, batch: Vec<Entry>) -> anyhow::Result<Changes> {
        let (mut changes, mut finished, mut idle) = (Changes::default(), Vec::new(), Vec::new());
        for entry in batch.iter().filter(|entry| entry.commit.fenced_hold().is_none()) {
            let (key, mut recent) = (&entry.key, self.recent.lock());
            recent.add(entry);
            for (_, event) in entry.commit.events() {
                match event {
                    Kind::Admitted(terms) if terms.parent.is_none() => {
                        changes.of(&key.tenant).admitted_holds.push(terms.hold_id.clone());
                    }
                    Kind::Parked(parked) => {
                        idle.push(key.run);
                        // Children are not counted among a tenant's waiting runs, so their parent goes on being counted.
                        if !parked.for_children {
                            changes.of(&key.tenant).parked.insert(key.run, true);
                        }
                    }
                    Kind::Woken(_) => _ = changes.of(&key.tenant).parked.insert(key.run, false),
                    Kind::Finished(_) => finished.push((key.clone(), entry.position, recent.take(key.run))),
                    _ => {}
                }
            }
        }
        // Only now, since a batch from the archive has whole runs, and reading each again would keep it behind.
        idle.into_iter().for_each(|run| _ = self.recent.lock().take(run));
        let mut reads = stream::iter(finished)
            .map(|(key, position, kept)| self.read_ended(key, position, kept))
            .buffered(READS_AT_ONCE);
        while let Some(read) = reads.try_next().await? {
            let Some(ended) = read else { continue };
            changes.of(&ended.receipt.tenant_id).ended.push(ended);
        }
        Ok(changes)
    }

    fn split_off(Changes(tenants): &mut Changes) -> Option<Changes> {
        let is_large = tenants.len() > TENANTS_AT_ONCE;
        is_large.then(|| Changes(std::iter::from_fn(|| tenants.pop_first()).take(TENANTS_AT_ONCE).collect()))
    }

    async fn write(&self, transaction: &mut PgConnection, Changes(tenants): Changes) -> anyhow::Result<()> {
        for (tenant, changes) in tenants {
            let mut account = Account::lock(transaction, &tenant).await?;
            note_holds(transaction, &mut account, &changes).await?;
            if !changes.ended.is_empty() {
                self.settle(transaction, &mut account, changes.ended).await?;
            }
            account.save(transaction).await?;
        }
        Ok(())
    }
}

impl Changes {
    fn of(&mut self, tenant: &str) -> &mut TenantChanges {
        self.0.entry(tenant.to_owned()).or_default()
    }
}

impl Settlement {
    pub fn new(log: Log, signers: Arc<[Signer]>) -> Self {
        Self { log, signers, recent: Mutex::default() }
    }

    async fn read_ended(
        &self,
        key: RunKey,
        position: u64,
        kept: Option<Vec<(u64, SealedCommit)>>,
    ) -> anyhow::Result<Option<Ended>> {
        let tail = match kept {
            Some(commits) => self.log.fill(&key, commits).await?,
            None => self.log.read_through(&key, position).await?,
        };
        let history = History::of(key.clone(), &tail);
        let excess = tail.commits().flat_map(|commit| commit.events()).map(|(_, event)| match event {
            Kind::ModelEnded(ended) => ended.excess_micros,
            _ => 0,
        });
        let excess_micros = excess.fold(0, u64::saturating_add);
        let Some((run, receipt)) = history.run().zip(Receipt::of(&history.chain, tail.commits())) else {
            return Ok(None);
        };
        let span = tracing::info_span!("settle", otel.kind = "consumer", run_id = %key.run, tenant_id = key.tenant, trace_id = tracing::field::Empty);
        telemetry::continue_trace(&span, &run.terms.traceparent);
        Ok(Some(Ended { receipt, hold_id: run.terms.hold_id.clone(), excess_micros, span }))
    }

    async fn settle(
        &self,
        transaction: &mut PgConnection,
        account: &mut Account,
        ended: Vec<Ended>,
    ) -> sqlx::Result<()> {
        let (runs, hold_ids): (Vec<_>, Vec<_>) =
            ended.iter().map(|ended| (ended.receipt.run_id, ended.hold_id.clone())).unzip();
        let settled = sqlx::query_scalar("select run_id from receipts where run_id = any ($1)").bind(runs);
        let mut settled: HashSet<Uuid> = settled.fetch_all(&mut *transaction).await?.into_iter().collect();
        let holds = sqlx::query_as::<_, Hold>("delete from holds where tenant_id = $1 and id = any ($2) returning *")
            .bind(&account.tenant)
            .bind(hold_ids);
        let holds = holds.fetch_all(&mut *transaction).await?;
        let mut holds: HashMap<_, _> = holds.into_iter().map(|hold| (hold.id.clone(), hold)).collect();

        let signer = &self.signers[0];
        let mut rows = Vec::new();
        for Ended { mut receipt, hold_id, excess_micros, span } in ended {
            let _entered = span.entered();
            if !settled.insert(receipt.run_id) {
                continue;
            }
            let hold = holds.remove(&hold_id);
            let billed = &mut receipt.usage.billable_amount_micros;
            // A child has no hold, and its root pays for it.
            let unheld = match receipt.parent_run_id {
                Some(_) => 0,
                None => billed.saturating_sub(hold.as_ref().map_or(0, |hold| hold.amount.unsigned_abs())),
            };
            *billed -= unheld;
            hold.iter().for_each(|hold| account.close(hold, signed(*billed)));
            let excess_micros = excess_micros.saturating_add(unheld);
            if excess_micros > 0 {
                tracing::warn!(excess_micros, "a run cost more than its hold; the tenant pays the hold");
            }

            account.receipts += 1;
            receipt.link =
                Link { sequence: account.receipts.unsigned_abs(), previous_receipt: account.last_receipt_hash.take() };
            let (jws, hash) = signer.sign(&receipt);
            account.last_receipt_hash = Some(hash);
            report(&receipt, excess_micros);
            rows.push(Signed { receipt, jws, excess_micros });
        }
        sqlx::query(
            "with published as (insert into signing_keys values ($2) on conflict do nothing)
             insert into receipts (tenant_id, run_id, sequence, subject, jws, excess_micros) select $1, * from unnest($3, $4, $5, $6, $7)",
        )
        .bind(&account.tenant)
        .bind(&signer.public.x)
        .bind(column(&rows, |row| row.receipt.run_id))
        .bind(column(&rows, |row| signed(row.receipt.link.sequence)))
        .bind(column(&rows, |row| &row.receipt.subject))
        .bind(column(&rows, |row| &row.jws))
        .bind(column(&rows, |row| signed(row.excess_micros)))
        .execute(&mut *transaction)
        .await?;
        usage_rows::add(transaction, &column(&rows, |row| &row.receipt)).await
    }
}

fn report(receipt: &Receipt, excess_micros: u64) {
    let (outcome, billed_micros) = (praxa_contract::wire_name(receipt.outcome), receipt.usage.billable_amount_micros);
    tracing::info!(target: telemetry::RUN_ENDS, outcome, billed_micros, "a run has ended");
    let took = (receipt.completed_at - receipt.created_at).to_std().unwrap_or_default();
    metrics::histogram!("praxa_run_seconds", "outcome" => outcome).record(took);
    metrics::counter!("praxa_spend_micros_total").increment(if receipt.parent_run_id.is_none() {
        billed_micros
    } else {
        0
    });
    metrics::counter!("praxa_excess_micros_total").increment(excess_micros);
    for call in &receipt.model_calls {
        for (direction, tokens) in [("input", call.input_tokens), ("output", call.output_tokens)] {
            metrics::counter!("praxa_tokens_total", "model" => call.model.clone(), "direction" => direction)
                .increment(tokens);
        }
    }
}

async fn note_holds(
    transaction: &mut PgConnection,
    account: &mut Account,
    changes: &TenantChanges,
) -> sqlx::Result<()> {
    let closing: HashSet<_> = changes.ended.iter().map(|ended| &ended.hold_id).collect();
    let admitted: Vec<_> = changes.admitted_holds.iter().filter(|id| !closing.contains(id)).collect();
    if !admitted.is_empty() {
        let admit = sqlx::query("update holds set admitted = true where id = any ($1)").bind(admitted);
        admit.execute(&mut *transaction).await?;
    }
    if !changes.parked.is_empty() {
        let (runs, parked): (Vec<Uuid>, Vec<bool>) = changes.parked.iter().unzip();
        let changed: Vec<bool> = sqlx::query_scalar(
            "update holds set parked = latest.parked from unnest($1, $2) as latest (run_id, parked)
             where holds.run_id = latest.run_id and admitted and holds.parked <> latest.parked returning holds.parked",
        )
        .bind(runs)
        .bind(parked)
        .fetch_all(transaction)
        .await?;
        account.waiting_runs += changed.into_iter().map(|parked| if parked { -1 } else { 1 }).sum::<i64>();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use praxa_run::{Input, events::Tier};
    use praxa_testkit::{Backing, TENANT, runs};

    use super::*;

    #[tokio::test]
    async fn a_run_that_parks_and_ends_within_one_batch_is_not_read_again() {
        let mut backing = Backing::start().await;
        let log = backing.context("").await.open_log().await.unwrap();
        let verdict = praxa_run::events::Verdict { ttl_ms: 600_000, ..Default::default() };
        let parked = runs::propose_refund(&log, 1, Tier::HumanApproval, verdict).await;
        assert_eq!(parked.phase, praxa_run::Phase::Parked);
        runs::decide(&log, &parked.key, &[Input::Cancel { by: "alice".into(), reason: String::new() }]).await;
        let batch = log.read_after(&parked.key, 0).await.unwrap().entries;

        backing.nats.kill();
        let changes = Settlement::new(log, Arc::new([])).read(batch).await.unwrap();
        assert_eq!(changes.0[TENANT].ended.len(), 1);
    }
}
