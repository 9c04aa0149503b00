-- A file from an earlier release is read when it is next used.
alter table files
    add column sha256 text,
    add column has_text boolean not null default false,
    add column is_document boolean not null default false,
    -- A typical and a conservative estimate. Null if it has no text.
    add column text_tokens bigint[],
    add column pages integer,
    add column outline text not null default '',
    add column warning text;

create view collections as select * from scheduler.own_collections;
create view collected_files as select * from scheduler.own_collected_files;
create view vectors as select * from scheduler.own_vectors;

-- A tenant has one indexing run at a time.
create table indexers (
    tenant_id text primary key,
    busy_until timestamptz not null,
    -- Why the last one did nothing.
    error text
);

-- Null on a run that an earlier release indexed, until its log has been read for it and for its files.
alter table runs add column user_id text, add column is_erased boolean;
create index on runs (tenant_id, user_id) where user_id <> '';
create index on runs (tenant_id) where user_id is null;

create table run_files (
    file_id text not null,
    run_id uuid not null,
    primary key (file_id, run_id)
);
create index on run_files (run_id);

-- Runs that are to be erased once they end, and erased ones whose copies are to be looked for once more.
create table erasures (
    run_id uuid primary key,
    tenant_id text not null,
    due_at timestamptz not null
);
create index on erasures (due_at);

-- The run before it in an OpenAI client's chain, whose words it holds.
alter table runs add column previous_id uuid;
create index on runs (previous_id) where previous_id is not null;
