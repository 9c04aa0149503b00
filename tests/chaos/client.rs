//! A client that behaves as the docs advise: it repeats a request until the answer is definite, and resumes a stream.

use std::time::Duration;

use futures::StreamExt;
use praxa_testkit::Api;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

/// Longer than any outage, and than the gap between a stream's heartbeats.
const SILENCE: Duration = Duration::from_secs(8);
pub const GIVE_UP: Duration = Duration::from_secs(180);

pub struct Client(pub Api);

pub struct Answer {
    pub status: u16,
    pub location: Option<String>,
    pub text: String,
    pub body: Value,
    /// An earlier try may have taken effect.
    pub was_retried: bool,
}

impl Client {
    /// Of an event stream, only the head is read.
    pub async fn ask(&self, method: &str, path: &str, body: Option<&Value>) -> Answer {
        let (deadline, mut was_retried) = (Instant::now() + GIVE_UP, false);
        let key = praxa_service::random_id::<16>("");
        loop {
            let attempt = async {
                let mut request = self.0.request(method, path).header("connection", "close");
                if ["/claim", "/messages", "/fork"].iter().any(|route| path.ends_with(route)) {
                    request = request.header("idempotency-key", &key);
                }
                let response = if let Some(body) = body { request.json(body) } else { request }.send().await.ok()?;
                let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
                let (status, location) = (response.status().as_u16(), header("location"));
                let is_stream = header("content-type").is_some_and(|kind| kind == "text/event-stream");
                let text = if is_stream { String::new() } else { response.text().await.ok()? };
                Some(Answer {
                    status,
                    location,
                    body: serde_json::from_str(&text).unwrap_or_default(),
                    text,
                    was_retried,
                })
            };
            match timeout(SILENCE, attempt).await.ok().flatten() {
                Some(answer) if ![429, 503].contains(&answer.status) => return answer,
                last => assert!(Instant::now() < deadline, "{method} {path}: {:?}", last.map(|answer| answer.text)),
            }
            was_retried = true;
            sleep(Duration::from_millis(300)).await;
        }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.ask("GET", path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.ask("POST", path, Some(&body)).await
    }

    /// Calls a tool through `/mcp`, again and again as such clients do, until a result names the run. Like them it
    /// cancels a request that it gives up on, since the answer may have been on its way.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> String {
        let (deadline, session) = (Instant::now() + GIVE_UP, praxa_service::random_id::<16>(""));
        let send = async |message: &Value| {
            let request = self.0.request("POST", "/mcp?wait=1").header("accept", "application/json, text/event-stream");
            let request = request.header("mcp-session-id", &session).header("connection", "close").json(message);
            let answer = async { request.send().await?.error_for_status()?.text().await };
            timeout(SILENCE, answer).await.ok()?.ok()
        };
        for id in 0.. {
            let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
            let text = send(&call).await.unwrap_or_default();
            let answer: Value = serde_json::from_str(text.rsplit("data: ").next().unwrap()).unwrap_or_default();
            if let Some(run) = answer["result"]["_meta"]["praxa/runId"].as_str() {
                return format!("/v1/runs/{run}");
            }
            let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
            loop {
                assert!(Instant::now() < deadline, "{name}: {text}");
                sleep(Duration::from_millis(300)).await;
                if send(&cancel).await.is_some_and(|refusal| refusal.is_empty()) {
                    break;
                }
            }
        }
        unreachable!()
    }

    /// Asks until the answer has what is wanted.
    pub async fn poll<T>(&self, path: &str, find: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + GIVE_UP;
        while Instant::now() < deadline {
            if let Some(found) = find(&self.get(path).await.body) {
                return Some(found);
            }
            sleep(Duration::from_millis(500)).await;
        }
        None
    }

    /// The run's events, up to the terminal one or a 404.
    pub async fn watch(&self, run: &str, mut on_event: impl AsyncFnMut(&Value)) -> Vec<Value> {
        let (deadline, mut events) = (Instant::now() + GIVE_UP, Vec::<Value>::new());
        while Instant::now() < deadline {
            let after = events.last().map_or(0, |event| event["sequence"].as_u64().unwrap());
            let request = self.0.request("GET", &format!("{run}/events")).header("last-event-id", after);
            match timeout(SILENCE, request.header("connection", "close").send()).await {
                Ok(Ok(response)) if response.status() == 404 => break,
                Ok(Ok(response)) if response.status() == 200 => {
                    let mut frames = sse_stream::SseStream::from_bytes_stream(response.bytes_stream());
                    while Instant::now() < deadline
                        && let Ok(Some(Ok(frame))) = timeout(SILENCE, frames.next()).await
                    {
                        let Some(data) = frame.data else { continue };
                        events.push(serde_json::from_str(&data).unwrap());
                        on_event(&events[events.len() - 1]).await;
                        if events.last().is_some_and(is_terminal) {
                            return events;
                        }
                    }
                }
                _ => {}
            }
            sleep(Duration::from_millis(200)).await;
        }
        events
    }
}

pub fn is_terminal(event: &Value) -> bool {
    ["response.final", "request.failed", "request.cancelled"].iter().any(|kind| event["type"] == *kind)
}
