use std::sync::{Arc, LazyLock};

use crate::{
    Call, CallState, Message, RunKey,
    events::{
        Admitted, Block, Budget, ContextShortened, Finished, Judged, Limits, MemoryScope, Model, ModelStarted, Outcome,
        Prompt, PromptCall, Proposer, Status, TokenCount, Tokens, UsageTotalled, block,
    },
};

/// A run's state: the fold of its events. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub key: RunKey,
    pub request_id: String,
    pub terms: Arc<Admitted>,
    pub created_at_ms: i64,
    pub updated_at_ms: i64,
    pub phase: Phase,
    /// The token of the worker that last claimed the run.
    pub claim: u64,
    /// A fork begins with some of its origin's steps, and their messages.
    pub steps: Vec<Arc<Step>>,
    /// What people have said to steer it.
    pub messages: Vec<Message>,
    pub usage: UsageTotalled,
    pub model_call: Option<ModelStarted>,
    /// How the run will end once its writes are accounted for.
    pub stopping: Option<Finished>,
    pub finished: Option<Finished>,

    /// Some of the usage is our estimate.
    pub estimated: bool,
    /// The JSON of a structured or UI answer that fits its schema.
    pub value: Option<Arc<str>>,
    /// The next model call judges the answer.
    pub awaits_verdict: bool,
    pub judgements: Vec<Judged>,
    /// Answers in a row that did not fit the schema.
    pub repairs: u32,
    pub(crate) recalled: Vec<(MemoryScope, Arc<str>)>,
    pub(crate) has_recalled: bool,
    pub(crate) window: ContextShortened,
    /// Neither queued nor parked.
    pub active_ms: u64,
    pub(crate) takeovers: u32,
    pub(crate) counted_micros: u64,
    pub(crate) announced_usage: UsageTotalled,
    /// Codes and messages.
    pub warnings: Vec<(String, String)>,
    pub(crate) lane: LanePosition,
    /// How many of the next sequences the worker may have given to text that is not committed yet.
    pub reserved: u32,
    pub(crate) streamed_text: String,
    pub(crate) streamed_tokens: u64,
    pub(crate) streamed_input: Option<Tokens>,
    pub(crate) last_input: Option<MeasuredInput>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued,
    Running,
    Parked,
}

/// A model's reply, and the calls it made. A call that the caller proposes is a step with no reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub author: Arc<Model>,
    pub blocks: Arc<[Block]>,
    pub calls: Vec<Call>,
    /// The most that the model is still sent of each of the calls' results.
    pub result_bytes: usize,
    /// What the model was told was wrong with this reply.
    pub correction: Option<Arc<str>>,
    /// What the model signed before this reply is no longer sent.
    pub forgot_reasoning: bool,
}

/// Where the run is in its lane. A run stays with the model that last worked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LanePosition {
    pub position: usize,
    /// These three count within the current step.
    pub model_failures: u32,
    pub models_given_up: usize,
    pub retries: u32,
    pub not_before_ms: i64,
}

/// A request whose true size the provider reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MeasuredInput {
    pub position: usize,
    pub counted: TokenCount,
    pub reported: u64,
}

