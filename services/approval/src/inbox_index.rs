//! The projection of the calls that wait for a person or for the caller's code, and of the runs that policy has ruled on.
//! It also tells the ledger of limits which calls have ended.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::timestamp;
use praxa_journal::{Entry, Log};
use praxa_run::{
    Call, Executor, Run, RunKey,
    events::{ApprovalDecided, Claimant, Finding, Tier, event::Kind},
};
use praxa_service::{Context, column, projection::Projection, sweep};
use serde_json::{Value, json};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::{READS_AT_ONCE, ledger::Ledger, limits};

pub struct Inbox {
    pub log: Log,
    pub ledger: Ledger,
}

#[derive(Default)]
pub struct Changes {
    ruled: Vec<Ruled>,
    closed: Vec<Closed>,
    /// Rows of `inbox`.
    rows: Vec<Value>,
}

struct Ruled {
    key: RunKey,
    position: i64,
}

struct Closed {
    run_id: Uuid,
    /// `None` for all of the run's calls.
    call_id: Option<String>,
}

impl Projection for Inbox {
    const NAME: &str = "inbox";
    const CLEAR: Option<&str> = Some("truncate inbox, ruled_runs");

    type Source = Log;
    type Changes = Changes;

    async fn read(&self, batch: Vec<Entry>) -> anyhow::Result<Changes> {
        let (mut changes, mut opened, mut ended) = (Changes::default(), HashMap::new(), HashMap::new());
        for entry in batch {
            for (_, event) in entry.commit.events() {
                if matches!(event, Kind::CallCompleted(_) | Kind::CallFailed(_) | Kind::Finished(_)) {
                    ended.insert(entry.key.run, entry.position);
                }
                let mut close = |call_id: Option<&String>| {
                    changes.closed.push(Closed { run_id: entry.key.run, call_id: call_id.cloned() })
                };
                match event {
                    Kind::ApprovalRequested(_)
                    | Kind::CallDoubted(_)
                    | Kind::CallOffered(_)
                    | Kind::CallClaimed(_)
                    | Kind::CallAmended(_)
                    | Kind::QuestionAsked(_)
                    | Kind::TaskWatched(_)
                    | Kind::ApprovalDecided(ApprovalDecided { awaits_more: true, .. }) => {
                        _ = opened.insert(entry.key.clone(), entry.position)
                    }
                    Kind::ApprovalDecided(call) => close(Some(&call.call_id)),
                    Kind::QuestionAnswered(call) => close(Some(&call.call_id)),
                    Kind::CallReconciled(call) => close(Some(&call.call_id)),
                    Kind::CallFailed(call) => close(Some(&call.call_id)),
                    Kind::TaskEnded(call) => close(Some(&call.call_id)),
                    Kind::CallInterrupted(call) => close(Some(&call.call_id)),
                    Kind::CallReported(call) if call.finding() == Finding::Result => close(Some(&call.call_id)),
                    Kind::Finished(_) => close(None),
                    Kind::CallRuled(_) if !entry.commit.record.is_rehearsal => {
                        changes.ruled.push(Ruled { key: entry.key.clone(), position: entry.position as i64 })
                    }
                    _ => {}
                }
            }
        }
        limits::close_ended(&self.ledger, &self.log, ended).await?;
        // A log may be ahead of this batch. Whatever has changed since comes in a later one.
        let mut histories = stream::iter(opened)
            .map(|(key, position)| async move { self.log.load_through(&key, position).await })
            .buffer_unordered(READS_AT_ONCE);
        while let Some(history) = histories.try_next().await? {
            let Some(run) = history.run() else { continue };
            changes.rows.extend(run.calls().filter(|call| has_waited(call)).map(|call| row(run, call)));
        }
        Ok(changes)
    }

