//! Decides tool calls by a pack of rules. It is pure, and whatever it cannot evaluate it denies.

mod arithmetic;
mod condition;
mod facts;
mod names;
mod pack;

pub use condition::Condition;
pub use facts::Facts;
pub use pack::{Policy, StandingGrant, default_tier};
