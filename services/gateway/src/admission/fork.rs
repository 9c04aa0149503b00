//! From a run's terms back to what its request asked for, and from that to a fork's.

use praxa_config::Config;
use praxa_contract::{
    Problem, Subject,
    access::Scope,
    fork::Changes,
    request::{MemoryPolicy, Permission},
    stored_json,
};
use praxa_run::{
    Run,
    context::is_said_by_user,
    events::{Admitted, Agent, ApprovalMode, CapSource, Model, Prompt, Tier, prompt_part},
};
use serde_json::json;

use super::{Submission, prompt::text_part, submission::input_text};
use crate::principal::Principal;

/// What a draft is called when it replaces no agent.
const DRAFT: &str = "draft";

/// A run's terms without what its agent added. A ceiling that both had set is taken to be the agent's.
pub struct Requested {
    pub terms: Admitted,
    pub model: Option<String>,
    pub max_steps: Option<u32>,
    pub max_duration_ms: Option<u64>,
    pub max_cost_micros: Option<u64>,
    pub memory: MemoryPolicy,
    pub questions: Option<bool>,
}

impl Requested {
    pub fn of(config: &Config, run: &Run) -> Self {
        let (mut terms, none) = (Admitted::clone(&run.terms), Agent::default());
        let agent = run.prompt().team.iter().find(|agent| agent.id == run.terms.agent_id).unwrap_or(&none);
        let prompt = terms.prompt.get_or_insert_default();
        let preamble = format!("{}\n\n", agent.instructions);
        prompt.instructions = prompt.instructions.strip_prefix(preamble.trim_start()).unwrap_or_default().to_owned();
        prompt.team.clear();

        let (mode, added) = (terms.approval_mode(), agent.tools.clone().unwrap_or_default());
        let clashed = ![mode, ApprovalMode::Unspecified].contains(&agent.approval_mode());
        let tools = terms.tools.get_or_insert_default();
        tools.allow.truncate(tools.allow.len().saturating_sub(added.allow.len()));
        tools.deny.truncate(tools.deny.len().saturating_sub(added.deny.len() + usize::from(clashed)));
        if mode == agent.approval_mode() {
            terms.set_approval_mode(ApprovalMode::Unspecified);
        }
        if terms.risk_ceiling() == agent.risk_ceiling() {
            terms.set_risk_ceiling(Tier::Unspecified);
        }

        let access = terms.memory.get_or_insert_default();
        let word_on = |is_allowed: &mut bool, agent_denies: bool| {
            let word = match (*is_allowed, agent_denies) {
                (true, true) => Permission::Allow,
                (false, false) => Permission::Deny,
                _ => Permission::Inherit,
            };
            *is_allowed = word != Permission::Deny;
            word
        };
        let memory = MemoryPolicy {
            read: word_on(&mut access.read, agent.denies_memory_read),
            write: word_on(&mut access.write, agent.denies_memory_write),
        };
        let (limits, budget) = (run.limits(), run.budget());
        Self {
            model: lane_of(config, &terms.models).filter(|name| match &agent.models[..] {
                [] => name != "default",
                own => !own.iter().map(|model| &model.id).eq(terms.models.iter().map(|model| &model.id)),
            }),
            max_steps: Some(limits.max_steps)
                .filter(|most| Some(*most) != agent.max_steps && *most < config.limits.max_steps.get()),
            max_duration_ms: Some(limits.max_duration_ms)
                .filter(|most| Some(*most) != agent.max_duration_ms && *most < config.limits.max_duration_seconds.ms()),
            max_cost_micros: (budget.cap_source() == CapSource::Request).then_some(budget.cap_micros),
            questions: (run.prompt().forbids_questions.then_some(false))
                .or((terms.asks_questions && !agent.asks_questions).then_some(true)),
            memory,
            terms,
        }
    }
}

