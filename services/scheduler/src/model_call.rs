//! One model call: gathering what it needs, making it, and reading its reply.

use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use praxa_contract::{ForeignSchema, stored_json, ui};
use praxa_providers::{Message, Reply, Request, UserPart};
use praxa_run::{
    Input, ModelFault, ModelReply, Progress, Reading, Run,
    context::is_said_by_user,
    events::{Model, OutputMode, Proposer, TokenCount, prompt_part},
    functions, money,
};
use praxa_service::Result;
use praxa_tools::Toolset;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    Shared,
    fair::Place,
    judge,
    transcript::{self, Files},
    vault::Secret,
};

/// Everything for one model call.
#[derive(Default)]
pub struct ModelSupply {
    toolset: Toolset,
    /// With its settings and tools, and no transcript yet.
    request: Request,
    files: Files,
    own_key: Option<SecretString>,
    _place: Option<Place>,
    model: String,
    judges: bool,
    extra_size: TokenCount,
}

/// Whether the run's model keeps failing, and its lane has another that may work.
pub fn should_skip(shared: &Shared, run: &Run) -> bool {
    let outages =
        |model: &Model| shared.providers.get(&model.provider).filter(|_| !model.own_key).map(|(it, _)| &it.outages);
    run.fallbacks().any(|other| outages(other).is_none_or(|outages| !outages.is_failing(&other.name)))
        && outages(run.model()).is_some_and(|outages| outages.should_skip(&run.model().name, Instant::now()))
}

impl ModelSupply {
    pub async fn fetch(shared: &Shared, run: &Run) -> Self {
        let (model, tenant) = (run.model(), &run.key.tenant);
        let mut supply = Self { model: model.id.clone(), judges: run.awaits_verdict, ..Self::default() };
        let Some((provider, gate)) = shared.providers.get(&model.provider) else { return supply };
        supply.request = provider.request(&model.name, shared.context.config.models.get(&model.id));
        let mut texts = Vec::new();
        if supply.judges {
            judge::write(run, &mut supply.request);
            if let Some(Message::User(parts)) = supply.request.messages.last()
                && let Some(UserPart::Text(evidence)) = parts.first()
            {
                texts.push(evidence.clone());
            }
            texts.extend(supply.request.output_schema.iter().map(Value::to_string));
        } else {
            supply.gather(shared, run).await;
            // A provider may put its own copy of the schema before the model.
            texts.extend(Some(run.prompt().output_schema_json.clone()).filter(|schema| !schema.is_empty()));
        }
        let Request { tools, instructions, quirks, .. } = &supply.request;
        texts.extend(Some(instructions.clone()).filter(|text| !text.is_empty()));
        texts.extend(tools.iter().map(|spec| format!("{} {} {}", spec.name, spec.description, spec.schema)));
        supply.extra_size = money::count_tokens(texts.iter().map(String::as_str));
        supply.extra_size.conservative += if tools.is_empty() { 0 } else { quirks.tool_prompt_tokens };
        if model.own_key {
            let open_key = || shared.vault.open(Secret::ProviderKey, tenant, &model.provider);
            supply.own_key = while_away(open_key).await.ok().flatten();
        }
        Self { _place: Some(gate.enter(tenant).await), ..supply }
    }

    /// The tools, the files and the caller's settings.
    async fn gather(&mut self, shared: &Shared, run: &Run) {
        self.toolset = shared.toolbox.toolset(run).await;
        self.files = fetch_files(shared, run, &mut self.toolset).await;
        let request = &mut self.request;
        // A client's loop has no place for a call of ours, so its model gets all of its functions.
        let room = request.quirks.max_tools.get();
        let is_crowded = self.toolset.tools.len() > room && run.terms.proposer() == Proposer::Unspecified;
        let shortlist = is_crowded.then(|| self.toolset.shortlist(run, room));
        request.tools = transcript::tool_specs(&self.toolset, shortlist.as_ref());
        request.instructions = self.toolset.instructions.join("\n\n");
        request.sampling = stored_json(&run.prompt().sampling_json).as_object().cloned().unwrap_or_default();
        let ignored = request.sampling.keys().filter(|name| request.quirks.omit.contains(name));
        let told = |name| ("setting_ignored", format!("{} takes no {name}, so that is left out.", run.model().id));
        self.toolset.warnings.extend(ignored.map(told));
    }

    pub fn is_for(&self, run: &Run) -> bool {
        self.model == run.model().id && self.judges == run.awaits_verdict
    }

    pub fn start(&self) -> Vec<Input> {
        let warnings = self.toolset.warnings.iter().take(32);
        let warnings =
            warnings.map(|(code, message)| Input::Warn { code: (*code).to_owned(), message: message.clone() });
        warnings.chain([Input::StartModel { extra_size: self.extra_size }]).collect()
    }

