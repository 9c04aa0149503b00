//! Removing large values whose writer died before its commit was stored.

use std::time::Duration;

use uuid::Uuid;

use crate::{Error, Journal, objects::key_of_content};

impl Journal {
    /// Those of a finished run go at once. Any other might still be committed, until it is `abandoned_after` old.
    pub async fn sweep_orphans(&self, abandoned_after: Duration) -> Result<(), Error> {
        self.check_connection()?;
        let names = self.objects.names().await?;
        let runs = Vec::from_iter(names.iter().map(|name| key_of_content(name).map_or(Uuid::nil(), |key| key.run)));
        // Archiving a run lists all the objects of its commits as spent.
        let unclaimed = sqlx::query_as(
            "select name, exists (select from archive where run_id = stored.run_id and part = 0)
             from unnest($1, $2) as stored (name, run_id)
             where not exists (select from spent_objects where name = stored.name)
               and not exists (select from open_runs where run_id = stored.run_id)",
        );
        let unclaimed: Vec<(String, bool)> = unclaimed.bind(names).bind(runs).fetch_all(&self.database).await?;
        for (name, has_finished) in unclaimed {
            let Some(key) = key_of_content(&name) else { continue };
            if has_finished || self.objects.is_older(&name, abandoned_after).await? && !self.exists(&key).await? {
                self.objects.delete(&name).await?;
            }
        }
        self.objects.purge_cut_off(abandoned_after).await?;
        self.files.purge_cut_off(abandoned_after).await
    }
}
