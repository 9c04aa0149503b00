//! OpenAI's Chat Completions and Responses APIs. Each request is a run.

mod chain;
pub mod chat;
mod files;
mod messages;
mod narration;
mod request;
pub mod response_request;
pub mod responses;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use narration::{Answer, Manner, Narration, Piece};
use praxa_contract::run::Links;
use praxa_service::{Failure, Result};
pub use request::no_such_model;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    Gateway,
    admission::{self, Submission},
    extract::BodyRoom,
    principal::Principal,
    sse,
    waiters::{self, Joining},
};

/// How long a request waits for an identical one's connection to be seen as closed.
const CLOSING: Duration = Duration::from_millis(200);

/// One API's shapes.
pub trait Wire: Send + 'static {
    fn begin(&mut self, run: Uuid, created_at_ms: i64);
    fn whole(&self, answer: Answer) -> Value;
    fn opening(&mut self) -> String;
    fn frames(&mut self, piece: Piece) -> String;
}

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub principal: Arc<Principal>,
    pub headers: HeaderMap,
    pub room: BodyRoom,
    pub streams: bool,
}

impl Exchange {
    pub async fn run(self, mut submission: Submission, mut wire: impl Wire) -> Result<Response> {
        let (gateway, manner) = (&self.gateway, Manner::of(&submission.terms, self.streams));
        let mut key = admission::run_key(&self.principal, submission.idempotency_key.as_deref());
        let mut waiter = None;
        if manner.has_own_loop && submission.idempotency_key.is_none() {
            // A client that says that it is retrying may have lost its gateway, whose hold must lapse first.
            let is_retry = self.headers.get("x-stainless-retry-count").is_some_and(|count| count != "0");
            let joining =
                Joining::Alone { patience: if is_retry { waiters::HOLD + waiters::RENEWAL } else { CLOSING } };
            let entered =
                gateway.waiters.enter(&self.principal.caller, &submission.terms.request_hash, joining).await?;
            key = waiter.insert(entered).key.clone();
            submission.idempotency_key = Some(key.run.to_string());
        }
        let admitted = gateway.admit_and_tell(&self.principal, &key, submission, self.streams).await;
        let (events, _) = waiters::leave_if_refused(waiter.as_ref(), admitted).await?;
        self.room.release();
        wire.begin(key.run, events.watch.created_at_ms());

        let mut narration = Narration::new(self.gateway, self.principal, self.headers, events, waiter, manner);
        let (response, may_retry) = if self.streams {
            (stream(narration, wire), false)
        } else {
            let answer = narration.whole().await.map(|answer| Json(wire.whole(answer))).map_err(Failure::from);
            let may_retry = narration.can_be_joined() && answer.as_ref().is_err_and(|failure| failure.0.retryable);
            (answer.into_response(), may_retry)
        };
        let headers = [
            ("location", Links::of(key.run).this),
            ("x-praxa-run-id", key.run.to_string()),
            ("x-request-id", key.run.to_string()),
            // The official clients send a request again after a 409 or a 5xx, and this run may have acted already.
            ("x-should-retry", may_retry.to_string()),
        ];
        Ok((headers, response).into_response())
    }
}

fn stream(mut narration: Narration, mut wire: impl Wire) -> Response {
    let frames = async_stream::stream! {
        yield wire.opening();
        loop {
            match narration.next().await {
                // An agent's framework may count only what its parser takes, and comments are not that.
                Piece::Idle if !narration.manner.has_own_loop => yield sse::HEARTBEAT.to_owned(),
                end @ Piece::End(_) => break yield wire.frames(end),
                piece => yield wire.frames(piece),
            }
        }
    };
    sse::event_stream(Body::from_stream(futures::StreamExt::map(frames, Ok::<_, Infallible>)))
}
