//! Whatever the order of approvals, claims, reports, amendments, messages, cancels, expiries and crashes, the promises hold.

use std::collections::HashMap;

use praxa_run::{commit, events::*, *};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::world::{TTL_MS, World, reply, terms};

/// The outside world's own account of a run.
#[derive(Clone)]
struct Trial {
    world: World,
    /// What the live worker has in flight, if there is one.
    worker: Option<Vec<Effect>>,
    has_wake: bool,
    /// How many times people have allowed each call to be sent, less the times that it was.
    permits: HashMap<String, i32>,
}

impl Trial {
    fn work(&mut self, input: Input) {
        for effect in self.world.work(input) {
            if let Effect::CallTool { call_id } = &effect
                && self.world.run().call(call_id).is_some_and(|call| !call.is_safe_to_repeat() && call.task.is_none())
            {
                let permits = self.permits.entry(call_id.clone()).or_default();
                *permits -= 1;
                assert!(*permits >= 0, "{call_id} was sent without leave");
            }
            self.worker.get_or_insert_default().push(effect);
        }
    }

    fn step(&mut self, kind: u8, choice: usize) {
        let calls: Vec<_> = self.world.run().calls().cloned().collect();
        let call = calls.iter().rev().nth(choice % 3);
        let commits_before = self.world.commits.len();
        self.world.now += 300;
        match (kind, call) {
            (0..=9, _) => self.progress(choice),
            (31..=33, Some(call)) => self.watch(call, choice / 3),
            (10..=13, Some(call)) => {
                let is_late = call.expires_at_ms().is_some_and(|expiry| self.world.now >= expiry);
                if self.world.decide(self.world.approval(call, kind != 13)).is_ok() {
                    assert!(!is_late && call.decision.is_none());
                    *self.permits.entry(call.id().into()).or_default() += i32::from(kind != 13);
                }
            }
            (14..=16, Some(call)) => {
                let result_json = (kind == 14).then(|| "null".to_owned());
                if self
                    .world
                    .decide(Input::Reconcile {
                        call_id: call.id().into(),
                        attempt: None,
                        reconciler: "bob".into(),
                        result_json,
                    })
                    .is_ok()
                    && kind != 14
                {
                    assert!(self.world.now >= call.quiet_at_ms());
                    *self.permits.entry(call.id().into()).or_default() += 1;
                }
            }
            (21..=24, Some(call)) => self.claim(call),
            (25..=27, Some(call)) => self.report(call, kind, choice),
            (28, Some(call)) => {
                let (digest, arguments_json) = (call.digest.clone(), format!("{{\"amount\":{commits_before}}}"));
                if self
                    .world
                    .decide(Input::Amend { digest, by: "bob".into(), reason: String::new(), arguments_json })
                    .is_ok()
                {
                    self.permits.insert(self.world.run().calls().last().unwrap().id().into(), 1);
                }
            }
            (29, _) => self.steer(),
            (30, Some(call)) => {
                let answer = QuestionAnswered { by: "alice".into(), ..QuestionAnswered::default() };
                let question_id = call.open_question().map(|asked| asked.question_id.clone()).unwrap_or_default();
                if self.world.decide(Input::Answer { question_id, answer }).is_ok() {
                    *self.permits.entry(call.id().into()).or_default() += 1;
                }
            }
            (17, _) => self.worker = None,
            (18, _) => self.world.now += if choice < 20 { TTL_MS as i64 } else { 7000 },
            (19, _) if choice < 30 => {
                _ = self.world.decide(Input::Cancel { by: "alice".into(), reason: String::new() })
            }
            _ => _ = self.world.decide(Input::Expire),
        }
        if self.world.run().next(self.world.now) == Next::Leave {
            (self.worker, self.has_wake) = (None, false);
        }
        self.has_wake |=
            self.world.commits[commits_before..].iter().any(|stored| commit::open(stored).unwrap().is_wake());
        assert!(self.world.run().usage.billed_micros <= self.world.run().budget().hold_micros);
    }

