//! Keeping tables in step with a stream.
//!
//! One replica reads at a time, under an advisory lock. Its cursor is stored in the same transaction as its rows and is
//! the only record of progress, so the consumer needs no acknowledgements and can be thrown away.

use std::{pin::pin, time::Duration};

use anyhow::{Context as _, ensure};
use async_nats::jetstream::{
    self, Message,
    consumer::{AckPolicy, DeliverPolicy, pull},
};
use futures::StreamExt;
use praxa_contract::Problem;
use praxa_journal::Fact;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::time::{Instant, sleep, timeout};

use crate::{Context, Outcome};

pub const MIGRATION: (&str, &str) = ("cursors", include_str!("../../../migrations/shared/cursors.sql"));

const MAX_BATCH: usize = 500;
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// Lets a batch gather, so that a trickle of commits does not cost a transaction each.
const LINGER: Duration = Duration::from_millis(15);
const IDLE_CHECK: Duration = Duration::from_secs(2);

pub trait Projection: Send + Sync {
    const NAME: &str;
    const STREAM: &str = praxa_journal::STREAM;

    type Changes: Send;

    /// May take long, since no transaction is open yet.
    fn read(&self, batch: &[Message]) -> impl Future<Output = anyhow::Result<Self::Changes>> + Send;

    fn write(
        &self,
        transaction: &mut PgConnection,
        changes: Self::Changes,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// The commits in a batch from the run log.
pub fn facts(batch: &[Message]) -> anyhow::Result<Vec<Fact>> {
    Ok(batch.iter().filter_map(|message| Fact::of(message).transpose()).collect::<Result<_, _>>()?)
}

/// Runs until shutdown.
pub async fn keep<P: Projection>(context: &Context, database: &PgPool, projection: P) {
    let reading =
        || async { read(context, database, &projection).await.map_err(|error| format!("{}: {error:#}", P::NAME)) };
    context.every(Duration::from_millis(500), "a projection", reading).await;
}

/// Waits until the projection holds everything that was in its stream when this was called.
pub async fn catch_up<P: Projection>(context: &Context, database: &PgPool, patience: Duration) -> Outcome<()> {
    reach::<P>(database, last_position(context, P::STREAM).await?, patience).await
}

pub async fn reach<P: Projection>(database: &PgPool, position: u64, patience: Duration) -> Outcome<()> {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(5));
    loop {
        if cursor::<P>(database).await? >= position {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(Problem::unavailable("An index that this request needs is behind, and").into());
        }
        sleep(pause).await;
        pause = Duration::from_millis(100).min(pause * 2);
    }
}

/// How far the projection has read.
pub async fn cursor<P: Projection>(database: &PgPool) -> sqlx::Result<u64> {
    let cursor = sqlx::query_scalar("select position from cursors where projection = $1").bind(P::NAME);
    Ok(cursor.fetch_optional(database).await?.map_or(0, i64::unsigned_abs))
}

pub async fn last_position(context: &Context, stream: &str) -> Result<u64, praxa_journal::Error> {
    let unavailable = |cause: String| praxa_journal::Error::Unavailable(cause);
    if context.nats.connection_state() != async_nats::connection::State::Connected {
        return Err(unavailable("not connected".to_owned()));
    }
    let stream = jetstream::new(context.nats.clone()).get_stream(stream).await;
    Ok(stream.map_err(|error| unavailable(error.to_string()))?.cached_info().state.last_sequence)
}

async fn read<P: Projection>(context: &Context, database: &PgPool, projection: &P) -> anyhow::Result<()> {
    let mut connection = database.acquire().await?.detach();
    // A paused reader loses its session, and with it the lock.
    sqlx::query("set idle_session_timeout = '10s'").execute(&mut connection).await?;
    let lock =
        || sqlx::query_scalar("select pg_try_advisory_lock(hashtext(current_schema()), hashtext($1))").bind(P::NAME);
    while !lock().fetch_one(&mut connection).await? {
        sleep(Duration::from_millis(500)).await;
    }
    let mut cursor: i64 = sqlx::query_scalar(
        "insert into cursors values ($1, 0) on conflict (projection) do update set position = cursors.position returning position",
    )
    .bind(P::NAME)
    .fetch_one(&mut connection)
    .await?;

    last_position(context, P::STREAM).await?;
    let settings = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: cursor as u64 + 1 },
        ack_policy: AckPolicy::None,
        inactive_threshold: Duration::from_secs(30),
        memory_storage: true,
        num_replicas: 1,
        ..pull::Config::default()
    };
    let consumer = jetstream::new(context.nats.clone()).create_consumer_on_stream(settings, P::STREAM).await?;
    let messages =
        consumer.stream().max_messages_per_batch(MAX_BATCH).max_bytes_per_batch(MAX_BUFFERED_BYTES).messages().await?;
    let mut batches = pin!(messages.ready_chunks(MAX_BATCH));

    let (mut delivered, mut was_behind) = (0, false);
    loop {
        let Ok(batch) = timeout(IDLE_CHECK, batches.next()).await else {
            connection.ping().await?;
            let is_behind = last_position(context, P::STREAM).await? > cursor as u64;
            ensure!(!(was_behind && is_behind), "the consumer has gone quiet");
            was_behind = is_behind;
            continue;
        };
        let batch = batch.context("the consumer closed")?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut position = cursor;
        for message in &batch {
            let info = message.info().map_err(anyhow::Error::from_boxed)?;
            delivered += 1;
            ensure!(info.consumer_sequence == delivered, "a delivery was lost");
            position = info.stream_sequence as i64;
        }

        let mut reading = pin!(projection.read(&batch));
        let changes = loop {
            match timeout(IDLE_CHECK, &mut reading).await {
                Ok(changes) => break changes?,
                Err(_) => connection.ping().await?,
            }
        };
        let mut transaction = connection.begin().await?;
        let advance = sqlx::query("update cursors set position = $3 where projection = $1 and position = $2");
        let advanced = advance.bind(P::NAME).bind(cursor).bind(position).execute(&mut *transaction).await?;
        ensure!(advanced.rows_affected() == 1, "the cursor was moved, so the projection is being rebuilt");
        projection.write(&mut transaction, changes).await?;
        transaction.commit().await?;
        (cursor, was_behind) = (position, false);
        if batch.len() < MAX_BATCH / 4 {
            sleep(LINGER).await;
        }
    }
}
