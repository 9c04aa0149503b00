-- How each run's task begins, and its words. It is content, so it is erased with the run's.
create table run_texts (
    run_id uuid primary key,
    admitted_at timestamptz not null,
    excerpt text not null,
    words tsvector not null
);
create index on run_texts using gin (words);
create index on run_texts (admitted_at);
