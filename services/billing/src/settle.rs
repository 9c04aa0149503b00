//! Following the log: noting which holds are in use, and settling each run once, with its receipt.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use praxa_journal::{
    Fact, RunLog, Stored,
    archive::{self, Packed},
};
use praxa_receipt::{Link, Receipt};
use praxa_run::{RunKey, events::event::Kind};
use praxa_service::{projection::Projection, telemetry};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold, signed},
    recent::{Messages, Recent},
    usage,
};

/// A larger run is archived by itself, so that a batch's runs are not all in memory at once.
const MAX_BATCHED_RUN_BYTES: usize = 64 << 10;

pub struct Settlement {
    billing: Billing,
    recent: Mutex<Recent>,
}

#[derive(Default)]
pub struct Changes {
    tenants: BTreeMap<String, News>,
    /// Runs that are still open, and where their admissions are.
    opened: HashMap<Uuid, u64>,
    archived: Vec<Packed>,
    fenced_holds: Vec<String>,
}

/// What a batch says of one tenant's runs.
#[derive(Default)]
pub struct News {
    admitted_holds: Vec<String>,
    parked: HashMap<Uuid, bool>,
    ended: Vec<Ended>,
}

struct Ended {
    receipt: Receipt,
    hold_id: String,
    excess_micros: u64,
    span: tracing::Span,
}

impl Projection for Settlement {
    const NAME: &str = "settlement";

    type Changes = Changes;

    async fn read(&self, batch: &[Stored]) -> anyhow::Result<Changes> {
        let (mut changes, mut finished) = (Changes::default(), Vec::new());
        for message in batch {
            let Some(Fact { key, position, commit }) = Fact::of(message)? else { continue };
            let mut recent = self.recent.lock();
            recent.add(key.run, message);
            for (_, event) in commit.events() {
                match event {
                    Kind::Admitted(terms) => {
                        changes.opened.insert(key.run, position);
                        if terms.parent.is_none() {
                            changes.news(&key.tenant).admitted_holds.push(terms.hold_id.clone());
                        }
                    }
                    Kind::Parked(parked) => {
                        recent.take(key.run);
                        // Children are not counted among a tenant's waiting runs, so their parent goes on being counted.
                        if !parked.for_children {
                            changes.news(&key.tenant).parked.insert(key.run, true);
                        }
                    }
                    Kind::Woken(_) => _ = changes.news(&key.tenant).parked.insert(key.run, false),
                    Kind::Finished(_) => finished.push((key.clone(), position, recent.take(key.run))),
                    Kind::HoldFenced(fence) => {
                        recent.take(key.run);
                        changes.fenced_holds.push(fence.hold_id.clone());
                    }
                    _ => {}
                }
            }
        }
        let mut reads = stream::iter(finished)
            .map(|(key, position, messages)| self.read_ended(key, position, messages))
            .buffered(16);
        while let Some(read) = reads.try_next().await? {
            let Some((ended, packed)) = read else { continue };
            changes.opened.remove(&ended.receipt.run_id);
            changes.archived.extend(packed);
            changes.news(&ended.receipt.tenant_id).ended.push(ended);
        }
        Ok(changes)
    }

    async fn write(&self, transaction: &mut PgConnection, changes: Changes) -> anyhow::Result<()> {
        archive::record(transaction, &Vec::from_iter(changes.opened), &changes.archived).await?;
        archive::record_fences(transaction, &changes.fenced_holds).await?;
        for (tenant, news) in changes.tenants {
            let mut account = Account::lock(transaction, &tenant).await?;
            note_holds(transaction, &mut account, &news).await?;
            if !news.ended.is_empty() {
                self.settle(transaction, &mut account, news.ended).await?;
            }
            account.save(transaction).await?;
        }
        Ok(())
    }
}

impl Changes {
    fn news(&mut self, tenant: &str) -> &mut News {
        self.tenants.entry(tenant.to_owned()).or_default()
    }
}

