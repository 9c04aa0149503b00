//! From an OpenAI-style request, of either API, to the terms of a run.

use axum::http::HeaderMap;
use praxa_contract::{Identifier, Problem, Subject, call::Function, openai::ResponseFormat, request::TaskContext};
use praxa_run::events::{Claimant, Mode, OutputMode, Proposer, ToolChoice};
use praxa_service::{Result, random_id};
use serde_json::{Map, Value, json};

use super::{chain::Link, messages::Said};
use crate::{
    Gateway,
    admission::{Submission, caller_notes},
    catalog::definitions::check_schema,
    extract::{header_context, idempotency_key},
    principal::Principal,
};

const SAMPLING: [&str; 8] =
    ["temperature", "top_p", "stop", "seed", "presence_penalty", "frequency_penalty", "reasoning_effort", "verbosity"];
/// Hints that change no answer. `metadata` is kept as the run's `trace`.
const HINTS: [&str; 7] = [
    "metadata",
    "store",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
];
const MAX_FUNCTIONS: usize = 512;

/// What the two APIs have in common.
pub struct Asked {
    pub model: String,
    /// The member that has the messages.
    pub messages_path: &'static str,
    pub said: Vec<Said>,
    /// Those that a later response does not keep.
    pub instructions: String,
    pub link: Link,
    /// Later requests can refer to this one, even if it brings no tools.
    pub begins_chain: bool,
    pub tools: Option<Value>,
    pub tool_choice: Option<Value>,
    pub max_output_tokens: Option<u64>,
    pub format: Option<ResponseFormat>,
    pub user: Option<Subject>,
    pub rest: Map<String, Value>,
}

pub fn no_such_model() -> Problem {
    Problem::invalid_field("model", "is no lane, model or agent; GET /v1/models lists them").with_status(404)
}

/// Clients fill in members with the values that ask for nothing.
fn asks_nothing(name: &str, value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
        || match name {
            "n" => value == 1,
            "logprobs" | "background" => value == false,
            "presence_penalty" | "frequency_penalty" | "top_logprobs" => value.as_f64() == Some(0.0),
            "modalities" => *value == json!(["text"]),
            _ => HINTS.contains(&name),
        }
}

impl Gateway {
    pub async fn read_openai(
        &self,
        principal: &Principal,
        headers: &HeaderMap,
        body: Value,
        asked: Asked,
    ) -> Result<Submission> {
        let context = header_context(headers)?;
        let identity = if context.is_some() { json!([body, context]) } else { body };
        let mut submission = Submission::new(&self.context.config, principal, &identity);
        drop(identity);
        submission.idempotency_key = idempotency_key(headers)?;
        submission.max_output_tokens = asked.max_output_tokens;
        submission.terms.set_mode(Mode::Turn);
        self.take_tools(&asked, &mut submission)?;
        let is_chained = asked.begins_chain || submission.terms.proposer() == Proposer::ModelForClient;
        let conversation = asked.link.conversation_id().or_else(|| is_chained.then(|| random_id::<16>("conv_")));
        if let Some(context) = context {
            let mut context: TaskContext = self.bodies.read(&context)?;
            context.user_id = context.user_id.or(asked.user);
            context.conversation_id = context.conversation_id.or(conversation.map(Subject));
            submission.take_context_without_files(principal, context)?;
        } else {
            submission.act_for(principal, asked.user);
            submission.terms.conversation_id = conversation.unwrap_or_default();
            submission.terms.prompt.get_or_insert_default().context_json = submission.context_json(json!({}));
        }

        let lane = self.choose_model(principal, &asked.model, &mut submission).await?;
        let prompt = submission.terms.prompt.get_or_insert_default();
        prompt.caller_notes_json = caller_notes(&json!({"trace": asked.rest.get("metadata")}))?;
        prompt.sampling_json = self.sampling(asked.rest, &lane)?;
        if let Some((name, schema)) = output_schema(asked.format).await? {
            (submission.terms.schema_id, prompt.output_schema_json) = (name, schema.to_string());
            submission.terms.set_output_mode(OutputMode::Structured);
        }
        asked.link.take_history(&mut submission);
        for said in asked.said {
            self.add_message(principal, said, &mut submission).await?;
        }
        super::messages::finish(asked.messages_path, asked.instructions, asked.begins_chain, &mut submission)?;
        asked.link.continue_in(&mut submission)?;
        Ok(submission)
    }

