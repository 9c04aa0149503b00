//! Evaluations: batches whose items are rehearsals. Each try's log has all that its report is made from.

mod cases;
mod checks;
mod compare;
mod create;
mod report;

pub use checks::Checks;
use praxa_contract::eval::{Check, Performance};
use serde::{Deserialize, Serialize};

/// What a try is held against. It is kept in its terms.
#[derive(Default, Serialize, Deserialize)]
struct Trial {
    baseline: Option<Performance>,
    checks: Vec<Check>,
    /// The first so many are the evaluation's. The rest are the case's own, and no baseline excuses them.
    shared_checks: usize,
}
