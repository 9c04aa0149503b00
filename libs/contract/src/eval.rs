//! Trying a change on many runs, each as a rehearsal.

use praxa_run::Run;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    AgentName, Identifier,
    approval::Tier,
    batch::{Batch, BatchItem},
    fork::{Changes, Divergence, ForkTools},
    memory::MemoryScope,
    run::{Outcome, Status},
};

/// Give `runs` or `fileId`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EvalRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<RunSelection>,
    /// An uploaded file of cases, as JSON Lines or CSV.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_id: Option<Identifier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 32)]
    pub checks: Vec<Check>,
    /// How often each case is tried. Once by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 10)]
    pub repeats: Option<u32>,
    /// `recorded`, the default, or `reads`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<ForkTools>,
    /// Names of arguments that are free text. Calls that differ only in these are taken for the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 64)]
    pub ignore_arguments: Vec<String>,
    /// The most that all of its runs may cost together.
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: u64,
    /// The most tries at once. 8 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 10000)]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Identifier>,
}

/// The latest tasks and turns that match and have ended, without forks. Children are taken only with `agentId`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunSelection {
    /// 100 by default.
    #[schema(minimum = 1, maximum = 10000)]
    pub limit: Option<u32>,
    pub agent_id: Option<AgentName>,
    pub status: Option<Status>,
    pub outcome: Option<Outcome>,
    pub q: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub conversation_id: Option<crate::Subject>,
    pub batch_id: Option<Uuid>,
    pub schedule_id: Option<Identifier>,
}

/// Give one of `cel`, `schema` and `acceptance`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 128)]
    pub name: Option<String>,
    /// A condition over `answer`, `value`, `calls`, `outcome` and `costMicros`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cel: Option<String>,
    /// A JSON Schema that the answer must fit, or a registered one's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// A criterion in words, which a model judges.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 4096)]
    pub acceptance: Option<String>,
}

/// One line of a file of cases. Only `input` is needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    pub input: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Map<String, Value>>,
    /// The rest of the task's request, as a batch has it.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub request: Map<String, Value>,
    /// The conversation before the input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<EarlierMessage>,
    /// What the model is given as recalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memories: Vec<RecalledNote>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CaseCall>,
    /// With one, the case's writes must be those among `calls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Performance>,
    /// Beside the evaluation's. They must pass, whatever the baseline says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 32)]
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum EarlierMessage {
    User(String),
    Assistant(String),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecalledNote {
    pub scope: MemoryScope,
    pub text: String,
}

/// A call and its recorded answer. With neither `result` nor `error` it is expected, and has no answer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CaseCall {
    /// `SERVER.TOOL`.
    pub tool: String,
    pub arguments: Value,
    #[serde(default, deserialize_with = "crate::call::present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the model was told after the answer, such as an approver's note.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remarks: String,
    /// A case with a baseline must say so of each call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<bool>,
    /// By policy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

/// What came of a run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Performance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    pub outcome: Outcome,
    #[serde(default)]
    pub answer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(default)]
    pub cost_micros: u64,
    /// Without the time that it was queued or parked.
    #[serde(default)]
    pub duration_ms: u64,
}

/// In the order of a report.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    /// Its writes differ, it no longer completes, or a check fails that the baseline does not fail.
    Regressed,
    /// Some of its tries regressed, and others did not.
    Flaky,
    /// It could not be tried to its end, through no fault of the change.
    Inconclusive,
    Improved,
    Unchanged,
    Pending,
}

/// Cases, by their finding.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    pub regressed: u32,
    pub flaky: u32,
    pub inconclusive: u32,
    pub improved: u32,
    pub unchanged: u32,
    pub pending: u32,
}

/// A batch, whose items are the tries.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Eval {
    #[serde(flatten)]
    pub batch: Batch,
    pub repeats: u32,
    pub cases: Findings,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CaseReport {
    /// The original's id, or the case's own.
    pub id: String,
    pub finding: Finding,
    /// How it begins.
    pub input: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Performance>,
    pub tries: Vec<Try>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Try {
    pub finding: Finding,
    /// One sentence for each thing that led to the finding.
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Performance>,
    /// Those that differ from the baseline's.
    pub writes: Vec<WriteChange>,
    pub checks: Vec<CheckResult>,
    pub divergences: Vec<Divergence>,
}

/// With no `before` the write is new, and with no `after` it is no longer made.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WriteChange {
    pub tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// The names of the arguments that differ.
    pub arguments: Vec<String>,
    /// What policy says of it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Tier>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    /// `code`, or `model-judged`.
    pub basis: String,
    pub passed: bool,
    /// Whether the baseline passes it. A model does not judge the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl From<BatchItem> for Case {
    fn from(BatchItem { id, input, context }: BatchItem) -> Self {
        Self { id, input, context, ..Self::default() }
    }
}

impl From<&Run> for Performance {
    fn from(run: &Run) -> Self {
        Self {
            run_id: Some(run.key.run),
            outcome: run.finished.as_ref().map(|ending| ending.outcome()).unwrap_or_default().into(),
            answer: run.text(),
            value: run.value.as_deref().map(crate::stored_json),
            cost_micros: run.usage.billed_micros,
            duration_ms: run.active_ms,
        }
    }
}
