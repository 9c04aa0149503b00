//! What a run's next step needs from outside the log, and taking that step once it is there.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use praxa_policy::{Facts, Policy};
use praxa_run::{Call, Draft, Executor, Input, Next, Run, events::MemoryRead};
use praxa_service::Result;
use praxa_tools::{Server, Tool, Toolset};
use tokio::time::Instant;

use crate::{Shared, model_call::ModelSupply, proposals, rules::CurrentRules, toolbox::UNDECRYPTABLE};

/// With the rule book's own 2 s, this keeps the current pack under 5 s stale when a call starts.
const CLEARANCE_LIFETIME: Duration = Duration::from_secs(2);
/// How often a failure that is no outage is tried again. One can pass too, as while a service token is replaced.
const MAX_FAULTS: u32 = 10;

#[derive(Clone, Copy)]
pub enum Need {
    Recall,
    Toolset,
    Model,
    Clearance,
}

pub enum Supply {
    Recall(Recall),
    Toolset(Toolset),
    Model(ModelSupply),
    Clearance(Clearance),
    /// Why no clearance can ever be had.
    Unobtainable(String),
}

type Recall = Result<Vec<MemoryRead>, String>;

/// The policy and the tools' definitions, as they stand now, for the run's open calls.
pub struct Clearance {
    frozen: Arc<Policy>,
    current: Arc<CurrentRules>,
    /// By call id and whether the call had waited for a person.
    tools: HashMap<(String, bool), Located>,
    obtained_at: Instant,
}

/// A built-in tool or a function has no server.
pub type Placed = (Option<Arc<Server>>, Arc<Tool>);
type Located = Result<Placed, String>;

#[derive(Default)]
pub struct Supplies {
    pub model: Option<ModelSupply>,
    recall: Option<Recall>,
    toolset: Option<Toolset>,
    clearance: Option<Clearance>,
    unobtainable: Option<String>,
}

impl Supplies {
    pub fn store(&mut self, supply: Supply) {
        match supply {
            Supply::Recall(recall) => self.recall = Some(recall),
            Supply::Toolset(toolset) => self.toolset = Some(toolset),
            Supply::Model(model) => self.model = Some(model),
            Supply::Clearance(clearance) => self.clearance = Some(clearance),
            Supply::Unobtainable(reason) => self.unobtainable = Some(reason),
        }
    }

    /// Takes every step that the supplies allow, and says what the next one lacks.
    pub fn advance(&self, draft: &mut Draft) -> Option<Need> {
        // Judged once, or a slow ruling would outlast its clearance and start over for ever.
        let fresh = self.clearance.as_ref().filter(|clearance| clearance.obtained_at.elapsed() < CLEARANCE_LIFETIME);
        let clearance_for = |call: &Call| fresh.filter(|clearance| clearance.tools.contains_key(&clearance_key(call)));
        loop {
            let (run, now_ms) = (draft.run(), draft.now_ms());
            let inputs = match draft.next() {
                Next::Wait | Next::Leave => return None,
                Next::Recall => match &self.recall {
                    Some(recall) => vec![Input::Recalled(recall.clone())],
                    None => return Some(Need::Recall),
                },
                Next::Propose(named) => match &self.toolset {
                    Some(toolset) => vec![Input::Propose(proposals::of_caller(run, named, toolset))],
                    None => return Some(Need::Toolset),
                },
                Next::CallModel(_) => match self.model.as_ref().filter(|supply| supply.is_for(run)) {
                    Some(supply) => supply.start(),
                    None => return Some(Need::Model),
                },
                Next::Rule(_) | Next::Start(_) if let Some(reason) = &self.unobtainable => {
                    vec![Input::Abort { reason: reason.clone() }]
                }
                Next::Rule(call) => match clearance_for(call) {
                    Some(clearance) => vec![clearance.rule(&Facts::new(run, call, now_ms), call)],
                    None => return Some(Need::Clearance),
                },
                Next::Start(call) => match clearance_for(call) {
                    Some(clearance) => vec![clearance.start(&Facts::new(run, call, now_ms), call)],
                    None => return Some(Need::Clearance),
                },
            };
            for input in inputs {
                draft.decide(input).ok()?;
            }
        }
    }

    /// The tool that a call which has just started was cleared for.
    pub fn tool_of(&self, call: &Call) -> Option<&Placed> {
        self.clearance.as_ref()?.tools.get(&clearance_key(call))?.as_ref().ok()
    }
}

fn clearance_key(call: &Call) -> (String, bool) {
    (call.id().to_owned(), has_waited(call))
}

fn has_waited(call: &Call) -> bool {
    call.decision.is_some() || !call.reconciliations.is_empty()
}

