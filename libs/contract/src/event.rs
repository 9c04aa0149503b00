//! The public events, and which stored event each is a view of.

use praxa_json::text::{clip, shorten_name};
use praxa_run::{
    Commit,
    events::{self as stored, event::Kind},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiVersion, ErrorCode, Problem, Timestamp, memory::MemoryScope, stored_json, timestamp};

pub const EVENT_TYPES: [&str; 19] = [
    "request.accepted",
    "model.started",
    "text.delta",
    "reasoning.status",
    "tool.proposed",
    "approval.required",
    "tool.started",
    "tool.completed",
    "tool.failed",
    "memory.read",
    "memory.write",
    "output.structured",
    "ui.component",
    "usage",
    "warning",
    "retry",
    "response.final",
    "request.cancelled",
    "request.failed",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    #[serde(flatten)]
    pub body: EventBody,
    pub api_version: ApiVersion,
    pub request_id: String,
    /// Increases, with gaps. Send the last one seen as `Last-Event-ID` to resume.
    pub sequence: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type")]
pub enum EventBody {
    #[serde(rename = "request.accepted")]
    RequestAccepted { replayed: bool },
    #[serde(rename = "model.started")]
    ModelStarted { model: String },
    #[serde(rename = "text.delta")]
    TextDelta { delta: String },
    #[serde(rename = "reasoning.status")]
    ReasoningStatus { status: String },
    #[serde(rename = "tool.proposed", rename_all = "camelCase")]
    ToolProposed { tool_call_id: String, tool: String, summary: String },
    #[serde(rename = "approval.required", rename_all = "camelCase")]
    ApprovalRequired {
        approval_id: String,
        tool_call_id: String,
        summary: String,
        #[schema(value_type = String, format = DateTime)]
        expires_at: Timestamp,
    },
    #[serde(rename = "tool.started", rename_all = "camelCase")]
    ToolStarted { tool_call_id: String, tool: String },
    #[serde(rename = "tool.completed", rename_all = "camelCase")]
    ToolCompleted { tool_call_id: String, result: Value },
    #[serde(rename = "tool.failed", rename_all = "camelCase")]
    ToolFailed { tool_call_id: String, code: ErrorCode, retryable: bool },
    #[serde(rename = "memory.read")]
    MemoryRead { count: u32, scope: MemoryScope },
    #[serde(rename = "memory.write", rename_all = "camelCase")]
    MemoryWrite { memory_id: String, scope: MemoryScope },
    #[serde(rename = "output.structured", rename_all = "camelCase")]
    OutputStructured { schema_id: String, value: Value },
    /// One of the catalog's components. It is data, and never HTML.
    #[serde(rename = "ui.component")]
    UiComponent { component: Value },
    /// The run's totals so far.
    #[serde(rename = "usage", rename_all = "camelCase")]
    Usage { input_tokens: u64, output_tokens: u64, model_calls: u64, tool_calls: u64 },
    #[serde(rename = "warning")]
    Warning { code: String, message: String },
    /// Withdraws the text since the last `model.started`.
    #[serde(rename = "retry", rename_all = "camelCase")]
    Retry { attempt: u32, reason: String, delay_ms: u64 },
    #[serde(rename = "response.final", rename_all = "camelCase")]
    ResponseFinal { finish_reason: FinishReason },
    #[serde(rename = "request.cancelled")]
    RequestCancelled { reason: String },
    #[serde(rename = "request.failed")]
    RequestFailed { problem: Problem },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ContentFilter,
    Other,
}

impl From<stored::FinishReason> for FinishReason {
    fn from(reason: stored::FinishReason) -> Self {
        match reason {
            stored::FinishReason::Stop => Self::Stop,
            stored::FinishReason::Length => Self::Length,
            stored::FinishReason::ContentFilter => Self::ContentFilter,
            stored::FinishReason::Unspecified => Self::Other,
        }
    }
}

impl EventBody {
    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::ResponseFinal { .. } | Self::RequestCancelled { .. } | Self::RequestFailed { .. })
    }
}

/// A commit's public events. They depend on nothing else, so every reader renders the same ones.
pub fn public_events(commit: &Commit) -> impl Iterator<Item = Event> {
    commit.events().filter_map(|(sequence, event)| {
        let at_ms = match event {
            Kind::ModelStreamed(piece) if piece.shown_at_ms > 0 => piece.shown_at_ms,
            _ => commit.record.at_ms,
        };
        Some(Event {
            body: view(event)?,
            api_version: ApiVersion::V1,
            request_id: commit.record.request_id.clone(),
            sequence,
            at: timestamp(at_ms),
        })
    })
}

