//! Forks: what one takes from its origin, and which of its calls that recording answers.
//!
//! A fork's terms hold all that it needs of its origin, so it never reads another run's log.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use crate::{
    Call, CallState, Chain, Commit, Executor, Message, Run, RunKey, SEARCH_TOOLS, Step,
    events::{
        Admitted, Answered, CallFailed, CallProposed, CallReplayed, Claimant, FailureCode, Fate, ForkTools, MemoryRead,
        MessageReceived, PastMessage, PastStep, RecordedCall, Recording, Tier, event::Kind,
    },
};

const UNKNOWN: &str = "This call was made before, and it is not known what came of it. It is not sent again.";

pub fn is_rehearsal(terms: &Admitted) -> bool {
    terms.fork.as_ref().is_some_and(|fork| fork.tools() != ForkTools::Live)
}

/// The run as its model call of that number, from 1, was starting.
pub fn at_step<'a>(key: &RunKey, commits: impl IntoIterator<Item = &'a Commit>, step: u32) -> Option<Run> {
    let (mut chain, mut calls) = (Chain::new(key.clone()), 0);
    for commit in commits {
        chain.extend(commit);
        for (_, event) in commit.events() {
            let Kind::ModelStarted(started) = event else { continue };
            calls += 1;
            if calls == step {
                return chain.run.map(|run| Run { model_call: Some(started.clone()), ..run });
            }
        }
    }
    None
}

impl Run {
    pub fn is_rehearsal(&self) -> bool {
        is_rehearsal(&self.terms)
    }

    /// Without those that a fork began with.
    pub fn own_steps(&self) -> &[Arc<Step>] {
        &self.steps[self.terms.recording.as_ref().map_or(0, |past| past.steps.len())..]
    }

    pub fn own_calls(&self) -> impl Iterator<Item = &Call> {
        self.own_steps().iter().flat_map(|step| &step.calls)
    }

    pub fn own_messages(&self) -> &[Message] {
        &self.messages[self.terms.recording.as_ref().map_or(0, |past| past.messages.len())..]
    }

    /// The acceptance criteria, and then those that an evaluation only wants judged.
    pub fn criteria(&self) -> Vec<&String> {
        self.prompt().acceptance.iter().chain(self.terms.recording.iter().flat_map(|past| &past.criteria)).collect()
    }

    /// For a fork that starts where `earlier`, a past state of this run, stood. `child_wrote` is asked of each delegation.
    pub fn recording_from(&self, earlier: &Self, child_wrote: &dyn Fn(&Call) -> bool) -> Recording {
        let steps = earlier.steps.iter().map(|step| PastStep {
            author: Some((*step.author).clone()),
            blocks: step.blocks.to_vec(),
            calls: self.recorded_in(step, child_wrote),
            result_bytes: (step.result_bytes < usize::MAX).then_some(step.result_bytes as u64),
            correction: step.correction.as_deref().map(str::to_owned),
            forgot_reasoning: step.forgot_reasoning,
        });
        let messages = earlier.messages.iter();
        let recalled = earlier.recalled.iter();
        let mut calls = Vec::from_iter(
            self.steps[earlier.steps.len()..].iter().flat_map(|step| self.recorded_in(step, child_wrote)),
        );
        // A fork of a fork can still meet a call that only the first origin made.
        let is_new = |old: &&RecordedCall| self.calls().all(|call| !call.is_same_as(&old.tool, &old.arguments_json));
        calls.extend(self.terms.recording.iter().flat_map(|past| &past.calls).filter(is_new).cloned());
        Recording {
            steps: steps.collect(),
            messages: messages
                .map(|it| PastMessage { text: it.said.text.clone(), after_steps: it.after_steps as u32 })
                .collect(),
            recalled: recalled
                .map(|(scope, text)| MemoryRead { scope: (*scope).into(), count: 1, recalled: vec![text.to_string()] })
                .collect(),
            has_recalled: true,
            window: Some(earlier.window),
            repairs: earlier.repairs,
            answered: earlier.awaits_verdict.then(|| Answered {
                value_json: earlier.value.as_deref().unwrap_or_default().to_owned(),
                to_be_judged: true,
            }),
            calls,
            ..Recording::default()
        }
    }

