//! From a turn or a task to the terms of a run.

use praxa_config::Config;
use praxa_contract::{
    BodyReader, Identifier, Problem,
    access::Scope,
    catalog::AgentDefinition,
    members,
    request::{
        Delivery, InlineApproval, MemoryPolicy, MessagePart, Metadata, Name, OutputMode, OutputPolicy, Permission,
        Role, RunPolicy, TaskContext, TaskRequest, ToolsFilter, TurnRequest,
    },
    ui,
};
use praxa_json::canonical_hash;
use praxa_run::events::{
    self as stored, Admitted, Agent, Claimant, Limits, MemoryAccess, MemoryScope, Mode, NameList, Prompt, PromptFile,
    PromptMessage, PromptPart, ToolFilter, Warned, prompt_part,
};
use praxa_service::Result;
use serde_json::{Value, json};

use super::prompt::text_part;
use crate::principal::Principal;

/// Policy reads the context anew for every tool call.
pub const MAX_CONTEXT_BYTES: usize = 64 << 10;
const MAX_NAMED_MEMBERS: usize = 16;

pub struct Submission {
    pub terms: Admitted,
    pub request_id: Option<String>,
    pub idempotency_key: Option<String>,
    /// The member that names a model or lane, and its value.
    pub model: Option<(&'static str, String)>,
    pub stated_cap: Option<u64>,
    /// A fork's, from its original. Unlike a stated one, it shrinks to what is left.
    pub inherited_cap: Option<u64>,
    pub agent_cap: Option<u64>,
    /// In place of the stored definition of its agent.
    pub draft: Option<AgentDefinition>,
    /// Of the batch that its terms name.
    pub batch_total: u64,
    pub max_output_tokens: Option<u64>,
    /// Where the request names each of the prompt's files, and its schema.
    pub file_paths: Vec<String>,
    pub schema_path: Option<&'static str>,
    /// And its agent, and its functions.
    pub agent_path: &'static str,
    pub functions_path: &'static str,
    pub(super) memory: MemoryPolicy,
    /// The request's word on whether the run may ask, which comes before any agent's.
    pub questions: Option<bool>,
    pub warnings: Vec<Warned>,
    /// A turn that has any resumes their run, and starts none.
    pub approvals: Vec<InlineApproval>,
}

impl Submission {
    /// With only who is asking, and the operator's limits.
    pub fn new(config: &Config, principal: &Principal, body: &Value) -> Self {
        let limits = &config.limits;
        Self {
            terms: Admitted {
                subject: principal.caller.subject.clone(),
                api_key_id: principal.key.clone().unwrap_or_default().counted_as,
                issuer: principal.caller.issuer.clone(),
                key_uses_connections: principal.key.is_some() && principal.scopes.contains(&Scope::ConnectionsUse),
                budget_ids: principal.key.iter().filter_map(|key| key.budget_id.clone()).collect(),
                request_hash: canonical_hash(body),
                confined: !principal.caller.sees_whole_tenant,
                limits: Some(Limits {
                    max_steps: limits.max_steps.get(),
                    max_duration_ms: limits.max_duration_seconds.ms(),
                    reconcile_ttl_ms: limits.reconcile_ttl_seconds.ms(),
                    ..Limits::default()
                }),
                ..Admitted::default()
            },
            request_id: None,
            idempotency_key: None,
            model: None,
            stated_cap: None,
            inherited_cap: None,
            agent_cap: None,
            draft: None,
            batch_total: 0,
            max_output_tokens: None,
            file_paths: Vec::new(),
            schema_path: None,
            agent_path: "task.agentId",
            functions_path: "task.functions",
            memory: MemoryPolicy::default(),
            questions: None,
            warnings: Vec::new(),
            approvals: Vec::new(),
        }
    }

    /// `is_task` is false where only turns are taken.
    pub fn read(
        config: &Config,
        bodies: &BodyReader,
        principal: &Principal,
        body: &Value,
        is_task: bool,
    ) -> Result<Self> {
        let mut submission = Self::new(config, principal, body);
        let idempotency_key = if is_task {
            submission.warn_of_ignored(&members::ignored_in_task(body)?);
            submission.take_task(bodies.read(&members::without_data(body))?, body, principal)?
        } else {
            submission.take_turn(bodies.read(body)?, principal)?
        };
        submission.terms.prompt.get_or_insert_default().caller_notes_json = caller_notes(body)?;
        submission.idempotency_key = idempotency_key.map(|key| key.0);
        Ok(submission)
    }

