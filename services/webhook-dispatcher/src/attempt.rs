//! One attempt at a delivery: signing it, sending it, and reading a little of the answer.

use std::time::{Duration, Instant};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use praxa_contract::webhook::DeliveryAttempt;
use reqwest::{RequestBuilder, Response, header};
use secrecy::{ExposeSecret, SecretString};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP, Webhook};

const MAX_RESPONSE_BYTES: usize = 2048;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(6 * 3600);

pub fn new_secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>()))
}

/// Adds the payload and its Standard Webhooks headers, with the time now and a signature for each secret.
pub fn signed(
    request: RequestBuilder,
    id: &str,
    payload: String,
    secrets: &[SecretString],
) -> anyhow::Result<RequestBuilder> {
    let now = Utc::now().timestamp();
    let sign =
        |secret: &SecretString| Webhook::new(secret.expose_secret()).ok()?.sign(id, now, payload.as_bytes()).ok();
    let signatures =
        secrets.iter().map(sign).collect::<Option<Vec<_>>>().context("a webhook secret is whsec_ and base64")?;
    Ok(request
        .header(HEADER_WEBHOOK_ID, id)
        .header(HEADER_WEBHOOK_TIMESTAMP, now)
        .header(HEADER_WEBHOOK_SIGNATURE, signatures.join(" "))
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, concat!("praxa-webhooks/", env!("CARGO_PKG_VERSION")))
        .body(payload))
}

/// What happened, and how long the receiver asked to be left alone.
pub async fn send(request: anyhow::Result<RequestBuilder>, timeout: Duration) -> (DeliveryAttempt, Option<Duration>) {
    let (at, started) = (Utc::now(), Instant::now());
    let answer =
        async { Ok::<_, anyhow::Error>(request?.timeout(timeout).send().await.map_err(reqwest::Error::without_url)?) };
    let (status, retry_after, response) = match answer.await {
        Ok(answer) => (Some(answer.status().as_u16()), retry_after(&answer), read_start(answer).await),
        Err(error) => (None, None, error.root_cause().to_string()),
    };
    (DeliveryAttempt { at, duration_ms: started.elapsed().as_millis() as u64, status, response }, retry_after)
}

fn retry_after(answer: &Response) -> Option<Duration> {
    let value = answer.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until_date = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - Utc::now()).to_std().ok();
    Some(value.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(MAX_RETRY_AFTER))
}

async fn read_start(mut answer: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = answer.chunk().await
    {
        bytes.extend(chunk.iter().take(MAX_RESPONSE_BYTES - bytes.len()));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
