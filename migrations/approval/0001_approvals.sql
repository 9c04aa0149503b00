create table packs (
    tenant_id text not null,
    version integer not null,
    -- JSON as text: jsonb cannot hold NUL.
    pack text not null,
    primary key (tenant_id, version)
);

create table grants (
    serial bigint generated always as identity,
    id text primary key,
    tenant_id text not null,
    tool text not null,
    condition text,
    created_by text not null,
    expires_at timestamptz not null
);
create index on grants (tenant_id, expires_at);

-- Minted for turns to carry. The run's log is what makes each work only once.
create table inline_receipts (
    secret_hash text primary key,
    tenant_id text not null,
    run_id uuid not null,
    digest text not null,
    approver text not null,
    expires_at timestamptz not null
);
create index on inline_receipts (expires_at);

-- Projection: the calls that wait, or have waited, for a person.
create table inbox (
    serial bigint generated always as identity,
    tenant_id text not null,
    run_id uuid not null,
    call_id text not null,
    digest text not null,
    subject text not null,
    approvers text[] not null,
    -- Null once it no longer waits.
    expires_at timestamptz,
    primary key (run_id, call_id)
);
create index on inbox (digest);
create index on inbox (tenant_id, serial) where expires_at is not null;
create index on inbox (expires_at) where expires_at is not null;

-- Projection: the runs that a draft pack can be tried on.
create table ruled_runs (
    run_id uuid primary key,
    tenant_id text not null,
    position bigint not null
);
create index on ruled_runs (tenant_id, position);
