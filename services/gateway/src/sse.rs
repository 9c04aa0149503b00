//! A run's events as Server-Sent Events.

use std::{convert::Infallible, sync::Arc, time::Duration};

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
use praxa_journal::{Error, Follower, Tail, now_ms};
use praxa_proto::api::Caller;
use praxa_run::{Commit, RunKey};
use praxa_service::{Result, access};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{Gateway, admission::Admission};

const HEARTBEAT: &str = ": heartbeat\n\n";

/// Turns a run's events into one client's frames.
pub trait Render: Send + 'static {
    fn opening(&mut self) -> Option<String>;
    fn show(&mut self, event: Event) -> Option<String>;

    /// The last frame of a stream that ends before its run does.
    fn cut_off(&self) -> Option<String> {
        None
    }
}

/// The events as the contract has them.
#[derive(Default)]
pub struct View {
    /// Only events after this sequence are sent.
    pub after: u64,
    pub replayed: bool,
    /// For a turn that resumes a run: its own request id, under which the stream opens anew.
    pub resumed_as: Option<String>,
}

/// A run's log so far, and a follower that was listening before it was read.
pub struct Source {
    pub follower: Follower,
    pub backlog: Tail,
}

impl Source {
    /// `follower` is from before the admission. A replay has no opening, and is read from the log.
    pub async fn after_admission(
        gateway: &Gateway,
        caller: &Caller,
        follower: Follower,
        admission: Admission,
    ) -> Result<Self> {
        match admission.opening {
            Some(opening) => Ok(Self { follower, backlog: opening.into() }),
            None => Self::open(gateway, caller, admission.history.key()).await,
        }
    }

    pub async fn open(gateway: &Gateway, caller: &Caller, key: &RunKey) -> Result<Self> {
        let follower = gateway.log.follow(key).await?;
        let backlog = gateway.log.read_after(key, 0).await?;
        let is_visible = backlog.commits().find_map(Commit::admission).is_some_and(|terms| access::sees(caller, terms));
        if is_visible { Ok(Self { follower, backlog }) } else { Err(access::no_such_run()) }
    }
}

struct Feed<R> {
    view: R,
    client: mpsc::Sender<Bytes>,
    stall_timeout: Duration,
    sent_at: Instant,
}

pub fn respond(gateway: &Arc<Gateway>, source: Source, view: impl Render) -> Response {
    let (client, mut frames) = mpsc::channel(4);
    let (settings, shutdown) = (gateway.context.config.streaming.clone(), gateway.context.shutdown.clone());
    let mut feed = Feed { view, client, stall_timeout: settings.stall_timeout_seconds.0, sent_at: Instant::now() };
    let mut feeding = Box::pin(async move {
        if shutdown.run_until_cancelled(feed.run(source, settings.heartbeat_seconds.0)).await.is_none() {
            feed.send(feed.view.cut_off()?).await?;
        }
        Some(())
    });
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
        let events =
            tail.entries.iter().flat_map(|entry| public_events(&entry.commit).map(|event| (entry.key.run, event)));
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

fn event_stream(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}

impl<R: Render> Feed<R> {
    /// Ends with the run, or when the client leaves or stalls. Nothing is buffered for a client beyond a few frames.
    async fn run(&mut self, Source { mut follower, mut backlog }: Source, heartbeat: Duration) -> Option<()> {
        if let Some(opening) = self.view.opening() {
            self.send(opening).await?;
        }
        let mut position = 0;
        loop {
            position = backlog.end.max(position);
            for commit in backlog.entries.drain(..).map(|entry| entry.commit) {
                let frames: String = public_events(&commit).filter_map(|event| self.view.show(event)).collect();
                if !frames.is_empty() {
                    self.send(frames).await?;
                }
                (!commit.is_terminal()).then_some(())?;
            }
            tokio::select! {
                notice = follower.notice(position) => match follower.read(notice, position).await {
                    // The client comes back, in time to a replica that can read it.
                    Err(Error::TooNew) => return self.send(self.view.cut_off()?).await,
                    // A read that fails is tried again at the next notice, which a silence also brings.
                    read => backlog = read.unwrap_or_default(),
                },
                () = sleep_until(self.sent_at + heartbeat) => self.send(HEARTBEAT.to_owned()).await?,
                () = self.client.closed() => return None,
            }
        }
    }

    async fn send(&mut self, frames: String) -> Option<()> {
        self.client.send_timeout(frames.into(), self.stall_timeout).await.ok()?;
        self.sent_at = Instant::now();
        Some(())
    }
}

impl Render for View {
    fn opening(&mut self) -> Option<String> {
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
    let json = serde_json::to_string(value).expect("events are JSON");
    let json = json.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
    format!("data: {json}\n\n")
}
