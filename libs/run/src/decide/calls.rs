//! Tool calls, from proposal to result.

use super::{CallOutcome, Draft, Effect, Proposal, Refusal, tasks};
use crate::{
    Call, CallState, Executor, Next, action,
    events::{
        ApprovalRequested, CallCompleted, CallDoubted, CallExtended, CallFailed, CallInterrupted, CallProposed,
        CallReconciled, CallRuled, CallStarted, FailureCode, Notice, Proposer, Tier, Verdict, event::Kind,
    },
};

/// How long after its intent a write may still be sent. Shorter than a worker's lease.
const SEND_WINDOW_MS: i64 = 5_000;
/// How often an idempotent write is sent before a person is asked.
const MAX_IDEMPOTENT_ATTEMPTS: u32 = 3;
/// A slow commit can use up the send window, and that should not use up a person's approval.
const MAX_LATE_ATTEMPTS: u32 = 5;
/// Of all a run's results that were cut. Every reader of the run holds them.
const MAX_WHOLE_BYTES: usize = 16 << 20;
/// Stands where a person's name would, when the tool's own answer settles a doubt.
pub(super) const LATE_ANSWER: &str = "praxa";

/// The sentence, and then whatever the verdict has to say.
pub(super) fn explained(sentence: &str, verdict: &Verdict) -> String {
    let notices = verdict.notices.iter().map(|notice| notice.message.as_str());
    let said = [sentence, &verdict.error].into_iter().chain(notices).filter(|text| !text.is_empty());
    Vec::from_iter(said).join(" ")
}

impl Draft {
    pub(super) fn take_proposal(&mut self, proposal: Proposal) -> Result<(), Refusal> {
        matches!(self.next(), Next::Propose(_)).then_some(()).ok_or(Refusal::Stale)?;
        self.propose(vec![proposal]);
        Ok(())
    }

    pub(super) fn propose(&mut self, proposals: Vec<Proposal>) {
        for proposal in proposals {
            let call_id = self.next_call_id();
            self.record(Kind::CallProposed(CallProposed {
                call_id: call_id.clone(),
                summary: action::summary(&proposal.tool, &proposal.arguments_json),
                tool: proposal.tool,
                traits: Some(proposal.traits),
                arguments_json: proposal.arguments_json,
                amends: String::new(),
            }));
            if let Some((code, message)) = proposal.fault {
                self.fail_call(&call_id, code, message, proposal.retryable);
            } else if self.run.terms.fork.is_some()
                && self.run.call(&call_id).is_some_and(|call| self.run.has_made(call))
            {
                self.replay(&call_id);
            }
        }
    }

    pub(super) fn next_call_id(&self) -> String {
        crate::call::id_of(self.run.steps.iter().map(|step| step.calls.len()).sum::<usize>() + 1)
    }

    pub(super) fn rule(&mut self, call_id: &str, mut verdict: Verdict) -> Result<(), Refusal> {
        let tier = verdict.tier();
        let may_be_ruled = |call: &&Call| {
            call.state == CallState::Proposed
                || tier == Tier::Deny && (call.state == CallState::Ready || call.is_offered())
        };
        let call = self.run.call(call_id).filter(may_be_ruled).cloned().ok_or(Refusal::Stale)?;
        let digest = self.run.digest_of(&call.proposed);
        let call_id = call_id.to_owned();
        let denial = explained(&format!("Policy denied this call ({}).", verdict.rule), &verdict);
        if call.is_unaccounted_for() {
            // The verdict that let it run stays, since it says who may reconcile it.
            self.doubt(&call, &denial);
            return Ok(());
        }
        if tier == Tier::PeerReview {
            verdict.excluded = self.run.hands_in(&call);
        }
        for Notice { code, message } in &verdict.notices {
            self.warn(code.clone(), format!("{} ({call_id}): {message}", call.proposed.tool));
        }
        let expires_at_ms = self.now_ms.saturating_add_unsigned(verdict.ttl_ms);
        self.record(Kind::CallRuled(CallRuled {
            call_id: call_id.clone(),
            verdict: Some(verdict),
            digest: digest.clone(),
        }));
        match tier {
            Tier::Auto if self.run.only_plays(&call) => self.replay(&call_id),
            Tier::Auto => {}
            Tier::HumanApproval | Tier::PeerReview if self.run.is_rehearsal() => self.replay(&call_id),
            Tier::HumanApproval | Tier::PeerReview => {
                self.approve_for_amender(&call_id);
                if self.call_in(&call_id, CallState::Ruled).is_ok() {
                    let summary = call.proposed.summary.clone();
                    self.record(Kind::ApprovalRequested(ApprovalRequested { call_id, digest, expires_at_ms, summary }));
                }
            }
            Tier::Deny | Tier::Unspecified => self.fail_call(&call_id, FailureCode::NotAuthorized, denial, false),
        }
        Ok(())
    }

