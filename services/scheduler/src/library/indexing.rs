//! Cutting collections' files into passages, in the background.

use std::time::Duration;

use praxa_search::Passage;
use praxa_service::{Failure, Result, column};
use tokio::time::timeout;

use super::terms_of;
use crate::Shared;

const MAX_PASSAGES: i64 = 200_000;
const INSERTED_AT_ONCE: usize = 1000;
/// For the files that another replica was given, and did not get to.
const LOOK: Duration = Duration::from_secs(2);
/// From each collection in turn, so that a large one holds up no other.
const TURN: i64 = 8;

#[derive(sqlx::FromRow)]
struct Due {
    tenant_id: String,
    collection: i64,
    file_id: String,
    name: String,
    has_text: bool,
    is_document: bool,
}

impl Shared {
    /// Runs until shutdown. It does one file at a time, which leaves the other cores to runs.
    pub async fn index_files(&self) {
        let round = async || {
            let find = sqlx::query_as(
                "select tenant_id, due.* from collections, lateral (
                     select collection, file_id, name, has_text, is_document from collection_files
                     where collection = serial and passages is null order by random() limit $1
                 ) as due where serial in (select collection from collection_files where passages is null) order by random() limit 100",
            );
            let (due, mut outcome): (Vec<Due>, Result<()>) =
                match find.bind(TURN).fetch_all(&self.library.database).await {
                    Ok(due) => (due, Ok(())),
                    Err(error) => (Vec::new(), Err(error.into())),
                };
            for file in &due {
                outcome = self.index_file(file).await.and(outcome);
            }
            if due.is_empty() || outcome.is_err() {
                _ = timeout(LOOK, self.library.has_new_files.notified()).await;
            }
            outcome
        };
        self.context.every(Duration::ZERO, "indexing collections' files", round).await;
    }

    async fn index_file(&self, file: &Due) -> Result<()> {
        let text = self.files.get_text(&file.tenant_id, &file.file_id, file.has_text).await?;
        let (name, is_document, is_gone) = (file.name.clone(), file.is_document, text.is_none());
        let cutting = tokio::task::spawn_blocking(move || {
            // PostgreSQL takes no NUL in text.
            let passages = praxa_search::passages(&text.unwrap_or_default().replace('\0', " "), &name, is_document);
            let listed = |passage: &Passage| Vec::from_iter(terms_of(passage).iter().map(i32::to_string)).join(",");
            Vec::from_iter(passages.into_iter().map(|passage| (format!("{{{}}}", listed(&passage)), passage)))
        });
        let mut passages = cutting.await.map_err(Failure::internal)?;

        // Under this lock a collection's passages are committed in the order of their ids.
        let mut transaction = self.library.database.begin().await?;
        let lock = sqlx::query_scalar("select passages from collections where serial = $1 for no key update");
        let had: Option<i32> = lock.bind(file.collection).fetch_optional(&mut *transaction).await?;
        let is_full = i64::from(had.unwrap_or(0)) + passages.len() as i64 > MAX_PASSAGES;
        let error = (is_gone.then(|| "It has been deleted.".to_owned()))
            .or(is_full
                .then(|| format!("A collection may have {MAX_PASSAGES} passages, and this file would pass that.")));
        passages.retain(|_| error.is_none());
        let mark = sqlx::query(
            "update collection_files set passages = $3, error = $4 where collection = $1 and file_id = $2 and passages is null",
        );
        let mark = mark.bind(file.collection).bind(&file.file_id).bind(passages.len() as i32).bind(error);
        if mark.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        for (before, chunk) in (0_i64..).step_by(INSERTED_AT_ONCE).zip(passages.chunks(INSERTED_AT_ONCE)) {
            let insert = sqlx::query(
                "with added as (
                     insert into passages (tenant_id, collection, file_id, number, page, heading, text, terms)
                     select $1, $2, $3, $4 + place, page, heading, text, terms::integer[]
                     from unnest($5, $6, $7, $8) with ordinality as new (page, heading, text, terms, place) returning id
                 )
                 update collections set passages = passages + (select count(*) from added)
                 where serial = $2",
            );
            let insert = insert.bind(&file.tenant_id).bind(file.collection).bind(&file.file_id).bind(before);
            insert
                .bind(column(chunk, |(_, it)| it.page.map(u32::cast_signed)))
                .bind(column(chunk, |(_, it)| &it.heading))
                .bind(column(chunk, |(_, it)| &it.text))
                .bind(column(chunk, |(terms, _)| terms))
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}
