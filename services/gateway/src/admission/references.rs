//! Looking up what a request names, and copying it into the run's terms.

use praxa_contract::{
    AgentName, Problem,
    catalog::{self, RegisteredSchema},
    request::Permission,
};
use praxa_run::{
    events::{Agent, ApprovalMode, Claimant, Collection, Proposer, ToolFilter, prompt_part},
    family::MAX_CHILDREN,
};
use praxa_service::{Failure, Result};

use super::{
    Admissions, conversation, functions, pricing,
    prompt::{MAX_FILE_BYTES, MAX_FILES, file_bytes},
    submission::Submission,
};
use crate::principal::Principal;

const MAX_TEAM: usize = 64;

impl Admissions {
    pub(super) async fn resolve_references(
        &self,
        principal: &Principal,
        submission: &mut Submission,
        own_providers: &[String],
    ) -> Result<()> {
        // A fork's were looked up for its original.
        if submission.terms.fork.as_ref().is_none_or(|fork| fork.origin_id.is_empty()) {
            self.check_webhooks(principal, submission).await?;
            self.attach_files(principal, submission).await?;
        }
        let (tenant, terms) = (principal.tenant(), &mut submission.terms);
        if let Some(path) = submission.schema_path {
            let schema = self.catalog.definitions.get::<RegisteredSchema>(tenant, &terms.schema_id, None).await?;
            let schema = schema.ok_or_else(|| Problem::invalid_field(path, "there is no such schema"))?.schema;
            terms.prompt.get_or_insert_default().output_schema_json = schema.to_string();
        }
        let is_in_conversation = !terms.conversation_id.is_empty() && !praxa_run::fork::is_rehearsal(terms);
        if is_in_conversation && conversation::go_on(&self.runs, &self.log, tenant, terms).await? {
            submission.warn("context_shortened", "The conversation is long, so its oldest exchanges are left out.");
        }
        if !submission.terms.agent_id.is_empty() {
            self.freeze_team(tenant, submission, own_providers).await?;
        }
        self.describe_collections(principal, submission).await?;
        functions::check_declared(submission).await
    }

    /// One that is closed to the caller is as missing as one that does not exist.
    async fn describe_collections(&self, principal: &Principal, submission: &mut Submission) -> Result<()> {
        let ids = Vec::from_iter(praxa_run::library::all_collections(&submission.terms).map(|it| it.id.clone()));
        if ids.is_empty() {
            return Ok(());
        }
        let (known, prompt) =
            (self.catalog.collections(&principal.caller, &ids).await?, submission.terms.prompt.get_or_insert_default());
        let of_agents =
            prompt.team.iter_mut().flat_map(|agent| &mut agent.collections).map(|it| (submission.agent_path, it));
        for (path, collection) in prompt.collections.iter_mut().map(|it| ("task.collections", it)).chain(of_agents) {
            let whose = if principal.caller.sees_whole_tenant { "" } else { " that is open to people" };
            let missing = || Problem::invalid_field(path, format!("there is no collection {}{whose}", collection.id));
            collection.description = known.get(&collection.id).ok_or_else(missing)?.clone();
        }
        Ok(())
    }

    /// A misspelt id would otherwise mean that nobody hears of the run.
    async fn check_webhooks(&self, principal: &Principal, submission: &Submission) -> Result<()> {
        let ids = submission.terms.webhook_ids.as_ref().map_or(&[][..], |ids| &ids.names);
        for (position, id) in ids.iter().enumerate() {
            match self.peers.webhooks().get_endpoint(principal.item(id)).await.map_err(Failure::from) {
                Err(refusal) if refusal.0.status == 404 => {
                    return Err(Problem::invalid_field(
                        &format!("delivery.webhookIds.{position}"),
                        "there is no such endpoint",
                    )
                    .into());
                }
                answer => _ = answer?,
            }
        }
        Ok(())
    }

    async fn attach_files(&self, principal: &Principal, submission: &mut Submission) -> Result<()> {
        if let Some(path) = submission.file_paths.get(MAX_FILES) {
            return Err(Problem::invalid_field(path, format!("a run may have {MAX_FILES} files"))
                .with_status(413)
                .into());
        }
        let messages = &mut submission.terms.prompt.get_or_insert_default().messages;
        let mut paths = submission.file_paths.iter();
        for part in messages.iter_mut().flat_map(|message| &mut message.parts) {
            let Some(prompt_part::Kind::File(named)) = &mut part.kind else { continue };
            let path = paths.next().map_or("", String::as_str);
            let mut file = self.catalog.files.attach(&principal.caller, &named.id, path).await?;
            if !named.name.is_empty() {
                file.name = std::mem::take(&mut named.name);
            }
            *named = file;
        }
        match submission.file_paths.last().filter(|_| file_bytes(messages) > MAX_FILE_BYTES) {
            Some(path) => {
                Err(Problem::invalid_field(path, "a run's files may be 20 MiB together").with_status(413).into())
            }
            None => Ok(()),
        }
    }

