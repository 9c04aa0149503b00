-- Goes on from `calls.sql`, for the sessions that are `due`.
, latest as (
    select tenant_id, session_id, vendor_id, max(at) as at from (
        select tenant_id, session_id, vendor_id, captured_at as at from annotations
        union all select tenant_id, session_id, vendor_id, started_at from loops
        union all select tenant_id, session_id, vendor_id, started_at from calls where not ended
        union all select tenant_id, session_id, vendor_id, null from due
    ) as signals group by tenant_id, session_id, vendor_id
), reviewed as (
    -- A session that is being added to would have to be reviewed again anyway.
    select own.ctid, due.events, latest.at from due join latest using (tenant_id, session_id, vendor_id), lateral (
        select ctid from sessions where (tenant_id, session_id, vendor_id) = (due.tenant_id, due.session_id, due.vendor_id)
        for update skip locked
    ) as own
)
update sessions set reviewed_events = reviewed.events, signal_at = reviewed.at from reviewed where sessions.ctid = reviewed.ctid
