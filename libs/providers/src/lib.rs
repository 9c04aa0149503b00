//! One call to a model, streamed. Retries and fallback are the run's decisions, so none happen here.

mod anthropic;
mod exchange;
mod fault;
mod openai;
mod reply;
mod request;

pub use exchange::Provider;
pub use reply::{Reply, ToolUse};
pub use request::{AssistantPart, Message, PastCall, Request, ToolResult, ToolSpec, UserPart};
