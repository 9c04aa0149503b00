//! A connection's access token, renewed by one replica at a time.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use chrono::Utc;
use futures::{FutureExt, future::BoxFuture};
use praxa_contract::Timestamp;
use praxa_service::{Failure, Result};
use praxa_tools::{
    Refusal, Server, Tokens,
    oauth::{Grant, GrantFault},
};
use tokio::time::{sleep, timeout};

use super::{Connections, Row};

/// A turn lasts 25 s: long enough for one request, and for storing its answer through a hiccup.
pub(super) const PATIENCE: Duration = Duration::from_secs(27);
pub(super) const PAUSE: Duration = Duration::from_millis(100);
const MAX_SCOPES: usize = 64;
const GONE: &str = "its connection has expired or been revoked";

#[derive(Clone)]
pub(super) struct Source {
    pub connections: Connections,
    pub id: String,
    pub server: Arc<Server>,
}

impl Tokens for Source {
    fn token(&self, refusal: Option<Refusal>) -> BoxFuture<'_, Result<String, String>> {
        let found = timeout(PATIENCE, self.find(refusal)).map(|found| match found {
            Ok(Ok(token)) => token,
            Ok(Err(failure)) => Err(format!("its token cannot be read: {}", failure.0.detail.trim_end_matches('.'))),
            Err(_) => Err("its token was not renewed in time".to_owned()),
        });
        found.boxed()
    }
}

impl Source {
    async fn find(&self, refusal: Option<Refusal>) -> Result<Result<String, String>> {
        let (connections, refused) = match refusal {
            Some(Refusal::NeedsScope { scope }) => return self.want(&scope).await.map(Err),
            Some(Refusal::Invalid { token }) => (&self.connections, Some(token)),
            None => (&self.connections, None),
        };
        loop {
            let Some(row) = connections.row(&self.id).await?.filter(|row| row.status == "connected") else {
                return Ok(Err(GONE.to_owned()));
            };
            let grant = connections.open(&row)?;
            let is_refused = refused.as_ref() == Some(&grant.access_token);
            if !is_refused && row.renew_at.is_none_or(|due| Utc::now() < due) {
                return Ok(Ok(grant.access_token));
            }
            // It goes on when the call that needed it is dropped.
            let renewing = connections.tasks.spawn(self.clone().renew(row, grant, is_refused));
            match renewing.await.map_err(Failure::internal)?? {
                Some(renewed) => return Ok(renewed),
                None => sleep(PAUSE).await,
            }
        }
    }

    /// `None` if it is another's turn.
    async fn renew(self, row: Row, mut grant: Grant, is_refused: bool) -> Result<Option<Result<String, String>>> {
        let connections = &self.connections;
        if !connections.take_turn(&row).await? {
            return Ok(None);
        }
        Ok(Some(match grant.refresh(&connections.egress, &self.server).await {
            Ok(lifetime) => {
                let (sealed, renew_at) = (connections.seal(&row, &grant), renew_at(lifetime));
                let store = || {
                    let update = sqlx::query(
                        "update connections set sealed = $2, renew_at = $3, busy_until = null where id = $1",
                    );
                    update.bind(&row.id).bind(&sealed).bind(renew_at).execute(&connections.database)
                };
                if store.retry(ConstantBuilder::new().with_max_times(10)).await?.rows_affected() == 0 {
                    grant.revoke(&connections.egress).await;
                    return Ok(Some(Err(GONE.to_owned())));
                }
                Ok(grant.access_token)
            }
            Err(GrantFault::Refused(_)) => {
                connections.end_turn(&row, "expired").await.map(|()| Err(GONE.to_owned()))?
            }
            Err(GrantFault::Passing(cause)) => {
                connections.end_turn(&row, "connected").await?;
                // It is renewed early, so it may hold yet.
                if is_refused { Err(cause) } else { Ok(grant.access_token) }
            }
        }))
    }

    /// The next authorization asks for these too.
    async fn want(&self, scope: &str) -> Result<String> {
        let scopes = Vec::from_iter(scope.split_whitespace().filter(|scope| scope.len() <= 256).take(MAX_SCOPES));
        let update = sqlx::query("update connections set wanted_scopes = $2 where id = $1");
        update.bind(&self.id).bind(&scopes).execute(&self.connections.database).await?;
        Ok(format!("its connection must be made again, with the scopes {}", scopes.join(" ")))
    }
}

impl Connections {
    /// False if another replica is asking for tokens, or has since the row was read.
    pub(super) async fn take_turn(&self, row: &Row) -> sqlx::Result<bool> {
        let take = sqlx::query(
            "update connections set busy_until = now() + interval '25 seconds'
             where id = $1 and sealed = $2 and status = $3 and coalesce(busy_until < now(), true)",
        );
        Ok(take.bind(&row.id).bind(&row.sealed).bind(&row.status).execute(&self.database).await?.rows_affected() == 1)
    }

    pub(super) async fn end_turn(&self, row: &Row, status: &str) -> sqlx::Result<()> {
        let end = sqlx::query("update connections set status = $2, busy_until = null where id = $1");
        end.bind(&row.id).bind(status).execute(&self.database).await.map(drop)
    }
}

/// A tenth of its life before a token ends, and a minute at most.
pub(super) fn renew_at(lifetime_seconds: Option<u64>) -> Option<Timestamp> {
    let lifetime = Duration::from_secs(lifetime_seconds.filter(|seconds| (1..1 << 32).contains(seconds))?);
    Some(Utc::now() + lifetime - (lifetime / 10).min(Duration::from_secs(60)))
}
