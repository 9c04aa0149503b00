create table provider_keys (
    tenant_id text not null,
    provider text not null,
    -- Encrypted under a master key.
    sealed bytea not null,
    primary key (tenant_id, provider)
);
