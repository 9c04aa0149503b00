create table collections (
    serial bigint generated always as identity primary key,
    tenant_id text not null,
    id text not null,
    description text not null,
    is_open boolean not null,
    -- Replicas keep its index of words in memory. They add new passages to it, and start anew in the epoch that a removal begins.
    epoch bigint not null default 0,
    passages integer not null default 0,
    updated_at timestamptz not null default now(),
    unique (tenant_id, id)
);

create table collection_files (
    collection bigint not null references collections on delete cascade,
    file_id text not null,
    name text not null,
    sha256 text not null,
    has_text boolean not null,
    is_document boolean not null,
    -- Null until it is indexed.
    passages integer,
    error text,
    primary key (collection, file_id)
);
create index on collection_files (file_id);
create index on collection_files (collection) where passages is null;

-- A vector is an array, so that this schema and its backups need no extension. `praxa migrate` indexes those of the
-- model that is configured.
create table passages (
    id bigint generated always as identity primary key,
    tenant_id text not null,
    collection bigint not null,
    file_id text not null,
    number integer not null,
    page integer,
    heading text not null,
    text text not null,
    terms integer[] not null,
    -- Null with a model, if that model refuses the text.
    vector real[],
    vector_model text not null default '',
    unique (collection, file_id, number),
    foreign key (collection, file_id) references collection_files on delete cascade
);
create index on passages (collection, id);
create index on passages (vector_model, tenant_id, collection);

-- A memory from an earlier release gets its terms when its shelf is next searched.
alter table memories add column terms integer[], add column vector real[], add column vector_model text not null default '';
create index on memories (vector_model, tenant_id);

-- What the gateway may read.
create view own_collections as select tenant_id, id, description, is_open from collections;
create view own_collected_files as select tenant_id, file_id, is_open from collection_files join collections on serial = collection;
create view own_vectors as select tenant_id, vector_model from passages union all select tenant_id, vector_model from memories;