    pub(super) fn start_call(&mut self, call_id: &str, timeout_ms: u64) -> Result<(), Refusal> {
        let call = self.call_in(call_id, CallState::Ready)?;
        match call.executor {
            Executor::Server | Executor::Memory | Executor::Telemetry | Executor::Toolbox | Executor::Library => {
                self.send(&call, timeout_ms)
            }
            Executor::Child => self.spawn(&call),
            Executor::Person => self.ask_for_model(&call),
            Executor::Caller(claimant) => self.offer(&call, claimant, timeout_ms),
        }
        Ok(())
    }

    fn send(&mut self, call: &Call, timeout_ms: u64) {
        let call_id = call.id();
        let prices = self.run.terms.pricing.as_ref().map(|pricing| &pricing.tool_micros);
        let price = prices.and_then(|prices| prices.get(&call.proposed.tool)).filter(|_| call.attempts == 0);
        let billed_micros = price.copied().unwrap_or(0);
        if billed_micros > self.run.cap_left().min(self.run.hold_left()) {
            return self.stop_at_cost_ceiling();
        }
        self.record(Kind::CallStarted(CallStarted {
            call_id: call_id.to_owned(),
            tool: call.proposed.tool.clone(),
            send_by_ms: self.now_ms + SEND_WINDOW_MS,
            timeout_ms,
            billed_micros,
            labels: call.labels().to_vec(),
        }));
        self.effects.push(Effect::CallTool { call_id: call_id.to_owned() });
    }

    pub(super) fn withhold(&mut self, call_id: &str, reason: String) -> Result<(), Refusal> {
        let call = self.call_in(call_id, CallState::Ready)?;
        if !self.look_again_later(&call) {
            self.fail_call(call_id, FailureCode::Tool, reason, true);
        }
        Ok(())
    }

    pub(super) fn end_call(&mut self, call_id: &str, outcome: CallOutcome) -> Result<(), Refusal> {
        let call = self.call_in(call_id, CallState::InFlight)?;
        self.record_outcome(&call, outcome);
        Ok(())
    }

    pub(super) fn record_outcome(&mut self, call: &Call, outcome: CallOutcome) {
        let (call_id, timed_out) = (call.id(), "The tool did not answer in time.");
        self.note_end_of_task(call, &outcome);
        match outcome {
            CallOutcome::Tasked { task_id, deadline_ms, watch_ms } => {
                self.watch_task(call, task_id, deadline_ms, watch_ms)
            }
            CallOutcome::Completed { result_json, whole_text } => {
                self.complete_cut_call(call_id.to_owned(), result_json, whole_text)
            }
            CallOutcome::Failed { message } => self.fail_call(call_id, FailureCode::Tool, message, false),
            // It has done nothing, and the message would have withdrawn it a moment earlier.
            CallOutcome::NeedsInput { .. } | CallOutcome::NeedsConnection { .. } | CallOutcome::TooLate
                if self.has_unread_message() && !call.is_unaccounted_for() =>
            {
                self.withdraw(call_id)
            }
            CallOutcome::NeedsInput { .. } if call.task.is_some() && self.run.stopping.is_some() => self.fail_call(
                call_id,
                FailureCode::Tool,
                "Its task asked for input while the run was ending.".to_owned(),
                false,
            ),
            CallOutcome::NeedsInput { questions, state } => self.request_input(call, questions, state),
            CallOutcome::NeedsConnection { question } => {
                self.record(Kind::CallInterrupted(CallInterrupted { call_id: call_id.to_owned(), unsent: true }));
                _ = self.ask_first(call_id, question);
            }
            CallOutcome::NotSent { .. } if self.look_again_later(call) => {}
            CallOutcome::NotSent { message } if call.is_unaccounted_for() => self.doubt(call, &message),
            CallOutcome::NotSent { message } => self.record(Kind::CallFailed(CallFailed {
                call_id: call_id.to_owned(),
                code: FailureCode::Tool.into(),
                retryable: true,
                refunded_micros: call.billed_micros,
                message,
            })),
            CallOutcome::TooLate if call.attempts < MAX_LATE_ATTEMPTS => {
                self.record(Kind::CallInterrupted(CallInterrupted { call_id: call_id.to_owned(), unsent: true }));
            }
            CallOutcome::TooLate => {
                let message = "The call was not made: it could not be sent in time.".to_owned();
                self.record_outcome(call, CallOutcome::NotSent { message });
            }
            CallOutcome::TimedOut if call.is_read_only() => {
                self.fail_call(call_id, FailureCode::ToolTimeout, timed_out.to_owned(), true);
            }
            CallOutcome::Lost { message } if call.is_read_only() => {
                self.fail_call(call_id, FailureCode::Tool, message, true);
            }
            CallOutcome::TimedOut => self.repeat_or_doubt(call, timed_out),
            CallOutcome::Lost { message } => self.repeat_or_doubt(call, &message),
        }
    }

