//! A raw client of the public API.
//!
//! When `PRAXA_TEST_CAPTURE` names a folder, every error, run and event seen is kept there, to be validated against the
//! published contract.

use std::{fs, io::Write, path::Path};

use reqwest::{Method, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

pub struct EventStream {
    pub headers: HeaderMap,
    pub heartbeats: usize,
    response: Response,
    buffer: Vec<u8>,
    seen: Vec<Value>,
}

pub fn capture(kind: &str, value: &Value) {
    if let Some(folder) = std::env::var_os("PRAXA_TEST_CAPTURE") {
        let path = Path::new(&folder).join(format!("{kind}.jsonl"));
        let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{value}\n").as_bytes()).unwrap();
    }
}

pub(crate) fn check_stream(events: &[Value]) {
    let terminal = |kind: &&str| ["response.final", "request.failed", "request.cancelled"].contains(kind);
    let types = types_of(events);
    assert_eq!((types[0], types.iter().position(terminal)), ("request.accepted", Some(types.len() - 1)), "{types:?}");
    assert!(events.is_sorted_by(|a, b| a["sequence"].as_u64() < b["sequence"].as_u64()));
    capture("stream", &json!(events));
}

pub fn types_of(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["type"].as_str().unwrap()).collect()
}

pub fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

pub fn text_of(events: &[Value]) -> String {
    events.iter().filter_map(|event| event["delta"].as_str()).collect()
}

impl Reply {
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.text);
        self.body
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.body.get("error").unwrap_or(&self.body)["code"].as_str().unwrap_or_default())
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        Self {
            url: url.to_owned(),
            token: token.to_owned(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn at(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub async fn send(&self, request: RequestBuilder) -> Reply {
        let response = request.timeout(PATIENCE).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        if status >= 400 && body["error"].is_null() {
            assert_eq!(headers["content-type"], "application/problem+json", "{status} {text}");
            assert_eq!(body["status"], status);
            capture("Problem", &body);
        } else if body.get("links").is_some() {
            capture("RunResource", &body);
        }
        Reply { status, headers, text, body }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.request("GET", path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body).await
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        self.send(self.request(method, path).json(&body)).await
    }

    /// As the operator. Returns a client with the new tenant's key, and the tenant's id.
    pub async fn new_tenant(&self, credit_micros: u64) -> (Self, String) {
        let tenant = self.post("/v1/admin/tenants", json!({"name": "test", "creditMicros": credit_micros})).await.ok();
        (self.with_token(tenant["key"].as_str().unwrap()), tenant["id"].as_str().unwrap().to_owned())
    }

    pub async fn new_key(&self, subject: &str, scopes: &[&str]) -> Self {
        let key = self.post("/v1/keys", json!({"name": subject, "subject": subject, "scopes": scopes})).await.ok();
        self.with_token(key["key"].as_str().unwrap())
    }

    /// Returns the run's path.
    pub async fn submit(&self, input: Value, policy: Value) -> String {
        let run =
            self.post("/v1/execute", json!({"mode": "task", "task": {"input": input}, "policy": policy})).await.ok();
        run["links"]["self"].as_str().unwrap().to_owned()
    }

    pub async fn until(&self, run: &str, status: &str) -> Value {
        eventually(status, async || {
            let resource = self.get(run).await.body;
            assert!(
                resource["status"] == status || resource.get("completedAt").is_none(),
                "expected {status}: {resource}"
            );
            Some(resource).filter(|resource| resource["status"] == status)
        })
        .await
    }

    pub async fn decide(&self, run: &str, approval: &Value, decision: &str) -> Reply {
        self.post(&format!("{run}/approve"), json!({"action_digest": approval["approvalId"], "decision": decision}))
            .await
    }

    pub async fn stream(&self, request: RequestBuilder) -> EventStream {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        EventStream {
            headers: response.headers().clone(),
            heartbeats: 0,
            response,
            buffer: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub async fn follow(&self, run: &str, after: u64) -> EventStream {
        self.stream(self.request("GET", &format!("{run}/events")).header("last-event-id", after)).await
    }

    /// All of a run's events, once it has ended.
    pub async fn events(&self, run: &str) -> Vec<Value> {
        self.follow(run, 0).await.finish().await
    }
}

impl EventStream {
    /// The next frame: an event, or null for a heartbeat.
    pub async fn frame(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                let frame = String::from_utf8(self.buffer.drain(..end + 2).collect()).unwrap();
                if frame.starts_with(':') {
                    self.heartbeats += 1;
                    return Some(Value::Null);
                }
                let (id, data) = frame.trim_end().split_once("\ndata: ").expect("an id and data, and nothing else");
                let event: Value = serde_json::from_str(data).unwrap();
                assert_eq!(id, format!("id: {}", event["sequence"]));
                self.seen.push(event.clone());
                return Some(event);
            }
            self.buffer.extend(timeout(PATIENCE, self.response.chunk()).await.unwrap().unwrap()?);
        }
    }

    pub async fn until(&mut self, kind: &str) -> Value {
        let finding = async {
            loop {
                match self.frame().await {
                    Some(event) if event["type"] == kind => return event,
                    Some(_) => {}
                    None => panic!("no {kind} in {:?}", self.seen),
                }
            }
        };
        timeout(PATIENCE, finding).await.expect(kind)
    }

    /// Every event of the stream, those already taken too.
    pub async fn finish(mut self) -> Vec<Value> {
        let ended = timeout(PATIENCE, async { while self.frame().await.is_some() {} }).await;
        assert!(ended.is_ok(), "the stream did not end: {:?}", self.seen);
        if self.seen.first().is_some_and(|event| event["type"] == "request.accepted") {
            check_stream(&self.seen);
        }
        self.seen
    }
}
