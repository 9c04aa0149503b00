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

pub struct OldReplicas {
    /// Since when none can have been running. One may be restarting, or waiting for PostgreSQL like this replica.
    absent_since: Instant,
    grace: Duration,
    /// One has been connected, within the grace. `None` before the first look.
    is_about: Option<bool>,
}

#[derive(sqlx::FromRow)]
struct Needs {
    slowest_cursor: i64,
    first_open_position: Option<i64>,
}

impl OldReplicas {
    pub fn new(grace: Duration) -> Self {
        Self { absent_since: Instant::now(), grace, is_about: None }
    }

    pub async fn look(&mut self, database: &PgPool) -> Result<(), Error> {
        let look = sqlx::query_scalar(
            "select exists (select from pg_stat_activity where datname = current_database() and application_name = any ($1))",
        );
        let is_connected: sqlx::Result<bool> = look.bind(APPLICATION_NAMES).fetch_one(database).await;
        if !matches!(is_connected, Ok(false)) {
            self.absent_since = Instant::now();
        }
        let was_about = self.is_about == Some(true);
        let is_about = is_connected? || was_about && self.absent_since.elapsed() <= self.grace;
        self.is_about = Some(is_about);
        if is_about && !was_about {
            tracing::warn!("a replica of an older release is running, so open runs stay in the stream until it stops");
        }
        Ok(())
    }

    pub fn are_gone(&self) -> bool {
        self.is_about == Some(false)
    }

    /// The last position that may be trimmed, if one may be running.
    pub async fn limit(&self, database: &PgPool, stream_start: u64) -> Result<Option<u64>, Error> {
        if self.absent_since.elapsed() > self.grace {
            return Ok(None);
        }
        let needs = sqlx::query_as(
            "select min(position) as slowest_cursor, (select min(first_position) from open_parts) as first_open_position
             from cursors where stream = 'RUNS'",
        );
        let Needs { slowest_cursor, first_open_position } = needs.fetch_one(database).await?;
        let first_open = first_open_position.map_or(u64::MAX, i64::unsigned_abs);
        // Once an open run has left the stream they cannot go on anyway, and waiting for them would only fill it.
        Ok((first_open >= stream_start).then(|| slowest_cursor.unsigned_abs().min(first_open - 1)))
    }
}

/// Call it before trimming these positions. One that starts later would find no trace of the open runs among them, and
/// could admit such a run again. This puts a row in its way that it cannot read, so that it answers 503.
pub async fn guard_open_runs(transaction: &mut PgConnection, first: u64, last: u64) -> Result<(), Error> {
    let guard =
        ArchivedPart { commits: vec![ArchivedCommit { position: u64::MAX, commit: Some(unreadable_to_format_1()) }] };
    let insert = sqlx::query(
        "insert into archive (run_id, part, tenant_id, position, commits)
         select distinct run_id, 0, tenant_id, 0, $3 from (
             -- A locked run is being moved to the archive, and waiting for that could deadlock.
             select run_id, tenant_id from open_parts where first_position between $1 and $2 for key share skip locked
         ) as open order by run_id on conflict do nothing",
    );
    insert.bind(first as i64).bind(last as i64).bind(guard.encode_to_vec()).execute(transaction).await?;
    Ok(())
}
