create table schedules (
    serial bigint generated always as identity primary key,
    tenant_id text not null references tenants,
    id text not null,
    subject text not null,
    key_id text not null,
    -- Its request as JSON, in two parts, since finding its next time needs only the first.
    timing text not null,
    definition text not null,
    paused boolean not null,
    warnings text[] not null,
    -- Null while it is paused, and after its last time.
    next_at timestamptz,
    -- What it started last.
    last_run_id uuid,
    last_batch_id uuid,
    last_file_id text,
    updated_at timestamptz not null default now(),
    -- From a backup. Its times up to then may have fired since that was made.
    restored_at timestamptz,
    unique (tenant_id, id)
);
create index on schedules (next_at) where next_at is not null;

create table firings (
    serial bigint generated always as identity,
    id uuid primary key default gen_random_uuid(),
    schedule bigint not null references schedules on delete cascade,
    tenant_id text not null,
    due_at timestamptz not null,
    triggered_by text,
    idempotency_key text,
    status text not null default 'pending' check (status in ('pending', 'started', 'skipped')),
    run_id uuid,
    batch_id uuid,
    reason text,
    created_at timestamptz not null default now(),
    -- Of a pending one.
    next_try_at timestamptz not null default now(),
    refused_at timestamptz,
    give_up_at timestamptz,
    unique (schedule, idempotency_key)
);
create index on firings (schedule, serial);
create index on firings (schedule, serial) where status = 'pending';