    fn warn_of_ignored(&mut self, paths: &[String]) {
        let mut named: Vec<_> = paths
            .iter()
            .take(MAX_NAMED_MEMBERS)
            .map(|path| format!("{:?}", praxa_json::text::clip(path, 64)))
            .collect();
        named
            .extend((paths.len() > MAX_NAMED_MEMBERS).then(|| format!("and {} more", paths.len() - MAX_NAMED_MEMBERS)));
        if !named.is_empty() {
            self.warn("member_ignored", &format!("These members of the request are not read: {}.", named.join(", ")));
        }
    }

    /// The request's word on memory and on the lane comes first. On everything else the tighter holds.
    pub fn take_agent(&mut self, agent: &Agent, lane: Option<String>) {
        praxa_run::family::confine(&mut self.terms, agent);
        self.terms.asks_questions = agent.asks_questions;
        self.agent_cap = agent.max_cost_micros;
        self.model = self.model.take().or(lane.map(|lane| (self.agent_path, lane)));
        let access = self.terms.memory.get_or_insert_default();
        access.read &= self.memory.read == Permission::Allow || !agent.denies_memory_read;
        access.write &= self.memory.write == Permission::Allow || !agent.denies_memory_write;
        let instructions = &mut self.terms.prompt.get_or_insert_default().instructions;
        *instructions = format!("{}\n\n{instructions}", agent.instructions).trim().to_owned();
    }

    fn take_turn(&mut self, turn: TurnRequest, principal: &Principal) -> Result<Option<Identifier>, Problem> {
        if turn.stream == Some(false) {
            return Err(Problem::invalid_field("stream", "a turn always streams; submit a task for a JSON answer"));
        }
        turn.trace.as_ref().map_or(Ok(()), check_trace)?;

        let mut messages = Vec::new();
        for (position, message) in turn.messages.into_iter().enumerate() {
            let parts = message.parts.into_iter().enumerate().map(|(index, part)| match part {
                MessagePart::Text { text } => text_part(text),
                MessagePart::FileReference { file_id, media_type, name } => {
                    let file = PromptFile {
                        id: file_id.0,
                        media_type,
                        name: name.unwrap_or_default(),
                        ..PromptFile::default()
                    };
                    self.file_part(format!("messages.{position}.parts.{index}.fileId"), file)
                }
            });
            messages.push(PromptMessage {
                from_assistant: message.role == Role::Assistant,
                parts: parts.collect(),
                ..PromptMessage::default()
            });
        }

        self.terms.set_mode(Mode::Turn);
        self.terms.user_id = self.terms.subject.clone();
        self.terms.conversation_id = turn.conversation_id.map(|id| id.0).unwrap_or_default();
        self.terms.organization_id = turn.organization_id.map(|id| id.0).unwrap_or_default();
        self.terms.tools = Some(tool_filter(turn.tools, None));
        self.terms.prompt = Some(Prompt { messages, context_json: self.context_json(json!({})), ..Prompt::default() });
        self.tighten(None, turn.timeout_ms);
        self.take_output("output.schemaId", turn.output)?;
        // A key's subject may stand for many people, so its own memory is used only when the turn asks.
        self.take_memory(turn.memory, principal.key.is_none() || turn.memory.is_some());
        self.request_id = Some(turn.request_id.0);
        self.model = turn.model_preference.map(|name| ("modelPreference", name.0));
        self.approvals = turn.approvals;
        Ok(turn.idempotency_key)
    }

