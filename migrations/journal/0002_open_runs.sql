-- The archive follows the stream by itself, and the stream is trimmed below this cursor alone.
insert into cursors values ('archive', 'RUNS');

-- The commits of runs that have not ended. A run moves to `archive` with its last one.
create table open_parts (
  run_id uuid not null,
  -- Where the part's commits were in the stream.
  first_position bigint not null,
  last_position bigint not null,
  tenant_id text not null,
  -- An ArchivedPart, from archive.proto.
  commits bytea not null,
  primary key (run_id, first_position)
) with (toast_tuple_target = 8160);
create index on open_parts (first_position);
create index on open_parts (last_position);

-- The bytes that each tenant has in the stream and its object store, by the batch in which they were archived.
create table log_usage (
  position bigint primary key,
  tenant_id text not null,
  bytes bigint not null
);

-- The rest keeps a format 1 replica from removing what it does not know to be needed. It deletes an object by
-- `position`, and trims below the oldest row of `open_runs`, a table that nothing else uses any more.
alter table spent_objects add column commit_position bigint, alter column position set default 9223372036854775807;
insert into open_runs values ('00000000-0000-0000-0000-000000000000', 1);

-- A format 1 projection that comes back behind the trim would pass over what it missed. It is stopped instead, and its
-- successor catches up from the archive.
create function refuse_to_skip() returns trigger language plpgsql as $$ begin
  if old.position < (select purged from journal.trimming) then
    raise 'the projection % is behind the trim, and only a newer release can catch it up', old.projection;
  end if;
  return new;
end $$;
create trigger format_1_cannot_skip before update on cursors for each row
  when (new.stream = 'RUNS' and new.position > old.position
    and current_setting('application_name') in ('gateway', 'approval', 'billing', 'webhooks'))
  execute function refuse_to_skip();
