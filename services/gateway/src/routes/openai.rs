use axum::{
    Json,
    extract::{Path, Request},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use praxa_contract::{
    Problem,
    openai::{ChatCompletion, ChatRequest, ListedModel, ModelList},
    run::{Links, Status},
};
use praxa_journal::{Follower, RunLog};
use praxa_service::{Failure, Outcome, access};

use crate::{
    App, Gateway,
    admission::{self, no_such_model},
    auth::Who,
    completion::Completion,
    extract::read_json,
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
    headers: HeaderMap,
    request: Request,
) -> Outcome<Response> {
    let body = read_json(request).await?;
    let mut request: ChatRequest = gateway.bodies.read(&body)?;
    let (model, streams) = (request.model.clone(), request.stream == Some(true));
    let includes_usage = request.stream_options.take().is_some_and(|options| options.include_usage == Some(true));
    let submission = gateway.read_chat(&principal, &headers, &body, request).await?;
    drop(body);

    let key = admission::run_key(&principal, submission.idempotency_key.as_deref());
    let follower = gateway.context.journal.follow(&key).await?;
    let admission = gateway.admit(&principal, &key, submission).await?;
    let run = admission.log.run().ok_or_else(access::no_such_run)?;
    let completion = Completion::new(run, model, &origin(&headers), includes_usage);
    let response = if streams {
        let source = Source::after_admission(&gateway, &principal.caller, follower, admission).await?;
        sse::respond(&gateway, source, completion)
    } else {
        answer_whole(&gateway, follower, admission.log, completion).await.into_response()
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
pub async fn list_models(gateway: App, principal: Who) -> Outcome<Json<ModelList>> {
    Ok(Json(ModelList { object: "list".to_owned(), data: models(&gateway, principal.tenant()).await? }))
}

/// Get a lane, model or agent
#[utoipa::path(get, path = "/v1/models/{id}", tag = "OpenAI", security(("ApiKeyAuth" = ["execute:write"])), params(("id" = String, Path)),
    responses((status = 200, description = "It can be used.", body = ListedModel)))]
pub async fn get_model(gateway: App, principal: Who, Path(id): Path<String>) -> Outcome<Json<ListedModel>> {
    let found = models(&gateway, principal.tenant()).await?.into_iter().find(|model| model.id == id);
    Ok(Json(found.ok_or_else(no_such_model)?))
}

async fn models(gateway: &Gateway, tenant: &str) -> Outcome<Vec<ListedModel>> {
    let config = &gateway.context.config;
    let query = sqlx::query_scalar(
        "select id from definitions where tenant_id = $1 and kind = 'agent' and is_current order by id",
    );
    let agents: Vec<String> = query.bind(tenant).fetch_all(&gateway.database).await?;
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

async fn answer_whole(
    gateway: &Gateway,
    mut follower: Follower,
    mut log: RunLog,
    completion: Completion,
) -> Outcome<Json<ChatCompletion>> {
    loop {
        let run = log.run().ok_or_else(access::no_such_run)?;
        if !matches!(Status::from(run.status()), Status::Queued | Status::Running) {
            return Ok(Json(completion.whole(run)?));
        }
        let stopping = || Failure::from(Problem::unavailable("The run goes on, but this gateway is stopping, and"));
        let notice =
            gateway.context.shutdown.run_until_cancelled(follower.notice(log.position)).await.ok_or_else(stopping)?;
        // A read that fails is tried again at the next notice.
        follower.read(notice, log.position).await.unwrap_or_default().iter().for_each(|entry| log.absorb(entry));
    }
}

/// As the caller reached us. It goes back to that caller alone.
fn origin(headers: &HeaderMap) -> String {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    text(header::HOST.as_str()).map(|host| format!("{scheme}://{host}")).unwrap_or_default()
}
