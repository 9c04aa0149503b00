//! Which failures are worth another try. The rules follow OpenAI's and Anthropic's own SDKs.

use chrono::{DateTime, Utc};

use praxa_run::ModelFault;
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

const REFUSALS: [&str; 12] = [
    "invalid_prompt",
    "invalid_image",
    "image_too_large",
    "bio_policy",
    "misalignment_policy_violation",
    "data_residency_mismatch",
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "billing_error",
    "request_too_large",
];
/// OpenAI sends these with a 429, though waiting mends none of them.
const SPENT_CREDIT: [&str; 7] = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
];
const BUSY: [&str; 4] = ["rate_limit_exceeded", "rate_limit_error", "overloaded_error", "server_is_overloaded"];
/// OpenAI's code, and what Anthropic and Google say, when a model's earlier reasoning does not fit this request or key.
const STALE_REASONING: &str = "invalid_encrypted_content";
const STALE_REASONING_WORDS: [&str; 4] =
    ["bound to a different conversation", "`signature` in `thinking`", "could not be verified", "thought signature"];
const OVERFLOWS: [&str; 2] = ["context_length_exceeded", "exceed_context_size_error"];
/// For the providers that have no code for it.
const OVERFLOW_WORDS: [&str; 11] = [
    "context length",
    "context limit",
    "context size",
    "context window",
    "prompt is too long",
    "input too long",
    "input token count",
    "input tokens exceed",
    "maximum input length",
    "reduce the length of the messages",
    "`inputs` tokens + `max_new_tokens`",
];

pub(crate) fn passing(message: impl Into<String>) -> ModelFault {
    ModelFault { message: message.into(), retryable: true, ..ModelFault::default() }
}

pub(crate) fn permanent(message: impl Into<String>) -> ModelFault {
    ModelFault { message: message.into(), ..ModelFault::default() }
}

pub(crate) fn interrupted(cause: &str) -> ModelFault {
    ModelFault { interrupted: true, is_outage: true, ..passing(format!("The stream broke off: {cause}.")) }
}

pub(crate) fn of_status(status: StatusCode, headers: &HeaderMap, body: &str) -> ModelFault {
    let parsed = praxa_json::parse_upstream(body).unwrap_or_default();
    let parsed = parsed.get(0).unwrap_or(&parsed);
    let error = parsed.get("error").unwrap_or(parsed);
    let detail = match status.as_u16() {
        // This answer tends to quote part of the key.
        401 => "the provider did not accept the API key or token".to_owned(),
        // And AWS's the whole request, with its session token.
        403 if body.contains("Canonical String") => "AWS did not accept the request's signature".to_owned(),
        _ => message_of(error).unwrap_or_else(|| body.trim().to_owned()),
    };
    let retryable = match header(headers, "x-should-retry") {
        Some(advice) => advice == "true",
        None => is_passing_status(status.as_u16().into()),
    };
    let (message, is_busy) = (format!("HTTP {}: {detail}", status.as_u16()), matches!(status.as_u16(), 429 | 529));
    by_code(error, ModelFault { retryable, is_busy, retry_after_ms: retry_after_ms(headers), ..permanent(message) })
}

/// An error that came inside a 200.
pub(crate) fn of_frame(error: &Value) -> ModelFault {
    let status = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok())
        .filter(|code| (400..600).contains(code));
    let message = message_of(error).unwrap_or_else(|| error.to_string());
    let retryable = status.map_or(!is_among(error, &REFUSALS), is_passing_status);
    by_code(error, ModelFault { retryable, is_busy: matches!(status, Some(429 | 529)), ..permanent(message) })
}

/// A code says more than the status that it came with.
fn by_code(error: &Value, fault: ModelFault) -> ModelFault {
    let too_long = is_among(error, &OVERFLOWS);
    let retryable = fault.retryable && !too_long && !is_among(error, &SPENT_CREDIT);
    let message = fault.message.to_lowercase();
    ModelFault {
        too_long,
        retryable,
        is_outage: retryable,
        is_busy: fault.is_busy || is_among(error, &BUSY),
        refuses_reasoning: is_among(error, &[STALE_REASONING])
            || !retryable && STALE_REASONING_WORDS.iter().any(|words| message.contains(words)),
        ..fault
    }
}

fn is_among(error: &Value, codes: &[&str]) -> bool {
    codes.iter().any(|code| error["code"] == *code || error["type"] == *code)
}

pub(crate) fn tells_of_overflow(message: &str) -> bool {
    let message = message.to_lowercase();
    OVERFLOW_WORDS.iter().any(|words| message.contains(words))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_is_read_by_its_code_and_then_by_its_words() {
        let gemini = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).";
        for (status, error, retryable, too_long) in [
            (400_u16, json!({"code": "context_length_exceeded", "message": "Please send less."}), false, true),
            (400, json!({"code": 400, "message": gemini}), false, true),
            (
                400,
                json!({"code": "string_above_max_length", "type": "invalid_request_error", "message": "string too long"}),
                false,
                false,
            ),
            (429, json!({"code": "credit_balance_exhausted", "message": "No credit."}), false, false),
            (429, json!({"code": "rate_limit_exceeded", "message": "Too many tokens a minute."}), true, false),
        ] {
            let answered = |body: Value| of_status(status.try_into().unwrap(), &HeaderMap::new(), &body.to_string());
            for fault in [answered(json!({"error": error})), answered(json!([{"error": error}])), of_frame(&error)] {
                assert_eq!(
                    (fault.retryable, fault.too_long || tells_of_overflow(&fault.message)),
                    (retryable, too_long),
                    "{error}"
                );
            }
        }
    }
}
