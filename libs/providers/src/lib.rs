//! One call to a model, streamed, and all that is known of vendors. Retries and fallback are the run's decisions.

mod adoption;
mod anthropic;
mod credentials;
mod embedding;
mod exchange;
mod fault;
mod format;
mod hosting;
mod openai;
mod outages;
mod receiving;
mod reply;
mod request;
mod responses;
mod table;
mod trial;

pub use adoption::{NO_MODEL_ADVICE, adopt_model};
pub use embedding::{Vectors, embedder_id};
pub use exchange::Provider;
pub use format::Format;
pub use reply::{Reply, ToolUse};
pub use request::{AssistantPart, Image, Message, PastCall, Request, ToolResult, ToolSpec, UserPart, takes_sampling};
pub use table::{prices, reads_pdfs, warnings};
pub use trial::Trial;
