-- Every version of each schema and agent. A version never changes.
create table definitions (
    tenant_id text not null references tenants,
    kind text not null check (kind in ('schema', 'agent')),
    id text not null,
    version integer not null,
    -- JSON as text: jsonb cannot hold NUL.
    body text not null,
    -- False for earlier versions, and for all once it is deleted.
    is_current boolean not null default true,
    created_at timestamptz not null default now(),
    primary key (tenant_id, kind, id, version)
);
create unique index on definitions (tenant_id, kind, id) where is_current;

-- The bytes are in the object store.
create table files (
    serial bigint generated always as identity,
    id text primary key,
    tenant_id text not null references tenants,
    subject text not null,
    name text not null,
    media_type text not null,
    -- FileForm in terms.proto.
    form integer not null,
    unusable text,
    bytes bigint not null,
    -- A typical and a conservative estimate.
    tokens bigint[] not null,
    -- False while its bytes are being written or removed. One that stays so is swept away.
    is_whole boolean not null default false,
    -- Set for a file that came inside a request.
    expires_at timestamptz,
    created_at timestamptz not null default now()
);
create index on files (tenant_id, serial);
create index on files (created_at) where not is_whole;
create index on files (expires_at) where expires_at is not null;

-- What can be shown of a tenant's own tool servers. The scheduler has their headers.
create table tool_servers (
    tenant_id text not null references tenants,
    name text not null,
    url text not null,
    header_names text[] not null,
    trust_annotations boolean not null,
    primary key (tenant_id, name)
);

-- Each is exchanged once, for a short-lived key of this subject with these scopes.
create table sign_in_codes (
    secret_hash text primary key,
    tenant_id text not null references tenants,
    subject text not null,
    scopes text[] not null,
    expires_at timestamptz not null
);
