//! Writers that were paused between looking for a run and opening it.
//!
//! An admission or a fence is appended on condition that the subject is empty. It is empty again once the run has been
//! trimmed, which takes `keep` at least. So only an opening that is stored late can be wrong, and only those are
//! checked against the archive.

use praxa_run::Run;

use super::{Entry, Log};
use crate::Error;

impl Log {
    /// Whether it opens a run that had begun already. Every reader passes over such an entry.
    pub(crate) async fn is_void(&self, entry: &Entry, stored_at_ms: i64) -> Result<bool, Error> {
        let record = &entry.commit.record;
        if record.first_sequence != 1 || !self.is_late(record.at_ms, stored_at_ms) {
            return Ok(false);
        }
        let archived = self.read_archived(&entry.key, 0).await?;
        Ok(archived.entries.first().is_some_and(|first| first.position < entry.position))
    }

    /// Whether the run was admitted after billing had released its hold, behind a fence that was trimmed since.
    pub async fn is_unfunded(&self, run: &Run, stored_at_ms: i64) -> Result<bool, Error> {
        if !self.is_late(run.created_at_ms, stored_at_ms) {
            return Ok(false);
        }
        let find = sqlx::query("select from fenced_holds where hold_id = $1").bind(&run.terms.hold_id);
        Ok(find.fetch_optional(&self.database).await?.is_some())
    }

    pub(crate) fn is_late(&self, looked_at_ms: i64, stored_at_ms: i64) -> bool {
        // Half, to leave room for clocks that differ.
        stored_at_ms - looked_at_ms > self.keep.as_millis() as i64 / 2
    }
}
