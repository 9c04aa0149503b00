//! The answers and events of the Responses API.

use praxa_contract::{
    Problem,
    event::FinishReason,
    openai::{ChatFailure, ResponseRequest},
};
use praxa_run::events::PromptCall;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Answer, Piece, Wire};
use crate::sse::data_line;

/// The head is kept while the run waits, and sent with each heartbeat, so it leaves out a larger part of the request.
const MAX_ECHO_BYTES: usize = 64 << 10;

pub struct Responses {
    /// The response as it is before the run has said anything.
    head: Value,
    message_id: String,
    sequence: u64,
    /// What has been streamed, once the message has begun.
    text: Option<String>,
}

pub(super) fn message_id(run: Uuid) -> String {
    format!("msg_px{}", run.simple())
}

pub(super) fn call_item_id(call: &PromptCall) -> String {
    format!("fc_{}", call.id)
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn call_item(call: &PromptCall, arguments: &str, status: &str) -> Value {
    json!({"type": "function_call", "id": call_item_id(call), "call_id": call.id, "name": call.name, "arguments": arguments, "status": status})
}

impl Responses {
    pub fn new(request: &ResponseRequest) -> Self {
        let echoed = |given: Option<&Value>, default: Value| {
            given.filter(|given| given.to_string().len() <= MAX_ECHO_BYTES).cloned().unwrap_or(default)
        };
        let head = json!({
            "object": "response",
            "status": "in_progress",
            "model": request.model,
            "output": [],
            "error": null,
            "incomplete_details": null,
            "usage": null,
            "previous_response_id": request.previous_response_id,
            "instructions": request.instructions.as_ref().filter(|text| text.len() <= MAX_ECHO_BYTES),
            "max_output_tokens": request.max_output_tokens,
            "tools": echoed(request.tools.as_ref(), json!([])),
            "tool_choice": echoed(request.tool_choice.as_ref(), "auto".into()),
            "parallel_tool_calls": echoed(request.rest.get("parallel_tool_calls"), true.into()),
            "metadata": echoed(request.rest.get("metadata"), json!({})),
        });
        Self { head, message_id: String::new(), sequence: 0, text: None }
    }

    fn message(&self, content: Vec<Value>, status: &str) -> Value {
        json!({"type": "message", "id": self.message_id, "role": "assistant", "content": content, "status": status})
    }

    fn event(&mut self, kind: &str, mut members: Value) -> String {
        (members["type"], members["sequence_number"]) = (kind.into(), self.sequence.into());
        self.sequence += 1;
        format!("event: {kind}\n{}", data_line(&members))
    }

    fn text_event(&mut self, kind: &str, member: &str, value: Value) -> String {
        self.event(
            kind,
            json!({"item_id": self.message_id, "output_index": 0, "content_index": 0, member: value, "logprobs": []}),
        )
    }

    fn say(&mut self, delta: &str) -> String {
        let mut frames = String::new();
        if self.text.is_none() {
            frames += &self.event(
                "response.output_item.added",
                json!({"output_index": 0, "item": self.message(Vec::new(), "in_progress")}),
            );
            frames += &self.text_event("response.content_part.added", "part", text_part(""));
        }
        self.text.get_or_insert_default().push_str(delta);
        frames + &self.text_event("response.output_text.delta", "delta", delta.into())
    }

    fn end(&mut self, mut answer: Answer) -> String {
        let mut frames = if self.text.is_none() && answer.calls.is_empty() { self.say("") } else { String::new() };
        let first_call = usize::from(self.text.is_some());
        if let Some(text) = self.text.take() {
            frames += &self.text_event("response.output_text.done", "text", json!(text));
            frames += &self.text_event("response.content_part.done", "part", text_part(&text));
            frames += &self.event(
                "response.output_item.done",
                json!({"output_index": 0, "item": self.message(vec![text_part(&text)], "completed")}),
            );
            answer.text = text;
        }
        for (index, call) in (first_call..).zip(&answer.calls) {
            let (item_id, arguments) = (call_item_id(call), &call.arguments_json);
            for (kind, mut members) in [
                ("response.output_item.added", json!({"item": call_item(call, "", "in_progress")})),
                ("response.function_call_arguments.delta", json!({"item_id": item_id, "delta": arguments})),
                (
                    "response.function_call_arguments.done",
                    json!({"item_id": item_id, "name": call.name, "arguments": arguments}),
                ),
                ("response.output_item.done", json!({"item": call_item(call, arguments, "completed")})),
            ] {
                members["output_index"] = index.into();
                frames += &self.event(kind, members);
            }
        }
        let response = self.whole(answer);
        let kind = format!("response.{}", response["status"].as_str().unwrap_or_default());
        frames + &self.event(&kind, json!({"response": response}))
    }

    /// Some clients heed only the one event, and some only the other.
    fn fail(&mut self, problem: &Problem) -> String {
        let (error, mut response) = (ChatFailure::from(problem).error, self.head.clone());
        (response["status"], response["error"]) =
            ("failed".into(), json!({"code": error.code, "message": error.message}));
        self.event("error", json!({"code": error.code, "message": error.message, "param": error.param, "error": error}))
            + &self.event("response.failed", json!({"response": response}))
    }
}

impl Wire for Responses {
    fn begin(&mut self, run: Uuid, created_at_ms: i64) {
        (self.head["id"], self.head["created_at"]) =
            (format!("resp_{}", run.simple()).into(), (created_at_ms / 1000).into());
        self.message_id = message_id(run);
    }

    fn whole(&self, Answer { text, calls, finish_reason, usage, run }: Answer) -> Value {
        let mut response = self.head.clone();
        let message = (!text.is_empty() || calls.is_empty()).then(|| self.message(vec![text_part(&text)], "completed"));
        response["output"] = message
            .into_iter()
            .chain(calls.iter().map(|call| call_item(call, &call.arguments_json, "completed")))
            .collect();
        (response["status"], response["incomplete_details"]) = match finish_reason {
            FinishReason::Length => ("incomplete".into(), json!({"reason": "max_output_tokens"})),
            FinishReason::ContentFilter => ("incomplete".into(), json!({"reason": "content_filter"})),
            FinishReason::Stop | FinishReason::Other => ("completed".into(), Value::Null),
        };
        // Clients need the details to be there. A run's events do not have them, and its receipt does.
        response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total_tokens,
        });
        response["praxa"] = json!(run);
        response
    }

    fn opening(&mut self) -> String {
        let members = json!({"response": self.head});
        self.event("response.created", members.clone()) + &self.event("response.in_progress", members)
    }

    fn frames(&mut self, piece: Piece) -> String {
        match piece {
            Piece::Text(text) => self.say(&text),
            Piece::Idle => self.event("response.in_progress", json!({"response": self.head})),
            Piece::Parked(run, notice) => {
                let parked = self.event("response.in_progress", json!({"response": self.head, "praxa": run}));
                parked + &notice.map(|notice| self.say(&notice)).unwrap_or_default()
            }
            Piece::End(Ok(answer)) => self.end(answer),
            Piece::End(Err(problem)) => self.fail(&problem),
        }
    }
}
