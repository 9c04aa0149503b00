//! One replica at a time drives a tenant's batches, which keeps their concurrency. Neither money nor "once" rests on that.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::timeout};
use uuid::Uuid;

use super::driver::Driver;
use crate::Gateway;

const RENEWAL: Duration = Duration::from_secs(1);

/// Stopped when dropped.
struct Driving(JoinHandle<()>);

impl Drop for Driving {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs until shutdown.
pub async fn drive_all(gateway: &Arc<Gateway>) {
    let holder = Uuid::new_v4();
    let leading = async {
        let mut drivers = HashMap::<String, Driving>::new();
        loop {
            let changed = gateway.batches.changed.notified();
            let claim = sqlx::query_scalar(
                "insert into batch_drivers select distinct tenant_id, $1, now() + interval '5 seconds' from batches
                 where not is_announced and not exists (
                     select from batch_drivers as other where other.tenant_id = batches.tenant_id and holder <> $1 and until > now()
                 ) order by 1
                 on conflict (tenant_id) do update set holder = $1, until = excluded.until
                 where batch_drivers.holder = $1 or batch_drivers.until <= now() returning tenant_id",
            );
            // A replica that cannot admit leaves the work to one that can.
            let tenants: Vec<String> = match praxa_journal::check_connection(&gateway.context.nats) {
                Ok(()) => claim.bind(holder).fetch_all(&gateway.database).await.unwrap_or_default(),
                Err(_) => Vec::new(),
            };
            drivers = HashMap::from_iter(tenants.into_iter().map(|tenant| {
                let kept = drivers.remove(&tenant).filter(|driving| !driving.0.is_finished());
                let start = || Driving(tokio::spawn(Driver::new(gateway.clone(), tenant.clone()).run()));
                let driving = kept.unwrap_or_else(start);
                (tenant, driving)
            }));
            _ = timeout(RENEWAL, changed).await;
        }
    };
    gateway.context.shutdown.run_until_cancelled(leading).await;
    _ = timeout(
        RENEWAL,
        sqlx::query("delete from batch_drivers where holder = $1").bind(holder).execute(&gateway.database),
    )
    .await;
}
