//! Asking whether a definition would be taken, without storing it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// Each can name only its own kind and those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DraftKind {
    Pack,
    Budget,
    Schema,
    ToolServer,
    Agent,
    Webhook,
    Schedule,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    pub kind: DraftKind,
    pub id: crate::Identifier,
    /// As its own route takes it. The agents and the budget that an agent names are not looked up.
    pub body: Map<String, Value>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DraftCheck {
    /// For a tool server that exists: whether its headers or its client's secret would change.
    pub changes_secrets: bool,
}
