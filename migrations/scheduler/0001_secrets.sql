-- Tenants' own provider keys, and their tool servers' settings.
create table secrets (
    tenant_id text not null,
    kind text not null check (kind in ('provider-key', 'tool-server')),
    name text not null,
    -- Encrypted under a master key.
    sealed bytea not null,
    primary key (tenant_id, kind, name)
);
