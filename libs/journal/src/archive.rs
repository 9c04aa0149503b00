//! Finished runs, in PostgreSQL. A read that finds commits missing from the stream comes here.

use praxa_run::{
    RunKey,
    events::{ArchivedCommit, ArchivedPart, Commit},
};
use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{Entry, Error, Journal, RunLog, Stored, objects::content_name, streams::subject};

/// Keeps each value far below what PostgreSQL allows, however long the run.
const PART_BYTES: usize = 4 << 20;

/// A finished run's log, ready to be archived.
pub struct Packed {
    key: RunKey,
    position: i64,
    parts: Vec<Vec<u8>>,
    objects: Vec<String>,
}

impl Packed {
    pub fn new(key: RunKey, entries: Vec<Entry>) -> Self {
        let position = entries.last().map_or(0, |entry| entry.position as i64);
        let (mut parts, mut objects) = (Vec::<Vec<u8>>::new(), Vec::new());
        for Entry { position, mut stored, commit } in entries {
            if stored.content_is_detached && !stored.content.is_empty() {
                objects.extend(commit.map(|commit| content_name(&key, &commit.record.content_hash)));
                stored.content_is_detached = false;
            }
            // Encoded messages that are joined decode as one.
            let piece =
                ArchivedPart { commits: vec![ArchivedCommit { position, commit: Some(stored) }] }.encode_to_vec();
            match parts.last_mut().filter(|part| part.len() + piece.len() <= PART_BYTES) {
                Some(part) => part.extend(piece),
                None => parts.push(piece),
            }
        }
        Self { key, position, parts, objects }
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Vec::len).sum()
    }
}

/// Archives the runs that finished, and pins the stream at the admissions of those that opened. Safe to repeat.
pub async fn record(transaction: &mut PgConnection, opened: &[(Uuid, u64)], finished: &[Packed]) -> sqlx::Result<()> {
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for run in finished {
        let numbered = (0..).zip(&run.parts);
        rows.extend(numbered.map(|(part, commits)| (run.key.run, part, &run.key.tenant, run.position, commits)));
        objects.extend(run.objects.iter().map(|name| (name, run.key.run, run.position)));
    }
    for rows in rows.chunk_by(|one, next| one.1 == 0 && next.1 == 0) {
        let (runs, parts, tenants, positions, commits): (Vec<_>, Vec<i32>, Vec<_>, Vec<_>, Vec<_>) =
            rows.iter().copied().collect();
        let archive = sqlx::query(
            "with closed as (delete from journal.open_runs where run_id = any ($1))
             insert into journal.archive (run_id, part, tenant_id, position, commits)
             select * from unnest($1, $2, $3, $4, $5) on conflict do nothing",
        );
        archive.bind(runs).bind(parts).bind(tenants).bind(positions).bind(commits).execute(&mut *transaction).await?;
    }
    if !objects.is_empty() {
        let (names, runs, positions): (Vec<_>, Vec<_>, Vec<_>) = objects.into_iter().collect();
        let spend =
            sqlx::query("insert into journal.spent_objects select * from unnest($1, $2, $3) on conflict do nothing");
        spend.bind(names).bind(runs).bind(positions).execute(&mut *transaction).await?;
    }
    if !opened.is_empty() {
        let (runs, positions): (Vec<_>, Vec<_>) = opened.iter().map(|(run, position)| (*run, *position as i64)).unzip();
        let pin = sqlx::query(
            "insert into journal.open_runs select * from unnest($1, $2) as opened (id, position)
             where (select part from journal.archive where run_id = opened.id and part = 0) is null on conflict do nothing",
        );
        pin.bind(runs).bind(positions).execute(transaction).await?;
    }
    Ok(())
}

pub async fn record_fences(transaction: &mut PgConnection, hold_ids: &[String]) -> sqlx::Result<()> {
    if !hold_ids.is_empty() {
        let keep = sqlx::query("insert into journal.fenced_holds select unnest($1) on conflict do nothing");
        keep.bind(hold_ids).execute(transaction).await?;
    }
    Ok(())
}

