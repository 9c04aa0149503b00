//! What a run's next step needs from outside the log, and taking that step once it is there.

use std::sync::Arc;

use backon::{ConstantBuilder, Retryable};
use futures::{FutureExt, future::BoxFuture};
use praxa_run::{Call, Draft, Input, Next, Run};
use praxa_tools::Toolset;

use crate::{
    Shared,
    clearance::{Clearance, Placed},
    model_call::{self, ModelSupply},
    proposals,
};

/// How often a failure that is no outage is tried again. One can pass too, as while a service token is replaced.
const MAX_FAULTS: u32 = 10;

#[derive(Clone, Copy)]
pub enum Need {
    Recall,
    Toolset,
    Model { may_skip: bool },
    Clearance,
}

pub enum Supply {
    Recall(Vec<Input>),
    Toolset(Toolset),
    Model(Box<ModelSupply>),
    /// The model with this id keeps failing.
    Outage(String),
    Clearance(Clearance),
    /// Why no clearance can ever be had.
    Unobtainable(String),
}

#[derive(Default)]
pub struct Supplies {
    model: Option<ModelSupply>,
    /// The models that are skipped until the next model call has started. A draft is made anew for each supply.
    skipped: Vec<String>,
    recall: Option<Vec<Input>>,
    toolset: Option<Toolset>,
    clearance: Option<Clearance>,
    unobtainable: Option<String>,
}

impl Supplies {
    pub fn store(&mut self, supply: Supply) {
        match supply {
            Supply::Recall(recall) => self.recall = Some(recall),
            Supply::Toolset(toolset) => self.toolset = Some(toolset),
            Supply::Model(model) => self.model = Some(*model),
            Supply::Outage(model) => self.skipped.push(model),
            Supply::Clearance(clearance) => self.clearance = Some(clearance),
            Supply::Unobtainable(reason) => self.unobtainable = Some(reason),
        }
    }

    /// Takes every step that the supplies allow, and says what the next one lacks.
    pub fn advance(&self, draft: &mut Draft) -> Option<Need> {
        // Judged once, or a slow ruling would outlast its clearance and start over for ever.
        let fresh = self.clearance.as_ref().filter(|clearance| clearance.is_fresh());
        loop {
            let run = draft.run();
            let inputs = match draft.next() {
                Next::Wait | Next::Leave => return None,
                Next::Recall => match &self.recall {
                    Some(recall) => recall.clone(),
                    None => return Some(Need::Recall),
                },
                Next::Propose(named) => match &self.toolset {
                    Some(toolset) => vec![Input::Propose(proposals::of_caller(run, named, toolset))],
                    None => return Some(Need::Toolset),
                },
                Next::CallModel(model)
                    if self.skipped.contains(&model.id)
                        && run.fallbacks().any(|other| !self.skipped.contains(&other.id)) =>
                {
                    vec![Input::SkipModel]
                }
                Next::CallModel(_) => match self.model.as_ref().filter(|supply| supply.is_for(run)) {
                    Some(supply) => supply.start(),
                    None => return Some(Need::Model { may_skip: !self.skipped.contains(&run.model().id) }),
                },
                Next::Start(call)
                    if let Some(reason) = self.unobtainable.as_ref().filter(|_| run.stopping.is_some()) =>
                {
                    vec![Input::Withhold { call_id: call.id().to_owned(), reason: reason.clone() }]
                }
                Next::Rule(_) | Next::Start(_) if let Some(reason) = &self.unobtainable => {
                    vec![Input::Abort { reason: reason.clone(), retryable: false }]
                }
                Next::Rule(call) | Next::Start(call) => match fresh.and_then(|clearance| clearance.of(call)) {
                    Some(cleared) => vec![cleared.next_for(call)],
                    None => return Some(Need::Clearance),
                },
            };
            for input in inputs {
                draft.decide(input).ok()?;
            }
        }
    }

    /// For the model call that has just started.
    pub fn take_model(&mut self) -> Option<ModelSupply> {
        self.skipped.clear();
        self.model.take()
    }

    /// The tool that a call which has just started was cleared for.
    pub fn tool_of(&self, call: &Call) -> Option<&Placed> {
        self.clearance.as_ref()?.of(call)?.tool()
    }
}

impl Need {
    /// A run waits for a service that is away, however long.
    pub fn fetch(self, shared: Arc<Shared>, run: Run) -> BoxFuture<'static, Supply> {
        match self {
            Self::Recall => async move { Supply::Recall(shared.recall(&run).await) }.boxed(),
            Self::Toolset => async move { Supply::Toolset(shared.toolbox.toolset(&run).await) }.boxed(),
            Self::Model { may_skip: true } if model_call::should_skip(&shared, &run) => {
                async move { Supply::Outage(run.model().id.clone()) }.boxed()
            }
            Self::Model { .. } => {
                async move { Supply::Model(Box::new(ModelSupply::fetch(&shared, &run).await)) }.boxed()
            }
            Self::Clearance => async move {
                let (pauses, mut faults) = (ConstantBuilder::new().without_max_times(), 0);
                let fetching = (|| Clearance::fetch(&shared, &run)).retry(pauses).when(|failure| {
                    faults += u32::from(!failure.0.retryable);
                    faults < MAX_FAULTS
                });
                let reason = |failure| format!("The policy for the run's tool calls cannot be read: {failure}");
                fetching.await.map_or_else(|failure| Supply::Unobtainable(reason(failure)), Supply::Clearance)
            }
            .boxed(),
        }
    }
}