    fn take_task(
        &mut self,
        request: TaskRequest,
        body: &Value,
        principal: &Principal,
    ) -> Result<Option<Identifier>, Problem> {
        let (task, mut context) = (request.task, request.context.unwrap_or_default());
        let input = match task.input {
            Some(input) => input_text("task.input", input)?,
            None if body["task"] == json!({}) => {
                return Err(Problem::invalid_field("task", "is empty; say what to do in task.input"));
            }
            None => body["task"].to_string(),
        };
        let files = std::mem::take(&mut context.file_ids).into_iter().enumerate().map(|(position, id)| {
            self.file_part(format!("context.fileIds.{position}"), PromptFile { id: id.0, ..PromptFile::default() })
        });
        let parts = files.chain([text_part(input)]).collect();
        self.terms.agent_id = task.agent_id.map(|id| id.0).unwrap_or_default();

        self.questions = task.questions.as_ref().unwrap_or(&body["questions"]).as_bool();
        self.terms.set_mode(Mode::Task);
        self.terms.prompt = Some(Prompt {
            instructions: task.instructions.unwrap_or_default(),
            messages: vec![PromptMessage { parts, ..PromptMessage::default() }],
            collections: super::collections_named(task.collections.unwrap_or_default()),
            acceptance: task.acceptance.into_iter().map(|criterion| criterion.0).collect(),
            functions: task.functions.iter().flatten().map(|function| function.frozen(Claimant::Subject)).collect(),
            ..Prompt::default()
        });
        self.take_output("task.output.schemaId", task.output)?;
        self.take_context_without_files(principal, context)?;
        self.take_policy(request.policy.unwrap_or_default(), request.tools, request.delivery);
        self.request_id = request.request_id.map(|id| id.0);
        Ok(request.idempotency_key)
    }

    pub fn take_context_without_files(&mut self, principal: &Principal, context: TaskContext) -> Result<(), Problem> {
        if !context.file_ids.is_empty() {
            return Err(Problem::invalid_field("context.fileIds", "only a task reads files from its context"));
        }
        let rest = Value::from(context.rest);
        if rest.to_string().len() > MAX_CONTEXT_BYTES {
            let complaint = "is larger than 64 KiB; put what the model should read in task";
            return Err(Problem::invalid_field("context", complaint).with_status(413));
        }
        self.act_for(principal, context.user_id);
        self.terms.conversation_id = context.conversation_id.map(|id| id.0).unwrap_or_default();
        self.terms.organization_id = context.organization_id.map(|id| id.0).unwrap_or_default();
        self.terms.prompt.get_or_insert_default().context_json = self.context_json(rest);
        self.take_memory(context.memory, true);
        Ok(())
    }

    pub(super) fn take_policy(&mut self, policy: RunPolicy, tools: Option<ToolsFilter>, delivery: Option<Delivery>) {
        self.terms.tools = Some(tool_filter(tools, policy.tools));
        self.terms.set_risk_ceiling(policy.risk_ceiling.map(Into::into).unwrap_or_default());
        self.terms.set_approval_mode(policy.approval_mode.map(Into::into).unwrap_or_default());
        let webhook_ids = delivery.and_then(|delivery| delivery.webhook_ids);
        self.terms.webhook_ids = webhook_ids.map(|ids| NameList { names: ids.into_iter().map(|id| id.0).collect() });
        self.tighten(policy.max_steps, policy.max_duration_ms);
        self.model = policy.model.map(|name| ("policy.model", name.0));
        self.stated_cap = policy.max_cost_micros;
        self.terms.budget_ids.extend(policy.budget_id.iter().map(|id| id.0.clone()));
    }

    /// A person acts for themselves, unless they may act for the whole tenant and name someone else.
    pub fn act_for(&mut self, principal: &Principal, user: Option<praxa_contract::Subject>) {
        let named = user.filter(|_| principal.caller.sees_whole_tenant).map(|id| id.0);
        self.terms.user_id = named.or(principal.key.is_none().then(|| self.terms.subject.clone())).unwrap_or_default();
    }

    pub(super) fn tighten(&mut self, max_steps: Option<u32>, max_duration_ms: Option<u64>) {
        let limits = self.terms.limits.get_or_insert_default();
        limits.max_steps = limits.max_steps.min(max_steps.unwrap_or(u32::MAX));
        limits.max_duration_ms = limits.max_duration_ms.min(max_duration_ms.unwrap_or(u64::MAX));
    }

