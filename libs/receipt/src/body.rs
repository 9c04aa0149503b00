//! What a receipt says. It holds facts and hashes, and none of the run's content.

use praxa_contract::{
    ErrorCode, Timestamp,
    approval::Tier,
    fork::{Origin, Replay},
    run::{Mode, Outcome, RunResource, Status, Usage},
    timestamp,
};
use praxa_run::{
    Call, CallState, Chain, Commit,
    events::{self as stored, Judged, ModelEnded, ModelResult, event::Kind},
    family::Child,
    money,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const FORMAT: u32 = 1;

/// Members may be added, with a default. None is ever renamed or removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub format: u32,
    #[serde(flatten)]
    pub link: Link,
    pub tenant_id: String,
    pub run_id: Uuid,
    pub request_id: String,
    pub request_hash: String,
    pub mode: Mode,
    pub subject: String,
    pub api_key_id: String,
    /// Whom the run acted for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budget_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<Origin>,
    /// None of its writes were made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearsal: bool,
    pub policy_version: u32,
    pub price_version: String,
    pub created_at: Timestamp,
    pub completed_at: Timestamp,
    pub status: Status,
    pub outcome: Outcome,
    pub failure_code: Option<ErrorCode>,
    pub cancelled_by: Option<String>,
    pub model_calls: Vec<ModelCall>,
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentVersion>,
    /// A child is paid for by its root, so its usage is in its parent's too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildRun>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acceptance: Vec<Verdict>,
    /// The run before this one in an OpenAI client's loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_run_id: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reported_calls: Vec<ReportedCall>,
    /// Who steered the run, and when.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Attestation>,
    pub usage: Usage,
    /// Some of the usage is our estimate.
    pub estimated: bool,
    pub cap_micros: u64,
    /// The hash of the log's last commit.
    pub log_head: String,
}

/// A receipt's place among its tenant's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// From 1, without gaps.
    pub sequence: u64,
    /// SHA-256 of the payload of the receipt before.
    pub previous_receipt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelCall {
    pub model: String,
    /// `replied`, `failed` or `abandoned`.
    pub result: String,
    /// Cached tokens included.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub estimated: bool,
    pub own_key: bool,
    /// It judged the answer against the acceptance criteria.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judge: bool,
    /// It turned texts into vectors, for a search by meaning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub embedding: bool,
    pub billable_amount_micros: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub tool_call_id: String,
    pub tool: String,
    /// Absent, like the ruling, for a call that failed before policy was asked.
    pub digest: Option<String>,
    pub tier: Option<Tier>,
    pub rule: Option<String>,
    pub policy_version: Option<u32>,
    pub grant_id: Option<String>,
    pub approval: Option<Attestation>,
    /// Those that were not yet enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_approvals: Vec<Attestation>,
    /// Who changed it into another call. It did not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amendment: Option<Attestation>,
    /// The call that a person changed into this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amends: Option<String>,
    /// Who answered or declined its questions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Attestation>,
    pub reconciliations: Vec<Attestation>,
    /// How a fork answered it. It was not sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    /// How many times it was started.
    pub attempts: u32,
    /// For a function: the subject that claimed each attempt, on whose word its result rests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claimed_by: Vec<String>,
    /// `completed`, `failed`, `unknown`, or `handed_over` to an OpenAI client.
    pub result: String,
    pub failure_code: Option<ErrorCode>,
    pub billable_amount_micros: u64,
}

