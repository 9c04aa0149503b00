//! Calls that a caller proposes or executes, and the text of any call's result.

use praxa_run::{Call, CallOutcome, Executor, Run, events as stored};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Identifier, Problem, Timestamp,
    request::{Delivery, Name, RunPolicy, TaskContext},
    run::Status,
    stored_json, timestamp,
};

/// A person may have to read them.
pub const MAX_ARGUMENTS_BYTES: usize = 4 << 20;
const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
/// Refusing a longer one would leave its write in doubt, so it is kept as a marked excerpt.
const MAX_RESULT_BYTES: usize = 1 << 20;
/// What is kept of a result that is cut, for a model to read on in.
pub const MAX_WHOLE_TEXT_BYTES: usize = 4 << 20;
const MAX_ERROR_BYTES: usize = 16 << 10;

/// Give `tool` or `function`.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CallRequest {
    /// `SERVER.TOOL`.
    #[schema(min_length = 1, max_length = 640)]
    pub tool: Option<String>,
    pub function: Option<Function>,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// Make the call within this agent's tools and ceilings.
    pub agent_id: Option<crate::AgentName>,
    /// Whether the tool's server may put questions to a person. The default is the agent's word, or else false.
    pub questions: Option<bool>,
    pub context: Option<TaskContext>,
    pub policy: Option<RunPolicy>,
    pub delivery: Option<Delivery>,
    pub request_id: Option<Identifier>,
    pub idempotency_key: Option<Identifier>,
}

/// A tool that your own code runs. Policy knows it as `app.NAME`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Function {
    #[schema(min_length = 1, max_length = 120, pattern = "^[A-Za-z0-9_.-]+$")]
    pub name: String,
    #[serde(default)]
    #[schema(max_length = 65536)]
    pub description: String,
    /// A JSON Schema for the object of its arguments. Without one, any object will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Map<String, Value>>,
    /// It changes nothing, so it runs unasked unless a rule says otherwise.
    #[serde(default)]
    pub read_only: bool,
    /// Running it twice with the same arguments does no more than running it once.
    #[serde(default)]
    pub idempotent: bool,
    /// From the claim to the result. The default is 60.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 86400)]
    pub timeout_seconds: Option<u32>,
    /// For policy, such as `untrusted` or `outbound`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 16)]
    pub labels: Vec<Identifier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingCall {
    pub tool_call_id: String,
    pub tool: String,
    pub arguments: Value,
    /// The subject that is running it. Absent while it can be claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<String>,
    /// When the time to claim it runs out, or else the time to report.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClaimRequest {
    /// Only this run's calls.
    pub run_id: Option<Uuid>,
    /// Only calls that match one of these, such as `app.refund` or `app.*`.
    #[schema(min_items = 1, max_items = 512)]
    pub tools: Option<Vec<Name>>,
    /// How long to wait for one. The default is not at all.
    #[schema(maximum = 300)]
    pub wait_seconds: Option<u32>,
}

/// Run it once, and report what came of it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimedCall {
    pub run_id: Uuid,
    pub tool_call_id: String,
    pub tool: String,
    pub arguments: Value,
    /// A person changed the arguments that were proposed. Run it with these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub amended: bool,
    /// A secret, which the result must come with.
    pub claim: String,
    /// The same on every attempt at this call. Pass it on to whatever the function changes.
    pub idempotency_key: String,
    /// With no result by then, a write's outcome is unknown.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// Give one of `result`, `error` and `unknown`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CallReport {
    #[schema(min_length = 1, max_length = 128)]
    pub claim: String,
    /// What the function returned, which may be null.
    #[serde(default, deserialize_with = "present")]
    pub result: Option<Value>,
    /// The function did nothing, for this reason. The model is told.
    pub error: Option<Value>,
    /// True if the function may or may not have acted.
    pub unknown: Option<bool>,
}

/// The report is in the run's log.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reported {
    pub run_id: Uuid,
    pub tool_call_id: String,
    /// The run's, after the report.
    pub status: Status,
}

pub(crate) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Function {
    pub fn schema(&self) -> Value {
        self.input_schema.clone().map_or_else(|| json!({"type": "object"}), Value::from)
    }

    pub fn frozen(&self, claimant: stored::Claimant) -> stored::Function {
        stored::Function {
            name: self.name.clone(),
            description: self.description.clone(),
            schema_json: self.schema().to_string(),
            read_only: self.read_only,
            idempotent: self.idempotent,
            timeout_ms: u64::from(self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)) * 1000,
            claimant: claimant.into(),
            labels: self.labels.iter().map(|label| label.0.clone()).collect(),
        }
    }
}

