-- A tenant's ($1) usage from $2 to $3, of the key $4 or of all, grouped by $5. The days from $7 to $8 come from their sums.
with counted as (
    select model, api_key_id, day as at, budget_ids, agent_id, '' as user_id, runs, input_tokens, output_tokens,
        model_calls, tool_calls, billed_micros
    from usage_days where tenant_id = $1 and day >= $7 and day < $8
    union all
    select model, api_key_id, ended_at, budget_ids, agent_id, user_id, 1, input_tokens, output_tokens,
        model_calls, tool_calls, billed_micros
    from usage where tenant_id = $1 and (ended_at >= $2 and ended_at < $7 or ended_at >= $8 and ended_at < $3)
), named as (
    select *, date_trunc(case when $5 in ('hour', 'month') then $5 else 'day' end, at) as start,
        case $5 when 'budget' then budget_ids when 'agent' then agent_id when 'user' then user_id else '' end as id
    from counted where api_key_id = coalesce($4, api_key_id)
)
select model, api_key_id, start, id, sum(runs)::bigint as runs,
    least(sum(input_tokens), 9e18)::bigint as input_tokens, least(sum(output_tokens), 9e18)::bigint as output_tokens,
    sum(model_calls)::bigint as model_calls, sum(tool_calls)::bigint as tool_calls, sum(billed_micros)::bigint as billed
from named group by grouping sets ((model), (model, api_key_id), (model, start), (model, id))
having model = '' or grouping(api_key_id, start, id) = 7
order by model, api_key_id, start, id limit $6
