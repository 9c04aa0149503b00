alter table secrets add column set_at timestamptz not null default now();

-- All that another service may read of this schema. Admission does, so that it works while no scheduler runs.
create view own_resources as select tenant_id, kind, name, set_at from secrets;

-- A format 1 replica makes a change in two writes, of which the gateway's can no longer succeed. So this one fails too.
create function refuse_half_a_change() returns trigger language plpgsql as $$ begin
  raise 'tool servers and provider keys can be changed only by a newer release';
end $$;
create trigger format_1_cannot_change before insert or delete on secrets for each row
  when (current_setting('application_name') in ('gateway', 'scheduler'))
  execute function refuse_half_a_change();
