//! A run, as an OpenAI client sees it.

use praxa_contract::{
    ErrorCode, Problem,
    event::{Event, EventBody, FinishReason},
    openai::{ChatCompletion, ChatFailure, ChatRun, ChatUsage},
    run::Status,
};
use praxa_run::{Run, events::OutputMode};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::sse::{Render, data_line};

/// That protocol cannot take text back.
const RESTART_NOTICE: &str = "\n\n[The model was interrupted, and starts again.]";

pub struct Completion {
    head: ChatCompletion,
    run_id: Uuid,
    url: String,
    /// Only a value that fits the schema is sent, so its text is held back.
    is_structured: bool,
    includes_usage: bool,
    usage: ChatUsage,
    /// Of the latest model call.
    has_sent_text: bool,
    owes_break: bool,
}

fn finish_reason(reason: FinishReason) -> &'static str {
    match reason {
        FinishReason::Length => "length",
        FinishReason::ContentFilter => "content_filter",
        FinishReason::Stop | FinishReason::Other => "stop",
    }
}

fn cancelled(reason: &str) -> Problem {
    Problem::new(ErrorCode::Cancelled, format!("The run was cancelled: {reason}"))
}

impl Completion {
    pub fn new(run: &Run, model: String, origin: &str, includes_usage: bool) -> Self {
        let (id, created) = (format!("chatcmpl-{}", run.key.run), run.created_at_ms / 1000);
        let object = "chat.completion.chunk".to_owned();
        Self {
            head: ChatCompletion { id, object, created, model, choices: Vec::new(), usage: None, praxa: None },
            run_id: run.key.run,
            url: format!("{origin}/console#/runs/{}", run.key.run),
            is_structured: run.terms.output_mode() == OutputMode::Structured,
            includes_usage,
            usage: ChatUsage::default(),
            has_sent_text: false,
            owes_break: false,
        }
    }

    /// For a run that has ended, or waits for a person.
    pub fn whole(self, run: &Run) -> Result<ChatCompletion, Problem> {
        let (content, reason) = match run.finished.as_ref().map(praxa_contract::event::terminal) {
            None => (self.notice(run.status().into()), "stop"),
            Some(EventBody::ResponseFinal { finish_reason: reason }) => {
                (run.value.as_deref().map_or_else(|| run.text(), str::to_owned), finish_reason(reason))
            }
            Some(EventBody::RequestFailed { problem }) => return Err(problem),
            Some(_) => return Err(cancelled(run.finished.as_ref().map_or("", |ending| &ending.message))),
        };
        let message = json!({"role": "assistant", "content": content, "refusal": null});
        Ok(ChatCompletion {
            object: "chat.completion".to_owned(),
            choices: vec![json!({"index": 0, "message": message, "logprobs": null, "finish_reason": reason})],
            usage: Some(ChatUsage::new(run.usage.input_tokens, run.usage.output_tokens)),
            praxa: Some(ChatRun { run_id: self.run_id, status: run.status().into(), url: self.url }),
            ..self.head
        })
    }

    /// It leaves out the call, whose arguments a chat client would read as Markdown.
    fn notice(&self, status: Status) -> String {
        let needs =
            if status == Status::WaitingApproval { "approve a tool call" } else { "say whether a tool call happened" };
        format!(
            "This run waits for a person to {needs}, at {} or with `praxa approvals`. Do not send it again.",
            self.url
        )
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> ChatCompletion {
        ChatCompletion {
            choices: vec![json!({"index": 0, "delta": delta, "finish_reason": finish_reason})],
            ..self.head.clone()
        }
    }

    fn text(&mut self, text: &str) -> ChatCompletion {
        let lead = if std::mem::take(&mut self.owes_break) { "\n\n" } else { "" };
        self.has_sent_text = true;
        self.chunk(json!({"content": format!("{lead}{text}")}), None)
    }

    fn parked(&mut self, status: Status) -> ChatCompletion {
        self.owes_break |= self.has_sent_text;
        let chunk = if self.is_structured { self.chunk(json!({}), None) } else { self.text(&self.notice(status)) };
        ChatCompletion { praxa: Some(ChatRun { run_id: self.run_id, status, url: self.url.clone() }), ..chunk }
    }
}

impl Render for Completion {
    fn opening(&mut self) -> Option<String> {
        Some(data_line(&self.chunk(json!({"role": "assistant", "content": ""}), None)))
    }

    fn show(&mut self, event: Event) -> Option<String> {
        let chunk = match event.body {
            EventBody::TextDelta { delta } if !self.is_structured => self.text(&delta),
            EventBody::OutputStructured { value, .. } => self.text(&value.to_string()),
            EventBody::Retry { .. } if self.has_sent_text => self.text(RESTART_NOTICE),
            EventBody::ApprovalRequired { .. } => self.parked(Status::WaitingApproval),
            EventBody::Warning { code, .. } if code == "outcome_unknown" => self.parked(Status::ReconcileRequired),
            EventBody::ModelStarted { .. } => {
                self.owes_break |= std::mem::take(&mut self.has_sent_text);
                return None;
            }
            EventBody::Usage { input_tokens, output_tokens, .. } => {
                self.usage = ChatUsage::new(input_tokens, output_tokens);
                return None;
            }
            EventBody::ResponseFinal { finish_reason: reason } => {
                let usage = self
                    .includes_usage
                    .then(|| data_line(&ChatCompletion { usage: Some(self.usage), ..self.head.clone() }));
                let last = data_line(&self.chunk(json!({}), Some(finish_reason(reason))));
                return Some(format!("{last}{}data: [DONE]\n\n", usage.unwrap_or_default()));
            }
            EventBody::RequestFailed { problem } => return Some(data_line(&ChatFailure::from(&problem))),
            EventBody::RequestCancelled { reason } => return Some(data_line(&ChatFailure::from(&cancelled(&reason)))),
            _ => return None,
        };
        Some(data_line(&chunk))
    }

    /// These clients cannot resume, and would take a stream that just ends for a whole answer.
    fn cut_off(&self) -> Option<String> {
        let detail = format!("The gateway is stopping. The run goes on, at {}.", self.url);
        Some(data_line(&ChatFailure::from(&Problem::new(ErrorCode::StreamInterrupted, detail))))
    }
}
