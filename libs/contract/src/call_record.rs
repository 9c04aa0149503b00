//! What has become of a tool call, and who had a hand in that.

use std::fmt;

use praxa_run::{
    Call, CallState, Reconciliation, Run,
    events::{ApprovalDecided, FailureCode},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Timestamp,
    approval::Ruling,
    call::{answer_text, excerpt},
    fork::Replay,
    run::{Outcome, Status, Usage, context_of},
    timestamp, wire_name,
};

/// Who cancelled a run that was open in a backup.
pub const RESTORE: &str = "restore";

const MAX_REASON_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallRecord {
    /// A descendant's follows that of the call that made its run, and a dot.
    pub tool_call_id: String,
    pub tool: String,
    pub summary: String,
    pub status: CallStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Attestation>,
    /// Those that were not yet enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_approvals: Vec<Attestation>,
    /// Who changed it into another call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amendment: Option<Attestation>,
    /// That other call.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    pub replacement: Option<Box<CallRecord>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<QuestionRecord>,
    /// One for each attempt that a person has answered for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reconciliations: Vec<Attestation>,
    /// The subject whose code had the latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<String>,
    /// Why it did not complete, up to 2 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How a fork answered it, in place of making it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    /// In a rehearsal: what policy says of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Ruling>,
    /// How often it was sent.
    pub attempts: u32,
    pub billable_amount_micros: u64,
    /// Who cancelled its run, if that is what ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// The run that it handed work to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<ChildRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    Ready,
    WaitingApproval,
    WaitingCaller,
    WaitingInput,
    Running,
    ReconcileRequired,
    /// Its run ended before anyone said whether it happened.
    OutcomeUnknown,
    /// An OpenAI client has it.
    HandedOver,
    Completed,
    /// By a person.
    Rejected,
    /// A person changed it into another call.
    Amended,
    /// A message came before it was made.
    Withdrawn,
    /// By policy.
    Denied,
    Cancelled,
    Expired,
    Failed,
}

/// What a person said.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attestation {
    /// `approved`, `rejected`, `amended`, `answered`, `declined`, `happened` or `not_happened`.
    pub decision: String,
    /// The sending that a reconciliation was about, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    pub by: String,
    /// Their reason, or their answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuestionRecord {
    /// As `toolCallId` had it while it waited, in the run whose call it is.
    pub id: String,
    pub question: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Attestation>,
}

