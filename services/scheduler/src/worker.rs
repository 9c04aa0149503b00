//! One worker drives one run: decide, commit, act, and wait for what comes of it.

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use praxa_journal::{
    Error, Follower, History, now_ms,
    queue::{Offer, Wake},
};
use praxa_run::{Call, Decision, Draft, Effect, Input, Next, Phase, Run, RunKey, family::FamilyView};
use praxa_service::{Allotment, family};
use prost::Message as _;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use crate::{
    Shared,
    effects::Effects,
    supplies::{Need, Supplies, Supply},
};

/// How long a commit is held back for what the next step needs, so that both can share it.
const GRACE: Duration = Duration::from_millis(250);
/// The same for an admission, whose caller is waiting.
const OPENING_GRACE: Duration = Duration::from_millis(10);
/// How long a worker keeps its results while NATS is away.
const COMMIT_PATIENCE: Duration = Duration::from_secs(120);
/// A run with larger terms counts against `limits.mebibytes_in_flight`.
const LARGE_BYTES: usize = 1 << 20;

pub enum Exit {
    /// The run has parked or ended, or has a later wake.
    Done,
    /// This replica is shutting down.
    HandOver,
    /// Another worker has the run, or this one cannot reach the log.
    Lost,
}

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    wake_position: u64,
    history: History,
    follower: Follower,
    token: u64,
    /// The claim that stood when this worker arrived.
    earlier_claim: u64,
    /// Inputs that are not committed yet.
    inbox: Vec<Input>,
    effects: Effects,
    supplies: Supplies,
    fetching: Option<BoxFuture<'static, Supply>>,
    /// What this worker has told the run's parent and children.
    told: FamilyView,
    /// The replica is shutting down, and the model's output until then is in the inbox or the log.
    is_draining: bool,
}

pub async fn drive(shared: &Arc<Shared>, wake: &Wake) -> Exit {
    let driving = async {
        let Some(loaded) = shared.context.shutdown.run_until_cancelled(load(shared, wake)).await else {
            return Ok(Exit::HandOver);
        };
        let (history, _allotment) = loaded?;
        let Some(run) = history.run() else { return Ok(Exit::Done) };
        let span = crate::observe::run_span(run);
        let mut worker = Worker::new(shared, history, wake.position);
        if wake.may_be_opening {
            worker.check_funding(wake.stored_at_ms).await?;
        }
        worker.work().instrument(span).await
    };
    driving.await.unwrap_or_else(|error| give_up(&wake.key, &error))
}

/// A large run is let go while it waits for room, and then read again.
async fn load(shared: &Shared, wake: &Wake) -> Result<(History, Option<Allotment>), Error> {
    let history = {
        let _turn = shared.loads.enter(&wake.key.tenant).await;
        shared.queue.load_woken(wake).await?
    };
    let bytes = history.run().filter(|run| run.next(now_ms()) != Next::Leave).map_or(0, |run| run.terms.encoded_len());
    if bytes <= LARGE_BYTES {
        return Ok((history, None));
    }
    drop(history);
    let allotment = shared.large_runs.take(&wake.key.tenant, bytes).await;
    Ok((shared.queue.load_woken(wake).await?, Some(allotment)))
}

/// Stores an offered admission, and drives its run without waiting for the wake.
pub async fn drive_offered(shared: &Arc<Shared>, offer: Offer) -> Exit {
    let (key, mut worker) = (offer.key().clone(), Worker::new(shared, offer.history.clone(), 0));
    let span = crate::observe::run_span(worker.run());
    let driving = async {
        let start = worker.first_call().await;
        let effects = start.as_ref().map(|start| start.effects.clone()).unwrap_or_default();
        worker.history = match offer.accept(start, COMMIT_PATIENCE).await {
            Err(Error::Conflict) => return Ok(Exit::Lost),
            accepted => accepted?,
        };
        worker.wake_position = worker.history.position;
        if worker.check_funding(now_ms()).await? {
            worker.start(effects);
        }
        worker.work().await
    };
    driving.instrument(span).await.unwrap_or_else(|error| give_up(&key, &error))
}

