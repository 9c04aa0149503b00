//! What went wrong for agents. The rules are in `signals.sql`.

use praxa_contract::{
    Page,
    telemetry::{Signal, SignalQuery, TelemetryFilter},
    wire_name,
};
use praxa_proto::api::ListRequest;
use praxa_service::Result;

use crate::{
    Collector,
    lists::{position, select},
};

impl Collector {
    /// Latest first.
    pub async fn signals(
        &self,
        tenant: &str,
        (filter, query): (TelemetryFilter, SignalQuery),
        page: &ListRequest,
    ) -> Result<Page<Signal>> {
        let skipped = i64::from(position::<u32>(page)?.unwrap_or(0));
        let patience = self.context.config.telemetry.unended_after_seconds.0;
        let select = select(tenant, &filter, include_str!("signals.sql"))?.bind(query.kind.map(wire_name));
        let signals =
            self.fetch(select.bind(patience.as_secs_f64()).bind(skipped).bind(i64::from(page.limit) + 1)).await?;
        Ok(Page::of((skipped + 1..).zip(signals), page.limit))
    }
}
