//! The one way that a run ends.

use praxa_json::text::dollars;

use super::{Draft, Reservation};
use crate::{
    Call, CallState, Phase, Run,
    events::{FailureCode, FinishReason, Finished, Outcome, Proposer, StopRequested, event::Kind},
    money::origin_of_cap,
};

pub(super) fn failure(code: FailureCode, message: String, retryable: bool) -> Finished {
    Finished { outcome: Outcome::Failed.into(), code: code.into(), retryable, message, ..Finished::default() }
}

pub(super) fn completed(finish_reason: FinishReason) -> Finished {
    Finished { outcome: Outcome::Completed.into(), finish_reason: finish_reason.into(), ..Finished::default() }
}

/// How the run ends now, if its calls have ended and its proposer has no use for their results.
pub(super) fn of_calls(run: &Run) -> Option<Finished> {
    let calls = &run.steps.last().filter(|_| run.open_calls().next().is_none())?.calls;
    match run.terms.proposer() {
        Proposer::Unspecified => None,
        Proposer::Caller => Some(match &calls.last()?.state {
            CallState::Failed(failed) => failure(failed.code(), failed.message.clone(), failed.retryable),
            _ => completed(FinishReason::Stop),
        }),
        Proposer::ModelForClient => {
            let is_with_client = |call: &Call| call.state == CallState::HandedOver || call.replay.is_some();
            (!run.own_steps().is_empty() && calls.iter().any(is_with_client)).then(|| completed(FinishReason::Stop))
        }
    }
}

pub(super) fn ceiling(message: String) -> Finished {
    Finished { outcome: Outcome::Partial.into(), ..failure(FailureCode::Ceiling, message, false) }
}

/// Any other ending first waits for a person to reconcile the writes in doubt.
pub(super) fn gives_up_on_doubts(ending: &Finished) -> bool {
    matches!(ending.outcome(), Outcome::Cancelled | Outcome::Unknown)
}

impl Draft {
    /// Drops all that can be dropped, and ends the run unless a write or a child is still unaccounted for.
    pub(super) fn stop(&mut self, mut ending: Finished) {
        self.abandon_model_call();
        if self.reservation == Reservation::Overridden {
            self.withdraw_lost_text();
        }
        self.close_live_questions(|_| true);
        // A caller must never be told that its one call was cancelled when it was made.
        if let Some(done) = of_calls(&self.run).filter(|done| done.outcome() == Outcome::Completed) {
            ending = done;
        }
        let droppable = self.run.open_calls().filter(|call| !call.is_under_way() && !call.is_in_doubt());
        for call_id in droppable.map(|call| call.id().to_owned()).collect::<Vec<_>>() {
            self.fail_call(&call_id, ending.code(), "The run ended before this call did.".to_owned(), false);
        }

        let in_doubt = self.run.open_calls().any(Call::is_in_doubt);
        if self.run.open_calls().any(Call::is_under_way) || in_doubt && !gives_up_on_doubts(&ending) {
            if self.run.stopping.as_ref() != Some(&ending) {
                self.record(Kind::StopRequested(StopRequested { ending: Some(ending) }));
            }
            return;
        }
        let mut children = self.run.children().filter_map(|child| child.ended.as_ref());
        let in_doubt_below = children.any(|ended| ended.outcome() == Outcome::Unknown);
        drop(children);
        if in_doubt || in_doubt_below {
            ending.set_outcome(Outcome::Unknown);
        }
        self.announce_usage();
        self.record(Kind::Finished(ending));
    }

    pub(super) fn stop_at_cost_ceiling(&mut self) {
        let budget = self.run.budget();
        let (cap, origin) = (dollars(budget.cap_micros), origin_of_cap(budget.cap_source()));
        self.stop(ceiling(format!("The run cannot pay for more within its cost ceiling of {cap}, {origin}.")));
    }

    pub(super) fn check_clock(&mut self) {
        let max_ms = self.run.limits().max_duration_ms;
        let active_ms = self.run.active_ms + self.now_ms.abs_diff(self.run.updated_at_ms);
        if self.run.phase == Phase::Running && self.run.stopping.is_none() && active_ms >= max_ms {
            self.stop(ceiling(format!("The run reached its time ceiling of {} s.", max_ms as f64 / 1000.0)));
        }
    }

    pub(super) fn announce_usage(&mut self) {
        if self.run.usage != self.run.announced_usage {
            self.record(Kind::UsageTotalled(self.run.usage));
        }
    }
}
