//! Dropping old runs from the archive and the index. Their receipts stay, and so their idempotency keys stay used.

use praxa_journal::retention::drop_families;
use praxa_run::RunKey;
use praxa_service::Result;
use uuid::Uuid;

use super::{PATIENCE, RunIndex};

const FAMILIES_AT_ONCE: i64 = 500;

impl RunIndex {
    pub async fn drop_old_runs(&self) -> sqlx::Result<()> {
        let Some(lifetime) = self.context.config.storage.archive_retention_seconds else { return Ok(()) };
        while self.drop_some(chrono::Utc::now() - lifetime.0).await? {}
        Ok(())
    }

    /// For a run that is known to have been settled.
    pub async fn has_dropped(&self, key: &RunKey) -> Result<bool> {
        self.catch_up(PATIENCE).await?;
        let find = sqlx::query("select from runs where id = $1 and is_dropped is null").bind(key.run);
        Ok(find.fetch_optional(&self.database).await?.is_none())
    }

    /// The run and its descendants, as far as their rows are kept.
    pub async fn family_of(&self, root: &RunKey) -> sqlx::Result<Vec<Uuid>> {
        let find = sqlx::query_scalar(
            "with recursive family as (
                 select id from runs where id = $1 and tenant_id = $2
                 union all select runs.id from family join runs on parent_id = family.id
             ) select id from family",
        );
        find.bind(root.run).bind(&root.tenant).fetch_all(&self.database).await
    }

    /// A run and its live forks go together, since each new fork must know what all of them wrote. An open batch still
    /// reads its runs, and so do an erasure and the search for an earlier release's users.
    async fn drop_some(&self, before: praxa_contract::Timestamp) -> sqlx::Result<bool> {
        let mut transaction = self.database.begin().await?;
        let find = sqlx::query_as(
            "with recursive roots as (
                 select id from runs where outcome is not null and parent_id is null and is_dropped is null and updated_at < $1
                     and not exists (
                         select from runs as related
                         where (related.id = coalesce(runs.lineage_id, runs.id) or related.lineage_id = coalesce(runs.lineage_id, runs.id))
                             and (outcome is null or updated_at >= $1
                                  or exists (select from batches where id = related.batch_id and ended_at is null))
                     )
                     and not exists (select from erasures where run_id = runs.id)
                     and not exists (select from runs as unread where tenant_id = runs.tenant_id and user_id is null)
                 order by updated_at limit $2 for update skip locked
             ), family as (
                 select id, id as root from roots
                 union all select runs.id, root from family join runs on parent_id = family.id
             ) select id, root from family",
        );
        let family: Vec<(Uuid, Uuid)> = find.bind(before).bind(FAMILIES_AT_ONCE).fetch_all(&mut *transaction).await?;
        let (runs, roots): (Vec<_>, Vec<_>) = family.into_iter().unzip();
        let dropped = drop_families(&mut transaction, &runs, &roots).await?;
        let forget = sqlx::query(
            "with texts as (delete from run_texts where run_id = any ($1)),
                 gone as (delete from runs where id = any ($1) and user_id = '' returning id),
                 files as (delete from run_files where run_id = any (array(select id from gone)))
             update runs set is_dropped = true where id = any ($1) and user_id <> ''",
        );
        forget.bind(&dropped).execute(&mut *transaction).await?;
        transaction.commit().await.map(|()| !dropped.is_empty())
    }
}