impl PendingCall {
    pub(crate) fn of(call: &Call) -> Option<Self> {
        Some(Self {
            expires_at: timestamp(call.expires_at_ms().filter(|_| call.waits_for_caller())?),
            tool_call_id: call.id().to_owned(),
            tool: call.proposed.tool.clone(),
            arguments: stored_json(&call.proposed.arguments_json),
            claimed_by: call.claims.last().filter(|_| call.is_claimed()).map(|claim| claim.subject.clone()),
        })
    }
}

impl ClaimedCall {
    /// Without the secret, which only the gateway has.
    pub fn of(run: &Run, call: &Call) -> Self {
        Self {
            run_id: run.key.run,
            tool_call_id: call.id().to_owned(),
            tool: call.proposed.tool.clone(),
            arguments: stored_json(&call.proposed.arguments_json),
            amended: !call.proposed.amends.is_empty(),
            claim: String::new(),
            idempotency_key: call.digest.clone(),
            expires_at: timestamp(call.quiet_at_ms()),
        }
    }
}

impl CallReport {
    pub fn outcome(self) -> Result<CallOutcome, Problem> {
        match (self.result, self.error, self.unknown == Some(true)) {
            (Some(result), None, false) => {
                let result_json = result.to_string();
                if result_json.len() <= MAX_RESULT_BYTES {
                    return Ok(CallOutcome::completed(result_json));
                }
                let text = plain_text(&result);
                let result_json = json!(excerpt(&text, MAX_RESULT_BYTES)).to_string();
                Ok(CallOutcome::Completed { result_json, whole_text: excerpt(&text, MAX_WHOLE_TEXT_BYTES) })
            }
            (None, Some(error), false) => {
                Ok(CallOutcome::Failed { message: excerpt(&plain_text(&error), MAX_ERROR_BYTES) })
            }
            (None, None, true) => Ok(CallOutcome::Lost { message: "The code that ran it does not know.".to_owned() }),
            _ => Err(Problem::invalid_field("$", "give exactly one of result, error and unknown: true")),
        }
    }
}

/// A completed call's result, as a model reads it. A function's is never taken for an MCP result, whatever its members.
pub fn answer_text(call: &Call, result_json: &str) -> String {
    match call.executor {
        _ if result_json.is_empty() => String::new(),
        Executor::Caller(_) => plain_text(&stored_json(result_json)),
        _ => result_text(&stored_json(result_json)),
    }
}

fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The text of an MCP result. Any other JSON, such as a person's reconciled result, is given as it is.
pub fn result_text(result: &Value) -> String {
    let Some(blocks) = result["content"].as_array() else {
        return plain_text(result);
    };
    let texts = blocks.iter().map(|block| match block["text"].as_str().or(block["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
        None if block["type"] == "resource_link" || !block["type"].is_string() => block.to_string(),
        None => format!("[{} content, not shown]", block["mimeType"].as_str().or(block["type"].as_str()).unwrap_or("")),
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    match result.get("structuredContent") {
        Some(structured) if !structured.is_null() && !repeats(blocks, structured) => {
            format!("{text}\n{structured}").trim_start().to_owned()
        }
        _ if text.is_empty() => "(no output)".to_owned(),
        _ => text,
    }
}

/// Servers mostly send their data both ways. Python's wrap a value that is no object in `result`, and give a list's items a block each.
fn repeats(blocks: &[Value], structured: &Value) -> bool {
    let texts = Vec::from_iter(blocks.iter().filter_map(|block| block["text"].as_str()));
    let says = |text: &str, values: &[&Value]| {
        values.iter().any(|value| **value == text) || values.contains(&&stored_json(&praxa_json::quote_inexact(text)))
    };
    let wrapped = structured.get("result").filter(|_| structured.as_object().is_some_and(|members| members.len() == 1));
    let items = wrapped.and_then(Value::as_array).filter(|items| !items.is_empty() && items.len() == texts.len());
    texts.iter().any(|text| says(text, &[structured, wrapped.unwrap_or(structured)]))
        || items.is_some_and(|items| items.iter().zip(&texts).all(|(item, text)| says(text, &[item])))
}

pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    if kept.len() == text.len() {
        text.to_owned()
    } else {
        format!("{kept}\n[truncated: these are the first {} of {} bytes]", kept.len(), text.len())
    }
}
