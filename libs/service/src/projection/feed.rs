//! A stream's messages in batches, through a consumer that is asked only when a batch is wanted.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_nats::{
    StatusCode, Subscriber,
    jetstream::{
        self,
        consumer::{AckPolicy, DeliverPolicy, pull},
    },
};
use futures::{StreamExt, future::BoxFuture};
use praxa_journal::{Message, NatsClient};
use serde_json::json;

/// Below a subscription's buffer, so that none is dropped.
const MAX_BATCH: usize = 1000;
const MAX_BATCH_BYTES: usize = 8 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Feed {
    nats: NatsClient,
    next_subject: String,
    inbox: String,
    answers: Subscriber,
    pulls: u64,
    delivered: u64,
    /// How many more the stream had, as of the last message.
    pub pending: u64,
}

impl Feed {
    pub fn open<'a>(nats: &'a NatsClient, stream: &'a str, after: u64) -> BoxFuture<'a, anyhow::Result<Self>> {
        Box::pin(async move {
            let settings = pull::Config {
                deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
                ack_policy: AckPolicy::None,
                inactive_threshold: Duration::from_secs(30),
                memory_storage: true,
                num_replicas: 1,
                ..pull::Config::default()
            };
            let inbox = nats.new_inbox();
            let consumer = nats.jetstream.create_consumer_on_stream(settings, stream).await?;
            let next_subject =
                nats.api_subject(format_args!("CONSUMER.MSG.NEXT.{stream}.{}", consumer.cached_info().name));
            let answers = nats.subscribe(format!("{inbox}.*")).await?;
            Ok(Self { nats: nats.clone(), next_subject, inbox, answers, pulls: 0, delivered: 0, pending: 0 })
        })
    }

    /// What is there now. If nothing is, the first message to come within `patience`.
    pub fn next(&mut self, patience: Duration) -> BoxFuture<'_, anyhow::Result<Vec<Message>>> {
        Box::pin(async move {
            let at_hand = json!({"batch": MAX_BATCH, "max_bytes": MAX_BATCH_BYTES, "no_wait": true});
            match self.pull(at_hand, MAX_BATCH, Duration::ZERO).await? {
                batch if batch.is_empty() => {
                    self.pull(json!({"batch": 1, "expires": patience.as_nanos()}), 1, patience).await
                }
                batch => Ok(batch),
            }
        })
    }

    async fn pull(
        &mut self,
        request: serde_json::Value,
        most: usize,
        patience: Duration,
    ) -> anyhow::Result<Vec<Message>> {
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        self.nats.publish_with_reply(self.next_subject.clone(), reply.clone(), request.to_string().into()).await?;
        let mut batch = Vec::new();
        while batch.len() < most {
            let answer = tokio::time::timeout(patience + ANSWER_TIMEOUT, self.answers.next()).await;
            let message = answer.ok().flatten().context("the consumer has gone quiet")?;
            if let Some(status) = message.status {
                ensure!(status != StatusCode::NO_RESPONDERS, "the consumer is gone");
                // Newer servers follow a full batch with a status too.
                if message.subject.as_str() == reply {
                    break;
                }
                continue;
            }
            let message = jetstream::Message { message, context: self.nats.jetstream.clone() };
            let info = message.info().map_err(anyhow::Error::from_boxed)?;
            (self.delivered, self.pending) = (self.delivered + 1, info.pending);
            ensure!(info.consumer_sequence == self.delivered, "a delivery was lost");
            batch.push(Message::delivered(&message, &info));
        }
        Ok(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_status_that_follows_a_full_batch_does_not_answer_the_next_pull() {
        let folder = tempfile::TempDir::new().unwrap();
        let server = praxa_servers::Nats::start(folder.path(), "test").await.unwrap();
        let environment = crate::Environment([("PRAXA_NATS_URL".to_owned(), server.url())].into());
        let nats = crate::connect_nats(&environment, async_nats::ConnectOptions::new()).await.unwrap();
        let jetstream = &nats.jetstream;
        jetstream.create_stream("facts").await.unwrap();
        let publish = async || jetstream.publish("facts", "".into()).await.unwrap().await.unwrap();
        for _ in 0..MAX_BATCH {
            publish().await;
        }

        let mut feed = Feed::open(&nats, "facts", 0).await.unwrap();
        assert_eq!(feed.next(praxa_testkit::PATIENCE).await.unwrap().len(), MAX_BATCH);
        let later = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            publish().await.sequence
        };
        let (batch, position) = tokio::join!(feed.next(praxa_testkit::PATIENCE), later);
        assert_eq!(Vec::from_iter(batch.unwrap().iter().map(|message| message.position)), [position]);
    }
}
