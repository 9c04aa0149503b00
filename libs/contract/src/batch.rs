//! One task, run for each of many items under one total.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{
    Identifier, Timestamp,
    run::{Failure, Outcome, RunResult, Usage},
};

/// A webhook endpoint gets this event only if it names it.
pub const BATCH_ENDED: &str = "batch.ended";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BatchRequest {
    /// A task's request, as for `POST /v1/execute`. Each item gives it its `task.input`.
    pub request: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub items: Option<Vec<BatchItem>>,
    /// In place of `items`: an uploaded file of JSON Lines or CSV.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_id: Option<Identifier>,
    /// In place of those: the latest file that you have uploaded under this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 255)]
    pub file_name: Option<String>,
    /// The most that all of its runs may cost together.
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: u64,
    /// The most items that run at once. 8 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 10000)]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Identifier>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchItem {
    /// Text or a whole number, that no other item has. By default its place among the items, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    pub input: Value,
    /// Its members replace those of the request's `context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BatchStatus {
    Running,
    /// Every item has ended, well or not.
    Completed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ItemStatus {
    Waiting,
    Running,
    Completed,
    Failed,
    Skipped,
}

/// They add up to the number of items.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct BatchCounts {
    pub waiting: u32,
    /// Parked runs too.
    pub running: u32,
    pub completed: u32,
    pub failed: u32,
    /// There was no money for them, or the batch was cancelled before their turn.
    pub skipped: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub id: Uuid,
    pub status: BatchStatus,
    pub counts: BatchCounts,
    /// How many of the running items wait for a person or a worker.
    pub parked: u32,
    /// Of all its runs, those that were tried again too.
    pub usage: Usage,
    pub max_cost_micros: u64,
    pub concurrency: u32,
    pub subject: String,
    /// Its own key, until it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// Why it starts no more items. A retry gives it a new key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_reason: Option<String>,
    /// Why its next item cannot start yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    /// It is an evaluation, whose report is at `/v1/evals/{id}`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evaluation: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Once no item waits or runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub completed_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ItemResult {
    /// Its place among the items, from 1.
    pub position: u32,
    pub id: String,
    pub status: ItemStatus,
    /// Of its latest try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<RunResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Why it was skipped, or could not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It failed after it made a write, or may have. A retry leaves it be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResultsFormat {
    Jsonl,
    Csv,
    /// One page of up to 200, as other lists are.
    Json,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResultsQuery {
    /// JSON Lines, unless `Accept` asks for `text/csv`.
    #[param(inline)]
    pub format: Option<ResultsFormat>,
    #[param(inline)]
    pub status: Option<ItemStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BatchRetry {
    /// Run the skipped items too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<bool>,
    /// A new total, which what is spent already counts against.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Identifier>,
}

/// What a receiver of `batch.ended` is sent.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BatchEnded {
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    pub batch_id: Uuid,
    pub data: Batch,
}
