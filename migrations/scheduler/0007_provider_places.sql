-- How many of a provider's `concurrent_calls` each replica holds, and how many it could use.
create unlogged table provider_places (
    replica uuid not null,
    provider text not null,
    held bigint not null,
    wanted bigint not null,
    held_until timestamptz not null,
    primary key (replica, provider)
);
