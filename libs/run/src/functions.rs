//! Functions: tools that the caller's own code runs.

use crate::events::{Admitted, Function, Proposer};

/// Where a server's name would stand in a function's name as a tool.
pub const PREFIX: &str = "app.";

pub fn tool_name(function: &Function) -> String {
    format!("{PREFIX}{}", function.name)
}

/// The request's, and then those of the run's agent. A client with its own loop is offered only what it brings.
pub fn offered(terms: &Admitted) -> impl Iterator<Item = &Function> {
    terms.prompt.iter().flat_map(|prompt| {
        let has_agents = terms.proposer() != Proposer::ModelForClient;
        let agent = prompt.team.iter().find(|agent| has_agents && agent.id == terms.agent_id);
        prompt.functions.iter().chain(agent.into_iter().flat_map(|agent| &agent.functions))
    })
}

/// Whether the run or any descendant could call one.
pub fn has_any(terms: &Admitted) -> bool {
    terms
        .prompt
        .iter()
        .any(|prompt| !prompt.functions.is_empty() || prompt.team.iter().any(|agent| !agent.functions.is_empty()))
}
