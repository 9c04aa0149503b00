//! The fabric as an MCP server, over Streamable HTTP. It keeps no session, so any replica can take any request.

mod outcome;
mod rpc;
pub mod sign_in;
mod tasks;
mod tools;
mod waiting;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream, stream::BoxStream};
use praxa_contract::{ErrorCode, Problem, parse_exact_body};
use praxa_json::canonical_hash;
use praxa_service::{Result, random_id};
use rpc::{Fault, Message, REVISIONS, TASKS_EXTENSION, server_info};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use crate::{
    Gateway,
    extract::{MAX_WAIT, header_context},
    principal::Principal,
    sse,
};

/// Below the five seconds that the least patient clients wait.
const DEFAULT_HOLD: Duration = Duration::from_secs(4);
const MAX_BATCH: usize = 64;
const SESSION_HEADER: &str = "mcp-session-id";
const INSTRUCTIONS: &str = "Calls here follow a policy. One may be denied, or wait for a person. \
    If a call's result says that it waits, do not send it again: collect its outcome with praxa_wait.";

/// An unknown one is refused, since a misspelt `agent` would offer every tool.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// Only this agent's tools, and one that hands it a task.
    agent: Option<String>,
    /// How many seconds a call that waits for a person is held. The default is 4.
    #[param(maximum = 300)]
    wait: Option<u64>,
}

/// One HTTP request.
pub struct Connection {
    gateway: Arc<Gateway>,
    principal: Arc<Principal>,
    headers: HeaderMap,
    agent: Option<String>,
    context: Option<Value>,
    hold: Duration,
}

enum Reply {
    /// To a notification.
    Nothing,
    Result(Value),
    /// Whole messages, the answer last. `None` only shows that the connection is alive.
    Stream(BoxStream<'static, Option<Value>>),
}

impl Connection {
    pub fn new(
        gateway: Arc<Gateway>,
        principal: Arc<Principal>,
        options: Options,
        headers: HeaderMap,
    ) -> Result<Arc<Self>> {
        if let Some((origin, allowed)) = headers.get(header::ORIGIN).zip(gateway.context.config.cors.allowed())
            && !allowed.iter().any(|allowed| origin == allowed)
        {
            return Err(Problem::new(ErrorCode::AuthorizationFailed, "The Origin is not among cors.origins.").into());
        }
        let hold = options.wait.map_or(DEFAULT_HOLD, Duration::from_secs);
        if hold > MAX_WAIT {
            return Err(Problem::invalid_field("wait", format!("may be {} at most", MAX_WAIT.as_secs())).into());
        }
        let context = header_context(&headers)?;
        Ok(Arc::new(Self { gateway, principal, headers, agent: options.agent, context, hold }))
    }

    pub async fn respond(self: Arc<Self>, body: &[u8]) -> Response {
        let refuse = |fault: Fault, id: &Value| (fault.status, Json(fault.answer(id))).into_response();
        let body = match parse_exact_body(body) {
            Ok(Value::Array(batch)) if (1..=MAX_BATCH).contains(&batch.len()) => {
                return self.respond_to_batch(batch).await;
            }
            Ok(Value::Array(_)) => {
                return refuse(Fault::invalid_request(format!("A batch has 1 to {MAX_BATCH} messages.")), &Value::Null);
            }
            Ok(body) => body,
            Err(problem) => return refuse(Fault::unreadable(problem.detail), &Value::Null),
        };
        let (id, begins_session) = (body["id"].clone(), body["method"] == "initialize");
        match self.take(body).await {
            Err(fault) => refuse(fault, &id),
            Ok(Reply::Nothing) => StatusCode::ACCEPTED.into_response(),
            // The id only tells one client's request ids from another's.
            Ok(Reply::Result(answer)) if begins_session => {
                ([(SESSION_HEADER, random_id::<16>(""))], Json(answer)).into_response()
            }
            Ok(Reply::Result(answer)) => Json(answer).into_response(),
            Ok(Reply::Stream(messages)) if self.accepts_events() => as_events(messages),
            Ok(Reply::Stream(messages)) => {
                let answers =
                    messages.filter_map(async |message| message.filter(|message| message.get("id").is_some()));
                let body = Body::from_stream(answers.map(|answer| Ok::<_, Infallible>(answer.to_string())));
                ([(header::CONTENT_TYPE, "application/json")], body).into_response()
            }
        }
    }

