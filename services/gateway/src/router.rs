//! The routes, their OpenAPI document, and what is done around every request.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::Request,
    http::{Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use praxa_contract::{ErrorCode, Problem, event::Event};
use praxa_service::{Failure, health};
use serde_json::{Value, json};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::{
    Gateway,
    auth::{self, Requirements},
    routes,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Praxa Fabric",
        description = "An independent implementation of the published Praxa Execution Fabric API."
    ),
    components(schemas(Problem, Event))
)]
struct Document;

fn documented_routes() -> (Router<Arc<Gateway>>, Value) {
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi()).merge(routes::all()).split_for_parts();
    let mut document = json!(document);
    if let Some(info) = document["info"].as_object_mut() {
        info.shift_remove("license");
    }
    document["components"]["securitySchemes"] = json!({
        "ApiKeyAuth": {"type": "http", "scheme": "bearer", "description": "An API key, or a JWT from a configured issuer."},
        "OperatorAuth": {"type": "http", "scheme": "bearer", "description": "The operator token."},
    });
    let problem = json!({"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}});
    for path in document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut()) {
        for operation in path.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            operation["responses"]["default"] = json!({"description": "An error.", "content": problem});
        }
    }
    (router, document)
}

/// What `/openapi.json` serves.
pub fn openapi() -> Value {
    documented_routes().1
}

pub(crate) fn build(gateway: &Arc<Gateway>) -> Router {
    let (api, document) = documented_routes();
    let guard = middleware::from_fn_with_state((gateway.clone(), Arc::new(Requirements::of(&document))), auth::guard);
    let origins = match gateway.context.config.cors.allowed() {
        Some(origins) => AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok())),
        None => AllowOrigin::any(),
    };
    let cors = CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::LOCATION, header::RETRY_AFTER])
        .max_age(Duration::from_secs(600));
    api.route_layer(guard)
        .with_state(gateway.clone())
        .route("/openapi.json", get(Json(document)))
        .merge(health::routes(&gateway.context, &gateway.database))
        .layer(middleware::from_fn(speak_the_contract))
        .layer(cors)
}

/// Refuses other versions of the API, and turns the framework's own errors into Problems.
async fn speak_the_contract(request: Request, next: Next) -> Response {
    if request.headers().get("x-ai-platform-version").is_some_and(|version| version != "v1") {
        return Failure::from(Problem::invalid_field("X-AI-Platform-Version", "must be v1")).into_response();
    }
    let response = next.run(request).await;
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