    /// `run` is as the commit that started the call left it.
    pub async fn call(mut self, shared: &Shared, run: &Run, on_progress: impl FnMut(Progress)) -> Input {
        let refuse =
            |message: &str| Input::ModelFailed(ModelFault { message: message.to_owned(), ..Default::default() });
        let (model, mut request) = (run.model(), self.request(shared, run));
        let Some((provider, _)) = shared.providers.get(&model.provider) else {
            return refuse("Its provider is no longer configured.");
        };
        // The operator's key must never stand in, since such a call is not billed at its price.
        request.own_key = self.own_key.take();
        if request.own_key.is_some() != model.own_key {
            return refuse("The tenant's own key for its provider has been removed, or cannot be opened.");
        }
        request.traceparent = praxa_service::telemetry::traceparent(&tracing::Span::current());
        match provider.call(request, on_progress).await {
            Ok(reply) => self.read(run, reply).await,
            Err(fault) => Input::ModelFailed(fault),
        }
    }

    fn request(&mut self, shared: &Shared, run: &Run) -> Request {
        let (config, mut request) = (shared.context.config.models.get(&self.model), std::mem::take(&mut self.request));
        request.max_output_tokens = run.model_call.as_ref().map_or(0, |call| call.max_output_tokens);
        if self.judges {
            return request;
        }
        // Only the first reply is held to a choice, or a model whose call was denied could never answer.
        let (choice, is_first) = (run.prompt().tool_choice.clone().unwrap_or_default(), run.steps.is_empty());
        if is_first && !choice.only.is_empty() {
            let alias = self.toolset.alias_of(&format!("{}{}", functions::PREFIX, choice.only), &choice.only);
            request.tools.retain(|tool| tool.name == alias);
        }
        let is_told_results =
            run.prompt().messages.last().is_some_and(|last| !last.from_assistant && !is_said_by_user(last));
        let needs_a_push = config.is_some_and(|config| config.require_first_tool_call) && !is_told_results;
        request.require_tool_call = is_first && !request.tools.is_empty() && (choice.required || needs_a_push);
        request.one_call_at_a_time = choice.one_at_a_time;
        request.output_schema = Some(stored_json(&run.prompt().output_schema_json))
            .filter(|schema| schema.is_object() && !request.require_tool_call);
        request.is_repair = run.repairs > 0;
        transcript::write(run, &self.toolset, &std::mem::take(&mut self.files), &mut request);
        request
    }

    async fn read(&self, run: &Run, reply: Reply) -> Input {
        let text = || praxa_run::text_of(&reply.blocks);
        let reading = if self.judges {
            let Some(judged) = parse_answer(&text()).ok().and_then(|verdicts| judge::read(run, &verdicts)) else {
                let message = "The judge gave no verdict for each criterion.".to_owned();
                return Input::ModelFailed(ModelFault {
                    message,
                    retryable: true,
                    tokens: Some(reply.tokens),
                    ..Default::default()
                });
            };
            Reading::Verdicts(judged)
        } else if !reply.calls.is_empty() {
            Reading::Text
        } else if run.terms.output_mode() == OutputMode::Unspecified {
            self.read_text(&text())
        } else {
            let (run, text) = (run.clone(), text());
            let checked = tokio::task::spawn_blocking(move || check_answer(&run, &text)).await;
            checked
                .unwrap_or_else(|_| Err("It could not be checked.".to_owned()))
                .map_or_else(Reading::Invalid, Reading::Value)
        };
        Input::ModelReplied(ModelReply { reading, ..transcript::read_reply(reply, &self.toolset) })
    }

    fn read_text(&self, text: &str) -> Reading {
        let text = text.trim();
        let untagged = text.strip_prefix("<tool_call>").map(|rest| rest.trim_end_matches("</tool_call>"));
        let value = parse_answer(untagged.unwrap_or(text)).unwrap_or_default();
        let call = value.get(0).unwrap_or(&value);
        let call = call.get("function").unwrap_or(call);
        let names_a_tool = call["name"].as_str().is_some_and(|name| self.toolset.resolve(name).is_some());
        if text.is_empty() {
            Reading::Empty
        } else if names_a_tool && call.get("arguments").or(call.get("parameters")).is_some() {
            Reading::CallAsText
        } else {
            Reading::Text
        }
    }
}

/// Models often put JSON in a Markdown fence.
fn parse_answer(text: &str) -> Result<Value, String> {
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    let json = praxa_json::repair_surrogates(fenced.map_or(text, |(_language, json)| json));
    praxa_json::parse_bounded(json.as_bytes()).map_err(|error| format!("It cannot be read: {error}."))
}

fn check_answer(run: &Run, text: &str) -> Result<String, String> {
    let value = parse_answer(text)?;
    ForeignSchema::compile(&stored_json(&run.prompt().output_schema_json))?.check(&value)?;
    if run.terms.output_mode() == OutputMode::Ui {
        ui::check_lengths(&value)?;
    }
    Ok(value.to_string())
}

async fn fetch_files(shared: &Shared, run: &Run, toolset: &mut Toolset) -> Files {
    let mut files = Files::new();
    for part in run.shown_messages().iter().flat_map(|message| &message.parts) {
        let Some(prompt_part::Kind::File(file)) = &part.kind else { continue };
        match while_away(|| async { Ok(shared.files.get(&run.key.tenant, &file.id).await?) }).await {
            Ok(Some(bytes)) => _ = files.insert(file.id.clone(), bytes),
            _ => toolset
                .warnings
                .push(("file_deleted", format!("The file {} has been deleted, so it is left out.", file.id))),
        }
    }
    files
}

async fn while_away<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();
    attempt.retry(pauses).when(|failure| failure.0.retryable).await
}