    /// Each call that the step's reply made.
    pub fn recorded_in(&self, step: &Step, child_wrote: &dyn Fn(&Call) -> bool) -> Vec<RecordedCall> {
        let written = step.calls.iter().filter(|call| call.proposed.amends.is_empty());
        written.map(|call| self.record_of(step, call, child_wrote)).collect()
    }

    /// Those that it made or that a person rejected, in the form that a person gave them too, and those that its origin made.
    pub fn recorded_writes(&self) -> Vec<RecordedCall> {
        let own = self.own_steps().iter().flat_map(|step| {
            step.calls.iter().filter(|call| call.replay.is_none()).map(|call| self.record_of(step, call, &|_| false))
        });
        let is_made_write = |call: &RecordedCall| {
            matches!(call.fate(), Fate::Made | Fate::Rejected) && !call.traits.as_ref().is_some_and(|it| it.read_only)
        };
        self.recorded().cloned().chain(own).filter(is_made_write).collect()
    }

    fn record_of(&self, step: &Step, written: &Call, child_wrote: &dyn Fn(&Call) -> bool) -> RecordedCall {
        let (call, remarks) = step.remarks_on(written);
        let unanswered = if call.state == CallState::HandedOver { ("null", false) } else { (UNKNOWN, true) };
        let (answer, is_error) = call.answer().unwrap_or(unanswered);
        let is_unanswered = |failed: &CallFailed| {
            failed.code() == FailureCode::Withdrawn
                || failed.code() == FailureCode::Cancelled
                || failed.retryable && !call.is_read_only() && call.child.is_none()
        };
        let earlier = call.replay.as_ref().and_then(|_| self.recorded_like(call, |_| true).next());
        let fate = match (&call.state, &call.replay) {
            (_, Some(replay)) if replay.diverges => Fate::Unsent,
            (_, Some(_)) => earlier.map_or(Fate::Unsent, RecordedCall::fate),
            _ if call.decision.as_ref().is_some_and(|(said, _)| !said.approved) => Fate::Rejected,
            _ if call.verdict.is_none() => Fate::Unspecified,
            // A rehearsal takes limits to be unused, so it could not tell whether one would deny the call again.
            _ if call.tier() == Tier::Deny && call.verdict.as_ref().is_some_and(|it| it.notices.is_empty()) => {
                Fate::Denied
            }
            (CallState::Failed(failed), _) if is_unanswered(failed) => Fate::Unsent,
            _ if call.attempts == 0 => Fate::Unsent,
            _ => Fate::Made,
        };
        RecordedCall {
            tool: written.proposed.tool.clone(),
            arguments_json: written.proposed.arguments_json.clone(),
            traits: written.proposed.traits.clone(),
            fate: fate.into(),
            answer: answer.to_owned(),
            whole_text: call.whole_text.as_deref().unwrap_or_default().to_owned(),
            is_error,
            remarks,
            labels: call.labels_seen().cloned().collect(),
            is_write: call.has_outside_effects() || child_wrote(call) || earlier.is_some_and(|it| it.is_write),
        }
    }

    /// Of a fork: all of its origin's calls.
    pub fn recorded(&self) -> impl Iterator<Item = &RecordedCall> {
        self.terms.recording.iter().flat_map(|past| past.steps.iter().flat_map(|step| &step.calls).chain(&past.calls))
    }

