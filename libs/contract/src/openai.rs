//! The fabric as an OpenAI-compatible model.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Subject, run::Status};

#[derive(Debug, Deserialize, ToSchema)]
pub struct ChatRequest {
    /// A lane, a model or an agent.
    pub model: String,
    #[schema(min_items = 1, max_items = 2048)]
    pub messages: Vec<ChatMessage>,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    /// For each model call of the run.
    #[schema(minimum = 1)]
    pub max_tokens: Option<u64>,
    #[schema(minimum = 1)]
    pub max_completion_tokens: Option<u64>,
    pub response_format: Option<ResponseFormat>,
    /// Functions that the client runs. The model is then offered only these, which policy knows as `app.NAME`.
    pub tools: Option<Value>,
    /// `auto`, `none`, `required`, or one function.
    pub tool_choice: Option<Value>,
    /// Told to tools and to policy, as a task's `userId` is.
    pub user: Option<Subject>,
    /// Sampling members go to the model. Any that cannot be honoured is refused.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ChatMessage {
    /// `system`, `developer`, `user`, `assistant` or `tool`.
    pub role: String,
    /// Text, or a list of `text`, `image_url` and `file` parts.
    pub content: Option<Value>,
    pub tool_calls: Option<Vec<Value>>,
    /// On a `tool` message.
    pub tool_call_id: Option<Value>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ResponseRequest {
    /// A lane, a model or an agent.
    pub model: String,
    /// Text, or up to 4,096 messages, function calls, their outputs, and references to earlier items.
    pub input: Option<Value>,
    pub instructions: Option<String>,
    pub previous_response_id: Option<String>,
    pub stream: Option<bool>,
    /// For each model call of the run.
    #[schema(minimum = 1)]
    pub max_output_tokens: Option<u64>,
    /// Functions that the client runs. The model is then offered only these, which policy knows as `app.NAME`.
    pub tools: Option<Value>,
    /// `auto`, `none`, `required`, or one function.
    pub tool_choice: Option<Value>,
    /// Its `format` and `verbosity`.
    pub text: Option<Map<String, Value>>,
    /// Its `effort`.
    pub reasoning: Option<Map<String, Value>>,
    /// Told to tools and to policy, as a task's `userId` is.
    pub user: Option<Subject>,
    /// Sampling members go to the model. Any that cannot be honoured is refused.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ResponseFormat {
    /// `text`, `json_object` or `json_schema`.
    #[serde(rename = "type")]
    pub kind: String,
    pub json_schema: Option<NamedSchema>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NamedSchema {
    pub name: Option<String>,
    pub schema: Option<Value>,
}

/// A whole answer, or one chunk of a streamed one.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ChatCompletion {
    pub id: String,
    pub object: String,
    pub created: i64,
    pub model: String,
    pub choices: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<ChatUsage>,
    /// On a whole answer, and on the chunk that says that the run waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub praxa: Option<ChatRun>,
}

/// Of all the run's model calls.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct ChatUsage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub total_tokens: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ChatRun {
    pub run_id: Uuid,
    pub status: Status,
    /// The run in the console.
    pub url: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ModelList {
    pub object: String,
    pub data: Vec<ListedModel>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ListedModel {
    pub id: String,
    pub object: String,
    pub created: i64,
    /// `lane`, `model` or `agent`.
    pub owned_by: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ChatFailure {
    pub error: ChatError,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ChatError {
    pub message: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub param: Option<String>,
    pub code: String,
}

impl ChatUsage {
    pub fn new(prompt_tokens: u64, completion_tokens: u64) -> Self {
        Self { prompt_tokens, completion_tokens, total_tokens: prompt_tokens.saturating_add(completion_tokens) }
    }
}

impl From<&crate::Problem> for ChatFailure {
    fn from(problem: &crate::Problem) -> Self {
        let param = problem.field_errors.first().map(|error| error.path.clone());
        let (kind, code) = match problem.status {
            401 => ("authentication_error", "invalid_api_key"),
            402 => ("insufficient_quota", problem.code.as_str()),
            403 => ("permission_error", problem.code.as_str()),
            404 if param.as_deref() == Some("model") => ("invalid_request_error", "model_not_found"),
            429 => ("rate_limit_error", "rate_limit_exceeded"),
            500.. => ("server_error", problem.code.as_str()),
            _ => ("invalid_request_error", problem.code.as_str()),
        };
        Self {
            error: ChatError { message: problem.detail.clone(), kind: kind.to_owned(), param, code: code.to_owned() },
        }
    }
}