    /// Revision 2025-03-26 has them.
    async fn respond_to_batch(self: Arc<Self>, batch: Vec<Value>) -> Response {
        let mut streams = Vec::new();
        for body in batch {
            let id = body["id"].clone();
            match self.take(body).await.unwrap_or_else(|fault| Reply::Result(fault.answer(&id))) {
                Reply::Nothing => {}
                Reply::Result(answer) => streams.push(stream::iter([Some(answer)]).boxed()),
                Reply::Stream(messages) => streams.push(messages),
            }
        }
        if streams.is_empty() {
            StatusCode::ACCEPTED.into_response()
        } else {
            as_events(stream::select_all(streams).boxed())
        }
    }

    async fn take(self: &Arc<Self>, body: Value) -> Result<Reply, Fault> {
        let message = Message::read(body, &self.headers)?;
        if message.id.is_null() {
            if let Some(tag) =
                self.tag(&message.params["requestId"]).filter(|_| message.method == "notifications/cancelled")
            {
                self.gateway.waiters.cancel(&self.principal.caller, &tag).await?;
            }
            return Ok(Reply::Nothing);
        }
        let result = match (message.method.as_str(), message.is_stateless) {
            ("initialize", _) => handshake(&message.params["protocolVersion"]),
            ("server/discover", true) => json!({
                "supportedVersions": REVISIONS,
                "capabilities": {"tools": {}, "extensions": {TASKS_EXTENSION: {}}},
                "instructions": INSTRUCTIONS,
                "ttlMs": 0,
                "cacheScope": "private",
            }),
            ("ping", false) => json!({}),
            ("tools/list", _) => self.list_tools(&message).await?,
            ("tools/call", _) => return self.call_tool(message).await,
            ("tasks/get", _) => return self.get_task(message).await,
            ("tasks/result", false) => return self.await_task(message).await,
            ("tasks/cancel", _) => self.cancel_task(&message).await?,
            // No task ever asks its client for input.
            ("tasks/update", true) => self.task_run(&message).await.map(|_| json!({}))?,
            _ => return Err(Fault::no_such_method(&message)),
        };
        Ok(Reply::Result(message.answer(result)))
    }

    /// Names a request for as long as its client may cancel it.
    fn tag(&self, request_id: &Value) -> Option<String> {
        Some(canonical_hash(&json!([self.headers.get(SESSION_HEADER)?.as_bytes(), request_id])))
    }

    fn accepts_events(&self) -> bool {
        self.headers
            .get_all(header::ACCEPT)
            .iter()
            .any(|kinds| kinds.to_str().is_ok_and(|kinds| kinds.contains("text/event-stream")))
    }
}

fn handshake(wanted: &Value) -> Value {
    let revision = REVISIONS[1..].iter().find(|revision| wanted == *revision).unwrap_or(&REVISIONS[1]);
    let mut capabilities = json!({"tools": {}});
    if *revision == REVISIONS[1] {
        capabilities["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
    }
    json!({"protocolVersion": revision, "capabilities": capabilities, "serverInfo": server_info(), "instructions": INSTRUCTIONS})
}

fn as_events(messages: BoxStream<'static, Option<Value>>) -> Response {
    let frames = messages.map(|message| message.map_or(sse::HEARTBEAT.to_owned(), |message| sse::data_line(&message)));
    sse::event_stream(Body::from_stream(frames.map(Ok::<_, Infallible>)))
}