impl Clearance {
    fn rule(&self, facts: &Facts<'_>, call: &Call) -> Input {
        let verdict = self.newer_denial(facts).unwrap_or_else(|| self.frozen.decide(facts, &self.current.grants));
        Input::Rule { call_id: call.id().to_owned(), verdict }
    }

    fn start(&self, facts: &Facts<'_>, call: &Call) -> Input {
        let call_id = call.id().to_owned();
        // Even an unchanged pack can deny a call that has waited, if its rule depends on the time.
        let denial = if has_waited(call) { self.current.policy.denial(facts) } else { self.newer_denial(facts) };
        if let Some(verdict) = denial {
            return Input::Rule { call_id, verdict };
        }
        let proposed_hash = call.proposed.traits.as_ref().map(|traits| &traits.definition_hash);
        match &self.tools[&clearance_key(call)] {
            Ok((_, tool)) if Some(&tool.traits.definition_hash) == proposed_hash => {
                Input::StartCall { call_id, timeout_ms: tool.timeout_ms }
            }
            Ok(_) => {
                let reason =
                    "The call was not made: the tool's definition has changed since it was proposed.".to_owned();
                Input::Withhold { call_id, reason }
            }
            Err(cause) => Input::Withhold { call_id, reason: format!("The call was not made: {cause}.") },
        }
    }

    fn newer_denial(&self, facts: &Facts<'_>) -> Option<praxa_run::events::Verdict> {
        (self.current.policy.version > self.frozen.version).then(|| self.current.policy.denial(facts)).flatten()
    }
}

impl Need {
    /// A run waits for a service that is away, however long.
    pub fn fetch(self, shared: Arc<Shared>, run: Run) -> BoxFuture<'static, Supply> {
        match self {
            Self::Recall => async move { Supply::Recall(shared.memories.recall(&run).await) }.boxed(),
            Self::Toolset => async move { Supply::Toolset(shared.toolbox.toolset(&run).await) }.boxed(),
            Self::Model => async move { Supply::Model(ModelSupply::fetch(&shared, &run).await) }.boxed(),
            Self::Clearance => async move {
                let (pauses, mut faults) = (ConstantBuilder::new().without_max_times(), 0);
                let fetching = (|| fetch_clearance(&shared, &run)).retry(pauses).when(|failure| {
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

async fn fetch_clearance(shared: &Shared, run: &Run) -> Result<Clearance> {
    let calls: Vec<_> = run.open_calls().collect();
    let is_on = |call: &Call, server: &str| {
        call.executor == Executor::Server && call.proposed.tool.split('.').next() == Some(server)
    };
    let is_called = |name: &&String| calls.iter().any(|call| is_on(call, name));
    let own_names: Vec<_> = run.terms.own_tool_servers.iter().filter(is_called).cloned().collect();
    let (servers, serverless) =
        (shared.toolbox.servers(&run.key.tenant, &own_names).await?, shared.toolbox.serverless(run).await);
    let listings = servers.usable.iter().filter_map(|server| {
        let mut own_calls = calls.iter().filter(|call| is_on(call, server.name())).peekable();
        own_calls.peek()?;
        let must_ask = own_calls.any(|call| has_waited(call));
        Some(async move { (server, if must_ask { server.fresh_listing().await } else { server.listing().await }) })
    });
    let listings = join_all(listings.collect::<Vec<_>>()).await;
    let locate = |call: &Call| -> Located {
        let name = &call.proposed.tool;
        if call.executor != Executor::Server {
            let tool = serverless.iter().find(|tool| tool.name == *name).ok_or("the tool is no longer offered")?;
            return Ok((None, tool.clone()));
        }
        if servers.undecryptable.iter().any(|server| is_on(call, server)) {
            return Err(UNDECRYPTABLE.to_owned());
        }
        let found = listings.iter().find(|(server, _)| is_on(call, server.name()));
        let (server, listing) = found.ok_or("its server is no longer configured")?;
        let listing = listing.as_ref().map_err(|cause| format!("{}: {cause}", server.name()))?;
        let tool = listing.tools.iter().find(|tool| tool.name == *name).ok_or("the server no longer has this tool")?;
        Ok((Some(Arc::clone(server)), tool.clone()))
    };
    let tools = calls.iter().map(|call| (clearance_key(call), locate(call))).collect();

    // Reads may go by a cached pack. For anything else, a rule or grant made a moment ago counts.
    let must_ask = calls.iter().any(|call| !call.is_read_only() || has_waited(call));
    let (frozen, current) = shared.rules.for_run(&run.key.tenant, run.terms.policy_version, must_ask).await?;
    Ok(Clearance { frozen, current, tools, obtained_at: Instant::now() })
}
