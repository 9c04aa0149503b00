//! Dropping old runs from the archive and the index. Their receipts stay, and so their idempotency keys stay used.

use praxa_journal::retention::drop_families;
use uuid::Uuid;

use super::RunIndex;

const FAMILIES_AT_ONCE: i64 = 500;

impl RunIndex {
    pub async fn drop_old_runs(&self) -> sqlx::Result<()> {
        let Some(lifetime) = self.context.config.storage.archive_retention_seconds else { return Ok(()) };
        while self.drop_some(chrono::Utc::now() - lifetime.0).await? {}
        Ok(())
    }

    /// An open batch still reads its items' runs, and a live fork must know what its relatives wrote.
    async fn drop_some(&self, before: praxa_contract::Timestamp) -> sqlx::Result<bool> {
        let mut transaction = self.database.begin().await?;
        let find = sqlx::query_as(
            "with recursive roots as (
                 select id from runs where outcome is not null and parent_id is null and is_dropped is null and updated_at < $1
                     and not exists (select from batches where id = runs.batch_id and ended_at is null)
                     and not exists (
                         select from runs as relative where lineage_id = runs.lineage_id and (outcome is null or updated_at >= $1)
                     )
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
                 gone as (delete from runs where id = any ($1) and coalesce(user_id, '') = '' returning id),
                 files as (delete from run_files where run_id = any (array(select id from gone)))
             update runs set is_dropped = true where id = any ($1) and user_id <> ''",
        );
        forget.bind(&dropped).execute(&mut *transaction).await?;
        transaction.commit().await.map(|()| !dropped.is_empty())
    }
}
