//! Turning inputs into events.

mod answer;
mod callers;
mod calls;
mod children;
mod ending;
mod input;
mod memory;
mod model;
mod people;
mod questions;
mod replay;
mod tasks;
mod text;

pub use answer::MAX_JUDGEMENTS;
pub use input::{CallOutcome, Input, ModelFault, ModelReply, Progress, Proposal, Reading, Refusal, ReportedTokens};
pub use memory::{EmbeddingUse, MemoryUse};
pub use text::MAX_DELTA_BYTES;
use text::Reservation;

use crate::{
    CallState, Next, Phase, Run,
    events::{Claimed, FailureCode, Parked, Queued, Status, Warned, Woken, event::Kind},
    family::FamilyView,
};

/// A run that has lost this many workers in mid-call may be what kills them.
pub const MAX_TAKEOVERS: u32 = 25;

/// Events to commit together, and what to start once they are committed.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub request_id: String,
    pub at_ms: i64,
    pub events: Vec<Kind>,
    pub status: Status,
    /// The run is without a worker, and one must tell its parent or children of these events.
    pub concerns_family: bool,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    CallModel,
    CallTool { call_id: String },
}

/// A decision in the making. Several inputs can share one commit, which is what keeps appends few.
pub struct Draft {
    run: Run,
    now_ms: i64,
    events: Vec<Kind>,
    effects: Vec<Effect>,
    /// Set if the run was parked.
    view_before: Option<FamilyView>,
    reservation: Reservation,
    /// How many of the first events are text that has been shown already.
    shown_pieces: usize,
}

impl Draft {
    pub fn new(run: &Run, now_ms: i64) -> Self {
        let view_before = (run.phase == Phase::Parked).then(|| run.family_view());
        Self {
            run: run.clone(),
            now_ms: now_ms.max(run.updated_at_ms),
            view_before,
            events: Vec::new(),
            effects: Vec::new(),
            reservation: if run.reserved > 0 { Reservation::Anothers } else { Reservation::Clear },
            shown_pieces: 0,
        }
    }

