-- How far each projection has read its stream.
create table cursors (
    projection text primary key,
    position bigint not null
);
