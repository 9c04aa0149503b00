//! Values too large for a message.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_nats::jetstream::{
    object_store::{DeleteErrorKind, InfoErrorKind, ObjectInfo, ObjectStore},
    stream::Stream,
};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use futures::{TryStreamExt, future::BoxFuture};
use tokio::sync::OnceCell;

use super::{NatsClient, check_connection, found};
use crate::Error;

/// How many subjects NATS lists in one answer. A listing in several could skip one.
const SUBJECTS_PER_PAGE: usize = 100_000;

/// One bucket of the object store.
#[derive(Clone)]
pub struct Objects(Arc<Bucket>);

struct Bucket {
    name: &'static str,
    client: NatsClient,
    chunks: Stream<()>,
    store: OnceCell<ObjectStore>,
}

impl Objects {
    pub async fn new(client: &NatsClient, name: &'static str) -> Result<Self, Error> {
        let chunks = client.jetstream.get_stream_no_info(format!("OBJ_{name}")).await;
        let chunks = chunks.map_err(Error::nats)?;
        Ok(Self(Arc::new(Bucket { name, client: client.clone(), chunks, store: OnceCell::new() })))
    }

    pub fn stream(&self) -> &Stream<()> {
        &self.0.chunks
    }

    pub fn put<'a>(&'a self, name: &'a str, mut bytes: &'a [u8]) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move { self.store().await?.put(name, &mut bytes).await.map(drop).map_err(Error::nats) })
    }

    /// Reads the chunks one by one. The client's own reader leaves a consumer behind for each object, and a server
    /// allows only so many.
    pub fn get<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Vec<u8>>, Error>> {
        Box::pin(async move {
            let Some(info) = self.info(name).await? else { return Ok(None) };
            let subject = format!("$O.{}.C.{}", self.0.name, info.nuid);
            let (mut bytes, mut position) = (Vec::with_capacity(info.size), 0);
            for _ in 0..info.chunks {
                let chunk = self
                    .0
                    .chunks
                    .get_first_raw_message_by_subject(&subject, position + 1)
                    .await
                    .map_err(Error::nats)?;
                bytes.extend_from_slice(&chunk.payload);
                position = chunk.sequence;
            }
            Ok(Some(bytes))
        })
    }

    pub fn delete<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            match self.store().await?.delete(name).await {
                Err(error) if error.kind() != DeleteErrorKind::NotFound => return Err(Error::nats(error)),
                _ => {}
            }
            // The store would keep a marker of the deletion for ever.
            let marker = format!("$O.{}.M.{}", self.0.name, URL_SAFE.encode(name));
            self.0.chunks.purge().filter(marker).await.map(drop).map_err(Error::nats)
        })
    }

    pub async fn names(&self) -> Result<Vec<String>, Error> {
        let decode = |token: String| String::from_utf8(URL_SAFE.decode(token).ok()?).ok();
        Ok(self.tokens_under("M").await?.into_iter().filter_map(decode).collect())
    }

    pub async fn is_older(&self, name: &str, age: Duration) -> Result<bool, Error> {
        Ok(self
            .info(name)
            .await?
            .and_then(|info| info.modified)
            .is_some_and(|at| SystemTime::from(at) + age <= SystemTime::now()))
    }

    /// Removes the chunks of uploads that stopped `age` ago without becoming an object.
    pub async fn purge_cut_off(&self, age: Duration) -> Result<(), Error> {
        let (mut uploads, names) = (HashSet::<String>::from_iter(self.tokens_under("C").await?), self.names().await?);
        if uploads.len() <= names.len() || uploads.len() >= SUBJECTS_PER_PAGE {
            return Ok(());
        }
        for name in names {
            self.info(&name).await?.inspect(|info| _ = uploads.remove(&info.nuid));
        }
        for subject in uploads.iter().map(|upload| format!("$O.{}.C.{upload}", self.0.name)) {
            let last = found(self.0.chunks.get_last_raw_message_by_subject(&subject).await)?;
            if last.is_some_and(|chunk| crate::now_ms() - chunk.stored_at_ms >= age.as_millis() as i64) {
                self.0.chunks.purge().filter(subject).await.map_err(Error::nats)?;
            }
        }
        Ok(())
    }

    /// The store keeps descriptions under `M`, by encoded name, and chunks under `C`, by upload.
    async fn tokens_under(&self, kind: &str) -> Result<Vec<String>, Error> {
        check_connection(&self.0.client)?;
        let prefix = format!("$O.{}.{kind}.", self.0.name);
        let subjects = self.0.chunks.info_with_subjects(format!("{prefix}>")).await.map_err(Error::nats)?;
        subjects.map_ok(|(subject, _)| subject[prefix.len()..].to_owned()).try_collect().await.map_err(Error::nats)
    }

    async fn info(&self, name: &str) -> Result<Option<ObjectInfo>, Error> {
        match self.store().await?.info(name).await {
            Err(error) if error.kind() != InfoErrorKind::NotFound => Err(Error::nats(error)),
            answer => Ok(answer.ok().filter(|info| !info.deleted)),
        }
    }

    async fn store(&self) -> Result<&ObjectStore, Error> {
        check_connection(&self.0.client)?;
        let open = async || self.0.client.jetstream.get_object_store(self.0.name).await;
        self.0.store.get_or_try_init(open).await.map_err(Error::nats)
    }
}
