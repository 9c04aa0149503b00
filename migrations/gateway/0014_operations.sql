-- When each key that has a rate limit will have its whole minute's requests again. Losing that in a crash does no harm.
create unlogged table key_rates (
    key_id text primary key,
    rested_at timestamptz not null
);

-- Set on a run that has left the archive. Its row stays only so that erasing its user finds its memories and files.
alter table runs add column is_dropped boolean;
create index on runs (updated_at) where outcome is not null and parent_id is null and is_dropped is null;
