//! What the journal keeps in NATS.

mod client;
mod message;
mod names;
mod objects;

use async_nats::{
    Client,
    connection::State,
    jetstream::{
        object_store,
        stream::{Config, DiscardPolicy, Republish, StorageType},
    },
};
pub use client::NatsClient;
use futures::future::BoxFuture;
pub use message::{Message, found};
pub use names::*;
pub use objects::Objects;

use crate::Error;

/// Without this, a request would wait out its timeout in the client's buffer.
pub fn check_connection(client: &Client) -> Result<(), Error> {
    (client.connection_state() == State::Connected).then_some(()).ok_or_else(|| Error::nats("not connected"))
}

/// Where a stream ends now.
pub fn last_position<'a>(client: &'a NatsClient, stream: &'a str) -> BoxFuture<'a, Result<u64, Error>> {
    Box::pin(async move {
        check_connection(client)?;
        let stream = client.jetstream.get_stream(stream).await.map_err(Error::nats)?;
        Ok(stream.cached_info().state.last_sequence)
    })
}

pub async fn provision(
    client: &NatsClient,
    replicas: usize,
    max_bytes: i64,
    file_bytes: Option<i64>,
) -> Result<(), Error> {
    let jetstream = &client.jetstream;
    let config = Config {
        name: STREAM.to_owned(),
        subjects: vec!["runs.>".to_owned()],
        storage: StorageType::File,
        // It refuses new messages when it is full, and never drops old ones by itself.
        discard: DiscardPolicy::New,
        num_replicas: replicas,
        max_bytes,
        republish: Some(Republish {
            source: "runs.>".to_owned(),
            destination: "live.>".to_owned(),
            headers_only: false,
        }),
        ..Config::default()
    };
    jetstream.create_or_update_stream(config).await.map_err(Error::nats)?;
    for (name, max_bytes) in [(CONTENT_BUCKET, max_bytes), (FILES_BUCKET, file_bytes.unwrap_or(-1))] {
        if jetstream.get_object_store(name).await.is_err() {
            let bucket = object_store::Config {
                bucket: name.to_owned(),
                num_replicas: replicas,
                max_bytes,
                ..Default::default()
            };
            jetstream.create_object_store(bucket).await.map_err(Error::nats)?;
        }
        let chunks = jetstream.get_stream(format!("OBJ_{name}")).await.map_err(Error::nats)?;
        let config = Config { max_bytes, num_replicas: replicas, ..chunks.cached_info().config.clone() };
        jetstream.update_stream(config).await.map_err(Error::nats)?;
    }
    Ok(())
}