/// The name that gives these models today, or else the first of them.
fn lane_of(config: &Config, models: &[Model]) -> Option<String> {
    let gives_them = |name: &&str| {
        config.lane(name).is_some_and(|lane| lane.iter().map(|(id, _)| *id).eq(models.iter().map(|model| &*model.id)))
    };
    let mut names = ["default"].into_iter().chain(config.lanes.keys().map(String::as_str));
    names.find(gives_them).or(models.first().map(|model| &*model.id)).map(str::to_owned)
}

impl Submission {
    /// Of its origin, it has only what a request could ask for. All else is its maker's, and today's.
    pub fn take_origin(&mut self, config: &Config, principal: &Principal, origin: &Run) {
        let Requested { terms: old, model, max_steps, max_duration_ms, max_cost_micros, memory, questions } =
            Requested::of(config, origin);
        let configured = |model: &Model| config.models.get(&model.id).map_or(0, |it| it.max_output_tokens.get());
        let cut = old.models.iter().filter(|model| model.max_output_tokens < configured(model));
        self.max_output_tokens = cut.map(|model| model.max_output_tokens).min();
        self.tighten(max_steps, max_duration_ms);
        self.act_for(principal, Some(Subject(old.user_id)).filter(|id| !id.0.is_empty()));
        self.terms = Admitted {
            mode: old.mode,
            proposer: old.proposer,
            conversation_id: old.conversation_id,
            organization_id: old.organization_id,
            tools: old.tools,
            risk_ceiling: old.risk_ceiling,
            approval_mode: old.approval_mode,
            webhook_ids: old.webhook_ids,
            memory: old.memory,
            output_mode: old.output_mode,
            schema_id: old.schema_id,
            labels: old.labels,
            agent_id: match old.agent_version {
                0 => old.agent_id,
                version => format!("{}@{version}", old.agent_id),
            },
            ..std::mem::take(&mut self.terms)
        };
        let prompt = old.prompt.unwrap_or_default();
        let context = Some(stored_json(&prompt.context_json)).filter(|it| it.is_object()).unwrap_or_else(|| json!({}));
        self.terms.prompt =
            Some(Prompt { context_json: self.context_json(context), caller_notes_json: String::new(), ..prompt });
        self.draft = origin.terms.recording.as_ref().and_then(|past| serde_json::from_str(&past.draft_json).ok());
        (self.agent_path, self.model) = ("changes.agentId", model.map(|name| ("changes.model", name)));
        (self.inherited_cap, self.memory, self.questions) = (max_cost_micros, memory, questions);
    }

    /// Call it once the terms have their recording.
    pub fn take_changes(&mut self, principal: &Principal, changes: Changes) -> Result<(), Problem> {
        let Changes { instructions, model, agent_id, agent, input } = changes;
        if agent.is_some() && agent_id.is_some() {
            return Err(Problem::invalid_field("changes.agent", "cannot go with agentId"));
        } else if let Some(name) = agent_id {
            (self.terms.agent_id, self.agent_path, self.draft) = (name.0, "changes.agentId", None);
        } else if let Some(draft) = agent.or(self.draft.take()) {
            principal.require(Scope::Admin, "Running a draft of an agent")?;
            if self.terms.agent_id.is_empty() {
                DRAFT.clone_into(&mut self.terms.agent_id);
            }
            self.terms.recording.get_or_insert_default().draft_json = json!(draft).to_string();
            (self.agent_path, self.draft) = ("changes.agent", Some(draft));
        }
        self.model = model.map(|name| ("changes.model", name.0)).or(self.model.take());
        let prompt = self.terms.prompt.get_or_insert_default();
        prompt.instructions = instructions.unwrap_or(std::mem::take(&mut prompt.instructions));
        if let Some(input) = input {
            let task = prompt.messages.iter_mut().rfind(|message| is_said_by_user(message));
            let task =
                task.ok_or_else(|| Problem::invalid_field("changes.input", "the run has no message to replace"))?;
            task.parts.retain(|part| !matches!(part.kind, Some(prompt_part::Kind::Text(_))));
            task.parts.push(text_part(input_text("changes.input", input)?));
        }
        Ok(())
    }
}
