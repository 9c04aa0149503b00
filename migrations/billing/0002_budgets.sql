create table budgets (
    tenant_id text not null,
    id text not null,
    serial bigint generated always as identity,
    cap bigint not null check (cap >= 0),
    period text check (period in ('day', 'month')),
    is_per_user boolean not null,
    primary key (tenant_id, id)
);

-- `key_days` counts for budgets too. Its `api_key_id` is then BUDGET/ for all of a budget's runs, BUDGET/USER, or /BATCH.
alter table holds add column budget_tallies text[] not null default '{}';

alter table usage add column budget_ids text not null default '', add column agent_id text not null default '',
    add column user_id text not null default '';
