//! Model calls: fitting them to the budget, charging them, and retrying along the lane.

use super::{Draft, Effect, ModelFault, ModelReply, Reading, Refusal, ReportedTokens, Reservation, ending};
use crate::{
    Next,
    context::likely,
    events::{
        FailureCode, FinishReason, Finished, Model, ModelEnded, ModelResult, ModelStarted, Outcome, Price,
        RetryScheduled, TokenCount, Tokens, event::Kind,
    },
    money::{self, MIN_USEFUL_OUTPUT_TOKENS},
};

const FIRST_BACKOFF_MS: u64 = 500;
const MAX_BACKOFF_MS: u64 = 8_000;
/// Rate limits are mostly by the minute.
const MAX_BUSY_BACKOFF_MS: u64 = 40_000;
/// A provider that asks for a longer wait is given up on.
const MAX_RETRY_AFTER_MS: u64 = 60_000;

impl Draft {
    pub(super) fn start_model(&mut self, extra_size: TokenCount, setting_hash: String) -> Result<(), Refusal> {
        let Next::CallModel(model) = self.next() else { return Err(Refusal::Stale) };
        let (model, judges) = (model.clone(), self.run.awaits_verdict);
        let (size, input) = if judges { (extra_size, extra_size) } else { self.fit_window(extra_size) };

        let mut wanted = model.max_output_tokens;
        if model.context_tokens > 0 {
            wanted = wanted.min(model.context_tokens.saturating_sub(input.typical).max(MIN_USEFUL_OUTPUT_TOKENS));
        }
        let affordable = self.affordable_output(input.conservative);
        if affordable < wanted.min(MIN_USEFUL_OUTPUT_TOKENS) {
            self.stop_at_cost_ceiling();
            return Ok(());
        }
        self.record(Kind::ModelStarted(ModelStarted {
            position: self.run.lane.position as u32,
            model: model.id.clone(),
            max_output_tokens: wanted.min(affordable),
            cut_by_budget: affordable < wanted,
            estimated_input_tokens: input.typical,
            input_size: Some(size),
            setting_hash,
            judges,
        }));
        self.effects.push(Effect::CallModel);
        Ok(())
    }

    pub(super) fn skip_model(&mut self) -> Result<(), Refusal> {
        if !matches!(self.next(), Next::CallModel(_)) || self.run.fallbacks().next().is_none() {
            return Err(Refusal::Stale);
        }
        let reason = format!("{}: It keeps failing, so it is skipped for now.", self.run.model().id);
        let (lane, judges) = (self.run.lane, self.run.awaits_verdict);
        self.record(Kind::RetryScheduled(RetryScheduled {
            attempt: lane.retries + 1,
            position: ((lane.position + 1) % self.run.terms.models.len()) as u32,
            delay_ms: 0,
            reason,
            judges,
            // Once a model has failed, going round would come to that one first.
            postpones: lane.models_given_up == 0 && lane.model_failures == 0,
        }));
        Ok(())
    }

    pub(super) fn take_reply(&mut self, reply: ModelReply) -> Result<(), Refusal> {
        let cut_by_budget = self.run.model_call.as_ref().ok_or(Refusal::Stale)?.cut_by_budget;
        let ended = ModelEnded {
            blocks: reply.blocks,
            forgot_reasoning: reply.forgot_reasoning,
            sent: reply.sent.map(|sent| *sent),
            ..ModelEnded::default()
        };
        self.end_model_call(ModelResult::Replied, Some(reply.tokens), reply.finish_reason, ended);
        let max_steps = self.run.limits().max_steps;
        if let Reading::Verdicts(judged) = reply.reading {
            self.take_verdicts(judged, reply.finish_reason);
        } else if !reply.calls.is_empty() {
            self.propose(reply.calls);
            // No model would see their results, so the calls are not made.
            if !self.has_step_left() {
                self.stop(ending::ceiling(format!("The run reached its ceiling of {max_steps} steps.")));
            }
        } else if cut_by_budget && reply.finish_reason == FinishReason::Length {
            self.stop_at_cost_ceiling();
        } else {
            self.take_answer(reply.reading, reply.finish_reason);
        }
        Ok(())
    }

