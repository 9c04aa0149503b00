//! Who is calling, and whether they may.
//!
//! A route's scope is stated once, in its OpenAPI declaration, and enforced from there. A route that states none is
//! closed to everyone, and one that states an empty list is open to any scope.

pub mod delegates;
mod issuer;
mod jwt;
pub mod keys;
mod rates;
pub mod sessions;
mod sign_in;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::{MatchedPath, Request, State},
    http::{
        HeaderMap, Method, StatusCode,
        header::{ALLOW, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
pub use issuer::KEYS_REFRESH;
pub use jwt::check_issuers;
use praxa_contract::{ErrorCode, Problem, access::Scope};
use praxa_service::{Context, Failure, Result, grpc};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::{CACHE_LIFETIME, Gateway, extract::BodyRoom, principal::Principal};

pub type Who = Extension<Arc<Principal>>;

pub struct Authenticator {
    pub keys: keys::Keys,
    pub issuers: Arc<jwt::Issuers>,
    pub sessions: sessions::Sessions,
    rates: rates::Rates,
    operator_token: SecretString,
}

impl Authenticator {
    pub fn new(context: &Context, database: &PgPool) -> anyhow::Result<Self> {
        let issuers = Arc::new(jwt::Issuers::new(&context.config.jwt, database.clone())?);
        Ok(Self {
            keys: keys::Keys::new(database.clone()),
            sessions: sessions::Sessions::new(issuers.clone(), database.clone(), &|name| {
                context.environment.get(name)
            })?,
            issuers,
            rates: rates::Rates::new(database.clone()),
            operator_token: context.environment.token("PRAXA_OPERATOR_TOKEN")?,
        })
    }

    /// For a request that has waited, and whose credential may have been revoked or have expired since.
    pub async fn check_again(&self, headers: &HeaderMap) -> Result<()> {
        self.principal(grpc::bearer(headers)).await.map(drop)
    }

    async fn principal(&self, token: Option<&str>) -> Result<Arc<Principal>> {
        match token {
            None => Err(unauthenticated("Send an API key as `Authorization: Bearer KEY`.")),
            Some(key) if key.starts_with(keys::PREFIX) => self.keys.authenticate(key).await,
            Some(token) if token.starts_with(sessions::PREFIX) => self.sessions.authenticate(token).await,
            Some(token) => self.issuers.authenticate(token).await.map(Arc::new),
        }
    }
}

fn unauthenticated(detail: &str) -> Failure {
    Problem::new(ErrorCode::AuthenticationFailed, detail).into()
}

fn forbidden(detail: &str) -> Failure {
    Problem::new(ErrorCode::AuthorizationFailed, detail).into()
}

enum Requirement {
    Public,
    Operator,
    /// Any one of these will do.
    Scopes(Vec<Scope>),
}

/// By method and path.
pub struct Requirements(HashMap<(String, String), Requirement>);

impl Requirements {
    pub fn of(openapi: &Value) -> Self {
        let mut requirements = HashMap::new();
        for (path, operations) in openapi["paths"].as_object().into_iter().flatten() {
            for (method, operation) in operations.as_object().into_iter().flatten() {
                let security = &operation["security"][0];
                let requirement = match security.as_object() {
                    Some(schemes) if schemes.is_empty() => Some(Requirement::Public),
                    Some(schemes) if schemes.contains_key("OperatorAuth") => Some(Requirement::Operator),
                    Some(schemes) if schemes.get("ApiKeyAuth") == Some(&json!([])) => {
                        Some(Requirement::Scopes(Scope::ALL.into()))
                    }
                    _ => alternatives(&operation["security"]).map(Requirement::Scopes),
                };
                requirements
                    .extend(requirement.map(|requirement| ((method.to_uppercase(), path.clone()), requirement)));
            }
        }
        Self(requirements)
    }
}

/// `None` unless each alternative is one scope.
fn alternatives(security: &Value) -> Option<Vec<Scope>> {
    let only_scope = |alternative: &Value| {
        serde_json::from_value(alternative["ApiKeyAuth"].clone()).ok().map(|[scope]: [Scope; 1]| scope)
    };
    security.as_array()?.iter().map(only_scope).collect()
}

/// An event stream, or JSON that is still to come, can stay open for days. So it ends when its credential is revoked or expires.
fn end_with_credential(response: Response, gateway: Arc<Gateway>, token: SecretString) -> Response {
    let is_of = |kind| response.headers().get(CONTENT_TYPE).is_some_and(|given| given == kind);
    let is_whole = axum::body::HttpBody::size_hint(response.body()).exact().is_some();
    if is_whole || !is_of("text/event-stream") && !is_of("application/json") {
        return response;
    }
    let lapsed = async move {
        loop {
            tokio::time::sleep(CACHE_LIFETIME).await;
            if gateway.auth.principal(Some(token.expose_secret())).await.is_err_and(|refusal| refusal.0.status == 401) {
                break;
            }
        }
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(lapsed)))
}

pub async fn guard(
    State((gateway, requirements)): State<(Arc<Gateway>, Arc<Requirements>)>,
    path: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let (auth, token) = (&gateway.auth, grpc::bearer(request.headers()));
    let is_operator = grpc::presents(request.headers(), &auth.operator_token);
    match requirements.0.get(&(method.to_string(), path.as_str().to_owned())) {
        None => {
            let methods =
                requirements.0.keys().filter(|(_, known)| known == path.as_str()).map(|(method, _)| method.as_str());
            let allowed = [(ALLOW, methods.collect::<Vec<_>>().join(", "))];
            return Ok((StatusCode::METHOD_NOT_ALLOWED, allowed).into_response());
        }
        Some(Requirement::Public) => {}
        Some(Requirement::Operator) if is_operator => {}
        Some(Requirement::Operator) => {
            auth.principal(token).await?;
            return Err(forbidden("This route takes the operator token."));
        }
        Some(Requirement::Scopes(_)) if is_operator => {
            return Err(unauthenticated("The operator token serves /v1/admin only."));
        }
        Some(Requirement::Scopes(scopes)) => {
            let principal = auth.principal(token).await?;
            if let Some(key) = &principal.key {
                auth.rates.count_request(key).await?;
            }
            if !scopes.iter().any(|scope| principal.scopes.contains(scope)) {
                let names: Vec<_> = scopes.iter().map(|scope| scope.name()).collect();
                return Err(forbidden(&format!("This route needs the scope {}.", names.join(" or "))));
            }
            let token = token.unwrap_or_default().into();
            let room = BodyRoom::new(&gateway.large_bodies, principal.tenant());
            request.extensions_mut().insert(room.clone());
            request.extensions_mut().insert(principal);
            let response = next.run(request).await;
            room.release();
            return Ok(end_with_credential(response, gateway, token));
        }
    }
    Ok(next.run(request).await)
}
