//! Trying a draft pack on past tool calls.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    approval::{ChangedCall, Pack, Ruling, SimulateRequest, Simulation},
    timestamp,
};
use praxa_policy::{Facts, Policy};
use praxa_proto::api::Caller;
use praxa_run::{
    Run, RunKey,
    events::{Tier, Verdict},
};
use praxa_service::{Result, projection};
use uuid::Uuid;

use crate::{Approval, READS_AT_ONCE, inbox_index::Inbox, packs};

const DEFAULT_RUNS: u32 = 200;
const MAX_LISTED: usize = 1000;

impl Approval {
    pub async fn simulate(&self, caller: &Caller, request: SimulateRequest) -> Result<Simulation> {
        let pack = Pack { rules: request.rules, undeclared: request.undeclared, version: None };
        let (draft, limit) = (packs::compile_draft(pack).await?, request.runs.unwrap_or(DEFAULT_RUNS) as usize);
        projection::catch_up::<Inbox>(&self.context, &self.database, Duration::from_secs(10)).await?;
        let runs: Vec<Uuid> =
            sqlx::query_scalar("select run_id from ruled_runs where tenant_id = $1 order by position desc limit $2")
                .bind(&caller.tenant_id)
                .bind(limit as i64 + 1)
                .fetch_all(&self.database)
                .await?;
        let mut simulation = Simulation { more_runs: runs.len() > limit, ..Simulation::default() };
        let loads = stream::iter(runs)
            .take(limit)
            .map(|run| async move { self.log.load(&RunKey::new(&caller.tenant_id, run)).await });
        let mut histories = loads.buffered(READS_AT_ONCE);
        while let Some(history) = histories.try_next().await? {
            history
                .run()
                .filter(|_| !history.is_erased)
                .into_iter()
                .for_each(|run| examine(run, &draft, &mut simulation));
        }
        Ok(simulation)
    }
}

fn examine(run: &Run, draft: &Policy, simulation: &mut Simulation) {
    simulation.runs_examined += 1;
    for call in run.calls() {
        let Some(verdict) = &call.verdict else { continue };
        // Grants are left out on both sides, since they are no part of a pack.
        let ungranted = if verdict.grant_id.is_empty() { verdict.tier() } else { Tier::HumanApproval };
        let before = Ruling::from(&Verdict { tier: ungranted.into(), ..verdict.clone() });
        let after = Ruling::from(&draft.decide(&Facts::new(run, call, call.proposed_at_ms), &[]));
        simulation.calls_examined += 1;
        if (before.tier, &before.approvers) != (after.tier, &after.approvers) {
            simulation.calls_changed += 1;
            if simulation.data.len() < MAX_LISTED {
                simulation.data.push(ChangedCall {
                    run_id: run.key.run,
                    tool_call_id: call.id().to_owned(),
                    tool: call.proposed.tool.clone(),
                    summary: call.proposed.summary.clone(),
                    at: timestamp(call.proposed_at_ms),
                    before,
                    after,
                });
            }
        }
    }
}
