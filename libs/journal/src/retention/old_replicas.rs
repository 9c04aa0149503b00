//! Sharing the stores with replicas that know only format 1, as during an upgrade.
//!
//! They expect every open run to be whole in the stream, and their projections cannot read from the archive. So while
//! one is connected, the stream keeps what they need.

use std::time::{Duration, Instant};

use praxa_run::events::{ArchivedCommit, ArchivedPart};
use prost::Message as _;
use sqlx::{PgConnection, PgPool};

use crate::{Error, log::unreadable_to_format_1};

/// What their connections call themselves. Later releases put `praxa-` before each.
const APPLICATION_NAMES: [&str; 7] =
    ["journal", "gateway", "scheduler", "approval", "billing", "webhooks", "collector"];

#[derive(Default)]
pub struct OldReplicas {
    seen_at: Option<Instant>,
}

impl OldReplicas {
    /// The last position that may be trimmed, if one has been connected within `grace`.
    pub async fn limit(&mut self, database: &PgPool, grace: Duration) -> Result<Option<u64>, Error> {
        let look = sqlx::query_scalar(
            "select exists (select from pg_stat_activity where datname = current_database() and application_name = any ($1))",
        );
        if look.bind(APPLICATION_NAMES).fetch_one(database).await? && self.seen_at.replace(Instant::now()).is_none() {
            tracing::warn!("a replica of an older release is running, so open runs stay in the stream until it stops");
        }
        self.seen_at.take_if(|seen_at| seen_at.elapsed() > grace);
        if self.seen_at.is_none() {
            return Ok(None);
        }
        let needed = sqlx::query_scalar(
            "select least(min(position), (select min(first_position) - 1 from open_parts)) from cursors where stream = 'RUNS'",
        );
        Ok(Some(needed.fetch_one(database).await.map(i64::unsigned_abs)?))
    }
}

/// Call it before trimming these positions. One that starts later would find no trace of the open runs among them, and
/// could admit such a run again. This puts a row in its way that it cannot read, so that it answers 503.
pub async fn guard_open_runs(transaction: &mut PgConnection, first: u64, last: u64) -> Result<(), Error> {
    let guard =
        ArchivedPart { commits: vec![ArchivedCommit { position: u64::MAX, commit: Some(unreadable_to_format_1()) }] };
    let insert = sqlx::query(
        "insert into archive (run_id, part, tenant_id, position, commits)
         select distinct run_id, 0, tenant_id, 0, $3 from open_parts where first_position between $1 and $2
         order by run_id on conflict do nothing",
    );
    insert.bind(first as i64).bind(last as i64).bind(guard.encode_to_vec()).execute(transaction).await?;
    Ok(())
}
