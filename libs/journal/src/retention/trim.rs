//! Removing the oldest part of the stream.
//!
//! A message goes once it has been archived for `keep`, and no wake before it is still held. No run holds the trim back,
//! and no projection: both can be read from the archive. One that has read the archive has `keep` to get back to the stream.
//!
//! A held wake is moved out of the way by a bookmark, which a full stream would refuse. So a stream that is nearly full
//! is also thinned: what follows the wake is deleted message by message, as far as that is safe.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use async_nats::jetstream::stream::State;

use super::{
    erase::expire_content,
    old_replicas::{OldReplicas, guard_open_runs},
    remove::Removal,
};
use crate::{Error, Log, nats::STREAM, queue::Queue};

const THIN_AT_FULLNESS: f64 = 0.9;

pub struct Trimmer {
    log: Log,
    queue: Queue,
    content_lifetime: Option<Duration>,
    old_replicas: OldReplicas,
    /// Where the archive ended at each recent pass, oldest first.
    ends: VecDeque<(Instant, u64)>,
    aged: u64,
    /// Where the next thinning goes on.
    thinned: u64,
}

#[derive(sqlx::FromRow)]
struct Cursor {
    projection: String,
    position: i64,
}

impl Trimmer {
    pub fn new(log: &Log, content_lifetime: Option<Duration>) -> Self {
        let (queue, old_replicas) = (Queue::new(log), OldReplicas::new(log.keep));
        Self { log: log.clone(), queue, content_lifetime, old_replicas, ends: VecDeque::new(), aged: 0, thinned: 0 }
    }

    /// One pass. Every replica may make one, about once a second.
    ///
    /// Returns the position up to which held wakes are in its way. Their holders should [carry](Queue::carry) them.
    pub async fn trim(&mut self) -> Result<u64, Error> {
        self.old_replicas.look(&self.log.database).await?;
        let (stream, usage) = self.log.measure().await?;
        metrics::gauge!("praxa_log_fullness_ratio").set(usage.fullness);
        let archived = self.archived_through(&stream).await?;
        self.ends.push_back((Instant::now(), archived.min(stream.last_sequence)));
        while let Some((_, end)) = self.ends.pop_front_if(|(at, _)| at.elapsed() >= self.log.keep) {
            self.aged = end;
        }
        let due = self.aged.min(archived);
        let needed_by_old = self.old_replicas.limit(&self.log.database, stream.first_sequence).await?;
        let last = due.min(self.queue.answered_through().await?).min(needed_by_old.unwrap_or(u64::MAX));
        self.remove(&stream, last).await?;
        if needed_by_old.is_some() {
            return Ok(0);
        }
        if last < due && stream.bytes as f64 > THIN_AT_FULLNESS * usage.limit_bytes as f64 {
            self.thin(&stream, due).await?;
        }
        Ok(due)
    }

    /// Whether the passes so far have shown that no replica of format 1 shares the log.
    pub fn old_replicas_are_gone(&self) -> bool {
        self.old_replicas.are_gone()
    }

    /// Also reports how far behind each projection is.
    async fn archived_through(&self, stream: &State) -> Result<u64, Error> {
        let cursors = sqlx::query_as("select projection, position from cursors where stream = $1").bind(STREAM);
        let mut archived = 0;
        for Cursor { projection, position } in cursors.fetch_all(&self.log.database).await? {
            if projection == "archive" {
                archived = position.unsigned_abs();
            }
            let lag = stream.last_sequence.saturating_sub(position.unsigned_abs());
            metrics::gauge!("praxa_consumer_lag", "consumer" => projection).set(lag as f64);
        }
        Ok(archived)
    }

    /// Says that messages up to `last` may go, and then takes the right to remove them. It is committed first, so that
    /// a projection can always tell that it may have missed something.
    async fn announce(&self, stream: &State, last: u64) -> Result<Option<Removal<'_>>, Error> {
        if stream.messages > 0 && stream.first_sequence <= last {
            let Some(mut notice) = Removal::begin(&self.log).await? else { return Ok(None) };
            guard_open_runs(notice.database(), stream.first_sequence, last).await?;
            let announce = sqlx::query("update trimming set purged = $1 where purged < $1");
            announce.bind(last as i64).execute(notice.database()).await?;
            notice.commit().await?;
        }
        Removal::begin(&self.log).await
    }

    async fn thin(&mut self, stream: &State, last: u64) -> Result<(), Error> {
        let Some(mut removal) = self.announce(stream, last).await? else { return Ok(()) };
        let reached = removal.thin(self.thinned, last).await?;
        removal.commit().await?;
        self.thinned = if reached < last { reached } else { 0 };
        Ok(())
    }

    async fn remove(&self, stream: &State, mut last: u64) -> Result<(), Error> {
        let Some(mut removal) = self.announce(stream, last).await? else { return Ok(()) };
        if stream.messages > 0 && stream.first_sequence <= last {
            last = removal.purge_prefix(last).await?;
        }
        removal.delete_objects_through(last).await?;
        // Objects go more slowly than messages, and count against their tenant until they have gone.
        let uncount = sqlx::query(
            "delete from log_usage
             where position <= least($1, (select min(least(commit_position, position)) - 1 from spent_objects))",
        );
        uncount.bind(last as i64).execute(removal.database()).await?;
        if let Some(lifetime) = self.content_lifetime {
            expire_content(removal.database(), lifetime).await?;
        }
        removal.commit().await
    }
}
