//! Calls, errors and durations, for each tool, resource and prompt.

use praxa_contract::{
    Page, Problem,
    telemetry::{FiguresQuery, TelemetryFilter, ToolFigures},
    wire_name,
};
use praxa_service::Result;

use crate::{Collector, lists::select};

const MAX_ROWS: usize = 5000;

const STATEMENT: &str = r#",
    ended as (
        select vendor_id, split_part(kind, '_', 1) as kind, coalesce(name, '') as name, member, phase, duration_ms,
            date_trunc($7, captured_at) as start
        from within left join lateral (
            select distinct unnest(case $6 when 'client' then array[client] when 'label' then labels
                when 'organization' then array[organization_id] end) as member
        ) as members on true
        where phase in ('end', 'error') and kind in ('tool_call', 'resource_read', 'prompt_get')
    ), measured as (
        select vendor_id, kind, name, member, start, count(*) as calls, jsonb_build_object(
            'calls', count(*),
            'errors', count(*) filter (where phase = 'error'),
            'errorRate', avg((phase = 'error')::integer)::float8,
            'p50Ms', percentile_disc(0.5) within group (order by duration_ms),
            'p95Ms', percentile_disc(0.95) within group (order by duration_ms)
        ) as figures
        from ended group by vendor_id, kind, name, member, rollup (start)
    )
    select (jsonb_build_object(
        'vendorId', vendor_id, 'kind', kind, 'name', name, 'group', member,
        'series', jsonb_agg(figures || jsonb_build_object('start', start) order by start) filter (where start is not null)
    ) || (array_agg(figures) filter (where start is null))[1])::text
    from measured group by vendor_id, kind, name, member
    order by max(calls) desc, vendor_id, kind, name, member limit $8"#;

impl Collector {
    /// Most used first.
    pub async fn figures(
        &self,
        tenant: &str,
        filter: &TelemetryFilter,
        query: FiguresQuery,
    ) -> Result<Page<ToolFigures>> {
        let select = select(tenant, filter, STATEMENT)?.bind(query.group_by.map(wire_name));
        let data =
            self.fetch(select.bind(wire_name(query.period.unwrap_or_default())).bind(MAX_ROWS as i64 + 1)).await?;
        if data.len() > MAX_ROWS {
            let complaint = format!("there would be more than {MAX_ROWS} rows; narrow the range, or name a vendor_id");
            return Err(Problem::invalid_field("from", complaint).into());
        }
        Ok(Page { data, next_cursor: None })
    }
}
