use axum::{Json, extract::Path, http::HeaderMap};
use praxa_contract::{
    Identifier, Problem,
    access::Scope,
    message::{MessageRequest, MessageTaken, PendingQuestion},
};
use praxa_journal::{History, now_ms};
use praxa_json::canonical_hash;
use praxa_run::{
    Chain, Input, Refusal, Run,
    events::{ChildAsked, MessageReceived, QuestionAnswered},
};
use praxa_service::{Failure, Result, access, family};
use serde_json::json;

use crate::{
    App, Gateway,
    auth::Who,
    extract::{Body, idempotency_key},
};

/// Answer a run's question, or steer it
///
/// With no question pending, the message steers. A reply in progress and the calls that have not started are withdrawn,
/// a write in flight is awaited, and the model goes on with the message. Another subject's run takes `runs:write`.
#[utoipa::path(post, path = "/v1/runs/{id}/messages", tag = "Runs",
    security(("ApiKeyAuth" = ["runs:write"]), ("ApiKeyAuth" = ["execute:write"])),
    params(("id" = String, Path),
        ("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "The same key and text are taken once.")),
    request_body = MessageRequest,
    responses((status = 200, description = "The message is in the run's log.", body = MessageTaken)))]
pub async fn send_message(
    gateway: App,
    principal: Who,
    Path(id): Path<String>,
    headers: HeaderMap,
    Body(request): Body<MessageRequest>,
) -> Result<Json<MessageTaken>> {
    let (caller, log) = (&principal.caller, &gateway.log);
    let mut history = access::load_visible(log, caller, &gateway.runs.resolve(caller, &id).await?).await?;
    let run = history.run().ok_or_else(access::no_such_run)?;
    if run.terms.subject != caller.subject {
        principal.require(Scope::RunsWrite, "Another subject's run")?;
    }
    if request.text.trim().is_empty() && request.decline != Some(true) {
        return Err(Problem::invalid_field("text", "is empty").into());
    }
    let key = idempotency_key(&headers)?.or(request.idempotency_key.clone().map(|key| key.0));
    let key_hash = key.map(|key| canonical_hash(&json!([caller.subject, key]))).unwrap_or_default();
    let said = MessageReceived { by: caller.subject.clone(), key_hash, text: request.text.clone() };

    let earlier = earlier_sending(&gateway, &history, &said).await?;
    let replayed = earlier.is_some();
    let tool_call_id = match earlier {
        Some(answered) => answered,
        None => deliver(&gateway, &mut history, said, &request).await?,
    };
    // If this fails the caller sends the message again, and the rest of the family is told then.
    family::tell(log, &history.chain).await?;
    log.catch_up(&mut history).await?;
    let status = history.run().ok_or_else(access::no_such_run)?.status().into();
    Ok(Json(MessageTaken { run_id: history.key().run, tool_call_id, status, replayed }))
}

/// If its key has been used, the question that it then answered, if any. That may have been a descendant's.
async fn earlier_sending(gateway: &Gateway, root: &History, said: &MessageReceived) -> Result<Option<Option<String>>> {
    if said.key_hash.is_empty() {
        return Ok(None);
    }
    for (prefix, history) in family::load_all(&gateway.log, root.clone()).await? {
        match history.run().and_then(|run| run.said_with_key(&said.key_hash)) {
            Some((text, _)) if text != said.text && !history.is_erased => {
                return Err(Problem::conflict("This idempotency key was used with a different text.").into());
            }
            Some((_, question)) => return Ok(Some(question.map(|id| format!("{prefix}{id}")))),
            None => {}
        }
    }
    Ok(None)
}

fn question_meant(run: &Run, request: &MessageRequest) -> Result<Option<ChildAsked>, Problem> {
    let mut pending = run.pending_questions();
    pending.retain(|asked| request.tool_call_id.as_ref().is_none_or(|id| *id == asked.path));
    match pending.len() {
        0 if request.tool_call_id.is_some() || request.decline == Some(true) => Err(Refusal::NoSuchQuestion.into()),
        0 | 1 => Ok(pending.pop()),
        count => Err(Problem::conflict(format!("{count} questions wait. Name one with toolCallId."))),
    }
}

/// An answer goes in the log of the run whose question it is. Returns that question's id.
async fn deliver(
    gateway: &Gateway,
    root: &mut History,
    said: MessageReceived,
    request: &MessageRequest,
) -> Result<Option<String>> {
    let (run, key_hash) = (root.run().ok_or_else(access::no_such_run)?, said.key_hash.clone());
    let (question, mut below) = (question_meant(run, request)?, None);
    let input = match &question {
        None => Input::Steer(said),
        Some(asked) => {
            let is_declined = request.decline == Some(true);
            let form = if is_declined { None } else { PendingQuestion::of(asked).form_of(&said.text)? };
            if asked.path.contains('.') {
                below = Some(gateway.log.load(&run.key.relative(&asked.run_id)).await?);
            }
            let (form_json, MessageReceived { by, key_hash, text }) =
                (form.map(|form| form.to_string()).unwrap_or_default(), said);
            Input::Answer {
                question_id: asked.path.rsplit('.').next().unwrap_or_default().to_owned(),
                answer: QuestionAnswered { call_id: String::new(), by, key_hash, is_declined, text, form_json },
            }
        }
    };
    let inputs = [input];
    let decide = |chain: &Chain| match chain.run.as_ref().and_then(|run| run.said_with_key(&key_hash)) {
        // The same request, sent twice at once.
        Some(_) => Ok(None),
        None => chain.decide(&inputs, now_ms()).map_err(|refusal| Failure::from(Problem::from(refusal))),
    };
    gateway.log.update(below.as_mut().unwrap_or(root), decide).await?;
    if let Some(below) = below {
        // The answer stands if this fails, and a worker then makes the report.
        _ = family::tell_ancestors(&gateway.log, &below.chain).await;
    }
    Ok(question.map(|asked| asked.path))
}
