use std::collections::BTreeMap;

use praxa_config::Config;
use praxa_journal::Log;
use praxa_servers::{Nats, Postgres};
use praxa_service::{Context, Environment, Schema, grpc};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::{eventually, installed};

pub const TENANT: &str = "ten_0123456789abcdef0123456789abcdef";

/// One test's own NATS and PostgreSQL. A server that is not installed fails the test.
pub struct Backing {
    pub nats: Nats,
    pub postgres: Postgres,
    pub variables: BTreeMap<String, String>,
    pub directory: TempDir,
}

impl Backing {
    pub async fn start() -> Self {
        Self::with_passwords("test", "test").await
    }

    pub async fn with_passwords(nats: &str, postgres: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let (nats, postgres) =
            tokio::try_join!(Nats::start(directory.path(), nats), Postgres::start(directory.path(), postgres)).unwrap();
        Self::of(nats, postgres, directory)
    }

    /// The usual PostgreSQL may have no such extension.
    pub async fn with_pgvector() -> Self {
        let (directory, programs) = (TempDir::new().unwrap(), std::fs::canonicalize(installed("pgvector")).unwrap());
        let postgres = Postgres::start_from(programs, directory.path(), "test");
        let (nats, postgres) = tokio::try_join!(Nats::start(directory.path(), "test"), postgres).unwrap();
        Self::of(nats, postgres, directory)
    }

    fn of(nats: Nats, postgres: Postgres, directory: TempDir) -> Self {
        let mut variables = praxa_service::new_secrets();
        variables
            .extend([("PRAXA_NATS_URL".to_owned(), nats.url()), ("PRAXA_DATABASE_URL".to_owned(), postgres.url())]);
        Self { nats, postgres, variables, directory }
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.variables.insert(variable.to_owned(), value.to_owned());
    }

    pub fn environment(&self) -> Environment {
        Environment(self.variables.clone())
    }

    /// With the run log made.
    pub async fn context(&self, config: &str) -> Context {
        let context = Context::new(Config::parse(config).unwrap(), self.environment()).await.unwrap();
        praxa_service::JOURNAL.migrate(&self.environment()).await.unwrap();
        let max_bytes = i64::from(context.config.storage.log_mebibytes.get()) << 20;
        eventually("the run log", async || praxa_journal::provision(&context.nats, 1, max_bytes, None).await.ok())
            .await;
        praxa_baton::buffer::provision(&context.nats.jetstream, 1, max_bytes).await.unwrap();
        context
    }

    pub async fn log(&self) -> Log {
        self.context("").await.open_log().await.unwrap()
    }

    /// Runs one service in this process. Returns its context, whose `shutdown` stops it, and its URL.
    pub async fn run<F>(&self, schema: Schema, run: fn(Context, TcpListener) -> F, config: &str) -> (Context, String)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        schema.migrate(&self.environment()).await.unwrap();
        let (context, listener) = (self.context(config).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let running = run(context.clone(), listener);
        tokio::spawn(async { running.await.unwrap() });
        (context, url)
    }

    pub fn peer(&self, url: &str) -> grpc::Peer {
        let mut environment = self.environment();
        environment.0.insert("URL".to_owned(), url.to_owned());
        grpc::peer(&environment, "URL").unwrap()
    }
}
