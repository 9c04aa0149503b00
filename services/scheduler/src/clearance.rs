//! What policy says of a run's open calls now, and where their tools are.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use praxa_journal::now_ms;
use praxa_policy::{Decimal, Facts, Policy, Standing};
use praxa_run::{
    Call, CallState, Executor, Input, Run,
    events::{CallProposed, Question, Tier, Verdict},
};
use praxa_service::Result;
use praxa_tools::{Server, Tool, search};
use tokio::time::Instant;

use crate::{Shared, connections, rules::CurrentRules, toolbox::UNDECRYPTABLE};

/// With the rule book's own 2 s, this keeps the current pack under 5 s stale when a call starts.
const LIFETIME: Duration = Duration::from_secs(2);

/// A built-in tool or a function has no server.
pub type Placed = (Option<Arc<Server>>, Arc<Tool>);
type Located = Result<Placed, Missing>;

enum Missing {
    Because(String),
    /// Its server needs a connection.
    UntilAnswered(Question),
}

impl<T: Into<String>> From<T> for Missing {
    fn from(cause: T) -> Self {
        Self::Because(cause.into())
    }
}

pub struct Clearance {
    /// By call id.
    calls: HashMap<String, Cleared>,
    obtained_at: Instant,
}

/// It holds for one call, and only until that next waits for a person.
pub struct Cleared {
    proposed: Arc<CallProposed>,
    waits: usize,
    /// On a call that is ready to start, only a denial counts.
    verdict: Verdict,
    tool: Located,
}

/// An amended call has waited in its earlier form. Its amender's approval comes with its ruling, and is no further wait.
fn waits_of(call: &Call) -> usize {
    usize::from(!call.proposed.amends.is_empty())
        + usize::from(call.was_put_to_people && call.decision.is_some())
        + call.reconciliations.len()
        + call.asked.iter().filter(|asked| !asked.asked.is_live).count()
}

impl Clearance {
    pub async fn fetch(shared: &Shared, run: &Run) -> Result<Self> {
        let is_due = |call: &&Call| matches!(call.state, CallState::Proposed | CallState::Ready);
        let due = Vec::from_iter(run.open_calls().filter(is_due));
        let tools = locate_all(shared, run, &due).await?;
        // Reads may go by a cached pack. For anything else, a rule or grant made a moment ago counts.
        let must_ask = due.iter().any(|call| !call.is_read_only() || waits_of(call) > 0);
        let (frozen, current) = shared.rules.for_run(&run.key.tenant, run.terms.policy_version, must_ask).await?;
        let mut calls = HashMap::new();
        // In order, so that a reply's earlier calls get what is left of a limit.
        for (call, tool) in due.into_iter().zip(tools) {
            let verdict = verdict_on(shared, &frozen, &current, run, call).await?;
            calls.insert(
                call.id().to_owned(),
                Cleared { proposed: call.proposed.clone(), waits: waits_of(call), verdict, tool },
            );
        }
        Ok(Self { calls, obtained_at: Instant::now() })
    }

    pub fn is_fresh(&self) -> bool {
        self.obtained_at.elapsed() < LIFETIME
    }

    pub fn of(&self, call: &Call) -> Option<&Cleared> {
        self.calls.get(call.id()).filter(|cleared| cleared.waits == waits_of(call) && cleared.proposed == call.proposed)
    }
}

impl Cleared {
    pub fn tool(&self) -> Option<&Placed> {
        self.tool.as_ref().ok()
    }

