-- Each duration in rising order, followed by how many calls took no longer. The numbers are big-endian, and the first
-- byte says how many bytes each has. A page of figures reads these for every day, so its cost is their size.
create function rank_durations(durations bigint[], counts bigint[]) returns bytea language sql immutable return (
    with ranked as (
        select duration, (sum(count) over (order by duration))::bigint as reached
        from unnest(durations, counts) as each (duration, count) where duration is not null
    )
    select coalesce(set_byte('\x00', 0, min(width))
        || string_agg(substr(int8send(duration), 9 - width) || substr(int8send(reached), 9 - width), '' order by duration), '')
    from ranked, (select (length(to_hex(max(duration | reached))) + 1) / 2 as width from ranked) as widest);

alter table ending_days add column ranked bytea generated always as (rank_durations(durations, counts)) stored;
-- That is, uncompressed.
alter table ending_days alter column ranked set storage external;
