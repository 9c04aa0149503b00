//! Waiting for a run's next commits, or its next events. It keeps none of them, since a prompt may be large and the wait long.

use std::time::Duration;

use praxa_contract::{
    Problem,
    event::{Event, public_events},
    run::Status,
};
use praxa_journal::{Error, Follower, History, Hurry, Listener, Log, Notice, Tail};
use praxa_proto::api::Caller;
use praxa_run::{Commit, Run, RunKey, events::event::Kind};
use praxa_service::{Failure, Result, access};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Gateway, admission::Submission, principal::Principal};

pub struct Watch {
    pub key: RunKey,
    /// As of the commits that have been taken.
    pub status: Status,
    /// The run as far as it has been taken, if its outcome is awaited. It is let go when the run parks.
    history: Option<Box<History>>,
    follower: Follower,
    backlog: Tail,
    position: u64,
    shutdown: CancellationToken,
}

/// A run's public events, with its text as soon as the worker shows it.
pub struct Events {
    pub watch: Watch,
    /// Absent if text can wait for its commit.
    listener: Option<Listener>,
    log: Log,
    /// The last sequence that has been taken, from a commit or ahead of it.
    sequence: u64,
    /// The watch's position when the worker was last asked for missing text.
    hurried_at: u64,
}

impl Gateway {
    /// Admits the run, and watches it from its first commit. Also says whether the request was a replay.
    pub async fn admit_and_watch(
        &self,
        principal: &Principal,
        key: &RunKey,
        submission: Submission,
    ) -> Result<(Watch, bool)> {
        let follower = self.log.follow(key).await?;
        match self.admissions.admit(principal, key, submission).await?.opening {
            Some(opening) => Ok((Watch::new(self, key, follower, opening.into()), false)),
            None => Ok((Watch::open(self, &principal.caller, key).await?, true)),
        }
    }

    /// Like [`admit_and_watch`](Self::admit_and_watch). Unless `is_live`, text comes only with its commit.
    pub async fn admit_and_tell(
        &self,
        principal: &Principal,
        key: &RunKey,
        submission: Submission,
        is_live: bool,
    ) -> Result<(Events, bool)> {
        let listener = if is_live { Some(self.log.listen(key).await?) } else { None };
        let (watch, replayed) = self.admit_and_watch(principal, key, submission).await?;
        Ok((Events::new(self, watch, listener), replayed))
    }
}

impl Watch {
    pub async fn open(gateway: &Gateway, caller: &Caller, key: &RunKey) -> Result<Self> {
        let follower = gateway.log.follow(key).await?;
        Ok(Self::new(gateway, key, follower, access::read_visible(&gateway.log, caller, key).await?))
    }

    /// `follower` was listening before `backlog` was read.
    fn new(gateway: &Gateway, key: &RunKey, follower: Follower, backlog: Tail) -> Self {
        let shutdown = gateway.context.shutdown.clone();
        Self { key: key.clone(), status: Status::Queued, history: None, follower, backlog, position: 0, shutdown }
    }

    /// Spares [`run`](Self::run) a read. Call it before any commit is taken.
    pub fn await_outcome(&mut self) {
        self.history = Some(Box::new(History::new(self.key.clone())));
    }

    /// As it stands now.
    pub async fn run(&mut self, log: &Log) -> Result<Run> {
        match self.history.take().and_then(|history| history.chain.run) {
            Some(run) if run.finished.is_some() => Ok(run),
            _ => log.load(&self.key).await?.chain.run.ok_or_else(access::no_such_run),
        }
    }

    /// The run as it stands once there is [news](Self::until_news).
    pub async fn outcome(mut self, log: &Log, patience: Duration, is_new: bool) -> Result<Run> {
        self.await_outcome();
        self.until_news(patience, is_new).await;
        self.run(log).await
    }

    pub fn created_at_ms(&self) -> i64 {
        self.backlog.commits().find(|commit| commit.admission().is_some()).map_or(0, |commit| commit.record.at_ms)
    }

    /// The commits that have not been taken yet, or none at the deadline. It fails when this replica cannot go on.
    pub async fn next(&mut self, deadline: Instant) -> Result<Vec<Commit>> {
        loop {
            let commits = self.take();
            if !commits.is_empty() {
                return Ok(commits);
            }
            let Ok(notice) = timeout_at(deadline, self.notice()).await else { return Ok(commits) };
            self.read(notice?).await?;
        }
    }

