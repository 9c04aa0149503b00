//! Reading request bodies, within limits.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderMap, header},
};
use futures::StreamExt;
use praxa_contract::{Identifier, Problem, parse_body};
use praxa_service::{Failure, Outcome};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::Gateway;

const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// A JSON body that fits its type's published schema.
pub struct Body<T>(pub T);

impl<T: ToSchema + DeserializeOwned> FromRequest<Arc<Gateway>> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Outcome<Self> {
        Ok(Self(gateway.bodies.read(&read_json(request).await?)?))
    }
}

/// Like [`Body`], where no body at all means the defaults.
pub struct OptionalBody<T>(pub T);

impl<T: ToSchema + DeserializeOwned + Default> FromRequest<Arc<Gateway>> for OptionalBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Outcome<Self> {
        let bytes = read_bytes(request).await?;
        let body = if bytes.is_empty() { Value::Null } else { parse_body(&bytes)? };
        Ok(Self(if body.is_null() { T::default() } else { gateway.bodies.read(&body)? }))
    }
}

pub async fn read_json(request: Request) -> Outcome<Value> {
    Ok(parse_body(&read_bytes(request).await?)?)
}

pub async fn read_bytes(request: Request) -> Outcome<Vec<u8>> {
    let (head, body) = request.into_parts();
    let declared =
        head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let reading = async {
        while declared.unwrap_or(0).max(bytes.len()) <= MAX_BODY_BYTES {
            match chunks.next().await {
                Some(Ok(chunk)) => bytes.extend_from_slice(&chunk),
                Some(Err(_)) => return Err(Problem::invalid("The body broke off.")),
                None => return Ok(()),
            }
        }
        // A client that is still sending would see a reset connection, and not this answer.
        if !head.headers.contains_key(header::EXPECT) {
            _ = timeout(Duration::from_millis(500), async { while let Some(Ok(_)) = chunks.next().await {} }).await;
        }
        Err(Problem::invalid_field("$", "the body is larger than the limit of 16 MiB").with_status(413))
    };
    let late = |_| Problem::invalid("The body did not arrive within 60 seconds.").with_status(408);
    timeout(BODY_TIMEOUT, reading).await.map_err(late)??;
    Ok(bytes)
}

/// From the header, else the body.
pub fn idempotency_key(headers: &HeaderMap, in_body: Option<&Identifier>) -> Outcome<Option<String>> {
    let Some(header) = headers.get("idempotency-key") else { return Ok(in_body.map(|key| key.0.clone())) };
    match header.to_str() {
        Ok(key) if Identifier::is_valid(key) => Ok(Some(key.to_owned())),
        _ => Err(Problem::invalid_field("Idempotency-Key", format!("must be {}", Identifier::RULE)).into()),
    }
}