fn give_up(key: &RunKey, error: &Error) -> Exit {
    tracing::warn!(%error, run_id = %key.run, "a run is left for another worker");
    Exit::Lost
}

impl<'a> Worker<'a> {
    fn new(shared: &'a Arc<Shared>, history: History, wake_position: u64) -> Self {
        Self {
            shared,
            wake_position,
            follower: shared.log.follow_when_idle(history.key()),
            token: rand::random::<u64>() | 1,
            earlier_claim: history.run().map_or(0, |run| run.claim),
            inbox: Vec::new(),
            effects: Effects::new(shared.clone(), history.key().clone()),
            supplies: Supplies::default(),
            fetching: None,
            told: FamilyView::default(),
            is_draining: shared.context.shutdown.is_cancelled(),
            history,
        }
    }

    /// For a run whose first commit was stored by that time. False if it has no hold, and is to be ended.
    async fn check_funding(&mut self, stored_at_ms: i64) -> Result<bool, Error> {
        let is_unfunded = self.shared.log.is_unfunded(self.run(), stored_at_ms).await?;
        if is_unfunded {
            let reason = "The run was admitted after its hold had lapsed.".to_owned();
            self.inbox.push(Input::Abort { reason, retryable: true });
        }
        Ok(!is_unfunded)
    }

    /// The claim and the start of the first model call, if what they need is at hand in time to join the admission.
    async fn first_call(&mut self) -> Option<Decision> {
        let deadline = Instant::now() + OPENING_GRACE;
        loop {
            let (draft, need) = self.draft(self.run().created_at_ms);
            let Some(need) = need else { return draft.finish().filter(|start| start.effects == [Effect::CallModel]) };
            // A clearance counts calls, which must wait until their run is stored.
            if matches!(need, Need::Clearance) {
                return None;
            }
            let fetching = self.fetching.insert(need.fetch(self.shared.clone(), draft.run().clone()));
            let supply = timeout_at(deadline, fetching).await.ok()?;
            self.receive(supply);
        }
    }

    async fn work(mut self) -> Result<Exit, Error> {
        loop {
            if self.shared.context.shutdown.is_cancelled() && !std::mem::replace(&mut self.is_draining, true) {
                self.inbox.extend(self.effects.reporter.report());
            }
            match self.exit() {
                // The wake is acknowledged next, so a failure must leave it for another try.
                Some(Exit::Done) => return self.tell_family().await.map(|()| Exit::Done),
                Some(exit) => return Ok(exit),
                None => {}
            }
            self.effects.drop_withdrawn(self.history.run().expect("checked before the worker was made"));
            let (mut draft, need) = self.draft(now_ms());
            if let Some(need) = need {
                if self.fetching.is_none() {
                    let fetching = self.fetching.insert(need.fetch(self.shared.clone(), draft.run().clone()));
                    if let Ok(supply) = timeout(GRACE, fetching).await {
                        self.receive(supply);
                        continue;
                    }
                }
                if !self.has_claimed() && self.run().phase == Phase::Queued {
                    // The run is still queued, and a claim would say nothing new.
                    self.wait().await;
                    continue;
                }
                _ = draft.decide(Input::Queue);
            }
            if self.commit(draft).await? && self.exit().is_none() {
                self.wait().await;
            }
        }
    }

    fn run(&self) -> &Run {
        self.history.run().expect("checked before the worker was made")
    }

    fn has_claimed(&self) -> bool {
        self.run().claim == self.token
    }

