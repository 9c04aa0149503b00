//! One reply, in each wire format.

use serde_json::{Value, json};

use crate::model::{Answer, Piece, anthropic, call, delta, frame};

#[derive(Clone, Copy)]
pub enum Said<'a> {
    /// Reasoning, of which this is the part that the provider wants back.
    Signed(&'a str),
    Text(&'a str),
    /// Its id, name and arguments.
    Call(&'a str, &'a str, &'a str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Stop,
    Length,
    Refusal,
}

/// It used 100 input tokens, 60 of them from the cache, and 5 of output.
pub fn reply(kind: &str, said: &[Said<'_>], end: End) -> Answer {
    match kind {
        "openai" => chat(said, end),
        "openai-responses" => responses(said, end),
        _ => messages(said, end),
    }
}

/// A failure in the middle of a stream, which may pass.
pub fn server_error(kind: &str) -> Piece {
    let error = json!({"type": "api_error", "code": "server_error", "message": "It broke."});
    frame(match kind {
        "openai-responses" => json!({"type": "response.failed", "response": {"status": "failed", "error": error}}),
        _ => json!({"type": "error", "error": error}),
    })
}

fn chat(said: &[Said<'_>], end: End) -> Answer {
    let pieces = said.iter().enumerate().map(|(index, said)| match *said {
        Said::Signed(signature) => delta(json!({"reasoning_content": signature})),
        Said::Text(text) => delta(json!({"content": text})),
        Said::Call(id, name, arguments) => call(index, id, name, arguments),
    });
    let reason = ["stop", "length", "content_filter"][end as usize];
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}});
    let last = frame(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}));
    pieces.chain([last]).collect()
}

fn messages(said: &[Said<'_>], end: End) -> Answer {
    let blocks = Vec::from_iter(said.iter().map(|said| match *said {
        Said::Signed(signature) => json!({"type": "thinking", "thinking": "Hm.", "signature": signature}),
        Said::Text(text) => json!({"type": "text", "text": text}),
        Said::Call(id, name, arguments) => {
            json!({"type": "tool_use", "id": id, "name": name, "input": serde_json::from_str::<Value>(arguments).unwrap()})
        }
    }));
    let mut pieces = anthropic(&blocks, [json!({"input_tokens": 40, "cache_read_input_tokens": 60}), Value::Null]);
    let reason = ["end_turn", "max_tokens", "refusal"][end as usize];
    pieces.truncate(pieces.len() - 2);
    pieces
        .push(frame(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}})));
    pieces
}

fn responses(said: &[Said<'_>], end: End) -> Answer {
    let (mut pieces, mut output) = (Vec::new(), Vec::new());
    for (index, said) in said.iter().enumerate() {
        let (item, streamed) = match *said {
            Said::Signed(signature) => (
                json!({"type": "reasoning", "id": format!("rs_{index}"), "summary": [], "encrypted_content": signature}),
                None,
            ),
            Said::Text(text) => {
                let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                let item =
                    json!({"type": "message", "id": format!("msg_{index}"), "phase": "commentary", "content": content});
                (item, Some(("response.output_text.delta", text)))
            }
            Said::Call(id, name, arguments) => (
                json!({"type": "function_call", "id": format!("fc_{index}"), "call_id": id, "name": name, "arguments": arguments}),
                Some(("response.function_call_arguments.delta", arguments)),
            ),
        };
        let opening = json!({"type": item["type"], "id": item["id"]});
        pieces.push(frame(json!({"type": "response.output_item.added", "output_index": index, "item": opening})));
        pieces.extend(streamed.map(|(kind, text)| frame(json!({"type": kind, "output_index": index, "delta": text}))));
        pieces.push(frame(json!({"type": "response.output_item.done", "output_index": index, "item": item})));
        output.push(item);
    }
    let (status, reason) = (
        if end == End::Stop { "completed" } else { "incomplete" },
        [None, Some("max_output_tokens"), Some("content_filter")],
    );
    let response = json!({
        "status": status,
        "error": null,
        "incomplete_details": reason[end as usize].map(|reason| json!({"reason": reason})),
        "output": output,
        "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 5},
    });
    pieces.push(frame(json!({"type": format!("response.{status}"), "response": response})));
    pieces
}
