//! What a run reads from memory and writes to it, and what its searches cost.

use super::{Draft, Refusal};
use crate::{
    CallState, Next,
    events::{Embedded, FailureCode, MemoryRead, MemoryWritten, RecallEnded, event::Kind},
};

/// What a memory tool did.
#[derive(Clone, Debug, Default)]
pub struct MemoryUse {
    pub reads: Vec<MemoryRead>,
    pub written: Option<MemoryWritten>,
    pub result_json: String,
}

/// What was asked of the embedding model.
#[derive(Clone, Debug, Default)]
pub struct EmbeddingUse {
    pub tokens: u64,
    pub estimated: bool,
    /// Why it gave no answer.
    pub fault: Option<String>,
}

impl Draft {
    pub(super) fn charge_embedding(&mut self, EmbeddingUse { tokens, estimated, fault }: EmbeddingUse) {
        if tokens > 0 {
            let billed_micros = self.run.embedding_cost(tokens).min(self.run.hold_left());
            self.record(Kind::Embedded(Embedded { tokens, estimated, billed_micros }));
        }
        if let Some(cause) = fault.filter(|_| !self.run.terms.indexes) {
            self.warn("embedding_failed".to_owned(), format!("The search was by words alone. {cause}"));
        }
    }

    pub(super) fn take_recall(&mut self, recall: Result<Vec<MemoryRead>, String>) -> Result<(), Refusal> {
        (self.next() == Next::Recall).then_some(()).ok_or(Refusal::Stale)?;
        match recall {
            Ok(reads) => reads.into_iter().for_each(|read| self.record(Kind::MemoryRead(read))),
            Err(cause) => self.warn("memory_failed".to_owned(), format!("Nothing was recalled. {cause}")),
        }
        self.record(Kind::RecallEnded(RecallEnded {}));
        Ok(())
    }

    pub(super) fn end_memory_call(
        &mut self,
        call_id: String,
        outcome: Result<MemoryUse, String>,
    ) -> Result<(), Refusal> {
        self.call_in(&call_id, CallState::InFlight)?;
        match outcome {
            Ok(MemoryUse { reads, written, result_json }) => {
                let events = reads.into_iter().map(Kind::MemoryRead).chain(written.map(Kind::MemoryWritten));
                events.for_each(|event| self.record(event));
                self.complete_call(call_id, result_json);
            }
            Err(cause) => {
                self.warn("memory_failed".to_owned(), cause.clone());
                self.fail_call(&call_id, FailureCode::Memory, cause, true);
            }
        }
        Ok(())
    }
}