    fn take(&mut self) -> Vec<Commit> {
        self.position = self.backlog.end.max(self.position);
        self.history.iter_mut().for_each(|history| history.absorb(&self.backlog));
        let commits: Vec<_> = self.backlog.entries.drain(..).map(|entry| entry.commit).collect();
        self.status = commits.last().map_or(self.status, |last| last.record.status().into());
        self.history.take_if(|_| self.status.is_parked());
        commits
    }

    /// Safe to cancel.
    async fn notice(&mut self) -> Result<Notice> {
        let stopping = || Failure::from(Problem::unavailable("The run goes on, but this gateway is stopping, and"));
        self.shutdown.run_until_cancelled(self.follower.notice(self.position)).await.ok_or_else(stopping)
    }

    async fn read(&mut self, notice: Notice) -> Result<()> {
        self.backlog = match self.follower.read(notice, self.position).await {
            Err(Error::TooNew) => return Err(Error::TooNew.into()),
            // A read that fails is tried again at the next notice, which a silence also brings.
            read => read.unwrap_or_default(),
        };
        Ok(())
    }

    /// Returns when the run has ended, or has newly begun to wait on someone, or the time is up.
    pub async fn until_news(&mut self, patience: Duration, is_new: bool) {
        let (deadline, mut is_news) = (Instant::now() + patience, is_new);
        while let Ok(commits) = self.next(deadline).await {
            let parks = commits.iter().flat_map(Commit::events).any(|(_, event)| {
                matches!(
                    event,
                    Kind::ApprovalRequested(_)
                        | Kind::CallDoubted(_)
                        | Kind::CallOffered(_)
                        | Kind::ChildAsked(_)
                        | Kind::QuestionAsked(_)
                )
            });
            if commits.is_empty() || self.status.has_ended() || parks && is_news {
                return;
            }
            is_news = true;
        }
    }
}

impl Events {
    pub async fn open(gateway: &Gateway, caller: &Caller, key: &RunKey, is_live: bool) -> Result<Self> {
        let listener = if is_live { Some(gateway.log.listen(key).await?) } else { None };
        let events = Self::new(gateway, Watch::open(gateway, caller, key).await?, listener);
        let last = events.watch.backlog.commits().last().and_then(|commit| commit.events().last());
        if is_live && matches!(last, Some((_, Kind::ModelStreamed(piece))) if piece.reserved > 0) {
            gateway.log.hurry(key, Hurry::ToRead).await;
        }
        Ok(events)
    }

    /// `listener` was listening before `watch` read the log.
    fn new(gateway: &Gateway, watch: Watch, listener: Option<Listener>) -> Self {
        Self { watch, listener, log: gateway.log.clone(), sequence: 0, hurried_at: 0 }
    }

    /// The events that have not been taken yet, or `None` at the deadline. There may be none, if only the status is new.
    pub async fn next(&mut self, deadline: Instant) -> Result<Option<Vec<Event>>> {
        loop {
            let commits = self.watch.take();
            if !commits.is_empty() {
                return Ok(Some(self.unseen(&commits)));
            }
            let hearing = async { self.listener.as_mut()?.next().await };
            tokio::select! {
                biased;
                notice = self.watch.notice() => self.watch.read(notice?).await?,
                Some(piece) = hearing => match piece.record.first_sequence.checked_sub(self.sequence + 1) {
                    Some(0) => {
                        self.watch.follower.reassure();
                        return Ok(Some(self.unseen(&[piece])));
                    }
                    // A piece is only ever shown right after the sequence before it, so nothing is passed over.
                    Some(_) => self.hurry().await,
                    None => {}
                },
                () = sleep_until(deadline) => return Ok(None),
            }
        }
    }

    fn unseen(&mut self, commits: &[Commit]) -> Vec<Event> {
        let seen = self.sequence;
        let last = commits.last().and_then(|commit| commit.events().last());
        self.sequence = last.map_or(seen, |(sequence, _)| sequence.max(seen));
        commits.iter().flat_map(public_events).filter(|event| event.sequence > seen).collect()
    }

    async fn hurry(&mut self) {
        if std::mem::replace(&mut self.hurried_at, self.watch.position) != self.watch.position {
            self.log.hurry(&self.watch.key, Hurry::ToRead).await;
        }
    }
}
