//! Reading the archive in place of the stream, for a projection that has fallen behind the trim or starts over.

use futures::Stream;
use praxa_run::RunKey;
use uuid::Uuid;

use super::{Entry, Log, decode_part};
use crate::Error;

/// A page has up to this many parts, and ends early with the one that takes it past this size.
const PAGE_PARTS: i64 = 200;
const PAGE_BYTES: i64 = 8 << 20;

/// One page of a replay.
pub struct Replayed<T> {
    pub items: Vec<T>,
    /// Everything up to here has now been given.
    pub reached: u64,
}

#[derive(sqlx::FromRow)]
struct Part {
    tenant_id: String,
    run_id: Uuid,
    /// With `part`, its place in the order of reading.
    position: i64,
    part: i32,
    commits: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Table {
    Open,
    Finished,
}

impl Log {
    /// Every archived commit after a position. Each run's come in order, but the runs do not, and a run that ends
    /// meanwhile comes twice.
    pub fn replay(&self, after: u64) -> impl Stream<Item = Result<Replayed<Entry>, Error>> {
        async_stream::try_stream! {
            let end = self.archived_through().await?;
            let trimmed: i64 = sqlx::query_scalar("select purged from trimming").fetch_one(&self.database).await?;
            if end < trimmed.unsigned_abs() {
                Err(Error::Unavailable("the archive is behind, until a scheduler of this release has run".to_owned()))?;
            }
            // Open runs first, so that one which moves to the other table meanwhile is still found.
            for table in [Table::Open, Table::Finished] {
                let (mut from, to) = ((after as i64, i32::MAX), self.archived_through().await?);
                loop {
                    let parts = self.page(table, from, to).await?;
                    let Some(last) = parts.last() else { break };
                    from = (last.position, last.part);
                    let mut items = Vec::new();
                    for part in parts {
                        items.extend(part.entries()?.into_iter().filter(|entry| (after + 1..=end).contains(&entry.position)));
                    }
                    yield Replayed { items, reached: after };
                }
            }
            yield Replayed { items: Vec::new(), reached: end.max(after) };
        }
    }

    async fn page(&self, table: Table, (position, part): (i64, i32), to: u64) -> Result<Vec<Part>, Error> {
        let parts = match table {
            Table::Open => "select tenant_id, run_id, last_position as position, 0 as part, commits from open_parts",
            Table::Finished => {
                "select run.tenant_id, run_id, run.position, each.part, each.commits
                 from archive as run join archive as each using (run_id) where run.part = 0"
            }
        };
        let page = sqlx::query_as(sqlx::AssertSqlSafe(format!(
            "select * from (
                 select *, sum(octet_length(commits)) over (order by position, part) - octet_length(commits) as bytes_before
                 from (select * from ({parts}) as parts where position between $1 and $3 and (position, part) > ($1, $2)
                       order by position, part limit $4) as next
             ) as sized where bytes_before < $5 order by position, part"
        )));
        Ok(page
            .bind(position)
            .bind(part)
            .bind(to as i64)
            .bind(PAGE_PARTS)
            .bind(PAGE_BYTES)
            .fetch_all(&self.database)
            .await?)
    }
}

impl Part {
    fn entries(self) -> Result<Vec<Entry>, Error> {
        let (key, mut entries, mut traceparent) = (RunKey::new(self.tenant_id, self.run_id), Vec::new(), String::new());
        for archived in decode_part(&self.commits)?.commits {
            let Some(entry) = Entry::of_record(key.clone(), archived.position, archived.commit.unwrap_or_default())?
            else {
                continue;
            };
            entry.commit.admission().inspect(|terms| traceparent.clone_from(&terms.traceparent));
            entries.push(Entry { traceparent: traceparent.clone(), ..entry });
        }
        Ok(entries)
    }
}
