//! A stand-in for a model provider, which answers as the test says.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, body::Body, http::HeaderMap, response::Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone)]
pub enum Piece {
    /// A frame's data.
    Data(String),
    /// Waits until the test calls [`Model::release`].
    Hold,
    Pause,
    /// Drops the connection.
    Cut,
    /// Refuses the request with this status and `Retry-After`.
    Refuse(u16, &'static str),
    /// Refuses the request with this status and `error`.
    Error(u16, Value),
}

pub type Answer = Vec<Piece>;

#[derive(Clone)]
pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
    bodies: Arc<Mutex<Vec<String>>>,
    queued: Arc<Mutex<VecDeque<Answer>>>,
    released: watch::Sender<bool>,
    open: Arc<AtomicUsize>,
}

struct Open(Arc<AtomicUsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Model {
    /// Gives the [`queue`](Self::queue)d answers in order. With none left, it follows the [`script`] in the task.
    pub async fn start() -> Self {
        let mut model = Self {
            url: String::new(),
            requests: Arc::default(),
            bodies: Arc::default(),
            queued: Arc::default(),
            released: watch::Sender::new(false),
            open: Arc::default(),
        };
        let state = model.clone();
        let answer = move |headers: HeaderMap, body: String| async move {
            let request = serde_json::from_str(&body).unwrap();
            state.bodies.lock().push(body);
            state.answer(headers, request)
        };
        model.url = crate::serve(Router::new().fallback(answer)).await;
        model
    }

    /// A provider and a model, both with this name, at one micro a token.
    pub fn config(&self, name: &str, kind: &str, provider_settings: &str) -> String {
        format!(
            "[providers.{name}]\nkind = '{kind}'\nbase_url = '{}'\n{provider_settings}\n\
             [models.{name}]\nprovider = '{name}'\nname = '{name}'\ninput_usd_per_mtok = 1\noutput_usd_per_mtok = 1\n\
             cache_read_usd_per_mtok = 0.1\ncache_write_usd_per_mtok = 2\n",
            self.url
        )
    }

    pub fn queue(&self, answers: impl IntoIterator<Item = Answer>) {
        self.queued.lock().extend(answers);
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().iter().map(|(_, body)| body.clone()).collect()
    }

    /// Of the requests, byte for byte.
    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().clone()
    }

    pub fn last(&self) -> (HeaderMap, Value) {
        self.requests.lock().last().cloned().expect("a request")
    }

    /// Answers that are under way.
    pub fn open_streams(&self) -> usize {
        self.open.load(Ordering::SeqCst)
    }

    fn answer(&self, headers: HeaderMap, request: Value) -> Response {
        let pieces = self.queued.lock().pop_front().unwrap_or_else(|| script(&request));
        let echoed_key = headers.get("authorization").and_then(|key| key.to_str().ok()).unwrap_or_default().to_owned();
        self.requests.lock().push((headers, request));
        if let Some(Piece::Refuse(status, retry_after)) = pieces.first() {
            let body = json!({"error": {"message": format!("refused {echoed_key}")}}).to_string();
            return Response::builder().status(*status).header("retry-after", *retry_after).body(body.into()).unwrap();
        }
        if let Some(Piece::Error(status, error)) = pieces.first() {
            return Response::builder().status(*status).body(json!({"error": error}).to_string().into()).unwrap();
        }
        self.open.fetch_add(1, Ordering::SeqCst);
        let (open, mut released) = (Open(self.open.clone()), self.released.subscribe());
        let frames = async_stream::stream! {
            let _open = open;
            for piece in pieces {
                match piece {
                    Piece::Data(data) => yield Ok(format!("data: {data}\n\n")),
                    Piece::Hold => _ = released.wait_for(|released| *released).await.is_ok(),
                    Piece::Pause => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                    Piece::Cut | Piece::Refuse(..) | Piece::Error(..) => {
                        // Lets what came before be sent.
                        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                        yield Err(std::io::Error::other("cut"));
                    }
                }
            }
        };
        Response::builder().header("content-type", "text/event-stream").body(Body::from_stream(frames)).unwrap()
    }
}

