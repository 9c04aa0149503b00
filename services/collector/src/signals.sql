-- Goes on from `within`. $6 is a kind or null, $7 the seconds that a call may take, $8 the offset and $9 the limit.
, calls as (
    select vendor_id, session_id, call_id, name,
        min(sequence) filter (where phase = 'start') as sequence,
        min(captured_at) filter (where phase = 'start') as started_at,
        min(detail ->> 'params') as params,
        bool_or(phase = 'error') as failed,
        bool_or(phase <> 'start') as ended
    from within where kind = 'tool_call'
    group by vendor_id, session_id, call_id, name having bool_or(phase = 'start')
), retries as (
    -- A retry calls the tool that was called last, after a failure or with the same arguments.
    select *, coalesce(name = lag(name) over session and (lag(failed) over session or params = lag(params) over session), false) as is_retry
    from calls window session as (partition by vendor_id, session_id order by sequence, call_id)
), streaks as (
    select *, count(*) filter (where not is_retry) over (partition by vendor_id, session_id order by sequence, call_id) as streak
    from retries
), reports as (
    -- A report is about the latest earlier call of the tool that it names, else the latest earlier call.
    select report.*, case when detail ->> 'signal' = 'report' then (
        select call_id from events
        where (tenant_id, session_id, vendor_id, kind, phase) = ($1, report.session_id, report.vendor_id, 'tool_call', 'start')
        and sequence < report.sequence
        order by name is not distinct from report.name desc, sequence desc, event_id desc limit 1
    ) end as about
    from within as report where kind = 'annotation' and phase = '' and detail is not null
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
    select 'error', vendor_id, (array_agg(session_id order by captured_at desc, event_id))[1], coalesce(name, kind),
        (array_agg(call_id order by captured_at desc, event_id))[1], count(*), max(captured_at),
        (array_agg(detail order by captured_at desc, event_id))[1]
    from within where phase = 'error' group by vendor_id, kind, name, detail -> 'errorType', detail -> 'failureKind'
    union all
    select 'retry_loop', vendor_id, session_id, name, (array_agg(call_id order by sequence desc, call_id))[1],
        count(*), max(started_at), '{}'
    from streaks group by vendor_id, session_id, name, streak having count(*) >= 3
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
select (to_jsonb(signals) || detail)::text from signals where $6::text is null or kind = $6
order by "lastSeenAt" desc, kind, "vendorId", "sessionId", name, "callId", detail::text offset $8 limit $9
