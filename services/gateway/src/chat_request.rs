//! From an OpenAI-style request to the terms of a run.

use std::time::Duration;

use axum::http::{HeaderMap, header::CONTENT_TYPE};
use data_url::DataUrl;
use praxa_config::ProviderKind;
use praxa_contract::{
    Identifier, Problem,
    catalog::Agent,
    openai::{ChatMessage, ChatRequest, ResponseFormat},
};
use praxa_run::events::{FileForm, Mode, OutputMode, Prompt, PromptFile, PromptMessage, PromptPart};
use praxa_service::Result;
use serde_json::{Map, Value, json};

use crate::{
    Gateway,
    admission::{
        Submission, caller_notes,
        prompt::{MAX_FILE_BYTES, MAX_FILES, text_part},
    },
    catalog::{
        definitions::check_schema,
        files::{SUPPORTED, form_of},
    },
    principal::Principal,
};

const SAMPLING: [&str; 3] = ["temperature", "top_p", "stop"];
const OPENAI_SAMPLING: [&str; 5] = ["seed", "presence_penalty", "frequency_penalty", "reasoning_effort", "verbosity"];
/// Hints that change no answer. `metadata` is kept as the run's `trace`.
const HINTS: [&str; 6] =
    ["metadata", "store", "parallel_tool_calls", "prompt_cache_key", "safety_identifier", "service_tier"];
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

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
            "logprobs" => value == false,
            "presence_penalty" | "frequency_penalty" | "top_logprobs" => value.as_f64() == Some(0.0),
            "tool_choice" => value == "auto" || value == "none",
            "modalities" => *value == json!(["text"]),
            _ => HINTS.contains(&name),
        }
}

impl Gateway {
    pub async fn read_chat(
        &self,
        principal: &Principal,
        headers: &HeaderMap,
        body: &Value,
        request: ChatRequest,
    ) -> Result<Submission> {
        let mut submission = Submission::new(&self.context.config, principal, body);
        submission.idempotency_key = crate::extract::idempotency_key(headers)?;
        submission.max_output_tokens = request.max_completion_tokens.or(request.max_tokens);
        submission.terms.set_mode(Mode::Turn);
        submission.act_for(principal, request.user);
        if request.rest.get("tool_choice").is_some_and(|choice| choice == "none") {
            submission.terms.tools.get_or_insert_default().deny.push("*".to_owned());
        }
        let lane = self.choose_model(principal, &request.model, &mut submission).await?;
        let mut prompt = Prompt {
            context_json: submission.context_json(json!({})),
            caller_notes_json: caller_notes(&json!({"trace": request.rest.get("metadata")}))?,
            sampling_json: self.sampling(request.rest, &lane)?,
            ..Prompt::default()
        };
        if let Some((name, schema)) = output_schema(request.response_format).await? {
            submission.terms.set_output_mode(OutputMode::Structured);
            (submission.terms.schema_id, prompt.output_schema_json) = (name, schema.to_string());
        }
        for (position, message) in request.messages.into_iter().enumerate() {
            self.add_message(principal, format!("messages.{position}"), message, &mut submission, &mut prompt).await?;
        }
        if prompt.messages.iter().all(|message| message.from_assistant) {
            return Err(Problem::invalid_field("messages", "must have a user message that is not empty").into());
        }
        submission.terms.prompt = Some(prompt);
        Ok(submission)
    }

    /// Returns the lane that the run will use.
    async fn choose_model(&self, principal: &Principal, name: &str, submission: &mut Submission) -> Result<String> {
        let config = &self.context.config;
        if config.lane(name).is_some() || config.models.is_empty() {
            submission.model = Some(("model", name.to_owned()));
            return Ok(name.to_owned());
        }
        let agent =
            self.catalog.definitions.get::<Agent>(principal.tenant(), name, None).await?.ok_or_else(no_such_model)?;
        submission.terms.agent_id = agent.id;
        Ok(agent.definition.model.map_or("default".to_owned(), |lane| lane.0))
    }