    fn take_tools(&self, asked: &Asked, submission: &mut Submission) -> Result<(), Problem> {
        let tools = match &asked.tools {
            None => &[][..],
            Some(Value::Array(tools)) if tools.len() <= MAX_FUNCTIONS => tools,
            Some(_) => {
                return Err(Problem::invalid_field(
                    "tools",
                    format!("must be a list of up to {MAX_FUNCTIONS} functions"),
                ));
            }
        };
        let functions = tools.iter().enumerate().map(|(position, tool)| self.read_function(position, tool));
        let mut functions = functions.collect::<Result<Vec<_>, _>>()?;
        let mut choice = ToolChoice {
            one_at_a_time: asked.rest.get("parallel_tool_calls") == Some(&json!(false)),
            ..ToolChoice::default()
        };
        let given = asked.tool_choice.as_ref().unwrap_or(&Value::Null);
        let named = given.get("function").unwrap_or(given)["name"].as_str();
        match (given.as_str(), named) {
            _ if given.is_null() => {}
            (Some("auto"), _) => {}
            (Some("none"), _) => {
                functions.clear();
                submission.terms.tools.get_or_insert_default().deny.push("*".to_owned());
            }
            (Some("required"), _) if !functions.is_empty() => choice.required = true,
            (_, Some(name)) if functions.iter().any(|function| function.name == name) => {
                (choice.required, choice.only) = (true, name.to_owned());
            }
            _ => {
                return Err(Problem::invalid_field(
                    "tool_choice",
                    "must be auto or none, or with tools, required or one of them",
                ));
            }
        }
        if !tools.is_empty() {
            submission.terms.set_proposer(Proposer::ModelForClient);
            submission.functions_path = "tools";
            let prompt = submission.terms.prompt.get_or_insert_default();
            prompt.functions = functions.iter().map(|function| function.frozen(Claimant::Client)).collect();
            prompt.tool_choice = Some(choice);
        }
        Ok(())
    }

    fn read_function(&self, position: usize, tool: &Value) -> Result<Function, Problem> {
        let path = format!("tools.{position}");
        if tool["type"] != "function" {
            return Err(Problem::invalid_field(
                &path,
                "must have the type function, since a provider's own tools would escape policy",
            ));
        }
        // The Responses API does not nest it.
        let given = tool.get("function").unwrap_or(tool);
        let description = given["description"].as_str().unwrap_or_default();
        let read = self
            .bodies
            .read(&json!({"name": given["name"], "description": description, "inputSchema": given["parameters"]}));
        read.map_err(|problem| Problem::invalid_field(&path, problem.detail.replace("inputSchema", "parameters")))
    }

    /// Returns the lane that the run will use.
    async fn choose_model(&self, principal: &Principal, name: &str, submission: &mut Submission) -> Result<String> {
        let config = &self.context.config;
        if config.lane(name).is_some() || config.models.is_empty() {
            submission.model = Some(("model", name.to_owned()));
            return Ok(name.to_owned());
        }
        let agent = self.catalog.definitions.agent(principal.tenant(), name).await?.ok_or_else(no_such_model)?;
        name.clone_into(&mut submission.terms.agent_id);
        Ok(agent.definition.model.map_or("default".to_owned(), |lane| lane.0))
    }

    fn sampling(&self, mut members: Map<String, Value>, lane: &str) -> Result<String, Problem> {
        let config = &self.context.config;
        let kinds = Vec::from_iter(
            config.lane(lane).into_iter().flatten().map(|(_, model)| config.providers[&model.provider].kind),
        );
        members.retain(|name, value| !asks_nothing(name, value));
        for (name, value) in &mut members {
            if name == "stop" && value.is_string() {
                *value = json!([value]);
            }
            let complaint = match name.as_str() {
                _ if value.to_string().len() > 4096 && SAMPLING.contains(&&**name) => "is larger than 4 KiB",
                name if !kinds.iter().all(|kind| praxa_providers::takes_sampling(*kind, name))
                    && SAMPLING.contains(&name) =>
                {
                    "is not taken by this model's provider"
                }
                name if SAMPLING.contains(&name) => continue,
                "functions" | "function_call" => "is not supported; use tools and tool_choice",
                _ => "is not supported",
            };
            return Err(Problem::invalid_field(name, complaint));
        }
        Ok(if members.is_empty() { String::new() } else { Value::from(members).to_string() })
    }
}

/// Its id in the run's events, and the schema.
async fn output_schema(format: Option<ResponseFormat>) -> Result<Option<(String, Value)>> {
    let Some(ResponseFormat { kind, json_schema }) = format.filter(|format| format.kind != "text") else {
        return Ok(None);
    };
    match (kind.as_str(), json_schema) {
        ("json_object", _) => Ok(Some((kind, json!({"type": "object"})))),
        ("json_schema", Some(named)) => {
            let schema = named.schema.unwrap_or_default();
            check_schema("response_format.json_schema.schema", &schema).await?;
            Ok(Some((named.name.filter(|name| Identifier::is_valid(name)).unwrap_or(kind), schema)))
        }
        _ => {
            Err(Problem::invalid_field("response_format", "must be text, json_object, or json_schema with its schema")
                .into())
        }
    }
}
