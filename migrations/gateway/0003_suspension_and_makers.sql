alter table tenants add column suspended boolean not null default false;

-- The key that made the code, unless a person with a JWT did.
alter table sign_in_codes add column maker text references api_keys;

-- For a key that came from a sign-in code: the key that made the code, after that key's own makers.
create table key_makers (
    key_id text primary key references api_keys,
    makers text[] not null
);
create index on key_makers using gin (makers);

-- The scheduler owns these. The names stay, so that a format 1 gateway goes on admitting runs rightly.
update scheduler.own_resources as own set set_at = created_at from own_providers
where own.kind = 'provider-key' and own.tenant_id = own_providers.tenant_id and own.name = provider;
drop table own_providers, tool_servers;
create view own_providers as
    select tenant_id, name as provider, set_at as created_at from scheduler.own_resources where kind = 'provider-key';
create view tool_servers as select tenant_id, name from scheduler.own_resources where kind = 'tool-server';
