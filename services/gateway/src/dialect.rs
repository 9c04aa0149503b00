//! Errors, in the shape that each route's clients expect.

use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use praxa_contract::{ErrorCode, Problem, openai::ChatFailure};
use praxa_service::Failure;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Fabric,
    Baton,
    Openai,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path {
            _ if path.starts_with("/v0/") => Self::Baton,
            _ if ["/v1/chat/completions", "/v1/responses", "/v1/models"]
                .iter()
                .any(|route| path.starts_with(route)) =>
            {
                Self::Openai
            }
            _ => Self::Fabric,
        }
    }

    /// The media type and the schema of its errors.
    pub fn error_content(self) -> Value {
        let (media_type, schema) = match self {
            Self::Fabric => ("application/problem+json", "Problem"),
            Self::Baton => ("application/json", "IngestFailure"),
            Self::Openai => ("application/json", "ChatFailure"),
        };
        json!({media_type: {"schema": {"$ref": format!("#/components/schemas/{schema}")}}})
    }
}

/// Refuses other versions of the API, and gives every error, the framework's own too, its route's shape.
pub async fn speak(request: Request, next: Next) -> Response {
    let dialect = Dialect::of(request.uri().path());
    let response = match request.headers().get("x-ai-platform-version") {
        Some(version) if version != "v1" => {
            Failure::from(Problem::invalid_field("X-AI-Platform-Version", "must be v1")).into_response()
        }
        _ => as_problem(next.run(request).await).await,
    };
    let body = match (dialect, response.extensions().get::<Failure>()) {
        (Dialect::Baton, Some(Failure(problem))) => baton_error(problem),
        (Dialect::Openai, Some(Failure(problem))) => json!(ChatFailure::from(&**problem)),
        _ => return response,
    };
    let (mut head, _) = response.into_parts();
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    head.headers.remove(header::CONTENT_LENGTH);
    (head, Json(body)).into_response()
}

async fn as_problem(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let (head, body) = response.into_parts();
    let detail = axum::body::to_bytes(body, 1 << 20).await.unwrap_or_default();
    let problem = match head.status {
        StatusCode::NOT_FOUND => Problem::not_found("route"),
        StatusCode::METHOD_NOT_ALLOWED => Problem::invalid("This route does not take this method."),
        status if status.is_client_error() => Problem::invalid(String::from_utf8_lossy(&detail)),
        _ => Problem::new(ErrorCode::InternalFailed, String::from_utf8_lossy(&detail)),
    };
    let mut response = Failure::from(problem.with_status(head.status.as_u16())).into_response();
    response.headers_mut().extend(head.headers.get(header::ALLOW).map(|methods| (header::ALLOW, methods.clone())));
    response
}

fn baton_error(problem: &Problem) -> Value {
    let code = match problem.status {
        401 => "auth_invalid",
        403 => "key_scope_refused",
        405 => "method_not_allowed",
        413 => "payload_too_large",
        429 => "rate_limited",
        500.. => "server_error",
        _ => "payload_malformed",
    };
    let message = if problem.status == 401 { "The key is missing or not valid." } else { &problem.detail };
    json!({"error": {"code": code, "message": message}})
}
