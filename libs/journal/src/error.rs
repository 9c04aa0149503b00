use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::time::Instant;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another writer appended first")]
    Conflict,
    /// After an append, this means that the commit may or may not be stored.
    #[error("{0}")]
    Unavailable(String),
    #[error("the run was written by a newer release")]
    TooNew,
}

impl Error {
    pub(crate) fn nats(error: impl ToString) -> Self {
        Self::Unavailable(format!("NATS: {}", error.to_string()))
    }

    /// For an answer that lacks a commit which is known to be stored.
    pub fn leader_is_behind() -> Self {
        Self::nats("the stream's leader is behind")
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(format!("PostgreSQL: {error}"))
    }
}

/// Tries again while a store is unavailable, until the deadline.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    deadline: Instant,
    attempt: impl FnMut() -> F,
) -> Result<T, Error> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();
    attempt.retry(pauses).when(|error| matches!(error, Error::Unavailable(_)) && Instant::now() < deadline).await
}
