//! Reading, replaying and pruning deliveries, and making those that come from no run.

use std::time::Duration;

use praxa_contract::{
    Page, PageQuery, Problem, Timestamp,
    batch::{BATCH_ENDED, BatchEnded},
    time_range,
    webhook::{DeliveryFilter, DeliveryStatus, ReplayRange, Replayed, WebhookDelivery},
    wire_name,
};
use praxa_proto::api::Caller;
use praxa_service::{Result, projection};
use uuid::Uuid;

use crate::{
    Dispatcher,
    enqueue::Enqueue,
    notice::{NOTICE, Notice},
};

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    endpoint_id: String,
    run_id: Uuid,
    event_type: String,
    status: String,
    created_at: Timestamp,
    next_attempt_at: Timestamp,
    attempts: Vec<String>,
    /// Lists leave it out.
    #[sqlx(default)]
    payload: Option<String>,
}

impl Dispatcher {
    pub async fn delivery_page(
        &self,
        caller: &Caller,
        filter: DeliveryFilter,
        limit: u32,
        cursor: &str,
    ) -> Result<Page<WebhookDelivery>> {
        // A list may lag, but seldom needs to.
        _ = projection::catch_up::<Enqueue>(&self.context, &self.database, Duration::from_millis(500)).await;
        let rows: Vec<Row> = sqlx::query_as(
            "select serial, id, endpoint_id, run_id, event_type, status, created_at, attempts,
                 greatest(next_attempt_at, (select paused_until from endpoints where id = endpoint_id)) as next_attempt_at
             from deliveries
             where tenant_id = $1 and serial < $2
               and ($3::text is null or endpoint_id = $3) and ($4::uuid is null or run_id = $4) and ($5::text is null or status = $5)
             order by serial desc limit $6",
        )
        .bind(&caller.tenant_id)
        .bind(PageQuery::before(Some(cursor))?)
        .bind(filter.webhook_id)
        .bind(filter.run_id)
        .bind(filter.status.map(wire_name))
        .bind(i64::from(limit) + 1)
        // Planned each time, for the filters that are given.
        .persistent(false)
        .fetch_all(&self.database)
        .await?;
        let deliveries = rows.into_iter().map(|row| Ok((row.serial, delivery_of(row)?)));
        Ok(Page::of(deliveries.collect::<Result<Vec<_>>>()?, limit))
    }

