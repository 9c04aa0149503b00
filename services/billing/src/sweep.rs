//! Releasing holds whose runs were never admitted.

use praxa_journal::now_ms;
use praxa_run::RunKey;
use praxa_service::{Failure, Result, sweep};
use uuid::Uuid;

use crate::{
    Billing,
    ledger::{Account, Hold},
};

#[derive(sqlx::FromRow)]
struct Overdue {
    id: String,
    tenant_id: String,
    run_id: Uuid,
}

impl Billing {
    pub async fn sweep(&self) -> Result<()> {
        let overdue = "select id, tenant_id, run_id from holds where not admitted and admit_by < now()";
        sweep::all(&self.database, overdue, |hold| self.sweep_hold(hold)).await
    }

    /// The fence and the admission race for the same place in the log, so a slow gateway cannot use a released hold.
    async fn sweep_hold(&self, Overdue { id, tenant_id, run_id }: Overdue) -> Result<()> {
        let (key, looked_at_ms) = (RunKey::new(tenant_id, run_id), now_ms());
        let mut history = self.log.load(&key).await?;
        self.log.update(&mut history, |chain| Ok::<_, Failure>(chain.fence(&id, looked_at_ms))).await?;

        let mut transaction = self.database.begin().await?;
        let mut account = Account::lock(&mut transaction, &key.tenant).await?;
        if history.run().is_some_and(|run| run.terms.hold_id == id) {
            sqlx::query("update holds set admitted = true where id = $1").bind(&id).execute(&mut *transaction).await?;
        } else if let Some(hold) = sqlx::query_as::<_, Hold>("delete from holds where id = $1 returning *")
            .bind(&id)
            .fetch_optional(&mut *transaction)
            .await?
        {
            account.close(&hold, 0);
            account.save(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
