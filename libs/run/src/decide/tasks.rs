//! Calls that take longer than their timeout: by reporting progress, or as a server's task.

use super::{CallOutcome, Draft, Refusal};
use crate::{
    Call, CallState,
    events::{CallExtended, CallInterrupted, TaskEnded, TaskWatched, event::Kind},
};

/// Until a worker looks at a task that nobody watches.
const UNWATCHED_MS: u64 = 15_000;
/// A task that keeps asking for a worker gets one at once only this often.
const MAX_QUICK_LOOKS: u32 = 30;

impl Draft {
    /// Only the attempt in flight gets more time. Any other may have been declared quiet already.
    pub(super) fn extend(&mut self, call_id: String, attempt: u32, until_ms: i64) -> Result<(), Refusal> {
        let is_granted = |call: &Call| {
            call.state == CallState::InFlight && call.attempts == attempt
                || call.extensions.get(&attempt).is_some_and(|granted| until_ms < *granted)
        };
        self.run
            .open_calls()
            .any(|call| call.id() == call_id && is_granted(call))
            .then_some(())
            .ok_or(Refusal::Stale)?;
        self.record(Kind::CallExtended(CallExtended { call_id, attempt, until_ms }));
        Ok(())
    }

    pub(super) fn watch_task(&mut self, call: &Call, task_id: String, deadline_ms: i64, watch_ms: u64) {
        let watch_ms = if call.attempts > MAX_QUICK_LOOKS { watch_ms.max(UNWATCHED_MS) } else { watch_ms };
        let (call_id, watched_until_ms) = (call.id().to_owned(), self.now_ms.saturating_add_unsigned(watch_ms));
        self.record(Kind::TaskWatched(TaskWatched { call_id, task_id, watched_until_ms, deadline_ms }));
        self.expire_watches();
    }

    /// For a task whose server cannot be asked now. False if the call has none, or its time is up.
    pub(super) fn look_again_later(&mut self, call: &Call) -> bool {
        let Some(task) = call.task.as_ref().filter(|task| self.now_ms < task.deadline_ms) else { return false };
        self.watch_task(call, task.task_id.clone(), task.deadline_ms, UNWATCHED_MS);
        true
    }

    /// The call is ready again, and its next start asks about its task.
    pub(super) fn expire_watches(&mut self) {
        let overdue = self.run.open_calls().filter(|call| call.is_tasked() && self.is_overdue(call));
        for call_id in Vec::from_iter(overdue.map(|call| call.id().to_owned())) {
            self.record(Kind::CallInterrupted(CallInterrupted { call_id, unsent: true }));
        }
    }

    /// Only the tool's own answer ends a task. After any other outcome it may still be running.
    pub(super) fn note_end_of_task(&mut self, call: &Call, outcome: &CallOutcome) {
        let has_task = self.run.call(call.id()).is_some_and(|call| call.task.is_some());
        if has_task && is_answer(outcome) {
            self.record(Kind::TaskEnded(TaskEnded { call_id: call.id().to_owned() }));
        }
    }
}

pub(super) fn is_answer(outcome: &CallOutcome) -> bool {
    matches!(outcome, CallOutcome::Completed { .. } | CallOutcome::Failed { .. })
}
