//! What a tenant registers for its runs to use: files, schemas, agents and tool servers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    AgentName, Identifier, Timestamp,
    approval::Tier,
    call::Function,
    connection::{OauthSettings, ServerAuth},
    request::{ApprovalMode, MemoryPolicy, Name, ToolsFilter},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub id: String,
    pub name: String,
    pub media_type: String,
    pub bytes: u64,
    /// Why no run can use it, if that is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<String>,
    /// What of it a model may not get, such as a PDF's scanned pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<u32>,
    /// Of its text, by estimate. Absent if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_tokens: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegisteredSchema {
    pub id: String,
    pub version: u32,
    pub schema: Value,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentDefinition {
    /// What other agents are told of it.
    #[serde(default)]
    #[schema(max_length = 1024)]
    pub description: String,
    #[serde(default)]
    #[schema(max_length = 200000)]
    pub instructions: String,
    /// A model or a lane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
    #[serde(default)]
    pub tools: ToolsFilter,
    #[serde(default)]
    pub memory: MemoryPolicy,
    #[serde(default)]
    pub policy: AgentCeilings,
    /// Whether its model and its tool servers may put questions to a person.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub questions: bool,
    /// The agents that it can hand work to.
    #[serde(default)]
    #[schema(max_items = 32)]
    pub agents: Vec<AgentName>,
    /// The collections that it can search.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 16)]
    pub collections: Vec<Identifier>,
    /// Any key with the scope `calls:execute` can claim their calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 512)]
    pub functions: Vec<Function>,
}

/// As in a task's `policy`. Of the two, the tighter holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentCeilings {
    /// It binds every run of the agent, and every run that could hand work to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_id: Option<Identifier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000000)]
    pub max_steps: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000000000000u64)]
    pub max_duration_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk_ceiling: Option<Tier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_mode: Option<ApprovalMode>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub id: String,
    pub version: u32,
    pub definition: AgentDefinition,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolServerRequest {
    /// A Streamable HTTP server, over HTTPS unless its address is in the operator's `egress.allow`.
    #[schema(max_length = 2048)]
    pub url: String,
    /// Up to 16. They are stored encrypted, and never returned.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Believe its `readOnlyHint` and `idempotentHint`.
    #[serde(default)]
    pub trust_annotations: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<ServerAuth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OauthSettings>,
    /// The longest silence of a call. 60 by default. One that reports progress may take ten times as long.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 600)]
    pub timeout_seconds: Option<u32>,
    /// A longer result is cut to this. 65536 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1024, maximum = 1048576)]
    pub max_result_bytes: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolServer {
    /// Its tools are named `NAME.TOOL`.
    pub name: String,
    pub url: String,
    pub header_names: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_client_secret: bool,
    pub trust_annotations: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<ServerAuth>,
    /// Without its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OauthSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_result_bytes: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ToolList {
    pub data: Vec<Tool>,
    /// Servers and tools that are left out, and why.
    pub warnings: Vec<String>,
    /// The operator's and the tenant's own.
    #[serde(default)]
    pub servers: Vec<ServerHealth>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerHealth {
    pub name: String,
    /// Why its tools cannot be listed now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// They cannot be listed because the caller, or the tenant, has not connected it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_connection: bool,
    /// Each tool that cannot be used, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    /// `SERVER.TOOL`. The server of the built-in tools is `praxa`.
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    pub read_only: bool,
    pub idempotent: bool,
    pub labels: Vec<String>,
    /// What a call gets when no rule of the pack matches.
    pub default_tier: Tier,
}

/// A tool as one run's model would be offered it.
#[derive(Debug, Serialize, Deserialize)]
pub struct OfferedTool {
    /// What a model calls it.
    pub alias: String,
    pub tool: Tool,
    /// Its server's own hints, trusted or not.
    pub annotations: BTreeMap<String, bool>,
}
