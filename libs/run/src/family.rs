//! Parents and children: what a child is admitted with, when it is cancelled, and what it tells its parent.
//!
//! All are read off a run's state, so any service can deliver them, any number of times.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Call, CallState, Chain, Decision, Input, Run, RunKey,
    events::{
        Admitted, Agent, ApprovalMode, Budget, ChildAsked, ChildEnded, ChildSpawned, Finished, Fork, MessageReceived,
        Mode, OutputMode, Parent, Prompt, PromptMessage, PromptPart, Proposer, Recording, Tier, prompt_part,
    },
};

/// The built-in tool that hands work to another agent. Its arguments are `agent` and `task`.
pub const DELEGATE: &str = "praxa.delegate";
/// How many children a run may have, by its depth. A run deeper than this has none.
pub const MAX_CHILDREN: [usize; 3] = [20, 5, 2];

#[derive(Clone, Debug, PartialEq)]
pub struct Child {
    pub spawned: ChildSpawned,
    /// The calls at or below it that wait for a person.
    pub asked: Vec<Arc<ChildAsked>>,
    pub ended: Option<ChildEnded>,
    pub(crate) reported_sequence: u64,
}

/// A child's state, for its parent.
#[derive(Clone, Debug)]
pub struct Report {
    pub call_id: String,
    pub(crate) sequence: u64,
    pub(crate) asked: Vec<ChildAsked>,
    /// With the child's last text.
    pub(crate) ending: Option<(ChildEnded, Finished, String)>,
}

/// All that a run's relatives are told of it. While this stays the same, they need not be told again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FamilyView {
    children: Vec<String>,
    stops_children: bool,
    messages_for_children: usize,
    for_parent: Option<(Vec<ChildAsked>, bool)>,
}

impl Child {
    pub fn allowance(&self) -> Budget {
        self.spawned.allowance.unwrap_or_default()
    }
}

/// Narrows a run's terms to an agent's. Nothing is widened.
pub fn confine(terms: &mut Admitted, agent: &Agent) {
    (terms.agent_id, terms.agent_version) = (agent.id.clone(), agent.version);
    let (limits, tools) = (terms.limits.get_or_insert_default(), terms.tools.get_or_insert_default());
    limits.max_steps = limits.max_steps.min(agent.max_steps.unwrap_or(u32::MAX));
    limits.max_duration_ms = limits.max_duration_ms.min(agent.max_duration_ms.unwrap_or(u64::MAX));
    if let Some(own) = agent.tools.clone() {
        tools.allow.extend(own.allow);
        tools.deny.extend(own.deny);
    }
    let ceilings = [terms.risk_ceiling(), agent.risk_ceiling()].into_iter().filter(|tier| *tier != Tier::Unspecified);
    terms.set_risk_ceiling(ceilings.min().unwrap_or_default());
    match (terms.approval_mode(), agent.approval_mode()) {
        (_, ApprovalMode::Unspecified) => {}
        (own, mode) if own == mode || own == ApprovalMode::Unspecified => terms.set_approval_mode(mode),
        // One wants every call asked about and the other none, so no call can run.
        _ => terms.tools.get_or_insert_default().deny.push("*".to_owned()),
    }
}

impl Run {
    pub fn parent(&self) -> Option<RunKey> {
        self.terms.parent.as_ref().map(|parent| self.key.relative(&parent.run_id))
    }

