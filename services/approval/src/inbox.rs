//! The index of calls that wait for a person. What it shows of them is read from their runs' logs.

use std::{collections::HashSet, time::Duration};

use async_nats::jetstream::Message;
use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Page, PageQuery, Problem,
    approval::{InboxItem, Pending},
    timestamp,
};
use praxa_journal::{Journal, RunLog};
use praxa_proto::api::Caller;
use praxa_run::{Call, Run, RunKey, events::event::Kind};
use praxa_service::{
    Failure, Outcome, is_id,
    projection::{self, Projection},
};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{Approval, decisions::concerns};

/// How many runs' logs are read at once.
pub const READS_AT_ONCE: usize = 16;

pub struct Inbox(pub Journal);

impl Projection for Inbox {
    const NAME: &str = "inbox";

    async fn apply(&self, transaction: &mut PgConnection, batch: &[Message]) -> anyhow::Result<()> {
        let (mut opened, mut closed, mut ruled) =
            (HashSet::new(), (Vec::new(), Vec::new()), (Vec::new(), Vec::new(), Vec::new()));
        for fact in projection::facts(batch)? {
            for (_, event) in fact.commit.events() {
                match event {
                    Kind::ApprovalRequested(_) | Kind::CallDoubted(_) => _ = opened.insert(fact.key.clone()),
                    Kind::ApprovalDecided(call) => closed.extend([(fact.key.run, Some(call.call_id.clone()))]),
                    Kind::CallReconciled(call) => closed.extend([(fact.key.run, Some(call.call_id.clone()))]),
                    Kind::CallFailed(call) => closed.extend([(fact.key.run, Some(call.call_id.clone()))]),
                    Kind::Finished(_) => closed.extend([(fact.key.run, None)]),
                    Kind::CallRuled(_) => ruled.extend([(fact.key.run, fact.key.tenant.clone(), fact.position as i64)]),
                    _ => {}
                }
            }
        }
        if !ruled.0.is_empty() {
            sqlx::query("insert into ruled_runs select * from unnest($1, $2, $3) on conflict do nothing")
                .bind(ruled.0)
                .bind(ruled.1)
                .bind(ruled.2)
                .execute(&mut *transaction)
                .await?;
        }
        if !closed.0.is_empty() {
            sqlx::query(
                "update inbox set expires_at = null from unnest($1, $2) as closed (run_id, call_id)
                 where inbox.run_id = closed.run_id and inbox.call_id = coalesce(closed.call_id, inbox.call_id)",
            )
            .bind(closed.0)
            .bind(closed.1)
            .execute(&mut *transaction)
            .await?;
        }
        // The log may be ahead of this batch. Whatever has changed since comes in a later one.
        let mut logs =
            stream::iter(opened).map(|key| async move { self.0.load(&key).await }).buffer_unordered(READS_AT_ONCE);
        while let Some(log) = logs.try_next().await? {
            let Some(run) = log.run() else { continue };
            for call in run.calls().collect::<Vec<_>>() {
                if call.expires_at_ms().is_some() || call.decision.is_some() {
                    index(transaction, run, call).await?;
                }
            }
        }
        Ok(())
    }
}

async fn index(transaction: &mut PgConnection, run: &Run, call: &Call) -> sqlx::Result<()> {
    sqlx::query(
        "insert into inbox (tenant_id, run_id, call_id, digest, subject, approvers, expires_at)
         values ($1, $2, $3, $4, $5, $6, $7) on conflict (run_id, call_id) do update set expires_at = $7",
    )
    .bind(&run.key.tenant)
    .bind(run.key.run)
    .bind(call.id())
    .bind(&call.digest)
    .bind(&run.terms.subject)
    .bind(call.approvers())
    .bind(call.expires_at_ms().filter(|_| run.finished.is_none()).map(timestamp))
    .execute(transaction)
    .await
    .map(drop)
}

fn item(run: &Run, call: &Call) -> Option<InboxItem> {
    let pending = Pending::of(call).filter(|_| run.finished.is_none())?;
    Some(InboxItem { run_id: run.key.run, run: run.key.run, subject: run.terms.subject.clone(), pending })
}

impl Approval {
    pub async fn inbox_page(&self, caller: &Caller, limit: u32, cursor: &str) -> Outcome<Page<InboxItem>> {
        let before = PageQuery::before(Some(cursor))?;
        // A list may lag, but seldom needs to.
        _ = projection::catch_up::<Inbox>(&self.context, &self.database, Duration::from_secs(1)).await;
        let rows: Vec<(i64, Uuid, String)> = sqlx::query_as(
            "select serial, run_id, call_id from inbox
             where tenant_id = $1 and expires_at is not null and serial < $2 and ($3 or subject = $4 or $4 = any (approvers))
             order by serial desc limit $5",
        )
        .bind(&caller.tenant_id)
        .bind(before)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(i64::from(limit) + 1)
        .fetch_all(&self.database)
        .await?;
        let page = Page::of(rows.into_iter().map(|(serial, run, call)| (serial, (run, call))), limit);
        let items = stream::iter(page.data).map(|(run, call_id)| async move {
            let log = self.context.journal.load(&RunKey::new(&caller.tenant_id, run)).await?;
            Ok::<_, Failure>(log.run().and_then(|run| item(run, run.call(&call_id)?)))
        });
        let items: Vec<_> = items.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(Page { data: items.into_iter().flatten().collect(), next_cursor: page.next_cursor })
    }

    pub async fn inbox_item(&self, caller: &Caller, digest: &str) -> Outcome<InboxItem> {
        let log = self.find_approval(caller, digest).await?;
        let pending = log.run().and_then(|run| item(run, run.call_by_digest(digest)?));
        pending.ok_or_else(|| Problem::not_found("pending approval").into())
    }

    /// The run whose call has this digest, pending or not.
    pub async fn find_approval(&self, caller: &Caller, digest: &str) -> Outcome<RunLog> {
        let missing = || Failure::from(Problem::not_found("approval"));
        is_id::<32>("", digest).then_some(()).ok_or_else(missing)?;
        let find = || {
            let query = sqlx::query_scalar("select run_id from inbox where tenant_id = $1 and digest = $2");
            query.bind(&caller.tenant_id).bind(digest).fetch_optional(&self.database)
        };
        let mut run = find().await?;
        if run.is_none() {
            projection::catch_up::<Inbox>(&self.context, &self.database, Duration::from_secs(10)).await?;
            run = find().await?;
        }
        let log = self.context.journal.load(&RunKey::new(&caller.tenant_id, run.ok_or_else(missing)?)).await?;
        let is_theirs = log.run().is_some_and(|run| concerns(caller, run, run.call_by_digest(digest)));
        if is_theirs { Ok(log) } else { Err(missing()) }
    }
}
