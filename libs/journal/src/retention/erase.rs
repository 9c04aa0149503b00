//! Erasing what people, models and tools wrote. Records, and so their hashes, stay as they are.

use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use praxa_run::RunKey;
use prost::Message as _;
use sqlx::PgConnection;
use tokio::time::Instant;
use uuid::Uuid;

use super::remove::Removal;
use crate::{
    Error, Log,
    error::persist,
    log::decode_part,
    nats::{ERASED_HEADER, STREAM, subject},
};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Eraser {
    log: Log,
}

#[derive(sqlx::FromRow)]
struct Finished {
    run_id: Uuid,
    position: i64,
    is_old: bool,
}

#[derive(sqlx::FromRow)]
struct PartId {
    run_id: Uuid,
    part: i32,
}

impl Eraser {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone() }
    }

    /// Erases a finished run whose last message is at `position`, once the archive and every projection have read that.
    pub async fn erase(&self, key: &RunKey, position: u64) -> Result<(), Error> {
        let mut removal = persist(Instant::now() + PATIENCE, || self.begin_after(position)).await?;
        // The marker sends readers to the archive, and keeps the subject from being empty too soon.
        let marker = PublishMessage::build().header(ERASED_HEADER, "1");
        let marked = async { self.log.client.jetstream.send_publish(subject(key), marker).await?.await };
        removal.purge_run(key, marked.await.map_err(Error::nats)?.sequence - 1).await?;
        removal.delete_objects_of(key.run).await?;
        strip_content(removal.database(), &[key.run]).await?;
        removal.commit().await
    }

    async fn begin_after(&self, position: u64) -> Result<Removal<'_>, Error> {
        let slowest = sqlx::query_scalar("select min(position) from cursors where stream = $1").bind(STREAM);
        let is_read = slowest.fetch_one(&self.log.database).await.map(i64::unsigned_abs)? >= position;
        let removal = if is_read { Removal::begin(&self.log).await? } else { None };
        removal.ok_or_else(|| Error::Unavailable("a projection is behind, or a backup is under way".to_owned()))
    }
}

/// Erases the next runs that were archived over `lifetime` ago, and that the stream and every projection are done with.
pub async fn expire_content(transaction: &mut PgConnection, lifetime: Duration) -> Result<(), Error> {
    let find = sqlx::query_as(
        "select run_id, position, archived_at < now() - make_interval(secs => $1) as is_old from archive
         where part = 0 and position > (select expired from trimming)
           and position <= (select least(min(position), (select purged from trimming)) from cursors where stream = $2)
         order by position limit 1000",
    );
    let mut runs: Vec<Finished> = find.bind(lifetime.as_secs_f64()).bind(STREAM).fetch_all(&mut *transaction).await?;
    runs.truncate(runs.iter().take_while(|run| run.is_old).count());
    if let Some(last) = runs.last() {
        strip_content(transaction, &Vec::from_iter(runs.iter().map(|run| run.run_id))).await?;
        sqlx::query("update trimming set expired = $1").bind(last.position).execute(transaction).await?;
    }
    Ok(())
}

/// Takes each run with its root, and returns those that it removed from the archive. A family stays whole until the
/// stream and every projection are done with it.
pub async fn drop_families(transaction: &mut PgConnection, runs: &[Uuid], roots: &[Uuid]) -> sqlx::Result<Vec<Uuid>> {
    let drop = sqlx::query_scalar(
        "with dropped as (
             delete from journal.archive using unnest($1, $2) as family (member, root) where run_id = member
                 and (select position from journal.archive where run_id = root and part < 1) between 1 and (
                     select least(min(position), (select purged from journal.trimming)) from journal.cursors where stream = $3
                 )
             returning run_id
         ) select distinct run_id from dropped",
    );
    drop.bind(runs).bind(roots).bind(STREAM).fetch_all(transaction).await
}

async fn strip_content(transaction: &mut PgConnection, runs: &[Uuid]) -> Result<(), Error> {
    let find = sqlx::query_as("select run_id, part from archive where run_id = any ($1)").bind(runs);
    for PartId { run_id, part } in find.fetch_all(&mut *transaction).await? {
        let read = sqlx::query_scalar("select commits from archive where run_id = $1 and part = $2");
        let stored: Vec<u8> = read.bind(run_id).bind(part).fetch_one(&mut *transaction).await?;
        let mut stripped = decode_part(&stored)?;
        for commit in stripped.commits.iter_mut().filter_map(|archived| archived.commit.as_mut()) {
            (commit.content, commit.content_is_detached) = (Vec::new(), false);
        }
        let write = sqlx::query("update archive set commits = $3 where run_id = $1 and part = $2");
        write.bind(run_id).bind(part).bind(stripped.encode_to_vec()).execute(&mut *transaction).await?;
    }
    Ok(())
}
