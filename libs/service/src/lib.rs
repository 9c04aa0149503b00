//! What every service needs to start, talk to its peers and keep projections.
//!
//! A service is a crate with a [`Schema`] and a `fn run(Context, TcpListener) -> Running`, which ends once
//! [`Context::shutdown`] is cancelled and it has drained.

pub mod access;
pub mod audit;
mod budget;
mod cache;
mod context;
mod database;
mod failure;
pub mod family;
pub mod grpc;
pub mod health;
mod keyring;
pub mod metrics;
pub mod projection;
mod silence;
mod spread;
pub mod sweep;
pub mod telemetry;
mod tls;

pub use budget::{Allotment, ByteBudget};
pub use cache::Cache;
pub use context::{Context, Environment, connect_nats};
pub use database::{JOURNAL, Schema, advisory_lock, column};
pub use failure::{Failure, Result};
pub use keyring::{Keyring, decode_keys};

/// Boxed in the service's own crate, so that its code is compiled there, once, and not again in the binary's.
pub type Running = futures::future::BoxFuture<'static, anyhow::Result<()>>;

/// A prefix and `BYTES` random bytes in hex.
pub fn random_id<const BYTES: usize>(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; BYTES]>()))
}

/// The variables that hold an installation's secrets, with new values.
pub fn new_secrets() -> std::collections::BTreeMap<String, String> {
    let names = ["PRAXA_OPERATOR_TOKEN", "PRAXA_SERVICE_TOKEN", "PRAXA_MASTER_KEYS", "PRAXA_SIGNING_KEYS"];
    names.map(|name| (name.to_owned(), random_id::<32>(""))).into()
}

/// Whether text has the shape of a [`random_id`]. Anything else names nothing, and is kept out of queries and subjects.
pub fn is_id<const BYTES: usize>(prefix: &str, text: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.strip_prefix(prefix).is_some_and(|digits| digits.len() == BYTES * 2 && digits.bytes().all(is_digit))
}