    /// The call's ruling, or else its start.
    pub fn next_for(&self, call: &Call) -> Input {
        let call_id = call.id().to_owned();
        // A call that has a task has been made, and is only asked about.
        let is_made = call.task.is_some();
        if call.state == CallState::Proposed || self.verdict.tier() == Tier::Deny && !is_made {
            return Input::Rule { call_id, verdict: self.verdict.clone() };
        }
        let proposed_hash = call.proposed.traits.as_ref().map(|traits| &traits.definition_hash);
        let cause = match &self.tool {
            Ok((_, tool)) if is_made || Some(&tool.traits.definition_hash) == proposed_hash => {
                return Input::StartCall { call_id, timeout_ms: tool.timeout_ms };
            }
            Ok(_) => "the tool's definition has changed since it was proposed",
            Err(Missing::Because(cause)) => cause.trim_end_matches('.'),
            Err(Missing::UntilAnswered(question)) => return Input::AskFirst { call_id, question: question.clone() },
        };
        Input::Withhold { call_id, reason: format!("The call was not made: {cause}.") }
    }
}

async fn verdict_on(
    shared: &Shared,
    frozen: &Policy,
    current: &CurrentRules,
    run: &Run,
    call: &Call,
) -> Result<Verdict> {
    if run.terms.indexes {
        return Ok(Verdict {
            tier: Tier::Auto.into(),
            rule: "the fabric's own indexing".to_owned(),
            ..Verdict::default()
        });
    }
    let assessment = {
        let facts = Facts::new(run, call, now_ms());
        if call.state == CallState::Proposed {
            frozen.assess(&current.policy, &facts, &current.grants)
        } else {
            current.policy.assess_late(&facts)
        }
    };
    if run.only_plays(call) || run.is_rehearsal() && matches!(call.executor, Executor::Library | Executor::Toolbox) {
        // What is used of a limit today, the origin's own share among it, says nothing of the day that is rehearsed.
        let unused = vec![Standing { used: Decimal::ZERO }; assessment.charges().len()];
        return Ok(assessment.conclude(&unused));
    }
    shared.rules.conclude(assessment, run, call).await
}

async fn locate_all(shared: &Shared, run: &Run, calls: &[&Call]) -> Result<Vec<Located>> {
    let is_on = |call: &Call, server: &str| {
        call.executor == Executor::Server
            && call.proposed.tool.split('.').next() == Some(server)
            && !run.only_plays(call)
    };
    let is_called = |name: &str| calls.iter().any(|call| is_on(call, name));
    let servers = shared.toolbox.servers_of(&run.key.tenant, &run.terms, is_called).await?;
    let mut serverless = shared.toolbox.serverless(run).await;
    serverless
        .extend([search::TOOL.clone(), connections::TOOL.clone()].into_iter().chain(crate::library::offered(run)));
    let listings = servers.usable.iter().filter_map(|server| {
        let mut own_calls = calls.iter().filter(|call| is_on(call, server.name())).peekable();
        own_calls.peek()?;
        let must_ask = own_calls.any(|call| waits_of(call) > 0);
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
            return Err(UNDECRYPTABLE.into());
        } else if let Some(lacking) = servers.unconnected.iter().find(|lacking| is_on(call, lacking.server.name())) {
            return Err(lacking.advice(&shared.context.config).into());
        }
        let found = listings.iter().find(|(server, _)| is_on(call, server.name()));
        let (server, listing) = found.ok_or("its server is no longer configured")?;
        let listing = listing.as_ref().map_err(|cause| format!("{}: {cause}", server.name()))?;
        let tool = listing.tools.iter().find(|tool| tool.name == *name).ok_or("the server no longer has this tool")?;
        Ok((Some(Arc::clone(server)), tool.clone()))
    };
    let all = Vec::from_iter(servers.usable.iter().chain(servers.unconnected.iter().map(|lacking| &lacking.server)));
    let mut located = Vec::new();
    for call in calls {
        let mut found = locate(call);
        if found.is_err()
            && !run.is_rehearsal()
            && let Some(server) = all.iter().find(|server| is_on(call, server.name()))
            && let Some(question) =
                shared.toolbox.connections.question(&shared.context.config, run, call.id(), server).await?
        {
            found = Err(Missing::UntilAnswered(question));
        }
        located.push(found);
    }
    Ok(located)
}
