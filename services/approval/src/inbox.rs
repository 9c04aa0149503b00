//! The index of calls that wait for a person. What it shows of them is read from their runs' logs.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Page, PageQuery, Problem,
    approval::{InboxItem, Pending},
    timestamp,
};
use praxa_journal::{Journal, RunLog};
use praxa_proto::api::Caller;
use praxa_run::{Call, Run, RunKey, events::event::Kind};
use praxa_service::projection::Stored;
use praxa_service::{
    Failure, Outcome, is_id,
    projection::{self, Projection},
};
use serde_json::{Value, json};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{Approval, decisions::concerns};

/// How many runs' logs are read at once.
pub const READS_AT_ONCE: usize = 16;

pub struct Inbox(pub Journal);

#[derive(Default)]
pub struct Changes {
    /// Runs, their tenants, and their positions in the stream.
    ruled: (Vec<Uuid>, Vec<String>, Vec<i64>),
    /// Runs, and one call of each or all of them.
    closed: (Vec<Uuid>, Vec<Option<String>>),
    /// Rows of `inbox`.
    entries: Vec<Value>,
}

impl Projection for Inbox {
    const NAME: &str = "inbox";
    const CLEAR: Option<&str> = Some("truncate inbox, ruled_runs");

    type Changes = Changes;

    async fn read(&self, batch: &[Stored]) -> anyhow::Result<Changes> {
        let (mut changes, mut opened) = (Changes::default(), HashMap::new());
        for fact in projection::facts(batch)? {
            for (_, event) in fact.commit.events() {
                let mut close = |call_id: Option<&String>| changes.closed.extend([(fact.key.run, call_id.cloned())]);
                match event {
                    Kind::ApprovalRequested(_) | Kind::CallDoubted(_) => {
                        _ = opened.insert(fact.key.clone(), fact.position)
                    }
                    Kind::ApprovalDecided(call) => close(Some(&call.call_id)),
                    Kind::CallReconciled(call) => close(Some(&call.call_id)),
                    Kind::CallFailed(call) => close(Some(&call.call_id)),
                    Kind::Finished(_) => close(None),
                    Kind::CallRuled(_) => {
                        changes.ruled.extend([(fact.key.run, fact.key.tenant.clone(), fact.position as i64)])
                    }
                    _ => {}
                }
            }
        }
        // A log may be ahead of this batch. Whatever has changed since comes in a later one.
        let mut logs = stream::iter(opened)
            .map(|(key, position)| async move { self.0.load_through(&key, position).await })
            .buffer_unordered(READS_AT_ONCE);
        while let Some(log) = logs.try_next().await? {
            let Some(run) = log.run() else { continue };
            let waited = run.calls().filter(|call| call.expires_at_ms().is_some() || call.decision.is_some());
            changes.entries.extend(waited.map(|call| entry(run, call)));
        }
        Ok(changes)
    }

    async fn write(
        &self,
        transaction: &mut PgConnection,
        Changes { ruled, closed, entries }: Changes,
    ) -> anyhow::Result<()> {
        if !ruled.0.is_empty() {
            let insert = sqlx::query("insert into ruled_runs select * from unnest($1, $2, $3) on conflict do nothing");
            insert.bind(ruled.0).bind(ruled.1).bind(ruled.2).execute(&mut *transaction).await?;
        }
        if !closed.0.is_empty() {
            let close = sqlx::query(
                "update inbox set expires_at = null from unnest($1, $2) as closed (run_id, call_id)
                 where inbox.run_id = closed.run_id and inbox.call_id = coalesce(closed.call_id, inbox.call_id)",
            );
            close.bind(closed.0).bind(closed.1).execute(&mut *transaction).await?;
        }
        if !entries.is_empty() {
            let open = sqlx::query(
                "insert into inbox (tenant_id, run_id, call_id, digest, subject, approvers, expires_at)
                 select tenant_id, run_id, call_id, digest, subject, approvers, expires_at
                 from json_populate_recordset(null::inbox, $1::json)
                 on conflict (run_id, call_id) do update set expires_at = excluded.expires_at",
            );
            open.bind(Value::from(entries).to_string()).execute(transaction).await?;
        }
        Ok(())
    }
}

fn entry(run: &Run, call: &Call) -> Value {
    json!({
        "tenant_id": run.key.tenant,
        "run_id": run.key.run,
        "call_id": call.id(),
        "digest": call.digest,
        "subject": run.terms.subject,
        "approvers": call.approvers(),
        "expires_at": call.expires_at_ms().filter(|_| run.finished.is_none()).map(timestamp),
    })
}

fn item(run: &Run, call: &Call) -> Option<InboxItem> {
    let pending = Pending::from(&run.waiting(call).filter(|_| run.finished.is_none())?);
    Some(InboxItem {
        run_id: run.key.run,
        run: run.key.run,
        parent_run_id: run.parent().map(|parent| parent.run),
        subject: run.terms.subject.clone(),
        pending,
    })
}

impl Approval {
    pub async fn measure_inbox(&self) -> sqlx::Result<()> {
        let count = sqlx::query_scalar("select count(*) from inbox where expires_at is not null");
        let pending: i64 = count.fetch_one(&self.database).await?;
        metrics::gauge!("praxa_pending_approvals").set(pending as f64);
        Ok(())
    }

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
