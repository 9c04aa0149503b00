alter table api_keys add column budget_id text;
