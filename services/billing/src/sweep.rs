//! Releasing holds whose runs were never admitted.

use futures::{StreamExt, stream};
use praxa_contract::timestamp;
use praxa_journal::now_ms;
use praxa_run::RunKey;
use praxa_service::{Failure, Outcome};
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold},
};

impl Billing {
    pub async fn sweep(&self) -> Outcome<()> {
        let overdue: Vec<(String, String, Uuid)> =
            sqlx::query_as("select id, tenant_id, run_id from holds where not admitted and admit_by < $1 limit 1000")
                .bind(timestamp(now_ms()))
                .fetch_all(&self.database)
                .await?;
        let sweeps = stream::iter(overdue).map(|(id, tenant, run)| self.sweep_hold(id, RunKey::new(tenant, run)));
        sweeps.buffer_unordered(4).collect::<Vec<_>>().await.into_iter().collect()
    }

    /// The fence and the admission race for the same place in the log, so a slow gateway cannot use a released hold.
    async fn sweep_hold(&self, id: String, key: RunKey) -> Outcome<()> {
        let journal = &self.context.journal;
        let mut log = journal.load(&key).await?;
        journal.update(&mut log, |log| Ok::<_, Failure>(log.log.fence(&id, now_ms()))).await?;

        let mut transaction = self.database.begin().await?;
        let mut account = Account::lock(&mut transaction, &key.tenant).await?;
        if log.run().is_some_and(|run| run.terms.hold_id == id) {
            sqlx::query("update holds set admitted = true where id = $1").bind(&id).execute(&mut *transaction).await?;
        } else if let Some(row) = sqlx::query("delete from holds where id = $1 returning *")
            .bind(&id)
            .fetch_optional(&mut *transaction)
            .await?
        {
            account.close(&Hold::from_row(&row), 0);
            account.save(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
