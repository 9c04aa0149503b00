-- A format 1 replica archives a run by itself when it ends, and may have done so already.
insert into open_parts (run_id, first_position, last_position, tenant_id, commits)
select * from unnest($1, $2, $3, $4, $5) as new (run_id)
where (select position from archive where run_id = new.run_id and part < 1 and position > 0) is null
on conflict do nothing