    pub async fn delivery(&self, caller: &Caller, id: &str) -> Result<WebhookDelivery> {
        let query = sqlx::query_as("select serial, id, endpoint_id, run_id, event_type, status, created_at, attempts, payload,
                 greatest(next_attempt_at, (select paused_until from endpoints where id = endpoint_id)) as next_attempt_at
             from deliveries where tenant_id = $1 and id = $2")
            .bind(&caller.tenant_id)
            .bind(id);
        let row = query.fetch_optional(&self.database).await?.ok_or_else(|| Problem::not_found("delivery"))?;
        delivery_of(row)
    }

    /// Whatever its status.
    pub async fn replay_one(&self, caller: &Caller, id: &str) -> Result<Replayed> {
        self.replay(caller, &self.delivery(caller, id).await?.webhook_id, Some(id), ReplayRange::default()).await
    }

    pub async fn replay_range(&self, caller: &Caller, endpoint_id: &str, range: ReplayRange) -> Result<Replayed> {
        self.replay(caller, endpoint_id, None, range).await
    }

    async fn replay(
        &self,
        caller: &Caller,
        endpoint_id: &str,
        only: Option<&str>,
        range: ReplayRange,
    ) -> Result<Replayed> {
        let (from, to) = time_range(range.from.as_deref(), range.to.as_deref())?;
        let mut transaction = self.database.begin().await?;
        let is_enabled = sqlx::query_scalar(
            "select disabled_reason is null from endpoints where tenant_id = $1 and id = $2 for no key update",
        );
        match is_enabled.bind(&caller.tenant_id).bind(endpoint_id).fetch_optional(&mut *transaction).await? {
            None => return Err(Problem::not_found("webhook endpoint").into()),
            Some(false) => {
                return Err(Problem::conflict("The endpoint is disabled. Enable it first.").into());
            }
            Some(true) => {}
        }
        // Whoever replays has mended the receiver, whatever it last asked for.
        let resume = sqlx::query(
            "with resumed as (update endpoints set paused_until = '-infinity' where id = $1 and paused_until > now() returning id)
             update deliveries set next_attempt_at = now() from resumed
             where endpoint_id = resumed.id and status = 'pending' and failures > 0",
        );
        resume.bind(endpoint_id).execute(&mut *transaction).await?;
        let replay = sqlx::query(
            "update deliveries set status = 'pending', next_attempt_at = now(), failures = 0, claims = claims + 1
             where endpoint_id = $1 and (id = $2 or $2 is null and status = 'dead') and created_at >= $3 and created_at < $4",
        );
        let replayed =
            replay.bind(endpoint_id).bind(only).bind(from).bind(to).execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
        Ok(Replayed { replayed })
    }

    pub async fn announce(&self, tenant: &str, ending: &str, payload: BatchEnded) -> Result<()> {
        let insert = sqlx::query(
            "insert into deliveries (id, tenant_id, endpoint_id, run_id, event_type, payload, traceparent, created_at, status)
             select 'msg_' || left(encode(sha256(convert_to(id || $2 || $3, 'UTF8')), 'hex'), 32), $1, id, $2, $4, $5, '', $6,
                    case when disabled_reason is null then 'pending' else 'dead' end
             from endpoints where tenant_id = $1 and $4 = any (event_types) for share on conflict do nothing",
        );
        let insert = insert.bind(tenant).bind(payload.batch_id).bind(ending).bind(BATCH_ENDED);
        Ok(insert
            .bind(serde_json::to_string(&payload)?)
            .bind(payload.timestamp)
            .execute(&self.database)
            .await
            .map(drop)?)
    }

    pub async fn erase_run(&self, caller: &Caller, run_id: &str) -> Result<()> {
        let key = praxa_service::access::run_key(caller, run_id)?;
        let erase = sqlx::query("delete from deliveries where run_id = $1 and tenant_id = $2");
        Ok(erase.bind(key.run).bind(key.tenant).execute(&self.database).await.map(drop)?)
    }

    pub async fn measure_backlog(&self) -> sqlx::Result<()> {
        let count = sqlx::query_scalar("select count(*) from deliveries where status = 'pending'");
        let pending: i64 = count.fetch_one(&self.database).await?;
        metrics::gauge!("praxa_pending_deliveries").set(pending as f64);
        Ok(())
    }

    /// Once a delivery is no longer pending, `next_attempt_at` is when that came about.
    pub async fn prune(&self) -> sqlx::Result<()> {
        let prune = || {
            let statement = "delete from deliveries where id in (
                select id from deliveries where status <> 'pending' and next_attempt_at < now() - make_interval(secs => $1)
                limit 5000 for update skip locked)";
            sqlx::query(statement)
                .bind(self.context.config.webhooks.retention_seconds.0.as_secs_f64())
                .execute(&self.database)
        };
        while prune().await?.rows_affected() > 0 {}
        Ok(())
    }
}

fn delivery_of(row: Row) -> Result<WebhookDelivery> {
    let status = serde_json::from_value(row.status.into())?;
    let payload = |is_its_kind: bool| row.payload.as_deref().filter(|_| is_its_kind);
    let (is_notice, is_of_batch) = (row.event_type == NOTICE, row.event_type == BATCH_ENDED);
    let notice: Option<Notice> = payload(is_notice).map(serde_json::from_str).transpose()?;
    Ok(WebhookDelivery {
        message: notice.map(|notice| format!("{}\n\n{}", notice.headline, notice.text)),
        id: row.id,
        webhook_id: row.endpoint_id,
        run_id: row.run_id,
        kind: row.event_type,
        status,
        created_at: row.created_at,
        next_attempt_at: (status == DeliveryStatus::Pending).then_some(row.next_attempt_at),
        attempts: row.attempts.iter().map(|attempt| serde_json::from_str(attempt)).collect::<Result<_, _>>()?,
        payload: payload(!is_notice && !is_of_batch).map(serde_json::from_str).transpose()?,
        batch_payload: payload(is_of_batch).map(serde_json::from_str).transpose()?,
    })
}
