//! Canonical JSON, bounded parsing, and text that is safe to show.

mod canonical;
mod numbers;
mod parse;
mod repeats;
pub mod text;

pub use canonical::{canonical, canonical_hash, sha256_hex};
pub use numbers::{Inexact, quote_inexact, refuse_inexact};
pub use parse::{MAX_DEPTH, ParseError, parse_bounded, parse_upstream, repair_surrogates};
pub use repeats::{Repeat, refuse_repeats};
