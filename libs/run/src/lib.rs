//! The logic of a run, with no I/O, clock or randomness of its own.
//!
//! A [`Chain`] folds commits into a [`Run`]. A [`Draft`] takes [`Input`]s against that state and yields a [`Decision`]:
//! the events to commit, and the [`Effect`]s to start once they are committed. Every service that appends to a run
//! goes through here.

mod action;
mod call;
mod chain;
pub mod commit;
pub mod context;
mod decide;
pub mod family;
mod filter;
mod fold;
pub mod fork;
pub mod functions;
pub mod images;
mod key;
mod labels;
pub mod library;
pub mod money;
mod parts;
mod people;
mod questions;
mod state;

pub use action::{MAX_SUMMARY_CHARS, doubt_notice, summary};
pub use call::{Call, CallState, Claim, Executor, Reconciliation, SEARCH_TOOLS, Share};
pub use chain::Chain;
pub use commit::{Commit, SealedCommit};
pub use decide::{
    CallOutcome, Decision, Draft, Effect, EmbeddingUse, Input, MAX_DELTA_BYTES, MAX_JUDGEMENTS, MAX_TAKEOVERS,
    MemoryUse, ModelFault, ModelReply, Progress, Proposal, Reading, Refusal, ReportedTokens,
};
pub use filter::{allows_tool, may_allow_server, pattern_matches};
pub use fold::IllegalEvent;
pub use key::RunKey;
pub use people::Person;
pub use praxa_proto::run as events;
pub use questions::{ASK, Asked, Message, Resumption};
pub use state::{Next, Phase, Run, Step, text_of};

/// The most tool calls that one model reply may make.
pub const MAX_CALLS_PER_STEP: usize = 128;
