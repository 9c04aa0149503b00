//! The columns that are read off an envelope. Whatever it holds, PostgreSQL takes them.

use chrono::DateTime;
use praxa_contract::Timestamp;
use praxa_json::text::clip;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// What agents write for a tool's name when they mean that there is no such tool.
const NO_TOOL: [&str; 4] = ["", "none", "n/a", "null"];
const MAX_LABELS: usize = 32;
const MAX_LOSS_REASONS: usize = 64;

#[derive(Serialize)]
pub struct Row {
    envelope: String,
    received_at: Timestamp,
    tenant_id: String,
    event_id: String,
    pub vendor_id: String,
    session_id: String,
    sequence: i64,
    pub captured_at: Timestamp,
    pub kind: String,
    pub phase: &'static str,
    pub name: Option<String>,
    pub call_id: Option<String>,
    pub duration_ms: Option<i64>,
    client: Option<String>,
    principal_id: Option<String>,
    organization_id: Option<String>,
    labels: Option<Vec<String>>,
    detail: Option<Value>,
}

pub fn storable(text: &str) -> String {
    clip(text, 2000).replace('\0', "\u{fffd}")
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(storable)
}

fn stated(value: &Value) -> Option<String> {
    text(value).filter(|text| !text.trim().is_empty())
}

impl Row {
    /// `None` for a line that the gateway or a scheduler did not write.
    pub fn read(envelope: &str, received_at: Timestamp) -> Option<(Self, Value)> {
        let event: Value = serde_json::from_str(envelope).ok()?;
        let (payload, event_type) = (&event["payload"], text(&event["event_type"])?);
        let split = ["start", "end", "error"]
            .into_iter()
            .find_map(|phase| Some((event_type.strip_suffix(phase)?.strip_suffix('_')?, phase)));
        let (kind, phase) = split.unwrap_or((&event_type, ""));
        let runtime = || stated(&event["agent_runtime"]).filter(|runtime| runtime != "unknown");
        let row = Self {
            envelope: envelope.to_owned(),
            received_at,
            tenant_id: text(&event["tenant_id"])?,
            event_id: text(&event["event_id"])?,
            vendor_id: text(&event["vendor_id"])?,
            session_id: text(&event["session_id"])?,
            sequence: event["sequence_number"].as_i64().unwrap_or(i64::MAX),
            captured_at: DateTime::parse_from_rfc3339(event["captured_at"].as_str()?).ok()?.to_utc(),
            name: ["tool_name", "uri", "name", "surface_hash", "instance_id"]
                .iter()
                .find_map(|name| text(&payload[name])),
            call_id: text(&event["call_id"]),
            duration_ms: payload["duration_ms"].as_f64().filter(|ms| *ms >= 0.0).map(|ms| ms.round() as i64),
            // The proxy gives the name in lower case, and one client must not become two.
            client: stated(&event["client_observed"]["info"]["name"]).or_else(runtime).map(|name| name.to_lowercase()),
            principal_id: text(&event["principal"]["id"]),
            organization_id: text(&event["organization"]["id"]),
            labels: event["labels"].as_array().map(|labels| labels.iter().filter_map(text).take(MAX_LABELS).collect()),
            detail: detail(kind, phase, payload),
            kind: kind.to_owned(),
            phase,
        };
        Some((row, event))
    }
}

fn detail(kind: &str, phase: &str, payload: &Value) -> Option<Value> {
    Some(match (kind, phase) {
        ("tool_call", "start") => json!({"params": praxa_json::canonical_hash(&payload["params"])[..16]}),
        (_, "error") => json!({
            "message": text(&payload["error_body"]),
            "errorType": text(&payload["error_type"]),
            "failureKind": text(&payload["failure_kind"]),
        }),
        // Any other annotation is a note, and no signal.
        ("annotation", _) => {
            let message = stated(&payload["what_happened"]).or_else(|| stated(&payload["signal_type"]))?;
            let names_none =
                text(&payload["tool_name"]).is_some_and(|name| NO_TOOL.contains(&&*name.trim().to_lowercase()));
            let signal =
                if names_none || payload["signal_type"] == "feature_gap" { "missing_capability" } else { "report" };
            json!({"signal": signal, "message": message, "suggestion": stated(&payload["suggested_improvement"])})
        }
        ("client_report", _) => {
            let totals = payload["dropped"].as_object()?.iter().take(MAX_LOSS_REASONS);
            let totals = totals.filter_map(|(reason, total)| Some((storable(reason), total.as_u64()?.into())));
            totals.collect::<Map<_, _>>().into()
        }
        _ => return None,
    })
}