    pub(super) fn take_fault(&mut self, fault: ModelFault) -> Result<(), Refusal> {
        let ModelStarted { cut_by_budget, judges, input_size, .. } =
            self.run.model_call.clone().ok_or(Refusal::Stale)?;
        let ended = ModelEnded { sent: fault.sent.map(|sent| *sent), ..ModelEnded::default() };
        if fault.out_of_tokens && cut_by_budget {
            self.end_model_call(ModelResult::Abandoned, fault.tokens, FinishReason::Length, ended);
            self.stop_at_cost_ceiling();
            return Ok(());
        }
        self.end_model_call(ModelResult::Failed, fault.tokens, FinishReason::Unspecified, ended);

        let (lane, models) = (self.run.lane, self.run.terms.models.len());
        let reason = format!("{}: {}", self.run.model().id, fault.message);
        let (model, is_last) = (self.run.model(), self.run.fallbacks().next().is_none());
        let (max_attempts, max_backoff_ms) = match fault.is_busy && is_last {
            true => (model.max_attempts.max(model.max_attempts_when_busy), MAX_BUSY_BACKOFF_MS),
            false => (model.max_attempts, MAX_BACKOFF_MS),
        };
        let backoff_ms = (FIRST_BACKOFF_MS << (lane.model_failures - 1).min(16)).min(max_backoff_ms);
        let delay_ms = fault.retry_after_ms.unwrap_or(backoff_ms - backoff_ms * u64::from(fault.jitter) / 1024);
        let has_attempts = lane.model_failures < max_attempts;
        if fault.too_long && has_attempts && !judges && self.shorten(likely(input_size.unwrap_or_default()) / 2) {
            self.retry(lane.position, 0, reason);
        } else if fault.retryable && has_attempts && delay_ms <= MAX_RETRY_AFTER_MS {
            self.retry(lane.position, delay_ms, reason);
        } else if !is_last {
            self.retry((lane.position + 1) % models, 0, reason);
        } else {
            let code = if fault.interrupted { FailureCode::StreamInterrupted } else { FailureCode::Provider };
            let failure = ending::failure(code, reason, fault.retryable);
            self.stop(if judges {
                Finished {
                    outcome: Outcome::Partial.into(),
                    message: format!("The answer could not be judged. {}", failure.message),
                    ..failure
                }
            } else {
                failure
            });
        }
        Ok(())
    }

    pub(super) fn recover_model_call(&mut self) {
        if self.run.model_call.is_some() {
            self.abandon_model_call();
            self.withdraw_lost_text();
        }
    }

    pub(super) fn withdraw_lost_text(&mut self) {
        self.retry(self.run.lane.position, 0, "The worker making the model call was lost.".to_owned());
    }

    /// The provider bills a call that nobody waited for, so it is charged by estimate.
    pub(super) fn abandon_model_call(&mut self) {
        self.end_model_call(
            ModelResult::Abandoned,
            Some(self.run.reported_so_far()),
            FinishReason::Unspecified,
            ModelEnded::default(),
        );
    }

    pub(super) fn retry(&mut self, position: usize, delay_ms: u64, reason: String) {
        let (attempt, judges) = (self.run.lane.retries + 1, self.run.awaits_verdict);
        self.record(Kind::RetryScheduled(RetryScheduled {
            attempt,
            position: position as u32,
            delay_ms,
            reason,
            judges,
            postpones: false,
        }));
        self.reservation = Reservation::Clear;
    }

    fn end_model_call(
        &mut self,
        result: ModelResult,
        reported: Option<ReportedTokens>,
        finish_reason: FinishReason,
        reply: ModelEnded,
    ) {
        let Some(started) = &self.run.model_call else { return };
        let tokens = reported.map_or_else(Tokens::default, |reported| self.run.tokens_of(started, reported));
        let cost = self.run.cost(tokens);
        let owed = reported.map_or(0, |_| self.run.owed(tokens));
        let billed_micros = owed.min(self.run.hold_left());
        self.record(Kind::ModelEnded(ModelEnded {
            model: started.model.clone(),
            result: result.into(),
            finish_reason: finish_reason.into(),
            tokens: Some(tokens),
            estimated: reported.is_some_and(|reported| reported.input.is_none() || reported.output.is_none()),
            billed_micros,
            counted_micros: cost,
            excess_micros: owed - billed_micros,
            judges: started.judges,
            ..reply
        }));
        self.announce_usage();
    }

