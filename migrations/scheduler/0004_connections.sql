-- OAuth grants for tool servers.
create table connections (
    id text primary key,
    serial bigint generated always as identity,
    tenant_id text not null,
    url text not null,
    -- Whether it is the tenant's. Otherwise it is its maker's.
    is_shared boolean not null,
    -- Its maker. The issuer is empty for an API key.
    issuer text not null,
    subject text not null,
    server text not null,
    status text not null check (status in ('pending', 'connected', 'expired')),
    -- SHA-256 of the OAuth state.
    state_hash text not null unique,
    -- The client and its tokens, encrypted under a master key.
    sealed bytea not null,
    scopes text[] not null default '{}',
    -- Those that the server has since asked for.
    wanted_scopes text[] not null default '{}',
    renew_at timestamptz,
    -- One replica is asking for tokens until then. Two would get the grant revoked.
    busy_until timestamptz,
    created_at timestamptz not null default now()
);
create unique index one_for_each_person on connections (tenant_id, subject, url, issuer, (status = 'pending')) where not is_shared;
create unique index one_for_each_tenant on connections (tenant_id, url, (status = 'pending')) where is_shared;
create index on connections (tenant_id, serial);
create index on connections (created_at) where status = 'pending';

-- Calls that have asked for a connection, so that making it answers them.
create table connection_waits (
    tenant_id text not null,
    url text not null,
    -- Empty for the tenant's.
    subject text not null,
    run_id uuid not null,
    call_id text not null,
    expires_at timestamptz not null,
    primary key (tenant_id, url, subject, run_id, call_id)
);
create index on connection_waits (expires_at);
