//! What a run has read, as the labels of the tools whose results it has seen.

use std::{collections::BTreeSet, sync::Arc};

use crate::{Call, Run, Step};

impl Call {
    pub fn labels(&self) -> &[String] {
        self.proposed.traits.as_ref().map_or(&[], |traits| &traits.labels)
    }

    /// Of what its answer holds. A call that failed counts too, since an error is also the tool's text.
    pub(crate) fn labels_seen(&self) -> impl Iterator<Item = &String> {
        let below = self.child.iter().flat_map(|child| &child.ended).flat_map(|ended| &ended.labels);
        let replayed = self.replay.iter().flat_map(|replay| &replay.labels);
        self.labels().iter().filter(|_| self.attempts > 0).chain(below).chain(replayed)
    }
}

impl Run {
    pub fn labels(&self) -> Vec<String> {
        self.labels_through(&self.steps)
    }

    /// As they stood when the call was proposed. The model had no result of that same reply.
    pub fn labels_before(&self, call: &Call) -> Vec<String> {
        self.labels_through(self.steps_before(call))
    }

    fn labels_through(&self, steps: &[Arc<Step>]) -> Vec<String> {
        let seen = steps.iter().flat_map(|step| &step.calls).flat_map(Call::labels_seen);
        BTreeSet::from_iter(seen.chain(&self.terms.labels)).into_iter().cloned().collect()
    }
}
