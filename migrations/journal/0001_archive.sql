-- How far each projection has read its stream. The run log is trimmed only below all of its readers.
create table cursors (
  projection text primary key,
  stream text not null,
  position bigint not null default 0
);
insert into cursors values ('runs', 'RUNS'), ('inbox', 'RUNS'), ('settlement', 'RUNS'), ('deliveries', 'RUNS'), ('events', 'TELEMETRY');

-- Runs that are not archived yet, and where their admission is in the stream.
create table open_runs (
  run_id uuid primary key,
  position bigint not null
);
create index on open_runs (position);

-- Finished runs. Most are too small to be worth compressing.
create table archive (
  run_id uuid not null,
  part integer not null,
  tenant_id text not null,
  -- Where the run's last commit was in the stream.
  position bigint not null,
  archived_at timestamptz not null default now(),
  -- An ArchivedPart, from archive.proto.
  commits bytea not null,
  primary key (run_id, part)
) with (toast_tuple_target = 8160);
create index on archive (position) where part = 0;

-- Holds that were released behind a fence. The fence itself is trimmed with the rest of the stream.
create table fenced_holds (
  hold_id text primary key
);

-- Large values that the archive now holds, and that the object store still does.
create table spent_objects (
  name text primary key,
  run_id uuid not null,
  position bigint not null
);

-- One row. Archived runs up to these positions have left the stream, and have had their content erased for its age.
create table trimming (
  purged bigint not null,
  expired bigint not null
);
insert into trimming values (0, 0);
