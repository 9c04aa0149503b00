//! Memories.

use praxa_run::events as stored;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Subject, Timestamp};

pub const MAX_MEMORY_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemoryScope {
    Conversation,
    User,
    Organization,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MemoryRequest {
    pub scope: MemoryScope,
    /// The id of the conversation, user or organization.
    pub scope_id: Subject,
    #[schema(min_length = 1, max_length = 2000)]
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub id: String,
    pub scope: MemoryScope,
    pub scope_id: String,
    pub text: String,
    /// The run that saved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MemoryFilter {
    #[param(inline)]
    pub scope: Option<MemoryScope>,
    /// The id of the conversation, user or organization.
    #[serde(alias = "scopeId")]
    pub scope_id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Erased {
    pub erased: u64,
}

/// How many of each this request erased.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ErasedUser {
    pub runs: u64,
    pub memories: u64,
    pub connections: u64,
    pub files: u64,
}

impl From<stored::MemoryScope> for MemoryScope {
    fn from(scope: stored::MemoryScope) -> Self {
        match scope {
            stored::MemoryScope::Conversation => Self::Conversation,
            stored::MemoryScope::User | stored::MemoryScope::Unspecified => Self::User,
            stored::MemoryScope::Organization => Self::Organization,
        }
    }
}

impl From<MemoryScope> for stored::MemoryScope {
    fn from(scope: MemoryScope) -> Self {
        match scope {
            MemoryScope::Conversation => Self::Conversation,
            MemoryScope::User => Self::User,
            MemoryScope::Organization => Self::Organization,
        }
    }
}
