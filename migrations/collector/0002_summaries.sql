-- What makes two errors the same signal.
create function failure_of(vendor_id text, kind text, name text, detail jsonb) returns bytea language sql immutable
    return sha256(convert_to(jsonb_build_array(vendor_id, kind, name, detail -> 'errorType', detail -> 'failureKind')::text, 'UTF8'));
create index on events (tenant_id, failure_of(vendor_id, kind, name, detail), captured_at desc, event_id) where phase = 'error';

-- The ends and errors among the events, counted by UTC day. Triggers keep them, whichever release writes.
create table ending_days (
    tenant_id text collate "C" not null,
    day timestamptz not null,
    -- A hash of the next seven columns, which together may be too long for an index.
    key bytea not null,
    vendor_id text collate "C" not null,
    kind text not null,
    name text collate "C",
    client text collate "C",
    organization_id text,
    labels text[],
    -- Null unless they are errors.
    failure bytea,
    count bigint not null,
    -- Each duration that occurs, null among them, and how often it does.
    durations bigint[],
    counts bigint[],
    primary key (tenant_id, day, key)
) with (fillfactor = 70, toast_tuple_target = 8160);

create function count_endings() returns trigger language plpgsql as $$
declare sign integer := case tg_op when 'INSERT' then 1 else -1 end;
begin
    insert into collector.ending_days as days
    select tenant_id, day,
        sha256(convert_to(jsonb_build_array(vendor_id, kind, name, client, organization_id, labels, encode(failure, 'hex'))::text, 'UTF8')),
        vendor_id, kind, name, client, organization_id, labels, failure, sum(count), array_agg(duration_ms), array_agg(count)
    from (
        select tenant_id, date_trunc('day', captured_at, 'UTC') as day, vendor_id, kind, name, client, organization_id, labels,
            case phase when 'error' then collector.failure_of(vendor_id, kind, name, detail) end as failure,
            duration_ms, sign * count(*) as count
        from changed where phase in ('end', 'error') group by 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
    ) as alike group by tenant_id, day, vendor_id, kind, name, client, organization_id, labels, failure
    on conflict (tenant_id, day, key) do update set count = days.count + excluded.count, (durations, counts) = (
        select array_agg(duration), array_agg(count) from (
            select duration, sum(count)::bigint as count
            from unnest(days.durations || excluded.durations, days.counts || excluded.counts) as each (duration, count)
            group by duration having sum(count) <> 0
        ) as merged);
    if sign < 0 then
        delete from collector.ending_days where count = 0
        and (tenant_id, day) in (select tenant_id, date_trunc('day', captured_at, 'UTC') from changed);
    end if;
    return null;
end $$;
create trigger add_to_days after insert on events referencing new table as changed execute function count_endings();
create trigger take_from_days after delete on events referencing old table as changed execute function count_endings();

-- The events that are there already go through the same trigger.
create unlogged table earlier as
    select tenant_id, captured_at, vendor_id, kind, phase, name, client, organization_id, labels, detail, duration_ms
    from events limit 0;
create trigger add_to_days after insert on earlier referencing new table as changed execute function count_endings();
insert into earlier
    select tenant_id, captured_at, vendor_id, kind, phase, name, client, organization_id, labels, detail, duration_ms
    from events where phase in ('end', 'error');
drop table earlier;

-- When a session with `reviewed_events` events last had a report, a loop or a call with no end. Null if it had none.
alter table sessions add column reviewed_events bigint not null default 0, add column signal_at timestamptz;
create index on sessions (last_event_at) where reviewed_events <> events;

-- No signal of the session is later than this.
create function latest_signal(events bigint, reviewed_events bigint, signal_at timestamptz, last_event_at timestamptz)
    returns timestamptz language sql immutable return case when reviewed_events = events then signal_at else last_event_at end;
create index on sessions (tenant_id, latest_signal(events, reviewed_events, signal_at, last_event_at))
    where latest_signal(events, reviewed_events, signal_at, last_event_at) is not null;
