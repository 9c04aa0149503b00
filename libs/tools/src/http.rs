//! Streamable HTTP for rmcp, with errors that tell a request that was refused from one whose answer was lost.

use std::{collections::HashMap, io, sync::Arc, time::SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE},
};
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorCode, GetExtensions, GetMeta, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    },
};
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use crate::{MAX_MESSAGE_BYTES, input, oauth};

/// rmcp reports a lost stream as an internal error of the server's. This marks the ones that the server really sent.
pub(crate) const SENT_BY_SERVER: &str = "sent by the server";
const SESSION_HEADER: &str = "mcp-session-id";

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpFault {
    #[error("it cannot be reached ({0})")]
    Unreachable(String),
    #[error("authentication failed (HTTP {0})")]
    Unauthenticated(u16),
    #[error("{0}")]
    NoToken(String),
    #[error("it could not be sent in time")]
    TooLate,
    #[error("it no longer knows the session")]
    SessionGone,
    #[error("it refused the request (HTTP {0})")]
    Refused(u16),
    /// The only one after which the request may have been carried out.
    #[error("{0}")]
    Lost(String),
}

type Fault = StreamableHttpError<HttpFault>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// A write's request is not sent after this time. Renewing a token comes between the last look and the sending.
#[derive(Clone)]
pub(crate) struct SendBy(pub SystemTime);

/// Gives the OAuth access token of one connection.
pub trait Tokens: Send + Sync {
    /// The error says why there is none, to follow the server's name.
    fn token(&self, refusal: Option<Refusal>) -> BoxFuture<'_, Result<String, String>>;
}

/// What a server had against a token.
pub enum Refusal {
    Invalid { token: String },
    NeedsScope { scope: String },
}

#[derive(Clone)]
pub(crate) struct HttpClient {
    pub client: reqwest::Client,
    pub headers: HeaderMap,
    pub tokens: Option<Arc<dyn Tokens>>,
}

impl HttpClient {
    pub fn request(&self, method: Method, uri: &str, session: Option<&str>, headers: Headers) -> RequestBuilder {
        let request =
            self.client.request(method, uri).headers(self.headers.clone()).headers(HeaderMap::from_iter(headers));
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        match session {
            Some(session) => request.header(SESSION_HEADER, session),
            None => request,
        }
    }

