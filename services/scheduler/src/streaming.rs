//! When a model call's output is shown, and when it is committed. Text is shown at once, and committed now and then.

use std::{
    collections::HashMap,
    ops::Range,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use praxa_journal::{Error, Hurry, Log, now_ms};
use praxa_run::{Chain, Input, MAX_DELTA_BYTES, Progress, RunKey, events::ModelStreamed};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::Shared;

/// The pace is the least time between two pieces of a reply. It slows as a replica's model calls grow in number.
const FASTEST_PACE: Duration = Duration::from_millis(25);
const SLOWEST_PACE: Duration = Duration::from_millis(250);
const PACE_PER_CALL: Duration = Duration::from_micros(80);
/// In paces: how long output stays uncommitted, and how long text waits if it must be committed to be shown.
const CHECKPOINT_PACES: u32 = 80;
const COMMITTED_TEXT_PACES: u32 = 6;
const LATEST_CHECKPOINT: Duration = Duration::from_secs(5);
/// With nothing reserved, a cancel does not wait for the worker, and bills only what is committed.
const UNRESERVED_CHECKPOINT: Duration = Duration::from_secs(1);
/// How long another writer is given the log.
const QUIET: Duration = Duration::from_secs(1);

/// A replica's workers, as other services can reach them.
#[derive(Default)]
pub struct Speakers {
    by_run: Mutex<HashMap<RunKey, Arc<Hurried>>>,
    /// No replica is running that would append without regard to reserved sequences.
    pub may_reserve: AtomicBool,
}

#[derive(Default)]
struct Hurried {
    asked: Notify,
    quiet_until: Mutex<Option<Instant>>,
}

/// A model call's output on its way to the worker.
#[derive(Default)]
pub struct Output {
    unreported: Mutex<Unreported>,
    grew: Notify,
}

#[derive(Default)]
struct Unreported {
    /// With the text that has not been shown.
    progress: Progress,
    since: Option<Instant>,
}

pub struct Reporter {
    shared: Arc<Shared>,
    key: RunKey,
    request_id: String,
    output: Arc<Output>,
    hurried: Arc<Hurried>,
    /// Since the last commit.
    shown: Vec<ModelStreamed>,
    shown_at: Option<Instant>,
    shows_text: bool,
    /// By the last commit.
    reserved: Range<u64>,
}

impl Speakers {
    pub async fn take_hurries(&self, log: &Log) -> Result<(), Error> {
        let mut hurries = pin!(log.hurries().await?);
        while let Some((key, why)) = hurries.next().await {
            let Some(hurried) = self.by_run.lock().get(&key).cloned() else { continue };
            if why == Hurry::ToWrite {
                *hurried.quiet_until.lock() = Some(Instant::now() + QUIET);
            }
            hurried.asked.notify_one();
        }
        Ok(())
    }
}

impl Output {
    pub fn add(&self, newer: Progress) {
        let Unreported { progress, since } = &mut *self.unreported.lock();
        let text = std::mem::take(&mut progress.text) + &newer.text;
        *progress = Progress { text, began_reasoning: progress.began_reasoning || newer.began_reasoning, ..newer };
        since.get_or_insert_with(Instant::now);
        self.grew.notify_one();
    }
}

impl Reporter {
    pub fn new(shared: Arc<Shared>, key: RunKey) -> Self {
        Self {
            shared,
            key,
            request_id: String::new(),
            output: Arc::default(),
            hurried: Arc::default(),
            shown: Vec::new(),
            shown_at: None,
            shows_text: false,
            reserved: 0..0,
        }
    }

    pub fn begin_call(&mut self) -> Arc<Output> {
        self.drop_call();
        self.output.clone()
    }

    /// Nothing more of the current call is shown or reported.
    pub fn drop_call(&mut self) {
        (self.output, self.shown, self.shown_at, self.reserved) = (Arc::default(), Vec::new(), None, 0..0);
    }

    pub fn shown(&self) -> &[ModelStreamed] {
        &self.shown
    }

    pub fn may_reserve(&self) -> bool {
        self.shared.speakers.may_reserve.load(Ordering::Relaxed) && self.quiet_until().is_none()
    }

    /// The chain ends with the worker's own commit, which has all that was shown.
    pub fn committed(&mut self, chain: &Chain) {
        let Some(run) = &chain.run else { return };
        let next = chain.last_sequence + 1;
        (self.reserved, self.shows_text) = (next..next + u64::from(run.reserved), run.shows_text());
        self.shown.clear();
        // Only now, since a worker that loses the race for the run must not take the winner's place.
        if self.request_id.is_empty() {
            self.request_id.clone_from(&run.request_id);
            self.shared.speakers.by_run.lock().insert(self.key.clone(), self.hurried.clone());
        }
    }

    /// Whoever asked for the log has appended to it.
    pub fn end_quiet(&self) {
        *self.hurried.quiet_until.lock() = None;
    }

    /// Shows text as it comes, and returns when there is something to commit. Safe to cancel.
    pub async fn due(&mut self) -> Input {
        loop {
            if let Some(until) = self.quiet_until() {
                if !self.reserved.is_empty() {
                    return self.progress();
                }
                sleep_until(until).await;
                continue;
            }
            let (now, pace) = (Instant::now(), self.pace());
            let (text_bytes, began_reasoning, since) = {
                let Unreported { progress, since } = &*self.output.unreported.lock();
                (progress.text.len(), progress.began_reasoning, *since)
            };
            let sequence = self.reserved.start + self.shown.len() as u64;
            let can_show = self.reserved.contains(&sequence) && text_bytes <= MAX_DELTA_BYTES && self.may_reserve();
            let pause = if can_show { pace } else { pace * COMMITTED_TEXT_PACES };
            let show_at = (text_bytes > 0 && self.shows_text).then(|| self.shown_at.map_or(now, |at| at + pause));
            let checkpoint = if self.reserved.is_empty() {
                UNRESERVED_CHECKPOINT
            } else {
                LATEST_CHECKPOINT.min(pace * CHECKPOINT_PACES)
            };
            let commit_at = since.map(|since| since + checkpoint);
            // Text nearly always comes during a long pause, and would have to wait, so it need not wake the worker.
            let pause_ends_at = self.shown_at.map(|at| at + pause).filter(|at| *at > now && pace > FASTEST_PACE * 2);
            match show_at.into_iter().chain(commit_at).chain(pause_ends_at).min() {
                _ if began_reasoning => return self.progress(),
                _ if can_show && show_at.is_some_and(|at| at <= now) => self.show(sequence).await,
                Some(at) if at <= now => return self.progress(),
                next => tokio::select! {
                    () = sleep_until(next.unwrap_or(now)), if next.is_some() => {}
                    () = self.output.grew.notified(), if show_at.or(pause_ends_at).is_none() => {}
                    () = self.hurried.asked.notified() => if !self.shown.is_empty() {
                        return self.progress();
                    },
                },
            }
        }
    }

    /// What the call has produced since the last report, if anything.
    pub fn report(&mut self) -> Option<Input> {
        let has_grown = self.output.unreported.lock().since.is_some();
        has_grown.then(|| self.progress())
    }

    fn progress(&mut self) -> Input {
        let Unreported { progress, since } = &mut *self.output.unreported.lock();
        let left = Progress { text: String::new(), began_reasoning: false, ..*progress };
        if !progress.text.is_empty() {
            self.shown_at = Some(Instant::now());
        }
        *since = None;
        Input::ModelStreamed(std::mem::replace(progress, left))
    }

    async fn show(&mut self, sequence: u64) {
        let piece = {
            let progress = &mut self.output.unreported.lock().progress;
            let text = std::mem::take(&mut progress.text);
            ModelStreamed { shown_at_ms: now_ms(), ..progress.piece(text) }
        };
        self.shown.push(piece.clone());
        self.shown_at = Some(Instant::now());
        self.shared.log.show(&self.key, &self.request_id, sequence, piece).await;
    }

    fn quiet_until(&self) -> Option<Instant> {
        self.hurried.quiet_until.lock().filter(|until| Instant::now() < *until)
    }

    fn pace(&self) -> Duration {
        let calls: usize = self.shared.providers.values().map(|(_, gate)| gate.taken()).sum();
        (PACE_PER_CALL * calls as u32).clamp(FASTEST_PACE, SLOWEST_PACE)
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let mut by_run = self.shared.speakers.by_run.lock();
        // The run's next worker may be on this replica too.
        if by_run.get(&self.key).is_some_and(|hurried| Arc::ptr_eq(hurried, &self.hurried)) {
            by_run.remove(&self.key);
        }
    }
}
