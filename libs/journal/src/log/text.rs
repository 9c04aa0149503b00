//! A reply's text on its way to clients, ahead of its commit. It goes over core NATS, which stores nothing.

use std::time::Duration;

use async_nats::Subscriber;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{Stream, StreamExt};
use praxa_run::{
    Commit, RunKey,
    events::{Event, ModelStreamed, Record, event::Kind},
};
use prost::Message as _;

use super::{History, Log};
use crate::{
    Error,
    nats::{check_connection, hurry_subject, key_of, text_subject},
};

/// A worker that has not committed its text by then is taken to be gone.
const WORKER_PATIENCE: Duration = Duration::from_secs(2);

/// Why a run's worker is asked to commit the text that it has shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Hurry {
    /// A reader has missed some.
    ToRead = 0,
    /// Another service is about to append, so the worker is to reserve no sequences for a moment.
    ToWrite = 1,
}

pub struct Listener(Subscriber);

impl Log {
    /// `sequence` must be one that the caller's last commit reserved. A piece that is lost arrives with its commit.
    pub async fn show(&self, key: &RunKey, request_id: &str, sequence: u64, piece: ModelStreamed) {
        let events = vec![Event { kind: Some(Kind::ModelStreamed(piece)) }];
        let record =
            Record { request_id: request_id.to_owned(), first_sequence: sequence, events, ..Record::default() };
        self.send(text_subject(key), record.encode_to_vec()).await;
    }

    pub async fn listen(&self, key: &RunKey) -> Result<Listener, Error> {
        Ok(Listener(self.client.subscribe(text_subject(key)).await.map_err(Error::nats)?))
    }

    pub async fn hurry(&self, key: &RunKey, why: Hurry) {
        self.send(hurry_subject(key), vec![why as u8]).await;
    }

    /// Those for every run, whichever replica has it.
    pub async fn hurries(&self) -> Result<impl Stream<Item = (RunKey, Hurry)> + use<>, Error> {
        let requests = self.client.subscribe("hurry.*.*").await.map_err(Error::nats)?;
        Ok(requests.filter_map(|request| async move {
            let why = if *request.payload == [Hurry::ToWrite as u8] { Hurry::ToWrite } else { Hurry::ToRead };
            Some((key_of(&request.subject)?, why))
        }))
    }

    /// Reads on until the worker has given up its reserved sequences. False if it does not.
    pub(super) async fn await_worker(&self, history: &mut History) -> Result<bool, Error> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(4))
            .with_max_delay(Duration::from_millis(100))
            .with_total_delay(Some(WORKER_PATIENCE));
        for pause in pauses.without_max_times().build() {
            self.hurry(history.key(), Hurry::ToWrite).await;
            tokio::time::sleep(pause).await;
            self.catch_up(history).await?;
            if history.run().is_none_or(|run| run.reserved == 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Nothing queues up for a connection that is down.
    async fn send(&self, subject: String, payload: Vec<u8>) {
        if check_connection(&self.client).is_ok() {
            _ = self.client.publish(subject, payload.into()).await;
        }
    }
}

impl Listener {
    /// The next piece, in the shape of a commit of its own. Safe to cancel.
    pub async fn next(&mut self) -> Option<Commit> {
        Some(Commit { record: Record::decode(self.0.next().await?.payload).ok()?, hash: [0; 32] })
    }
}
