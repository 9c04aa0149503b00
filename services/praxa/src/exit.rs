//! What the process's exit code tells a script.

use std::{io, process::ExitCode};

use praxa_contract::run::{Outcome, RunSummary};

use crate::output;

pub const HELP: &str = "Exit codes:
    0  Done. For a run: it completed
    1  Refused or failed
    2  The command line is wrong
    3  The run was cancelled
    4  The run ended with a write whose outcome is unknown
   75  The gateway is away or busy, or there is no call to claim, so try again
  130  Interrupted";

pub const TRY_AGAIN: u8 = 75;
pub const INTERRUPTED: u8 = 130;

pub fn of_run(run: &RunSummary) -> ExitCode {
    ExitCode::from(match run.outcome {
        Some(Outcome::Completed) => 0,
        Some(Outcome::Cancelled) => 3,
        Some(Outcome::OutcomeUnknown) => 4,
        _ => 1,
    })
}

/// Also prints the error.
pub fn of_error(error: &anyhow::Error) -> ExitCode {
    // The reader has all it wants, as with `| head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("praxa: {error:#}"));
    ExitCode::from(if error.downcast_ref().is_some_and(praxa_client::Error::is_passing) { TRY_AGAIN } else { 1 })
}