impl Journal {
    /// Archives one run in a transaction of its own.
    pub async fn archive(&self, run: Packed) -> Result<(), Error> {
        let mut transaction = self.database.begin().await?;
        record(&mut transaction, &[], &[run]).await?;
        Ok(transaction.commit().await?)
    }

    /// What the archive alone has of a run.
    pub async fn load_archived(&self, key: &RunKey) -> Result<RunLog, Error> {
        Ok(RunLog::of(key.clone(), &self.read_archived(key, 0).await?))
    }

    /// The commits of the next runs to have finished after a position, as the stream had them. Empty at the end.
    pub async fn archived_after(&self, position: u64) -> Result<Vec<Stored>, Error> {
        let runs: Vec<(String, Uuid)> = sqlx::query_as(
            "select tenant_id, run_id from archive where part = 0 and position > $1 order by position limit 200",
        )
        .bind(position as i64)
        .fetch_all(&self.database)
        .await?;
        let mut page = Vec::new();
        for key in runs.into_iter().map(|(tenant, run)| RunKey::new(tenant, run)) {
            for (position, commit) in self.archived_commits(&key).await? {
                let payload = Commit { content: Vec::new(), ..commit }.encode_to_vec().into();
                page.push(Stored { subject: subject(&key).into(), position, headers: None, payload });
            }
        }
        Ok(page)
    }

    pub(crate) async fn read_archived(&self, key: &RunKey, after: u64) -> Result<Vec<Entry>, Error> {
        let commits = self.archived_commits(key).await?.into_iter().filter(|(position, _)| *position > after);
        commits.map(|(position, commit)| Entry::new(position, commit)).collect()
    }

    pub(crate) async fn is_archived(&self, key: &RunKey) -> Result<bool, Error> {
        let find = sqlx::query("select from archive where run_id = $1 and part = 0 and tenant_id = $2");
        Ok(find.bind(key.run).bind(&key.tenant).fetch_optional(&self.database).await?.is_some())
    }

    async fn archived_commits(&self, key: &RunKey) -> Result<Vec<(u64, Commit)>, Error> {
        let find = sqlx::query_scalar("select commits from archive where run_id = $1 and tenant_id = $2 order by part");
        let parts: Vec<Vec<u8>> = find.bind(key.run).bind(&key.tenant).fetch_all(&self.database).await?;
        let commits = decode(&parts.concat())?.commits.into_iter();
        Ok(commits.map(|archived| (archived.position, archived.commit.unwrap_or_default())).collect())
    }
}

/// Takes the content out of these runs' commits. Their records, and so their hashes, stay as they are.
pub(crate) async fn strip_content(transaction: &mut PgConnection, runs: &[Uuid]) -> Result<(), Error> {
    let find = sqlx::query_as("select run_id, part from archive where run_id = any ($1)").bind(runs);
    let parts: Vec<(Uuid, i32)> = find.fetch_all(&mut *transaction).await?;
    for (run, number) in parts {
        let read = sqlx::query_scalar("select commits from archive where run_id = $1 and part = $2");
        let mut part =
            decode(&read.bind(run).bind(number).fetch_one(&mut *transaction).await.map(Vec::<u8>::into_boxed_slice)?)?;
        for commit in part.commits.iter_mut().filter_map(|archived| archived.commit.as_mut()) {
            (commit.content, commit.content_is_detached) = (Vec::new(), false);
        }
        let write = sqlx::query("update archive set commits = $3 where run_id = $1 and part = $2");
        write.bind(run).bind(number).bind(part.encode_to_vec()).execute(&mut *transaction).await?;
    }
    Ok(())
}

fn decode(bytes: &[u8]) -> Result<ArchivedPart, Error> {
    ArchivedPart::decode(bytes).map_err(|error| Error::Unavailable(format!("an archived run is damaged: {error}")))
}
