use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use praxa_contract::event::Event;
use sse_stream::{Sse, SseStream};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Method};

/// How long a gateway that is away is waited for.
const PATIENCE: Duration = Duration::from_secs(60);

/// A run's events, each once and in order, across dropped connections.
pub struct Events {
    client: Client,
    run_id: String,
    last_sequence: u64,
    has_ended: bool,
    frames: Option<BoxStream<'static, Result<Sse, sse_stream::Error>>>,
}

impl Client {
    pub fn events(&self, run_id: &str) -> Events {
        Events { client: self.clone(), run_id: run_id.to_owned(), last_sequence: 0, has_ended: false, frames: None }
    }
}

impl Events {
    /// `None` after the terminal event. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        while !self.has_ended {
            let frames = match &mut self.frames {
                Some(frames) => frames,
                None => self.frames.insert(Self::connect(&self.client, &self.run_id, self.last_sequence).await?),
            };
            let Some(Ok(frame)) = frames.next().await else {
                self.frames = None;
                sleep(Duration::from_millis(200)).await;
                continue;
            };
            if let Some(data) = frame.data {
                let event: Event = serde_json::from_str(&data)
                    .map_err(|error| Error::Unexpected(format!("an event cannot be read: {error}")))?;
                (self.last_sequence, self.has_ended) = (event.sequence, event.body.is_terminal());
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    async fn connect(
        client: &Client,
        run_id: &str,
        after: u64,
    ) -> Result<BoxStream<'static, Result<Sse, sse_stream::Error>>, Error> {
        // A gateway that has never answered is more likely a wrong address than a restart.
        let deadline = Instant::now() + if after == 0 { Duration::from_secs(3) } else { PATIENCE };
        loop {
            match client
                .send(client.request(Method::GET, &["v1", "runs", run_id, "events"]).header("last-event-id", after))
                .await
            {
                Err(error) if error.is_passing() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(500)).await
                }
                answer => return Ok(SseStream::from_bytes_stream(answer?.bytes_stream()).boxed()),
            }
        }
    }
}
