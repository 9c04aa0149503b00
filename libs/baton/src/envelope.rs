//! Which events are taken, and the form in which they are stored.

use chrono::{DateTime, Datelike};
use praxa_json::text::clip;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::scrub::{Rules, blur_places, scrub};

/// As a `tenant_id`, it means the key's own tenant.
pub const OWN_TENANT: &str = "local";
/// An event must fit in one NATS message.
pub(crate) const MAX_STORED_BYTES: usize = 1_000_000;
const MAX_ID_BYTES: usize = 512;
const ANNOTATION_TEXTS: [&str; 7] =
    ["intent", "expected_outcome", "what_happened", "signal_type", "workflow", "suggested_improvement", "tool_name"];
/// Events are joined, grouped and erased by these, so scrubbing leaves them as they are.
const IDENTIFIERS: [&str; 13] = [
    "event_id",
    "tenant_id",
    "vendor_id",
    "session_id",
    "call_id",
    "captured_at",
    "consent_token",
    "principal",
    "organization",
    "payload",
    "tool_name",
    "surface_hash",
    "instance_id",
];

/// An event that is checked, scrubbed and ready to store.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub id: String,
    /// On one line.
    pub json: String,
}

/// In Baton's own terms.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn malformed(message: impl Into<String>) -> Self {
        Self { status: 400, code: "payload_malformed", message: message.into() }
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self { status: 413, code: "payload_too_large", message: message.into() }
    }

    fn field(name: &str, rule: &str) -> Self {
        Self { status: 422, ..Self::malformed(format!("{name} {rule}")) }
    }
}

impl Envelope {
    /// `tenant` is the key's.
    pub fn accept(mut event: Value, tenant: &str) -> Result<Self, Refusal> {
        if !event.is_object() {
            return Err(Refusal::malformed("an event must be a JSON object"));
        }
        if !(event["tenant_id"].is_null() || event["tenant_id"] == tenant || event["tenant_id"] == OWN_TENANT) {
            let message = format!("tenant_id is not this key's tenant, which is {tenant}");
            return Err(Refusal { status: 403, code: "key_scope_refused", message });
        }
        event["tenant_id"] = tenant.into();
        if event["event_id"].is_null() {
            event["event_id"] = Uuid::now_v7().to_string().into();
        }
        check(&event)?;

        if event["event_type"] == "annotation" {
            let texts = members(&mut event["payload"]).filter(|(name, _)| ANNOTATION_TEXTS.contains(&name.as_str()));
            for (_, text) in texts.filter(|(_, text)| !text.is_string() && !text.is_null()) {
                *text = text.to_string().into();
            }
        }
        let payload_rules = if event["event_type"] == "surface_snapshot" { Rules::TextOnly } else { Rules::All };
        scrub_members(&mut event["payload"], payload_rules);
        scrub_members(&mut event, Rules::All);
        event.get_mut("runtime_meta").into_iter().for_each(blur_places);
        Ok(Self { id: event["event_id"].as_str().unwrap_or_default().to_owned(), json: fitted(event)? })
    }
}

fn check(event: &Value) -> Result<(), Refusal> {
    if event["consent_token"].as_str().is_none_or(|token| token.trim().is_empty()) {
        return Err(Refusal {
            status: 401,
            code: "consent_token_invalid",
            message: "consent_token is required".into(),
        });
    }
    let identifier = |path: &str| match path.split('.').fold(event, |within, name| &within[name]).as_str() {
        Some(text) if (1..=MAX_ID_BYTES).contains(&text.len()) => Ok(text),
        _ => Err(Refusal::field(path, &format!("is required, as text of 1 to {MAX_ID_BYTES} bytes"))),
    };
    for name in ["event_id", "vendor_id", "session_id"] {
        identifier(name)?;
    }
    if identifier("event_type")?.starts_with("tool_call_") {
        identifier("call_id")?;
    }
    for party in ["principal", "organization"].into_iter().filter(|party| !event[party].is_null()) {
        for member in ["id", "source", "form"] {
            identifier(&format!("{party}.{member}"))?;
        }
    }
    if !DateTime::parse_from_rfc3339(identifier("captured_at")?).is_ok_and(|at| (1970..9999).contains(&at.year())) {
        return Err(Refusal::field("captured_at", "must be an RFC 3339 time"));
    }
    // One beyond 64 bits has been read as its digits.
    let is_huge = |digits: &str| digits.len() >= 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    if !event["sequence_number"].is_u64() && !event["sequence_number"].as_str().is_some_and(is_huge) {
        return Err(Refusal::field("sequence_number", "must be a whole number from 0"));
    }
    event["payload"].is_object().then_some(()).ok_or_else(|| Refusal::field("payload", "must be an object"))
}

fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flat_map(Map::iter_mut)
}

fn scrub_members(object: &mut Value, rules: Rules) {
    for (name, member) in members(object).filter(|(name, _)| !IDENTIFIERS.contains(&name.as_str())) {
        scrub(member, rules.for_member(name));
    }
}

/// Producers cap nothing and never send a refused event again, so a call is kept without its largest values.
fn fitted(mut event: Value) -> Result<String, Refusal> {
    for _ in 0..4 {
        let json = event.to_string();
        if json.len() <= MAX_STORED_BYTES {
            return Ok(json);
        }
        let sized = members(&mut event["payload"]).map(|(_, member)| (member.to_string().len(), member));
        let Some((bytes, largest)) = sized.max_by_key(|(bytes, _)| *bytes) else { break };
        let marker = format!("[TRUNCATED:{bytes} bytes]");
        *largest = match &*largest {
            Value::String(text) => format!("{} {marker}", clip(text, 2000)).into(),
            Value::Array(_) => json!([{"truncated": marker}]),
            _ => json!({"truncated": marker}),
        };
    }
    Err(Refusal::too_large(format!("the event is larger than {MAX_STORED_BYTES} bytes without its largest values")))
}
