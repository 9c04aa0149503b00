create table memories (
    serial bigint generated always as identity,
    id text primary key,
    tenant_id text not null,
    scope text not null check (scope in ('conversation', 'user', 'organization')),
    scope_id text not null,
    -- Whose it is: the user of a user memory, or the person whose run saved it. Empty for the tenant's own.
    owner text not null,
    -- UTF-8. A text column cannot hold NUL.
    content bytea not null,
    words tsvector not null,
    run_id uuid,
    created_at timestamptz not null default now()
);
create index on memories (tenant_id, scope, scope_id, owner);
create index on memories (tenant_id, serial);
create index on memories using gin (words);
