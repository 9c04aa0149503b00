//! Calls between services. Each carries the service credential.

use std::time::Duration;

use anyhow::Context as _;
use axum::{
    Router,
    extract::{ConnectInfo, Request},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::{self, Next},
};
use futures::future::BoxFuture;
use praxa_contract::Problem;
use praxa_proto::api::{Caller, Document, Empty, FilteredListRequest, ListRequest, PutRequest};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::PgPool;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::{
    Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, Routes, interceptor::InterceptedService},
    transport::Endpoint,
};

use crate::{
    Context, Environment, Failure, Result, health,
    spread::{CONNECTION_AGE, Spread},
    tls::{self, IsExposed},
};

/// Above the largest body that the gateway takes, and the largest page that a service gives.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub type Peer = InterceptedService<Spread, Credential>;
pub type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Credential(AsciiMetadataValue);

impl Interceptor for Credential {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        if let Ok(traceparent) = crate::telemetry::traceparent(&tracing::Span::current()).parse() {
            request.metadata_mut().insert("traceparent", traceparent);
        }
        Ok(request)
    }
}

/// The service whose URL is in `variable`. Connects when first used, and again whenever it must.
pub fn peer(environment: &Environment, variable: &str) -> anyhow::Result<Peer> {
    let endpoint =
        Endpoint::from_shared(environment.require(variable)?).ok().filter(|endpoint| endpoint.uri().scheme().is_some());
    let endpoint = endpoint
        .with_context(|| format!("{variable} is not an http:// or https:// URL"))?
        .connect_timeout(Duration::from_secs(2))
        .timeout(CALL_TIMEOUT)
        .http2_keep_alive_interval(Duration::from_secs(2))
        .keep_alive_timeout(Duration::from_secs(5));
    let authority_file = environment.get(tls::AUTHORITY);
    let is_encrypted = endpoint.uri().scheme_str() == Some("https");
    anyhow::ensure!(
        is_encrypted == authority_file.is_some(),
        "set {} and give {variable} an https:// URL, or do neither",
        tls::AUTHORITY
    );
    authority_file.as_ref().map(|file| tls::trusting(endpoint.clone(), file)).transpose()?;
    let mut credential =
        AsciiMetadataValue::try_from(format!("Bearer {}", environment.token("PRAXA_SERVICE_TOKEN")?.expose_secret()))?;
    credential.set_sensitive(true);
    Ok(InterceptedService::new(Spread::new(endpoint, authority_file, CONNECTION_AGE), Credential(credential)))
}

/// Serves gRPC and the health routes on one port, until shutdown.
pub fn serve<'a>(
    context: &'a Context,
    listener: TcpListener,
    routes: Routes,
    database: &'a PgPool,
    schema: &'a crate::Schema,
) -> BoxFuture<'a, anyhow::Result<()>> {
    Box::pin(async move {
        let token = context.environment.token("PRAXA_SERVICE_TOKEN")?;
        let guard = middleware::from_fn(move |ConnectInfo(IsExposed(is_exposed)), request: Request, next: Next| {
            let is_ours = presents(request.headers(), &token);
            async move {
                match (is_ours, is_exposed) {
                    (false, _) => Status::unauthenticated("no service credential").into_http(),
                    (true, true) => {
                        Status::from(Failure::internal("a service called without TLS; give it an https:// URL"))
                            .into_http()
                    }
                    (true, false) => next.run(request).await,
                }
            }
        });
        let calls = routes.into_axum_router().layer(middleware::from_fn(crate::telemetry::observe_rpc)).layer(guard);
        let router: Router = calls.merge(health::routes(context, database, schema));
        let listener = tls::Listener::new(listener, &context.environment)?;
        let serving = axum::serve(listener, router.into_make_service_with_connect_info::<IsExposed>())
            .with_graceful_shutdown(context.shutdown.clone().cancelled_owned());
        let overdue = async {
            context.shutdown.cancelled().await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = overdue => Ok(()),
        }
    })
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn presents(headers: &HeaderMap, token: &SecretString) -> bool {
    bearer(headers).is_some_and(|given| given.as_bytes().ct_eq(token.expose_secret().as_bytes()).into())
}

pub fn document(body: impl Serialize) -> Document {
    Document { json: serde_json::to_string(&body).expect("the API's bodies are JSON") }
}

/// Answers with a body of the public API.
pub fn answer(outcome: Result<impl Serialize>) -> Answer<Document> {
    Ok(Response::new(document(outcome?)))
}

pub fn done(outcome: Result<()>) -> Answer<Empty> {
    Ok(outcome.map(|()| Response::new(Empty {}))?)
}

pub fn caller(caller: Option<Caller>) -> Result<Caller> {
    caller.ok_or_else(|| Failure::from(Problem::invalid("The call names no caller.")))
}

/// The caller, the id and the body, which the gateway has validated.
pub fn unpack<T: DeserializeOwned>(request: tonic::Request<PutRequest>) -> Result<(Caller, String, T)> {
    let PutRequest { caller: given, id, document } = request.into_inner();
    Ok((caller(given)?, id, serde_json::from_str(&document.unwrap_or_default().json)?))
}

/// The caller, the filter and the page.
pub fn unpack_list<T: DeserializeOwned>(
    request: tonic::Request<FilteredListRequest>,
) -> Result<(Caller, T, ListRequest)> {
    let FilteredListRequest { page, filter } = request.into_inner();
    let mut page = page.unwrap_or_default();
    Ok((caller(page.caller.take())?, serde_json::from_str(&filter.unwrap_or_default().json)?, page))
}
