//! Reading request bodies, within limits.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderMap, HeaderValue, Version, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use praxa_contract::{Identifier, Problem, parse_body};
use praxa_service::{Allotment, ByteBudget, Failure, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::Gateway;

const MAX_BODY_BYTES: usize = 16 << 20;
/// A body up to this size needs no room. It is also the limit on routes that take no tenant's credential.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// For room, and then again for the body.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_WAIT: Duration = Duration::from_secs(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A request's part of `limits.mebibytes_in_flight`, which is taken if its body turns out to be large.
#[derive(Clone)]
pub struct BodyRoom {
    budget: Arc<ByteBudget>,
    tenant: String,
    allotment: Arc<Mutex<Option<Allotment>>>,
}

impl BodyRoom {
    pub fn new(budget: &Arc<ByteBudget>, tenant: &str) -> Self {
        Self { budget: budget.clone(), tenant: tenant.to_owned(), allotment: Arc::default() }
    }

    pub fn release(&self) {
        self.allotment.lock().take();
    }

    async fn take(&self, bytes: usize) -> Result<(), Problem> {
        let taken = timeout(BODY_TIMEOUT, self.budget.take(&self.tenant, bytes)).await;
        *self.allotment.lock() = Some(taken.map_err(|_| Problem::unavailable("Room for another large body"))?);
        Ok(())
    }
}

/// A JSON body that fits its type's published schema.
pub struct Body<T>(pub T);

impl<T: ToSchema + DeserializeOwned> FromRequest<Arc<Gateway>> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self> {
        Ok(Self(gateway.bodies.read(&read_json(request).await?)?))
    }
}

/// Like [`Body`], for a guard, in which a member that is given twice must not quietly replace the first.
pub struct GuardBody<T>(pub T);

impl<T: ToSchema + DeserializeOwned> FromRequest<Arc<Gateway>> for GuardBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self> {
        let bytes = read_bytes(request).await?;
        let body = praxa_contract::parse_exact_body(&bytes)?;
        praxa_json::refuse_repeats(&bytes)
            .map_err(|repeat| Problem::invalid_field(&repeat.path, repeat.to_string()))?;
        Ok(Self(gateway.bodies.read(&body)?))
    }
}

/// Like [`Body`], where no body at all means the defaults.
pub struct OptionalBody<T>(pub T);

impl<T: ToSchema + DeserializeOwned + Default> FromRequest<Arc<Gateway>> for OptionalBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self> {
        let bytes = read_bytes(request).await?;
        let body = if bytes.is_empty() { Value::Null } else { parse_body(&bytes)? };
        Ok(Self(if body.is_null() { T::default() } else { gateway.bodies.read(&body)? }))
    }
}

pub async fn read_json(request: Request) -> Result<Value> {
    Ok(parse_body(&read_bytes(request).await?)?)
}

pub async fn read_bytes(request: Request) -> Result<Vec<u8>> {
    let (head, body) = request.into_parts();
    let declared =
        head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let mut read_within = async |limit: usize, bytes: &mut Vec<u8>| {
        let reading = async {
            while declared.unwrap_or(0).max(bytes.len()) <= limit {
                let Some(chunk) = chunks.next().await else { return Ok(true) };
                bytes.extend_from_slice(&chunk.map_err(|_| Problem::invalid("The body broke off."))?);
            }
            Ok::<_, Problem>(false)
        };
        let late = |_| Problem::invalid("The body did not arrive within 60 seconds.").with_status(408);
        timeout(BODY_TIMEOUT, reading).await.map_err(late)?
    };
    if read_within(SMALL_BODY_BYTES, &mut bytes).await? {
        return Ok(bytes);
    }
    let too_large =
        |limit| Problem::invalid_field("$", format!("the body is larger than the limit of {limit}")).with_status(413);
    let room = head.extensions.get::<BodyRoom>().ok_or_else(|| too_large("64 KiB"))?;
    if declared.is_none_or(|declared| declared <= MAX_BODY_BYTES) {
        room.take(declared.unwrap_or(MAX_BODY_BYTES)).await?;
        bytes.reserve_exact(declared.unwrap_or(0));
    }
    if read_within(MAX_BODY_BYTES, &mut bytes).await? { Ok(bytes) } else { Err(too_large("16 MiB").into()) }
}

/// Reads what a route has left of a body, so that the connection can be used again. Failing that, says that it closes.
pub async fn finish_body(request: Request, next: Next) -> Response {
    if axum::body::HttpBody::is_end_stream(request.body()) {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    // Reading would ask such a client for a body that it has not sent.
    let patience = if head.headers.contains_key(header::EXPECT) { Duration::ZERO } else { DRAIN_TIMEOUT };
    let (can_close, chunks) = (head.version < Version::HTTP_2, Arc::new(Mutex::new(body.into_data_stream().fuse())));
    let share = || {
        let chunks = chunks.clone();
        stream::poll_fn(move |task| chunks.lock().poll_next_unpin(task))
    };
    let mut response = next.run(Request::from_parts(head, axum::body::Body::from_stream(share()))).await;
    if !patience.is_zero() {
        _ = timeout(patience, share().all(async |chunk| chunk.is_ok())).await;
    }
    if can_close && !chunks.lock().is_done() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The header's, which comes before one in the body.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get("idempotency-key").map(|key| key.to_str().unwrap_or_default()) else { return Ok(None) };
    Identifier::check("Idempotency-Key", key)?;
    Ok(Some(key.to_owned()))
}

/// With an idempotency key, the same caller's same content gets the same id again.
pub fn id_for_key(
    prefix: &str,
    caller: &praxa_proto::api::Caller,
    headers: &HeaderMap,
    content: serde_json::Value,
) -> Option<String> {
    let key = headers.get("idempotency-key")?.as_bytes();
    let identity = serde_json::json!([caller.tenant_id, caller.subject, caller.sees_whole_tenant, key, content]);
    Some(format!("{prefix}{}", &praxa_json::canonical_hash(&identity)[..24]))
}

/// RFC 7240's `wait`. Like any preference, one that cannot be read is passed over.
pub fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let mut preferences =
        headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
    preferences.find_map(|preference| {
        let (name, seconds) = preference.split(';').next()?.split_once('=')?;
        let seconds =
            seconds.trim().trim_matches('"').parse().ok().filter(|_| name.trim().eq_ignore_ascii_case("wait"))?;
        Some(Duration::from_secs(seconds).min(MAX_WAIT))
    })
}

/// A task's `context`, for the clients that cannot put one in their bodies.
pub fn header_context(headers: &HeaderMap) -> Result<Option<Value>> {
    let Some(header) = headers.get("x-praxa-context") else { return Ok(None) };
    match praxa_json::parse_bounded(header.as_bytes()) {
        Ok(context) if context.is_object() => Ok(Some(context)),
        Ok(_) => Err(Problem::invalid_field("X-Praxa-Context", "must be a JSON object").into()),
        Err(cause) => Err(Problem::invalid_field("X-Praxa-Context", format!("must be a JSON object: {cause}")).into()),
    }
}

/// As the caller reached us. It goes back to that caller alone.
pub fn origin(headers: &HeaderMap) -> String {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let host = text(header::HOST.as_str()).and_then(|host| host.parse::<Authority>().ok());
    host.map(|host| format!("{scheme}://{host}")).unwrap_or_default()
}
