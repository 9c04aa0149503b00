//! A run's events as Server-Sent Events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use praxa_contract::{
    ApiVersion,
    event::{Event, EventBody, public_events},
    timestamp,
    webhook::WebhookPayload,
};
use praxa_journal::now_ms;
use praxa_service::Result;
use tokio::{sync::mpsc, time::Instant};

use crate::{Gateway, watch::Events};

pub const HEARTBEAT: &str = ": heartbeat\n\n";
/// Frames that are at hand go out together, up to about this much.
const WRITE_BYTES: usize = 32 << 10;

/// The events as the contract has them.
#[derive(Default)]
pub struct View {
    /// Only events after this sequence are sent.
    pub after: u64,
    pub replayed: bool,
    /// Later events are not waited for.
    pub is_snapshot: bool,
    /// For a turn that resumes a run: its own request id, under which the stream opens anew.
    pub resumed_as: Option<String>,
}

struct Feed {
    view: View,
    client: mpsc::Sender<Bytes>,
    stall_timeout: Duration,
    sent_at: Instant,
}

pub fn respond(gateway: &Gateway, events: Events, view: View) -> Response {
    let ((client, mut frames), settings) = (mpsc::channel(4), gateway.context.config.streaming.clone());
    let feed = Feed { view, client, stall_timeout: settings.stall_timeout_seconds.0, sent_at: Instant::now() };
    let mut feeding = Box::pin(feed.run(events, settings.heartbeat_seconds.0));
    // What is there already goes out in one write with the response's head.
    if (&mut feeding).now_or_never().is_none() {
        tokio::spawn(feeding);
    }

    let body = stream::poll_fn(move |context| frames.poll_recv(context).map(|frame| frame.map(Ok::<_, Infallible>)));
    event_stream(Body::from_stream(body))
}

/// Every run of a tenant from now on, as webhooks show them.
pub async fn respond_live(gateway: &Gateway, tenant: &str) -> Result<Response> {
    let frames = gateway.log.overhear(tenant).await?.map(|tail| {
        let told = tail.entries.iter().filter(|entry| !entry.commit.record.is_rehearsal);
        let events = told.flat_map(|entry| public_events(&entry.commit).map(|event| (entry.key.run, event)));
        events.map(|(run, event)| data_line(&WebhookPayload::new(run, &event))).collect::<String>()
    });
    let interval = tokio::time::interval(gateway.context.config.streaming.heartbeat_seconds.0);
    let heartbeats = stream::unfold(interval, |mut interval| async {
        interval.tick().await;
        Some((HEARTBEAT.to_owned(), interval))
    });
    let body = stream::select(frames, heartbeats).take_until(gateway.context.shutdown.clone().cancelled_owned());
    Ok(event_stream(Body::from_stream(body.map(Ok::<_, Infallible>))))
}

pub fn event_stream(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}

impl Feed {
    /// Ends with the run, or when the client leaves or stalls. Nothing is buffered for a client beyond a few frames.
    async fn run(mut self, mut events: Events, heartbeat: Duration) -> Option<()> {
        if let Some(opening) = self.view.opening() {
            self.send(opening).await?;
        }
        while !events.watch.status.has_ended() {
            let news = tokio::select! {
                // After a failure the client comes back, in time to a replica that can go on.
                news = events.next(self.sent_at + heartbeat) => news.ok()?,
                () = self.client.closed() => return None,
            };
            let mut frames = if news.is_none() { HEARTBEAT.to_owned() } else { String::new() };
            for event in news.unwrap_or_default() {
                frames.extend(self.view.show(event));
                if frames.len() >= WRITE_BYTES {
                    self.send(std::mem::take(&mut frames)).await?;
                }
            }
            if !frames.is_empty() {
                self.send(frames).await?;
            }
            if self.view.is_snapshot {
                break;
            }
        }
        Some(())
    }

    async fn send(&mut self, frames: String) -> Option<()> {
        self.client.send_timeout(frames.into(), self.stall_timeout).await.ok()?;
        self.sent_at = Instant::now();
        Some(())
    }
}

impl View {
    fn opening(&self) -> Option<String> {
        let (body, request_id) = (EventBody::RequestAccepted { replayed: self.replayed }, self.resumed_as.clone()?);
        Some(frame(&Event {
            body,
            api_version: ApiVersion::V1,
            request_id,
            sequence: self.after,
            at: timestamp(now_ms()),
        }))
    }

    fn show(&mut self, mut event: Event) -> Option<String> {
        self.after = Some(event.sequence).filter(|sequence| *sequence > self.after)?;
        if let EventBody::RequestAccepted { replayed } = &mut event.body {
            *replayed = self.replayed;
        }
        if let Some(request_id) = &self.resumed_as {
            event.request_id.clone_from(request_id);
        }
        Some(frame(&event))
    }
}

fn frame(event: &Event) -> String {
    format!("id: {}\n{}", event.sequence, data_line(event))
}

/// JSON leaves three line separators unescaped, at which some clients' line readers would split the frame.
pub fn data_line(value: &impl serde::Serialize) -> String {
    let mut json = serde_json::to_string(value).expect("events are JSON");
    if !json.is_ascii() {
        json = json.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
    }
    format!("data: {json}\n\n")
}
