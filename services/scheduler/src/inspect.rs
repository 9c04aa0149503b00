//! A past model call's request, made again by the code that sent it.

use praxa_contract::{
    Problem,
    step::{Said, Speaker, StepRequest},
    wire_name,
};
use praxa_journal::History;
use praxa_proto::api::Caller;
use praxa_providers::{AssistantPart, Message, Request, UserPart};
use praxa_run::{Commit, RunKey, events::event::Kind, fork};
use praxa_service::{Failure, Result, access};
use serde_json::value::RawValue;

use crate::{Shared, model_call::fetch_files, setting::Setting};

impl Shared {
    /// `step` counts the run's model calls from 1.
    pub async fn step_request(&self, caller: &Caller, key: &RunKey, step: u32) -> Result<StepRequest> {
        let tail = access::read_visible(&self.log, caller, key).await?;
        if History::of(key.clone(), &tail).is_erased {
            return Err(Problem::conflict("The run's content has been erased.").with_status(410).into());
        }
        let run = fork::at_step(key, tail.commits(), step).ok_or_else(|| Problem::not_found("step"))?;
        let endings = tail.commits().flat_map(Commit::events).filter_map(|(_, event)| match event {
            Kind::ModelEnded(ended) => Some(&ended.sent),
            _ => None,
        });
        let sent = endings.take(step as usize).skip(step as usize - 1).flatten().next().cloned();
        let started = run.model_call.clone().unwrap_or_default();
        let kept = self.settings.find(&key.tenant, &started.setting_hash).await?;
        let (has_setting, is_older) = (kept.is_some(), started.setting_hash.is_empty());
        let setting = match kept {
            Some(setting) => setting,
            None => {
                let gone =
                    || Problem::conflict("Its request was not recorded, and its provider is no longer configured.");
                let (provider, _) = self.providers.get(&run.model().provider).ok_or_else(gone)?;
                Setting::of(self, provider, &run, &mut self.toolbox.toolset_in_silence(&run).await)
            }
        };
        let mut deleted = Vec::new();
        let files = fetch_files(self, &run, &setting, &mut deleted).await;
        let request = setting.begin_request(&run, &self.toolbox.serverless(&run).await);
        let mut request = setting.finish_request(request, &run, &files);
        let body = setting.format.body_as_sent(&mut request, &sent.clone().unwrap_or_default());
        let reason = match sent {
            Some(sent) if sent.sha256 == praxa_json::sha256_hex(&body) => None,
            _ if is_older => {
                Some("It was sent by a release that recorded no requests. It is shown with today's tools and settings.")
            }
            _ if !has_setting => Some("Its tools and settings could not be recorded. It is shown with today's."),
            None => Some(
                "The call is under way, or was stopped before it could be recorded. There is no hash to hold it against.",
            ),
            _ if !deleted.is_empty() => Some("A file that it had has been deleted."),
            _ => Some("This release writes the request in another way than the one that sent it."),
        };
        Ok(StepRequest {
            step,
            model: run.model().id.clone(),
            format: wire_name(setting.format.kind),
            exact: reason.is_none(),
            reason: reason.map(str::to_owned),
            tools: request.tools.iter().map(|tool| tool.name.clone()).collect(),
            transcript: transcript_of(request),
            request: RawValue::from_string(String::from_utf8(body).map_err(Failure::internal)?)?,
        })
    }
}

fn transcript_of(request: Request) -> Vec<Said> {
    let said = |role, text| Said { role, text };
    let mut transcript = Vec::from_iter(
        Some(request.instructions).filter(|text| !text.is_empty()).map(|text| said(Speaker::Instructions, text)),
    );
    for message in request.messages {
        match message {
            Message::User(parts) => transcript.extend(parts.into_iter().map(|part| match part {
                UserPart::Text(text) => said(Speaker::User, text),
                UserPart::Image(image) => said(Speaker::User, format!("[An image, {}]", image.media_type)),
                UserPart::Pdf { name, .. } => said(Speaker::User, format!("[The PDF {name:?}]")),
            })),
            Message::Assistant(parts) => transcript.extend(parts.into_iter().map(|part| match part {
                AssistantPart::Text(text) => said(Speaker::Model, text),
                AssistantPart::Call(call) => said(Speaker::Call, format!("{} {}", call.name, call.arguments_json)),
                AssistantPart::Native(_) => said(Speaker::Model, "[Its reasoning, as it gave it]".to_owned()),
            })),
            Message::Results(results) => transcript.extend(results.into_iter().map(|result| {
                let images = "\n[An image]".repeat(result.images.len());
                said(if result.is_error { Speaker::Error } else { Speaker::Result }, result.text + &images)
            })),
        }
    }
    transcript
}
