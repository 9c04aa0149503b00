//! Calls that the caller's own code executes: offering them, and taking claims and reports.

use super::{CallOutcome, Draft, Refusal, calls::LATE_ANSWER, ending};
use crate::{
    Call, CallState, Executor,
    events::{
        CallClaimed, CallOffered, CallReconciled, CallReported, CallStarted, Claimant, FailureCode, Finding, Finished,
        Outcome, event::Kind,
    },
};

fn finding_of(outcome: &CallOutcome) -> Finding {
    match outcome {
        CallOutcome::Completed { .. } => Finding::Result,
        CallOutcome::Failed { .. }
        | CallOutcome::NotSent { .. }
        | CallOutcome::NeedsConnection { .. }
        | CallOutcome::TooLate => Finding::Error,
        CallOutcome::Tasked { .. }
        | CallOutcome::TimedOut
        | CallOutcome::Lost { .. }
        | CallOutcome::NeedsInput { .. } => Finding::Unknown,
    }
}

impl Call {
    /// Whether this very report is in the log.
    pub fn has_report(&self, claim_hash: &str, outcome: &CallOutcome) -> bool {
        let differs = match (&self.state, outcome) {
            // An erased result is empty.
            (CallState::Completed { result_json: stored }, CallOutcome::Completed { result_json, .. }) => {
                !stored.is_empty() && **stored != **result_json
            }
            _ => false,
        };
        !differs && self.claims.iter().any(|claim| claim.hash == claim_hash && claim.finding == finding_of(outcome))
    }
}

impl Draft {
    pub(super) fn offer(&mut self, call: &Call, claimant: Claimant, timeout_ms: u64) {
        // A client gets all of a reply's calls at once, so its time starts after the last approval could come.
        let approvals =
            self.run.open_calls().filter(|call| claimant == Claimant::Client && call.is_awaiting_approval());
        let from_ms = approvals.filter_map(Call::expires_at_ms).fold(self.now_ms, i64::max);
        self.record(Kind::CallOffered(CallOffered {
            call_id: call.id().to_owned(),
            tool: call.proposed.tool.clone(),
            expires_at_ms: from_ms.saturating_add_unsigned(self.run.limits().claim_ttl_ms),
            timeout_ms,
        }));
    }

    pub(super) fn claim_call(&mut self, call_id: String, subject: String, claim_hash: String) -> Result<(), Refusal> {
        let call = self.run.call(&call_id).filter(|call| !self.is_overdue(call)).ok_or(Refusal::Stale)?;
        let CallState::Offered { timeout_ms, .. } = call.state else { return Err(Refusal::Stale) };
        self.record(Kind::CallStarted(CallStarted {
            call_id: call_id.clone(),
            tool: call.proposed.tool.clone(),
            send_by_ms: self.now_ms,
            timeout_ms,
            billed_micros: 0,
            labels: call.labels().to_vec(),
        }));
        self.record(Kind::CallClaimed(CallClaimed { call_id, subject, claim_hash }));
        Ok(())
    }

    pub(super) fn report_call(&mut self, call_id: &str, claim_hash: &str, outcome: CallOutcome) -> Result<(), Refusal> {
        let call = self.run.call(call_id).cloned().ok_or(Refusal::NoSuchClaim)?;
        let attempt = call.claims.iter().rposition(|claim| claim.hash == claim_hash).ok_or(Refusal::NoSuchClaim)?;
        if matches!(call.claims[attempt].finding, Finding::Result | Finding::Error) {
            return Err(Refusal::ReportedOtherwise);
        }
        if call.has_ended() || attempt + 1 < call.claims.len() {
            return Err(Refusal::Superseded);
        }
        let (call_id, finding) = (call_id.to_owned(), finding_of(&outcome));
        self.record(Kind::CallReported(CallReported { call_id: call_id.clone(), finding: finding.into() }));
        let settles = match finding {
            _ if call.is_claimed() => true,
            Finding::Result => true,
            // This attempt's failure says nothing of an earlier one, and is no reason to withdraw a resend.
            Finding::Error => call.is_in_doubt() && !call.may_have_run,
            Finding::Unknown | Finding::Unspecified => false,
        };
        if finding == Finding::Result && call.is_in_doubt() {
            self.record(Kind::CallReconciled(CallReconciled {
                call_id,
                happened: true,
                reconciler: LATE_ANSWER.to_owned(),
            }));
        }
        if settles {
            self.record_outcome(&call, outcome);
        }
        Ok(())
    }

    pub(super) fn expire_offers_and_claims(&mut self) {
        let overdue = self.run.open_calls().filter(|call| call.waits_for_caller() && self.is_overdue(call));
        for call in overdue.cloned().collect::<Vec<_>>() {
            let unclaimed = format!("Nobody claimed {} ({}) in time.", call.proposed.tool, call.id());
            if call.is_claimed() {
                self.record_outcome(&call, CallOutcome::TimedOut);
            } else if call.executor == Executor::Caller(Claimant::Client) {
                // The client has gone, so nobody would read what the model went on to say.
                let failure = ending::failure(FailureCode::ToolTimeout, unclaimed, true);
                return self.stop(Finished { outcome: Outcome::Expired.into(), ..failure });
            } else {
                self.fail_call(call.id(), FailureCode::ToolTimeout, unclaimed, true);
            }
        }
    }
}
