//! Reading the archive. The table `archive` has finished runs, and `open_parts` has what is copied of the others.
//!
//! A look-up by run says `part < 1`. With `part = 0`, a plan made while the archive was small would read all of the index on positions.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use praxa_run::{RunKey, events::ArchivedPart};
use prost::Message as _;
use uuid::Uuid;

use super::{Log, Tail};
use crate::{Error, nats::key_of};

#[derive(sqlx::FromRow)]
struct OpenRun {
    tenant_id: String,
    run_id: Uuid,
}

impl Log {
    /// Every run that has not ended, and some that have.
    pub async fn unfinished_runs(&self) -> Result<HashSet<RunKey>, Error> {
        let subjects = self.stream.info_with_subjects("runs.>").await.map_err(Error::nats)?;
        let recent = subjects.try_filter_map(async |(subject, _)| Ok(key_of(&subject)));
        let mut keys: HashSet<_> = recent.try_collect().await.map_err(Error::nats)?;
        let archived = sqlx::query_as("select distinct tenant_id, run_id from open_parts").fetch_all(&self.database);
        keys.extend(archived.await?.into_iter().map(|open: OpenRun| RunKey::new(open.tenant_id, open.run_id)));
        Ok(keys)
    }

    /// One statement reads both tables, since a run moves from one to the other when it ends.
    pub(super) async fn read_archived(&self, key: &RunKey, after: u64) -> Result<Tail, Error> {
        let find = sqlx::query_scalar(
            "select commits from archive where run_id = $1 and tenant_id = $2 and position > $3
             union all
             select commits from open_parts where run_id = $1 and tenant_id = $2 and last_position > $3",
        );
        let parts: Vec<Vec<u8>> =
            find.bind(key.run).bind(&key.tenant).bind(after as i64).fetch_all(&self.database).await?;
        // By position, since a format 1 replica may have archived the same commits in other parts.
        let mut commits = BTreeMap::new();
        for part in parts {
            let later = decode_part(&part)?.commits.into_iter().filter(|archived| archived.position > after);
            commits.extend(later.map(|archived| (archived.position, archived.commit.unwrap_or_default())));
        }
        let mut tail = Tail::default();
        commits.into_iter().try_for_each(|(position, sealed)| tail.push(key, position, sealed))?;
        Ok(tail)
    }

    pub(super) async fn archived_through(&self) -> Result<u64, Error> {
        let cursor = sqlx::query_scalar("select position from cursors where projection = 'archive'");
        Ok(cursor.fetch_one(&self.database).await.map(i64::unsigned_abs)?)
    }

    pub(super) async fn is_archived(&self, key: &RunKey) -> Result<bool, Error> {
        let find = sqlx::query_scalar(
            "select exists (select from archive where run_id = $1 and tenant_id = $2 and part < 1)
                 or exists (select from open_parts where run_id = $1 and tenant_id = $2)",
        );
        Ok(find.bind(key.run).bind(&key.tenant).fetch_one(&self.database).await?)
    }
}

pub fn decode_part(bytes: &[u8]) -> Result<ArchivedPart, Error> {
    ArchivedPart::decode(bytes).map_err(|error| Error::Unavailable(format!("an archived run is damaged: {error}")))
}
