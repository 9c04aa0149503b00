//! From the stream into the tables, in batches.

use std::time::Duration;

use chrono::Utc;
use praxa_contract::Timestamp;
use praxa_journal::{Error, Message, last_position, retention::TRIM_LOCK};
use praxa_service::{
    Environment, Failure, Result,
    projection::{self, Projection, Source},
};
use sqlx::{AssertSqlSafe, PgConnection};

use crate::{Collector, SCHEMA, row::Row};

const ROWS_PER_STATEMENT: usize = 2000;

/// Adds the events of `counted` to the sums of their sessions. A `client_report` belongs to none.
pub const ADD_TO_SESSIONS: &str = "
    insert into sessions
    select tenant_id, session_id, vendor_id, min(client), min(captured_at), max(captured_at), count(*),
        count(*) filter (where phase = 'start' and kind not like '%list'), count(*) filter (where phase = 'error')
    from counted where kind <> 'client_report' group by tenant_id, session_id, vendor_id
    on conflict (tenant_id, session_id, vendor_id) do update set
        client = least(sessions.client, excluded.client),
        started_at = least(sessions.started_at, excluded.started_at),
        last_event_at = greatest(sessions.last_event_at, excluded.last_event_at),
        events = sessions.events + excluded.events,
        calls = sessions.calls + excluded.calls,
        errors = sessions.errors + excluded.errors";

#[derive(sqlx::FromRow)]
struct Received {
    envelope: String,
    received_at: Timestamp,
}

/// The stream of Baton events. A message has one on each line.
pub struct Telemetry;

impl Source for Telemetry {
    const STREAM: &str = praxa_baton::buffer::STREAM;
    type Item = Message;

    async fn items_in(&self, batch: Vec<Message>) -> Result<Vec<Message>, Error> {
        Ok(batch)
    }
}

pub struct Store;

impl Projection for Store {
    const NAME: &str = "events";
    const HOLDS_BACK_TRIM: bool = true;
    type Source = Telemetry;
    type Changes = Vec<String>;

    async fn read(&self, batch: Vec<Message>) -> anyhow::Result<Vec<String>> {
        let now = Utc::now();
        let reading = move || {
            let lines = batch.iter().flat_map(|message| str::from_utf8(&message.payload).unwrap_or_default().lines());
            as_json(lines.map(|line| (line, now)))
        };
        Ok(tokio::task::spawn_blocking(reading).await??)
    }

    async fn write(&self, transaction: &mut PgConnection, pieces: Vec<String>) -> anyhow::Result<()> {
        Ok(insert(transaction, pieces).await?)
    }
}

fn as_json<'a>(envelopes: impl Iterator<Item = (&'a str, Timestamp)>) -> serde_json::Result<Vec<String>> {
    let rows: Vec<_> = envelopes.filter_map(|(line, received_at)| Some(Row::read(line, received_at)?.0)).collect();
    rows.chunks(ROWS_PER_STATEMENT).map(serde_json::to_string).collect()
}

async fn insert(transaction: &mut PgConnection, pieces: Vec<String>) -> sqlx::Result<()> {
    for rows in pieces {
        let statement = format!(
            "with counted as (
                insert into events select * from json_populate_recordset(null::events, $1::json) on conflict do nothing
                returning tenant_id, session_id, vendor_id, client, captured_at, kind, phase
            ) {ADD_TO_SESSIONS}"
        );
        sqlx::query(AssertSqlSafe(statement)).bind(rows).execute(&mut *transaction).await?;
    }
    Ok(())
}

/// Keeps the stream's reader out until the transaction ends, so that sums can be made anew.
pub async fn pause_reader(transaction: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("select from journal.cursors where projection = 'events' for update")
        .execute(transaction)
        .await
        .map(drop)
}

/// Derives every column and session anew from the envelopes, in one transaction. The collector may be running.
pub async fn rebuild(environment: &Environment) -> anyhow::Result<()> {
    let mut transaction = SCHEMA.pool(environment)?.begin().await?;
    pause_reader(&mut transaction).await?;
    let start_over = "declare stored cursor for select envelope, received_at from events;
        delete from events;
        delete from ending_days;
        delete from sessions";
    sqlx::raw_sql(start_over).execute(&mut *transaction).await?;
    loop {
        let page: Vec<Received> = sqlx::query_as("fetch 500 from stored").fetch_all(&mut *transaction).await?;
        if page.is_empty() {
            return Ok(transaction.commit().await?);
        }
        insert(&mut transaction, as_json(page.iter().map(|event| (event.envelope.as_str(), event.received_at)))?)
            .await?;
    }
}

impl Collector {
    pub async fn catch_up(&self, patience: Duration) -> Result<()> {
        projection::catch_up::<Store>(&self.context, &self.database, patience).await
    }

    /// The stream only holds what is not stored yet.
    pub async fn trim(&self) -> Result<()> {
        let stored = projection::cursor(&self.database, Store::NAME).await?;
        let lag = last_position(&self.context.nats, Telemetry::STREAM).await?.saturating_sub(stored);
        metrics::gauge!("praxa_consumer_lag", "consumer" => Store::NAME).set(lag as f64);
        // A backup has copied the tables, and has yet to copy the stream.
        let mut transaction = self.database.begin().await?;
        sqlx::query("select pg_advisory_xact_lock_shared($1)").bind(TRIM_LOCK).execute(&mut *transaction).await?;
        self.buffer.trim(stored).await.map_err(|cause| Failure::away("The telemetry stream", cause))?;
        Ok(transaction.commit().await?)
    }
}