fn view(event: &Kind) -> Option<EventBody> {
    Some(match event {
        Kind::Admitted(_) => EventBody::RequestAccepted { replayed: false },
        Kind::Warned(warned) => EventBody::Warning { code: warned.code.clone(), message: shown(&warned.message, 1024) },
        Kind::UsageTotalled(usage) => EventBody::Usage {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            model_calls: usage.model_calls,
            tool_calls: usage.tool_calls,
        },
        Kind::Finished(ending) => terminal(ending),
        Kind::ModelStarted(started) if started.judges => EventBody::ReasoningStatus { status: "judging".to_owned() },
        Kind::ModelStarted(started) => EventBody::ModelStarted { model: shorten_name(&started.model, 128) },
        Kind::ModelStreamed(streamed) if !streamed.text.is_empty() => {
            EventBody::TextDelta { delta: streamed.text.clone() }
        }
        Kind::ReasoningBegan(_) => EventBody::ReasoningStatus { status: "thinking".to_owned() },
        Kind::CorrectionAsked(correction) => {
            EventBody::Retry { attempt: correction.attempt, reason: shown(&correction.text, 512), delay_ms: 0 }
        }
        Kind::RetryScheduled(retry) if !retry.judges => {
            EventBody::Retry { attempt: retry.attempt, reason: shown(&retry.reason, 512), delay_ms: retry.delay_ms }
        }
        Kind::CallProposed(call) => EventBody::ToolProposed {
            tool_call_id: call.call_id.clone(),
            tool: shorten_name(&call.tool, 128),
            summary: shown(&call.summary, 1024),
        },
        Kind::ApprovalRequested(approval) => EventBody::ApprovalRequired {
            approval_id: approval.digest.clone(),
            tool_call_id: approval.call_id.clone(),
            summary: shown(&approval.summary, praxa_run::MAX_SUMMARY_CHARS),
            expires_at: timestamp(approval.expires_at_ms),
        },
        Kind::CallStarted(call) => {
            EventBody::ToolStarted { tool_call_id: call.call_id.clone(), tool: shorten_name(&call.tool, 128) }
        }
        Kind::CallReplayed(call) => {
            EventBody::ToolStarted { tool_call_id: call.call_id.clone(), tool: shorten_name(&call.tool, 128) }
        }
        Kind::CallOffered(call) => EventBody::Warning {
            code: "waiting_caller".to_owned(),
            message: format!("{} ({}) waits for the caller's code to claim it.", call.tool, call.call_id),
        },
        Kind::CallDoubted(doubt) => {
            EventBody::Warning { code: "outcome_unknown".to_owned(), message: shown(&doubt.message, 1024) }
        }
        Kind::CallCompleted(call) => EventBody::ToolCompleted {
            tool_call_id: call.call_id.clone(),
            result: praxa_run::images::without_large(&call.result_json),
        },
        Kind::CallFailed(call) => EventBody::ToolFailed {
            tool_call_id: call.call_id.clone(),
            code: call.code().into(),
            retryable: call.retryable,
        },
        Kind::MemoryRead(read) => EventBody::MemoryRead { count: read.count, scope: read.scope().into() },
        Kind::MemoryWritten(written) => {
            EventBody::MemoryWrite { memory_id: written.memory_id.clone(), scope: written.scope().into() }
        }
        Kind::OutputGiven(output) => {
            EventBody::OutputStructured { schema_id: output.schema_id.clone(), value: stored_json(&output.value_json) }
        }
        Kind::ComponentShown(shown) => EventBody::UiComponent { component: stored_json(&shown.component_json) },
        Kind::QuestionAsked(asked) => question(&asked.tool, &asked.question_id, asked.question.as_ref()),
        Kind::MessageReceived(said) => EventBody::Warning {
            code: "steered".to_owned(),
            message: clip(&format!("{}: {}", said.by, shown(&said.text, 1024)), 1024),
        },
        Kind::ChildAsked(call) if call.is_question => question(&call.tool, &call.path, call.question.as_ref()),
        Kind::ChildAsked(call) if call.quiet_at_ms.is_some() => EventBody::Warning {
            code: "outcome_unknown".to_owned(),
            message: shown(&praxa_run::doubt_notice(&call.tool, &call.path), 1024),
        },
        Kind::ChildAsked(call) => EventBody::ApprovalRequired {
            approval_id: call.digest.clone(),
            tool_call_id: call.path.clone(),
            summary: shown(&call.summary, praxa_run::MAX_SUMMARY_CHARS),
            expires_at: timestamp(call.expires_at_ms),
        },
        _ => return None,
    })
}

fn question(tool: &str, id: &str, question: Option<&stored::Question>) -> EventBody {
    let text = shown(question.map_or("", |question| &question.text), 1024);
    EventBody::Warning { code: "waiting_input".to_owned(), message: clip(&format!("{tool} ({id}) asks: {text}"), 1024) }
}

fn terminal(ending: &stored::Finished) -> EventBody {
    if ending.outcome() == stored::Outcome::Completed {
        EventBody::ResponseFinal { finish_reason: ending.finish_reason().into() }
    } else if ending.cancelled_by.is_empty() {
        let problem = Problem { retryable: ending.retryable, ..Problem::new(ending.code().into(), &ending.message) };
        EventBody::RequestFailed { problem }
    } else {
        EventBody::RequestCancelled { reason: clip(&ending.message, 512) }
    }
}

/// The contract wants at least one character, also where the content has been erased.
fn shown(content: &str, max_chars: usize) -> String {
    if content.is_empty() { "[erased]".to_owned() } else { clip(content, max_chars) }
}
