//! The routes, their OpenAPI document, and what is done around every request.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    http::{Method, header},
    middleware,
    routing::get,
};
use praxa_contract::{Problem, event::Event, openai::ChatFailure, telemetry::IngestFailure};
use praxa_service::health;
use serde_json::{Value, json};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::{
    Gateway,
    auth::{self, Requirements},
    dialect::{self, Dialect},
    routes,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Praxa Fabric",
        description = "An independent implementation of the published Praxa Execution Fabric API."
    ),
    components(schemas(Problem, Event, IngestFailure, ChatFailure))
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
    // Generators read a choice of combinations, but not a combination that has a choice in it.
    let schemas = &mut document["components"]["schemas"];
    let kinds = schemas["Pending"]["oneOf"].as_array().cloned().unwrap_or_default();
    let common = schemas["InboxItem"]["allOf"][1].take();
    let kinds = kinds.iter().map(|kind| json!({"allOf": [kind["allOf"][0], kind["allOf"][1], common]}));
    schemas["InboxItem"] =
        json!({"description": schemas["InboxItem"]["description"], "oneOf": kinds.collect::<Vec<_>>()});
    schemas["Page_InboxItem"]["properties"]["data"]["items"] = json!({"$ref": "#/components/schemas/InboxItem"});
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in operations.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            if let Some(event) = operation.pointer_mut("/responses/200/content/text~1event-stream/schema") {
                let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": event});
                *event = json!({"description": "One frame.", "type": "object", "properties": {"id": {"type": "string"}, "data": data}});
            }
            operation["responses"]["default"] =
                json!({"description": "An error.", "content": Dialect::of(path).error_content()});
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
        .expose_headers([
            header::LOCATION,
            header::RETRY_AFTER,
            header::HeaderName::from_static("x-praxa-run-id"),
            header::HeaderName::from_static("x-should-retry"),
        ])
        .max_age(Duration::from_secs(600));
    api.route_layer(guard)
        .route_layer(middleware::from_fn(praxa_service::telemetry::observe_http))
        .with_state(gateway.clone())
        .route("/openapi.json", get(Json(document)))
        .merge(crate::console::routes())
        .merge(health::routes(&gateway.context, &gateway.database, &crate::SCHEMA))
        .layer(middleware::from_fn(dialect::speak))
        .layer(cors)
}