    /// Applies the run's agent, and freezes it with every agent that work could reach from it.
    async fn freeze_team(&self, tenant: &str, submission: &mut Submission, own_providers: &[String]) -> Result<()> {
        let (path, needs_models) = (submission.agent_path, submission.terms.proposer() != Proposer::Caller);
        let refuse = |complaint: String| Problem::invalid_field(path, complaint);
        let (mut team, mut level) = (Vec::<Agent>::new(), vec![submission.terms.agent_id.clone()]);
        for _ in 0..=MAX_CHILDREN.len() {
            for name in std::mem::take(&mut level) {
                let (id, version) = AgentName::split(&name);
                match team.iter().find(|agent| agent.id == id).map(|known| known.version) {
                    Some(known) if known > 0 && version.is_some_and(|version| version != known) => {
                        return Err(refuse(format!("work could reach both {id}@{known} and {name} from it")).into());
                    }
                    Some(_) => continue,
                    None if team.len() == MAX_TEAM => {
                        return Err(refuse(format!("work could reach more than {MAX_TEAM} agents from it")).into());
                    }
                    None => {}
                }
                let current = self.catalog.definitions.get::<catalog::Agent>(tenant, id, None).await?;
                // A child spends from its root's hold, so that is what an agent's budget must bind. No older version escapes it.
                let bound = current.iter().map(|it| &it.definition).chain(&submission.draft);
                let budget_ids = bound.flat_map(|definition| &definition.policy.budget_id);
                submission.terms.budget_ids.extend(budget_ids.map(|id| id.0.clone()));
                let stored = match submission.draft.take() {
                    Some(definition) => Some(catalog::Agent {
                        id: id.to_owned(),
                        version: 0,
                        definition,
                        created_at: Default::default(),
                    }),
                    None if version.is_some() => self.catalog.definitions.agent(tenant, &name).await?,
                    None => current,
                };
                let stored = stored.ok_or_else(|| refuse(format!("there is no agent {name}")))?;
                let lane = stored.definition.model.clone().map(|name| name.0).filter(|_| needs_models);
                let mut delegates = Vec::from_iter(stored.definition.agents.iter().map(|name| name.0.clone()));
                // Those that name a version come first, so that a name without one takes that version.
                delegates.sort_by_key(|name| (!name.contains('@'), name.clone()));
                let mut agent = frozen(stored);
                agent.asks_questions &= submission.questions != Some(false);
                if let Some(lane) = &lane {
                    let prices = submission.terms.pricing.get_or_insert_default();
                    let priced = pricing::price_lane(&self.config, path, lane, own_providers, prices)?;
                    prices.team_models.extend(priced.iter().map(|(model, price)| (model.id.clone(), *price)));
                    agent.models = priced.into_iter().map(|(model, _)| model).collect();
                }
                if team.is_empty() {
                    submission.take_agent(&agent, lane);
                }
                level.extend(delegates.into_iter().filter(|_| needs_models));
                team.push(agent);
            }
        }
        submission.terms.prompt.get_or_insert_default().team = team;
        Ok(())
    }
}

fn frozen(catalog::Agent { id, version, definition, .. }: catalog::Agent) -> Agent {
    let (mut tools, ceilings) = (ToolFilter::from(definition.tools), definition.policy);
    let functions: Vec<_> = definition.functions.iter().map(|function| function.frozen(Claimant::Worker)).collect();
    // An agent's own functions need no place in its own allow-list.
    for list in &mut tools.allow {
        list.names.extend(functions.iter().map(praxa_run::functions::tool_name));
    }
    let mut delegates: Vec<_> = definition.agents.iter().map(|name| AgentName::split(&name.0).0.to_owned()).collect();
    delegates.sort();
    delegates.dedup();
    Agent {
        id,
        version,
        description: definition.description,
        instructions: definition.instructions,
        models: Vec::new(),
        tools: Some(tools),
        denies_memory_read: definition.memory.read == Permission::Deny,
        denies_memory_write: definition.memory.write == Permission::Deny,
        max_cost_micros: ceilings.max_cost_micros,
        max_steps: ceilings.max_steps,
        max_duration_ms: ceilings.max_duration_ms,
        risk_ceiling: ceilings.risk_ceiling.map_or(0, |tier| praxa_run::events::Tier::from(tier).into()),
        approval_mode: ceilings.approval_mode.map_or(0, |mode| ApprovalMode::from(mode).into()),
        asks_questions: definition.questions,
        collections: collections_named(definition.collections),
        delegates,
        functions,
    }
}

/// Each once. Admission adds their descriptions.
pub fn collections_named(ids: impl IntoIterator<Item = praxa_contract::Identifier>) -> Vec<Collection> {
    let ids = std::collections::BTreeSet::from_iter(ids.into_iter().map(|id| id.0));
    ids.into_iter().map(|id| Collection { id, description: String::new() }).collect()
}
