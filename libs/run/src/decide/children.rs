//! Handing work to child runs, and taking their reports.

use serde_json::json;

use super::{Draft, Refusal, ending};
use crate::{
    Call, CallState, Executor,
    events::{Budget, CallStarted, ChildReported, ChildSpawned, FailureCode, Finished, Outcome, event::Kind},
    family::{self, DELEGATE, Report},
};

impl Draft {
    pub(super) fn spawn(&mut self, call: &Call) {
        let (call_id, wanted) = (call.id().to_owned(), family::argument(call, "agent"));
        let Some(agent) = self.run.delegates().find(|agent| agent.id == wanted) else {
            return self.fail_call(
                &call_id,
                FailureCode::NotAuthorized,
                "This run may not use that agent.".to_owned(),
                false,
            );
        };
        let max_children = self.run.max_children();
        if self.run.children().count() >= max_children {
            let message = format!("This run may hand on work {max_children} times, and has done so.");
            return self.fail_call(&call_id, FailureCode::Ceiling, message, false);
        }
        // The parent keeps one part of what is left, to read the answers with, and each child of this reply gets four.
        let unspawned = self.run.open_calls().filter(|call| call.executor == Executor::Child && call.child.is_none());
        let parts = 4 * unspawned.count() as u64 + 1;
        let share = |micros: u64| micros / parts * 4;
        let cap_micros = share(self.run.cap_left()).min(agent.max_cost_micros.unwrap_or(u64::MAX));
        let allowance = Budget {
            cap_micros,
            hold_micros: share(self.run.hold_left()).min(cap_micros),
            admit_by_ms: 0,
            cap_source: crate::events::CapSource::Parent.into(),
        };
        let spawned = ChildSpawned {
            call_id: call_id.clone(),
            run_id: self.run.key.child(&call_id).run.to_string(),
            agent_id: wanted,
            allowance: Some(allowance),
        };
        let (tool, labels) = (DELEGATE.to_owned(), call.labels().to_vec());
        self.record(Kind::CallStarted(CallStarted { call_id, tool, labels, ..CallStarted::default() }));
        self.record(Kind::ChildSpawned(spawned));
    }

    pub(super) fn take_report(&mut self, Report { call_id, sequence, asked, ending }: Report) -> Result<(), Refusal> {
        let child = self.call_in(&call_id, CallState::Delegated)?.child;
        let child = child.filter(|child| child.reported_sequence < sequence).ok_or(Refusal::Stale)?;
        let Some((ended, finished, text)) = ending else {
            let waiting_paths = asked.iter().map(|asked| asked.path.clone()).collect();
            for asked in asked.into_iter().filter(|asked| !child.asked.iter().any(|known| **known == *asked)) {
                self.record(Kind::ChildAsked(asked.into()));
            }
            self.record(Kind::ChildReported(ChildReported { call_id, sequence, waiting_paths }));
            return Ok(());
        };

        self.record(Kind::ChildEnded(ended));
        let (agent, outcome) = (&child.spawned.agent_id, finished.outcome());
        if outcome == Outcome::Completed {
            let result = json!({"content": [{"type": "text", "text": text}], "runId": child.spawned.run_id});
            self.complete_call(call_id, result.to_string());
        } else {
            let message = format!("The agent {agent} did not finish. {}\n{text}", finished.message);
            self.fail_call(&call_id, finished.code(), message.trim_end().to_owned(), false);
        }
        self.announce_usage();
        // What ends a run when it is its own call ends it when it is a child's. The model might otherwise redo the write.
        if matches!(outcome, Outcome::Expired | Outcome::Unknown) && self.run.stopping.is_none() {
            let code = if outcome == Outcome::Expired { FailureCode::ApprovalTimeout } else { FailureCode::Tool };
            let failure = ending::failure(code, format!("Agent {agent}: {}", finished.message), false);
            self.stop(Finished { outcome: outcome.into(), ..failure });
        }
        Ok(())
    }
}
