//! Cancelling, retrying and erasing.

use std::time::Duration;

use praxa_contract::{ErrorCode, Problem, access::Scope, batch::BatchRetry, eval::EvalRequest};
use praxa_proto::api::Caller;
use praxa_service::{Result, audit};
use serde_json::json;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    create::{check_room, count_open},
    ending::{CANCELLED, Ending, Items},
};
use crate::{Gateway, auth::delegates, principal::Principal};

const MAX_RETRIES: usize = 1000;

#[derive(sqlx::FromRow)]
struct Locked {
    subject: String,
    sees_whole_tenant: bool,
    key_id: String,
    is_cancelled: bool,
    has_ended: bool,
    retries: Vec<String>,
    eval_request: Option<String>,
}

async fn lock(transaction: &mut PgConnection, caller: &Caller, id: Uuid) -> Result<Locked> {
    let find = sqlx::query_as(
        "select subject, sees_whole_tenant, key_id, is_cancelled, ended_at is not null as has_ended, retries,
             case when repeats is not null then request end as eval_request
         from batches where id = $1 and tenant_id = $2 and ($3 or subject = $4) for no key update",
    );
    let find = find.bind(id).bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject);
    Ok(find.fetch_optional(transaction).await?.ok_or_else(|| Problem::not_found("batch"))?)
}

impl Gateway {
    /// The driver then cancels its runs.
    pub async fn cancel_batch(&self, caller: &Caller, id: Uuid) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        match lock(&mut transaction, caller, id).await? {
            Locked { is_cancelled: true, .. } => return Ok(()),
            Locked { has_ended: true, .. } => return Err(Problem::conflict("The batch has ended.").into()),
            _ => {}
        }
        sqlx::query("update batches set is_cancelled = true where id = $1").bind(id).execute(&mut *transaction).await?;
        Ending::skipped(CANCELLED).apply(&mut *transaction, id, Items::Waiting).await?;
        audit::record(&mut transaction, caller, "batch.cancelled", json!({"batchId": id})).await?;
        transaction.commit().await?;
        self.batches.changed.notify_waiters();
        Ok(())
    }

    /// From then on its runs are the caller's.
    pub async fn retry_batch(&self, principal: &Principal, id: Uuid, retry: BatchRetry) -> Result<()> {
        let (caller, mut transaction) = (&principal.caller, self.database.begin().await?);
        let open = count_open(&mut transaction, &caller.tenant_id).await?;
        let batch = lock(&mut transaction, caller, id).await?;
        // An administrator would lend their rights to a request that a person with fewer had written.
        if batch.subject != caller.subject && !(batch.sees_whole_tenant && principal.scopes.contains(&Scope::Admin)) {
            let detail = "Only its maker can retry a batch. An administrator can too, unless it is one person's own.";
            return Err(Problem::new(ErrorCode::AuthorizationFailed, detail).into());
        }
        let eval: Option<EvalRequest> = batch.eval_request.as_deref().map(serde_json::from_str).transpose()?;
        if eval.is_some_and(|eval| eval.runs.is_some()) {
            principal.require(Scope::RunsRead, "Evaluating runs")?;
        }
        let key = retry.idempotency_key.map_or_else(|| Uuid::now_v7().to_string(), |key| key.0);
        if batch.retries.contains(&key) {
            return Ok(());
        } else if batch.is_cancelled && !batch.has_ended {
            return Err(Problem::conflict("The batch is being cancelled. Retry it once its runs have ended.").into());
        } else if batch.retries.len() >= MAX_RETRIES {
            return Err(Problem::conflict(format!("A batch may be retried {MAX_RETRIES} times.")).into());
        }
        // An item with no run keeps its key, in case a replica that stalled has admitted it after all.
        let mut again = async |state: &str| {
            let reset = sqlx::query(
                "update batch_items set state = 'waiting', attempt = attempt + (run_id is not null)::integer, run_id = null, reason = null, finding = null
                 where batch_id = $1 and state = $2 and not has_written and body is not null",
            );
            reset.bind(id).bind(state).execute(&mut *transaction).await.map(|done| done.rows_affected() as i32)
        };
        let (failed, skipped) =
            (again("failed").await?, if retry.skipped == Some(true) { again("skipped").await? } else { 0 });
        if batch.has_ended && failed + skipped == 0 {
            return Ok(());
        }
        check_room(open - i64::from(!batch.has_ended))?;
        delegates::retire(&mut transaction, &batch.key_id).await?;
        let key_id = delegates::create(&mut transaction, principal, &format!("batch {id}"), None).await?;
        let reopen = sqlx::query(
            "update batches set failed = failed - $2, skipped = skipped - $3, max_cost = coalesce($4, max_cost), key_id = $5,
                 retries = retries || $6, is_cancelled = false, ended_at = null, is_announced = false where id = $1",
        );
        let reopen = reopen.bind(id).bind(failed).bind(skipped).bind(retry.max_cost_micros.map(u64::cast_signed));
        reopen.bind(&key_id).bind(key).execute(&mut *transaction).await?;
        let detail =
            json!({"batchId": id, "items": failed + skipped, "maxCostMicros": retry.max_cost_micros, "keyId": key_id});
        audit::record(&mut transaction, caller, "batch.retried", detail).await?;
        transaction.commit().await?;
        self.batches.changed.notify_waiters();
        Ok(())
    }

    pub async fn delete_batch(&self, principal: &Principal, id: Uuid) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let batch = lock(&mut transaction, &principal.caller, id).await?;
        if !batch.has_ended {
            return Err(Problem::conflict("The batch has not ended. Cancel it first.").into());
        }
        delegates::retire(&mut transaction, &batch.key_id).await?;
        let delete = "with items as (delete from batch_items where batch_id = $1) delete from batches where id = $1";
        sqlx::query(delete).bind(id).execute(&mut *transaction).await?;
        audit::record(&mut transaction, &principal.caller, "batch.deleted", json!({"batchId": id})).await?;
        self.peers.webhooks().erase_deliveries(principal.item(id)).await?;
        Ok(transaction.commit().await?)
    }

    /// It can then not be retried.
    pub async fn erase_item_of(&self, run: Uuid) -> sqlx::Result<()> {
        sqlx::query("update batch_items set body = null where run_id = $1")
            .bind(run)
            .execute(&self.database)
            .await
            .map(drop)
    }

    /// The requests and items of those that ended over `lifetime` ago.
    pub async fn expire_batches(&self, lifetime: Option<Duration>) -> sqlx::Result<()> {
        let Some(lifetime) = lifetime else { return Ok(()) };
        let expire = sqlx::query(
            "with expired as (
                 update batches set request = null where request is not null and ended_at < now() - make_interval(secs => $1) returning id
             )
             update batch_items set body = null from expired where batch_id = expired.id and body is not null",
        );
        expire.bind(lifetime.as_secs_f64()).execute(&self.database).await.map(drop)
    }
}
