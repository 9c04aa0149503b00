-- What Account::open and save do, for all of the holds or for none. A run has a hold or a receipt in every snapshot.
with account as (
    update accounts set available = available - $10, held = held + $10, waiting_runs = waiting_runs + cardinality($5)
    where tenant_id = $1 and available >= $10 and waiting_runs + cardinality($5) <= $4
        and not exists (select from holds where run_id = any ($6))
        and not exists (select from receipts where run_id = any ($6))
    returning tenant_id
), opened as (
    select * from account, unnest($5, $6, $7, $8, $9) as hold (id, run_id, request_hash, api_key_id, amount)
), entered as (
    insert into transfers (tenant_id, debit, credit, amount, reference)
    select tenant_id, 'available', 'held', amount, id from opened where amount > 0
), counted as (
    insert into key_days select tenant_id, api_key_id, $2, sum(amount), 0 from opened group by tenant_id, api_key_id
    on conflict (tenant_id, api_key_id, day) do update set held = key_days.held + excluded.held
)
insert into holds (tenant_id, id, run_id, request_hash, api_key_id, amount, day, admit_by) select *, $2, $3 from opened