    pub fn root_id(&self) -> String {
        match &self.terms.parent {
            None => self.key.run.to_string(),
            Some(parent) if parent.root_run_id.is_empty() => parent.run_id.clone(),
            Some(parent) => parent.root_run_id.clone(),
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.calls().filter_map(|call| call.child.as_ref())
    }

    pub fn open_children(&self) -> impl Iterator<Item = &Child> {
        self.open_calls().filter(|call| call.state == CallState::Delegated).filter_map(|call| call.child.as_ref())
    }

    /// The descendants' calls that wait for a person.
    pub fn asked_below(&self) -> impl Iterator<Item = &ChildAsked> {
        self.open_children().flat_map(|child| &child.asked).map(Arc::as_ref)
    }

    pub(crate) fn max_children(&self) -> usize {
        MAX_CHILDREN.get(self.depth() as usize).copied().unwrap_or(0)
    }

    /// The agents that this run can hand work to.
    pub fn delegates(&self) -> impl Iterator<Item = &Agent> {
        let may_delegate = self.max_children() > 0 && self.terms.proposer() == Proposer::Unspecified;
        let own = self.agent(&self.terms.agent_id).filter(|_| may_delegate);
        own.into_iter().flat_map(|own| &own.delegates).filter_map(|id| self.agent(id))
    }

    pub fn family_view(&self) -> FamilyView {
        let children: Vec<_> = self.open_children().map(|child| child.spawned.run_id.clone()).collect();
        FamilyView {
            stops_children: self.stopping.is_some() && !children.is_empty(),
            messages_for_children: if children.is_empty() { 0 } else { self.messages.len() },
            for_parent: self
                .terms
                .parent
                .as_ref()
                .map(|parent| (self.asked_of_parent(parent), self.finished.is_some())),
            children,
        }
    }

    pub fn child_key(&self, child: &Child) -> RunKey {
        self.key.relative(&child.spawned.run_id)
    }

    /// What each open child must be told: that this run is stopping, or the messages that have come since it began.
    pub fn news_for_children(&self) -> Vec<Input> {
        if let Some(ending) = &self.stopping {
            let by = if ending.cancelled_by.is_empty() { "its parent run" } else { &ending.cancelled_by };
            return vec![Input::Cancel { by: by.to_owned(), reason: "Its parent run is ending.".to_owned() }];
        }
        let latest = self.messages.iter().enumerate().filter(|(_, message)| message.after_steps == self.steps.len());
        let passed_on = latest.map(|(number, message)| {
            Input::Steer(MessageReceived {
                key_hash: format!("parent {number}"),
                ..MessageReceived::clone(&message.said)
            })
        });
        passed_on.collect()
    }

    /// The parent's terms, narrowed to the child's agent and allowance.
    fn child_terms(&self, child: &Child) -> Admitted {
        let call = self.call(&child.spawned.call_id).expect("a child belongs to its call");
        // Missing only from a damaged log, whose run is ending and needs the child opened to cancel it.
        let agent = &self
            .agent(&child.spawned.agent_id)
            .cloned()
            .unwrap_or(Agent { max_duration_ms: Some(0), ..Agent::default() });
        let task = PromptPart { kind: Some(prompt_part::Kind::Text(argument(call, "task"))) };
        let mut terms = Admitted {
            mode: Mode::Task.into(),
            request_hash: call.digest.clone(),
            hold_id: String::new(),
            budget: Some(child.allowance()),
            parent: Some(Parent {
                run_id: self.key.run.to_string(),
                call_id: call.id().to_owned(),
                depth: self.depth() + 1,
                root_run_id: self.root_id(),
            }),
            labels: self.labels_before(call),
            steerers: self.hands_in(call),
            asks_questions: agent.asks_questions,
            output_mode: OutputMode::Unspecified.into(),
            schema_id: String::new(),
            previous_run_id: String::new(),
            batch_id: String::new(),
            schedule_id: String::new(),
            reported_calls: Vec::new(),
            fork: self.terms.fork.clone().map(|fork| Fork { origin_id: String::new(), step: 0, ..fork }),
            recording: self
                .terms
                .recording
                .as_ref()
                .map(|_| Recording { calls: self.recorded_writes(), ..Recording::default() }),
            prompt: Some(Prompt {
                instructions: agent.instructions.clone(),
                messages: vec![PromptMessage { parts: vec![task], ..PromptMessage::default() }],
                context_json: self.prompt().context_json.clone(),
                team: self.prompt().team.clone(),
                ..Prompt::default()
            }),
            ..Admitted::clone(&self.terms)
        };
        confine(&mut terms, agent);
        if let Some(memory) = &mut terms.memory {
            memory.read &= !agent.denies_memory_read;
            memory.write &= !agent.denies_memory_write;
        }
        if !agent.models.is_empty() {
            let pricing = terms.pricing.get_or_insert_default();
            let prices =
                agent.models.iter().map(|model| pricing.team_models.get(&model.id).copied().unwrap_or_default());
            (pricing.models, terms.models) = (prices.collect(), agent.models.clone());
        }
        terms
    }

    fn agent(&self, id: &str) -> Option<&Agent> {
        self.prompt().team.iter().find(|agent| agent.id == id)
    }

    fn depth(&self) -> u32 {
        self.terms.parent.as_ref().map_or(0, |parent| parent.depth)
    }

    /// Whatever waits for a person, here and below.
    pub fn all_waiting(&self) -> Vec<ChildAsked> {
        let own = self.open_calls().filter_map(|call| self.waiting(call));
        own.chain(self.asked_below().cloned()).filter(|_| self.finished.is_none()).collect()
    }

    fn asked_of_parent(&self, parent: &Parent) -> Vec<ChildAsked> {
        let all = self.all_waiting().into_iter();
        let call_id = &parent.call_id;
        all.map(|asked| ChildAsked { call_id: call_id.clone(), path: format!("{call_id}.{}", asked.path), ..asked })
            .collect()
    }

    /// One of this run's own calls, if it waits for a person.
    pub fn waiting(&self, call: &Call) -> Option<ChildAsked> {
        let asked = call.open_question();
        Some(ChildAsked {
            expires_at_ms: asked
                .map(|asked| asked.expires_at_ms)
                .or(call.expires_at_ms().filter(|_| call.waits_for_person()))?,
            call_id: call.id().to_owned(),
            path: asked.map_or(call.id(), |asked| &asked.question_id).to_owned(),
            is_question: asked.is_some(),
            question: asked.and_then(|asked| asked.question.clone()),
            run_id: self.key.run.to_string(),
            tool: call.proposed.tool.clone(),
            digest: call.digest.clone(),
            verdict: call.verdict.clone(),
            quiet_at_ms: call.is_in_doubt().then(|| call.quiet_at_ms()),
            arguments_json: call.proposed.arguments_json.clone(),
            summary: call.proposed.summary.clone(),
            attempt: call.attempts,
        })
    }
}

impl Chain {
    /// Opens this run as the parent's child, unless it is open already.
    pub fn admit_child(&self, parent: &Run, child: &Child, now_ms: i64) -> Option<Decision> {
        self.admit(&child.spawned.run_id, parent.child_terms(child), &[], now_ms)
    }

