//! The stream that holds events until the collector has stored them. A message is JSON Lines of one tenant.

use async_nats::{
    Client,
    connection::State,
    jetstream::{
        self,
        message::PublishMessage,
        stream::{Config, DiscardPolicy},
    },
};

use crate::{Envelope, envelope::MAX_STORED_BYTES};

pub const STREAM: &str = "TELEMETRY";

/// Safe to repeat. A full stream refuses new events, and never drops old ones.
pub async fn provision(
    jetstream: &jetstream::Context,
    replicas: usize,
    max_bytes: i64,
) -> Result<(), async_nats::Error> {
    let config = Config {
        name: STREAM.to_owned(),
        subjects: vec!["telemetry.>".to_owned()],
        discard: DiscardPolicy::New,
        num_replicas: replicas,
        max_bytes,
        ..Config::default()
    };
    Ok(jetstream.create_or_update_stream(config).await.map(drop)?)
}

#[derive(Clone)]
pub struct Buffer(Client, jetstream::Context);

impl Buffer {
    pub fn new(jetstream: &jetstream::Context) -> Self {
        Self(jetstream.client(), jetstream.clone())
    }

    /// Returns once they are stored. False if NATS was given the same ones a moment ago, as when a producer retries.
    pub async fn add(&self, tenant: &str, events: &[Envelope]) -> Result<bool, async_nats::Error> {
        (self.0.connection_state() == State::Connected).then_some(()).ok_or("not connected")?;
        let (mut events, mut any_new) = (events.iter().peekable(), false);
        while events.peek().is_some() {
            let (mut lines, mut ids) = (String::new(), tenant.to_owned());
            while let Some(event) = events.next_if(|event| lines.len() + event.json.len() <= MAX_STORED_BYTES) {
                lines.extend([&event.json, "\n"]);
                ids.extend(["\n", &event.id]);
            }
            let (subject, message) = (format!("telemetry.{tenant}"), PublishMessage::build().payload(lines.into()));
            let named = message.clone().message_id(praxa_json::sha256_hex(ids));
            let ack = self.1.send_publish(subject.clone(), named).await?.await?;
            // A 2.10 cluster gives no position for the duplicate of a message that it has not replicated, and may yet drop.
            if ack.sequence == 0 {
                self.1.send_publish(subject, message).await?.await?;
            }
            any_new |= !ack.duplicate;
        }
        Ok(any_new)
    }

    /// Drops the messages up to and including this position.
    pub async fn trim(&self, position: u64) -> Result<(), async_nats::Error> {
        let stream = self.1.get_stream(STREAM).await?;
        let state = &stream.cached_info().state;
        if state.messages > 0 && state.first_sequence <= position {
            stream.purge().sequence(position + 1).await?;
        }
        Ok(())
    }
}
