update api_keys set scopes = scopes || '{calls:execute}'
where scopes @> '{execute:write,runs:read,runs:write,approvals:write,webhooks:write,usage:read,audit:read,events:write,admin}';

-- Requests that wait for a run's outcome, from clients that send a request again with no idempotency key.
create table waiters (
    serial bigint generated always as identity primary key,
    tenant_id text not null,
    subject text not null,
    request_hash text not null,
    run_id uuid not null,
    -- How its client would name the request when cancelling it.
    tag text,
    is_cancelled boolean not null default false,
    -- The outcome went out on an open connection.
    has_collected boolean not null default false,
    -- Renewed while a connection has the run to itself.
    held_until timestamptz not null default '-infinity',
    created_at timestamptz not null default now()
);
create index on waiters (request_hash) where is_cancelled or not has_collected;
create index on waiters (run_id);
create index on waiters (tag) where tag is not null;

-- A cancellation can arrive before its request has become a waiter.
create table cancelled_requests (
    tag text not null,
    tenant_id text not null,
    subject text not null,
    created_at timestamptz not null default now(),
    primary key (tag, tenant_id, subject)
);
