alter table inbox add column noted_at timestamptz not null default now();
create index on inbox (noted_at) where expires_at is null;

alter table ruled_runs add column noted_at timestamptz not null default now();
create index on ruled_runs (noted_at);
