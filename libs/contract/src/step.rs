//! A run's model calls, and what each was sent.

use praxa_run::{
    Commit,
    events::{ModelResult, event::Kind},
    money,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{Timestamp, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Running,
    Replied,
    Failed,
    /// The run was stopped or steered, or lost its worker.
    Abandoned,
}

/// One model call. A retry is a step of its own, and so is the judging of an answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// From 1.
    pub step: u32,
    pub model: String,
    pub status: StepStatus,
    /// It held the answer against the acceptance criteria.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judges: bool,
    /// Cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub billable_amount_micros: u64,
    /// Some of its tokens are our estimate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// The tools that its reply called.
    pub calls: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    Instructions,
    User,
    Model,
    Call,
    Result,
    Error,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Said {
    pub role: Speaker,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepRequest {
    pub step: u32,
    pub model: String,
    /// `openai`, `openai-responses` or `anthropic`.
    pub format: String,
    /// Whether `request` has, byte for byte, the hash that was recorded when it was sent.
    pub exact: bool,
    /// Why it is not exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The names under which tools were offered.
    pub tools: Vec<String>,
    /// Its instructions and messages as plain text, whatever the format.
    pub transcript: Vec<Said>,
    /// The body that the provider got. Headers, and so credentials, are no part of it.
    #[schema(value_type = Object)]
    pub request: Box<RawValue>,
}

impl Step {
    pub fn all_in<'a>(commits: impl Iterator<Item = &'a Commit>) -> Vec<Self> {
        let mut steps = Vec::<Self>::new();
        for (at, (_, event)) in
            commits.flat_map(|commit| commit.events().map(|event| (timestamp(commit.record.at_ms), event)))
        {
            match (event, steps.len() as u32, steps.last_mut()) {
                (Kind::ModelStarted(started), earlier, _) => steps.push(Self {
                    step: earlier + 1,
                    model: started.model.clone(),
                    status: StepStatus::Running,
                    judges: started.judges,
                    input_tokens: 0,
                    output_tokens: 0,
                    billable_amount_micros: 0,
                    estimated: false,
                    calls: Vec::new(),
                    started_at: at,
                    duration_ms: None,
                }),
                (Kind::ModelEnded(ended), _, Some(step)) => {
                    let tokens = ended.tokens.unwrap_or_default();
                    (step.input_tokens, step.output_tokens) = (money::all_input(tokens), tokens.output);
                    (step.billable_amount_micros, step.estimated) = (ended.billed_micros, ended.estimated);
                    step.duration_ms = Some((at - step.started_at).num_milliseconds().unsigned_abs());
                    step.status = match ended.result() {
                        ModelResult::Replied => StepStatus::Replied,
                        ModelResult::Failed => StepStatus::Failed,
                        ModelResult::Abandoned | ModelResult::Unspecified => StepStatus::Abandoned,
                    };
                }
                (Kind::CallProposed(call), _, Some(step)) if call.amends.is_empty() => {
                    step.calls.push(call.tool.clone())
                }
                _ => {}
            }
        }
        steps
    }
}