    async fn write(
        &self,
        transaction: &mut PgConnection,
        Changes { ruled, closed, rows }: Changes,
    ) -> anyhow::Result<()> {
        if !ruled.is_empty() {
            let insert = sqlx::query("insert into ruled_runs select * from unnest($1, $2, $3) on conflict do nothing");
            insert
                .bind(column(&ruled, |run| run.key.run))
                .bind(column(&ruled, |run| &run.key.tenant))
                .bind(column(&ruled, |run| run.position))
                .execute(&mut *transaction)
                .await?;
        }
        if !closed.is_empty() {
            let close = sqlx::query(
                "update inbox set expires_at = null from unnest($1, $2) as closed (run_id, call_id)
                 where inbox.run_id = closed.run_id and inbox.call_id = coalesce(closed.call_id, inbox.call_id)",
            );
            close
                .bind(column(&closed, |call| call.run_id))
                .bind(column(&closed, |call| &call.call_id))
                .execute(&mut *transaction)
                .await?;
        }
        if !rows.is_empty() {
            let open = sqlx::query(
                "insert into inbox
                     (tenant_id, run_id, call_id, digest, subject, approvers, expires_at, claimant, waits_for_person, tool, claim_hash, barred)
                 select tenant_id, run_id, call_id, digest, subject, approvers, expires_at, claimant, waits_for_person, tool, claim_hash, barred
                 from json_populate_recordset(null::inbox, $1::json)
                 on conflict (run_id, call_id) do update set expires_at = excluded.expires_at, claimant = excluded.claimant,
                     waits_for_person = excluded.waits_for_person, tool = excluded.tool, claim_hash = excluded.claim_hash,
                     barred = excluded.barred,
                     approvers = case when excluded.expires_at is null then inbox.approvers else excluded.approvers end",
            );
            open.bind(Value::from(rows).to_string()).execute(transaction).await?;
        }
        Ok(())
    }
}

/// The rows of an open run stay.
pub async fn expire(context: &Context, database: &PgPool) -> sqlx::Result<()> {
    let calls = "delete from inbox where (run_id, call_id) in (
                     select run_id, call_id from inbox where expires_at is null and noted_at < $1
                         and not exists (select from journal.open_parts where run_id = inbox.run_id) limit 1000
                 )";
    let runs = "delete from ruled_runs where run_id = any (array(
                    select run_id from ruled_runs where noted_at < $1
                        and not exists (select from journal.open_parts where run_id = ruled_runs.run_id) limit 1000
                ))";
    let lifetime = context.config.storage.inbox_retention_seconds;
    sweep::expire(database, calls, lifetime).await?;
    sweep::expire(database, runs, lifetime).await
}

/// A row outlives the wait, so that what became of the call can be found by its digest.
fn has_waited(call: &Call) -> bool {
    let was_asked = matches!(call.tier(), Tier::HumanApproval | Tier::PeerReview)
        || call.decision.is_some()
        || !call.proposed.amends.is_empty();
    was_asked || call.expires_at_ms().is_some() || !call.reconciliations.is_empty() || !call.claims.is_empty()
}

fn row(run: &Run, call: &Call) -> Value {
    let claimant = match call.executor {
        Executor::Caller(claimant) if call.is_offered() => claimant,
        _ => Claimant::Unspecified,
    };
    let excluded = call.verdict.iter().flat_map(|verdict| &verdict.excluded).map(String::as_str);
    let endorsers = call.endorsers().filter(|_| call.is_awaiting_approval());
    let barred = excluded.chain(endorsers).chain((call.tier() == Tier::PeerReview).then_some(&*run.terms.subject));
    json!({
        "barred": Vec::from_iter(barred),
        "claimant": claimant as i32,
        "waits_for_person": call.waits_for_person(),
        "tool": if call.is_offered() { &call.proposed.tool } else { "" },
        "claim_hash": call.claims.last().map(|claim| &claim.hash),
        "tenant_id": run.key.tenant,
        "run_id": run.key.run,
        "call_id": call.id(),
        // An amended call may not have been ruled on yet.
        "digest": if call.digest.is_empty() { run.digest_of(&call.proposed) } else { call.digest.clone() },
        "subject": run.terms.subject,
        "approvers": call.approvers(),
        "expires_at": call.expires_at_ms().filter(|_| run.finished.is_none()).map(timestamp),
    })
}
