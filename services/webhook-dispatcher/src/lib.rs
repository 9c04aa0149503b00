//! Webhook endpoints and deliveries.

mod api;
mod attempt;
mod deliveries;
mod endpoints;
mod enqueue;
mod mail;
mod notice;
mod sender;

use std::{sync::Arc, time::Duration};

pub use attempt::{new_secret, signed};
pub use mail::check_mail;
use praxa_egress::Guard;
use praxa_proto::api::webhook_service_server::WebhookServiceServer;
use praxa_service::{Context, Keyring, Running, Schema, audit, grpc, projection};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tonic::service::Routes;

use crate::mail::Mailer;

pub const SCHEMA: Schema = Schema {
    name: "webhooks",
    migrations: &[
        audit::MIGRATION,
        ("webhooks", include_str!("../../../migrations/webhook-dispatcher/0001_webhooks.sql")),
        ("narrowed endings", include_str!("../../../migrations/webhook-dispatcher/0002_narrowed_endings.sql")),
        ("dead letters", include_str!("../../../migrations/webhook-dispatcher/0003_dead_letters.sql")),
        ("notices", include_str!("../../../migrations/webhook-dispatcher/0004_notices.sql")),
    ],
};

#[derive(Clone)]
struct Dispatcher {
    context: Context,
    database: PgPool,
    keyring: Arc<Keyring>,
    egress: Arc<Guard>,
    mailer: Option<Arc<Mailer>>,
}

pub fn run(context: Context, listener: TcpListener) -> Running {
    Box::pin(serve(context, listener))
}

async fn serve(context: Context, listener: TcpListener) -> anyhow::Result<()> {
    let database = SCHEMA.pool(&context.environment)?;
    let mailer = context.config.mail.as_ref().map(|mail| Mailer::new(mail, &|name| context.environment.get(name)));
    let dispatcher = Dispatcher {
        mailer: mailer.transpose()?.map(Arc::new),
        keyring: Arc::new(Keyring::new(&context.environment)?),
        egress: Arc::new(Guard::new(&context.config.egress.allow)?),
        database: database.clone(),
        context: context.clone(),
    };
    let api = WebhookServiceServer::new(dispatcher.clone()).max_decoding_message_size(grpc::MAX_MESSAGE_BYTES);
    let routes = Routes::new(api).add_service(audit::service(&database));
    let prune_interval = context.config.webhooks.retention_seconds.0.min(Duration::from_secs(60));
    let log = context.open_log().await?;
    let working = async {
        tokio::join!(
            projection::keep(
                &context,
                &database,
                &log,
                enqueue::Enqueue { log: log.clone(), database: database.clone() }
            ),
            dispatcher.send_until_shutdown(),
            context.every(prune_interval, "pruning deliveries", || dispatcher.prune()),
            context.every(Duration::from_secs(5), "measuring the backlog", || dispatcher.measure_backlog()),
            context.every(Duration::from_secs(60), "re-encrypting webhook secrets", || dispatcher.reseal_secrets()),
        );
        Ok(())
    };
    tokio::try_join!(grpc::serve(&context, listener, routes, &database, &SCHEMA), working).map(drop)
}
