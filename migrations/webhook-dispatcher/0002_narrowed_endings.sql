-- Where the run ended. Its row stays until the cursor has passed that, since a replay of the archive can repeat a run.
alter table narrowed_runs add column ended_position bigint;
create index on narrowed_runs (ended_position) where ended_position is not null;