pub fn frame(value: Value) -> Piece {
    Piece::Data(value.to_string())
}

pub fn delta(delta: Value) -> Piece {
    frame(json!({"choices": [{"index": 0, "delta": delta}]}))
}

pub fn call(index: usize, id: &str, name: &str, arguments: &str) -> Piece {
    delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
}

/// Ends an OpenAI-style answer, which used 10 input tokens.
pub fn ending(mut pieces: Answer, reason: &str, output_tokens: u64) -> Answer {
    pieces.push(frame(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})));
    pieces.push(frame(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": output_tokens}})));
    pieces.push(Piece::Data("[DONE]".to_owned()));
    pieces
}

/// An Anthropic-style answer of whole blocks, with the usage of its first and last frames.
pub fn anthropic(blocks: &[Value], usage: [Value; 2]) -> Answer {
    let mut pieces = vec![frame(json!({"type": "message_start", "message": {"usage": usage[0]}}))];
    for (index, block) in blocks.iter().enumerate() {
        let mut opening = block.clone();
        let mut deltas = Vec::new();
        for member in ["text", "thinking", "signature"].into_iter().filter(|member| block.get(member).is_some()) {
            deltas.push(
                json!({"type": format!("{member}_delta"), member: std::mem::replace(&mut opening[member], json!(""))}),
            );
        }
        if let Some(input) = opening.get_mut("input") {
            deltas.push(
                json!({"type": "input_json_delta", "partial_json": std::mem::replace(input, json!({})).to_string()}),
            );
        }
        pieces.push(frame(json!({"type": "content_block_start", "index": index, "content_block": opening})));
        pieces.extend(
            deltas
                .into_iter()
                .map(|delta| frame(json!({"type": "content_block_delta", "index": index, "delta": delta}))),
        );
        pieces.push(frame(json!({"type": "content_block_stop", "index": index})));
    }
    pieces.push(frame(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage[1]})));
    pieces.push(frame(json!({"type": "message_stop"})));
    pieces
}

/// The task is JSON. `steps` lists each reply's calls as `[name, arguments]`, and `forever` repeats the first. Then the
/// model says `say`, or "done", pausing after each word with `slow`, and with `hold` waits before it ends. Each reply
/// costs 15 micros. `if told` has other scripts, each for when its name is in the instructions.
pub fn script(request: &Value) -> Answer {
    let messages = request["messages"].as_array().unwrap();
    let task =
        messages.iter().find(|message| message["role"] == "user").and_then(|message| message["content"].as_str());
    let script: Value = serde_json::from_str(task.unwrap_or_default()).unwrap_or_default();
    let instructions = messages[0]["content"].as_str().filter(|_| messages[0]["role"] == "system").unwrap_or_default();
    let variant =
        script["if told"].as_object().and_then(|it| it.iter().find(|(words, _)| instructions.contains(*words)));
    let script = variant.map_or(&script, |(_, variant)| variant);
    let step = if script["forever"] == true {
        0
    } else {
        messages.iter().filter(|message| message["role"] == "assistant").count()
    };
    if let Some(calls) = script["steps"][step].as_array() {
        let calls = calls.iter().enumerate();
        let calls = calls.map(|(index, entry)| {
            call(index, &format!("c{step}-{index}"), entry[0].as_str().unwrap(), &entry[1].to_string())
        });
        return ending(calls.collect(), "tool_calls", 5);
    }
    let words =
        script["say"].as_str().unwrap_or("done").split_inclusive(' ').map(|word| delta(json!({"content": word})));
    let words = words.flat_map(|word| [word].into_iter().chain((script["slow"] == true).then_some(Piece::Pause)));
    ending(words.chain((script["hold"] == true).then_some(Piece::Hold)).collect(), "stop", 5)
}
