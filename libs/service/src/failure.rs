use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use praxa_contract::{ErrorCode, Problem};
use praxa_journal::troubles;
use tonic::{Code, Status};

const DISK_FULL: &str = "53100";
const READ_ONLY: &str = "25006";
pub const READ_ONLY_TROUBLE: &str = "PostgreSQL takes no writes, as when a managed one's disk is full.";

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a request failed, as its caller is told over HTTP or gRPC. Causes that are not the caller's business are logged.
#[derive(Clone, Debug)]
pub struct Failure(pub Box<Problem>);

impl Failure {
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "a request failed");
        Problem::new(ErrorCode::InternalFailed, "The request failed. The cause is in the service's log.").into()
    }

    pub fn away(what: &str, cause: impl std::fmt::Display) -> Self {
        tracing::debug!(%cause, "{what} is unavailable");
        Problem::unavailable(what).into()
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Failure {}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        // Lost connections, rolled-back transactions, exhausted resources, shutdowns, and tables not yet migrated.
        const PASSING: [&str; 7] = ["08", "25P03", READ_ONLY, "40", "53", "57", "42P01"];
        let code = error.as_database_error().and_then(|refusal| refusal.code()).unwrap_or_default().into_owned();
        match code.as_str() {
            DISK_FULL => troubles::report("PostgreSQL's disk is full."),
            READ_ONLY => troubles::report(READ_ONLY_TROUBLE),
            "22021" => return Problem::invalid("A name or id in the request contains a NUL character.").into(),
            _ => {}
        }
        let is_passing = match &error {
            sqlx::Error::Database(_) => PASSING.iter().any(|class| code.starts_with(class)),
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            _ => false,
        };
        if is_passing { Self::away("PostgreSQL", error) } else { Self::internal(error) }
    }
}

impl From<praxa_journal::Error> for Failure {
    fn from(error: praxa_journal::Error) -> Self {
        Self::away("The run log", error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format_args!("stored or relayed JSON is unreadable at column {}", error.column()))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match serde_json::from_slice::<Problem>(status.details()) {
            Ok(problem) => problem.into(),
            Err(_) if status.code() == Code::Unauthenticated => {
                troubles::report("Another service has a different PRAXA_SERVICE_TOKEN.");
                Self::internal("services differ in PRAXA_SERVICE_TOKEN")
            }
            Err(_) => Self::away("A service that this request needs", status),
        }
    }
}

impl From<Failure> for Status {
    fn from(Failure(problem): Failure) -> Self {
        // Details travel in a header, which has room for only so many field errors.
        let mut problem = *problem;
        problem.field_errors.truncate(8);
        let code = if problem.status >= 500 { Code::Unavailable } else { Code::FailedPrecondition };
        Self::with_details(code, problem.code.as_str(), serde_json::to_vec(&problem).unwrap_or_default().into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, axum::Json(&self.0)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Some(ms) = self.0.retry_after_ms {
            headers.insert(header::RETRY_AFTER, ms.div_ceil(1000).max(1).into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For the routes whose errors have another shape.
        response.extensions_mut().insert(self);
        response
    }
}
