//! Keeping the stream short, and content no longer than it is wanted.
//!
//! The [`Archiver`] copies every commit to PostgreSQL within about a second. The [`Trimmer`] then removes it from the
//! stream, whether its run has ended or not.

mod archiver;
mod erase;
mod old_replicas;
mod orphans;
mod remove;
mod trim;

pub use archiver::Archiver;
pub use erase::{Eraser, drop_families};
pub use orphans::sweep_orphans;
pub use remove::TRIM_LOCK;
pub use trim::Trimmer;
