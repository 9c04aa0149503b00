-- Each duration in rising order, followed by how many calls took no longer. Both are 8 bytes, big-endian.
-- PostgreSQL sends bytes as they are, where it would convert each element of an array.
create function rank_durations(durations bigint[], counts bigint[]) returns bytea language sql immutable return (
    select coalesce(string_agg(int8send(duration) || int8send(reached), '' order by duration), '')
    from (
        select duration, (sum(count) over (order by duration))::bigint as reached
        from unnest(durations, counts) as each (duration, count) where duration is not null
    ) as ranked);

alter table ending_days add column ranked bytea generated always as (rank_durations(durations, counts)) stored;
-- Uncompressed, since every page of figures reads it.
alter table ending_days alter column ranked set storage external;
