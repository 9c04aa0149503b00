//! Sets of files that runs search, and the passages that they find.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Identifier, Timestamp};

pub const DEFAULT_PASSAGES: u32 = 5;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CollectionRequest {
    /// All of its files. One that is left out leaves the collection.
    #[schema(max_items = 10000)]
    pub file_ids: Vec<Identifier>,
    /// What a model is told of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 1024, pattern = "^[^\\x00]*$")]
    pub description: Option<String>,
    /// Whether people who sign in, or have a JWT, may search it and read its files. By default they may not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_to_people: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum CollectionStatus {
    /// What is indexed so far can be searched.
    Indexing,
    Ready,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Collection {
    pub id: String,
    pub description: String,
    pub open_to_people: bool,
    pub status: CollectionStatus,
    pub progress: IndexingProgress,
    /// Why its passages are not being embedded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Not in a list of collections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<CollectedFile>>,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct IndexingProgress {
    pub files: u32,
    /// With those that have failed.
    pub indexed_files: u32,
    pub failed_files: u32,
    pub passages: u32,
    /// With an embedding model: those that can be found by meaning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedded_passages: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CollectedFile {
    pub file_id: String,
    pub name: String,
    pub sha256: String,
    /// Once it is indexed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passages: Option<u32>,
    /// Why it could not be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// What the gateway tells the scheduler of a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct FileToIndex {
    pub file_id: String,
    pub name: String,
    pub sha256: String,
    pub has_text: bool,
    pub is_document: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchRequest {
    #[schema(min_length = 1, max_length = 4000)]
    pub query: String,
    /// 5 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 50)]
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Passage {
    /// What an answer cites it by, such as `[3fa9c1:14]`.
    pub marker: String,
    pub file_id: String,
    pub file_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collection_id: Option<String>,
    /// Its place among its file's passages, from 1.
    pub number: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u32>,
    /// The nearest one above it, which in a workbook is its sheet's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heading: Option<String>,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SearchResults {
    /// The best first.
    pub data: Vec<Passage>,
    /// Why the search was by words alone, though there is an embedding model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Passage {
    /// Such as `handbook.pdf, page 137, Leave`.
    pub fn place(&self) -> String {
        let parts = [Some(self.file_name.clone()), self.page.map(|page| format!("page {page}")), self.heading.clone()];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}
