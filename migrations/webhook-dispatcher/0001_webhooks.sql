create table endpoints (
    serial bigint generated always as identity,
    id text primary key,
    tenant_id text not null,
    url text not null,
    -- Empty means every type.
    event_types text[] not null,
    description text not null,
    -- Both are encrypted under a master key.
    secret bytea not null,
    old_secret bytea,
    old_secret_until timestamptz,
    -- It gets the commits after this position in the stream.
    after_position bigint not null,
    -- Null while it is enabled.
    disabled_reason text,
    failing_since timestamptz,
    paused_until timestamptz not null default '-infinity',
    created_at timestamptz not null default now()
);
create index on endpoints (tenant_id, serial);

-- The open runs whose request narrowed delivery.
create table narrowed_runs (
    run_id uuid primary key,
    endpoint_ids text[] not null
);

create table deliveries (
    serial bigint generated always as identity,
    -- Derived from the endpoint and the event, so reading the log again adds nothing.
    id text primary key,
    tenant_id text not null,
    endpoint_id text not null references endpoints on delete cascade,
    run_id uuid not null,
    event_type text not null,
    payload text not null,
  traceparent text not null,
    created_at timestamptz not null,
    status text not null default 'pending' check (status in ('pending', 'succeeded', 'dead')),
    -- While an attempt is under way, this is when its lease ends.
    next_attempt_at timestamptz not null default now(),
    -- Raised by each claim and replay. Only the latest claim's attempt may change the status.
    claims integer not null default 0,
    -- Since it was made or last replayed.
    failures integer not null default 0,
    -- One JSON object each, as text: jsonb cannot hold NUL.
    attempts text[] not null default '{}'
);
create index on deliveries (endpoint_id, next_attempt_at, serial) where status = 'pending';
create index on deliveries (endpoint_id, serial);
create index on deliveries (tenant_id, serial);
create index on deliveries (run_id);
create index on deliveries (next_attempt_at) where status <> 'pending';
