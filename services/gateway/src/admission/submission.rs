//! From a turn or a task to the terms of a run.

use axum::http::HeaderMap;

use praxa_contract::{
    Identifier, Problem,
    request::{
        ApprovalMode, InlineApproval, MemoryPolicy, MessagePart, Metadata, Name, OutputMode, OutputPolicy, Permission,
        Role, TaskRequest, ToolsFilter, TurnRequest,
    },
};
use praxa_json::canonical_hash;
use praxa_run::events::{
    self as stored, Admitted, Limits, Mode, NameList, Prompt, PromptMessage, PromptPart, ToolFilter, Warned,
    prompt_part,
};
use praxa_service::Outcome;
use serde_json::{Value, json};

use crate::{Gateway, auth::Principal, extract};

/// Policy reads the context anew for every tool call.
const MAX_CONTEXT_BYTES: usize = 64 << 10;

pub struct Submission {
    pub terms: Admitted,
    pub request_id: Option<String>,
    pub idempotency_key: Option<String>,
    /// The member that names a model or lane, and its value.
    pub model: Option<(&'static str, String)>,
    pub stated_cap: Option<u64>,
    pub warnings: Vec<Warned>,
    /// A turn that has any resumes their run, and starts none.
    pub approvals: Vec<InlineApproval>,
}

impl Submission {
    /// `is_task` is false where only turns are taken.
    pub fn read(
        gateway: &Gateway,
        principal: &Principal,
        headers: &HeaderMap,
        body: &Value,
        is_task: bool,
    ) -> Outcome<Self> {
        let limits = &gateway.context.config.limits;
        let mut submission = Self {
            terms: Admitted {
                subject: principal.caller.subject.clone(),
                api_key_id: principal.key.clone().unwrap_or_default().0,
                request_hash: canonical_hash(body),
                limits: Some(Limits {
                    max_steps: limits.max_steps.get(),
                    max_duration_ms: limits.max_duration_seconds.ms(),
                    reconcile_ttl_ms: limits.reconcile_ttl_seconds.ms(),
                }),
                ..Admitted::default()
            },
            request_id: None,
            idempotency_key: None,
            model: None,
            stated_cap: None,
            warnings: Vec::new(),
            approvals: Vec::new(),
        };
        let key_in_body = if is_task {
            submission.take_task(gateway.bodies.read(body)?, body, principal)?
        } else {
            submission.take_turn(gateway.bodies.read(body)?)?
        };
        submission.idempotency_key = extract::idempotency_key(headers, key_in_body.as_ref())?;
        Ok(submission)
    }

