//! The run resource.

use praxa_run::{CallState, Run, events as stored};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

pub use crate::status::{Outcome, Status};
use crate::{
    ErrorCode, Timestamp,
    approval::{Pending, PendingApproval, PendingReconciliation},
    call::{PendingCall, answer_text},
    fork::{Divergence, Origin},
    message::PendingQuestion,
    stored_json, timestamp,
};

/// What a list shows of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub id: Uuid,
    /// The same as `id`.
    #[serde(rename = "run_id")]
    pub run_id: Uuid,
    pub request_id: String,
    pub mode: Mode,
    pub subject: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<Origin>,
    /// It is a fork that is not live, or a case of an evaluation. None of its writes were made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearsal: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub completed_at: Option<Timestamp>,
    /// In a list: how the task begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    pub usage: Usage,
    /// What the model's unfinished reply has cost so far, by estimate. It is not in `usage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight_estimate_micros: Option<u64>,
    pub links: Links,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunResource {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// The text of the caller's last message, up to 4,096 characters.
    pub input: String,
    /// The request's, as policy sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<u32>,
    #[serde(flatten)]
    pub notes: CallerNotes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildRun>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub divergences: Vec<Divergence>,
    /// A model's verdicts on the latest answer that was judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acceptance: Vec<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<RunResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_approvals: Vec<PendingApproval>,
    /// The first of `pendingApprovals`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_approval: Option<PendingApproval>,
    /// The first call whose outcome is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_reconciliation: Option<PendingReconciliation>,
    /// Its own, and its descendants'.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_questions: Vec<PendingQuestion>,
    /// Functions' calls that wait for the caller's code. A child's are on the child.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_calls: Vec<PendingCall>,
    /// Why the last reply of a completed run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<crate::event::FinishReason>,
    /// For one call that a person has changed: the arguments that it has now. `result` is the answer to these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amended_arguments: Option<Value>,
    /// The run before this one in an OpenAI client's loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_run_id: Option<Uuid>,
    /// The run will be cancelled as soon as a write in flight has answered, and its children have ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel_requested: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<String>,
    /// On an answer to a submission: whether its idempotency key had been used for this run before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed: Option<bool>,
}

