//! Chat Completions, as OpenAI and the many servers that imitate it speak it.

mod body;
mod content;
mod frames;

pub(crate) use body::{body, choose_tools, plain_if_text};
pub(crate) use content::Content;
pub(crate) use frames::Frames;