    fn take_turn(&mut self, turn: TurnRequest) -> Result<Option<Identifier>, Problem> {
        if turn.stream == Some(false) {
            return Err(Problem::invalid_field("stream", "a turn always streams; submit a task for a JSON answer"));
        }
        turn.trace.as_ref().map_or(Ok(()), check_trace)?;
        self.check_output("output", turn.output)?;
        self.check_memory(turn.memory);
        let mut messages = Vec::new();
        for (position, message) in turn.messages.into_iter().enumerate() {
            let parts = message.parts.into_iter().enumerate().map(|(index, part)| match part {
                MessagePart::Text { text } => Ok(text_part(text)),
                MessagePart::FileReference { .. } => {
                    Err(unknown(&format!("messages.{position}.parts.{index}.fileId"), "file"))
                }
            });
            messages.push(PromptMessage {
                from_assistant: message.role == Role::Assistant,
                parts: parts.collect::<Result<_, _>>()?,
            });
        }

        self.terms.set_mode(Mode::Turn);
        self.terms.user_id = self.terms.subject.clone();
        self.terms.conversation_id = turn.conversation_id.map(|id| id.0).unwrap_or_default();
        self.terms.organization_id = turn.organization_id.map(|id| id.0).unwrap_or_default();
        self.terms.tools = Some(tool_filter(turn.tools, None));
        self.terms.prompt = Some(Prompt { messages, context_json: self.context_json(json!({})), ..Prompt::default() });
        self.tighten(None, turn.timeout_ms);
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
        let (task, context, policy) =
            (request.task, request.context.unwrap_or_default(), request.policy.unwrap_or_default());
        let input = match task.input {
            Some(Value::String(text)) if text.trim().is_empty() => {
                return Err(Problem::invalid_field("task.input", "is empty"));
            }
            Some(Value::String(text)) => text,
            Some(other) => other.to_string(),
            None if body["task"] == json!({}) => {
                return Err(Problem::invalid_field("task", "is empty; say what to do in task.input"));
            }
            None => body["task"].to_string(),
        };
        if body["context"].to_string().len() > MAX_CONTEXT_BYTES {
            return Err(Problem::invalid_field(
                "context",
                "is larger than 64 KiB; put what the model should read in task",
            )
            .with_status(413));
        }
        if task.agent_id.is_some() {
            return Err(unknown("task.agentId", "agent"));
        }
        if !context.file_ids.is_empty() {
            return Err(unknown("context.fileIds.0", "file"));
        }
        if !task.acceptance.is_empty() {
            self.warn("not_supported", "Acceptance criteria are not judged by this release.");
        }
        self.check_output("task.output", task.output)?;
        self.check_memory(context.memory);

        self.terms.set_mode(Mode::Task);
        // A person acts for themselves, unless they may act for the whole tenant and name someone else.
        let named_user = context.user_id.filter(|_| principal.caller.sees_whole_tenant).map(|id| id.0);
        self.terms.user_id =
            named_user.or(principal.key.is_none().then(|| self.terms.subject.clone())).unwrap_or_default();
        self.terms.conversation_id = context.conversation_id.map(|id| id.0).unwrap_or_default();
        self.terms.organization_id = context.organization_id.map(|id| id.0).unwrap_or_default();
        self.terms.tools = Some(tool_filter(request.tools, policy.tools));
        self.terms.prompt = Some(Prompt {
            instructions: task.instructions.unwrap_or_default(),
            messages: vec![PromptMessage { from_assistant: false, parts: vec![text_part(input)] }],
            context_json: self.context_json(context.rest.into()),
        });
        self.terms.set_risk_ceiling(policy.risk_ceiling.map(Into::into).unwrap_or_default());
        self.terms.set_approval_mode(match policy.approval_mode {
            None | Some(ApprovalMode::Policy) => stored::ApprovalMode::Unspecified,
            Some(ApprovalMode::Always) => stored::ApprovalMode::Always,
            Some(ApprovalMode::Never) => stored::ApprovalMode::Never,
        });
        let webhook_ids = request.delivery.and_then(|delivery| delivery.webhook_ids);
        self.terms.webhook_ids = webhook_ids.map(|ids| NameList { names: ids.into_iter().map(|id| id.0).collect() });
        self.tighten(policy.max_steps, policy.max_duration_ms);
        self.request_id = request.request_id.map(|id| id.0);
        self.model = policy.model.map(|name| ("policy.model", name.0));
        self.stated_cap = policy.max_cost_micros;
        Ok(request.idempotency_key)
    }

    fn tighten(&mut self, max_steps: Option<u32>, max_duration_ms: Option<u64>) {
        let limits = self.terms.limits.get_or_insert_default();
        limits.max_steps = limits.max_steps.min(max_steps.unwrap_or(u32::MAX));
        limits.max_duration_ms = limits.max_duration_ms.min(max_duration_ms.unwrap_or(u64::MAX));
    }

    /// The ids are always there, so that a rule can compare them without failing on a run that has none.
    fn context_json(&self, mut context: Value) -> String {
        context["userId"] = json!(self.terms.user_id);
        context["conversationId"] = json!(self.terms.conversation_id);
        context["organizationId"] = json!(self.terms.organization_id);
        context.to_string()
    }

    fn check_output(&mut self, path: &str, output: Option<OutputPolicy>) -> Result<(), Problem> {
        match output.unwrap_or_default().mode {
            OutputMode::Text => {}
            OutputMode::Structured => return Err(unknown(&format!("{path}.schemaId"), "schema")),
            OutputMode::Ui => self.warn("not_supported", "This release answers in text, without UI components."),
        }
        Ok(())
    }

    fn check_memory(&mut self, memory: Option<MemoryPolicy>) {
        if memory.is_some_and(|memory| memory.read == Permission::Allow || memory.write == Permission::Allow) {
            self.warn("memory_failed", "This release has no memory, so nothing is recalled or saved.");
        }
    }

    fn warn(&mut self, code: &str, message: &str) {
        self.warnings.push(Warned { code: code.to_owned(), message: message.to_owned() });
    }
}

fn unknown(path: &str, what: &str) -> Problem {
    Problem::invalid_field(path, format!("there is no such {what}: this release stores no {what}s"))
}

fn text_part(text: String) -> PromptPart {
    PromptPart { kind: Some(prompt_part::Kind::Text(text)) }
}

fn tool_filter(filter: Option<ToolsFilter>, also_allowed: Option<Vec<Name>>) -> ToolFilter {
    let names = |patterns: Vec<Name>| patterns.into_iter().map(|pattern| pattern.0).collect();
    let ToolsFilter { allow, deny } = filter.unwrap_or_default();
    ToolFilter {
        allow: allow.into_iter().chain(also_allowed).map(|list| NameList { names: names(list) }).collect(),
        deny: names(deny),
    }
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