    /// Whether this log is recent enough to be told that. One from before the two runs were related would drop it.
    pub fn can_hear(&self, input: &Input) -> bool {
        self.run.as_ref().is_some_and(|run| match input {
            Input::ChildReported(report) if run.finished.is_none() => {
                run.call(&report.call_id).is_some_and(|call| call.child.is_some())
            }
            _ => true,
        })
    }

    /// The parent, and what to tell it. `None` unless this is a child.
    pub fn report(&self) -> Option<(RunKey, Input)> {
        let run = self.run.as_ref()?;
        let parent = run.terms.parent.as_ref()?;
        let ending = run.finished.clone().map(|finished| {
            let ended = ChildEnded {
                call_id: parent.call_id.clone(),
                outcome: finished.outcome,
                usage: Some(run.usage),
                estimated: run.estimated,
                log_head: self.head_hash.clone(),
                counted_micros: run.counted_micros,
                labels: run.labels(),
                steerers: run.steerers(),
            };
            (ended, finished, run.text())
        });
        let (call_id, asked) = (parent.call_id.clone(), run.asked_of_parent(parent));
        Some((run.parent()?, Input::ChildReported(Report { call_id, sequence: self.last_sequence, asked, ending })))
    }
}

pub(crate) fn argument(call: &Call, name: &str) -> String {
    let arguments: Value = serde_json::from_str(&call.proposed.arguments_json).unwrap_or_default();
    arguments[name].as_str().unwrap_or_default().to_owned()
}
