//! How much room the log has, and who takes it.

use std::collections::HashMap;

use async_nats::jetstream::stream::{Info, State};

use super::Log;
use crate::{Error, nats::check_connection};

#[derive(Default)]
pub struct Usage {
    /// The share of its size limit that the stream uses, or the object store if that is more.
    pub fullness: f64,
    /// The stream's size limit.
    pub limit_bytes: u64,
    /// What each tenant has in the stream and the object store, as far as it has been counted.
    pub bytes_by_tenant: HashMap<String, u64>,
    pub counted_through: u64,
}

#[derive(sqlx::FromRow)]
struct Counted {
    through: i64,
    tenants: Vec<String>,
    bytes: Vec<i64>,
}

impl Log {
    pub async fn usage(&self) -> Result<Usage, Error> {
        let (_, usage) = self.measure().await?;
        let count = sqlx::query_as(
            "select (select position from cursors where projection = 'archive') as through,
                 coalesce(array_agg(tenant_id), '{}') as tenants, coalesce(array_agg(bytes), '{}') as bytes
             from (select tenant_id, sum(bytes)::bigint as bytes from log_usage group by tenant_id) as sums",
        );
        let Counted { through, tenants, bytes } = count.fetch_one(&self.database).await?;
        let bytes_by_tenant = tenants.into_iter().zip(bytes.into_iter().map(i64::unsigned_abs)).collect();
        Ok(Usage { bytes_by_tenant, counted_through: through.unsigned_abs(), ..usage })
    }

    /// What NATS alone says.
    pub(crate) async fn measure(&self) -> Result<(State, Usage), Error> {
        check_connection(&self.client)?;
        let (commits, content) =
            tokio::try_join!(self.stream.get_info(), self.objects.stream().get_info()).map_err(Error::nats)?;
        let share = |info: &Info| info.state.bytes as f64 / info.config.max_bytes.max(1) as f64;
        let (fullness, limit_bytes) = (share(&commits).max(share(&content)), commits.config.max_bytes.unsigned_abs());
        Ok((commits.state, Usage { fullness, limit_bytes, ..Usage::default() }))
    }
}