    /// A server that refuses a token has done nothing, so the request goes once more with a new one.
    async fn send(&self, request: RequestBuilder, send_by: Option<&SendBy>) -> Result<Response, Fault> {
        let Some(tokens) = &self.tokens else { return send(request).await };
        let mut refusal = None;
        loop {
            let is_last_try = refusal.is_some();
            let token = tokens.token(refusal).await.map_err(|cause| Fault::Client(HttpFault::NoToken(cause)))?;
            if send_by.is_some_and(|SendBy(time)| SystemTime::now() > *time) {
                return Err(Fault::Client(HttpFault::TooLate));
            }
            let copy = request
                .try_clone()
                .ok_or(Fault::Client(HttpFault::Unreachable("its request is malformed".to_owned())))?;
            let response = send(copy.bearer_auth(&token)).await?;
            let said = |name| oauth::challenge_member(response.headers().get_all(WWW_AUTHENTICATE), name);
            refusal = Some(match (response.status().as_u16(), said("scope")) {
                _ if is_last_try => return Ok(response),
                (401, _) => Refusal::Invalid { token },
                (403, Some(scope)) if said("error").is_some_and(|error| error == "insufficient_scope") => {
                    Refusal::NeedsScope { scope }
                }
                _ => return Ok(response),
            });
        }
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = HttpFault;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _authorization: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Fault> {
        let asked = if let ClientJsonRpcMessage::Request(asked) = &message { Some(&asked.request) } else { None };
        let request = self.request(Method::POST, &uri, session.as_deref(), headers).json(&message);
        let response = self.send(request, asked.and_then(|asked| asked.extensions().get())).await?;
        let status = response.status();
        let fault = match status.as_u16() {
            200..300 => None,
            code @ (401 | 403) => Some(HttpFault::Unauthenticated(code)),
            404 if session.is_some() => Some(HttpFault::SessionGone),
            // A proxy answers 408 or 499 when it gives up waiting, by which time the server may have acted.
            code @ 300..499 if code != 408 => {
                return match read_message(response).await {
                    // The specification says 404 for this. Servers built on the reference example say 400.
                    Ok(ServerJsonRpcMessage::Error(refusal))
                        if session.is_some() && refusal.error.message.to_lowercase().contains("session id") =>
                    {
                        Err(Fault::Client(HttpFault::SessionGone))
                    }
                    Ok(ServerJsonRpcMessage::Error(refusal)) if refusal.id.is_some() => {
                        Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(refusal), None))
                    }
                    _ => Err(Fault::Client(HttpFault::Refused(code))),
                };
            }
            code => Some(HttpFault::Lost(format!("it answered HTTP {code}"))),
        };
        if let Some(fault) = fault {
            return Err(Fault::Client(fault));
        }
        if asked.is_none() || status == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let session = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok()).map(str::to_owned);
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            let call_key = asked.and_then(|asked| Some(asked.get_meta().get(input::CALL_KEY)?.as_str()?.to_owned()));
            Ok(StreamableHttpPostResponse::Sse(frames(response, call_key), session))
        } else {
            Ok(StreamableHttpPostResponse::Json(read_message(response).await?, session))
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Fault> {
        self.send(self.request(Method::DELETE, &uri, Some(&session), headers), None).await.map(drop)
    }

    /// Only resumes an answer. Nothing that a server sends unasked is of use to a run.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _authorization: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Fault> {
        let last_event_id = last_event_id.ok_or(Fault::ServerDoesNotSupportSse)?;
        let request =
            self.request(Method::GET, &uri, session.as_deref(), headers).header("last-event-id", last_event_id);
        match self.send(request, None).await? {
            response if response.status().is_success() => Ok(frames(response, None)),
            _ => Err(Fault::Client(HttpFault::Lost("its answer could not be resumed".to_owned()))),
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    request.send().await.map_err(|error| {
        let never_sent = error.is_connect() || error.is_builder();
        let cause = root_cause(error);
        Fault::Client(if never_sent { HttpFault::Unreachable(cause) } else { HttpFault::Lost(cause) })
    })
}

/// Without the URL, which may hold a key.
fn root_cause(error: reqwest::Error) -> String {
    praxa_json::text::root_cause(&error.without_url())
}

fn capped(response: Response) -> impl futures::Stream<Item = io::Result<Bytes>> {
    let mut received = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(root_cause(error)))?;
        received += chunk.len();
        if received > MAX_MESSAGE_BYTES { Err(io::Error::other("its answer is larger than 16 MiB")) } else { Ok(chunk) }
    })
}

async fn read_message(response: Response) -> Result<ServerJsonRpcMessage, Fault> {
    let lost = |cause: String| Fault::Client(HttpFault::Lost(cause));
    let gather = |mut body: Vec<u8>, chunk: Bytes| async move {
        body.extend_from_slice(&chunk);
        Ok(body)
    };
    let body = capped(response).try_fold(Vec::new(), gather).await.map_err(|error| lost(error.to_string()))?;
    serde_json::from_str(&prepared(&String::from_utf8_lossy(&body)))
        .map_err(|_| lost("its answer is not MCP".to_owned()))
}

fn frames(response: Response, call_key: Option<String>) -> BoxStream<'static, Result<Sse, SseError>> {
    let frames = SseStream::from_bytes_stream(capped(response));
    let read = move |data: &str| input::attributed(prepared(data), call_key.as_deref());
    frames.map_ok(move |frame| Sse { data: frame.data.as_deref().map(&read), ..frame }).boxed()
}

fn prepared(message: &str) -> String {
    let message = crate::result::parseable(message);
    let code = ErrorCode::INTERNAL_ERROR.0;
    if message.contains(&code.to_string())
        && let Ok(mut parsed) = serde_json::from_str::<Value>(&message)
        && parsed["error"]["code"] == code
    {
        parsed["error"]["data"] = SENT_BY_SERVER.into();
        return parsed.to_string();
    }
    message
}
