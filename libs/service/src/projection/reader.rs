//! The one reader of a projection.

use std::{pin::pin, time::Duration};

use anyhow::ensure;
use async_nats::jetstream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use praxa_journal::{NatsClient, Replayed, last_position};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::time::{sleep, timeout};

use super::{Projection, Source, cursor, feed::Feed, hurry_subject};

const IDLE_CHECK: Duration = Duration::from_secs(2);
const BEHIND: &str = "it has fallen behind the trim, and will catch up from the archive";

type Item<P> = <<P as Projection>::Source as Source>::Item;

/// Positions after the cursor that the consumer has not delivered.
struct Gap {
    end: u64,
    is_purged: bool,
}

/// Its connection holds the lock.
pub struct Reader<'a, P: Projection> {
    nats: &'a NatsClient,
    source: &'a P::Source,
    projection: &'a P,
    connection: PgConnection,
    cursor: u64,
}

impl<'a, P: Projection> Reader<'a, P> {
    pub async fn take_over(
        nats: &'a NatsClient,
        database: &PgPool,
        source: &'a P::Source,
        projection: &'a P,
    ) -> anyhow::Result<Self> {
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
        let mut reader = Self { nats, source, projection, connection, cursor };
        let clear = P::CLEAR.filter(|_| cursor == 0);
        if let Some(clear) = clear {
            sqlx::raw_sql(clear).execute(&mut reader.connection).await?;
        }
        // An erased run leaves the stream early, so one that starts over needs the archive even before any trim.
        if clear.is_some() {
            reader.replay_archive().await?;
        }
        // The trim goes on during a long replay.
        while reader.is_behind_trim().await? {
            reader.replay_archive().await?;
        }
        Ok(reader)
    }

    async fn replay_archive(&mut self) -> anyhow::Result<()> {
        let mut pages = pin!(self.source.archived_after(self.cursor));
        while let Some(Replayed { items, reached }) = keep_alive(&mut self.connection, pages.try_next()).await?? {
            let changes = keep_alive(&mut self.connection, self.projection.read(items)).await??;
            self.write(changes, reached).await?;
        }
        Ok(())
    }

    pub async fn follow(mut self) -> anyhow::Result<()> {
        last_position(self.nats, P::Source::STREAM).await?;
        let mut feed = Feed::open(self.nats, P::Source::STREAM, self.cursor).await?;
        let mut hurries = self.nats.subscribe(hurry_subject::<P>()).await?;
        let mut gap = None;
        loop {
            while hurries.next().now_or_never().flatten().is_some() {}
            let batch = feed.next(IDLE_CHECK).await?;
            let Some(last) = batch.last().map(|last| last.position) else {
                gap = self.check_while_idle(gap).await?;
                continue;
            };
            let items = keep_alive(&mut self.connection, self.source.items_in(batch)).await??;
            self.apply(items, last).await?;
            gap = None;
            if feed.pending < 100 {
                _ = timeout(P::LINGER, hurries.next()).await;
            }
        }
    }

    /// Moves the cursor over purged messages, and notices a consumer that has stopped. `earlier` is the last check's gap.
    async fn check_while_idle(&mut self, earlier: Option<Gap>) -> anyhow::Result<Option<Gap>> {
        ensure!(cursor(&mut self.connection, P::NAME).await? == self.cursor, "it is being rebuilt");
        let end = last_position(self.nats, P::Source::STREAM).await?;
        if end <= self.cursor {
            return Ok(None);
        }
        ensure!(!self.is_behind_trim().await?, BEHIND);
        let is_purged = self.is_stream_empty_after_cursor().await?;
        let Some(earlier) = earlier else { return Ok(Some(Gap { end, is_purged })) };
        // Skipping takes two answers, since one can come from a deposed leader that lacks the latest messages.
        ensure!(earlier.is_purged && is_purged, "the consumer has gone quiet");
        self.apply(Vec::new(), earlier.end).await?;
        Ok(None)
    }

    /// Whether all that followed the cursor has been purged, as the stream's leader sees it.
    async fn is_stream_empty_after_cursor(&mut self) -> anyhow::Result<bool> {
        let stream = self.nats.jetstream.get_stream_no_info(P::Source::STREAM).await?;
        let next = stream.get_first_raw_message_by_subject(">", self.cursor + 1).await;
        Ok(next.is_err_and(|error| error.kind() == jetstream::stream::LastRawMessageErrorKind::NoMessageFound))
    }

    /// Whether messages after the cursor may have been trimmed. The trimmer says so before it removes any.
    async fn is_behind_trim(&mut self) -> sqlx::Result<bool> {
        if P::HOLDS_BACK_TRIM {
            return Ok(false);
        }
        let look = sqlx::query_scalar("select purged > $1 from journal.trimming").bind(self.cursor as i64);
        look.fetch_one(&mut self.connection).await
    }

    async fn apply(&mut self, items: Vec<Item<P>>, position: u64) -> anyhow::Result<()> {
        let changes = keep_alive(&mut self.connection, self.projection.read(items)).await??;
        // Asked last, since reading may also have missed an object that went with its message.
        ensure!(!self.is_behind_trim().await?, BEHIND);
        self.write(changes, position).await
    }

    async fn write(&mut self, mut changes: P::Changes, position: u64) -> anyhow::Result<()> {
        while let Some(part) = P::split_off(&mut changes) {
            let mut transaction = self.connection.begin().await?;
            self.projection.write(&mut transaction, part).await?;
            transaction.commit().await?;
        }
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