    fn sampling(&self, mut members: Map<String, Value>, lane: &str) -> Result<String, Problem> {
        let config = &self.context.config;
        let mut kinds =
            config.lane(lane).into_iter().flatten().map(|(_, model)| config.providers[&model.provider].kind);
        let has_anthropic = kinds.any(|kind| kind == ProviderKind::Anthropic);
        members.retain(|name, value| !asks_nothing(name, value));
        for (name, value) in &mut members {
            if name == "stop" && value.is_string() {
                *value = json!([value]);
            }
            let complaint = match name.as_str() {
                _ if value.to_string().len() > 4096 && SAMPLING.contains(&&**name) => "is larger than 4 KiB",
                name if SAMPLING.contains(&name) => continue,
                name if OPENAI_SAMPLING.contains(&name) && !has_anthropic => continue,
                name if OPENAI_SAMPLING.contains(&name) => "is not taken by this model's provider",
                "tools" | "functions" | "tool_choice" | "function_call" => {
                    "client-side tools are not supported, since a run calls the fabric's MCP tools itself"
                }
                _ => "is not supported",
            };
            return Err(Problem::invalid_field(name, complaint));
        }
        Ok(if members.is_empty() { String::new() } else { Value::from(members).to_string() })
    }

    async fn add_message(
        &self,
        principal: &Principal,
        path: String,
        ChatMessage { role, content, tool_calls }: ChatMessage,
        submission: &mut Submission,
        prompt: &mut Prompt,
    ) -> Result<()> {
        if !["system", "developer", "user", "assistant"].contains(&&*role)
            || tool_calls.is_some_and(|calls| !calls.is_empty())
        {
            let rule = "must be a system, developer, user or assistant message; client-side tools are not supported";
            return Err(Problem::invalid_field(&path, rule).into());
        }
        let given = match content.unwrap_or_default() {
            Value::Array(parts) => parts,
            Value::Null => Vec::new(),
            text => vec![json!({"type": "text", "text": text})],
        };
        let mut parts = Vec::<PromptPart>::new();
        for (index, part) in given.iter().enumerate() {
            let path = format!("{path}.content.{index}");
            match (role.as_str(), part["text"].as_str().or(part["refusal"].as_str())) {
                (_, Some("")) => {}
                ("system" | "developer", Some(text)) => {
                    prompt.instructions.extend([if prompt.instructions.is_empty() { "" } else { "\n\n" }, text]);
                }
                (_, Some(text)) => parts.push(text_part(text.to_owned())),
                ("user", None) if submission.file_paths.len() < MAX_FILES => {
                    let id = self.file_of_part(principal, &path, part).await?;
                    parts.push(submission.file_part(path, PromptFile { id, ..PromptFile::default() }));
                }
                _ => {
                    return Err(Problem::invalid_field(
                        &path,
                        format!("must be text; a user may also send {MAX_FILES} files"),
                    )
                    .into());
                }
            }
        }
        prompt
            .messages
            .extend((!parts.is_empty()).then(|| PromptMessage { from_assistant: role == "assistant", parts }));
        Ok(())
    }

    async fn file_of_part(&self, principal: &Principal, path: &str, part: &Value) -> Result<String> {
        let refuse = |complaint: String| Problem::invalid_field(path, complaint);
        if let Some(id) = part["file"]["file_id"].as_str() {
            return Ok(id.to_owned());
        }
        let url = [&part["image_url"]["url"], &part["image_url"], &part["file"]["file_data"]]
            .into_iter()
            .find_map(Value::as_str);
        let url = url.ok_or_else(|| refuse("must be a text, image_url or file part".to_owned()))?;
        let (media_type, bytes) = match DataUrl::process(url) {
            Ok(data) => {
                let (bytes, _) = data.decode_to_vec().map_err(|_| refuse("its data is not base64".to_owned()))?;
                (data.mime_type().to_string(), bytes)
            }
            Err(_) => self
                .download(url)
                .await
                .map_err(|cause| refuse(format!("it cannot be fetched: {}", cause.root_cause())))?,
        };
        let media_type = praxa_json::text::clip(media_type.split(';').next().unwrap_or_default().trim(), 128);
        if form_of(&media_type) == FileForm::Unspecified || bytes.is_empty() {
            return Err(refuse(format!("it is {} bytes of {media_type}, and {SUPPORTED}", bytes.len())).into());
        }
        let name = praxa_json::text::visible(part["file"]["filename"].as_str().unwrap_or("image"));
        self.catalog
            .files
            .store_inline(&principal.caller, &praxa_json::text::clip(&name, 255), &media_type, &bytes)
            .await
    }

    async fn download(&self, url: &str) -> anyhow::Result<(String, Vec<u8>)> {
        let (url, client) = self.egress.client_for(url)?;
        let mut response = client.get(url).timeout(FETCH_TIMEOUT).send().await.map_err(reqwest::Error::without_url)?;
        anyhow::ensure!(response.status().is_success(), "it answered HTTP {}", response.status().as_u16());
        let media_type =
            response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_owned();
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            bytes.extend_from_slice(&chunk);
            anyhow::ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 20 MiB");
        }
        Ok((media_type, bytes))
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