/// What a worker should do now.
#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Recall,
    /// Look up the tool that the caller names.
    Propose(&'a PromptCall),
    Rule(&'a Call),
    Start(&'a Call),
    CallModel(&'a Model),
    /// Something is in flight, or a retry is not yet due.
    Wait,
    /// The run is parked or over.
    Leave,
}

impl Run {
    pub fn status(&self) -> Status {
        match &self.finished {
            Some(ending) if ending.outcome() == Outcome::Completed => Status::Completed,
            Some(ending) if !ending.cancelled_by.is_empty() => Status::Cancelled,
            Some(_) => Status::Failed,
            None if self.open_calls().any(Call::is_in_doubt)
                || self.asked_below().any(|asked| asked.quiet_at_ms.is_some()) =>
            {
                Status::ReconcileRequired
            }
            None if self.open_calls().any(Call::is_awaiting_approval)
                || self.asked_below().any(|asked| !asked.is_question) =>
            {
                Status::WaitingApproval
            }
            None if self.open_calls().any(|call| call.open_question().is_some())
                || self.asked_below().next().is_some() =>
            {
                Status::WaitingInput
            }
            None if self.phase == Phase::Parked && self.open_calls().any(Call::waits_for_caller) => {
                Status::WaitingCaller
            }
            None if self.phase == Phase::Queued => Status::Queued,
            None => Status::Running,
        }
    }

    pub fn next(&self, now_ms: i64) -> Next<'_> {
        if self.finished.is_some() || self.phase == Phase::Parked {
            return Next::Leave;
        }
        let first_in = |state: CallState| self.open_calls().find(|call| call.state == state);
        if self.stopping.is_some() {
            // Only a write's task can be ready now, and starting that only asks about it.
            first_in(CallState::Ready).filter(|call| call.task.is_some()).map_or(Next::Wait, Next::Start)
        } else if let Some(call) = first_in(CallState::Proposed) {
            Next::Rule(call)
        } else if let Some(call) = first_in(CallState::Ready) {
            Next::Start(call)
        } else if self.model_call.is_some() || self.open_calls().next().is_some() {
            Next::Wait
        } else {
            self.next_from_proposer(now_ms)
        }
    }

    fn next_from_proposer(&self, now_ms: i64) -> Next<'_> {
        let reads_memory = self.terms.memory.as_ref().is_some_and(|memory| memory.read && !memory.scopes.is_empty());
        match self.terms.proposer() {
            Proposer::Caller => self.prompt().call.as_ref().map_or(Next::Wait, Next::Propose),
            _ if reads_memory && !self.has_recalled => Next::Recall,
            _ if now_ms < self.lane.not_before_ms => Next::Wait,
            Proposer::Unspecified | Proposer::ModelForClient => Next::CallModel(self.model()),
        }
    }

    /// The call that is all of this run's work, once it has been proposed, and as it was last amended.
    pub fn only_call(&self) -> Option<&Call> {
        self.calls().next_back().filter(|_| self.terms.proposer() == Proposer::Caller)
    }

    /// When the passing of time alone next changes anything for a worker.
    pub fn next_timer_ms(&self, now_ms: i64) -> Option<i64> {
        if self.stopping.is_some() {
            return None;
        }
        let left_ms = self.limits().max_duration_ms.saturating_sub(self.active_ms);
        let ceiling = (self.phase == Phase::Running).then(|| self.updated_at_ms.saturating_add_unsigned(left_ms));
        let retry = Some(self.lane.not_before_ms).filter(|due| *due > now_ms);
        let questions = self.open_calls().filter_map(Call::open_question).filter(|asked| asked.is_live);
        questions.map(|asked| asked.expires_at_ms).chain(ceiling).chain(retry).min()
    }

    /// The last thing that a model said, or was saying.
    pub fn text(&self) -> String {
        if !self.streamed_text.is_empty() {
            return self.streamed_text.clone();
        }
        let steps = if self.value.is_some() || !self.judgements.is_empty() { &self.steps } else { self.own_steps() };
        steps.iter().rev().map(|step| step.text()).find(|text| !text.is_empty()).unwrap_or_default()
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.steps.iter().flat_map(|step| &step.calls)
    }

    /// Those that the model had read when it proposed the call.
    pub(crate) fn steps_before(&self, call: &Call) -> &[Arc<Step>] {
        let own = self.steps.iter().rposition(|step| step.calls.iter().any(|each| each.id() == call.id()));
        &self.steps[..own.unwrap_or(self.steps.len())]
    }

    /// Calls without a result. Only the last step can have any.
    pub fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.last().into_iter().flat_map(|step| &step.calls).filter(|call| !call.has_ended())
    }

    pub fn call(&self, id: &str) -> Option<&Call> {
        self.calls().rev().find(|call| call.id() == id)
    }

    pub fn call_by_digest(&self, digest: &str) -> Option<&Call> {
        self.calls().rev().find(|call| !digest.is_empty() && call.digest == digest)
    }

    pub fn is_busy(&self) -> bool {
        self.model_call.is_some() || self.open_calls().any(|call| call.state == CallState::InFlight)
    }

    /// The model of the call in flight, or of the next one.
    pub fn model(&self) -> &Model {
        &self.terms.models[self.lane.position]
    }

    pub fn prompt(&self) -> &Prompt {
        static ERASED: LazyLock<Prompt> = LazyLock::new(Prompt::default);
        self.terms.prompt.as_ref().unwrap_or(&ERASED)
    }

    pub fn limits(&self) -> Limits {
        self.terms.limits.unwrap_or_default()
    }

    pub fn cancelled_by(&self) -> Option<&str> {
        let ending = self.finished.as_ref().or(self.stopping.as_ref())?;
        Some(&*ending.cancelled_by).filter(|by| !by.is_empty())
    }

    pub fn budget(&self) -> Budget {
        self.terms.budget.unwrap_or_default()
    }

    /// What open children have been allowed is not left.
    pub(crate) fn cap_left(&self) -> u64 {
        let lent: u64 = self.open_children().map(|child| child.allowance().cap_micros).sum();
        self.budget().cap_micros.saturating_sub(self.counted_micros).saturating_sub(lent)
    }

    pub(crate) fn hold_left(&self) -> u64 {
        let lent: u64 = self.open_children().map(|child| child.allowance().hold_micros).sum();
        self.budget().hold_micros.saturating_sub(self.usage.billed_micros).saturating_sub(lent)
    }
}

impl Step {
    pub fn text(&self) -> String {
        text_of(&self.blocks)
    }
}

/// What a reply says, without its calls and its provider's own blocks.
pub fn text_of(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match &block.kind {
        Some(block::Kind::Text(text)) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}
