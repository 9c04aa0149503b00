//! What batches and schedules must not do again after a restore, when work went on after the backup.

use praxa_service::Environment;

pub(crate) const MAY_HAVE_RUN: &str = "A backup was restored, and it may have run after that was made.";

/// Cancels every open batch, and skips every firing that is due. Call it before any gateway runs.
pub async fn forgo_unattended_work(environment: &Environment) -> anyhow::Result<()> {
    let forgo = sqlx::query(
        "with items as (
             update batch_items set state = 'failed', has_written = true, reason = $1
             where state in ('waiting', 'starting', 'running', 'parked') returning batch_id
         ), counted as (
             update batches set is_cancelled = true, failed = failed + count
             from (select batch_id, count(*) from items group by 1) as given_up where id = batch_id
         ), pending as (
             update firings set status = 'skipped', reason = $1 where status = 'pending'
         )
         update schedules set restored_at = now()",
    );
    Ok(forgo.bind(MAY_HAVE_RUN).execute(&mut crate::SCHEMA.connect_for_long(environment).await?).await.map(drop)?)
}
