//! Keeping tables in step with a stream.
//!
//! One replica reads at a time, under an advisory lock. Its cursor is stored in the same transaction as its rows and is
//! the only record of progress, so the consumer needs no acknowledgements and can be thrown away.

mod feed;

use std::{pin::pin, time::Duration};

use anyhow::ensure;
use async_nats::jetstream;
use feed::Feed;
use futures::{FutureExt, StreamExt};
use praxa_contract::Problem;
use praxa_journal::Fact;
pub use praxa_journal::Stored;
use sqlx::{Connection, PgConnection, PgExecutor, PgPool};
use tokio::time::{Instant, sleep, timeout};

use crate::{Context, Outcome};

/// Lets a batch gather, so that a trickle of commits does not cost a transaction each. Whoever waits cuts it short.
const LINGER: Duration = Duration::from_millis(200);
const IDLE_CHECK: Duration = Duration::from_secs(2);

pub trait Projection: Send + Sync {
    /// Its row in `journal.cursors`, which a migration makes.
    const NAME: &str;
    const STREAM: &str = praxa_journal::STREAM;
    /// Empties its tables. One that has this starts from the archive whenever its cursor is 0.
    const CLEAR: Option<&str> = None;
    type Changes: Send;

    /// May take long, since no transaction is open yet.
    fn read(&self, batch: &[Stored]) -> impl Future<Output = anyhow::Result<Self::Changes>> + Send;

    fn write(
        &self,
        transaction: &mut PgConnection,
        changes: Self::Changes,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// The commits in a batch from the run log.
pub fn facts(batch: &[Stored]) -> anyhow::Result<Vec<Fact>> {
    Ok(batch.iter().filter_map(|message| Fact::of(message).transpose()).collect::<Result<_, _>>()?)
}

/// Runs until shutdown.
pub async fn keep<P: Projection>(context: &Context, database: &PgPool, projection: P) {
    let reading = || async {
        let read = async { Reader::take_over(context, database, &projection).await?.follow().await };
        read.await.map_err(|error| format!("{}: {error:#}", P::NAME))
    };
    context.every(Duration::from_millis(500), "a projection", reading).await;
}

/// Waits until the projection holds everything that was in its stream when this was called.
pub async fn catch_up<P: Projection>(context: &Context, database: &PgPool, patience: Duration) -> Outcome<()> {
    let end = last_position(context, P::STREAM).await?;
    reach(database, P::NAME, end, patience, || context.nats.publish(hurry_subject::<P>(), "".into()).map(drop)).await
}

fn hurry_subject<P: Projection>() -> String {
    format!("hurry.{}", P::NAME)
}

async fn reach<F: Future<Output = ()>>(
    database: &PgPool,
    projection: &str,
    position: u64,
    patience: Duration,
    hurry: impl Fn() -> F,
) -> Outcome<()> {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(5));
    loop {
        if cursor(database, projection).await? >= position {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(Problem::unavailable("An index that this request needs is behind, and").into());
        }
        hurry().await;
        sleep(pause).await;
        pause = Duration::from_millis(100).min(pause * 2);
    }
}

/// How far the projection has read.
pub async fn cursor(database: impl PgExecutor<'_>, projection: &str) -> sqlx::Result<u64> {
    let cursor = sqlx::query_scalar("select position from journal.cursors where projection = $1").bind(projection);
    cursor.fetch_one(database).await.map(i64::unsigned_abs)
}

/// Makes the projection's reader start over, and waits until it has come as far again.
pub async fn rebuild(database: &PgPool, projection: &str, patience: Duration) -> Outcome<()> {
    let reached = cursor(database, projection).await?;
    sqlx::query("update journal.cursors set position = 0 where projection = $1")
        .bind(projection)
        .execute(database)
        .await?;
    reach(database, projection, reached, patience, || async {}).await
}

pub async fn last_position(context: &Context, stream: &str) -> Result<u64, praxa_journal::Error> {
    let unavailable = |cause: String| praxa_journal::Error::Unavailable(format!("NATS: {cause}"));
    if context.nats.connection_state() != async_nats::connection::State::Connected {
        return Err(unavailable("not connected".to_owned()));
    }
    let stream = jetstream::new(context.nats.clone()).get_stream(stream).await;
    Ok(stream.map_err(|error| unavailable(error.to_string()))?.cached_info().state.last_sequence)
}

/// Positions after the cursor that the consumer has not delivered.
struct Gap {
    end: u64,
    is_purged: bool,
}

/// The one reader of a projection. Its connection holds the lock.
struct Reader<'a, P> {
    context: &'a Context,
    projection: &'a P,
    connection: PgConnection,
    cursor: u64,
}

