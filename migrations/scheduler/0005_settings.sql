-- What model requests had from outside their runs' logs, such as tools' definitions. Each is stored once for a tenant.
create table request_settings (
    tenant_id text not null,
    hash text not null,
    -- JSON as text: jsonb cannot hold NUL.
    setting text not null,
    primary key (tenant_id, hash)
);
