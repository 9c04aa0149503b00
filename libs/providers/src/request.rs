//! A request, in no provider's form.

use std::sync::Arc;

use praxa_config::ModelConfig;
use secrecy::SecretString;
use serde::Serialize;
use serde_json::{Value, value::RawValue};

pub struct Request {
    /// What the provider calls the model.
    pub model: String,
    pub instructions: String,
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub max_output_tokens: u64,
    pub require_tool_call: bool,
    pub one_call_at_a_time: bool,
    /// What the answer must fit, for providers that can hold a model to it.
    pub output_schema: Option<Value>,
    /// The last answer did not fit, and mending it takes no tools.
    pub is_repair: bool,
    /// The model's `extra_body`, from [`ModelConfig`].
    pub extra_body: serde_json::Map<String, Value>,
    /// The tenant's key, to use instead of the operator's.
    pub own_key: Option<SecretString>,
    /// Empty when nothing is being traced.
    pub traceparent: String,
}

impl Request {
    pub fn new(model: &str, config: Option<&ModelConfig>, max_output_tokens: u64) -> Self {
        Self {
            model: model.to_owned(),
            instructions: String::new(),
            messages: Vec::new(),
            tools: Vec::new(),
            max_output_tokens,
            require_tool_call: false,
            one_call_at_a_time: false,
            output_schema: None,
            is_repair: false,
            extra_body: config.map(|config| config.extra_body.clone()).unwrap_or_default(),
            own_key: None,
            traceparent: String::new(),
        }
    }
}

pub enum Message {
    User(Vec<UserPart>),
    Assistant(Vec<AssistantPart>),
    /// One for each call of the assistant message before, in the calls' order.
    Results(Vec<ToolResult>),
}

pub enum UserPart {
    Text(String),
    Image { media_type: String, bytes: Vec<u8> },
    Pdf { name: String, bytes: Vec<u8> },
}

pub enum AssistantPart {
    Text(String),
    Call(PastCall),
    /// What this same model sent and wants back, such as signed thinking.
    Native(Value),
}

pub struct PastCall {
    pub id: String,
    pub name: String,
    pub arguments_json: String,
    pub native: Option<Value>,
}

pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub is_error: bool,
}

pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Arc<RawValue>,
}

/// The tools are most of a body, and the same in every call, so their schemas are copied in as they are written.
pub(crate) fn encode_body(members: &Value, tools: &[impl Serialize]) -> Vec<u8> {
    #[derive(Serialize)]
    struct Body<'a, T> {
        #[serde(flatten)]
        members: &'a Value,
        #[serde(skip_serializing_if = "<[T]>::is_empty")]
        tools: &'a [T],
    }
    serde_json::to_vec(&Body { members, tools }).expect("a body is a JSON object")
}
