//! Questions from the model and from tool servers, their answers, and messages that steer a run.

use serde_json::{Value, json};

use super::{Draft, Refusal};
use crate::{
    ASK, Call, CallState, Executor,
    events::{
        CallStarted, FailureCode, InputRequested, MessageReceived, Proposer, Question, QuestionAnswered, QuestionAsked,
        event::Kind,
    },
};

/// Of one call. It also bounds how often a server can have its call sent again.
const MAX_QUESTIONS: usize = 20;
const MAX_MESSAGES: usize = 100;
/// A call that is held open keeps its worker, and is lost with it.
const MAX_LIVE_MS: u64 = 10 * 60 * 1000;

impl Draft {
    pub(super) fn ask_for_model(&mut self, call: &Call) {
        let arguments: Value = serde_json::from_str(&call.proposed.arguments_json).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let choices = arguments["choices"].as_array().into_iter().flatten().map(text).collect();
        let (call_id, tool, labels) = (call.id().to_owned(), ASK.to_owned(), call.labels().to_vec());
        self.record(Kind::CallStarted(CallStarted { call_id, tool, labels, ..CallStarted::default() }));
        self.ask(call, Question { text: text(&arguments["question"]), choices, ..Question::default() }, false);
    }

    pub(super) fn request_input(&mut self, call: &Call, questions: Vec<Question>, state: Option<String>) {
        if self.run.is_rehearsal() {
            let message = "The tool asked for input, which nobody can give.".to_owned();
            return self.fail_call(call.id(), FailureCode::Tool, message, false);
        } else if call.asked.len() + questions.len() > MAX_QUESTIONS || call.attempts as usize > MAX_QUESTIONS {
            let message = format!("The tool asked for input more than {MAX_QUESTIONS} times.");
            return self.fail_call(call.id(), FailureCode::Tool, message, false);
        }
        self.record(Kind::InputRequested(InputRequested { call_id: call.id().to_owned(), questions, state }));
        self.ask_next(call.id());
    }

    pub(super) fn ask_first(&mut self, call_id: &str, question: Question) -> Result<(), Refusal> {
        let call = self.call_in(call_id, CallState::Ready)?;
        if call.asked.len() >= MAX_QUESTIONS || self.run.stopping.is_some() || self.run.is_rehearsal() {
            return self.withhold(call_id, format!("The call was not made. {}", question.text));
        }
        self.ask(&call, question, false);
        Ok(())
    }

    pub(super) fn ask_live(&mut self, call_id: &str, question: Question) -> Result<(), Refusal> {
        let call = self.call_in(call_id, CallState::InFlight)?;
        if self.run.stopping.is_some() || call.open_question().is_some() || call.asked.len() >= MAX_QUESTIONS {
            return Err(Refusal::Stale);
        }
        self.ask(&call, question, true);
        Ok(())
    }

    pub(super) fn answer(&mut self, question_id: &str, answer: QuestionAnswered) -> Result<(), Refusal> {
        let is_it = |asked: &QuestionAsked| asked.question_id == question_id && self.now_ms < asked.expires_at_ms;
        let call = self.run.open_calls().find(|call| call.open_question().is_some_and(is_it)).cloned();
        let call = call.ok_or(Refusal::NoSuchQuestion)?;
        let (call_id, is_declined) = (call.id().to_owned(), answer.is_declined);
        let result_json = json!({"content": [{"type": "text", "text": answer.text}]}).to_string();
        // With no key there is no way to tell the server of a refusal.
        let has_key = call.asked.last().is_some_and(|asked| !asked.key().is_empty());
        self.record(Kind::QuestionAnswered(QuestionAnswered { call_id: call_id.clone(), ..answer }));
        if is_declined && !has_key {
            self.fail_call(&call_id, FailureCode::NotAuthorized, "The person declined to answer.".to_owned(), false);
        } else if call.executor == Executor::Person {
            self.complete_call(call_id, result_json);
        } else {
            self.ask_next(&call_id);
        }
        Ok(())
    }

