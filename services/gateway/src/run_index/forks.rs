//! Finding a run's forks. The index has caught up for each answer.

use praxa_run::RunKey;
use praxa_service::Result;
use uuid::Uuid;

use super::{PATIENCE, RunIndex};

impl RunIndex {
    /// The live forks that descend from this root run, and their children.
    pub async fn lineage(&self, root: &RunKey, limit: usize) -> Result<Vec<RunKey>> {
        self.catch_up(PATIENCE).await?;
        let find = sqlx::query_scalar("select id from runs where tenant_id = $1 and lineage_id = $2 limit $3");
        let ids: Vec<Uuid> =
            find.bind(&root.tenant).bind(root.run).bind(limit as i64).fetch_all(&self.database).await?;
        Ok(ids.into_iter().map(|id| RunKey::new(&root.tenant, id)).collect())
    }

    /// Of any of these runs, with the next in their chains, and without those that are erased.
    pub async fn forks_of(&self, tenant: &str, runs: &[Uuid]) -> Result<Vec<Uuid>> {
        self.catch_up(PATIENCE).await?;
        let find = sqlx::query_scalar(
            "select id from runs where tenant_id = $1 and (origin_id = any ($2) or previous_id = any ($2)) and is_erased is not true",
        );
        Ok(find.bind(tenant).bind(runs).fetch_all(&self.database).await?)
    }
}
