use std::fmt;

use praxa_json::text::clip;
use praxa_run::{Refusal, events::FailureCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    AuthenticationFailed,
    AuthorizationFailed,
    EntitlementFailed,
    RateLimited,
    InvalidRequest,
    ProviderFailed,
    ToolFailed,
    ToolTimedOut,
    ApprovalTimedOut,
    MemoryFailed,
    StreamInterrupted,
    Cancelled,
    Conflict,
    InternalFailed,
}

/// An error, as RFC 9457 describes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub kind: Box<str>,
    #[schema(value_type = String)]
    pub title: Box<str>,
    pub status: u16,
    pub detail: String,
    pub code: ErrorCode,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub field_errors: Vec<FieldError>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FieldError {
    /// Such as `messages.0.parts.1.text`, or `$` for the whole body.
    pub path: String,
    pub code: String,
    pub message: String,
}

impl ErrorCode {
    fn describe(self) -> (&'static str, &'static str, u16) {
        match self {
            Self::AuthenticationFailed => ("authentication_failed", "Authentication failed", 401),
            Self::AuthorizationFailed => ("authorization_failed", "Not allowed", 403),
            Self::EntitlementFailed => ("entitlement_failed", "A limit was reached", 402),
            Self::RateLimited => ("rate_limited", "Too many requests", 429),
            Self::InvalidRequest => ("invalid_request", "Invalid request", 400),
            Self::ProviderFailed => ("provider_failed", "The model provider failed", 502),
            Self::ToolFailed => ("tool_failed", "A tool failed", 502),
            Self::ToolTimedOut => ("tool_timed_out", "A tool timed out", 504),
            Self::ApprovalTimedOut => ("approval_timed_out", "An approval expired", 409),
            Self::MemoryFailed => ("memory_failed", "Memory is unavailable", 503),
            Self::StreamInterrupted => ("stream_interrupted", "The model's stream broke off", 502),
            Self::Cancelled => ("cancelled", "The run was cancelled", 409),
            Self::Conflict => ("conflict", "Conflict", 409),
            Self::InternalFailed => ("internal_failed", "Internal failure", 500),
        }
    }

    pub fn as_str(self) -> &'static str {
        self.describe().0
    }
}

impl From<FailureCode> for ErrorCode {
    fn from(code: FailureCode) -> Self {
        match code {
            FailureCode::NotAuthorized => Self::AuthorizationFailed,
            FailureCode::Ceiling => Self::EntitlementFailed,
            FailureCode::Provider => Self::ProviderFailed,
            FailureCode::StreamInterrupted => Self::StreamInterrupted,
            FailureCode::Tool => Self::ToolFailed,
            FailureCode::ToolTimeout => Self::ToolTimedOut,
            FailureCode::ApprovalTimeout => Self::ApprovalTimedOut,
            FailureCode::Cancelled | FailureCode::Withdrawn => Self::Cancelled,
            FailureCode::Memory => Self::MemoryFailed,
            FailureCode::Internal | FailureCode::Unspecified => Self::InternalFailed,
        }
    }
}

impl FieldError {
    pub fn new(path: &str, code: &str, message: &str) -> Self {
        let path = if path.is_empty() { "$" } else { path };
        Self { path: clip(path, 256), code: code.to_owned(), message: clip(message, 512) }
    }
}

impl Problem {
    pub fn new(code: ErrorCode, detail: impl AsRef<str>) -> Self {
        let (name, title, status) = code.describe();
        Self {
            kind: format!("urn:praxa:problem:{name}").into(),
            title: title.into(),
            status,
            detail: clip(detail.as_ref(), 2048),
            code,
            retryable: false,
            retry_after_ms: None,
            field_errors: Vec::new(),
        }
    }

    pub fn conflict(detail: impl AsRef<str>) -> Self {
        Self::new(ErrorCode::Conflict, detail)
    }

    pub fn invalid(detail: impl AsRef<str>) -> Self {
        Self::new(ErrorCode::InvalidRequest, detail)
    }

    pub fn invalid_field(path: &str, message: impl AsRef<str>) -> Self {
        Self::invalid_fields(vec![FieldError::new(path, "invalid", message.as_ref())])
    }

    pub fn invalid_fields(mut field_errors: Vec<FieldError>) -> Self {
        field_errors.truncate(64);
        let listed: Vec<_> = field_errors.iter().map(|error| format!("{}: {}", error.path, error.message)).collect();
        Self { field_errors, ..Self::invalid(listed.join("; ")) }
    }

    /// Also the answer for another tenant's object, so it must not depend on which of the two it is.
    pub fn not_found(what: &str) -> Self {
        Self { title: "Not found".into(), ..Self::invalid(format!("There is no such {what}.")).with_status(404) }
    }

    pub fn unavailable(what: &str) -> Self {
        Self::new(ErrorCode::InternalFailed, format!("{what} is unavailable. Try again shortly."))
            .with_status(503)
            .retry_after(1000)
    }

    /// For a problem of a body that is a member of a larger one.
    pub fn within(self, member: &str) -> Self {
        if self.field_errors.is_empty() {
            return self;
        }
        let moved = self.field_errors.iter().map(|FieldError { path, code, message }| {
            FieldError::new(format!("{member}.{path}").trim_end_matches(".$"), code, message)
        });
        Self::invalid_fields(moved.collect()).with_status(self.status)
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn retry_after(self, ms: u64) -> Self {
        Self { retryable: true, retry_after_ms: Some(ms), ..self }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let detail = refusal.to_string();
        match refusal {
            Refusal::Cancelled => Self::new(ErrorCode::Cancelled, detail),
            Refusal::ApprovalExpired => Self::new(ErrorCode::ApprovalTimedOut, detail),
            Refusal::OwnRun | Refusal::OwnChange | Refusal::NotAnApprover => {
                Self::new(ErrorCode::AuthorizationFailed, detail)
            }
            Refusal::MayStillHappen { wait_ms } => Self::conflict(detail).retry_after(wait_ms),
            _ => Self::conflict(detail),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.detail, self.code.as_str())
    }
}

impl std::error::Error for Problem {}
