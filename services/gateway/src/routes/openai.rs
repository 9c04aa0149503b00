use axum::{
    Extension, Json,
    extract::{Path, Request},
    http::HeaderMap,
    response::Response,
};
use praxa_contract::openai::{ChatCompletion, ChatRequest, ListedModel, ModelList, ResponseRequest};
use praxa_service::Result;

use crate::{
    App, Gateway,
    auth::Who,
    extract::{BodyRoom, read_json},
    openai::{Exchange, chat, no_such_model, response_request, responses::Responses},
};

/// Run a chat completion
///
/// It is an ordinary run, governed and billed. With `tools`, it is held open until policy has let its calls go.
/// Without them, if it is not streamed and parks, the answer says where to approve.
#[utoipa::path(post, path = "/v1/chat/completions", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])),
    params(("X-Praxa-Context" = Option<String>, Header, nullable = false, description = "A task's `context`, as JSON.")),
    request_body = ChatRequest, responses((status = 200, description = "The answer, or its chunks.", headers(("X-Praxa-Run-Id" = String)),
        content((ChatCompletion = "application/json"), (Object = "text/event-stream")))))]
pub async fn create_chat_completion(
    gateway: App,
    principal: Who,
    Extension(room): Extension<BodyRoom>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response> {
    let body = read_json(request).await?;
    let request: ChatRequest = gateway.bodies.read(&body)?;
    let (wire, streams) = (chat::Chat::new(&request), request.stream == Some(true));
    let asked = chat::read(&gateway, &principal.caller, request).await?;
    let submission = gateway.read_openai(&principal, &headers, body, asked).await?;
    Exchange { gateway: gateway.0, principal: principal.0, headers, room, streams }.run(submission, wire).await
}

/// Create a response
///
/// OpenAI's Responses API. It is a run, as a chat completion is.
#[utoipa::path(post, path = "/v1/responses", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])),
    params(("X-Praxa-Context" = Option<String>, Header, nullable = false, description = "A task's `context`, as JSON.")),
    request_body = ResponseRequest, responses((status = 200, description = "The response, or its events.", headers(("X-Praxa-Run-Id" = String)),
        content((Object = "application/json"), (Object = "text/event-stream")))))]
pub async fn create_response(
    gateway: App,
    principal: Who,
    Extension(room): Extension<BodyRoom>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response> {
    let body = read_json(request).await?;
    let request: ResponseRequest = gateway.bodies.read(&body)?;
    let (wire, streams) = (Responses::new(&request), request.stream == Some(true));
    let asked = response_request::read(&gateway, &principal.caller, request).await?;
    let submission = gateway.read_openai(&principal, &headers, body, asked).await?;
    Exchange { gateway: gateway.0, principal: principal.0, headers, room, streams }.run(submission, wire).await
}

/// List the lanes, models and agents
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])),
    responses((status = 200, description = "All that `model` can name.", body = ModelList)))]
pub async fn list_models(gateway: App, principal: Who) -> Result<Json<ModelList>> {
    Ok(Json(ModelList { object: "list".to_owned(), data: models(&gateway, principal.tenant()).await? }))
}

/// Get a lane, model or agent
#[utoipa::path(get, path = "/v1/models/{id}", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])), params(("id" = String, Path)),
    responses((status = 200, description = "It can be used.", body = ListedModel)))]
pub async fn get_model(gateway: App, principal: Who, Path(id): Path<String>) -> Result<Json<ListedModel>> {
    let found = models(&gateway, principal.tenant()).await?.into_iter().find(|model| model.id == id);
    Ok(Json(found.ok_or_else(no_such_model)?))
}

async fn models(gateway: &Gateway, tenant: &str) -> Result<Vec<ListedModel>> {
    let config = &gateway.context.config;
    let agents = gateway.catalog.definitions.agent_ids(tenant).await?;
    let names = (config.lanes.keys().map(|id| (id, "lane")))
        .chain(config.models.keys().filter(|id| !config.lanes.contains_key(*id)).map(|id| (id, "model")))
        .chain(agents.iter().filter(|id| config.lane(id).is_none()).map(|id| (id, "agent")));
    let listed = |(id, kind): (&String, &str)| ListedModel {
        id: id.clone(),
        object: "model".to_owned(),
        created: 0,
        owned_by: kind.to_owned(),
    };
    Ok(names.map(listed).collect())
}
