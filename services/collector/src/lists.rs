//! Reading within a filter, and the lists of events and sessions.

use std::time::Duration;

use praxa_contract::{
    Page, Problem, Timestamp,
    telemetry::{Session, Sessions, TelemetryFilter},
    time_range, whole_days,
};
use praxa_proto::api::ListRequest;
use praxa_service::{Failure, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sqlx::{
    AssertSqlSafe, FromRow, Postgres,
    postgres::{PgArguments, PgRow},
    query::Query,
};

use crate::{Collector, row::storable};

/// A page ends early once it is this large.
pub const MAX_PAGE_BYTES: usize = 16 << 20;
const QUERY_CANCELLED: &str = "57014";

/// Takes `$1` to `$5`.
const WITHIN: &str = "within as not materialized (
    select * from events where tenant_id = $1 and ($2::text is null or vendor_id = $2)
    and ($3::text is null or session_id = $3) and captured_at >= $4 and captured_at < $5
)";

pub type Select = Query<'static, Postgres, PgArguments>;

/// A statement that can read the events that pass the filter as `within`. Its own parameters start at
/// `$6`, and it may go on with further `with` clauses.
pub fn select(tenant: &str, filter: &TelemetryFilter, statement: &str) -> Result<Select> {
    let (from, to) = time_range(filter.from.as_deref(), filter.to.as_deref())?;
    let [vendor, session] = [&filter.vendor_id, &filter.session_id].map(|id| id.as_deref().map(storable));
    // Planned each time, for the filters that are given.
    let query = sqlx::query(AssertSqlSafe(format!("with {WITHIN} {statement}"))).persistent(false);
    Ok(query.bind(tenant.to_owned()).bind(vendor).bind(session).bind(from).bind(to))
}

/// The days for which `ending_days` can stand in for the events that pass the filter.
pub fn summed_days(filter: &TelemetryFilter) -> Result<(Timestamp, Timestamp)> {
    let (from, to) = time_range(filter.from.as_deref(), filter.to.as_deref())?;
    Ok(whole_days((from, if filter.session_id.is_some() { from } else { to })))
}

/// A cursor here is the JSON of what the list is ordered by.
pub fn position<T: DeserializeOwned>(page: &ListRequest) -> Result<Option<T>> {
    let read = (!page.cursor.is_empty()).then(|| serde_json::from_str(&page.cursor)).transpose();
    Ok(read.map_err(|_| Problem::invalid_field("cursor", "is not one that this list gave"))?)
}

impl Collector {
    /// A list may lag, but seldom needs to.
    pub async fn current(&self) -> &Self {
        _ = self.catch_up(Duration::from_secs(2)).await;
        self
    }

    /// For a statement that gives JSON.
    pub async fn fetch<T: DeserializeOwned>(&self, select: Select) -> Result<Vec<T>> {
        let rows: Vec<(String,)> = self.fetch_rows(select).await?;
        Ok(rows.iter().map(|(json,)| serde_json::from_str(json)).collect::<Result<_, _>>()?)
    }

    pub async fn fetch_rows<T: for<'row> FromRow<'row, PgRow>>(&self, select: Select) -> Result<Vec<T>> {
        let mut transaction = self.database.begin_with("begin read only; set local statement_timeout = '20s'").await?;
        let rows = select.fetch_all(&mut *transaction).await.map_err(|error| {
            match error.as_database_error().and_then(|error| error.code()).as_deref() {
                Some(QUERY_CANCELLED) => Problem::invalid_field("from", "the range takes over 20 s; narrow it").into(),
                _ => Failure::from(error),
            }
        })?;
        Ok(rows.iter().map(T::from_row).collect::<Result<_, _>>()?)
    }

    /// Oldest first: within a session by sequence, and otherwise by time.
    pub async fn events(&self, tenant: &str, filter: &TelemetryFilter, page: &ListRequest) -> Result<Page<Value>> {
        let (key, key_type, least) = match filter.session_id {
            Some(_) => ("sequence", "bigint", "-1"),
            None => ("captured_at", "timestamptz", "'-infinity'"),
        };
        let (sequence, time, event_id): (i64, Timestamp, String) = position(page)?.unwrap_or_default();
        let after = if filter.session_id.is_some() { sequence.to_string() } else { time.to_rfc3339() };
        let statement = format!(
            "select '[' || json_build_array(sequence, captured_at, event_id) || ','
                || case when bytes - octet_length(envelope) < $9 then envelope else 'null' end || ']'
            from (
                select *, sum(octet_length(envelope)) over (order by {key}, event_id) as bytes from within
                where ({key}, event_id) > (coalesce($6::{key_type}, {least}), $7) order by {key}, event_id limit $8
            ) as page order by {key}, event_id"
        );
        let select =
            select(tenant, filter, &statement)?.bind((!page.cursor.is_empty()).then_some(after)).bind(event_id);
        let rows: Vec<(Value, Value)> =
            self.fetch(select.bind(i64::from(page.limit) + 1).bind(MAX_PAGE_BYTES as i64)).await?;
        let fitting = rows.iter().filter(|(_, envelope)| !envelope.is_null()).count() as u32;
        Ok(Page::of(rows, page.limit.min(fitting)))
    }

    /// Newest first.
    pub async fn sessions(
        &self,
        tenant: &str,
        Sessions { filter, query }: &Sessions,
        page: &ListRequest,
    ) -> Result<Page<Session>> {
        let statement = r#"
            select to_json(session)::text from (
                select vendor_id as "vendorId", session_id as "sessionId", client, started_at as "startedAt",
                    last_event_at as "lastEventAt", events, calls, errors
                from sessions where tenant_id = $1 and ($2::text is null or vendor_id = $2)
                and ($3::text is null or session_id = $3) and last_event_at >= $4 and started_at < $5
                and ($6::timestamptz is null or (started_at, session_id, vendor_id) < ($6, $7, $8))
                and ($10::text is null or exists (
                    select from within where phase = 'error' and name = $10
                    and (within.session_id, within.vendor_id) = (sessions.session_id, sessions.vendor_id)))
                order by started_at desc, session_id desc, vendor_id desc limit $9
            ) as session"#;
        let (time, session, vendor): (Option<Timestamp>, String, String) = position(page)?.unwrap_or_default();
        let select = select(tenant, filter, statement)?.bind(time).bind(session).bind(vendor);
        let failed = query.failed.as_deref().map(storable);
        let sessions = self.fetch(select.bind(i64::from(page.limit) + 1).bind(failed)).await?.into_iter();
        let keyed =
            sessions.map(|found: Session| (json!([found.started_at, found.session_id, found.vendor_id]), found));
        Ok(Page::of(keyed, page.limit))
    }
}