    fn exit(&self) -> Option<Exit> {
        let run = self.run();
        let awaits_write = self.has_claimed() && run.open_calls().any(Call::is_write_in_flight);
        let must_be_ended = self.history.chain.damage.is_some() && run.finished.is_none() && run.stopping.is_none();
        if run.next(now_ms()) == Next::Leave && !must_be_ended || self.history.last_wake_position > self.wake_position {
            Some(Exit::Done)
        } else if !self.has_claimed() && run.claim != self.earlier_claim {
            Some(Exit::Lost)
        } else if self.is_draining && self.inbox.is_empty() && !awaits_write {
            Some(Exit::HandOver)
        } else {
            None
        }
    }

    /// Everything that can be decided now, and what stands in the way of more. A refused input is one that the run has
    /// moved past.
    fn draft(&self, at_ms: i64) -> (Draft, Option<Need>) {
        let mut draft = if self.has_claimed() {
            Draft::of_worker(self.run(), at_ms, self.effects.reporter.shown())
        } else {
            let mut draft = Draft::new(self.run(), at_ms);
            _ = draft.decide(Input::Claim { token: self.token });
            draft
        };
        for input in &self.inbox {
            _ = draft.decide(input.clone());
        }
        if let Some(damage) = self.history.chain.damage.as_ref().filter(|_| draft.run().stopping.is_none()) {
            _ = draft.decide(Input::Abort { reason: format!("The run's log is damaged: {damage}."), retryable: false });
        }
        _ = draft.decide(Input::Tick);
        let need = if self.is_draining { None } else { self.supplies.advance(&mut draft) };
        if self.effects.reporter.may_reserve() && !self.is_draining {
            draft.reserve_for_text();
        }
        (draft, need)
    }

    /// False if another writer came first, and the decision must be made again.
    async fn commit(&mut self, draft: Draft) -> Result<bool, Error> {
        if let Some(decision) = draft.finish() {
            let effects = decision.effects.clone();
            match self.shared.log.append_within(&mut self.history, decision, COMMIT_PATIENCE).await {
                Err(Error::Conflict) => return self.shared.log.catch_up(&mut self.history).await.map(|()| false),
                appended => appended?,
            };
            self.effects.confirm(&std::mem::take(&mut self.inbox));
            self.start(effects);
        }
        self.inbox.clear();
        Ok(true)
    }

    /// Follows each of the worker's own commits.
    fn start(&mut self, effects: Vec<Effect>) {
        let run = self.history.run().expect("checked before the worker was made");
        for effect in effects {
            self.effects.start(effect, run, &mut self.supplies);
        }
        self.effects.reporter.committed(&self.history.chain);
    }

    async fn tell_family(&mut self) -> Result<(), Error> {
        let view = self.run().family_view();
        if view != self.told {
            family::tell(&self.shared.log, &self.history.chain).await?;
            self.told = view;
        }
        Ok(())
    }

    /// Returns when there may be something new to decide.
    async fn wait(&mut self) {
        // If this fails, it is tried again before the next wait.
        _ = self.tell_family().await;
        if let Some(run) = self.history.run().filter(|_| self.inbox.is_empty()) {
            self.effects.pass_on_answers(run, self.is_draining);
        }
        let now = now_ms();
        let timer = self.run().next_timer_ms(now).map(|due| Duration::from_millis((due - now).max(1).unsigned_abs()));
        let position = self.history.position;
        let fetching = async {
            match &mut self.fetching {
                Some(fetching) => fetching.await,
                None => pending().await,
            }
        };
        tokio::select! {
            inputs = self.effects.next() => self.inbox.extend(inputs),
            supply = fetching => self.receive(supply),
            notice = self.follower.notice(position) => {
                // If this fails, a later notice or the next append shows what was missed.
                self.history.absorb(&self.follower.read(notice, position).await.unwrap_or_default());
                if self.history.position > position {
                    self.effects.reporter.end_quiet();
                }
            }
            () = sleep(timer.unwrap_or_default()), if timer.is_some() => {}
            () = self.shared.context.shutdown.cancelled(), if !self.is_draining => {}
        }
    }

    fn receive(&mut self, supply: Supply) {
        self.fetching = None;
        self.supplies.store(supply);
    }
}
