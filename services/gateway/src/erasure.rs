//! Erasing runs' content, wherever it has been copied to.

use std::time::Duration;

use praxa_contract::{ErrorCode, Problem};
use praxa_journal::{now_ms, retention::Eraser};
use praxa_run::RunKey;
use praxa_service::{Result, family};
use uuid::Uuid;

use crate::{Gateway, principal::Principal};

/// A scheduler sends a run's telemetry within this of its end.
const TELEMETRY_DELAY_MS: i64 = 1000;

impl Gateway {
    /// Takes root runs. Forks are looked for only once their original is erased, since no more can then be made.
    pub async fn erase_runs(&self, principal: &Principal, mut roots: Vec<Uuid>) -> Result<()> {
        let (tenant, mut open) = (principal.tenant(), None);
        while !roots.is_empty() {
            let mut erased = Vec::new();
            for root in roots {
                let history = self.log.load(&RunKey::new(tenant, root)).await?;
                let Some(run) = history.run() else { continue };
                if run.finished.is_none() {
                    open = Some(root);
                    continue;
                }
                let quiet_in_ms = (run.updated_at_ms + TELEMETRY_DELAY_MS - now_ms()).clamp(0, TELEMETRY_DELAY_MS);
                tokio::time::sleep(Duration::from_millis(quiet_in_ms.unsigned_abs())).await;
                for (_, history) in family::load_all(&self.log, history).await? {
                    let key = history.key();
                    Eraser::new(&self.log).erase(key, history.position).await?;
                    self.runs.erase_text(key).await?;
                    self.erase_item_of(key.run).await?;
                    self.peers.webhooks().erase_deliveries(principal.item(key.run)).await?;
                    self.peers.collector().erase_session(principal.item(key.run)).await?;
                    erased.push(key.run);
                }
            }
            roots = self.runs.forks_of(tenant, &erased).await?;
        }
        let refuse = |run| {
            format!("The run {run} holds a copy, and has not ended. Cancel it, and erase again. The rest is erased.")
        };
        open.map_or(Ok(()), |run| Err(Problem::new(ErrorCode::Conflict, refuse(run)).into()))
    }
}