/// Members of the request that are only kept, for the caller to read back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallerNotes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildRun {
    pub run_id: Uuid,
    pub agent_id: String,
    /// The call that handed it the work.
    pub tool_call_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verdict {
    pub criterion: String,
    pub met: bool,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Turn,
    Task,
    /// One tool call, with no model.
    Call,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub model_calls: u64,
    pub tool_calls: u64,
    /// In millionths of a dollar.
    pub billable_amount_micros: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Links {
    #[serde(rename = "self")]
    pub this: String,
    pub events: String,
    pub cancel: String,
    pub approve: String,
    pub receipt: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunResult {
    /// The last thing that the model said. For a call, the tool's answer as a model would read it.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// A structured answer, the `components` of a UI answer, or a call's answer.
    pub value: Option<Value>,
    /// The passages that the answer cites, in that order. Each is one that the run retrieved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<crate::collection::Passage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
    pub retryable: bool,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct CancelRequest {
    #[schema(max_length = 512)]
    pub reason: Option<String>,
}

impl From<stored::Mode> for Mode {
    fn from(mode: stored::Mode) -> Self {
        match mode {
            stored::Mode::Turn => Self::Turn,
            stored::Mode::Task | stored::Mode::Unspecified => Self::Task,
            stored::Mode::Call => Self::Call,
        }
    }
}

impl From<stored::UsageTotalled> for Usage {
    fn from(usage: stored::UsageTotalled) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            model_calls: usage.model_calls,
            tool_calls: usage.tool_calls,
            billable_amount_micros: usage.billed_micros,
        }
    }
}

impl Links {
    pub fn of(run: Uuid) -> Self {
        let this = format!("/v1/runs/{run}");
        let below = |leaf| format!("{this}/{leaf}");
        Self {
            events: below("events"),
            cancel: below("cancel"),
            approve: below("approve"),
            receipt: below("receipt"),
            this,
        }
    }
}

/// Without the ids that are there only so that a condition can compare them.
pub fn context_of(run: &Run) -> Option<Value> {
    let Value::Object(mut context) = stored_json(&run.prompt().context_json) else { return None };
    context.retain(|name, value| !(name.ends_with("Id") && value == ""));
    (!context.is_empty()).then_some(context.into())
}

fn result_of(run: &Run) -> Option<RunResult> {
    if let Some(call) = run.only_call() {
        let CallState::Completed { result_json } = &call.state else { return None };
        return Some(RunResult {
            text: answer_text(call, result_json),
            value: Some(stored_json(result_json)),
            citations: Vec::new(),
        });
    }
    let text = Some(run.text()).filter(|text| run.status() == stored::Status::Completed || !text.is_empty())?;
    let citations =
        run.cited_passages().into_iter().filter_map(|passage| serde_json::from_value(passage).ok()).collect();
    Some(RunResult { text, value: run.value.as_deref().map(stored_json), citations })
}

impl From<&Run> for RunResource {
    fn from(run: &Run) -> Self {
        let (status, ending) = (Status::from(run.status()), run.finished.as_ref());
        let (mut pending_approvals, mut pending_reconciliation, mut pending_questions) = (Vec::new(), None, Vec::new());
        for call in run.all_waiting() {
            match Pending::of(run, &call) {
                Some(Pending::Approval(approval)) => pending_approvals.push(approval),
                Some(Pending::Reconciliation(doubt)) => _ = pending_reconciliation.get_or_insert(doubt),
                None => pending_questions.push(PendingQuestion::of(&call)),
            }
        }
        let children = run.children().map(|child| ChildRun {
            run_id: run.key.relative(&child.spawned.run_id).run,
            agent_id: child.spawned.agent_id.clone(),
            tool_call_id: child.spawned.call_id.clone(),
        });
        let verdicts = run.judgements.last().into_iter().flat_map(|judged| judged.met.iter().zip(&judged.reasons));
        let acceptance = run.criteria().into_iter().zip(verdicts).map(|(criterion, (&met, reason))| Verdict {
            criterion: criterion.clone(),
            met,
            reason: reason.clone(),
        });
        Self {
            summary: RunSummary {
                id: run.key.run,
                run_id: run.key.run,
                request_id: run.request_id.clone(),
                mode: run.terms.mode().into(),
                subject: run.terms.subject.clone(),
                status,
                outcome: ending.map(|ending| ending.outcome().into()),
                conversation_id: Some(run.terms.conversation_id.clone())
                    .filter(|id| !id.is_empty() && !run.is_rehearsal()),
                forked_from: run.terms.fork.as_ref().and_then(Origin::of),
                rehearsal: run.is_rehearsal(),
                agent_id: Some(run.terms.agent_id.clone()).filter(|id| !id.is_empty()),
                parent_run_id: run.parent().map(|parent| parent.run),
                batch_id: run.terms.batch_id.parse().ok(),
                schedule_id: Some(run.terms.schedule_id.clone()).filter(|id| !id.is_empty()),
                created_at: timestamp(run.created_at_ms),
                updated_at: timestamp(run.updated_at_ms),
                completed_at: ending.map(|_| timestamp(run.updated_at_ms)),
                excerpt: None,
                usage: run.usage.into(),
                in_flight_estimate_micros: run.in_flight_estimate_micros(),
                links: Links::of(run.key.run),
            },
            input: praxa_json::text::clip(&run.task_text(), 4096),
            context: context_of(run),
            agent_version: Some(run.terms.agent_version).filter(|version| *version > 0),
            notes: serde_json::from_str(&run.prompt().caller_notes_json).unwrap_or_default(),
            children: children.collect(),
            divergences: Divergence::all_of(run),
            acceptance: acceptance.collect(),
            result: ending.and_then(|_| result_of(run)),
            failure: ending.filter(|_| status == Status::Failed).map(|ending| Failure {
                code: ending.code().into(),
                message: ending.message.clone(),
                retryable: ending.retryable,
            }),
            pending_approval: pending_approvals.first().cloned(),
            pending_approvals,
            pending_reconciliation,
            pending_questions,
            pending_calls: run.open_calls().filter_map(PendingCall::of).collect(),
            finish_reason: ending.filter(|_| status == Status::Completed).map(|ending| ending.finish_reason().into()),
            amended_arguments: (run.only_call().filter(|call| !call.proposed.amends.is_empty()))
                .map(|call| stored_json(&call.proposed.arguments_json)),
            previous_run_id: run.terms.previous_run_id.parse().ok(),
            cancel_requested: ending.is_none()
                && run.stopping.as_ref().is_some_and(|stop| !stop.cancelled_by.is_empty()),
            cancelled_by: run.cancelled_by().map(str::to_owned),
            replayed: None,
        }
    }
}