    fn recorded_like<'a>(
        &'a self,
        call: &'a Call,
        is_wanted: impl Fn(Fate) -> bool,
    ) -> impl Iterator<Item = &'a RecordedCall> {
        let arguments = self.comparable(&call.proposed.arguments_json);
        self.recorded().filter(move |it| {
            it.tool == call.proposed.tool && is_wanted(it.fate()) && self.comparable(&it.arguments_json) == arguments
        })
    }

    /// Without the arguments that the fork ignores.
    pub fn comparable<'a>(&self, arguments_json: &'a str) -> Cow<'a, str> {
        let ignored = self.terms.recording.as_ref().map_or(&[][..], |past| &past.ignored_arguments);
        match (!ignored.is_empty()).then(|| serde_json::from_str(arguments_json)) {
            Some(Ok(Value::Object(mut arguments))) => {
                arguments.retain(|name, _| !ignored.contains(name));
                praxa_json::canonical(&arguments.into()).into()
            }
            _ => arguments_json.into(),
        }
    }

    /// The nth of several equal calls gets the nth answer, and any further one the last.
    pub(crate) fn recorded_answer<'a>(&'a self, call: &'a Call) -> Option<&'a RecordedCall> {
        let is_answer = |fate| fate == Fate::Made || fate == Fate::Rejected && self.is_rehearsal();
        let arguments = self.comparable(&call.proposed.arguments_json);
        let answered = self.calls().filter(|other| {
            other.replay.is_some()
                && other.proposed.tool == call.proposed.tool
                && self.comparable(&other.proposed.arguments_json) == arguments
        });
        self.recorded_like(call, is_answer).take(answered.count() + 1).last()
    }

    /// Whether a live fork's call is a write that has been made already.
    pub(crate) fn has_made(&self, call: &Call) -> bool {
        let is_write =
            !call.is_read_only() && !matches!(call.executor, Executor::Child | Executor::Person | Executor::Toolbox);
        is_write && !self.is_rehearsal() && self.recorded_answer(call).is_some()
    }

    /// Whether a rehearsal keeps the call from its executor, whatever policy says.
    pub fn only_plays(&self, call: &Call) -> bool {
        let Some(fork) = self.terms.fork.as_ref().filter(|_| self.is_rehearsal()) else { return false };
        let can_read =
            matches!(call.executor, Executor::Server | Executor::Memory | Executor::Caller(Claimant::Worker));
        let reads =
            fork.tools() == ForkTools::Reads && call.is_read_only() && can_read || call.executor == Executor::Library;
        call.proposed.tool != SEARCH_TOOLS && (!reads || self.recorded_answer(call).is_some())
    }

    /// A fork opens as its origin stood.
    pub(crate) fn with_its_past(mut self) -> Self {
        let terms = self.terms.clone();
        let Some(past) = &terms.recording else { return self };
        let mut numbers = 1..;
        for step in &past.steps {
            let calls = step.calls.iter().zip(&mut numbers).map(|(call, number)| self.inherited(call, number));
            let step = Step {
                author: step.author.clone().unwrap_or_default().into(),
                blocks: step.blocks[..].into(),
                calls: calls.collect(),
                result_bytes: step.result_bytes.map_or(usize::MAX, |bytes| bytes as usize),
                correction: step.correction.as_deref().map(Into::into),
                forgot_reasoning: step.forgot_reasoning,
            };
            self.steps.push(step.into());
        }
        self.messages.extend(past.messages.iter().map(|message| Message {
            said: MessageReceived { text: message.text.clone(), ..MessageReceived::default() }.into(),
            after_steps: message.after_steps as usize,
            at_ms: self.created_at_ms,
        }));
        for read in past.recalled.iter().filter(|_| terms.memory.as_ref().is_some_and(|memory| memory.read)) {
            self.recalled.extend(read.recalled.iter().map(|text| (read.scope(), text.as_str().into())));
        }
        (self.has_recalled, self.window, self.repairs) =
            (past.has_recalled, past.window.unwrap_or_default(), past.repairs);
        self.awaits_verdict = past.answered.is_some();
        self.value =
            past.answered.as_ref().map(|it| it.value_json.as_str()).filter(|it| !it.is_empty()).map(Into::into);
        self
    }

    fn inherited(&self, recorded: &RecordedCall, number: usize) -> Call {
        let RecordedCall { tool, arguments_json, traits, answer, remarks, labels, .. } = recorded.clone();
        let is_repeated_read = !recorded.is_error
            && traits.as_ref().is_some_and(|traits| traits.read_only)
            && self.calls().any(|it| it.is_same_as(&tool, &arguments_json) && it.answer() == Some((&answer, false)));
        let (call_id, summary) = (crate::call::id_of(number), crate::summary(&tool, &arguments_json));
        let proposed = CallProposed { call_id, tool, traits, arguments_json, summary, amends: String::new() };
        let mut call = Call::new(proposed, self.created_at_ms, 0);
        call.replay = Some(CallReplayed { labels, remarks, ..CallReplayed::default() }.into());
        call.is_repeated_read = is_repeated_read;
        if recorded.is_error {
            call.state = CallState::Failed(CallFailed { message: answer, ..CallFailed::default() });
        } else {
            call.complete(&answer, &recorded.whole_text);
        }
        call
    }
}