    fn steer(&mut self) {
        let unsent = self.world.run().open_calls().filter(|call| call.attempts == 0);
        let unsent = Vec::from_iter(unsent.map(|call| call.id().to_owned()));
        if self.world.decide(Input::Steer(MessageReceived { by: "alice".into(), ..MessageReceived::default() })).is_ok()
        {
            self.permits.extend(unsent.into_iter().map(|id| (id, i32::MIN / 2)));
            self.worker.iter_mut().for_each(|effects| effects.retain(|effect| !matches!(effect, Effect::CallModel)));
        }
    }

    fn claim(&mut self, call: &Call) {
        let (call_id, claim_hash) = (call.id().to_owned(), self.world.commits.len().to_string());
        let is_stopping = self.world.run().stopping.is_some();
        if self.world.decide(Input::ClaimCall { call_id: call_id.clone(), subject: "alice".into(), claim_hash }).is_ok()
        {
            let permits = self.permits.entry(call_id).or_default();
            *permits -= i32::from(!call.is_safe_to_repeat());
            assert!(*permits >= 0 && !is_stopping, "{} was handed out without leave", call.id());
        }
    }

    fn report(&mut self, call: &Call, kind: u8, choice: usize) {
        let Some(claim) = call.claims.iter().rev().nth(choice % 5 / 4) else { return };
        let outcome = match kind {
            25 => CallOutcome::completed("1"),
            26 => CallOutcome::Failed { message: String::new() },
            _ => CallOutcome::Lost { message: String::new() },
        };
        let report =
            Input::ReportCall { call_id: call.id().into(), claim_hash: claim.hash.clone(), outcome: outcome.clone() };
        if self.world.decide(report).is_ok() {
            let after = self.world.run().call(call.id()).unwrap();
            assert!(after.has_report(&claim.hash, &outcome));
            assert_eq!(matches!(after.state, CallState::Completed { .. }), kind == 25);
        }
    }

    /// A worker comes only for a wake, so a run that lost its wake would never end.
    fn progress(&mut self, choice: usize) {
        let input = match &mut self.worker {
            None if !self.has_wake => return,
            None => {
                self.worker = Some(Vec::new());
                Input::Claim { token: self.world.commits.len() as u64 }
            }
            Some(effects) if effects.is_empty() => Input::Tick,
            Some(effects) => match (effects.remove(choice % effects.len()), choice % 10) {
                (Effect::CallModel, 0) => Input::ModelFailed(ModelFault {
                    retryable: true,
                    tokens: Some(Default::default()),
                    ..Default::default()
                }),
                (Effect::CallModel, 1) => reply(&[], 10),
                (Effect::CallModel, 2..=4) => reply(&["write", "read", "write"], 10),
                (Effect::CallModel, 5 | 6) => reply(&["app.write", "app.upsert", "write"], 10),
                (Effect::CallModel, 7) => reply(&["app.read", "app.write"], 10),
                (Effect::CallModel, _) => reply(&["upsert", "write"], 30),
                (Effect::CallTool { call_id }, outcome) => {
                    let (message, result_json) = (String::new(), "1".to_owned());
                    let has_task = self.world.run().call(&call_id).unwrap().task.is_some();
                    let outcome = match outcome {
                        9 => self.task(),
                        6 if has_task => self.task(),
                        0 | 1 => CallOutcome::TimedOut,
                        2 | 3 => CallOutcome::Lost { message },
                        4 => CallOutcome::NotSent { message },
                        5 => CallOutcome::Failed { message },
                        6 => {
                            *self.permits.entry(call_id.clone()).or_default() += 1;
                            CallOutcome::TooLate
                        }
                        7 => {
                            let question = Question { key: "k".into(), ..Question::default() };
                            CallOutcome::NeedsInput { questions: vec![question], state: None }
                        }
                        _ => CallOutcome::completed(result_json),
                    };
                    Input::CallEnded { call_id, outcome }
                }
            },
        };
        self.work(input);
    }

    fn task(&self) -> CallOutcome {
        CallOutcome::Tasked { task_id: "t".into(), deadline_ms: self.world.now + 2000, watch_ms: 700 }
    }

    /// What a task's watcher says, at any time.
    fn watch(&mut self, call: &Call, choice: usize) {
        let outcome = match choice % 4 {
            _ if call.task.is_none() => return,
            0 => CallOutcome::completed("1"),
            1 => CallOutcome::Lost { message: String::new() },
            _ => self.task(),
        };
        _ = self.world.decide(Input::CallEndedLate { call_id: call.id().into(), attempt: call.attempts, outcome });
    }

