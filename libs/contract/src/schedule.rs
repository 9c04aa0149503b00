//! Tasks and batches that start at set times.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Timestamp, batch::BatchRequest};

/// What becomes of a firing while the run or batch of the one before has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

/// It has one of `cron`, `everySeconds` and `at`, and one of `request` and `batch`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleRequest {
    /// Minute, hour, day of the month, month and day of the week.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 1024)]
    pub cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 315360000)]
    pub every_seconds: Option<u32>,
    /// An RFC 3339 time. With a `timezone` it can go without an offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 64)]
    pub at: Option<String>,
    /// Such as `Europe/Berlin`. UTC by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 64)]
    pub timezone: Option<String>,
    /// A task's request, as for `POST /v1/execute`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// How late a firing may start after an outage. 3600 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 315360000)]
    pub catch_up_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

impl ScheduleRequest {
    /// With its defaults spelt out, so that two that mean the same are equal.
    pub fn in_full(self) -> Self {
        Self {
            overlap: Some(self.overlap.unwrap_or_default()),
            catch_up_seconds: Some(self.catch_up_seconds.unwrap_or(3600)),
            paused: Some(self.paused.unwrap_or_default()),
            ..self
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleChange {
    pub paused: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub id: String,
    #[serde(flatten)]
    pub definition: ScheduleRequest,
    /// Whom its runs are of.
    pub subject: String,
    /// Its own key.
    pub key_id: String,
    /// Set if it is paused because a key has ended. Putting it again gives it a new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Up to five.
    #[schema(value_type = Vec<String>)]
    pub next_times: Vec<Timestamp>,
    /// The latest 100, newest first. In a list, only the latest.
    pub firings: Vec<Firing>,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FiringStatus {
    Pending,
    Started,
    Skipped,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Firing {
    pub id: Uuid,
    /// When it was due.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub status: FiringStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_id: Option<Uuid>,
    /// Why it has started nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Who fired it by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggered_by: Option<String>,
}
