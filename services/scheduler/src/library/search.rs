//! Finding a collection's passages.

use std::{collections::HashMap, sync::Arc};

use praxa_contract::{
    Problem,
    collection::{DEFAULT_PASSAGES, Passage, SearchRequest, SearchResults},
};
use praxa_proto::api::Caller;
use praxa_search::Term;
use praxa_service::{Failure, Result, column};
use sqlx::{AssertSqlSafe, PgPool};

use super::{Library, Weighed, Words, shown};
use crate::meaning::{CANDIDATES, Meaning};

const READ_AT_ONCE: i64 = 5000;
const MAX_INDEX_BYTES: usize = 384 << 20;

/// An index weighs nothing in the cache until it is loaded.
static LOADING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);
/// Up to this many passages are all compared with the query. In more, the index finds nearly all of the nearest.
const MAX_COMPARED: i32 = 2000;
const PASSAGES: &str = "select passages.id, collections.id as collection_id, file_id, name, number, page, heading, text
    from passages join collection_files using (collection, file_id) join collections on serial = collection";

#[derive(Clone, Copy, sqlx::FromRow)]
pub(super) struct Searchable {
    serial: i64,
    epoch: i64,
    passages: i32,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    collection_id: String,
    file_id: String,
    name: String,
    number: i32,
    page: Option<i32>,
    heading: String,
    text: String,
}

impl From<Row> for Passage {
    fn from(Row { collection_id, file_id, name, number, page, heading, text, .. }: Row) -> Self {
        let passage = praxa_search::Passage { page: page.map(i32::unsigned_abs), heading, text };
        Self { collection_id: Some(collection_id), ..shown((&file_id, &name), number.unsigned_abs(), passage) }
    }
}

impl Words {
    fn has_all_of(&self, collection: Searchable) -> bool {
        self.epoch > collection.epoch
            || self.epoch == collection.epoch && self.ids.len() >= collection.passages as usize
    }

    async fn catch_up(&mut self, database: &PgPool, collection: Searchable) -> sqlx::Result<()> {
        if self.epoch < collection.epoch {
            *self = Self { epoch: collection.epoch, ..Self::default() };
        }
        while !self.has_all_of(collection) && self.index.bytes() <= MAX_INDEX_BYTES {
            let read =
                sqlx::query_as("select id, terms from passages where collection = $1 and id > $2 order by id limit $3");
            let read =
                read.bind(collection.serial).bind(self.ids.last().unwrap_or(&0)).bind(READ_AT_ONCE).persistent(false);
            let rows: Vec<(i64, Vec<Term>)> = read.fetch_all(database).await?;
            if rows.is_empty() {
                break;
            }
            for (id, terms) in rows {
                self.ids.push(id);
                self.index.add(terms);
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }
}

impl Library {
    pub async fn search_collection(
        &self,
        caller: &Caller,
        id: String,
        request: SearchRequest,
    ) -> Result<SearchResults> {
        let collections = self.searchable(&caller.tenant_id, &[id], !caller.sees_whole_tenant).await?;
        let collection = collections.first().ok_or_else(|| Problem::not_found("collection"))?;
        let limit = request.limit.unwrap_or(DEFAULT_PASSAGES) as usize;
        let found = self.by_words(*collection, &praxa_search::terms(&request.query), limit).await?;
        let mut passages = self.passages(&column(&found, |(id, _)| *id)).await?;
        Ok(SearchResults { data: found.iter().filter_map(|(id, _)| passages.remove(id)).collect(), warning: None })
    }

    /// A collection that has been deleted or closed since a run was admitted is left out.
    pub(super) async fn searchable(
        &self,
        tenant: &str,
        ids: &[String],
        is_person: bool,
    ) -> sqlx::Result<Vec<Searchable>> {
        let find = sqlx::query_as(
            "select serial, epoch, passages from collections where tenant_id = $1 and id = any ($2) and (is_open or not $3)",
        );
        find.bind(tenant).bind(ids).bind(is_person).fetch_all(&self.database).await
    }

    pub(super) async fn by_words(
        &self,
        collection: Searchable,
        query: &[Term],
        limit: usize,
    ) -> Result<Vec<(i64, f32)>> {
        let Weighed { words, .. } = self.words.get_with(collection.serial, async { Weighed::default() }).await;
        if !words.read().await.has_all_of(collection) {
            let (words, database, cache) = (Arc::clone(&words), self.database.clone(), self.words.clone());
            // It goes on if its caller gives up, so that the next finds it done.
            let reading = tokio::spawn(async move {
                let mut open = words.write().await;
                let _turn = LOADING.acquire().await;
                open.catch_up(&database, collection).await?;
                let kibibytes = (open.index.bytes() / 1024) as u32;
                cache.insert(collection.serial, Weighed { words: words.clone(), kibibytes }).await;
                Ok::<_, sqlx::Error>(())
            });
            reading.await.map_err(Failure::internal)??;
        }
        let words = words.read().await;
        if words.index.bytes() > MAX_INDEX_BYTES {
            let detail =
                format!("The collection's words take more than {} MiB to search. Split it.", MAX_INDEX_BYTES >> 20);
            return Err(Problem::conflict(detail).into());
        }
        Ok(words.index.best(query, limit).into_iter().map(|(place, score)| (words.ids[place], score)).collect())
    }

    pub(super) async fn by_meaning(
        &self,
        meaning: &Meaning,
        collection: Searchable,
        query: &[f32],
    ) -> Result<Vec<(i64, f32)>> {
        // Adding 0 keeps the planner from the index that should not be used.
        let (filter, order) = if collection.passages > MAX_COMPARED { ("+ 0", "") } else { ("", "+ 0") };
        let (distance, model) = (meaning.distance(), &meaning.id);
        let find = format!(
            "select id, -{distance}::real from passages where vector_model = '{model}' and collection {filter} = $2 and vector is not null
             order by {distance} {order} limit {CANDIDATES}"
        );
        let mut transaction = self
            .database
            .begin_with("begin; set local hnsw.iterative_scan = relaxed_order; set local hnsw.ef_search = 100")
            .await?;
        let found = sqlx::query_as(AssertSqlSafe(find))
            .bind(query)
            .bind(collection.serial)
            .fetch_all(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(found)
    }

    pub(super) async fn passages(&self, ids: &[i64]) -> sqlx::Result<HashMap<i64, Passage>> {
        let find =
            sqlx::query_as::<_, Row>(AssertSqlSafe(format!("{PASSAGES} where passages.id = any ($1)"))).bind(ids);
        Ok(find
            .persistent(false)
            .fetch_all(&self.database)
            .await?
            .into_iter()
            .map(|row| (row.id, row.into()))
            .collect())
    }

    /// The first so many of a file, from that number on, and only of that page if one is given.
    pub(super) async fn passages_from(
        &self,
        collections: &[Searchable],
        file: &str,
        (first, page): (u32, Option<u32>),
        limit: usize,
    ) -> sqlx::Result<Vec<Passage>> {
        let find = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{PASSAGES} where collection = (select min(collection) from collection_files where file_id = $2 and collection = any ($1) and passages > 0)
             and file_id = $2 and number >= $3 and ($4::bigint is null or page = $4) order by number limit $5"
        )));
        let find =
            find.bind(column(collections, |it| it.serial)).bind(file).bind(i64::from(first)).bind(page.map(i64::from));
        Ok(find
            .bind(limit as i64)
            .persistent(false)
            .fetch_all(&self.database)
            .await?
            .into_iter()
            .map(Into::into)
            .collect())
    }
}
