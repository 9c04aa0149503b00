//! Removing messages from the stream, and their objects.
//!
//! A purge on NATS 2.9 makes every consumer forget what it has not had acknowledged, and a purge by subject also makes
//! it skip to the end. Deleting a message does neither, so that is what older servers get.

use std::time::{Duration, Instant};

use async_nats::jetstream::{response::Response, stream::DeleteStatus};
use praxa_run::RunKey;
use sqlx::{PgConnection, Postgres, Transaction};
use uuid::Uuid;

use crate::{
    Error, Log,
    nats::{Message, STREAM, WAKE_HEADER, found, key_of, subject},
};

/// The PostgreSQL advisory lock that whoever removes anything holds. A backup takes it to keep them out.
pub const TRIM_LOCK: i64 = 0x7072_6178_615f_746d;
const DELETE_TIME: Duration = Duration::from_secs(2);
const OBJECTS_PER_PASS: i64 = 200;

#[derive(Clone, Copy)]
enum Spare {
    Nothing,
    WakesAndEnds,
}

/// The right to remove, until it is committed or dropped.
pub struct Removal<'a> {
    log: &'a Log,
    transaction: Transaction<'static, Postgres>,
}

impl<'a> Removal<'a> {
    /// `None` while another has it.
    pub async fn begin(log: &'a Log) -> Result<Option<Self>, Error> {
        let mut transaction = log.database.begin().await?;
        let lock = sqlx::query_scalar("select pg_try_advisory_xact_lock($1)").bind(TRIM_LOCK);
        let is_ours: bool = lock.fetch_one(&mut *transaction).await?;
        Ok(is_ours.then_some(Self { log, transaction }))
    }

    pub fn database(&mut self) -> &mut PgConnection {
        &mut self.transaction
    }

    pub async fn commit(self) -> Result<(), Error> {
        Ok(self.transaction.commit().await?)
    }

    /// Deletes some of the objects whose commits were at `last` or before.
    pub async fn delete_objects_through(&mut self, last: u64) -> Result<(), Error> {
        let take = sqlx::query_scalar(
            "delete from spent_objects where name = any (array(
                 select name from spent_objects where least(commit_position, position) <= $1
                 order by least(commit_position, position) limit $2
             )) returning name",
        );
        let names = take.bind(last as i64).bind(OBJECTS_PER_PASS).fetch_all(self.database()).await?;
        self.delete_objects(names).await
    }

    pub async fn delete_objects_of(&mut self, run: Uuid) -> Result<(), Error> {
        let take = sqlx::query_scalar("delete from spent_objects where run_id = $1 returning name");
        let names = take.bind(run).fetch_all(self.database()).await?;
        self.delete_objects(names).await
    }

    async fn delete_objects(&mut self, names: Vec<String>) -> Result<(), Error> {
        for name in names {
            self.log.objects.delete(&name).await?;
            // A transaction that is idle for long is ended.
            sqlx::query("select").execute(self.database()).await?;
        }
        Ok(())
    }

    /// Removes messages from the start up to and including `last`. Returns how far it came.
    pub async fn purge_prefix(&mut self, last: u64) -> Result<u64, Error> {
        if self.purges_soundly() {
            return self.log.stream.purge().sequence(last + 1).await.map(|_| last).map_err(Error::nats);
        }
        self.delete_each(">", 0, last, Some(Instant::now() + DELETE_TIME), Spare::Nothing).await
    }

    /// Removes a run's messages up to and including `last`.
    pub async fn purge_run(&mut self, key: &RunKey, last: u64) -> Result<(), Error> {
        if self.purges_soundly() {
            return self
                .log
                .stream
                .purge()
                .filter(subject(key))
                .sequence(last + 1)
                .await
                .map(drop)
                .map_err(Error::nats);
        }
        self.delete_each(&subject(key), 0, last, None, Spare::Nothing).await.map(drop)
    }

    /// Removes some of the messages after `after` and up to `last`. Returns how far it came.
    pub async fn thin(&mut self, after: u64, last: u64) -> Result<u64, Error> {
        self.delete_each(">", after, last, Some(Instant::now() + DELETE_TIME), Spare::WakesAndEnds).await
    }

    /// A wake may still be held. And without a run's last message, a writer could append to an earlier one.
    async fn is_wake_or_end(&self, message: &Message) -> Result<bool, Error> {
        let Some(key) = key_of(&message.subject).filter(|_| message.header(WAKE_HEADER).is_none()) else {
            return Ok(true);
        };
        Ok(self.log.last_message(&key).await?.is_none_or(|end| end.position <= message.position))
    }

    fn purges_soundly(&self) -> bool {
        self.log.client.is_server_compatible(2, 10, 27)
    }

    async fn delete_each(
        &mut self,
        subject: &str,
        after: u64,
        last: u64,
        deadline: Option<Instant>,
        spare: Spare,
    ) -> Result<u64, Error> {
        let mut reached = after;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let next = found(self.log.stream.get_first_raw_message_by_subject(subject, reached + 1).await)?;
            let Some(message) = next.filter(|message| message.position <= last) else { return Ok(last) };
            reached = message.position;
            if matches!(spare, Spare::WakesAndEnds) && self.is_wake_or_end(&message).await? {
                continue;
            }
            // The client's own call has the server rewrite the message's whole block.
            let request = serde_json::json!({"seq": reached, "no_erase": true});
            let answer = self.log.client.jetstream.request(format!("STREAM.MSG.DELETE.{STREAM}"), &request).await;
            if let Response::<DeleteStatus>::Err { error } = answer.map_err(Error::nats)? {
                return Err(Error::nats(error));
            }
        }
        Ok(reached)
    }
}
