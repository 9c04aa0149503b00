-- A tenant's balances, in micros: the sums of its transfers. Every change to its money locks this row first.
create table accounts (
    tenant_id text primary key,
    available bigint not null default 0 check (available >= 0),
    held bigint not null default 0 check (held >= 0),
    spent bigint not null default 0 check (spent >= 0),
    -- Open holds whose runs are not parked.
    waiting_runs bigint not null default 0,
    receipts bigint not null default 0,
    last_receipt_hash text
);

-- Double entry: each row takes from one of the tenant's books and gives to another. Rows are only ever added.
create table transfers (
    id bigint generated always as identity,
    tenant_id text not null,
    at timestamptz not null default now(),
    debit text not null check (debit in ('funding', 'available', 'held')),
    credit text not null check (credit in ('available', 'held', 'spent')),
    amount bigint not null check (amount > 0),
    -- A hold's id, or a top-up's idempotency key.
    reference text not null,
    primary key (reference, tenant_id, debit, credit)
);

-- Open holds. Settling or releasing one removes it.
create table holds (
    id text primary key,
    tenant_id text not null,
    run_id uuid not null,
    request_hash text not null,
    api_key_id text not null,
    day date not null,
    amount bigint not null,
    admit_by timestamptz not null,
    admitted boolean not null default false,
    parked boolean not null default false
);
create index on holds (run_id);
create index on holds (admit_by) where not admitted;

-- By the UTC day on which each run was admitted.
create table key_days (
    tenant_id text not null,
    api_key_id text not null,
    day date not null,
    held bigint not null,
    spent bigint not null,
    primary key (tenant_id, api_key_id, day)
);

-- A primary record, written with the settlement. It is also what says that a run has been settled.
create table receipts (
    run_id uuid primary key,
    tenant_id text not null,
    sequence bigint not null,
    subject text not null,
    sealed_at timestamptz not null default clock_timestamp(),
    jws text not null,
    -- What providers reported beyond the run's hold, which the operator bore.
    excess_micros bigint not null,
    unique (tenant_id, sequence)
) with (toast_tuple_target = 8160);
create index on receipts (tenant_id, sealed_at, sequence);

-- The public half of every key that has signed a receipt.
create table signing_keys (
    public_key text primary key
);

-- Projection of the receipts: a row for each run, with model '', and one for each model that it called.
create table usage (
    run_id uuid not null,
    model text not null,
    tenant_id text not null,
    api_key_id text not null,
    ended_at timestamptz not null,
    input_tokens bigint not null,
    output_tokens bigint not null,
    model_calls bigint not null,
    tool_calls bigint not null,
    billed_micros bigint not null,
    primary key (run_id, model)
);
create index on usage (tenant_id, ended_at);

create or replace view audit_trail as
    select id, tenant_id, at, action, actor, detail from audit
    union all
    select sequence + (1::bigint << 60), tenant_id, sealed_at, 'receipt', subject, '{"jws":"' || jws || '"}' from receipts;