    pub(super) fn expire_questions(&mut self) {
        let now_ms = self.now_ms;
        self.close_live_questions(|asked| now_ms >= asked.expires_at_ms);
        let overdue = self.run.open_calls().filter(|call| call.is_asking() && self.is_overdue(call));
        for call_id in Vec::from_iter(overdue.map(|call| call.id().to_owned())) {
            self.fail_call(
                &call_id,
                FailureCode::ToolTimeout,
                "Nobody answered the question in time.".to_owned(),
                false,
            );
        }
    }

    /// Each server is then told that no answer is coming.
    pub(super) fn close_live_questions(&mut self, is_due: impl Fn(&QuestionAsked) -> bool) {
        let due = self.run.open_calls().filter_map(Call::open_question).filter(|asked| asked.is_live && is_due(asked));
        for call_id in Vec::from_iter(due.map(|asked| asked.call_id.clone())) {
            self.record(Kind::QuestionAnswered(QuestionAnswered { call_id, ..QuestionAnswered::default() }));
        }
    }

    pub(super) fn steer(&mut self, message: MessageReceived) -> Result<(), Refusal> {
        if self.run.said_with_key(&message.key_hash).is_some() {
            return Ok(());
        } else if let Some(ending) = &self.run.stopping {
            return Err(Refusal::of_ending(ending));
        } else if self.run.terms.proposer() != Proposer::Unspecified {
            return Err(Refusal::Unsteerable("its caller has the loop, so tell that"));
        } else if !self.has_step_left() {
            return Err(Refusal::Unsteerable("it has no step left"));
        } else if self.run.messages.len() >= MAX_MESSAGES {
            return Err(Refusal::Unsteerable("it has had the 100 that a run may have"));
        }
        let has_reply = self.run.model_call.is_some() || self.run.awaits_verdict;
        self.abandon_model_call();
        self.record(Kind::MessageReceived(message));
        if has_reply {
            self.retry(self.run.lane.position, 0, "A message has come, so the reply is withdrawn.".to_owned());
        }
        self.close_live_questions(|_| true);
        let is_unstarted = |call: &&Call| {
            matches!(call.state, CallState::Proposed | CallState::Ready) && call.task.is_none()
                || call.is_awaiting_approval()
                || call.is_offered()
                || call.is_asking()
        };
        for call_id in Vec::from_iter(self.run.open_calls().filter(is_unstarted).map(|call| call.id().to_owned())) {
            self.withdraw(&call_id);
        }
        Ok(())
    }

    pub(super) fn has_unread_message(&self) -> bool {
        self.run.messages.last().is_some_and(|message| message.after_steps == self.run.steps.len())
    }

    pub(super) fn withdraw(&mut self, call_id: &str) {
        let told = "This call was withdrawn, because a new message came before it was made.".to_owned();
        self.fail_call(call_id, FailureCode::Withdrawn, told, false);
    }

    /// Of a server's request for input. With none left, the call is sent again.
    fn ask_next(&mut self, call_id: &str) {
        let Ok(call) = self.call_in(call_id, CallState::Ready) else { return };
        let next =
            call.resumption.as_ref().and_then(|asked| asked.request.questions.get(call.asked.len() - asked.first));
        if let Some(question) = next.filter(|_| self.run.stopping.is_none()) {
            self.ask(&call, question.clone(), false);
        }
    }

    fn ask(&mut self, call: &Call, question: Question, is_live: bool) {
        let ttl_ms = self.run.limits().question_ttl_ms.min(if is_live { MAX_LIVE_MS } else { u64::MAX });
        self.record(Kind::QuestionAsked(QuestionAsked {
            call_id: call.id().to_owned(),
            question_id: match call.asked.len() {
                0 => call.id().to_owned(),
                earlier => format!("{}-{}", call.id(), earlier + 1),
            },
            tool: call.proposed.tool.clone(),
            expires_at_ms: self.now_ms.saturating_add_unsigned(ttl_ms),
            is_live,
            question: Some(question),
        }));
    }
}
