//! Keeping tables in step with a stream.
//!
//! One replica reads at a time, under an advisory lock. Its cursor is stored in the same transaction as its rows and is
//! the only record of progress, so the consumer needs no acknowledgements and can be thrown away.

mod feed;
mod reader;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::{FutureExt, Stream, stream};
use praxa_contract::Problem;
use praxa_journal::{Entry, Error, Log, Message, Replayed, last_position, troubles};
use reader::Reader;
use sqlx::{PgConnection, PgExecutor, PgPool};
use tokio::time::{Instant, timeout_at};

use crate::{Context, Failure, Result};

/// Longer than it takes another replica to replace a paused reader.
const STUCK_AFTER: Duration = Duration::from_secs(15);
/// Bounds the wait behind other waiters' looks, which fail one after another while PostgreSQL is away.
const LAST_LOOK: Duration = Duration::from_secs(6);

/// A stream, and what its messages hold.
pub trait Source: Send + Sync {
    const STREAM: &str;
    type Item: Send;

    fn items_in(&self, batch: Vec<Message>) -> impl Future<Output = Result<Vec<Self::Item>, Error>> + Send;

    /// What has left the stream after a position, if that is kept anywhere.
    fn archived_after(&self, _position: u64) -> impl Stream<Item = Result<Replayed<Self::Item>, Error>> + Send {
        stream::empty()
    }
}

impl Source for Log {
    const STREAM: &str = praxa_journal::STREAM;
    type Item = Entry;

    async fn items_in(&self, batch: Vec<Message>) -> Result<Vec<Entry>, Error> {
        self.entries_in(&batch).await
    }

    fn archived_after(&self, position: u64) -> impl Stream<Item = Result<Replayed<Entry>, Error>> + Send {
        self.replay(position)
    }
}

/// One that falls behind the trim is given what it missed from the archive. That can repeat entries, and keeps only
/// the order within each run.
pub trait Projection: Send + Sync {
    /// Its row in `journal.cursors`, which a migration makes.
    const NAME: &str;
    /// Empties its tables, which is done whenever its cursor is 0.
    const CLEAR: Option<&str> = None;
    /// Its stream is trimmed only below its cursor.
    const HOLDS_BACK_TRIM: bool = false;
    /// Lets a batch gather, so that a trickle does not cost a transaction each. Whoever waits cuts it short.
    const LINGER: Duration = Duration::from_millis(200);
    type Source: Source;
    type Changes: Send;

    /// May take long, since no transaction is open yet.
    fn read(
        &self,
        batch: Vec<<Self::Source as Source>::Item>,
    ) -> impl Future<Output = anyhow::Result<Self::Changes>> + Send;

    /// Takes out a part that is to be committed by itself, before the rest and the cursor. It may be written twice.
    fn split_off(_changes: &mut Self::Changes) -> Option<Self::Changes> {
        None
    }

    fn write(
        &self,
        transaction: &mut PgConnection,
        changes: Self::Changes,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// Runs until shutdown.
pub async fn keep<P: Projection>(context: &Context, database: &PgPool, source: &P::Source, projection: P) {
    let reading = || async {
        let read = async { Reader::take_over(&context.nats, database, source, &projection).await?.follow().await };
        read.await.map_err(|error| format!("{}: {error:#}", P::NAME))
    };
    let watching = context.shutdown.run_until_cancelled(watch::<P>(context, database));
    tokio::join!(context.every(Duration::from_millis(500), "a projection", reading), watching);
}

/// Reports a cursor that stands still before what is in its stream, whichever replica is the reader.
async fn watch<P: Projection>(context: &Context, database: &PgPool) {
    let mut behind: Option<(u64, Instant)> = None;
    loop {
        tokio::time::sleep(STUCK_AFTER / 5).await;
        let (end, position) = tokio::join!(last_position(&context.nats, P::Source::STREAM), cursor(database, P::NAME));
        let (Ok(end), Ok(position)) = (end, position) else {
            // A store that is away is reported as that.
            behind = None;
            continue;
        };
        behind =
            (position < end).then(|| behind.filter(|(at, _)| *at == position).unwrap_or((position, Instant::now())));
        if behind.is_some_and(|(_, since)| since.elapsed() >= STUCK_AFTER) {
            troubles::report(format!("The projection `{}` is stuck.", P::NAME));
        }
    }
}

/// Waits until the projection holds everything that was in its stream when this was called.
pub async fn catch_up<P: Projection>(context: &Context, database: &PgPool, patience: Duration) -> Result<()> {
    let end = last_position(&context.nats, P::Source::STREAM).await?;
    // Waiters share their looks. One that is far behind has many, and they would take every connection.
    let look = || context.cursors.load_fresh(P::NAME, cursor(database, P::NAME));
    reach(end, patience, look, || context.nats.publish(hurry_subject::<P>(), "".into()).map(drop)).await
}

fn hurry_subject<P: Projection>() -> String {
    format!("hurry.{}", P::NAME)
}

async fn reach<C: Future<Output = sqlx::Result<u64>>, F: Future<Output = ()>>(
    position: u64,
    patience: Duration,
    cursor: impl Fn() -> C,
    hurry: impl Fn() -> F,
) -> Result<()> {
    let (deadline, pauses) = (Instant::now() + patience, ExponentialBuilder::new().without_max_times());
    let behind = || Failure::from(Problem::unavailable("An index that this request needs is behind, and"));
    let look = || async {
        if cursor().await? >= position {
            return Ok(());
        }
        hurry().await;
        Err(behind())
    };
    let pauses = pauses.with_min_delay(Duration::from_millis(5)).with_max_delay(Duration::from_millis(100));
    let looking = look.retry(pauses).when(|failure| failure.0.retryable && Instant::now() < deadline);
    timeout_at(deadline + LAST_LOOK, looking).await.map_err(|_| behind())?
}

/// How far the projection has read.
pub async fn cursor(database: impl PgExecutor<'_>, projection: &str) -> sqlx::Result<u64> {
    let cursor = sqlx::query_scalar("select position from journal.cursors where projection = $1").bind(projection);
    cursor.fetch_one(database).await.map(i64::unsigned_abs)
}

/// Makes the projection's reader start over, and waits until it has come as far again.
pub async fn rebuild(database: &PgPool, projection: &str, patience: Duration) -> Result<()> {
    let reached = cursor(database, projection).await?;
    sqlx::query("update journal.cursors set position = 0 where projection = $1")
        .bind(projection)
        .execute(database)
        .await?;
    reach(reached, patience, || cursor(database, projection), || async {}).await
}
