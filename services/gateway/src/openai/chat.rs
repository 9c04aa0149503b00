//! The shapes of Chat Completions.

use praxa_contract::{
    event::FinishReason,
    openai::{ChatCompletion, ChatFailure, ChatMessage, ChatRequest},
};
use praxa_proto::api::Caller;
use praxa_run::events::PromptCall;
use praxa_service::Result;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Answer, Piece, Wire,
    chain::run_named_by,
    messages::{Said, past_call},
    request::Asked,
};
use crate::{Gateway, sse::data_line};

pub async fn read(gateway: &Gateway, caller: &Caller, request: ChatRequest) -> Result<Asked> {
    let mut said = Vec::new();
    for (position, ChatMessage { role, content, tool_calls, tool_call_id }) in request.messages.into_iter().enumerate()
    {
        let path = format!("messages.{position}");
        let calls = tool_calls.iter().flatten().map(|call| past_call(&path, &call["id"], &call["function"]));
        let (calls, call_id) = (calls.collect::<Result<_, _>>()?, tool_call_id.as_ref().and_then(Value::as_str));
        let (content, call_id) = (content.unwrap_or_default(), call_id.unwrap_or_default().to_owned());
        said.push(Said { path, role, content, calls, call_id, ..Said::default() });
    }
    let named = said.iter().flat_map(|said| &said.calls).rev().find_map(|call| run_named_by(&call.id));
    Ok(Asked {
        model: request.model,
        messages_path: "messages",
        said,
        instructions: String::new(),
        link: gateway.link(caller, named).await?,
        begins_chain: false,
        tools: request.tools,
        tool_choice: request.tool_choice,
        max_output_tokens: request.max_completion_tokens.or(request.max_tokens),
        format: request.response_format,
        user: request.user,
        rest: request.rest,
    })
}

pub struct Chat {
    head: ChatCompletion,
    includes_usage: bool,
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.finish_reason {
        _ if !answer.calls.is_empty() => "tool_calls",
        FinishReason::Length => "length",
        FinishReason::ContentFilter => "content_filter",
        FinishReason::Stop | FinishReason::Other => "stop",
    }
}

fn tool_call(call: &PromptCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}})
}

impl Chat {
    pub fn new(request: &ChatRequest) -> Self {
        let (model, object) = (request.model.clone(), "chat.completion.chunk".to_owned());
        Self {
            head: ChatCompletion {
                id: String::new(),
                object,
                created: 0,
                model,
                choices: Vec::new(),
                usage: None,
                praxa: None,
            },
            includes_usage: request.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true)),
        }
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> ChatCompletion {
        ChatCompletion {
            choices: vec![json!({"index": 0, "delta": delta, "finish_reason": finish_reason})],
            ..self.head.clone()
        }
    }
}

impl Wire for Chat {
    fn begin(&mut self, run: Uuid, created_at_ms: i64) {
        (self.head.id, self.head.created) = (format!("chatcmpl-{run}"), created_at_ms / 1000);
    }

    fn whole(&self, answer: Answer) -> Value {
        let mut message = json!({"role": "assistant", "content": answer.text, "refusal": null});
        if !answer.calls.is_empty() {
            message["content"] = json!(Some(&answer.text).filter(|text| !text.is_empty()));
            message["tool_calls"] = answer.calls.iter().map(tool_call).collect();
        }
        json!(ChatCompletion {
            object: "chat.completion".to_owned(),
            choices: vec![
                json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(&answer)})
            ],
            usage: Some(answer.usage),
            praxa: Some(answer.run),
            ..self.head.clone()
        })
    }

    fn opening(&mut self) -> String {
        data_line(&self.chunk(json!({"role": "assistant", "content": ""}), None))
    }

    fn frames(&mut self, piece: Piece) -> String {
        match piece {
            Piece::Text(text) => data_line(&self.chunk(json!({"content": text}), None)),
            Piece::Idle => data_line(&self.chunk(json!({}), None)),
            Piece::Parked(run, notice) => {
                let delta = notice.map_or(json!({}), |notice| json!({"content": notice}));
                data_line(&ChatCompletion { praxa: Some(run), ..self.chunk(delta, None) })
            }
            Piece::End(Err(problem)) => data_line(&ChatFailure::from(&problem)),
            Piece::End(Ok(answer)) => {
                let calls = answer.calls.iter().enumerate().map(|(index, call)| {
                    let mut call = tool_call(call);
                    call["index"] = index.into();
                    self.chunk(json!({"tool_calls": [call]}), None)
                });
                let last = self.chunk(json!({}), Some(finish_reason(&answer)));
                let usage =
                    self.includes_usage.then(|| ChatCompletion { usage: Some(answer.usage), ..self.head.clone() });
                calls.chain([last]).chain(usage).map(|chunk| data_line(&chunk)).collect::<String>() + "data: [DONE]\n\n"
            }
        }
    }
}
