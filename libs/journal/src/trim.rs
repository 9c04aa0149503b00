//! Taking archived runs out of the stream, and erasing their content.
//!
//! An empty subject accepts an admission again. So no message leaves until it is `keep` old, and only a writer that
//! took that long between looking and appending can open a run twice. [`Journal::vet_opening`] catches it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use async_nats::jetstream::message::PublishMessage;
use praxa_run::{Run, RunKey};
use sqlx::{Postgres, Transaction};
use uuid::Uuid;

use crate::{
    Error, Journal, archive,
    streams::{ERASED_HEADER, STREAM, subject},
};

/// The PostgreSQL advisory lock that whoever removes anything holds. A backup takes it to keep them out.
pub const TRIM_LOCK: i64 = 0x7072_6178_615f_746d;
/// Purging one subject costs about as much as purging a prefix of thousands, so it gets only a share of each pass.
const PURGE_TIME: Duration = Duration::from_millis(25);
const URGENT_PURGE_TIME: Duration = Duration::from_secs(2);
/// NATS keeps about 1 KB of memory for each.
const URGENT_MESSAGES: i64 = 300_000;
const ERASE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Opening {
    Sound,
    /// The run had already finished and left the stream. This second opening has been removed.
    Repeated,
    /// Its hold was released, behind a fence that has since been trimmed.
    Unfunded,
}

pub struct Trimmer {
    journal: Journal,
    content_lifetime: Option<Duration>,
    /// Where the stream ended at each recent pass, oldest first.
    ends: VecDeque<(Instant, u64)>,
    aged: u64,
}

impl Trimmer {
    pub fn new(journal: Journal, content_lifetime: Option<Duration>) -> Self {
        Self { journal, content_lifetime, ends: VecDeque::new(), aged: 0 }
    }

