//! Calls, errors and durations, for each tool, resource and prompt.

use std::{cmp::Reverse, collections::BTreeMap};

use praxa_contract::{
    Page, Problem, Timestamp,
    billing::Period,
    telemetry::{Figures, FiguresQuery, PeriodFigures, TelemetryFilter, ToolFigures},
    wire_name,
};
use praxa_service::Result;

use crate::{
    Collector,
    lists::{select, summed_days},
    ranked::{Ranked, percentile},
};

const MAX_ROWS: usize = 5000;
/// Rows times periods, about.
const MAX_TALLIES: usize = 500_000;

/// $6 is the dimension and $7 the period. The days from $8 to $9 come from their sums.
const STATEMENT: &str = ",
    alike as (
        select vendor_id, kind, name, client, organization_id, labels, phase = 'error' as failed,
            date_trunc($7, captured_at) as start, duration_ms, count(*)
        from (select * from within where captured_at < $8 union all select * from within where captured_at >= $9) as unsummed
        where phase in ('end', 'error') group by 1, 2, 3, 4, 5, 6, 7, 8, 9
    ), tallies as (
        select vendor_id, kind, name, client, organization_id, labels, failed, start,
            sum(count)::bigint as count, rank_durations(array_agg(duration_ms), array_agg(count)) as ranked
        from alike group by 1, 2, 3, 4, 5, 6, 7, 8
        union all
        select vendor_id, kind, name, client, organization_id, labels, failure is not null, date_trunc($7, day), count, ranked
        from ending_days where tenant_id = $1 and day >= $8 and day < $9 and ($2::text is null or vendor_id = $2)
    )
    select vendor_id, split_part(kind, '_', 1) as kind, coalesce(name, '') as name,
        member is null as has_no_member, member, failed, start, count, ranked
    from tallies left join lateral (
        select distinct unnest(case $6 when 'client' then array[client] when 'label' then labels
            when 'organization' then array[organization_id] end) as member
    ) as members on true
    where kind in ('tool_call', 'resource_read', 'prompt_get') limit $10";

#[derive(sqlx::FromRow)]
struct Tally {
    #[sqlx(flatten)]
    subject: Subject,
    failed: bool,
    start: Timestamp,
    count: i64,
    #[sqlx(try_from = "Vec<u8>")]
    ranked: Ranked,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, sqlx::FromRow)]
struct Subject {
    vendor_id: String,
    kind: String,
    name: String,
    /// So that it sorts last.
    has_no_member: bool,
    member: Option<String>,
}

#[derive(Default)]
struct Calls<'a> {
    all: u64,
    errors: u64,
    durations: Vec<&'a Ranked>,
}

impl Collector {
    /// Most used first.
    pub async fn figures(
        &self,
        tenant: &str,
        filter: &TelemetryFilter,
        query: FiguresQuery,
    ) -> Result<Page<ToolFigures>> {
        let (period, (first_day, end)) = (query.period.unwrap_or_default(), summed_days(filter)?);
        if !matches!(period, Period::Hour | Period::Day | Period::Month) {
            return Err(Problem::invalid_field("period", "must be hour, day or month").into());
        }
        let select = select(tenant, filter, STATEMENT)?.bind(query.group_by.map(wire_name)).bind(wire_name(period));
        let select = select.bind(first_day).bind(if matches!(period, Period::Hour) { first_day } else { end });
        let tallies: Vec<Tally> = self.fetch_rows(select.bind(MAX_TALLIES as i64)).await?;
        let is_cut = tallies.len() == MAX_TALLIES;

        let mut subjects = BTreeMap::<&Subject, (Calls, BTreeMap<Timestamp, Calls>)>::new();
        for tally in &tallies {
            let (whole, periods) = subjects.entry(&tally.subject).or_default();
            whole.add(tally);
            periods.entry(tally.start).or_default().add(tally);
        }
        if subjects.len() > MAX_ROWS || is_cut {
            let complaint = format!(
                "there would be more than {MAX_ROWS} rows, or {MAX_TALLIES} sums in them; narrow the range, or name a vendor_id"
            );
            return Err(Problem::invalid_field("from", complaint).into());
        }
        let mut data = Vec::from_iter(subjects.into_iter().map(|(subject, (whole, periods))| ToolFigures {
            vendor_id: subject.vendor_id.clone(),
            kind: subject.kind.clone(),
            name: subject.name.clone(),
            group: subject.member.clone(),
            figures: whole.figures(),
            series:
                periods.into_iter().map(|(start, calls)| PeriodFigures { start, figures: calls.figures() }).collect(),
        }));
        data.sort_by_key(|row| Reverse(row.figures.calls));
        Ok(Page { data, next_cursor: None })
    }
}

impl<'a> Calls<'a> {
    fn add(&mut self, tally: &'a Tally) {
        self.all += tally.count.unsigned_abs();
        self.errors += if tally.failed { tally.count.unsigned_abs() } else { 0 };
        self.durations.push(&tally.ranked);
    }

    fn figures(self) -> Figures {
        let [p50_ms, p95_ms] = [50, 95].map(|percent| percentile(&self.durations, percent));
        Figures {
            calls: self.all,
            errors: self.errors,
            error_rate: self.errors as f64 / self.all as f64,
            p50_ms,
            p95_ms,
        }
    }
}
