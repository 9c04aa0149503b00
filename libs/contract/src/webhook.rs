//! Webhook endpoints and deliveries.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Subject, Timestamp, event::Event};

/// What a receiver is sent.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookPayload {
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    pub run_id: Uuid,
    #[schema(value_type = Event)]
    pub data: Value,
}

impl WebhookPayload {
    pub fn new(run_id: Uuid, event: &Event) -> Self {
        let data = serde_json::json!(event);
        Self { kind: data["type"].as_str().unwrap_or_default().to_owned(), timestamp: event.at, run_id, data }
    }
}

/// With any but `json`, an endpoint gets one readable message for each approval, question or unknown outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    /// Signed events, for a program.
    #[default]
    Json,
    Slack,
    Teams,
    /// A `mailto:` URL implies it.
    Mail,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookRegistration {
    /// HTTPS, unless its address is in the operator's `egress.allow`. Or `mailto:` and up to 20 addresses, with commas between.
    #[schema(max_length = 2048)]
    pub url: String,
    /// Event types. Absent or empty means all of a run's. `batch.ended` must be named.
    #[schema(max_items = 64)]
    pub events: Option<Vec<String>>,
    /// Another name for `events`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub event_types: Option<Vec<String>>,
    #[schema(max_length = 1024)]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<WebhookFormat>,
    /// For messages: only those about calls that one of these rules held.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub rules: Option<Vec<Subject>>,
    /// For messages: only those about calls whose rule names one of these, such as `group:leads`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub approvers: Option<Vec<Subject>>,
}

/// What is absent stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookChange {
    #[schema(max_length = 2048)]
    pub url: Option<String>,
    #[schema(max_items = 64)]
    pub events: Option<Vec<String>>,
    /// Another name for `events`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub event_types: Option<Vec<String>>,
    #[schema(max_length = 1024)]
    pub description: Option<String>,
    /// For messages: only those about calls that one of these rules held.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub rules: Option<Vec<Subject>>,
    /// For messages: only those about calls whose rule names one of these, such as `group:leads`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 64)]
    pub approvers: Option<Vec<Subject>>,
    /// Disabling makes its pending deliveries dead letters.
    pub enabled: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookEndpoint {
    pub id: String,
    pub url: String,
    /// Empty means all of them.
    pub events: Vec<String>,
    pub description: String,
    #[serde(default)]
    pub format: WebhookFormat,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled_reason: Option<String>,
    /// Its receiver has asked for nothing to be sent before then. A replay or a change lifts that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_until: Option<Timestamp>,
    /// No attempt has succeeded since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub failing_since: Option<Timestamp>,
    /// The secret before this one also signs until then, or until the next rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub old_secret_until: Option<Timestamp>,
    /// When it is read or listed: how many of its deliveries are dead, counted up to 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<i64>,
    /// Shown once, when it is made or rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretRotation {
    /// How long the old secret also signs. The default is a day.
    #[schema(maximum = 2592000)]
    pub grace_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryStatus {
    Pending,
    Succeeded,
    /// A dead letter. It is sent again only if it is replayed.
    Dead,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    #[serde(alias = "webhookId")]
    pub webhook_id: Option<String>,
    #[serde(alias = "runId")]
    pub run_id: Option<Uuid>,
    #[param(inline)]
    pub status: Option<DeliveryStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookDelivery {
    /// The `webhook-id` header of every attempt.
    pub id: String,
    pub webhook_id: String,
    /// For the type `batch.ended`, the batch's id.
    pub run_id: Uuid,
    #[serde(rename = "type")]
    pub kind: String,
    pub status: DeliveryStatus,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
    /// The latest 50, oldest first.
    pub attempts: Vec<DeliveryAttempt>,
    /// Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<WebhookPayload>,
    /// In place of `payload` for the type `notice`: what people are told, without the link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// In place of `payload` for the type `batch.ended`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_payload: Option<crate::batch::BatchEnded>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryAttempt {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub duration_ms: u64,
    /// The HTTP or SMTP status, if there was an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The first 2 KiB of the answer, or why there was none.
    pub response: String,
}

/// Dates or RFC 3339 times, for when the events happened. An absent one leaves that end open.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRange {
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Replayed {
    /// How many deliveries are pending again.
    pub replayed: u64,
}
