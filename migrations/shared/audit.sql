create table audit (
    id bigint generated always as identity primary key,
    tenant_id text not null,
    at timestamptz not null default clock_timestamp(),
    action text not null,
    actor text not null,
    -- JSON as text: jsonb cannot hold NUL.
    detail text not null
);
create index on audit (tenant_id, at, id);

create view audit_trail as select id, tenant_id, at, action, actor, detail from audit;
