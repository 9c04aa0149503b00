//! One model call: gathering what it needs, making it, and reading its reply.

use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use praxa_contract::{ForeignSchema, stored_json, ui};
use praxa_providers::{Message, Reply, Request, UserPart};
use praxa_run::{
    Input, ModelFault, ModelReply, Progress, Reading, Run,
    events::{Delivery, FileForm, Model, OutputMode, TokenCount, prompt_part},
    money,
};
use praxa_service::Result;
use praxa_tools::Toolset;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    Shared,
    fair::Place,
    judge,
    setting::Setting,
    transcript::{self, Files},
    vault::Secret,
};

/// Everything for one model call.
#[derive(Default)]
pub struct ModelSupply {
    toolset: Toolset,
    /// Absent if its provider is no longer configured.
    setting: Option<Setting>,
    setting_hash: String,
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
        if !supply.judges {
            supply.toolset = shared.toolbox.toolset(run).await;
        }
        let setting = Setting::of(shared, provider, run, &mut supply.toolset);
        if !supply.judges {
            supply.files = fetch_files(shared, run, &setting, &mut supply.toolset.warnings).await;
        }
        let offered = Vec::from_iter(supply.toolset.tools.iter().map(|(_, tool)| tool.clone()));
        supply.request = setting.begin_request(run, &offered);
        (supply.setting_hash, supply.setting) = (shared.settings.keep(tenant, &setting).await, Some(setting));
        let ignored = supply.request.sampling.keys().filter(|name| supply.request.quirks.omit.contains(name));
        let told = |name| ("setting_ignored", format!("{} takes no {name}, so that is left out.", model.id));
        supply.toolset.warnings.extend(ignored.map(told));
        let mut texts = Vec::new();
        if supply.judges {
            if let Some(Message::User(parts)) = supply.request.messages.last()
                && let Some(UserPart::Text(evidence)) = parts.first()
            {
                texts.push(evidence.clone());
            }
            texts.extend(supply.request.output_schema.iter().map(Value::to_string));
        } else {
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

    pub fn is_for(&self, run: &Run) -> bool {
        self.model == run.model().id && self.judges == run.awaits_verdict
    }

    pub fn start(&self) -> Vec<Input> {
        let warnings = self.toolset.warnings.iter().take(32);
        let warnings =
            warnings.map(|(code, message)| Input::Warn { code: (*code).to_owned(), message: message.clone() });
        warnings
            .chain([Input::StartModel { extra_size: self.extra_size, setting_hash: self.setting_hash.clone() }])
            .collect()
    }

    /// `run` is as the commit that started the call left it.
    pub async fn call(mut self, shared: &Shared, run: &Run, on_progress: impl FnMut(Progress)) -> Input {
        let refuse =
            |message: &str| Input::ModelFailed(ModelFault { message: message.to_owned(), ..Default::default() });
        let model = run.model();
        let Some(((provider, _), setting)) = shared.providers.get(&model.provider).zip(self.setting.take()) else {
            return refuse("Its provider is no longer configured.");
        };
        let mut request =
            setting.finish_request(std::mem::take(&mut self.request), run, &std::mem::take(&mut self.files));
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

    async fn read(&self, run: &Run, reply: Reply) -> Input {
        let text = || praxa_run::text_of(&reply.blocks);
        let reading = if self.judges {
            let Some(judged) = parse_answer(&text()).ok().and_then(|verdicts| judge::read(run, &verdicts)) else {
                let message = "The judge gave no verdict for each criterion.".to_owned();
                return Input::ModelFailed(ModelFault {
                    message,
                    retryable: true,
                    tokens: Some(reply.tokens),
                    sent: Some(reply.sent.into()),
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

pub async fn fetch_files(
    shared: &Shared,
    run: &Run,
    setting: &Setting,
    warnings: &mut Vec<(&'static str, String)>,
) -> Files {
    let (mut files, tenant) = (Files::new(), &run.key.tenant);
    for part in run.shown_messages().iter().flat_map(|message| &message.parts) {
        let Some(prompt_part::Kind::File(file)) = &part.kind else { continue };
        let is_sent_as_text = match (file.delivery(), file.form()) {
            (Delivery::Outline | Delivery::Nothing, _) => continue,
            (Delivery::Unspecified, FileForm::Image) => false,
            (Delivery::Unspecified, FileForm::Pdf) => !setting.quirks.pdfs && file.has_text,
            _ => true,
        };
        let fetch = async || {
            Ok(if is_sent_as_text {
                let text = shared.files.get_text(tenant, &file.id, file.has_text).await?;
                let text =
                    text.map(|text| if file.is_document { praxa_search::with_page_numbers(&text) } else { text });
                text.map(|text| UserPart::Text(format!("<file name={:?}>\n{text}\n</file>", file.name)))
            } else {
                shared.files.get(tenant, &file.id).await?.map(|bytes| match file.form() {
                    FileForm::Image => UserPart::image(&file.media_type, &bytes),
                    _ => UserPart::pdf(&file.name, &bytes),
                })
            })
        };
        match while_away(fetch).await {
            Ok(Some(part)) => _ = files.insert(file.id.clone(), part),
            _ => warnings.push(("file_deleted", format!("The file {} has been deleted, so it is left out.", file.id))),
        }
    }
    files
}

async fn while_away<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();
    attempt.retry(pauses).when(|failure| failure.0.retryable).await
}
