//! A run as a case that can be kept in a file, and a case as a task with a recording.

use praxa_contract::{
    Problem,
    approval::Tier,
    batch::BatchItem,
    eval::{Case, CaseCall, EarlierMessage, RecalledNote},
    request::Permission,
    run::context_of,
    stored_json,
};
use praxa_json::canonical;
use praxa_run::events::{
    self as stored, ApprovalMode, Fate, Fork, MemoryRead, OutputMode, PromptMessage, Proposer, RecordedCall, Recording,
    prompt_part,
};
use praxa_service::Result;
use serde_json::{Map, Value, json};

use crate::{
    Gateway,
    admission::{Requested, Submission, prompt::text_part},
    forks::Original,
    principal::Principal,
};

/// Without the members that say nothing.
fn trimmed(value: Value) -> Map<String, Value> {
    let Value::Object(mut members) = value else { return Map::new() };
    members.retain(|_, member| ![Value::Null, json!(""), json!({})].contains(member));
    members
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    Some(items).filter(|items| !items.is_empty())
}

fn text_of(message: &PromptMessage) -> String {
    let texts = message.parts.iter().filter_map(|part| match part.kind.as_ref()? {
        prompt_part::Kind::Text(text) => Some(text.clone()),
        prompt_part::Kind::File(file) => Some(format!("[file {:?}]", file.name)),
        _ => None,
    });
    Vec::from_iter(texts).join("\n\n")
}

fn request_of(Requested { terms, model, max_steps, max_duration_ms, questions, .. }: &Requested) -> Map<String, Value> {
    let (prompt, tools) = (terms.prompt.clone().unwrap_or_default(), terms.tools.clone().unwrap_or_default());
    let functions = prompt.functions.iter().map(|function| {
        json!({
            "name": function.name,
            "description": function.description,
            "inputSchema": stored_json(&function.schema_json),
            "readOnly": function.read_only,
            "idempotent": function.idempotent,
            "labels": function.labels,
        })
    });
    let task = json!({
        "agentId": terms.agent_id,
        "instructions": prompt.instructions,
        "acceptance": unless_empty(prompt.acceptance.clone()),
        "functions": unless_empty(functions.collect()),
        "collections": unless_empty(prompt.collections.iter().map(|it| &it.id).collect()),
        "questions": questions,
        "output": match terms.output_mode() {
            OutputMode::Unspecified => Value::Null,
            OutputMode::Structured => json!({"mode": "structured", "schemaId": terms.schema_id}),
            OutputMode::Ui => json!({"mode": "ui"}),
        },
    });
    let allowed = |place: usize| tools.allow.get(place).map(|list| &list.names);
    let policy = json!({
        "model": model,
        "maxSteps": max_steps,
        "maxDurationMs": max_duration_ms,
        "tools": allowed(1),
        "riskCeiling": (terms.risk_ceiling() != stored::Tier::Unspecified).then(|| Tier::from(terms.risk_ceiling())),
        "approvalMode": match terms.approval_mode() {
            ApprovalMode::Unspecified => "",
            ApprovalMode::Always => "always",
            ApprovalMode::Never => "never",
        },
    });
    let filter = json!({"allow": allowed(0), "deny": unless_empty(tools.deny.clone())});
    trimmed(json!({"task": trimmed(task), "policy": trimmed(policy), "tools": trimmed(filter)}))
}