    /// The ids are always there, so that a rule can compare them without failing on a run that has none.
    pub fn context_json(&self, mut context: Value) -> String {
        context["userId"] = json!(self.terms.user_id);
        context["conversationId"] = json!(self.terms.conversation_id);
        context["organizationId"] = json!(self.terms.organization_id);
        context.to_string()
    }

    pub fn file_part(&mut self, path: String, file: PromptFile) -> PromptPart {
        self.file_paths.push(path);
        PromptPart { kind: Some(prompt_part::Kind::File(file)) }
    }

    fn take_output(&mut self, schema_path: &'static str, output: Option<OutputPolicy>) -> Result<(), Problem> {
        let OutputPolicy { mode, schema_id } = output.unwrap_or_default();
        if mode == OutputMode::Structured {
            self.terms.schema_id =
                schema_id.ok_or_else(|| Problem::invalid_field(schema_path, "is required for structured output"))?.0;
            self.terms.set_output_mode(stored::OutputMode::Structured);
            self.schema_path = Some(schema_path);
        } else if schema_id.is_some() {
            self.warn("schema_unused", "schemaId is used only when the output's mode is structured.");
        }
        if mode == OutputMode::Ui {
            self.terms.set_output_mode(stored::OutputMode::Ui);
            self.terms.prompt.get_or_insert_default().output_schema_json = ui::schema().to_string();
        }
        Ok(())
    }

    fn take_memory(&mut self, policy: Option<MemoryPolicy>, names_user: bool) {
        let (terms, policy) = (&self.terms, policy.unwrap_or_default());
        let named = [
            (MemoryScope::Conversation, !terms.conversation_id.is_empty()),
            (MemoryScope::User, names_user && !terms.user_id.is_empty()),
            (MemoryScope::Organization, !terms.organization_id.is_empty()),
        ];
        let scopes: Vec<_> =
            named.into_iter().filter(|(_, is_named)| *is_named).map(|(scope, _)| scope.into()).collect();
        if scopes.is_empty() && [policy.read, policy.write].contains(&Permission::Allow) {
            self.warn(
                "memory_failed",
                "Memory is not used, since the run names no conversationId, userId or organizationId.",
            );
        }
        self.terms.memory = Some(MemoryAccess {
            read: policy.read != Permission::Deny,
            write: policy.write != Permission::Deny,
            scopes,
        });
        self.memory = policy;
    }

    pub fn warn(&mut self, code: &str, message: &str) {
        self.warnings.push(Warned { code: code.to_owned(), message: message.to_owned() });
    }
}

pub(super) fn input_text(path: &str, input: Value) -> Result<String, Problem> {
    match input {
        Value::String(text) if text.trim().is_empty() => Err(Problem::invalid_field(path, "is empty")),
        Value::String(text) => Ok(text),
        other => Ok(other.to_string()),
    }
}

pub fn caller_notes(body: &Value) -> Result<String, Problem> {
    let given = ["sessionId", "client", "trace"].into_iter().filter_map(|name| Some((name, body.get(name)?.clone())));
    let notes = given.collect::<Value>().to_string();
    if notes.len() > 4 * MAX_CONTEXT_BYTES {
        return Err(
            Problem::invalid_field("trace", "with client and sessionId, is larger than 256 KiB").with_status(413)
        );
    }
    Ok(notes)
}

fn tool_filter(filter: Option<ToolsFilter>, also_allowed: Option<Vec<Name>>) -> ToolFilter {
    let mut filter = ToolFilter::from(filter.unwrap_or_default());
    filter.allow.extend(ToolFilter::from(ToolsFilter { allow: also_allowed, deny: Vec::new() }).allow);
    filter
}

fn check_trace(trace: &Metadata) -> Result<(), Problem> {
    for (name, value) in &trace.members {
        let fits =
            !value.is_array() && !value.is_object() && value.as_str().is_none_or(|text| text.chars().count() <= 512);
        if !fits || !(1..=64).contains(&name.chars().count()) {
            let rule = "takes a name of 1 to 64 characters, and a string of up to 512, a number, a boolean or null";
            return Err(Problem::invalid_field(&format!("trace.{name}"), rule));
        }
    }
    Ok(())
}
