//! Polling a server's task while its run is parked.
//!
//! The log says until when the task is watched. If this replica dies, that time passes and a worker takes it up.

use std::sync::Arc;

use praxa_run::{CallOutcome, Input, RunKey};
use praxa_service::family;
use praxa_tools::TaskWatch;

use crate::Shared;

/// On each replica. A further task is only looked at by a worker, every 15 s.
pub const MAX_AT_ONCE: usize = 10_000;

pub async fn watch(shared: Arc<Shared>, key: RunKey, call_id: String, attempt: u32, mut task: TaskWatch) {
    let Ok(_place) = shared.task_watches.try_acquire() else { return };
    loop {
        let next = shared.context.shutdown.run_until_cancelled(task.next()).await;
        let outcome = next.unwrap_or_else(|| task.needs_worker());
        let goes_on = matches!(outcome, CallOutcome::Tasked { watch_ms: 1.., .. });
        let report = Input::CallEndedLate { call_id: call_id.clone(), attempt, outcome };
        if !goes_on {
            return shared.report_late(&key, report).await;
        }
        // While the log is away the task is still worth watching.
        let Ok(chain) = family::deliver(&shared.log, &key, report).await else { continue };
        match chain.run.as_ref().and_then(|run| run.call(&call_id)) {
            Some(call) if call.is_tasked() && call.attempts == attempt => {}
            Some(call) if call.has_ended() && call.task.is_some() => return task.cancel().await,
            _ => return,
        }
    }
}