impl Gateway {
    /// It names its agent without a version, so that it tries whichever is current.
    pub fn case_of(&self, original: &Original) -> Result<Case> {
        let (run, recording) = (&original.run, original.recording());
        let is_plain = run.terms.proposer() == Proposer::Unspecified && run.terms.fork.is_none();
        let last = run.prompt().messages.split_last().filter(|(last, _)| is_plain && !last.from_assistant);
        let Some((last, earlier)) = last.filter(|_| run.finished.is_some()) else {
            let detail = "Only a task or a turn that has ended can be a case, and no fork or OpenAI client's loop.";
            return Err(Problem::conflict(detail).into());
        };
        let requested = Requested::of(&self.context.config, run);
        let files = last.parts.iter().filter_map(|part| match &part.kind {
            Some(prompt_part::Kind::File(file)) => Some(&file.id),
            _ => None,
        });
        let has_word_on_memory = [requested.memory.read, requested.memory.write] != [Permission::Inherit; 2];
        let mut context = context_of(run).and_then(|context| context.as_object().cloned()).unwrap_or_default();
        context.extend(trimmed(json!({
            "fileIds": unless_empty(files.collect()),
            "memory": has_word_on_memory.then_some(requested.memory),
        })));
        let earlier = earlier.iter().map(|message| match message.from_assistant {
            true => EarlierMessage::Assistant(text_of(message)),
            false => EarlierMessage::User(text_of(message)),
        });
        let notes = recording.recalled.iter().flat_map(|read| {
            read.recalled.iter().map(|text| RecalledNote { scope: read.scope().into(), text: text.clone() })
        });
        let calls = recording.calls.iter().filter(|call| call.fate() != Fate::Unspecified).map(|call| {
            let answer = matches!(call.fate(), Fate::Made | Fate::Rejected).then_some(&call.answer);
            CaseCall {
                tool: call.tool.clone(),
                arguments: stored_json(&call.arguments_json),
                result: answer.filter(|_| !call.is_error).map(|json| stored_json(json)),
                error: answer.filter(|_| call.is_error).cloned(),
                remarks: call.remarks.clone(),
                write: Some(call.is_write),
                denied: call.fate() == Fate::Denied,
                labels: call.labels.clone(),
            }
        });
        Ok(Case {
            id: Some(json!(run.key.run)),
            input: run.task_text().into(),
            context: Some(context).filter(|context| !context.is_empty()),
            request: request_of(&requested),
            earlier: earlier.collect(),
            memories: notes.collect(),
            calls: calls.collect(),
            baseline: Some(run.into()),
            checks: Vec::new(),
        })
    }

    /// What it names of the catalog is not looked up, but for its checks' schemas.
    pub(super) async fn check_case(&self, principal: &Principal, case: &mut Case) -> Result<()> {
        self.bodies.read::<Case>(&json!(case))?;
        Self::refuse_unread(&case.request).map_err(|problem| problem.within("request"))?;
        for (place, CaseCall { tool, arguments, result, error, write, .. }) in case.calls.iter().enumerate() {
            let (member, complaint) = match (result, error) {
                _ if !tool.contains('.') => ("tool", "must be SERVER.TOOL, such as shop.refund"),
                _ if !arguments.is_object() => ("arguments", "must be an object"),
                _ if write.is_none() && case.baseline.is_some() => {
                    ("write", "must be true or false, since the case has a baseline")
                }
                (Some(_), Some(_)) => ("error", "cannot go with result"),
                _ => continue,
            };
            return Err(Problem::invalid_field(&format!("calls.{place}.{member}"), complaint).into());
        }
        if case.input.is_null() {
            return Err(Problem::invalid_field("input", "is empty").into());
        }
        self.settle_checks(principal.tenant(), &mut case.checks).await?;
        self.task_of_case(principal, case.clone()).map(drop)
    }

    pub(super) fn task_of_case(&self, principal: &Principal, case: Case) -> Result<Submission> {
        let item = BatchItem { id: None, input: case.input, context: case.context };
        let mut submission = self.kept_task(principal, &case.request, Some(item))?;
        submission.inherited_cap = submission.stated_cap.take();
        let earlier = case.earlier.into_iter().map(|message| {
            let from_assistant = matches!(message, EarlierMessage::Assistant(_));
            let (EarlierMessage::Assistant(text) | EarlierMessage::User(text)) = message;
            PromptMessage { from_assistant, parts: vec![text_part(text)], ..PromptMessage::default() }
        });
        submission.terms.prompt.get_or_insert_default().messages.splice(..0, earlier);
        let recalled = case.memories.into_iter().map(|RecalledNote { scope, text }| MemoryRead {
            scope: stored::MemoryScope::from(scope).into(),
            count: 1,
            recalled: vec![text],
        });
        let calls = case.calls.into_iter().map(|call| RecordedCall {
            fate: match (&call.result, &call.error) {
                _ if call.denied => Fate::Denied,
                (None, None) => Fate::Unsent,
                _ => Fate::Made,
            }
            .into(),
            is_error: call.result.is_none(),
            answer: call.result.map(|result| result.to_string()).or(call.error).unwrap_or_default(),
            tool: call.tool,
            arguments_json: canonical(&call.arguments),
            traits: None,
            whole_text: String::new(),
            remarks: call.remarks,
            labels: call.labels,
            is_write: call.write.unwrap_or_default(),
        });
        submission.terms.fork = Some(Fork::default());
        submission.terms.recording = Some(Recording {
            recalled: recalled.collect(),
            has_recalled: true,
            calls: calls.collect(),
            ..Recording::default()
        });
        Ok(submission)
    }
}
