//! MCP servers as a run sees them: their tools, and calls whose outcome says whether the tool may have run.
//!
//! Nothing here sends a call twice unless the server has said that it did not take the first.

mod call;
mod connect;
mod extras;
mod http;
mod input;
pub mod oauth;
mod portable;
mod request;
mod result;
pub mod search;
mod server;
mod stdio;
mod task;
mod tool;
mod toolset;

pub use call::{Called, Extend, ToolCall};
pub use extras::Operation;
pub use http::{Refusal, Tokens};
pub use input::{CALL_KEY, Inquiry};
pub use server::{ListRequest, Server};
pub use task::{Task, TaskWatch};
pub use tool::{Listing, Tool};
pub use toolset::{Toolset, legal_alias};

/// The most that is read of one message from a server.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
