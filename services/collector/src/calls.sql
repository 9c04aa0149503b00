-- Goes on from `examined`, the events of some sessions.
, calls as (
    select tenant_id, vendor_id, session_id, call_id, name,
        min(sequence) filter (where phase = 'start') as sequence,
        min(captured_at) filter (where phase = 'start') as started_at,
        min(detail ->> 'params') as params,
        bool_or(phase = 'error') as failed,
        bool_or(phase <> 'start') as ended
    from examined where kind = 'tool_call'
    group by tenant_id, vendor_id, session_id, call_id, name having bool_or(phase = 'start')
), retries as (
    -- A retry calls the tool that was called last, after a failure or with the same arguments.
    select *, coalesce(name = lag(name) over session and (lag(failed) over session or params = lag(params) over session), false) as is_retry
    from calls window session as (partition by tenant_id, vendor_id, session_id order by sequence, call_id)
), streaks as (
    select *, count(*) filter (where not is_retry) over (partition by tenant_id, vendor_id, session_id order by sequence, call_id) as streak
    from retries
), loops as (
    select tenant_id, vendor_id, session_id, name, (array_agg(call_id order by sequence desc, call_id))[1] as call_id,
        count(*), max(started_at) as started_at
    from streaks group by tenant_id, vendor_id, session_id, name, streak having count(*) >= 3
), annotations as (
    select * from examined where kind = 'annotation' and phase = '' and detail is not null
)