    /// Shortens the transcript if it would leave no room for a reply. Returns its size by our count, and calibrated.
    fn fit_window(&mut self, extra_size: TokenCount) -> (TokenCount, TokenCount) {
        let mut size = money::total([self.run.transcript_size(), extra_size]);
        let model = self.run.model();
        let room = model.context_tokens - model.max_output_tokens.min(model.context_tokens / 4);
        // Cutting well below the limit spares the provider's prompt cache for several steps.
        if room > 0
            && likely(self.calibrated(size)).max(size.typical) > room
            && self.shorten(likely(size).max(room).saturating_sub(room * 3 / 4))
        {
            size = money::total([self.run.transcript_size(), extra_size]);
        }
        let window = self.run.model().context_tokens;
        if window > 0 && size.typical > window {
            let message = format!(
                "The request does not fit the model's window of {window} tokens. Some servers then drop its start."
            );
            self.warn("context_exceeded".to_owned(), message);
        }
        (size, self.calibrated(size))
    }

    fn shorten(&mut self, surplus_tokens: u64) -> bool {
        let Some(window) = self.run.shortening(surplus_tokens) else { return false };
        self.record(Kind::ContextShortened(window));
        let message = "The run has outgrown the model's window, so its oldest tool results and exchanges are shortened or left out.";
        self.warn("context_shortened".to_owned(), message.to_owned());
        true
    }

    /// Once the provider has measured a request, only what was added since needs our rough count.
    fn calibrated(&self, size: TokenCount) -> TokenCount {
        match self.run.last_input.filter(|last| last.position == self.run.lane.position) {
            None => size,
            Some(last) => TokenCount {
                typical: last.reported.saturating_add(size.typical.saturating_sub(last.counted.typical)),
                conservative: last.reported.saturating_add(size.conservative.saturating_sub(last.counted.conservative)),
            },
        }
    }

    fn affordable_output(&self, input_tokens: u64) -> u64 {
        let micros = match self.run.model().own_key {
            true if self.run.own_key_fee() > self.run.hold_left() => return 0,
            true => self.run.cap_left(),
            false => self.run.cap_left().min(self.run.hold_left()),
        };
        // The true count may fall in any tier up to ours.
        let prices = self.run.prices_up_to(input_tokens);
        prices.map(|price| money::affordable_output(price, input_tokens, micros).unwrap_or(0)).min().unwrap_or(0)
    }
}

impl crate::Run {
    /// What the reply in flight would be billed, if it were abandoned now.
    pub fn in_flight_estimate_micros(&self) -> Option<u64> {
        let tokens = self.tokens_of(self.model_call.as_ref()?, self.reported_so_far());
        Some(self.owed(tokens).min(self.hold_left()))
    }

    fn cost(&self, tokens: Tokens) -> u64 {
        money::cost(self.prices_up_to(money::all_input(tokens)).last().unwrap_or_default(), tokens)
    }

    /// The model's base price, and those of the tiers that this much input reaches.
    fn prices_up_to(&self, input_tokens: u64) -> impl Iterator<Item = Price> {
        let pricing = self.terms.pricing.as_ref();
        let base = pricing.and_then(|pricing| pricing.models.get(self.lane.position)).copied().unwrap_or_default();
        [base]
            .into_iter()
            .chain(pricing.into_iter().flat_map(move |pricing| money::tiers(pricing, self.model(), input_tokens)))
    }

    /// The models of the lane that this step has not tried yet, but for the current one.
    pub fn fallbacks(&self) -> impl Iterator<Item = &Model> {
        let models = &self.terms.models;
        let left = models.len().saturating_sub(self.lane.models_given_up + 1);
        models.iter().cycle().skip(self.lane.position + 1).take(left)
    }

    fn owed(&self, tokens: Tokens) -> u64 {
        if self.model().own_key { self.own_key_fee() } else { self.cost(tokens) }
    }

    fn reported_so_far(&self) -> ReportedTokens {
        self.streamed_input.map_or_else(ReportedTokens::default, |tokens| ReportedTokens {
            input: Some(tokens.input),
            output: None,
            cache_read: tokens.cache_read,
            cache_write: tokens.cache_write,
        })
    }

    /// Estimates stand in for what the provider did not report.
    fn tokens_of(&self, started: &ModelStarted, reported: ReportedTokens) -> Tokens {
        Tokens {
            input: reported.input.unwrap_or(started.estimated_input_tokens),
            output: reported.output.unwrap_or(self.streamed_tokens.min(started.max_output_tokens)),
            cache_read: reported.cache_read,
            cache_write: reported.cache_write,
        }
    }

    fn own_key_fee(&self) -> u64 {
        self.terms.pricing.as_ref().map_or(0, |pricing| pricing.own_key_fee_micros)
    }
}
