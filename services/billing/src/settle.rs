//! Following the log: noting which holds are in use, and settling each run once, with its receipt.

use std::collections::{BTreeMap, HashMap, HashSet};

use async_nats::jetstream::Message;
use futures::{StreamExt, TryStreamExt, stream};
use praxa_journal::RunLog;
use praxa_receipt::{Link, Receipt};
use praxa_run::{RunKey, events::event::Kind};
use praxa_service::projection::{self, Projection};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold, signed},
    usage,
};

pub struct Settlement(pub Billing);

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
}

impl Projection for Settlement {
    const NAME: &str = "settlement";

    type Changes = BTreeMap<String, News>;

    async fn read(&self, batch: &[Message]) -> anyhow::Result<Self::Changes> {
        let (mut tenants, mut ended) = (BTreeMap::<String, News>::new(), Vec::new());
        for fact in projection::facts(batch)? {
            for (_, event) in fact.commit.events() {
                let news = || fact.key.tenant.clone();
                match event {
                    Kind::Admitted(terms) if terms.parent.is_none() => {
                        tenants.entry(news()).or_default().admitted_holds.push(terms.hold_id.clone())
                    }
                    // Children are not counted among a tenant's waiting runs, so their parent goes on being counted.
                    Kind::Parked(parked) if !parked.for_children => {
                        _ = tenants.entry(news()).or_default().parked.insert(fact.key.run, true)
                    }
                    Kind::Woken(_) => _ = tenants.entry(news()).or_default().parked.insert(fact.key.run, false),
                    Kind::Finished(_) => ended.push(fact.key.clone()),
                    _ => {}
                }
            }
        }

        let ended: Vec<_> = stream::iter(ended).map(|key| self.read_ended(key)).buffered(32).try_collect().await?;
        for ended in ended.into_iter().flatten() {
            tenants.entry(ended.receipt.tenant_id.clone()).or_default().ended.push(ended);
        }
        Ok(tenants)
    }

    async fn write(&self, transaction: &mut PgConnection, tenants: Self::Changes) -> anyhow::Result<()> {
        for (tenant, news) in tenants {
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

impl Settlement {
    async fn read_ended(&self, key: RunKey) -> Result<Option<Ended>, praxa_journal::Error> {
        let entries = self.0.context.journal.read_after(&key, 0).await?;
        let mut log = RunLog::new(key);
        entries.iter().for_each(|entry| log.absorb(entry));
        let commits = || entries.iter().flat_map(|entry| &entry.commit);
        let excess = commits().flat_map(|commit| commit.events()).map(|(_, event)| match event {
            Kind::ModelEnded(ended) => ended.excess_micros,
            _ => 0,
        });
        let excess_micros = excess.fold(0, u64::saturating_add);
        let ended = log.run().zip(Receipt::of(&log.log, commits()));
        Ok(ended.map(|(run, receipt)| Ended { receipt, hold_id: run.terms.hold_id.clone(), excess_micros }))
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

        let signer = &self.0.signers[0];
        let (mut receipts, mut rows) = (Vec::new(), (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new()));
        for Ended { mut receipt, hold_id, excess_micros } in ended {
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
                tracing::warn!(%run_id, tenant_id = account.tenant, excess_micros, "a run cost more than its hold; the tenant pays the hold");
            }

            account.receipts += 1;
            receipt.link =
                Link { sequence: account.receipts.unsigned_abs(), previous_receipt: account.last_receipt_hash.take() };
            let (jws, hash) = signer.sign(&receipt);
            account.last_receipt_hash = Some(hash);
            rows.extend([(run_id, account.receipts, receipt.subject.clone(), jws, signed(excess_micros))]);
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

async fn note_holds(transaction: &mut PgConnection, account: &mut Account, news: &News) -> sqlx::Result<()> {
    if !news.admitted_holds.is_empty() {
        let admit = sqlx::query("update holds set admitted = true where id = any ($1)").bind(&news.admitted_holds);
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
