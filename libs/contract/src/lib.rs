//! The public API's bodies and events, and how a run's log is seen through them.
//!
//! Every name here is a promise to users. Stored events are converted by hand, so the two can evolve apart.

pub mod access;
pub mod approval;
pub mod batch;
pub mod billing;
pub mod budget;
pub mod call;
pub mod call_record;
pub mod catalog;
pub mod collection;
mod common;
pub mod connection;
pub mod draft;
pub mod eval;
pub mod event;
pub mod fork;
pub mod members;
pub mod memory;
pub mod message;
pub mod openai;
pub mod policy;
mod problem;
pub mod request;
pub mod run;
pub mod schedule;
mod schema;
mod status;
pub mod step;
pub mod telemetry;
pub mod ui;
mod validate;
pub mod webhook;

pub use common::{
    AgentName, ApiVersion, Identifier, Page, PageQuery, Subject, Timestamp, stored_json, time_range, timestamp,
    whole_days,
};
pub use problem::{ErrorCode, FieldError, Problem};
pub use schema::ForeignSchema;
pub use validate::{BodyReader, parse_body, parse_exact_body};

/// What the API calls a variant of one of its enumerations.
pub fn wire_name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
