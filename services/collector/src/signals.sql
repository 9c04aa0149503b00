-- Goes on from `calls.sql`. $6 is a kind or null, $7 the seconds that a call may take, $8 the offset and $9 the limit.
-- Only signals since $10 are given. The errors of the days from $11 to $12 come from their sums.
, reports as (
    -- A report is about the latest earlier call of the tool that it names, else the latest earlier call.
    select report.*, case when detail ->> 'signal' = 'report' then (
        select call_id from events
        where (tenant_id, session_id, vendor_id, kind, phase) = ($1, report.session_id, report.vendor_id, 'tool_call', 'start')
        and sequence < report.sequence
        order by name is not distinct from report.name desc, sequence desc, event_id desc limit 1
    ) end as about
    from annotations as report
), failures as (
    select failure, sum(count)::bigint as count from (
        select failure, count from ending_days
        where tenant_id = $1 and day >= $11 and day < $12 and failure is not null and ($2::text is null or vendor_id = $2)
        union all
        select failure_of(vendor_id, kind, name, detail), 1 from within where phase = 'error' and captured_at < $11
        union all
        select failure_of(vendor_id, kind, name, detail), 1 from within where phase = 'error' and captured_at >= $12
    ) as counted group by failure
), losses as (
    -- Each process sends running totals.
    select vendor_id, reason, max(total::numeric) as total, max(captured_at) as captured_at
    from within, jsonb_each_text(detail) as dropped (reason, total)
    where kind = 'client_report' and phase = '' group by vendor_id, name, reason
), signals (kind, "vendorId", "sessionId", name, "callId", count, "lastSeenAt", detail) as (
    select detail ->> 'signal', vendor_id, session_id, case when detail ->> 'signal' = 'report' then name end, about,
        count(*), max(captured_at), detail
    from reports group by 1, 2, 3, 4, 5, 8
    union all
    select 'error', vendor_id, session_id, coalesce(name, kind), call_id, count, captured_at, detail
    from failures, lateral (
        select * from within where phase = 'error' and failure_of(vendor_id, kind, name, detail) = failure
        order by captured_at desc, event_id limit 1
    ) as latest
    union all
    select 'retry_loop', vendor_id, session_id, name, call_id, count, started_at, '{}' from loops
    union all
    -- The end may lie outside the range that was asked for.
    select 'unended_call', vendor_id, session_id, name, call_id, 1, started_at, '{}'
    from calls where not ended and started_at < now() - make_interval(secs => $7) and not exists (
        select from events where (tenant_id, session_id, vendor_id, call_id) = ($1, calls.session_id, calls.vendor_id, calls.call_id)
        and captured_at >= $5 and phase <> 'start'
    )
    union all
    select 'lost_events', vendor_id, null, reason, null, least(sum(total), 9e15)::bigint, max(captured_at), '{}'
    from losses group by vendor_id, reason having sum(total) > 0
)
select (to_jsonb(signals) || detail)::text from signals where ($6::text is null or kind = $6) and "lastSeenAt" >= $10
order by "lastSeenAt" desc, kind, "vendorId", "sessionId", name, "callId", detail::text offset $8 limit $9
