//! One worker drives one run: decide, commit, act, and wait for what comes of it.

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use praxa_journal::{Error, Follower, OfferedRun, Opening, RunLog, Wake, now_ms};
use praxa_run::{Call, Decision, Draft, Effect, Input, Next, Phase, Run, RunKey, family::News};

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
    log: RunLog,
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
    told: News,
}

pub async fn drive(shared: &Arc<Shared>, wake: &Wake) -> Exit {
    let driving = async {
        let log = shared.context.journal.load_woken(wake).await?;
        let Some(run) = log.run() else { return Ok(Exit::Done) };
        let span = crate::observe::run_span(run);
        let mut worker = Worker::new(shared, log, wake.position);
        if wake.is_opening && worker.vet(wake.stored_at_ms).await? == Opening::Repeated {
            return Ok(Exit::Done);
        }
        worker.work().instrument(span).await
    };
    driving.await.unwrap_or_else(|error| give_up(&wake.key, &error))
}

/// Stores an offered admission, and drives its run without waiting for the wake.
pub async fn drive_offered(shared: &Arc<Shared>, offer: OfferedRun) -> Exit {
    let (key, mut worker) = (offer.log.log.key.clone(), Worker::new(shared, offer.log.clone(), 0));
    let span = crate::observe::run_span(worker.run());
    let driving = async {
        let start = worker.first_call().await;
        let effects = start.as_ref().map(|start| start.effects.clone()).unwrap_or_default();
        worker.log = match offer.accept(start, COMMIT_PATIENCE).await {
            Err(Error::Conflict) => return Ok(Exit::Lost),
            accepted => accepted?,
        };
        worker.wake_position = worker.log.position;
        match worker.vet(now_ms()).await? {
            Opening::Sound => worker.start(effects),
            Opening::Repeated => return Ok(Exit::Done),
            Opening::Unfunded => {}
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
    fn new(shared: &'a Arc<Shared>, log: RunLog, wake_position: u64) -> Self {
        Self {
            shared,
            wake_position,
            follower: shared.context.journal.follow_when_idle(&log.log.key),
            token: rand::random::<u64>() | 1,
            earlier_claim: log.run().map_or(0, |run| run.claim),
            inbox: Vec::new(),
            effects: Effects::new(shared.clone(), log.log.key.tenant.clone()),
            supplies: Supplies::default(),
            fetching: None,
            told: News::default(),
            log,
        }
    }

    /// For a wake that is the run's first commit, and was stored by that time.
    async fn vet(&mut self, stored_at_ms: i64) -> Result<Opening, Error> {
        let opening = self.shared.context.journal.vet_opening(self.run(), self.wake_position, stored_at_ms).await?;
        if opening == Opening::Unfunded {
            self.inbox.push(Input::Abort { reason: "The run was admitted after its hold had lapsed.".to_owned() });
        }
        Ok(opening)
    }

    /// The claim and the start of the first model call, if what they need is at hand in time to join the admission.
    async fn first_call(&mut self) -> Option<Decision> {
        let deadline = Instant::now() + OPENING_GRACE;
        loop {
            let (draft, need) = self.draft(self.run().created_at_ms);
            let Some(need) = need else { return draft.finish().filter(|start| start.effects == [Effect::CallModel]) };
            let fetching = self.fetching.insert(need.fetch(self.shared.clone(), draft.run().clone()));
            let supply = timeout_at(deadline, fetching).await.ok()?;
            self.receive(supply);
        }
    }

    async fn work(mut self) -> Result<Exit, Error> {
        loop {
            match self.exit() {
                // The wake is acknowledged next, so a failure must leave it for another try.
                Some(Exit::Done) => return self.tell_family().await.map(|()| Exit::Done),
                Some(exit) => return Ok(exit),
                None => {}
            }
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
        self.log.run().expect("checked before the worker was made")
    }

    fn has_claimed(&self) -> bool {
        self.run().claim == self.token
    }

    fn is_draining(&self) -> bool {
        self.shared.context.shutdown.is_cancelled()
    }

    fn exit(&self) -> Option<Exit> {
        let run = self.run();
        let awaits_write = self.has_claimed() && run.open_calls().any(Call::is_write_in_flight);
        let must_be_ended = self.log.log.damage.is_some() && run.finished.is_none() && run.stopping.is_none();
        if run.next(now_ms()) == Next::Leave && !must_be_ended || self.log.last_wake_position > self.wake_position {
            Some(Exit::Done)
        } else if !self.has_claimed() && run.claim != self.earlier_claim {
            Some(Exit::Lost)
        } else if self.is_draining() && self.inbox.is_empty() && !awaits_write {
            Some(Exit::HandOver)
        } else {
            None
        }
    }

    /// Everything that can be decided now, and what stands in the way of more. A refused input is one that the run has
    /// moved past.
    fn draft(&self, at_ms: i64) -> (Draft, Option<Need>) {
        let mut draft = Draft::new(self.run(), at_ms);
        if !self.has_claimed() {
            _ = draft.decide(Input::Claim { token: self.token });
        }
        for input in &self.inbox {
            _ = draft.decide(input.clone());
        }
        if let Some(damage) = self.log.log.damage.as_ref().filter(|_| draft.run().stopping.is_none()) {
            _ = draft.decide(Input::Abort { reason: format!("The run's log is damaged: {damage}.") });
        }
        _ = draft.decide(Input::Tick);
        let need = if self.is_draining() { None } else { self.supplies.advance(&mut draft) };
        (draft, need)
    }

    /// False if another writer came first, and the decision must be made again.
    async fn commit(&mut self, draft: Draft) -> Result<bool, Error> {
        let journal = &self.shared.context.journal;
        if let Some(decision) = draft.finish() {
            let effects = decision.effects.clone();
            match journal.append_within(&mut self.log, decision, COMMIT_PATIENCE).await {
                Err(Error::Conflict) => return journal.catch_up(&mut self.log).await.map(|()| false),
                appended => appended?,
            };
            self.start(effects);
        }
        self.inbox.clear();
        Ok(true)
    }

    fn start(&mut self, effects: Vec<Effect>) {
        let run = self.log.run().expect("checked before the worker was made");
        for effect in effects {
            self.effects.start(effect, run, &mut self.supplies);
        }
    }

    async fn tell_family(&mut self) -> Result<(), Error> {
        let news = self.run().family_news();
        if news != self.told {
            self.shared.context.journal.tell_family(&self.log.log).await?;
            self.told = news;
        }
        Ok(())
    }

    /// Returns when there may be something new to decide.
    async fn wait(&mut self) {
        // If this fails, it is tried again before the next wait.
        _ = self.tell_family().await;
        let now = now_ms();
        let timer = self.run().next_timer_ms(now).map(|due| Duration::from_millis((due - now).max(1).unsigned_abs()));
        let (position, is_draining) = (self.log.position, self.is_draining());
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
                for entry in self.follower.read(notice, position).await.unwrap_or_default() {
                    self.log.absorb(&entry);
                }
            }
            () = sleep(timer.unwrap_or_default()), if timer.is_some() => {}
            () = self.shared.context.shutdown.cancelled(), if !is_draining => {}
        }
    }

    fn receive(&mut self, supply: Supply) {
        self.fetching = None;
        self.supplies.store(supply);
    }
}