impl<'a, P: Projection> Reader<'a, P> {
    async fn take_over(context: &'a Context, database: &PgPool, projection: &'a P) -> anyhow::Result<Self> {
        let mut connection = database.acquire().await?.detach();
        // A paused reader loses its session, and with it the lock.
        sqlx::query("set idle_session_timeout = '10s'").execute(&mut connection).await?;
        let lock = || {
            sqlx::query_scalar("select pg_try_advisory_lock(hashtext(current_schema()), hashtext($1))").bind(P::NAME)
        };
        while !lock().fetch_one(&mut connection).await? {
            sleep(Duration::from_millis(500)).await;
        }
        let cursor = cursor(&mut connection, P::NAME).await?;
        let mut reader = Self { context, projection, connection, cursor };
        if let Some(clear) = P::CLEAR.filter(|_| cursor == 0) {
            sqlx::raw_sql(clear).execute(&mut reader.connection).await?;
            reader.replay_archive().await?;
        }
        Ok(reader)
    }

    /// Nothing leaves the stream while the cursor stays at 0, so the two together miss nothing.
    async fn replay_archive(&mut self) -> anyhow::Result<()> {
        let mut reached = 0;
        loop {
            let page = keep_alive(&mut self.connection, self.context.journal.archived_after(reached)).await??;
            let Some(last) = page.last() else { return Ok(()) };
            reached = last.position;
            self.apply(&page, 0).await?;
        }
    }

    async fn follow(mut self) -> anyhow::Result<()> {
        last_position(self.context, P::STREAM).await?;
        let mut feed = Feed::open(&self.context.nats, P::STREAM, self.cursor).await?;
        let mut hurries = self.context.nats.subscribe(hurry_subject::<P>()).await?;
        let mut gap = None;
        loop {
            while hurries.next().now_or_never().flatten().is_some() {}
            let batch = feed.next(IDLE_CHECK).await?;
            let Some(last) = batch.last() else {
                gap = self.check_while_idle(gap).await?;
                continue;
            };
            self.apply(&batch, last.position).await?;
            gap = None;
            if feed.pending < 100 {
                _ = timeout(LINGER, hurries.next()).await;
            }
        }
    }

    /// Moves the cursor over purged messages, and notices a consumer that has stopped. `earlier` is the last check's gap.
    async fn check_while_idle(&mut self, earlier: Option<Gap>) -> anyhow::Result<Option<Gap>> {
        ensure!(cursor(&mut self.connection, P::NAME).await? == self.cursor, "it is being rebuilt");
        let end = last_position(self.context, P::STREAM).await?;
        if end <= self.cursor {
            return Ok(None);
        }
        let is_purged = self.is_stream_empty_after_cursor().await?;
        let Some(earlier) = earlier else { return Ok(Some(Gap { end, is_purged })) };
        // Skipping takes two answers, since one can come from a deposed leader that lacks the latest messages.
        ensure!(earlier.is_purged && is_purged, "the consumer has gone quiet");
        self.apply(&[], earlier.end).await?;
        Ok(None)
    }

    /// Whether all that followed the cursor has been purged, as the stream's leader sees it.
    async fn is_stream_empty_after_cursor(&self) -> anyhow::Result<bool> {
        let stream = jetstream::new(self.context.nats.clone()).get_stream_no_info(P::STREAM).await?;
        let next = stream.get_first_raw_message_by_subject(">", self.cursor + 1).await;
        Ok(next.is_err_and(|error| error.kind() == jetstream::stream::LastRawMessageErrorKind::NoMessageFound))
    }

    async fn apply(&mut self, batch: &[Stored], position: u64) -> anyhow::Result<()> {
        let changes = keep_alive(&mut self.connection, self.projection.read(batch)).await??;
        let mut transaction = self.connection.begin().await?;
        let advance = sqlx::query("update journal.cursors set position = $3 where projection = $1 and position = $2");
        let advanced = advance.bind(P::NAME).bind(self.cursor as i64).bind(position as i64).execute(&mut *transaction);
        ensure!(advanced.await?.rows_affected() == 1, "it is being rebuilt");
        self.projection.write(&mut transaction, changes).await?;
        transaction.commit().await?;
        self.cursor = position;
        Ok(())
    }
}

/// Keeps the session, and so the lock, through slow work.
async fn keep_alive<T>(connection: &mut PgConnection, work: impl Future<Output = T>) -> sqlx::Result<T> {
    let mut work = pin!(work);
    loop {
        match timeout(IDLE_CHECK, &mut work).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => connection.ping().await?,
        }
    }
}
