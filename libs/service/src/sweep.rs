//! Working off rows that have come due, with every replica taking a share.

use futures::{StreamExt, stream};
use praxa_config::Seconds;
use sqlx::{AssertSqlSafe, FromRow, PgPool, postgres::PgRow};

use crate::Result;

const BATCH: usize = 100;
const AT_ONCE: usize = 4;

/// Does `work` on the rows that the query `due` finds, and that no other replica is working on, until few are left.
/// The work must take its row out of the query's answer, and still be safe to repeat.
pub async fn all<R, F>(database: &PgPool, due: &'static str, mut work: impl FnMut(R) -> F) -> Result<()>
where
    R: for<'row> FromRow<'row, PgRow> + Send + Unpin,
    F: Future<Output = Result<()>>,
{
    while batch(database, due, &mut work).await? == BATCH {}
    Ok(())
}

/// Like [`all`], for one batch. Returns how many rows it took, or the first failure once all have been tried.
pub async fn batch<R, F>(database: &PgPool, due: &'static str, work: impl FnMut(R) -> F) -> Result<usize>
where
    R: for<'row> FromRow<'row, PgRow> + Send + Unpin,
    F: Future<Output = Result<()>>,
{
    // In random order, so that rows which keep failing do not keep the others out.
    let claim = format!(
        "select * from (select * from ({due} limit 1000) as due order by random() offset 0) as due
         where pg_try_advisory_xact_lock(hashtext($1), hashtext(due::text)) limit {BATCH}"
    );
    let mut claims = database.begin().await?;
    let rows: Vec<R> = sqlx::query_as(AssertSqlSafe(claim)).bind(due).fetch_all(&mut *claims).await?;
    let outcomes: Vec<_> = stream::iter(rows).map(work).buffer_unordered(AT_ONCE).collect().await;
    _ = claims.rollback().await;
    outcomes.into_iter().try_fold(0, |count, outcome| outcome.map(|()| count + 1))
}

/// Repeats a bounded `delete` of the rows from before the time `$1`, until it finds none.
pub async fn expire(database: &PgPool, delete: &'static str, lifetime: Option<Seconds>) -> sqlx::Result<()> {
    let Some(before) = lifetime.map(|lifetime| chrono::Utc::now() - lifetime.0) else { return Ok(()) };
    while sqlx::query(delete).bind(before).execute(database).await?.rows_affected() > 0 {}
    Ok(())
}
