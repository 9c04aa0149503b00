create table tenants (
    serial bigint generated always as identity,
    id text primary key,
    name text not null
);

create table api_keys (
    serial bigint generated always as identity,
    id text primary key,
    tenant_id text not null references tenants,
    secret_hash text not null unique,
    name text not null,
    subject text not null,
    scopes text[] not null,
    expires_at timestamptz,
    requests_per_minute integer,
    daily_cap_micros bigint,
    monthly_cap_micros bigint,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);
create index on api_keys (tenant_id, serial);

-- Which providers a tenant has its own key for. The keys are with the scheduler.
create table own_providers (
    tenant_id text not null references tenants,
    provider text not null,
    created_at timestamptz not null default now(),
    primary key (tenant_id, provider)
);

-- Projection of the run log. Enumerations have their numbers from terms.proto.
create table runs (
    id uuid primary key,
    tenant_id text not null,
    -- Where its admission is in the stream.
    position bigint not null,
    request_id text not null,
    subject text not null,
    mode integer not null,
    conversation_id text not null,
    confined boolean not null,
    agent_id text not null,
    parent_id uuid,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    status integer not null default 1,
    outcome integer,
    -- Input tokens, output tokens, model calls, tool calls and billed micros.
    usage bigint[] not null default '{0,0,0,0,0}'
);
create index on runs (tenant_id, position);
create index on runs (tenant_id, status, position);
create index on runs (tenant_id, subject, request_id, position);
create index on runs (tenant_id, conversation_id, position) where conversation_id <> '';
create index on runs (tenant_id, agent_id, position) where agent_id <> '';
create index on runs (parent_id) where parent_id is not null;