    /// The attempt's successor has taken the call for lost. What is known of it beats a doubt, and a resend that has not
    /// started.
    pub(super) fn end_call_late(&mut self, call_id: &str, attempt: u32, outcome: CallOutcome) -> Result<(), Refusal> {
        let call = self.run.open_calls().find(|call| call.id() == call_id && call.attempts == attempt);
        let call = call.cloned().ok_or(Refusal::Stale)?;
        let happened = match (&call.state, &outcome) {
            (CallState::InFlight, _) => return self.end_call(call_id, outcome),
            (CallState::InDoubt { .. } | CallState::Ready, CallOutcome::Tasked { deadline_ms, .. })
                if call.task.is_none() =>
            {
                self.record(Kind::CallExtended(CallExtended {
                    call_id: call_id.to_owned(),
                    attempt,
                    until_ms: *deadline_ms,
                }));
                return Ok(());
            }
            (CallState::Tasked { .. }, CallOutcome::NeedsInput { .. } | CallOutcome::TooLate) => {
                return Err(Refusal::Stale);
            }
            (state, _)
                if call.is_tasked()
                    || *state == CallState::Ready && call.task.is_some() && tasks::is_answer(&outcome) =>
            {
                self.record_outcome(&call, outcome);
                return Ok(());
            }
            (
                _,
                CallOutcome::TimedOut
                | CallOutcome::Lost { .. }
                | CallOutcome::NeedsInput { .. }
                | CallOutcome::Tasked { .. },
            ) => {
                return Err(Refusal::Stale);
            }
            (CallState::Ready, CallOutcome::Completed { .. }) if !call.is_safe_to_repeat() => {
                self.doubt(&call, "Its answer has come after all.");
                true
            }
            (CallState::InDoubt { .. }, CallOutcome::Completed { .. }) => true,
            // This attempt's failure says nothing of an earlier one.
            (CallState::InDoubt { .. }, _) if !call.may_have_run => false,
            _ => return Err(Refusal::Stale),
        };
        if happened || outcome == CallOutcome::TooLate {
            let reconciler = LATE_ANSWER.to_owned();
            self.record(Kind::CallReconciled(CallReconciled { call_id: call_id.to_owned(), happened, reconciler }));
        }
        if outcome != CallOutcome::TooLate {
            self.record_outcome(&call, outcome);
        }
        Ok(())
    }

    pub(super) fn recover_calls(&mut self) {
        let orphans: Vec<_> = self.run.open_calls().filter(|call| call.state == CallState::InFlight).cloned().collect();
        for call in orphans {
            if call.task.is_some() {
                self.record(Kind::CallInterrupted(CallInterrupted { call_id: call.id().to_owned(), unsent: true }));
            } else {
                self.repeat_or_doubt(&call, "The worker making the call was lost.");
            }
        }
    }

    pub(super) fn complete_call(&mut self, call_id: String, result_json: String) {
        self.complete_cut_call(call_id, result_json, String::new());
    }

    pub(super) fn complete_cut_call(&mut self, call_id: String, result_json: String, mut whole_text: String) {
        if !whole_text.is_empty() {
            let kept: usize = self.run.calls().flat_map(|call| &call.whole_text).map(|text| text.len()).sum();
            if self.run.terms.proposer() != Proposer::Unspecified || kept + whole_text.len() > MAX_WHOLE_BYTES {
                whole_text = String::new();
            }
        }
        self.record(Kind::CallCompleted(CallCompleted { call_id: call_id.clone(), result_json, whole_text }));
        if let Some(call) = self.run.call(&call_id).filter(|call| call.is_repeated_read) {
            let message = format!("The model has repeated a call of {}, with the same result.", call.proposed.tool);
            self.warn("repeated_read".to_owned(), message);
        }
    }

    /// Tells the model that the call failed, unless an earlier attempt may have succeeded.
    pub(super) fn fail_call(&mut self, call_id: &str, code: FailureCode, message: String, retryable: bool) {
        match self.run.call(call_id).filter(|call| call.is_unaccounted_for()).cloned() {
            Some(call) => self.doubt(&call, &message),
            None => self.record(Kind::CallFailed(CallFailed {
                call_id: call_id.to_owned(),
                code: code.into(),
                retryable,
                refunded_micros: 0,
                message,
            })),
        }
    }

    fn repeat_or_doubt(&mut self, call: &Call, cause: &str) {
        if !call.has_outside_effects() || call.is_safe_to_repeat() && call.attempts < MAX_IDEMPOTENT_ATTEMPTS {
            self.record(Kind::CallInterrupted(CallInterrupted { call_id: call.id().to_owned(), unsent: false }));
        } else {
            self.doubt(call, cause);
        }
    }

    fn doubt(&mut self, call: &Call, cause: &str) {
        // The deadline runs from when both answers can be given.
        let open_from_ms = self.now_ms.max(call.quiet_at_ms());
        self.record(Kind::CallDoubted(CallDoubted {
            call_id: call.id().to_owned(),
            expires_at_ms: open_from_ms.saturating_add_unsigned(self.run.limits().reconcile_ttl_ms),
            message: format!("{} {cause}", action::doubt_notice(&call.proposed.tool, call.id())),
        }));
    }

    pub(super) fn call_in(&self, call_id: &str, state: CallState) -> Result<Call, Refusal> {
        self.run.open_calls().find(|call| call.id() == call_id && call.state == state).cloned().ok_or(Refusal::Stale)
    }
}