    /// One pass. Every replica may call it, about once a second.
    pub async fn trim(&mut self) -> Result<(), Error> {
        let journal = &self.journal;
        let (stream, fullness) = journal.measure().await?;
        self.ends.push_back((Instant::now(), stream.last_sequence));
        while let Some((_, end)) = self.ends.pop_front_if(|(at, _)| at.elapsed() >= journal.keep) {
            self.aged = end;
        }
        let answered = journal.wakes_answered().await?;
        let Some(mut transaction) = journal.begin_removal().await? else { return Ok(()) };
        // One statement, so that the open runs are those as of these cursors.
        let (readers, cursors, oldest_open, purged): (Vec<String>, Vec<i64>, Option<i64>, i64) = sqlx::query_as(
            "select array_agg(projection), array_agg(position), (select min(position) from open_runs), (select purged from trimming)
             from cursors where stream = $1",
        )
        .bind(STREAM)
        .fetch_one(&mut *transaction)
        .await?;
        for (reader, cursor) in readers.into_iter().zip(&cursors) {
            let lag = stream.last_sequence.saturating_sub(cursor.unsigned_abs());
            metrics::gauge!("praxa_consumer_lag", "consumer" => reader).set(lag as f64);
        }
        metrics::gauge!("praxa_log_fullness_ratio").set(fullness);

        let floor = cursors.into_iter().fold(self.aged as i64, i64::min);
        let mut prefix =
            oldest_open.map_or(floor, |open| floor.min(open - 1)).min(answered.try_into().unwrap_or(i64::MAX));
        if stream.messages > 0 && stream.first_sequence <= prefix as u64 {
            prefix = journal.purge_prefix(prefix as u64).await? as i64;
        }
        let time = if fullness > 0.25 || floor - purged.max(prefix) > URGENT_MESSAGES {
            URGENT_PURGE_TIME
        } else {
            PURGE_TIME
        };
        let reached = self.purge_pinned(&mut transaction, purged.max(prefix), floor, time).await?;
        if reached > purged {
            sqlx::query("update trimming set purged = $1").bind(reached).execute(&mut *transaction).await?;
        }
        journal.delete_objects(&mut transaction, floor, None).await?;
        if let Some(lifetime) = self.content_lifetime {
            expire_content(&mut transaction, lifetime).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Purges the archived runs that an older open run keeps in the stream. Returns how far it came.
    async fn purge_pinned(
        &self,
        transaction: &mut Transaction<'_, Postgres>,
        mut reached: i64,
        floor: i64,
        time: Duration,
    ) -> Result<i64, Error> {
        let find = sqlx::query_as(
            "select tenant_id, run_id, position from archive where part = 0 and position > $1 and position <= $2
             order by position limit 1000",
        );
        let runs: Vec<(String, Uuid, i64)> = find.bind(reached).bind(floor).fetch_all(&mut **transaction).await?;
        let (is_last_page, last) = (runs.len() < 1000, runs.last().map_or(reached, |(_, _, position)| *position));
        let deadline = Instant::now() + time;
        for (tenant, run, position) in runs.into_iter().take_while(|_| Instant::now() < deadline) {
            let key = RunKey::new(tenant, run);
            // A child's last wake may be all that would tell its parent.
            self.journal.report_to_ancestors(&self.journal.load_archived(&key).await?.log).await?;
            self.journal.purge_run(&key, position as u64).await?;
            reached = position;
        }
        Ok(if is_last_page && reached >= last { floor.max(reached) } else { reached })
    }
}

async fn expire_content(transaction: &mut Transaction<'_, Postgres>, lifetime: Duration) -> Result<(), Error> {
    let find = sqlx::query_as(
        "select run_id, position, archived_at < now() - make_interval(secs => $1) from archive
         where part = 0 and position > (select expired from trimming) and position <= (select purged from trimming)
         order by position limit 1000",
    );
    let runs: Vec<(Uuid, i64, bool)> = find.bind(lifetime.as_secs_f64()).fetch_all(&mut **transaction).await?;
    let old = runs.into_iter().take_while(|(_, _, is_old)| *is_old);
    let (runs, positions): (Vec<_>, Vec<_>) = old.map(|(run, position, _)| (run, position)).unzip();
    if let Some(last) = positions.last() {
        archive::strip_content(transaction, &runs).await?;
        sqlx::query("update trimming set expired = $1").bind(last).execute(&mut **transaction).await?;
    }
    Ok(())
}

impl Journal {
    /// Erases the content of a finished run whose last commit is at `position`, once every projection has read that.
    pub async fn erase(&self, key: &RunKey, position: u64) -> Result<(), Error> {
        let deadline = Instant::now() + ERASE_PATIENCE;
        let mut transaction = loop {
            let slowest = sqlx::query_scalar("select min(position) from cursors where stream = $1").bind(STREAM);
            let slowest: i64 = slowest.fetch_one(&self.database).await?;
            if slowest.unsigned_abs() >= position
                && let Some(transaction) = self.begin_removal().await?
            {
                break transaction;
            }
            if Instant::now() > deadline {
                return Err(Error::Unavailable("a projection is behind, or a backup is under way".to_owned()));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        // The marker sends readers to the archive, and keeps the subject from being empty too soon.
        let marker = PublishMessage::build().header(ERASED_HEADER, "1");
        let marked = async { self.jetstream.send_publish(subject(key), marker).await?.await };
        self.purge_run(key, marked.await.map_err(Error::nats)?.sequence - 1).await?;
        self.delete_objects(&mut transaction, i64::MAX, Some(key.run)).await?;
        archive::strip_content(&mut transaction, &[key.run]).await?;
        Ok(transaction.commit().await?)
    }

    /// Whether a writer that looked at `looked_at_ms` may have missed a run that came and went before its append.
    pub fn is_late(&self, looked_at_ms: i64, stored_at_ms: i64) -> bool {
        // Half, to leave room for clocks that differ.
        stored_at_ms - looked_at_ms > self.keep.as_millis() as i64 / 2
    }

    /// A worker asks this of a run's first commit, before it starts anything.
    pub async fn vet_opening(&self, run: &Run, position: u64, stored_at_ms: i64) -> Result<Opening, Error> {
        if !self.is_late(run.created_at_ms, stored_at_ms) {
            return Ok(Opening::Sound);
        }
        if (1..position).contains(&self.load_archived(&run.key).await?.position) {
            self.purge_run(&run.key, position).await?;
            return Ok(Opening::Repeated);
        }
        let find = sqlx::query("select from fenced_holds where hold_id = $1").bind(&run.terms.hold_id);
        let is_unfunded = find.fetch_optional(&self.database).await?.is_some();
        Ok(if is_unfunded { Opening::Unfunded } else { Opening::Sound })
    }

    async fn begin_removal(&self) -> Result<Option<Transaction<'static, Postgres>>, Error> {
        let mut transaction = self.database.begin().await?;
        let lock = sqlx::query_scalar("select pg_try_advisory_xact_lock($1)").bind(TRIM_LOCK);
        let is_ours: bool = lock.fetch_one(&mut *transaction).await?;
        Ok(is_ours.then_some(transaction))
    }

    /// All of one run's, or some of those up to a position.
    async fn delete_objects(
        &self,
        transaction: &mut Transaction<'_, Postgres>,
        floor: i64,
        run: Option<Uuid>,
    ) -> Result<(), Error> {
        let take = sqlx::query_scalar(
            "delete from spent_objects where name = any (array(
                 select name from spent_objects where position <= $1 and run_id = coalesce($2, run_id) limit $3
             )) returning name",
        );
        let limit = run.is_none().then_some(100_i64);
        let names: Vec<String> = take.bind(floor).bind(run).bind(limit).fetch_all(&mut **transaction).await?;
        for name in names {
            self.objects.delete(&name).await?;
        }
        Ok(())
    }
}
