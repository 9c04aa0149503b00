//! What the collector derives from Baton events. A vendor is an MCP server, as its producer names it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{Timestamp, billing::Period};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TelemetryFilter {
    #[serde(alias = "vendorId")]
    pub vendor_id: Option<String>,
    #[serde(alias = "sessionId")]
    pub session_id: Option<String>,
    /// A date or an RFC 3339 time. What was captured then or later counts.
    pub from: Option<String>,
    /// What was captured before then counts.
    pub to: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// Only sessions in which this tool, resource or prompt failed.
    pub failed: Option<String>,
}

/// As the gateway asks the collector. It is flat, so that either may be of an older release.
#[derive(Serialize, Deserialize)]
pub struct Sessions {
    #[serde(flatten)]
    pub filter: TelemetryFilter,
    #[serde(flatten)]
    pub query: SessionQuery,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub vendor_id: String,
    pub session_id: String,
    pub client: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_event_at: Timestamp,
    pub events: u64,
    /// Of tools, resources and prompts. Lists are not counted.
    pub calls: u64,
    pub errors: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub session_id: String,
    pub steps: Vec<TimelineStep>,
    /// The session is larger than 10,000 events or 16 MiB, and only its start is here.
    pub truncated: bool,
}

/// A start with its end, or an event that stands alone.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineStep {
    pub vendor_id: String,
    /// The event type without its phase, such as `tool_call`, `prompt_list` or `annotation`.
    pub kind: String,
    /// A tool's or prompt's name, a resource's URI, or a surface's hash.
    pub name: Option<String>,
    pub call_id: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// `ok`, `error` or `unended`.
    pub status: String,
    pub duration_ms: Option<i64>,
    /// What the agent said that it was trying to do.
    pub intent: Option<String>,
    /// The payload of the start, or of the event that stands alone.
    pub start: Option<Value>,
    /// The payload of the end or the error.
    pub end: Option<Value>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FiguresQuery {
    /// Gives each tool a row for each of these.
    #[param(inline)]
    pub group_by: Option<Dimension>,
    /// The step of each series.
    #[param(inline)]
    pub period: Option<Period>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dimension {
    Client,
    Organization,
    Label,
}

/// Of the calls that have ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub calls: u64,
    pub errors: u64,
    /// From 0 to 1.
    pub error_rate: f64,
    /// By nearest rank. Null if no call gave its duration.
    pub p50_ms: Option<i64>,
    pub p95_ms: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolFigures {
    pub vendor_id: String,
    /// `tool`, `resource` or `prompt`.
    pub kind: String,
    pub name: String,
    /// The client, organization or label, when grouped by one.
    pub group: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub series: Vec<PeriodFigures>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PeriodFigures {
    #[schema(value_type = String, format = DateTime)]
    pub start: Timestamp,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignalKind {
    Report,
    MissingCapability,
    Error,
    RetryLoop,
    UnendedCall,
    LostEvents,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SignalQuery {
    #[param(inline)]
    pub kind: Option<SignalKind>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Signal {
    pub kind: SignalKind,
    pub vendor_id: String,
    /// Where it was last seen.
    pub session_id: Option<String>,
    /// The tool, resource or prompt; for lost events, the reason.
    pub name: Option<String>,
    /// The call that it is about.
    pub call_id: Option<String>,
    /// Of errors, of calls in a loop, of repeats of a report, or of lost events.
    pub count: u64,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen_at: Timestamp,
    /// What the agent reported, or the latest error's text.
    pub message: Option<String>,
    pub suggestion: Option<String>,
    pub error_type: Option<String>,
    pub failure_kind: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SurfaceQuery {
    /// The hash to compare with, instead of each surface's predecessor.
    pub against: Option<String>,
}

/// What a server offers.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Surface {
    pub vendor_id: String,
    pub surface_hash: String,
    #[schema(value_type = String, format = DateTime)]
    pub first_seen_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen_at: Timestamp,
    pub server_info: Value,
    pub tools: Vec<String>,
    /// The parameters that the producer added to each tool.
    pub intent_params: Vec<String>,
    /// Those of them that it advertised as required. Null if it did not say.
    pub required_intent_params: Option<Vec<String>>,
    /// Null for a vendor's first surface.
    pub changes: Option<SurfaceChanges>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SurfaceChanges {
    /// The hash of the surface that this one is compared with.
    pub since: String,
    pub added_tools: Vec<String>,
    pub removed_tools: Vec<String>,
    /// For each tool, the members that differ, such as `description` or `inputSchema.properties.amount`.
    pub changed_tools: BTreeMap<String, Vec<String>>,
    /// Of `server_info`, `capabilities`, `instructions` and `intent_param`, those that differ.
    pub other: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
// A filter that was ignored would erase more than was meant.
#[serde(deny_unknown_fields)]
pub struct PrincipalQuery {
    /// As the events have it.
    #[serde(alias = "principalId")]
    pub principal_id: String,
}

/// The answer to a batch, in the order of its events.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IngestResults {
    pub results: Vec<IngestResult>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IngestResult {
    pub event_id: Option<String>,
    /// `accepted`, `duplicate` or `refused`.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<IngestError>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IngestError {
    pub code: String,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IngestFailure {
    pub error: IngestError,
}

/// A Baton event as it was sent, scrubbed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
pub struct Envelope(pub Value);
