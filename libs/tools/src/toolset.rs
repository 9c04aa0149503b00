//! The tools that one run may use, under the names that its model sees.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;
use praxa_json::text::{clip, with_hash};
use praxa_run::{allows_tool, events::ToolFilter, may_allow_server};

use crate::{Server, Tool};

const MAX_ALIAS_CHARS: usize = 64;
const MAX_INSTRUCTION_CHARS: usize = 8000;

#[derive(Default)]
pub struct Toolset {
    /// Each with its alias.
    pub tools: Vec<(String, Arc<Tool>)>,
    /// Codes and messages, for what the run would have been offered and is not.
    pub warnings: Vec<(&'static str, String)>,
    /// Paragraphs for the model, about the servers whose tools it has or lacks.
    pub instructions: Vec<String>,
    /// Those that the run's filter rules out, with their aliases.
    withheld: Vec<(String, Arc<Tool>)>,
}

impl Toolset {
    /// `serverless` are the built-in tools and the functions. They hide a server's tool of the same name.
    pub async fn gather(servers: &[Arc<Server>], serverless: Vec<Arc<Tool>>, filter: &ToolFilter) -> Self {
        let wanted = servers.iter().filter(|server| may_allow_server(filter, server.name()));
        let listings = join_all(wanted.map(|server| async move { (server.name(), server.listing().await) })).await;
        let mut warnings = Vec::new();
        let mut reachable = Vec::new();
        for (server, listing) in listings {
            match listing {
                Ok(listing) => {
                    let unusable = listing.unusable.iter().filter(|(tool, _)| allows_tool(filter, tool));
                    warnings
                        .extend(unusable.map(|(tool, why)| ("tool_unusable", format!("{tool} is left out: {why}."))));
                    reachable.push(server);
                }
                Err(why) => {
                    warnings.push(("tool_server_unavailable", format!("The tools of {server} are left out: {why}")))
                }
            }
        }
        // Aliases are dealt over every tool ever seen, so that a filter or an outage does not rename the others.
        let own_names: HashSet<_> = serverless.iter().map(|tool| tool.name.clone()).collect();
        let listed = servers.iter().flat_map(|server| server.last_listing().tools.clone());
        let known = listed.filter(|tool| !own_names.contains(&tool.name)).chain(serverless).collect();
        let (mut tools, withheld): (Vec<_>, _) =
            deal_aliases(known).into_iter().partition(|(_, tool)| allows_tool(filter, &tool.name));
        tools.retain(|(_, tool)| own_names.contains(&tool.name) || reachable.contains(&tool.server()));
        let in_use = servers.iter().filter(|server| tools.iter().any(|(_, tool)| tool.server() == server.name()));
        let instructions = in_use.filter(|server| server.config.instructions).filter_map(|server| {
            let listing = server.last_listing();
            let text = listing.surface["instructions"].as_str().map(str::trim).filter(|text| !text.is_empty())?;
            Some(format!(
                "The tool server {} says this of its own tools:\n{}",
                server.name(),
                clip(text, MAX_INSTRUCTION_CHARS)
            ))
        });
        Self { instructions: instructions.collect(), tools, warnings, withheld }
    }

    /// Offers a tool that only some steps need, without renaming any other.
    pub fn add(&mut self, tool: Arc<Tool>) {
        let is_taken = self.resolve(&tool.own_name).is_some();
        let alias =
            if is_taken { with_hash(&tool.own_name, &tool.name, MAX_ALIAS_CHARS) } else { tool.own_name.clone() };
        self.tools.push((alias, tool));
    }

    /// The tool that a model means by a name, and whether it was offered.
    pub fn resolve(&self, written: &str) -> Option<(&Arc<Tool>, bool)> {
        let all =
            || self.tools.iter().map(|entry| (entry, true)).chain(self.withheld.iter().map(|entry| (entry, false)));
        let found = all()
            .find(|((alias, _), _)| alias == written)
            .or_else(|| all().find(|((_, tool), _)| tool.name == written));
        found.map(|((_, tool), offered)| (tool, offered))
    }
}

/// For a call that was made earlier, of a tool that is gone.
pub fn legal_alias(written: &str) -> String {
    if is_legal(written) { written.to_owned() } else { with_hash(&legalised(written), written, MAX_ALIAS_CHARS) }
}

/// A tool keeps its own name if that is legal and no other tool has it. Failing that it gets its server's name in
/// front, and failing that a hash behind.
fn deal_aliases(tools: Vec<Arc<Tool>>) -> Vec<(String, Arc<Tool>)> {
    let candidates = |tool: &Tool| [tool.own_name.clone(), format!("{}__{}", tool.server(), tool.own_name)];
    let mut claims = HashMap::<String, usize>::new();
    for candidate in tools.iter().flat_map(|tool| candidates(tool)) {
        *claims.entry(candidate).or_default() += 1;
    }
    let alias = |tool: &Tool| {
        let unique = candidates(tool).into_iter().find(|candidate| is_legal(candidate) && claims[candidate] == 1);
        unique.unwrap_or_else(|| with_hash(&legalised(&tool.own_name), &tool.name, MAX_ALIAS_CHARS))
    };
    tools.into_iter().map(|tool| (alias(&tool), tool)).collect()
}

fn is_legal(name: &str) -> bool {
    (1..=MAX_ALIAS_CHARS).contains(&name.len()) && legalised(name) == name
}

fn legalised(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
}
