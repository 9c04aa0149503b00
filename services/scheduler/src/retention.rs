//! Archiving and trimming the run log. It is done here because the trim needs held wakes carried forward.

use std::{sync::atomic::Ordering, time::Duration};

use praxa_journal::{
    Entry, Log,
    retention::{Archiver, Trimmer, sweep_orphans},
};
use praxa_service::projection::{self, Projection};
use sqlx::PgConnection;
use tokio::sync::Mutex;

use crate::Shared;

/// No writer is paused for this long between storing a large value and committing it.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

struct Archive(Archiver);

impl Projection for Archive {
    const NAME: &str = "archive";
    const HOLDS_BACK_TRIM: bool = true;
    /// Most runs begin and end within one batch, and are written once.
    const LINGER: Duration = Duration::from_secs(1);
    type Source = Log;
    type Changes = Vec<Entry>;

    async fn read(&self, batch: Vec<Entry>) -> anyhow::Result<Vec<Entry>> {
        Ok(batch)
    }

    async fn write(&self, transaction: &mut PgConnection, entries: Vec<Entry>) -> anyhow::Result<()> {
        Ok(self.0.copy(transaction, entries).await?)
    }
}

/// Runs until shutdown.
pub async fn run(Shared { context, log, overdue_through, speakers, .. }: &Shared) {
    let content_lifetime = context.config.storage.content_retention_seconds.map(|seconds| seconds.0);
    let trimmer = Mutex::new(Trimmer::new(log, content_lifetime));
    let trim = || async {
        let mut trimmer = trimmer.lock().await;
        let trimmed = trimmer.trim().await;
        speakers.may_reserve.store(trimmer.old_replicas_are_gone(), Ordering::Relaxed);
        trimmed.map(|overdue| overdue_through.store(overdue, Ordering::Relaxed))
    };
    tokio::join!(
        projection::keep(context, &context.journal_database, log, Archive(Archiver::new(log))),
        context.every(Duration::from_secs(1), "trimming the run log", trim),
        context.every(Duration::from_secs(600), "sweeping orphans", || sweep_orphans(log, ABANDONED_AFTER)),
    );
}