/// What an OpenAI client said came of a call that an earlier run handed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedCall {
    pub run_id: String,
    pub tool_call_id: String,
    pub tool: String,
    pub digest: String,
    /// Always `reported`.
    pub basis: String,
    /// SHA-256 of the result's text.
    pub result_hash: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attestation {
    pub decision: String,
    pub by: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentVersion {
    pub id: String,
    pub version: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildRun {
    pub run_id: String,
    pub tool_call_id: String,
    pub agent_id: String,
    pub outcome: Outcome,
    pub usage: Usage,
    /// The same as in the child's own receipt.
    pub log_head: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// Which answer was judged, from 1.
    pub attempt: usize,
    /// Its position in `task.acceptance`.
    pub criterion: usize,
    pub met: bool,
    /// Always `model-judged`.
    pub basis: String,
    pub model: String,
}

fn attest(decision: &str, by: &str, at_ms: i64) -> Attestation {
    Attestation { decision: decision.to_owned(), by: by.to_owned(), at: timestamp(at_ms) }
}

fn present(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl Receipt {
    /// `None` unless the run has ended. The link is left for billing to fill in.
    pub fn of<'a>(chain: &Chain, commits: impl IntoIterator<Item = &'a Commit>) -> Option<Self> {
        let run = chain.run.as_ref()?;
        let (ending, resource, terms) = (run.finished.as_ref()?, RunResource::from(run), &run.terms);
        let has_own_key =
            |ended: &ModelEnded| terms.models.iter().any(|model| model.id == ended.model && model.own_key);
        let model_calls = commits.into_iter().flat_map(Commit::events).filter_map(|(_, event)| match event {
            Kind::ModelEnded(ended) => Some(ModelCall::of(ended, has_own_key(ended))),
            Kind::Embedded(used) => Some(ModelCall::of_embedding(used, &terms.embedder.as_ref()?.name)),
            _ => None,
        });
        let model_calls = Vec::from_iter(model_calls);
        Some(Self {
            format: FORMAT,
            link: Link::default(),
            tenant_id: run.key.tenant.clone(),
            run_id: run.key.run,
            request_id: run.request_id.clone(),
            request_hash: terms.request_hash.clone(),
            mode: resource.summary.mode,
            subject: terms.subject.clone(),
            api_key_id: terms.api_key_id.clone(),
            user_id: present(&terms.user_id),
            budget_ids: terms.budget_ids.clone(),
            batch_id: present(&terms.batch_id),
            schedule_id: present(&terms.schedule_id),
            forked_from: resource.summary.forked_from,
            rehearsal: resource.summary.rehearsal,
            policy_version: terms.policy_version,
            price_version: terms.pricing.as_ref().map(|pricing| pricing.version.clone()).unwrap_or_default(),
            created_at: resource.summary.created_at,
            completed_at: resource.summary.updated_at,
            status: resource.summary.status,
            outcome: ending.outcome().into(),
            failure_code: resource.failure.map(|failure| failure.code),
            cancelled_by: present(&ending.cancelled_by),
            estimated: run.estimated,
            agent: present(&terms.agent_id).map(|id| AgentVersion { id, version: terms.agent_version }),
            parent_run_id: resource.summary.parent_run_id,
            children: run.children().filter_map(ChildRun::of).collect(),
            acceptance: (1..)
                .zip(&run.judgements)
                .flat_map(|(attempt, judged)| Verdict::each_of(attempt, judged))
                .collect(),
            previous_run_id: resource.previous_run_id,
            reported_calls: terms.reported_calls.iter().cloned().map(ReportedCall::of).collect(),
            messages: run
                .own_messages()
                .iter()
                .map(|message| attest("steered", &message.said.by, message.at_ms))
                .collect(),
            model_calls,
            tool_calls: run.own_calls().map(ToolCall::of).collect(),
            usage: resource.summary.usage,
            cap_micros: run.budget().cap_micros,
            log_head: hex::encode(&chain.head_hash),
        })
    }
}

impl ModelCall {
    fn of_embedding(used: &stored::Embedded, model: &str) -> Self {
        let ended = ModelEnded {
            model: model.to_owned(),
            result: ModelResult::Replied.into(),
            tokens: Some(stored::Tokens { input: used.tokens, ..Default::default() }),
            estimated: used.estimated,
            billed_micros: used.billed_micros,
            ..ModelEnded::default()
        };
        Self { embedding: true, ..Self::of(&ended, false) }
    }

    fn of(ended: &ModelEnded, own_key: bool) -> Self {
        let tokens = ended.tokens.unwrap_or_default();
        let result = match ended.result() {
            ModelResult::Replied => "replied",
            ModelResult::Failed => "failed",
            ModelResult::Abandoned | ModelResult::Unspecified => "abandoned",
        };
        Self {
            model: ended.model.clone(),
            result: result.to_owned(),
            input_tokens: money::all_input(tokens),
            cache_read_tokens: tokens.cache_read,
            cache_write_tokens: tokens.cache_write,
            output_tokens: tokens.output,
            estimated: ended.estimated,
            judge: ended.judges,
            embedding: false,
            own_key,
            billable_amount_micros: ended.billed_micros,
        }
    }
}

impl ReportedCall {
    fn of(stored::ReportedCall { run_id, call_id, tool, digest, result_hash }: stored::ReportedCall) -> Self {
        Self { run_id, tool_call_id: call_id, tool, digest, basis: "reported".to_owned(), result_hash }
    }
}

impl ChildRun {
    fn of(child: &Child) -> Option<Self> {
        let ended = child.ended.as_ref()?;
        Some(Self {
            run_id: child.spawned.run_id.clone(),
            tool_call_id: ended.call_id.clone(),
            agent_id: child.spawned.agent_id.clone(),
            outcome: ended.outcome().into(),
            usage: ended.usage.unwrap_or_default().into(),
            log_head: hex::encode(&ended.log_head),
        })
    }
}

impl Verdict {
    fn each_of(attempt: usize, judged: &Judged) -> impl Iterator<Item = Self> {
        judged.met.iter().enumerate().map(move |(criterion, &met)| Self {
            attempt,
            criterion,
            met,
            basis: "model-judged".to_owned(),
            model: judged.model.clone(),
        })
    }
}

impl ToolCall {
    fn of(call: &Call) -> Self {
        let decided = |(said, at_ms): &(stored::ApprovalDecided, i64)| {
            attest(if said.approved { "approved" } else { "rejected" }, &said.approver, *at_ms)
        };
        let answers = call.asked.iter().flat_map(|asked| &asked.answer).filter(|(said, _)| !said.by.is_empty());
        let (result, failure_code) = match &call.state {
            CallState::Completed { .. } => ("completed", None),
            CallState::Failed(failure) => ("failed", Some(failure.code().into())),
            CallState::HandedOver => ("handed_over", None),
            _ => ("unknown", None),
        };
        let verdict = call.verdict.as_ref();
        Self {
            tool_call_id: call.id().to_owned(),
            tool: call.proposed.tool.clone(),
            digest: present(&call.digest),
            tier: verdict.map(|verdict| verdict.tier().into()),
            rule: verdict.map(|verdict| verdict.rule.clone()),
            policy_version: verdict.map(|verdict| verdict.policy_version),
            grant_id: verdict.and_then(|verdict| present(&verdict.grant_id)),
            approval: call.decision.as_ref().map(decided),
            earlier_approvals: call.earlier_approvals.iter().map(decided).collect(),
            amendment: call.amendment.as_ref().map(|(amended, at_ms)| attest("amended", &amended.by, *at_ms)),
            amends: present(&call.proposed.amends),
            answers: answers
                .map(|(said, at_ms)| attest(if said.is_declined { "declined" } else { "answered" }, &said.by, *at_ms))
                .collect(),
            reconciliations: (call.reconciliations.iter())
                .map(|praxa_run::Reconciliation { said: found, at_ms: at, .. }| {
                    attest(if found.happened { "happened" } else { "not_happened" }, &found.reconciler, *at)
                })
                .collect(),
            replay: Replay::of(call),
            attempts: call.attempts,
            claimed_by: call.claims.iter().map(|claim| claim.subject.clone()).collect(),
            result: result.to_owned(),
            failure_code,
            billable_amount_micros: call.billed_micros,
        }
    }
}
