//! Anthropic's Messages API.

mod body;
mod frames;

pub(crate) use body::body;
pub(crate) use frames::Frames;
