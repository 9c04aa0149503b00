-- The sums of `usage` by UTC day, so that a report need not read every run. Triggers keep them, whichever release writes.
create table usage_days (
    tenant_id text collate "C" not null,
    day timestamptz not null,
    -- A hash of the next four columns, which together may be too long for an index.
    key bytea not null,
    model text not null,
    api_key_id text not null,
    budget_ids text not null,
    agent_id text not null,
    runs bigint not null,
    input_tokens numeric not null,
    output_tokens numeric not null,
    model_calls bigint not null,
    tool_calls bigint not null,
    billed_micros bigint not null,
    primary key (tenant_id, day, key)
) with (fillfactor = 70);

create function usage_key(variadic names text[]) returns bytea language sql immutable
    return sha256(convert_to(to_jsonb(names)::text, 'UTF8'));

create function sum_usage() returns trigger language plpgsql as $$
declare sign integer := case tg_op when 'INSERT' then 1 else -1 end;
begin
    -- In one order, so that two writers cannot deadlock.
    insert into billing.usage_days as days
    select tenant_id collate "C", date_trunc('day', ended_at, 'UTC'), billing.usage_key(model, api_key_id, budget_ids, agent_id),
        model, api_key_id, budget_ids, agent_id, sign * count(*),
        sign * sum(input_tokens), sign * sum(output_tokens), sign * sum(model_calls), sign * sum(tool_calls), sign * sum(billed_micros)
    from changed group by 1, 2, 4, 5, 6, 7 order by 1, 2, 3
    on conflict (tenant_id, day, key) do update set
        runs = days.runs + excluded.runs,
        input_tokens = days.input_tokens + excluded.input_tokens,
        output_tokens = days.output_tokens + excluded.output_tokens,
        model_calls = days.model_calls + excluded.model_calls,
        tool_calls = days.tool_calls + excluded.tool_calls,
        billed_micros = days.billed_micros + excluded.billed_micros;
    if sign < 0 then
        delete from billing.usage_days where runs = 0
        and (tenant_id, day) in (select tenant_id, date_trunc('day', ended_at, 'UTC') from changed);
    end if;
    return null;
end $$;
create trigger add_to_days after insert on usage referencing new table as changed execute function sum_usage();
create trigger take_from_days after delete on usage referencing old table as changed execute function sum_usage();

create procedure sum_usage_anew() language plpgsql as $$ begin
    lock table billing.usage_days in exclusive mode;
    delete from billing.usage_days;
    insert into billing.usage_days
    select tenant_id, date_trunc('day', ended_at, 'UTC'), billing.usage_key(model, api_key_id, budget_ids, agent_id),
        model, api_key_id, budget_ids, agent_id, count(*),
        sum(input_tokens), sum(output_tokens), sum(model_calls), sum(tool_calls), sum(billed_micros)
    from billing.usage group by 1, 2, 4, 5, 6, 7;
end $$;
call sum_usage_anew();
