-- The inbox also has the deadlines of calls that wait for the caller's code.
alter table inbox
    -- Who may claim the call now: Claimant in terms.proto. 0 unless it is offered.
    add column claimant integer not null default 0,
    add column waits_for_person boolean not null default true,
    add column tool text not null default '',
    -- Of the latest claim, so that a worker whose answer was lost can ask again.
    add column claim_hash text,
    -- Sends racing workers to different calls. The run's log decides who gets one.
    add column tried_until timestamptz not null default '-infinity';
create index on inbox (tenant_id, serial) where claimant > 0 and expires_at is not null;
create index on inbox (claim_hash) where claim_hash is not null and expires_at is not null;
