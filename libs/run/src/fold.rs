//! The legal transitions. Deciding and recovering both go through here.

use std::sync::Arc;

use crate::{
    Asked, Call, CallState, Claim, Executor, Message, Phase, Reconciliation, Resumption, Run, RunKey, Step,
    context::EXCERPT_BYTES,
    events::{
        Admitted, CallClaimed, CallReported, ChildEnded, Claimant, ContextShortened, Finding, ModelEnded, ModelResult,
        Proposer, QuestionAnswered, QuestionAsked, RetryScheduled, Tier, event::Kind,
    },
    family::Child,
    money,
    state::{LanePosition, MeasuredInput},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IllegalEvent(pub(crate) &'static str);

type Folded = Result<(), IllegalEvent>;

fn require(condition: bool, complaint: &'static str) -> Folded {
    condition.then_some(()).ok_or(IllegalEvent(complaint))
}

impl Run {
    /// The run before anything had happened to it.
    pub fn as_admitted(&self) -> Self {
        Self::open(self.key.clone(), self.request_id.clone(), self.terms.clone(), self.created_at_ms)
    }

    pub(crate) fn open(key: RunKey, request_id: String, terms: Arc<Admitted>, at_ms: i64) -> Self {
        let run = Self {
            key,
            request_id,
            terms,
            created_at_ms: at_ms,
            updated_at_ms: at_ms,
            phase: Phase::Queued,
            claim: 0,
            steps: Vec::new(),
            messages: Vec::new(),
            usage: Default::default(),
            model_call: None,
            stopping: None,
            finished: None,
            estimated: false,
            value: None,
            awaits_verdict: false,
            judgements: Vec::new(),
            repairs: 0,
            recalled: Vec::new(),
            has_recalled: false,
            window: ContextShortened::default(),
            active_ms: 0,
            takeovers: 0,
            counted_micros: 0,
            announced_usage: Default::default(),
            warnings: Vec::new(),
            lane: LanePosition::default(),
            reserved: 0,
            streamed_text: String::new(),
            streamed_tokens: 0,
            streamed_input: None,
            last_input: None,
        };
        run.with_its_past()
    }

    pub(crate) fn apply(&mut self, event: &Kind, at_ms: i64) -> Folded {
        require(self.finished.is_none(), "an event follows the end of the run")?;
        let had_no_worker =
            matches!(event, Kind::Claimed(_)) || matches!(event, Kind::ModelStreamed(it) if it.is_filler);
        if self.phase == Phase::Running && !had_no_worker {
            self.active_ms += at_ms.saturating_sub(self.updated_at_ms).max(0).unsigned_abs();
        }
        (self.updated_at_ms, self.reserved) = (self.updated_at_ms.max(at_ms), 0);

        match event {
            Kind::Admitted(_) | Kind::HoldFenced(_) => return Err(IllegalEvent("the run was already admitted")),
            Kind::Claimed(claimed) => {
                self.takeovers += u32::from(self.is_busy());
                (self.claim, self.phase) = (claimed.token, Phase::Running);
            }
            Kind::Queued(_) | Kind::Woken(_) => self.phase = Phase::Queued,
            Kind::Parked(_) => self.phase = Phase::Parked,
            Kind::Warned(warned) => self.warnings.push((warned.code.clone(), warned.message.clone())),
            Kind::UsageTotalled(usage) => self.announced_usage = *usage,
            Kind::StopRequested(stop) => self.stopping.clone_from(&stop.ending),
            Kind::Finished(ending) => self.finished = Some(ending.clone()),

            Kind::ModelStarted(started) => {
                require(self.model_call.is_none() && self.open_calls().next().is_none(), "a model call came early")?;
                self.model_call = Some(started.clone());
                self.usage.model_calls += 1;
                (self.phase, self.streamed_tokens, self.streamed_input) = (Phase::Running, 0, None);
            }
            Kind::ModelStreamed(streamed) => {
                require(self.model_call.is_some(), "text came without a model call")?;
                self.streamed_text.push_str(&streamed.text);
                (self.streamed_tokens, self.streamed_input, self.reserved) =
                    (streamed.estimated_output_tokens, streamed.reported_input, streamed.reserved);
            }
            Kind::ReasoningBegan(_) | Kind::MemoryWritten(_) | Kind::OutputGiven(_) | Kind::ComponentShown(_) => {}
            Kind::MemoryRead(read) => {
                self.recalled.extend(read.recalled.iter().map(|text| (read.scope(), text.as_str().into())))
            }
            Kind::Embedded(used) => {
                self.usage.input_tokens = self.usage.input_tokens.saturating_add(used.tokens);
                self.usage.model_calls += 1;
                self.estimated |= used.estimated;
                self.charge(used.billed_micros, used.billed_micros);
            }
            Kind::RecallEnded(_) => self.has_recalled = true,
            Kind::ContextShortened(window) => self.shorten(*window),
            Kind::Answered(answered) => {
                self.value = (!answered.value_json.is_empty()).then(|| answered.value_json.as_str().into());
                (self.awaits_verdict, self.repairs) = (answered.to_be_judged, 0);
            }
            Kind::Judged(judged) => {
                self.judgements.push(judged.clone());
                self.awaits_verdict = false;
            }
            Kind::CorrectionAsked(correction) => {
                self.last_step()?.correction = Some(correction.text.as_str().into());
                // An answer that was sent back by the judge had fitted the schema.
                self.repairs += u32::from(self.value.take().is_none());
            }
            Kind::ModelEnded(ended) => self.end_model_call(ended)?,
            Kind::RetryScheduled(retry) => self.schedule_retry(retry, at_ms)?,

            Kind::CallProposed(proposed) => {
                if self.terms.proposer() == Proposer::Caller && proposed.amends.is_empty() {
                    require(self.steps.is_empty(), "a caller proposed a second call")?;
                    self.begin_step(&ModelEnded::default());
                }
                let call = Call::new(proposed.clone(), at_ms, self.usage.billed_micros);
                self.last_step()?.calls.push(call);
            }
            Kind::CallRuled(ruled) => {
                // A second ruling is the current pack's denial of a call about to start.
                let call = self.call_in(&ruled.call_id, |state| {
                    matches!(state, CallState::Proposed | CallState::Ready | CallState::Offered { .. })
                })?;
                let is_by_worker = !call.is_offered();
                call.verdict.clone_from(&ruled.verdict);
                call.digest.clone_from(&ruled.digest);
                call.state = if call.tier() == Tier::Auto { CallState::Ready } else { CallState::Ruled };
                self.run_if(is_by_worker);
            }
            Kind::ApprovalRequested(requested) => {
                let call = self.call_in(&requested.call_id, |state| *state == CallState::Ruled)?;
                call.state = CallState::AwaitingApproval { expires_at_ms: requested.expires_at_ms };
                call.was_put_to_people = true;
            }
            Kind::ApprovalDecided(decided) => {
                // Whoever amended a call can approve it with no request.
                let call = self.call_in(&decided.call_id, |state| {
                    matches!(state, CallState::AwaitingApproval { .. } | CallState::Ruled)
                })?;
                if decided.awaits_more {
                    call.earlier_approvals.push((decided.clone(), at_ms));
                } else {
                    call.decision = Some((decided.clone(), at_ms));
                    call.state = if decided.approved { CallState::Ready } else { CallState::Ruled };
                }
            }
            Kind::CallAmended(amended) => {
                let call =
                    self.call_in(&amended.call_id, |state| matches!(state, CallState::AwaitingApproval { .. }))?;
                (call.amendment, call.state) = (Some((Arc::new(amended.clone()), at_ms)), CallState::Ruled);
            }
            Kind::CallStarted(started) => {
                let call = self
                    .call_in(&started.call_id, |state| matches!(state, CallState::Ready | CallState::Offered { .. }))?;
                let is_by_worker = !call.is_offered();
                (call.state, call.last_start) = (CallState::InFlight, Some(started.clone()));
                (call.attempts, call.started_at_ms) = (call.attempts + 1, Some(at_ms));
                call.billed_micros += started.billed_micros;
                self.usage.tool_calls += u64::from(call.attempts == 1);
                self.charge(started.billed_micros, started.billed_micros);
                self.run_if(is_by_worker);
            }
            Kind::CallOffered(offered) => {
                let call = self.call_in(&offered.call_id, |state| *state == CallState::Ready)?;
                call.state =
                    CallState::Offered { expires_at_ms: offered.expires_at_ms, timeout_ms: offered.timeout_ms };
                self.phase = Phase::Running;
            }
            Kind::CallClaimed(claimed) => self.note_claim(claimed)?,
            Kind::CallReported(reported) => self.note_finding(reported)?,
            Kind::CallInterrupted(interrupted) => {
                let call = self.call_in(&interrupted.call_id, |state| {
                    matches!(state, CallState::InFlight | CallState::Claimed { .. } | CallState::Tasked { .. })
                })?;
                require(interrupted.unsent || call.is_safe_to_repeat(), "a write was set to be repeated")?;
                call.may_have_run |= !interrupted.unsent && call.has_outside_effects();
                call.task.take_if(|_| !interrupted.unsent);
                call.state = CallState::Ready;
            }
            Kind::CallExtended(extended) => {
                self.call_in(&extended.call_id, |_| true)?.extensions.insert(extended.attempt, extended.until_ms);
            }
            Kind::TaskWatched(task) => {
                let call = self.call_in(&task.call_id, |state| {
                    matches!(state, CallState::Ready | CallState::InFlight | CallState::Tasked { .. })
                })?;
                call.state = CallState::Tasked { expires_at_ms: task.watched_until_ms };
                call.extensions.insert(call.attempts, task.deadline_ms);
                call.task = Some(Arc::new(task.clone()));
            }
            Kind::TaskEnded(ended) => {
                let call = self.call_in(&ended.call_id, |_| true)?;
                require(call.task.take().is_some(), "a task ended that had not begun")?;
                call.state = CallState::InFlight;
            }
            Kind::CallDoubted(doubted) => {
                let call = self.call_in(&doubted.call_id, |_| true)?;
                call.state = CallState::InDoubt { expires_at_ms: doubted.expires_at_ms };
            }
            Kind::CallReconciled(reconciled) => {
                let call = self.call_in(&reconciled.call_id, |state| matches!(state, CallState::InDoubt { .. }))?;
                call.reconciliations.push(Reconciliation { said: reconciled.clone(), attempt: call.attempts, at_ms });
                call.state = if reconciled.happened { CallState::InFlight } else { CallState::Ready };
                (call.may_have_run, call.task) = (false, None);
            }
            Kind::CallCompleted(completed) => {
                let is_repeated_read = self.has_read(&completed.call_id, &completed.result_json);
                let call = self.call_in(&completed.call_id, |state| *state == CallState::InFlight)?;
                (call.ended_at_ms, call.is_repeated_read) = (Some(at_ms), is_repeated_read);
                call.complete(&completed.result_json, &completed.whole_text);
            }
            Kind::CallReplayed(replay) => {
                let call = self.call_in(&replay.call_id, |state| {
                    matches!(state, CallState::Proposed | CallState::Ruled | CallState::Ready)
                })?;
                (call.state, call.replay) = (CallState::InFlight, Some(Arc::new(replay.clone())));
            }
            Kind::CallFailed(failed) => {
                let call = self.call_in(&failed.call_id, |_| true)?;
                (call.state, call.ended_at_ms) = (CallState::Failed(failed.clone()), Some(at_ms));
                call.billed_micros = call.billed_micros.saturating_sub(failed.refunded_micros);
                self.usage.billed_micros = self.usage.billed_micros.saturating_sub(failed.refunded_micros);
                self.counted_micros = self.counted_micros.saturating_sub(failed.refunded_micros);
            }
            Kind::ChildSpawned(spawned) => {
                let call = self.call_in(&spawned.call_id, |state| *state == CallState::InFlight)?;
                call.child =
                    Some(Child { spawned: spawned.clone(), asked: Vec::new(), ended: None, reported_sequence: 0 });
                call.state = CallState::Delegated;
            }
            Kind::ChildAsked(asked) => {
                let child = self.child_of(&asked.call_id)?;
                child.asked.retain(|known| known.path != asked.path);
                child.asked.push(Arc::new((**asked).clone()));
            }
            Kind::ChildReported(report) => {
                let child = self.child_of(&report.call_id)?;
                child.asked.retain(|known| report.waiting_paths.contains(&known.path));
                child.reported_sequence = report.sequence;
            }
            Kind::ChildEnded(ended) => self.end_child(ended)?,

            Kind::InputRequested(request) => {
                let call = self.call_in(&request.call_id, |state| *state == CallState::InFlight)?;
                call.resumption = Some(Resumption { request: Arc::new(request.clone()), first: call.asked.len() });
                call.state = CallState::Ready;
            }
            Kind::QuestionAsked(asked) => self.note_question(asked)?,
            Kind::QuestionAnswered(answer) => self.note_answer(answer, at_ms)?,
            Kind::MessageReceived(said) => {
                self.messages.push(Message { said: Arc::new(said.clone()), after_steps: self.steps.len(), at_ms });
                (self.awaits_verdict, self.value) = (false, None);
            }
        }
        Ok(())
    }

    /// A claim on a call comes from outside, and does not mean that the run has a worker.
    fn run_if(&mut self, has_worker: bool) {
        if has_worker {
            self.phase = Phase::Running;
        }
    }

    /// Whether the call is a read, and another just like it has had this result.
    fn has_read(&self, call_id: &str, result_json: &str) -> bool {
        self.call(call_id).filter(|call| call.is_read_only()).is_some_and(|Call { proposed, .. }| {
            self.calls().any(|call| {
                call.is_same_as(&proposed.tool, &proposed.arguments_json) && call.answer() == Some((result_json, false))
            })
        })
    }

    fn begin_step(&mut self, reply: &ModelEnded) {
        self.steps.push(Arc::new(Step {
            author: self.terms.models.get(self.lane.position).cloned().unwrap_or_default().into(),
            blocks: reply.blocks[..].into(),
            forgot_reasoning: reply.forgot_reasoning,
            calls: Vec::new(),
            result_bytes: usize::MAX,
            correction: None,
        }));
    }

    fn note_question(&mut self, asked: &QuestionAsked) -> Folded {
        let call = self.call_in(&asked.call_id, |state| matches!(state, CallState::Ready | CallState::InFlight))?;
        call.asked.push(Asked { asked: Arc::new(asked.clone()), attempt: call.attempts, answer: None });
        if !asked.is_live {
            call.state = CallState::Asking { expires_at_ms: asked.expires_at_ms };
        }
        Ok(())
    }

    fn note_answer(&mut self, answer: &QuestionAnswered, at_ms: i64) -> Folded {
        let call = self.call_in(&answer.call_id, |_| true)?;
        let is_live = call.open_question().ok_or(IllegalEvent("an answer came without a question"))?.is_live;
        call.asked.last_mut().into_iter().for_each(|asked| asked.answer = Some((Arc::new(answer.clone()), at_ms)));
        match &mut call.last_start {
            // The tool has its whole timeout again.
            Some(start) if is_live => start.send_by_ms = start.send_by_ms.max(at_ms),
            _ if call.executor == Executor::Person => call.state = CallState::InFlight,
            _ => call.state = CallState::Ready,
        }
        Ok(())
    }

    fn note_claim(&mut self, CallClaimed { call_id, subject, claim_hash }: &CallClaimed) -> Folded {
        let call = self.call_in(call_id, |state| *state == CallState::InFlight)?;
        call.claims.push(Claim { subject: subject.clone(), hash: claim_hash.clone(), finding: Finding::Unspecified });
        call.state = match call.executor {
            Executor::Caller(Claimant::Client) => CallState::HandedOver,
            _ => CallState::Claimed { expires_at_ms: call.quiet_at_ms() },
        };
        Ok(())
    }

    fn note_finding(&mut self, reported: &CallReported) -> Folded {
        let call = self.call_in(&reported.call_id, |_| true)?;
        call.claims.last_mut().ok_or(IllegalEvent("a report came without a claim"))?.finding = reported.finding();
        // A result also withdraws a resend that nobody has claimed.
        if reported.finding() == Finding::Result && !call.is_in_doubt() {
            (call.state, call.may_have_run) = (CallState::InFlight, false);
        }
        Ok(())
    }

    fn end_model_call(&mut self, ended: &ModelEnded) -> Folded {
        let started = self.model_call.take().ok_or(IllegalEvent("a model call ended that had not started"))?;
        let (tokens, position) = (ended.tokens.unwrap_or_default(), self.lane.position);
        self.usage.input_tokens = self.usage.input_tokens.saturating_add(money::all_input(tokens));
        self.usage.output_tokens = self.usage.output_tokens.saturating_add(tokens.output);
        self.charge(ended.billed_micros, ended.counted_micros);
        self.estimated |= ended.estimated;
        match ended.result() {
            ModelResult::Replied if started.judges => self.lane = LanePosition { position, ..LanePosition::default() },
            ModelResult::Replied => {
                if !ended.estimated {
                    let counted = started.input_size.unwrap_or_default();
                    self.last_input = Some(MeasuredInput { position, counted, reported: money::all_input(tokens) });
                }
                self.begin_step(ended);
                self.lane = LanePosition { position, ..LanePosition::default() };
                self.streamed_text.clear();
            }
            ModelResult::Failed => {
                self.lane.model_failures += 1;
                self.streamed_text.clear();
            }
            // A stopped run keeps what the model was saying.
            ModelResult::Abandoned | ModelResult::Unspecified => {}
        }
        Ok(())
    }

    fn schedule_retry(&mut self, retry: &RetryScheduled, at_ms: i64) -> Folded {
        let position = retry.position as usize;
        require(position < self.terms.models.len(), "a retry names a model outside the lane")?;
        if position != self.lane.position {
            (self.lane.position, self.lane.model_failures) = (position, 0);
            self.lane.models_given_up += usize::from(!retry.postpones);
        }
        self.lane.retries = retry.attempt;
        self.lane.not_before_ms = at_ms.saturating_add_unsigned(retry.delay_ms);
        self.streamed_text.clear();
        Ok(())
    }

    fn shorten(&mut self, window: ContextShortened) {
        for step in
            self.steps.iter_mut().take(window.shortened_steps as usize).skip(self.window.shortened_steps as usize)
        {
            Arc::make_mut(step).result_bytes = EXCERPT_BYTES;
        }
        if let Some(latest) = self.steps.last_mut().filter(|_| window.latest_result_bytes > 0) {
            Arc::make_mut(latest).result_bytes = window.latest_result_bytes as usize;
        }
        // What the provider measured is no longer the start of what is sent.
        (self.window, self.last_input) = (window, None);
    }

    fn end_child(&mut self, ended: &ChildEnded) -> Folded {
        let child = self.child_of(&ended.call_id)?;
        (child.asked, child.ended) = (Vec::new(), Some(ended.clone()));
        let usage = ended.usage.unwrap_or_default();
        let call = self.call_in(&ended.call_id, |_| true)?;
        (call.state, call.billed_micros) = (CallState::InFlight, usage.billed_micros);
        self.usage.input_tokens = self.usage.input_tokens.saturating_add(usage.input_tokens);
        self.usage.output_tokens = self.usage.output_tokens.saturating_add(usage.output_tokens);
        self.usage.model_calls += usage.model_calls;
        self.usage.tool_calls += usage.tool_calls;
        self.estimated |= ended.estimated;
        self.charge(usage.billed_micros, ended.counted_micros);
        Ok(())
    }

    fn child_of(&mut self, call_id: &str) -> Result<&mut Child, IllegalEvent> {
        let call = self.call_in(call_id, |state| *state == CallState::Delegated)?;
        call.child.as_mut().ok_or(IllegalEvent("a call has no child"))
    }

    fn charge(&mut self, billed_micros: u64, counted_micros: u64) {
        self.usage.billed_micros = self.usage.billed_micros.saturating_add(billed_micros);
        self.counted_micros = self.counted_micros.saturating_add(counted_micros);
    }

    fn last_step(&mut self) -> Result<&mut Step, IllegalEvent> {
        self.steps.last_mut().map(Arc::make_mut).ok_or(IllegalEvent("a tool call came before any reply"))
    }

    fn call_in(&mut self, id: &str, expected: impl Fn(&CallState) -> bool) -> Result<&mut Call, IllegalEvent> {
        let found = self.last_step()?.calls.iter_mut().find(|call| call.id() == id);
        found
            .filter(|call| !call.has_ended() && expected(&call.state))
            .ok_or(IllegalEvent("an event does not fit the state of its tool call"))
    }
}
