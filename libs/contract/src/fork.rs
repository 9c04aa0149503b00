//! A new run that starts from a step of an old one.

use praxa_run::{Call, Run, events as stored};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{AgentName, Identifier, catalog::AgentDefinition, request::Name};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForkRequest {
    /// The model call to make anew, as `/steps` numbers it.
    #[schema(minimum = 1, maximum = 1000000000)]
    pub step: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<ForkTools>,
    /// By default the original's cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000000000000u64)]
    pub max_cost_micros: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Identifier>,
}

/// What is not named stays as the original had it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Changes {
    /// In place of the task's own, which follow its agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// A model or a lane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<AgentName>,
    /// A draft, in place of the original's agent. It takes the scope `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentDefinition>,
    /// In place of the text of the caller's last message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForkTools {
    /// No tool runs.
    #[default]
    Recorded,
    /// A trusted read with no recorded result runs.
    Reads,
    /// Tools run, but no write of the original's is sent again.
    Live,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub run_id: Uuid,
    pub step: u32,
    pub tools: ForkTools,
}

/// How a fork answered a call that it did not make.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Replay {
    Recorded,
    Unavailable,
}

/// A rehearsal's call for which there was no recorded result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Divergence {
    pub tool_call_id: String,
    pub tool: String,
    pub summary: String,
}

impl From<ForkTools> for stored::ForkTools {
    fn from(tools: ForkTools) -> Self {
        match tools {
            ForkTools::Recorded => Self::Unspecified,
            ForkTools::Reads => Self::Reads,
            ForkTools::Live => Self::Live,
        }
    }
}

impl Origin {
    pub fn of(fork: &stored::Fork) -> Option<Self> {
        let tools = match fork.tools() {
            stored::ForkTools::Unspecified => ForkTools::Recorded,
            stored::ForkTools::Reads => ForkTools::Reads,
            stored::ForkTools::Live => ForkTools::Live,
        };
        Some(Self { run_id: fork.origin_id.parse().ok()?, step: fork.step, tools })
    }
}

impl Replay {
    pub fn of(call: &Call) -> Option<Self> {
        call.replay.as_ref().map(|replay| if replay.diverges { Self::Unavailable } else { Self::Recorded })
    }
}

impl Divergence {
    pub fn all_of(run: &Run) -> Vec<Self> {
        let diverging = run.own_calls().filter(|call| Replay::of(call) == Some(Replay::Unavailable));
        let shown = diverging.map(|Call { proposed, .. }| Self {
            tool_call_id: proposed.call_id.clone(),
            tool: proposed.tool.clone(),
            summary: proposed.summary.clone(),
        });
        shown.collect()
    }
}
