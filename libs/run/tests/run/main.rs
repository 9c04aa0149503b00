//! The state machine, with no I/O at all.

mod ceilings;
mod chain;
mod orders;
mod text;
mod world;
