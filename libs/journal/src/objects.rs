//! Values too large for a message.

use std::sync::Arc;

use async_nats::jetstream::{
    self,
    object_store::{DeleteErrorKind, InfoErrorKind, ObjectStore},
    stream::Stream,
};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use tokio::sync::OnceCell;

use crate::Error;

/// One bucket of the object store.
#[derive(Clone)]
pub struct Objects(Arc<Bucket>);

struct Bucket {
    name: &'static str,
    jetstream: jetstream::Context,
    chunks: Stream<()>,
    store: OnceCell<ObjectStore>,
}

impl Objects {
    pub async fn new(jetstream: jetstream::Context, name: &'static str) -> Result<Self, Error> {
        let chunks = jetstream.get_stream_no_info(format!("OBJ_{name}")).await.map_err(Error::nats)?;
        Ok(Self(Arc::new(Bucket { name, jetstream, chunks, store: OnceCell::new() })))
    }

    pub fn stream(&self) -> &Stream<()> {
        &self.0.chunks
    }

    pub async fn put(&self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        self.store().await?.put(name, &mut bytes).await.map(drop).map_err(Error::nats)
    }

    /// Reads the chunks one by one. The client's own reader leaves a consumer behind for each object, and a server
    /// allows only so many.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let info = match self.store().await?.info(name).await {
            Ok(info) if !info.deleted => info,
            Err(error) if error.kind() != InfoErrorKind::NotFound => return Err(Error::nats(error)),
            _ => return Ok(None),
        };
        let subject = format!("$O.{}.C.{}", self.0.name, info.nuid);
        let (mut bytes, mut position) = (Vec::with_capacity(info.size), 0);
        for _ in 0..info.chunks {
            let chunk =
                self.0.chunks.get_first_raw_message_by_subject(&subject, position + 1).await.map_err(Error::nats)?;
            bytes.extend_from_slice(&chunk.payload);
            position = chunk.sequence;
        }
        Ok(Some(bytes))
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        match self.store().await?.delete(name).await {
            Err(error) if error.kind() != DeleteErrorKind::NotFound => return Err(Error::nats(error)),
            _ => {}
        }
        // The store would keep a marker of the deletion for ever.
        let marker = format!("$O.{}.M.{}", self.0.name, URL_SAFE.encode(name));
        self.0.chunks.purge().filter(marker).await.map(drop).map_err(Error::nats)
    }

    async fn store(&self) -> Result<&ObjectStore, Error> {
        self.0.store.get_or_try_init(|| self.0.jetstream.get_object_store(self.0.name)).await.map_err(Error::nats)
    }
}

/// The hash is salted, so an object belongs to exactly one commit.
pub(crate) fn content_name(key: &praxa_run::RunKey, content_hash: &[u8]) -> String {
    format!("{}/{}/{}", key.tenant, key.run, hex::encode(content_hash))
}
