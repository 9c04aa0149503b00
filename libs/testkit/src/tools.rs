//! A stand-in MCP server over Streamable HTTP, which counts what it runs and misbehaves on request.
//!
//! `lookup` is read-only, `upsert` is idempotent and `refund` is neither. A call echoes its arguments, unless their
//! `then` says otherwise: `hold`, `slow`, `cut`, `cut-stream`, `error`, `crash`, `refuse`, `ask`,
//! `surrogate`, `structured`, `picture`, `huge` or `endless`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Default)]
pub struct State {
    pub tools: Vec<Value>,
    /// The `params` of every call that was run.
    pub calls: Vec<Value>,
    pub handshakes: usize,
    pub sessions: Vec<String>,
    /// Forgets each session before its first call.
    pub is_amnesiac: bool,
    /// The status and the JSON-RPC member, `result` or `error`, that answer `server/discover`.
    pub discovery: Option<(u16, Value)>,
    pub instructions: Option<String>,
    /// Lists its first tool on a page of its own, with an empty cursor. The next page may have one too.
    pub empty_cursors: usize,
    pub holds_listing: bool,
    pub listings: usize,
    pub last_headers: HeaderMap,
}

#[derive(Clone)]
pub struct Tools {
    pub url: String,
    state: Arc<Mutex<State>>,
    released: watch::Sender<bool>,
}

pub fn tool(name: &str, hint: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}}}, "annotations": {hint: true}})
}

impl Tools {
    pub async fn start() -> Self {
        let tools =
            vec![tool("lookup", "readOnlyHint"), tool("upsert", "idempotentHint"), tool("refund", "destructiveHint")];
        let mut server = Self {
            url: String::new(),
            state: Arc::new(State { tools, ..State::default() }.into()),
            released: watch::Sender::new(false),
        };
        let state = server.clone();
        let answer =
            move |headers: HeaderMap, Json(request): Json<Value>| async move { state.answer(headers, request).await };
        server.url = crate::serve(Router::new().route("/mcp", post(answer))).await + "/mcp";
        server
    }

    pub fn config(&self, name: &str, settings: &str) -> String {
        format!("[tools.{name}]\nurl = '{}'\ntrust_annotations = true\n{settings}\n", self.url)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The arguments of each run of a tool.
    pub fn runs_of(&self, name: &str) -> Vec<Value> {
        self.state().calls.iter().filter(|call| call["name"] == name).map(|call| call["arguments"].clone()).collect()
    }

    pub async fn until_runs(&self, name: &str, count: usize) {
        crate::eventually(name, async || (self.runs_of(name).len() >= count).then_some(())).await;
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    async fn hold(&self) {
        _ = self.released.subscribe().wait_for(|released| *released).await;
    }

    async fn answer(&self, headers: HeaderMap, request: Value) -> Response {
        let respond = |mut member: Value| {
            (member["jsonrpc"], member["id"]) = (json!("2.0"), request["id"].clone());
            Json(member)
        };
        let method = request["method"].as_str().unwrap_or_default();
        let holds_listing = {
            let mut state = self.state();
            let session = headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
            state.last_headers = headers;
            match method {
                "server/discover" => {
                    let (status, member) =
                        state.discovery.clone().unwrap_or((200, json!({"error": {"code": -32601, "message": "no"}})));
                    let status = StatusCode::from_u16(status).unwrap();
                    return if member.is_null() {
                        status.into_response()
                    } else {
                        (status, respond(member)).into_response()
                    };
                }
                "initialize" => {
                    assert_eq!(session, None);
                    state.handshakes += 1;
                    let session = format!("session-{}", state.handshakes);
                    state.sessions.push(session.clone());
                    let version = &request["params"]["protocolVersion"];
                    let result = json!({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}, "instructions": state.instructions});
                    return ([("mcp-session-id", session)], respond(json!({"result": result}))).into_response();
                }
                _ if session.map_or(!state.sessions.is_empty(), |id| !state.sessions.contains(&id))
                    || state.is_amnesiac && method == "tools/call" =>
                {
                    return StatusCode::NOT_FOUND.into_response();
                }
                "tools/call" => state.calls.push(request["params"].clone()),
                "tools/list" => state.listings += 1,
                _ => return StatusCode::ACCEPTED.into_response(),
            }
            state.holds_listing
        };
        if method == "tools/list" {
            if holds_listing {
                self.hold().await;
            }
            let state = self.state();
            let page = usize::from(request["params"]["cursor"] == "");
            let tools =
                if state.empty_cursors == 0 { &state.tools[..] } else { [&state.tools[..1], &state.tools[1..]][page] };
            let cursor = (page < state.empty_cursors).then_some("");
            return respond(json!({"result": {"tools": tools, "nextCursor": cursor}})).into_response();
        }

        let arguments = &request["params"]["arguments"];
        let text = |text: String| {
            respond(
                json!({"result": {"content": [{"type": "text", "text": text}], "isError": arguments["then"] == "error"}}),
            )
        };
        let raw = |kind: &'static str, body: Body| ([("content-type", kind)], body).into_response();
        let cut = |start: &'static str| {
            let failure = async {
                tokio::time::sleep(std::time::Duration::from_millis(30)).await;
                Err(std::io::Error::other("cut"))
            };
            Body::from_stream(stream::iter([Ok(start)]).chain(stream::once(failure)))
        };
        match arguments["then"].as_str().unwrap_or_default() {
            "hold" => self.hold().await,
            "slow" => tokio::time::sleep(std::time::Duration::from_millis(700)).await,
            "cut" => return raw("application/json", cut("{")),
            "cut-stream" => return raw("text/event-stream", cut(": working\n\n")),
            "crash" => return respond(json!({"error": {"code": -32603, "message": "it crashed"}})).into_response(),
            "refuse" => {
                return (StatusCode::BAD_REQUEST, respond(json!({"error": {"code": -32602, "message": "no"}})))
                    .into_response();
            }
            "ask" => {
                return respond(json!({"result": {"resultType": "input_required", "requestState": "s"}}))
                    .into_response();
            }
            "surrogate" => {
                return raw("application/json", text("a@b".to_owned()).to_string().replace('@', r"\ud800").into());
            }
            "structured" => {
                let content = json!([{"type": "text", "text": arguments["say"]}]);
                let answer = respond(
                    json!({"result": {"content": content, "structuredContent": {"item": "teapot", "id": "@"}}}),
                );
                return raw("application/json", answer.to_string().replace(r#""@""#, "89490200001234567891").into());
            }
            "picture" => {
                let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBO".repeat(100_000)});
                return respond(json!({"result": {"content": [{"type": "text", "text": "A chart."}, image]}}))
                    .into_response();
            }
            "huge" => return text("€".repeat(1_700_000)).into_response(),
            "endless" => {
                return raw(
                    "application/json",
                    Body::from_stream(stream::repeat(" ".repeat(65_536)).map(Ok::<_, std::io::Error>)),
                );
            }
            _ => {}
        }
        text(arguments.to_string()).into_response()
    }
}
