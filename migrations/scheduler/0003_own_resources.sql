alter table secrets add column set_at timestamptz not null default now();

-- All that another service may read of this schema. Admission does, so that it works while no scheduler runs.
create view own_resources as select tenant_id, kind, name, set_at from secrets;
