use std::{ops::Deref, sync::Arc};

use async_nats::{Client, jetstream};

/// A connection, with the way to the JetStream that holds our streams.
#[derive(Clone)]
pub struct NatsClient {
    client: Client,
    pub jetstream: jetstream::Context,
    api_prefix: Arc<str>,
}

impl NatsClient {
    /// Without a domain, it is the JetStream of the server that the client is connected to.
    pub fn new(client: Client, domain: Option<&str>) -> Self {
        let api_prefix = domain.map_or("$JS.API".to_owned(), |domain| format!("$JS.{domain}.API"));
        Self { jetstream: jetstream::with_prefix(client.clone(), &api_prefix), client, api_prefix: api_prefix.into() }
    }

    /// For a request that the library's own calls do not cover.
    pub fn api_subject(&self, request: impl std::fmt::Display) -> String {
        format!("{}.{request}", self.api_prefix)
    }
}

impl Deref for NatsClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
