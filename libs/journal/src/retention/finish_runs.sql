-- Moves each run to the archive with its last part, in rows of about 4 MiB.
with earlier as (
    delete from open_parts where run_id = any ($1) returning run_id, first_position, last_position, tenant_id, commits
), numbered as (
    select *, max(last_position) over (partition by run_id) as ended_at,
        (sum(octet_length(commits)) over (partition by run_id order by first_position) - octet_length(commits)) >> 22 as part
    from (select * from earlier union all select * from unnest($1, $2, $3, $4, $5)) as parts
)
insert into archive (run_id, part, tenant_id, position, commits)
select run_id, part, tenant_id, ended_at, string_agg(commits, '' order by first_position) from numbered
where (select position from archive where run_id = numbered.run_id and part < 1 and position > 0) is null
group by run_id, part, tenant_id, ended_at
order by run_id
-- The row at position 0 only kept format 1 replicas away from the open run.
on conflict (run_id, part) do update set position = excluded.position, commits = excluded.commits, archived_at = now()
where archive.position = 0