    /// Lets workers work and deadlines pass, with nobody answering.
    fn run_out(mut self) {
        for _ in 0..200 {
            if self.world.outcome().is_some() {
                break;
            } else if self.has_wake {
                self.step(0, 8);
            } else {
                self.step(18, 0);
                self.step(20, 0);
            }
        }
        let commits: Vec<_> = self.world.commits.iter().map(|stored| commit::open(stored).unwrap()).collect();
        let events: Vec<_> = commits.iter().flat_map(|commit| commit.events()).collect();
        assert_eq!(
            events.iter().position(|(_, event)| matches!(event, event::Kind::Finished(_))),
            Some(events.len() - 1)
        );
        let run = self.world.run();
        assert!(run.open_calls().all(Call::is_in_doubt));
        let is_said_to_have_failed =
            |call: &Call| matches!(call.state, CallState::Failed(_)) && call.has_outside_effects();
        assert!(!run.calls().any(|call| is_said_to_have_failed(call) && call.task.is_some()));
        assert!(run.open_calls().count() == 0 || self.world.outcome() == Some(Outcome::Unknown));
        assert_eq!(World::replay(&self.world.commits).run(), run);
    }
}

fn trial(cap_micros: u64) -> Trial {
    trial_of(terms(cap_micros))
}

fn trial_of(terms: Admitted) -> Trial {
    Trial { world: World::admit(terms), worker: None, has_wake: true, permits: HashMap::new() }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(1500))]
    #[test]
    fn no_order_runs_an_unapproved_write_or_ends_twice(cap in 50..900_u64, steps in prop::collection::vec((0..34_u8, 0..100_usize), 0..90)) {
        let mut trial = trial(cap);
        steps.into_iter().for_each(|(kind, choice)| trial.step(kind, choice));
        trial.run_out();
    }

    #[test]
    fn a_call_run_completes_exactly_when_its_call_does(tool in 0..6_usize, steps in prop::collection::vec((0..34_u8, 0..33_usize), 0..60)) {
        let name = ["write", "read", "upsert", "app.write", "app.read", "app.upsert"][tool].to_owned();
        let prompt = Prompt { call: Some(PromptCall { name, ..PromptCall::default() }), ..Prompt::default() };
        let mut trial = trial_of(Admitted { proposer: Proposer::Caller.into(), models: Vec::new(), prompt: Some(prompt), ..terms(100) });
        for (kind, choice) in steps {
            trial.step(kind, choice * 3);
            let has_answer = trial.world.run().calls().any(|call| matches!(call.state, CallState::Completed { .. }));
            assert_eq!(trial.world.outcome() == Some(Outcome::Completed), has_answer);
        }
        assert_eq!(commit::open(&trial.world.commits[0]).unwrap().record.format, 2);
        trial.run_out();
    }
}

proptest! {
    #![proptest_config(seeded(120))]
    #[test]
    fn a_log_cut_after_any_commit_reaches_a_valid_end(steps in prop::collection::vec((0..34_u8, 0..100_usize), 20..70)) {
        let mut trial = trial(10_000);
        for (kind, choice) in steps {
            let commits = trial.world.commits.len();
            trial.step(kind, choice);
            if trial.world.commits.len() > commits {
                Trial { world: World::replay(&trial.world.commits), worker: None, ..trial.clone() }.run_out();
            }
        }
    }
}

#[test]
fn a_decision_after_the_deadline_is_refused_before_any_timer_fires() {
    let mut world = World::admit(terms(1000));
    world.work(Input::Claim { token: 1 });
    world.work(reply(&["write"], 1));
    world.now += TTL_MS as i64;
    assert_eq!(world.approve_first(), Err(Refusal::ApprovalExpired));
    world.decide(Input::Expire).unwrap();
    assert_eq!(world.outcome(), Some(Outcome::Expired));
}

