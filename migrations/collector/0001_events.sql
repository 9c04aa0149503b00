-- The primary record. Every column after `received_at` is read off the envelope, with NUL made U+FFFD.
create table events (
    -- JSON as text: jsonb cannot hold NUL.
    envelope text not null,
    received_at timestamptz not null,
    tenant_id text collate "C" not null,
    event_id text collate "C" not null,
    vendor_id text collate "C" not null,
    session_id text collate "C" not null,
    sequence bigint not null,
    captured_at timestamptz not null,
    -- The event type in two parts, such as tool_call and start. An event that stands alone has the phase ''.
    kind text not null,
    phase text not null,
    -- A tool's or prompt's name, a resource's URI, or a surface's hash.
    name text collate "C",
    call_id text collate "C",
    duration_ms bigint,
    client text collate "C",
    principal_id text,
    organization_id text,
    labels text[],
    -- The few further members that signals need.
    detail jsonb,
    primary key (tenant_id, event_id)
);
create index on events (tenant_id, session_id, sequence);
create index on events (tenant_id, captured_at);
create index on events (tenant_id, kind) where phase = '';
create index on events (tenant_id, principal_id) where principal_id is not null;
create index on events (received_at);

-- Sums of the events, so their order of arrival does not matter.
create table sessions (
    tenant_id text collate "C" not null,
    session_id text collate "C" not null,
    vendor_id text collate "C" not null,
    client text collate "C",
    started_at timestamptz not null,
    last_event_at timestamptz not null,
    events bigint not null,
    calls bigint not null,
    errors bigint not null,
    primary key (tenant_id, session_id, vendor_id)
);
create index on sessions (tenant_id, started_at);
