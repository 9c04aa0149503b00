alter table runs
    add column agent_version integer,
    add column origin_id uuid,
    -- With an origin: the step, and the stored value of how its tools work.
    add column fork integer[],
    -- Of a live fork and its children: the root run that they descend from.
    add column lineage_id uuid,
    add column is_rehearsal boolean;
create index on runs (origin_id, position) where origin_id is not null;
create index on runs (lineage_id) where lineage_id is not null;

-- Set on an evaluation. Each of its cases is that many items in a row.
alter table batches add column repeats integer;
alter table batch_items add column finding text;

create function eval_cases(eval uuid, repeats integer) returns table (number integer, finding text) stable language sql as $$
    select number, case
        when bool_or(finding = 'pending') then 'pending'
        when bool_or(finding = 'regressed') and bool_or(finding in ('improved', 'unchanged')) then 'flaky'
        when bool_or(finding = 'regressed') then 'regressed'
        when bool_or(finding = 'inconclusive') then 'inconclusive'
        when bool_and(finding = 'improved') then 'improved'
        else 'unchanged' end
    from (
        select (position - 1) / repeats as number,
            case when state in ('completed', 'failed', 'skipped') then coalesce(finding, 'inconclusive') else 'pending' end as finding
        from batch_items where batch_id = eval
    ) as tries group by number
$$;
