//! Answering a fork's call from its recording.

use super::Draft;
use crate::events::{CallReplayed, FailureCode, Tier, event::Kind};

const UNAVAILABLE: &str = "This tool is unavailable for this call, so the call was not made.";

impl Draft {
    pub(super) fn replay(&mut self, call_id: &str) {
        let Some(call) = self.run.call(call_id).cloned() else { return };
        let (recorded, tool) = (self.run.recorded_answer(&call).cloned(), call.proposed.tool.clone());
        if let Some(verdict) = call.verdict.as_ref().filter(|verdict| verdict.tier() != Tier::Auto) {
            self.warn(
                "would_ask".to_owned(),
                format!("{tool} ({call_id}) would wait for a person ({}).", verdict.rule),
            );
        }
        if !self.run.is_rehearsal() {
            self.warn(
                "not_sent_again".to_owned(),
                format!("{tool} ({call_id}) was made before, so it gets that result."),
            );
        } else if recorded.is_none() {
            let message = format!("{tool} ({call_id}) has no recorded result, so it is answered as unavailable.");
            self.warn("divergence".to_owned(), message);
        }
        let (labels, remarks) = recorded.as_ref().map(|it| (it.labels.clone(), it.remarks.clone())).unwrap_or_default();
        let (call_id, diverges) = (call_id.to_owned(), recorded.is_none());
        self.record(Kind::CallReplayed(CallReplayed { call_id: call_id.clone(), tool, diverges, labels, remarks }));
        match recorded {
            Some(recorded) if !recorded.is_error => {
                self.complete_cut_call(call_id, recorded.answer, recorded.whole_text)
            }
            Some(recorded) => self.fail_call(&call_id, FailureCode::Tool, recorded.answer, false),
            None => self.fail_call(&call_id, FailureCode::Tool, UNAVAILABLE.to_owned(), false),
        }
    }
}
