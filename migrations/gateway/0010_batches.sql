-- The key of a batch or a schedule has no known secret. It stands for its maker as they were.
alter table api_keys
    add column works_for text,
    -- Revoking one of these ends it.
    add column made_by text[] not null default '{}',
    -- The key that its runs are billed to. Null if a person with a JWT made it.
    add column counted_as text,
    add column issuer text not null default '',
    add column sees_whole_tenant boolean not null default true;

create view delegates as
select id, tenant_id, subject, groups, scopes, daily_cap_micros, monthly_cap_micros, budget_id, counted_as, issuer, sees_whole_tenant,
    case when revoked_at is not null then 'Its key was revoked.' else (
        select 'The key that made it ' || case when maker.revoked_at is null then 'has expired.' else 'was revoked.' end
        from api_keys as maker where maker.id = any (own.made_by) and (maker.revoked_at is not null or maker.expires_at <= now()) limit 1
    ) end as ended_because
from api_keys as own where works_for is not null;

alter table runs add column batch_id uuid, add column schedule_id text;
create index on runs (batch_id, position) where batch_id is not null;
create index on runs (tenant_id, schedule_id, position) where schedule_id is not null;

create function add_usage(bigint[], bigint[]) returns bigint[] immutable strict language sql
    as 'select array[$1[1] + $2[1], $1[2] + $2[2], $1[3] + $2[3], $1[4] + $2[4], $1[5] + $2[5]]';
create aggregate sum_usage(bigint[]) (sfunc = add_usage, stype = bigint[], initcond = '{0,0,0,0,0}');

create table batches (
    serial bigint generated always as identity,
    id uuid primary key,
    tenant_id text not null references tenants,
    subject text not null,
    sees_whole_tenant boolean not null,
    idempotency_key text,
    -- Of the request as it was sent, and with its file's hash in place of the file's id.
    request_hashes text[] not null,
    -- JSON as text. Null once its content has expired.
    request text,
    agent_id text,
    file_id text,
    file_name text,
    schedule_id text,
    warnings text[] not null,
    max_cost bigint not null,
    concurrency integer not null,
    key_id text not null,
    items integer not null,
    -- Of the items that have ended.
    completed integer not null default 0,
    failed integer not null default 0,
    skipped integer not null default 0,
    usage bigint[] not null default '{0,0,0,0,0}',
    waiting_reason text,
    is_cancelled boolean not null default false,
    -- The idempotency key of each retry.
    retries text[] not null default '{}',
    created_at timestamptz not null default now(),
    ended_at timestamptz,
    -- Its end has been given to the webhook dispatcher, so nothing is left to do.
    is_announced boolean not null default false,
    unique (tenant_id, subject, idempotency_key)
);
create index on batches (tenant_id, serial);
create index on batches (tenant_id, serial) where not is_announced;
create index on batches (ended_at) where request is not null;

-- An item is `starting` before its run is admitted. From then on the projection of runs keeps it `running`, `parked` or
-- `ended`, and the batch's driver counts an `ended` one as `completed`, `failed` or `skipped`.
create table batch_items (
    batch_id uuid not null,
    position integer not null,
    id text not null,
    -- Its input and context, as JSON. Null once it has completed, or is erased.
    body text,
    -- Null if it has files or a conversation of its own, since this then says little of its size.
    input_bytes integer,
    state text not null default 'waiting',
    attempt integer not null default 0,
    run_id uuid,
    reason text,
    has_written boolean not null default false,
    primary key (batch_id, position)
);
create index on batch_items (batch_id, state, position);
create index on batch_items (run_id) where run_id is not null;

-- The replica that drives a tenant's batches.
create table batch_drivers (
    tenant_id text primary key,
    holder uuid not null,
    until timestamptz not null
);
