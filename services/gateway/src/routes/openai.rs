use axum::{
    Extension, Json,
    extract::{Path, Request},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Problem,
    openai::{ChatCompletion, ChatRequest, ListedModel, ModelList},
    run::{Links, Status},
};
use praxa_journal::{Error, Follower, History};
use praxa_service::{Failure, Result, access};

use crate::{
    App, Gateway, admission,
    auth::Who,
    chat_request::no_such_model,
    completion::Completion,
    extract::{BodyRoom, read_json},
    sse::{self, Source},
};

/// Run a chat completion
///
/// It is an ordinary run, governed and billed. If it is not streamed and parks, the answer says where to approve.
#[utoipa::path(post, path = "/v1/chat/completions", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])),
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
    let mut request: ChatRequest = gateway.bodies.read(&body)?;
    let (model, streams) = (request.model.clone(), request.stream == Some(true));
    let includes_usage = request.stream_options.take().is_some_and(|options| options.include_usage == Some(true));
    let submission = gateway.read_chat(&principal, &headers, &body, request).await?;
    drop(body);

    let key = admission::run_key(&principal, submission.idempotency_key.as_deref());
    let follower = gateway.log.follow(&key).await?;
    let admission = gateway.admissions.admit(&principal, &key, submission).await?;
    let run = admission.history.run().ok_or_else(access::no_such_run)?;
    let completion = Completion::new(run, model, &origin(&headers), includes_usage);
    let response = if streams {
        let source = Source::after_admission(&gateway, &principal.caller, follower, admission).await?;
        sse::respond(&gateway, source, completion)
    } else {
        drop(admission.opening);
        room.release();
        answer_whole(&gateway, follower, admission.history, completion).await.into_response()
    };
    let id = key.run.to_string();
    let headers = [
        ("location", Links::of(key.run).this),
        ("x-praxa-run-id", id.clone()),
        ("x-request-id", id),
        // The official clients send a request again after a 409 or a 5xx, and this run may have acted already.
        ("x-should-retry", "false".to_owned()),
    ];
    Ok((headers, response).into_response())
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

/// The run is let go while it is awaited, since its prompt may be large.
async fn answer_whole(
    gateway: &Gateway,
    mut follower: Follower,
    history: History,
    completion: Completion,
) -> Result<Json<ChatCompletion>> {
    let (key, mut position) = (history.key().clone(), history.position);
    let mut status = history.run().ok_or_else(access::no_such_run)?.status();
    drop(history);
    let goes_on = |status| matches!(Status::from(status), Status::Queued | Status::Running);
    loop {
        // A read that fails is tried again at the next notice.
        if !goes_on(status)
            && let Ok(history) = gateway.log.load_through(&key, position).await
            && let Some(run) = history.run().filter(|run| !goes_on(run.status()))
        {
            return Ok(Json(completion.whole(run)?));
        }
        let stopping = || Failure::from(Problem::unavailable("The run goes on, but this gateway is stopping, and"));
        let notice =
            gateway.context.shutdown.run_until_cancelled(follower.notice(position)).await.ok_or_else(stopping)?;
        let tail = match follower.read(notice, position).await {
            Err(Error::TooNew) => return Err(Error::TooNew.into()),
            read => read.unwrap_or_default(),
        };
        (position, status) =
            (tail.end.max(position), tail.commits().last().map_or(status, |commit| commit.record.status()));
    }
}

/// As the caller reached us. It goes back to that caller alone.
fn origin(headers: &HeaderMap) -> String {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    text(header::HOST.as_str()).map(|host| format!("{scheme}://{host}")).unwrap_or_default()
}
