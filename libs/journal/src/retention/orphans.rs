//! Removing large values whose writer died before its commit was stored.

use std::time::Duration;

use uuid::Uuid;

use crate::{Error, Log, nats::key_of_content};

#[derive(sqlx::FromRow)]
struct Unclaimed {
    name: String,
    has_finished: bool,
}

/// Those of a finished run go at once. Any other might still be committed, until it is `abandoned_after` old.
pub async fn sweep_orphans(log: &Log, abandoned_after: Duration) -> Result<(), Error> {
    let names = log.objects.names().await?;
    let runs = Vec::from_iter(names.iter().map(|name| key_of_content(name).map_or(Uuid::nil(), |key| key.run)));
    // Archiving a commit lists its object as spent.
    let find = sqlx::query_as(
        "select name, exists (select from archive where run_id = stored.run_id and part < 1 and position > 0) as has_finished
         from unnest($1, $2) as stored (name, run_id) where not exists (select from spent_objects where name = stored.name)
         order by random()",
    );
    for Unclaimed { name, has_finished } in find.bind(names).bind(runs).fetch_all(&log.database).await? {
        let Some(key) = key_of_content(&name) else { continue };
        let is_in_use = async || {
            let entries = log.read_after(&key, 0).await?.entries;
            Ok::<_, Error>(entries.iter().any(|entry| entry.object_name().as_ref() == Some(&name)))
        };
        if has_finished || log.objects.is_older(&name, abandoned_after).await? && !is_in_use().await? {
            log.objects.delete(&name).await?;
        }
    }
    log.objects.purge_cut_off(abandoned_after).await
}