impl Settlement {
    pub fn new(billing: Billing) -> Self {
        Self { billing, recent: Mutex::default() }
    }

    /// Also returns the log, unless it has been archived already.
    async fn read_ended(
        &self,
        key: RunKey,
        position: u64,
        messages: Option<Messages>,
    ) -> anyhow::Result<Option<(Ended, Option<Packed>)>> {
        let journal = &self.billing.context.journal;
        let mut entries = if messages.is_some() { Vec::new() } else { journal.read_through(&key, position).await? };
        for (position, payload) in messages.into_iter().flatten() {
            entries.push(journal.open(&key, position, &payload).await?);
        }
        let log = RunLog::of(key.clone(), &entries);
        let commits = || entries.iter().flat_map(|entry| &entry.commit);
        let excess = commits().flat_map(|commit| commit.events()).map(|(_, event)| match event {
            Kind::ModelEnded(ended) => ended.excess_micros,
            _ => 0,
        });
        let excess_micros = excess.fold(0, u64::saturating_add);
        let Some((run, receipt)) = log.run().zip(Receipt::of(&log.log, commits())) else { return Ok(None) };
        let span = tracing::info_span!("settle", otel.kind = "consumer", run_id = %key.run, tenant_id = key.tenant, trace_id = tracing::field::Empty);
        telemetry::continue_trace(&span, &run.terms.traceparent);
        let ended = Ended { receipt, hold_id: run.terms.hold_id.clone(), excess_micros, span };
        let packed = Packed::new(key, entries);
        if packed.bytes() <= MAX_BATCHED_RUN_BYTES {
            return Ok(Some((ended, Some(packed))));
        }
        journal.archive(packed).await?;
        Ok(Some((ended, None)))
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
        let holds = sqlx::query("delete from holds where tenant_id = $1 and id = any ($2) returning *")
            .bind(&account.tenant)
            .bind(hold_ids);
        let holds = holds.fetch_all(&mut *transaction).await?;
        let mut holds: HashMap<_, _> = holds.iter().map(Hold::from_row).map(|hold| (hold.id.clone(), hold)).collect();

        let signer = &self.billing.signers[0];
        let (mut receipts, mut rows) = (Vec::new(), (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new()));
        for Ended { mut receipt, hold_id, excess_micros, span } in ended {
            let _entered = span.entered();
            if !settled.insert(receipt.run_id) {
                continue;
            }
            let (run_id, hold) = (receipt.run_id, holds.remove(&hold_id));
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
            rows.extend([(run_id, account.receipts, receipt.subject.clone(), jws, signed(excess_micros))]);
            report(&receipt, excess_micros);
            receipts.push(receipt);
        }
        sqlx::query(
            "with published as (insert into signing_keys values ($2) on conflict do nothing)
             insert into receipts (tenant_id, run_id, sequence, subject, jws, excess_micros) select $1, * from unnest($3, $4, $5, $6, $7)",
        )
        .bind(&account.tenant)
        .bind(&signer.public.x)
        .bind(rows.0)
        .bind(rows.1)
        .bind(rows.2)
        .bind(rows.3)
        .bind(rows.4)
        .execute(&mut *transaction)
        .await?;
        usage::add(transaction, &receipts).await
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

async fn note_holds(transaction: &mut PgConnection, account: &mut Account, news: &News) -> sqlx::Result<()> {
    let closing: HashSet<_> = news.ended.iter().map(|ended| &ended.hold_id).collect();
    let admitted: Vec<_> = news.admitted_holds.iter().filter(|id| !closing.contains(id)).collect();
    if !admitted.is_empty() {
        let admit = sqlx::query("update holds set admitted = true where id = any ($1)").bind(admitted);
        admit.execute(&mut *transaction).await?;
    }
    if !news.parked.is_empty() {
        let (runs, parked): (Vec<Uuid>, Vec<bool>) = news.parked.iter().unzip();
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
