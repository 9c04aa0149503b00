//! OpenAI's Responses API, with nothing stored at the provider: each request carries the earlier reasoning, encrypted.

mod body;
mod frames;

pub(crate) use body::body;
pub(crate) use frames::Frames;
