//! Baton's MCP telemetry, from a producer's bytes to the stream that the collector reads.

pub mod buffer;
mod envelope;
mod lenient;
mod scrub;
mod surface;

pub use envelope::{Envelope, OWN_TENANT, Refusal};
pub use lenient::parse;
pub use surface::surface_hash;

pub const MAX_BATCH_EVENTS: usize = 100;
pub const MAX_BATCH_BYTES: usize = 1 << 20;
