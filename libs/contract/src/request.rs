//! The two bodies that start a run.

use std::collections::BTreeMap;

use praxa_run::events as stored;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{ApiVersion, Identifier, Subject, approval::Tier, call::Function};

/// Documents `POST /v1/execute`. The gateway tells the two apart by `mode`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "one is made for each request, and taken apart at once")]
pub enum ExecuteRequest {
    Turn(TurnRequest),
    Task(TaskRequest),
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TurnRequest {
    pub mode: Option<TurnMode>,
    pub api_version: ApiVersion,
    pub request_id: Identifier,
    pub session_id: Option<Identifier>,
    pub conversation_id: Option<Identifier>,
    pub organization_id: Option<Identifier>,
    pub client: ClientInfo,
    #[schema(min_items = 1, max_items = 512)]
    pub messages: Vec<Message>,
    /// A model or a lane.
    pub model_preference: Option<Name>,
    pub tools: Option<ToolsFilter>,
    /// Receipts from `POST /v1/approvals/{id}/receipt`. A turn that has any resumes their run.
    #[serde(default)]
    #[schema(max_items = 64)]
    pub approvals: Vec<InlineApproval>,
    pub memory: Option<MemoryPolicy>,
    pub output: Option<OutputPolicy>,
    /// A turn always streams, so this can only be true.
    pub stream: Option<bool>,
    #[schema(minimum = 1000, maximum = 120000)]
    pub timeout_ms: Option<u64>,
    pub idempotency_key: Option<Identifier>,
    pub trace: Option<Metadata>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskRequest {
    pub mode: TaskMode,
    pub request_id: Option<Identifier>,
    pub idempotency_key: Option<Identifier>,
    pub task: Task,
    pub context: Option<TaskContext>,
    pub tools: Option<ToolsFilter>,
    pub policy: Option<RunPolicy>,
    pub delivery: Option<Delivery>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TurnMode {
    Turn,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskMode {
    Task,
}

/// The name of a model, lane or tool. In a list of tools, `*` stands for any text.
#[derive(Clone, Debug, Deserialize, serde::Serialize, ToSchema)]
#[schema(min_length = 1, max_length = 128)]
pub struct Name(pub String);

#[derive(Debug, Deserialize, ToSchema)]
#[schema(max_properties = 32)]
pub struct Metadata {
    /// Strings of up to 512 characters, numbers, booleans and nulls, under names of up to 64.
    #[serde(flatten)]
    pub members: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientInfo {
    pub kind: ClientKind,
    #[schema(min_length = 1, max_length = 128)]
    pub name: String,
    #[schema(min_length = 1, max_length = 64)]
    pub version: String,
    #[serde(default)]
    #[schema(max_items = 64)]
    pub capabilities: Vec<Capability>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[schema(min_length = 1, max_length = 96)]
pub struct Capability(pub String);

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientKind {
    Expo,
    Web,
    Nextjs,
    Macos,
    Ide,
    Cli,
    Backend,
    External,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub id: Identifier,
    pub role: Role,
    #[schema(min_items = 1, max_items = 64)]
    pub parts: Vec<MessagePart>,
}

#[derive(Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Assistant,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum MessagePart {
    Text {
        #[schema(min_length = 1, max_length = 200000)]
        text: String,
    },
    #[serde(rename_all = "camelCase")]
    FileReference {
        file_id: Identifier,
        #[schema(min_length = 1, max_length = 128)]
        media_type: String,
        #[schema(min_length = 1, max_length = 255)]
        name: Option<String>,
    },
}

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolsFilter {
    /// Absent allows every tool; empty allows none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 256)]
    pub allow: Option<Vec<Name>>,
    #[serde(default)]
    #[schema(max_items = 256)]
    pub deny: Vec<Name>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InlineApproval {
    pub approval_id: Identifier,
    #[schema(min_length = 16, max_length = 4096)]
    pub receipt: String,
}

impl std::fmt::Debug for InlineApproval {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("InlineApproval").field("approval_id", &self.approval_id).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, serde::Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryPolicy {
    #[serde(default)]
    pub read: Permission,
    #[serde(default)]
    pub write: Permission,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    #[default]
    Inherit,
    Allow,
    Deny,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutputPolicy {
    #[serde(default)]
    pub mode: OutputMode,
    pub schema_id: Option<Identifier>,
}

#[derive(Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutputMode {
    #[default]
    Text,
    Structured,
    Ui,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// What to do. Anything but a string goes to the model as JSON, and so does a whole task that has no `input`.
    pub input: Option<Value>,
    pub instructions: Option<String>,
    pub agent_id: Option<crate::AgentName>,
    #[serde(default)]
    #[schema(max_items = 32)]
    pub acceptance: Vec<Criterion>,
    /// Tools that your own code runs. In a task with no `input`, this is data like any other member.
    #[schema(max_items = 512)]
    pub functions: Option<Vec<Function>>,
    /// Whether the model and the tool servers may put questions to a person. The default is the agent's word, or else
    /// false. Any value but a boolean is not read.
    pub questions: Option<Value>,
    /// The collections that the model can search, beside its agent's. In a task with no `input`, this is data.
    #[schema(max_items = 16)]
    pub collections: Option<Vec<Identifier>>,
    pub output: Option<OutputPolicy>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[schema(min_length = 1, max_length = 4096)]
pub struct Criterion(pub String);

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskContext {
    pub conversation_id: Option<Subject>,
    pub user_id: Option<Subject>,
    pub organization_id: Option<Subject>,
    #[serde(default)]
    #[schema(max_items = 64)]
    pub file_ids: Vec<Identifier>,
    pub memory: Option<MemoryPolicy>,
    /// Policy conditions can read any further members.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// It only tightens what the key and the tenant allow. An unknown member is refused: it may be a misspelt limit.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunPolicy {
    /// In millionths of a dollar.
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: Option<u64>,
    /// It binds beside any that the key or the agent has.
    pub budget_id: Option<Identifier>,
    /// The most model replies.
    #[schema(minimum = 1, maximum = 1000000)]
    pub max_steps: Option<u32>,
    /// Time queued or parked does not count.
    #[schema(minimum = 1, maximum = 1000000000000u64)]
    pub max_duration_ms: Option<u64>,
    /// A model or a lane.
    pub model: Option<Name>,
    /// An action above this tier is denied.
    pub risk_ceiling: Option<Tier>,
    pub approval_mode: Option<ApprovalMode>,
    /// One more allow-list.
    #[schema(max_items = 256)]
    pub tools: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Debug, Deserialize, serde::Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalMode {
    Policy,
    Always,
    Never,
}

impl From<ApprovalMode> for stored::ApprovalMode {
    fn from(mode: ApprovalMode) -> Self {
        match mode {
            ApprovalMode::Policy => Self::Unspecified,
            ApprovalMode::Always => Self::Always,
            ApprovalMode::Never => Self::Never,
        }
    }
}

impl From<ToolsFilter> for stored::ToolFilter {
    fn from(ToolsFilter { allow, deny }: ToolsFilter) -> Self {
        let names = |patterns: Vec<Name>| patterns.into_iter().map(|pattern| pattern.0).collect();
        Self {
            allow: allow.into_iter().map(|list| stored::NameList { names: names(list) }).collect(),
            deny: names(deny),
        }
    }
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// Only these endpoints get the run's events.
    #[schema(max_items = 64)]
    pub webhook_ids: Option<Vec<Identifier>>,
}
