//! Which failures are worth another try. The rules follow OpenAI's and Anthropic's own SDKs.

use chrono::{DateTime, Utc};

use praxa_run::ModelFault;
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

const PERMANENT_TYPES: [&str; 8] = [
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "billing_error",
    "request_too_large",
    "insufficient_quota",
    "context_length_exceeded",
];

pub(crate) fn passing(message: impl Into<String>) -> ModelFault {
    ModelFault { message: message.into(), retryable: true, ..ModelFault::default() }
}

pub(crate) fn permanent(message: impl Into<String>) -> ModelFault {
    ModelFault { message: message.into(), ..ModelFault::default() }
}

pub(crate) fn interrupted(cause: &str) -> ModelFault {
    ModelFault { interrupted: true, ..passing(format!("The stream broke off: {cause}.")) }
}

pub(crate) fn of_status(status: StatusCode, headers: &HeaderMap, body: &str) -> ModelFault {
    let parsed = praxa_json::parse_upstream(body).unwrap_or_default();
    let parsed = parsed.get(0).unwrap_or(&parsed);
    let error = parsed.get("error").unwrap_or(parsed);
    let detail = match status.as_u16() {
        // This answer tends to quote part of the key.
        401 => "the provider did not accept the API key".to_owned(),
        _ => message_of(error).unwrap_or_else(|| body.trim().to_owned()),
    };
    let retryable = match header(headers, "x-should-retry") {
        Some(advice) => advice == "true",
        None => is_passing_status(status.as_u16().into()) && error["code"] != "insufficient_quota",
    };
    let message = format!("HTTP {}: {detail}", status.as_u16());
    ModelFault { message, retryable, retry_after_ms: retry_after_ms(headers), ..ModelFault::default() }
}

/// An error that came inside a 200.
pub(crate) fn of_frame(error: &Value) -> ModelFault {
    let status = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok())
        .filter(|code| (400..600).contains(code));
    let is_permanent_type = PERMANENT_TYPES.iter().any(|name| error["type"] == *name || error["code"] == *name);
    let message = message_of(error).unwrap_or_else(|| error.to_string());
    ModelFault { retryable: status.map_or(!is_permanent_type, is_passing_status), ..permanent(message) }
}

/// Providers share no code for a request that is longer than the model's window.
pub(crate) fn tells_of_overflow(message: &str) -> bool {
    let message = message.to_lowercase();
    ["context length", "context window", "context size", "prompt is too long"]
        .iter()
        .any(|words| message.contains(words))
}

fn message_of(error: &Value) -> Option<String> {
    error["message"].as_str().or(error.as_str()).map(str::to_owned)
}

fn is_passing_status(status: u64) -> bool {
    matches!(status, 408 | 409 | 429 | 500..)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn retry_after_ms(headers: &HeaderMap) -> Option<u64> {
    let number = |name| header(headers, name)?.trim().parse::<f64>().ok();
    let date = || DateTime::parse_from_rfc2822(header(headers, "retry-after")?).ok();
    let ms = number("retry-after-ms")
        .or_else(|| Some(number("retry-after")? * 1000.0))
        .or_else(|| Some((date()?.to_utc() - Utc::now()).num_milliseconds() as f64))?;
    Some(ms as u64)
}