/// What an approver may read of the run that asks them.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AskingRun {
    pub run_id: Uuid,
    pub subject: String,
    /// The caller's last message, up to 64 KiB.
    pub input: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<serde_json::Value>,
    /// What the model said and did, and what people said to steer it, in order.
    pub steps: Vec<StepRecord>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepRecord {
    /// The person who said it. Absent for the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Up to 8 KiB, like each result.
    pub text: String,
    pub calls: Vec<StepCall>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepCall {
    pub summary: String,
    pub status: CallStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

impl From<&Run> for AskingRun {
    fn from(run: &Run) -> Self {
        let brief = |text: &str| excerpt(text, 8 << 10);
        let call = |call: &Call| StepCall {
            summary: call.proposed.summary.clone(),
            status: status_of(run, call),
            result: call
                .answer()
                .map(|(text, is_error)| if is_error { brief(text) } else { brief(&answer_text(call, text)) }),
        };
        let mut steps = Vec::new();
        for done in 0..=run.steps.len() {
            let said = run.messages.iter().filter(|message| message.after_steps == done).map(|message| &message.said);
            steps.extend(said.map(|said| StepRecord {
                by: Some(if said.by.is_empty() { "someone in the original run" } else { &said.by }.to_owned()),
                text: brief(&said.text),
                calls: Vec::new(),
            }));
            steps.extend(run.steps.get(done).map(|step| StepRecord {
                by: None,
                text: brief(&step.text()),
                calls: step.calls.iter().map(call).collect(),
            }));
        }
        let (subject, input) = (run.terms.subject.clone(), excerpt(&run.task_text(), 64 << 10));
        Self { run_id: run.key.run, subject, input, context: context_of(run), steps }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildRecord {
    pub id: Uuid,
    pub agent_id: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight_estimate_micros: Option<u64>,
}

fn status_of(run: &Run, call: &Call) -> CallStatus {
    match &call.state {
        CallState::Asking { .. } => CallStatus::WaitingInput,
        CallState::InFlight if call.open_question().is_some() => CallStatus::WaitingInput,
        CallState::Failed(_) if call.amendment.is_some() => CallStatus::Amended,
        CallState::Proposed | CallState::Ruled | CallState::Ready => CallStatus::Ready,
        CallState::AwaitingApproval { .. } => CallStatus::WaitingApproval,
        CallState::Offered { .. } => CallStatus::WaitingCaller,
        CallState::InFlight | CallState::Delegated | CallState::Tasked { .. } | CallState::Claimed { .. } => {
            CallStatus::Running
        }
        CallState::HandedOver => CallStatus::HandedOver,
        CallState::InDoubt { .. } if run.finished.is_some() => CallStatus::OutcomeUnknown,
        CallState::InDoubt { .. } => CallStatus::ReconcileRequired,
        CallState::Completed { .. } => CallStatus::Completed,
        CallState::Failed(_) if call.decision.as_ref().is_some_and(|(said, _)| !said.approved) => CallStatus::Rejected,
        CallState::Failed(failed) => match failed.code() {
            FailureCode::Withdrawn => CallStatus::Withdrawn,
            FailureCode::NotAuthorized
                if call.asked.last().is_some_and(|asked| asked.answer.iter().any(|(said, _)| said.is_declined)) =>
            {
                CallStatus::Rejected
            }
            FailureCode::NotAuthorized if call.child.is_none() => CallStatus::Denied,
            FailureCode::Cancelled => CallStatus::Cancelled,
            FailureCode::ApprovalTimeout => CallStatus::Expired,
            _ => CallStatus::Failed,
        },
    }
}

impl CallRecord {
    /// Without its child, which has a log of its own.
    pub fn of(run: &Run, call: &Call) -> Self {
        let said = |decision: &str, by: &str, reason: &str, at_ms: &i64| Attestation {
            reason: (!reason.is_empty()).then(|| reason.to_owned()),
            decision: decision.to_owned(),
            attempt: None,
            by: by.to_owned(),
            at: timestamp(*at_ms),
        };
        let decided = |(it, at_ms): &(ApprovalDecided, i64)| {
            said(if it.approved { "approved" } else { "rejected" }, &it.approver, &it.reason, at_ms)
        };
        let questions =
            call.asked.iter().map(|asked| QuestionRecord {
                id: asked.asked.question_id.clone(),
                question: asked.text().to_owned(),
                answer: asked.answer.as_ref().filter(|(it, _)| !it.by.is_empty()).map(|(it, at_ms)| {
                    said(if it.is_declined { "declined" } else { "answered" }, &it.by, &it.text, at_ms)
                }),
            });
        let findings = call.reconciliations.iter().map(|Reconciliation { said: it, attempt, at_ms }| Attestation {
            attempt: Some(*attempt),
            ..said(if it.happened { "happened" } else { "not_happened" }, &it.reconciler, "", at_ms)
        });
        let status = status_of(run, call);
        let is_unknown = status == CallStatus::OutcomeUnknown;
        let reason = call.answer().filter(|(text, is_error)| *is_error && !text.is_empty());
        Self {
            tool_call_id: call.id().to_owned(),
            tool: call.proposed.tool.clone(),
            summary: call.proposed.summary.clone(),
            status,
            approval: call.decision.as_ref().map(decided),
            earlier_approvals: call.earlier_approvals.iter().map(decided).collect(),
            amendment: call.amendment.as_ref().map(|(it, at_ms)| said("amended", &it.by, &it.reason, at_ms)),
            replacement: run.replacement(call).map(|later| Self::of(run, later).into()),
            questions: questions.collect(),
            reconciliations: findings.collect(),
            claimed_by: call.claims.last().map(|claim| claim.subject.clone()),
            reason: reason.map(|(text, _)| excerpt(text, MAX_REASON_BYTES)),
            replay: Replay::of(call),
            policy: call.verdict.as_ref().filter(|_| run.is_rehearsal()).map(Ruling::from),
            attempts: call.attempts,
            billable_amount_micros: call.billed_micros,
            cancelled_by: run
                .cancelled_by()
                .filter(|_| is_unknown || status == CallStatus::Cancelled)
                .map(str::to_owned),
            ended_at: call.ended_at_ms.or(is_unknown.then_some(run.updated_at_ms)).map(timestamp),
            child: None,
        }
    }
}

/// Who decided what, and how the call stands.
impl fmt::Display for CallRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answers = self.questions.iter().flat_map(|question| &question.answer);
        let decisions = self.earlier_approvals.iter().chain(&self.approval).chain(&self.amendment);
        for Attestation { decision, attempt, by, reason, at } in decisions.chain(answers).chain(&self.reconciliations) {
            let did = match (decision.as_str(), attempt) {
                ("happened", Some(attempt)) => format!("said that attempt {attempt} happened"),
                (_, Some(attempt)) => format!("said that attempt {attempt} did not happen"),
                _ => format!("{decision} it"),
            };
            let reason = reason
                .as_ref()
                .map(|reason| format!(": {:?}", praxa_json::text::clip(reason, 200)))
                .unwrap_or_default();
            write!(formatter, "{by} {did} at {}{reason}. ", at.format("%Y-%m-%d %H:%M:%SZ"))?;
        }
        if let Some(later) = &self.replacement {
            return write!(formatter, "It did not run, and became {}. Of that call: {later}", later.tool_call_id);
        }
        if let Some(by) = &self.cancelled_by {
            write!(formatter, "{by} cancelled its run. ")?;
        }
        let status = match self.status {
            CallStatus::Ready => "about to be sent".to_owned(),
            status => wire_name(status).replace('_', " "),
        };
        if let Some(Ruling { tier, rule, .. }) = &self.policy {
            write!(formatter, "Policy says {} ({rule}). ", wire_name(tier).replace('_', " "))?;
        }
        match self.attempts {
            0 if self.replay == Some(Replay::Recorded) => {
                write!(formatter, "It was not sent, and got its recorded result.")
            }
            0 if self.replay.is_some() => write!(formatter, "It was not sent, and has no recorded result."),
            0 if self.cancelled_by.as_deref() == Some(RESTORE) => {
                write!(
                    formatter,
                    "It had not run when the backup was made. It may have run since, so check before you repeat it."
                )
            }
            0 => write!(formatter, "Its status is {status}, and it has not run."),
            1 => write!(formatter, "Its status is {status}."),
            times => write!(formatter, "Its status is {status}, and it has been sent {times} times."),
        }
    }
}

impl From<&Run> for ChildRecord {
    fn from(run: &Run) -> Self {
        Self {
            id: run.key.run,
            agent_id: run.terms.agent_id.clone(),
            status: run.status().into(),
            outcome: run.finished.as_ref().map(|ending| ending.outcome().into()),
            usage: run.usage.into(),
            in_flight_estimate_micros: run.in_flight_estimate_micros(),
        }
    }
}
