//! Erasing runs' content, wherever it has been copied to.

mod copies;
mod users;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::Problem;
use praxa_journal::{now_ms, retention::Eraser};
use praxa_run::RunKey;
use praxa_service::{Result, access, family};
use uuid::Uuid;

use crate::{Gateway, principal::Principal};

/// A scheduler sends a run's telemetry within this of its end.
const TELEMETRY_DELAY_MS: i64 = 1000;
const AT_ONCE: usize = 4;
const OPEN_LOOK_SECONDS: f64 = 5.0;

#[derive(Default)]
pub struct Erasure {
    /// Root runs that had content until now.
    pub runs: u64,
    /// Those that hold a copy, and have not ended.
    open: Vec<Uuid>,
}

#[derive(PartialEq)]
enum Fate {
    Open,
    Erased,
    WasErased,
}

impl Erasure {
    pub fn check_whole(&self) -> Result<(), Problem> {
        let Some(run) = self.open.first() else { return Ok(()) };
        let detail = format!(
            "The run {run} holds a copy, and is erased once it ends. Cancel it to have that now. All that has ended is erased."
        );
        Err(Problem::conflict(detail))
    }
}

impl Gateway {
    /// Takes root runs. Each is noted before anything that leads to it is erased, so that a crash loses none.
    pub async fn erase_runs(&self, tenant: &str, mut roots: Vec<Uuid>) -> Result<Erasure> {
        let (mut erasure, mut seen) = (Erasure::default(), HashSet::<Uuid>::new());
        // A run that was being admitted with a copy is in the log by then, or never will be.
        let second_look = self.context.config.billing.admit_within_seconds.0.as_secs_f64() + 30.0;
        while !roots.is_empty() {
            roots.extend(self.copies_in_conversations(tenant, &roots).await?);
            roots.retain(|root| seen.insert(*root));
            self.look_again(tenant, &roots, second_look).await?;
            let erasing = Vec::from_iter(roots.iter().map(|root| self.erase_family(RunKey::new(tenant, *root))));
            let fates: Vec<_> = stream::iter(erasing).buffered(AT_ONCE).try_collect().await?;
            let with = |wanted: Fate| {
                Vec::from_iter(roots.iter().zip(&fates).filter(|(_, it)| it.0 == wanted).map(|(root, _)| *root))
            };
            erasure.runs += with(Fate::Erased).len() as u64;
            self.look_again(tenant, &with(Fate::Open), OPEN_LOOK_SECONDS).await?;
            erasure.open.extend(with(Fate::Open));
            let members = Vec::from_iter(fates.into_iter().flat_map(|(_, members)| members));
            roots = self.runs.forks_of(tenant, &members).await?;
            roots.retain(|root| !seen.contains(root));
        }
        Ok(erasure)
    }

    /// Also gives its family's ids.
    async fn erase_family(&self, root: RunKey) -> Result<(Fate, Vec<Uuid>)> {
        let history = self.log.load(&root).await?;
        let (fate, ended_at_ms) = match history.run() {
            Some(run) if run.finished.is_none() => (Fate::Open, 0),
            Some(run) if !history.is_erased => (Fate::Erased, run.updated_at_ms),
            _ => (Fate::WasErased, 0),
        };
        let quiet_in_ms = (ended_at_ms + TELEMETRY_DELAY_MS - now_ms()).clamp(0, TELEMETRY_DELAY_MS);
        tokio::time::sleep(Duration::from_millis(quiet_in_ms.unsigned_abs())).await;
        let (family, fabric) = (
            family::load_all(&self.log, history).await?,
            Principal { caller: access::operator(&root.tenant), scopes: Vec::new(), key: None },
        );
        let mut members = Vec::from_iter(family.iter().map(|(_, history)| history.key().run));
        if family[0].1.run().is_none() {
            // What it left with other services can outlast the archive's copy.
            members = self.runs.family_of(&root).await?;
        }
        if fate == Fate::Open {
            return Ok((fate, members));
        }
        for (_, history) in family.iter().filter(|(_, history)| history.run().is_some()) {
            Eraser::new(&self.log).erase(history.key(), history.position).await?;
        }
        for run in &members {
            self.runs.erase_text(&RunKey::new(&root.tenant, *run)).await?;
            self.erase_item_of(*run).await?;
            self.peers.webhooks().erase_deliveries(fabric.item(run)).await?;
            self.peers.collector().erase_session(fabric.item(run)).await?;
        }
        sqlx::query("update runs set is_erased = true where id = $1").bind(root.run).execute(&self.database).await?;
        Ok((fate, members))
    }

    async fn look_again(&self, tenant: &str, runs: &[Uuid], seconds: f64) -> sqlx::Result<()> {
        let note = sqlx::query(
            "insert into erasures select run, $2, now() + make_interval(secs => $3) from unnest($1) as run order by run
             on conflict (run_id) do update set due_at = excluded.due_at",
        );
        note.bind(runs).bind(tenant).bind(seconds).execute(&self.database).await.map(drop)
    }

    /// A run is forgotten once a look has found it erased already.
    pub async fn finish_erasures(&self) -> Result<()> {
        let claim = sqlx::query_as(
            "update erasures set due_at = now() + interval '1 minute' where run_id in (
                 select run_id from erasures where due_at <= now() order by due_at limit 200 for update skip locked
             ) returning tenant_id, run_id, coalesce((select is_erased from runs where id = run_id), false)",
        );
        let (due, mut by_tenant): (Vec<(String, Uuid, bool)>, BTreeMap<_, Vec<_>>) =
            (claim.fetch_all(&self.database).await?, BTreeMap::new());
        due.iter().for_each(|(tenant, run, _)| by_tenant.entry(tenant).or_default().push(*run));
        for (tenant, runs) in by_tenant {
            self.erase_runs(tenant, runs).await?;
        }
        let done = Vec::from_iter(due.iter().filter(|(.., was_erased)| *was_erased).map(|(_, run, _)| *run));
        if !done.is_empty() {
            sqlx::query("delete from erasures where run_id = any ($1)").bind(done).execute(&self.database).await?;
        }
        Ok(())
    }
}
