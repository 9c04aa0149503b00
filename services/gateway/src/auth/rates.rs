//! A key's `requestsPerMinute`, counted in PostgreSQL so that it holds across replicas.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use praxa_contract::{ErrorCode, Problem};
use praxa_service::Result;
use sqlx::PgPool;

use crate::principal::KeyInUse;

pub struct Rates {
    database: PgPool,
    /// By key, until when it is refused without asking, so that a flood costs the database nothing.
    refused: Mutex<HashMap<String, Instant>>,
}

impl Rates {
    pub fn new(database: PgPool) -> Self {
        Self { database, refused: Mutex::default() }
    }

    pub async fn count_request(&self, KeyInUse { counted_as: id, limits, .. }: &KeyInUse) -> Result<()> {
        let Some(per_minute) = limits.requests_per_minute.filter(|limit| *limit > 0) else { return Ok(()) };
        let known = self.refused.lock().get(id).and_then(|until| until.checked_duration_since(Instant::now()));
        let wait = if known.is_some() { known } else { self.take(id, per_minute).await? };
        let Some(wait) = wait else { return Ok(()) };
        let refusal = Problem::new(ErrorCode::RateLimited, format!("The key may make {per_minute} requests a minute."));
        Err(refusal.retry_after(wait.as_millis() as u64 + 1).into())
    }

    /// Each request puts the key's rest off by its share of a minute. Returns how long to wait, if that would pass a minute.
    async fn take(&self, id: &str, per_minute: i32) -> sqlx::Result<Option<Duration>> {
        let share = Duration::from_micros(60_000_000 / u64::from(per_minute.unsigned_abs()));
        let take = sqlx::query(
            "insert into key_rates values ($1, clock_timestamp() + $2) on conflict (key_id) do update
             set rested_at = greatest(key_rates.rested_at, clock_timestamp()) + $2
             where key_rates.rested_at + $2 <= clock_timestamp() + interval '1 minute'",
        );
        if take.bind(id).bind(share).execute(&self.database).await?.rows_affected() > 0 {
            return Ok(None);
        }
        let look = sqlx::query_scalar(
            "select greatest(extract(epoch from rested_at + $2 - now()) - 60, 0)::float8 from key_rates where key_id = $1",
        );
        let wait = Duration::from_secs_f64(look.bind(id).bind(share).fetch_one(&self.database).await?);
        let (mut refused, now) = (self.refused.lock(), Instant::now());
        refused.retain(|_, until| *until > now);
        refused.insert(id.to_owned(), now + wait);
        Ok(Some(wait))
    }
}
