//! What went wrong for agents. The rules are in `calls.sql` and `signals.sql`.
//!
//! Most signals come from one session's events. Each session is reviewed for when it last had one, so that a page is
//! found from the few sessions that can be on it. Each `offset 0` keeps the planner from reading all events instead.

use praxa_contract::{
    Page, Timestamp,
    telemetry::{Signal, SignalKind, SignalQuery, TelemetryFilter},
    time_range, wire_name,
};
use praxa_proto::api::ListRequest;
use praxa_service::Result;
use sqlx::AssertSqlSafe;

use crate::{
    Collector,
    lists::{position, select, summed_days},
};

const CALLS: &str = include_str!("calls.sql");
const REVIEWED_AT_ONCE: u64 = 500;

const SUSPECTS: &str = ", suspects as not materialized (
    select session_id, vendor_id, latest_signal(events, reviewed_events, signal_at, last_event_at) as latest from sessions
    where tenant_id = $1 and ($2::text is null or vendor_id = $2) and ($3::text is null or session_id = $3)
    and latest_signal(events, reviewed_events, signal_at, last_event_at) >= $4 and started_at < $5
)";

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
        let (wanted, summed) = (i64::from(page.limit) + 1, summed_days(&filter)?);
        let is_of_sessions = !matches!(query.kind, Some(SignalKind::Error | SignalKind::LostEvents));
        let nth_latest =
            format!("{SUSPECTS} select to_json(latest)::text from suspects order by latest desc offset $6 limit 1");
        let statement = format!(
            "{SUSPECTS}, examined as (
                select own.* from suspects, lateral (
                    select * from within where (session_id, vendor_id) = (suspects.session_id, suspects.vendor_id) offset 0
                ) as own where latest >= $10 and {is_of_sessions}
            ) {CALLS} {}",
            include_str!("signals.sql")
        );
        let (mut sessions, (from, _)) = (skipped + wanted, time_range(filter.from.as_deref(), None)?);
        loop {
            let nth = select(tenant, &filter, &nth_latest)?.bind(sessions);
            let since: Option<Timestamp> = if is_of_sessions { self.fetch(nth).await?.pop() } else { None };
            let select = select(tenant, &filter, &statement)?.bind(query.kind.map(wire_name));
            let select = select.bind(patience.as_secs_f64()).bind(skipped).bind(wanted);
            let select = select.bind(since.unwrap_or(from));
            let signals: Vec<Signal> = self.fetch(select.bind(summed.0).bind(summed.1)).await?;
            if since.is_none() || signals.len() as i64 == wanted {
                return Ok(Page::of((skipped + 1..).zip(signals), page.limit));
            }
            sessions *= 8;
        }
    }

    /// A long session waits until it pauses, since a review reads all of it.
    pub async fn review_sessions(&self) -> sqlx::Result<()> {
        let statement = format!(
            "with due as (
                select tenant_id, session_id, vendor_id, events from sessions where reviewed_events <> events
                and (events < 200 or last_event_at < now() - interval '1 minute') order by last_event_at desc limit {REVIEWED_AT_ONCE}
            ), examined as (
                select own.* from due, lateral (
                    select tenant_id, session_id, vendor_id, sequence, captured_at, kind, phase, name, call_id, detail from events
                    where (tenant_id, session_id, vendor_id) = (due.tenant_id, due.session_id, due.vendor_id) offset 0
                ) as own
            ) {CALLS} {}",
            include_str!("review.sql")
        );
        let review = || sqlx::query(AssertSqlSafe(statement.clone())).persistent(false).execute(&self.database);
        while review().await?.rows_affected() == REVIEWED_AT_ONCE {}
        Ok(())
    }
}