    /// The state as it will be if the draft is committed.
    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn next(&self) -> Next<'_> {
        self.run.next(self.now_ms)
    }

    /// A refused input changes nothing.
    pub fn decide(&mut self, input: Input) -> Result<(), Refusal> {
        if let Some(ending) = &self.run.finished {
            return Err(Refusal::of_ending(ending));
        }
        match input {
            Input::Claim { token } => self.claim(token),
            Input::Queue => self.queue(),
            Input::Tick => {
                self.expire_questions();
                self.check_clock();
            }
            Input::Warn { code, message } => self.warn(code, message),
            Input::Abort { reason, retryable } => self.stop(ending::failure(FailureCode::Internal, reason, retryable)),

            Input::Embedded(used) => self.charge_embedding(used),
            Input::Recalled(recall) => self.take_recall(recall)?,
            Input::StartModel { extra_size, setting_hash } => self.start_model(extra_size, setting_hash)?,
            Input::SkipModel => self.skip_model()?,
            Input::ModelStreamed(progress) => self.stream(&progress)?,
            Input::ModelReplied(reply) => self.take_reply(reply)?,
            Input::ModelFailed(fault) => self.take_fault(fault)?,

            Input::Propose(proposal) => self.take_proposal(proposal)?,
            Input::Rule { call_id, verdict } => self.rule(&call_id, verdict)?,
            Input::StartCall { call_id, timeout_ms } => self.start_call(&call_id, timeout_ms)?,
            Input::Withhold { call_id, reason } => self.withhold(&call_id, reason)?,
            Input::AskFirst { call_id, question } => self.ask_first(&call_id, question)?,
            Input::Extend { call_id, attempt, until_ms } => self.extend(call_id, attempt, until_ms)?,
            Input::CallEnded { call_id, outcome } => self.end_call(&call_id, outcome)?,
            Input::CallEndedLate { call_id, attempt, outcome } => self.end_call_late(&call_id, attempt, outcome)?,

            Input::ClaimCall { call_id, subject, claim_hash } => self.claim_call(call_id, subject, claim_hash)?,
            Input::ReportCall { call_id, claim_hash, outcome } => self.report_call(&call_id, &claim_hash, outcome)?,

            Input::MemoryCallEnded { call_id, outcome } => self.end_memory_call(call_id, outcome)?,
            Input::ChildReported(report) => self.take_report(report)?,
            Input::Cancel { by, reason } => self.cancel(by, reason),
            Input::Approve { digest, approved, approver, reason, carrier } => {
                self.approve(&digest, approved, approver, reason, carrier)?;
            }
            Input::Amend { digest, by, reason, arguments_json } => self.amend(&digest, by, reason, arguments_json)?,
            Input::ToolAsked { call_id, question } => self.ask_live(&call_id, question)?,
            Input::Answer { question_id, answer } => self.answer(&question_id, answer)?,
            Input::Steer(message) => self.steer(message)?,
            Input::Reconcile { call_id, attempt, reconciler, result_json } => {
                self.reconcile(&call_id, attempt, reconciler, result_json)?;
            }
            Input::Expire => self.expire(),
        }
        self.follow_through();
        Ok(())
    }

    /// `None` when there is nothing to commit.
    pub fn finish(self) -> Option<Decision> {
        let has_news = self.has_news();
        let Self { run, now_ms, events, mut effects, view_before, .. } = self;
        // A later input may have ended what an earlier one started.
        effects.retain(|effect| match effect {
            Effect::CallModel => run.model_call.is_some(),
            Effect::CallTool { call_id } => run.call(call_id).is_some_and(|call| call.state == CallState::InFlight),
        });
        has_news.then_some(Decision {
            status: run.status(),
            concerns_family: view_before.is_some_and(|before| before != run.family_view()),
            request_id: run.request_id,
            at_ms: now_ms,
            events,
            effects,
        })
    }

    fn has_news(&self) -> bool {
        self.events.len() > self.shown_pieces
    }

    fn record(&mut self, event: Kind) {
        self.override_reservation();
        self.run.apply(&event, self.now_ms).expect("a decision makes only legal events");
        self.events.push(event);
    }

    /// Whatever is in flight belongs to a worker that is gone.
    fn claim(&mut self, token: u64) {
        self.record(Kind::Claimed(Claimed { token }));
        self.recover_calls();
        if self.run.takeovers > MAX_TAKEOVERS {
            let reason = format!("The run lost its worker more than {MAX_TAKEOVERS} times.");
            self.stop(ending::failure(FailureCode::Internal, reason, true));
        } else {
            self.recover_model_call();
        }
    }

    fn queue(&mut self) {
        if self.run.phase == Phase::Running && !self.run.is_busy() {
            self.record(Kind::Queued(Queued {}));
        }
    }

    /// Each distinct warning is given once.
    fn warn(&mut self, code: String, message: String) {
        if !self.run.warnings.iter().any(|given| given.0 == code && given.1 == message) {
            self.record(Kind::Warned(Warned { code, message }));
        }
    }

    /// Ends, parks or wakes the run, as its state now calls for.
    fn follow_through(&mut self) {
        if self.reservation == Reservation::Overridden {
            self.recover_model_call();
        }
        let ending = self.run.stopping.clone().or_else(|| ending::of_calls(&self.run));
        if let Some(ending) = ending.filter(|_| self.run.finished.is_none()) {
            self.stop(ending);
        }
        if self.run.finished.is_some() {
            return;
        }
        let only_waits = self.run.open_calls().next().is_some()
            && self.run.open_calls().all(|call| call.expires_at_ms().is_some() || call.state == CallState::Delegated);
        let for_children = self.run.open_children().next().is_some();
        match (self.run.phase, only_waits) {
            (Phase::Queued | Phase::Running, true) => self.record(Kind::Parked(Parked { for_children })),
            (Phase::Parked, false) => self.record(Kind::Woken(Woken {})),
            _ => {}
        }
    }
}