#[test]
fn a_write_in_doubt_cannot_be_denied_while_it_may_still_run_and_ends_as_unknown() {
    let mut world = World::admit(terms(1000));
    world.work(Input::Claim { token: 1 });
    world.work(reply(&["write"], 1));
    world.approve_first().unwrap();
    assert_eq!(world.work(Input::Claim { token: 2 }).len(), 1);
    assert_eq!(world.work(Input::Claim { token: 3 }), []);
    let denial =
        Input::Reconcile { call_id: "call00001".into(), attempt: None, reconciler: "bob".into(), result_json: None };
    assert_eq!(world.decide(denial), Err(Refusal::MayStillHappen { wait_ms: 6000 }));
    world.now += 6000 + TTL_MS as i64;
    world.decide(Input::Expire).unwrap();
    assert_eq!((world.run().status(), world.outcome()), (Status::Failed, Some(Outcome::Unknown)));
}

#[test]
fn a_finding_or_a_late_result_counts_only_for_its_own_attempt() {
    let mut world = World::admit(terms(1000));
    world.work(Input::Claim { token: 1 });
    world.work(reply(&["write"], 1));
    world.approve_first().unwrap();
    let call_id = || "call00001".to_owned();
    let denial = |attempt| Input::Reconcile {
        call_id: call_id(),
        attempt: Some(attempt),
        reconciler: "bob".into(),
        result_json: None,
    };
    let late = |attempt| Input::CallEndedLate { call_id: call_id(), attempt, outcome: CallOutcome::completed("1") };
    let send_and_time_out = |world: &mut World, token| {
        assert_eq!(world.work(Input::Claim { token }).len(), 1);
        world.work(Input::CallEnded { call_id: call_id(), outcome: CallOutcome::TimedOut });
        world.now += 6000;
    };
    send_and_time_out(&mut world, 2);
    world.decide(denial(1)).unwrap();
    send_and_time_out(&mut world, 3);

    assert_eq!(world.decide(denial(1)), Err(Refusal::OtherAttempt { given: 1, pending: 2 }));
    assert!(world.decide(late(1)).is_err());
    world.decide(late(2)).unwrap();
    assert!(matches!(world.run().steps[0].calls[0].state, CallState::Completed { .. }));
}

#[test]
fn a_write_that_turns_out_unsent_after_a_message_is_withdrawn() {
    for outcome in [CallOutcome::TooLate, CallOutcome::NeedsInput { questions: Vec::new(), state: None }] {
        let mut world = World::admit(terms(900));
        world.work(Input::Claim { token: 1 });
        world.work(reply(&["write"], 10));
        world.approve_first().unwrap();
        world.work(Input::Claim { token: 2 });
        world.decide(Input::Steer(MessageReceived::default())).unwrap();
        assert!(matches!(
            world.work(Input::CallEnded { call_id: "call00001".into(), outcome })[..],
            [Effect::CallModel]
        ));
    }
}

#[test]
fn a_task_outlasts_its_servers_absence_and_a_cancel_and_a_late_one_delays_not_happened() {
    let begin = || {
        let mut world = World::admit(terms(10_000));
        world.work(Input::Claim { token: 1 });
        world.work(reply(&["write"], 1));
        world.decide(world.approval(world.run().call("call00001").unwrap(), true)).unwrap();
        world.work(Input::Claim { token: 2 });
        world
    };
    let ended = |outcome| Input::CallEnded { call_id: "call00001".into(), outcome };
    let mut world = begin();
    let deadline_ms = world.now + 3_600_000;
    let task = CallOutcome::Tasked { task_id: "t".into(), deadline_ms, watch_ms: 1 };
    world.work(ended(task.clone()));
    world.decide(Input::Cancel { by: "alice".into(), reason: String::new() }).unwrap();
    for (token, outcome) in [(3, CallOutcome::NotSent { message: String::new() }), (4, CallOutcome::completed("1"))] {
        world.now += 20_000;
        world.decide(Input::Expire).unwrap();
        assert_eq!(world.work(Input::Claim { token }).len(), 1);
        world.work(ended(outcome));
    }
    assert_eq!(
        (world.outcome(), world.run().call("call00001").unwrap().answer()),
        (Some(Outcome::Cancelled), Some(("1", false)))
    );

    let mut world = begin();
    world.work(Input::Claim { token: 3 });
    world.decide(Input::CallEndedLate { call_id: "call00001".into(), attempt: 1, outcome: task }).unwrap();
    assert_eq!(world.run().call("call00001").unwrap().quiet_at_ms(), deadline_ms);
}
