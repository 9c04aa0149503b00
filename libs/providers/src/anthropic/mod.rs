//! Anthropic's Messages API.

mod body;
mod frames;
mod schema;

pub(crate) use body::{body, cached};
pub(crate) use frames::Frames;
