//! Collections, and searching and reading them and a run's own long texts.

mod collections;
mod indexing;
mod search;
mod tools;

use std::{sync::Arc, time::Duration};

use moka::future::Cache;
use praxa_contract::collection::Passage;
use praxa_search::Index;
use sqlx::PgPool;
use tokio::sync::{Notify, RwLock};
pub use tools::offered;

/// For the indexes of collections, and for those of runs' files. What does not fit is made again when it is needed.
const COLLECTIONS_KIBIBYTES: u64 = 512 << 10;
const FILES_KIBIBYTES: u64 = 256 << 10;

pub struct Library {
    database: PgPool,
    /// By a collection's serial number.
    words: Cache<i64, Weighed>,
    /// By tenant and id. It bounds how long a deleted file is still read.
    files: Cache<(String, String), Arc<Text>>,
    has_new_files: Notify,
}

#[derive(Clone, Default)]
struct Weighed {
    words: Arc<RwLock<Words>>,
    kibibytes: u32,
}

/// A collection's index, as far as this replica has read it.
#[derive(Default)]
struct Words {
    epoch: i64,
    /// Of the passages, by their places in the index.
    ids: Vec<i64>,
    index: Index,
}

/// A file, or a call's result.
struct Text {
    passages: Vec<praxa_search::Passage>,
    index: Index,
}

impl Library {
    pub fn new(database: &PgPool) -> Self {
        let words = Cache::builder().max_capacity(COLLECTIONS_KIBIBYTES).weigher(|_, it: &Weighed| it.kibibytes);
        let weigh = |_: &_, text: &Arc<Text>| (text.index.bytes() / 1024 + text.passages.len() * 2) as u32;
        let files = Cache::builder().max_capacity(FILES_KIBIBYTES).weigher(weigh).time_to_live(Duration::from_secs(60));
        Self {
            database: database.clone(),
            words: words.time_to_idle(Duration::from_secs(24 * 3600)).build(),
            files: files.build(),
            has_new_files: Notify::new(),
        }
    }
}

impl Text {
    /// It takes a second for some megabytes.
    fn of(text: &str, name: &str, is_document: bool) -> Self {
        let passages = praxa_search::passages(text, name, is_document);
        Self { index: passages.iter().map(terms_of).collect(), passages }
    }
}

/// A passage is also found by the heading above it.
fn terms_of(passage: &praxa_search::Passage) -> Vec<praxa_search::Term> {
    let heading = if passage.text.contains(&passage.heading) { "" } else { &passage.heading };
    [heading, &passage.text].into_iter().flat_map(praxa_search::terms).collect()
}

fn shown((file_id, file_name): (&str, &str), number: u32, passage: praxa_search::Passage) -> Passage {
    Passage {
        marker: format!("[{}]", praxa_run::library::marker(file_id, number)),
        file_id: file_id.to_owned(),
        file_name: file_name.to_owned(),
        collection_id: None,
        number,
        page: passage.page,
        heading: Some(passage.heading).filter(|heading| !heading.is_empty()),
        text: passage.text,
    }
}
