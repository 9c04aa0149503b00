//! The table `usage`, a projection of the receipts.

use std::collections::BTreeMap;

use anyhow::Context as _;
use praxa_contract::run::Usage;
use praxa_receipt::{Receipt, Signer};
use praxa_service::{Context, Environment, column, sweep};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::{SCHEMA, ledger::signed};

struct Row<'a> {
    receipt: &'a Receipt,
    /// Empty for the whole run.
    model: &'a str,
    usage: Usage,
}

fn rows_of(receipt: &Receipt) -> impl Iterator<Item = Row<'_>> {
    // A child's totals are in its root's.
    let mut by_model = BTreeMap::from_iter(receipt.parent_run_id.is_none().then_some(("", receipt.usage)));
    for call in &receipt.model_calls {
        let usage = by_model.entry(&call.model).or_default();
        usage.input_tokens = usage.input_tokens.saturating_add(call.input_tokens);
        usage.output_tokens = usage.output_tokens.saturating_add(call.output_tokens);
        usage.model_calls += 1;
        usage.billable_amount_micros += call.billable_amount_micros;
    }
    by_model.into_iter().map(move |(model, usage)| Row { receipt, model, usage })
}

pub async fn add(transaction: &mut PgConnection, receipts: &[&Receipt]) -> sqlx::Result<()> {
    let rows = Vec::from_iter(receipts.iter().copied().flat_map(rows_of));
    sqlx::query(
        "insert into usage select * from unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) on conflict do nothing",
    )
    .bind(column(&rows, |row| row.receipt.run_id))
    .bind(column(&rows, |row| row.model))
    .bind(column(&rows, |row| &row.receipt.tenant_id))
    .bind(column(&rows, |row| &row.receipt.api_key_id))
    .bind(column(&rows, |row| row.receipt.completed_at))
    .bind(column(&rows, |row| signed(row.usage.input_tokens)))
    .bind(column(&rows, |row| signed(row.usage.output_tokens)))
    .bind(column(&rows, |row| signed(row.usage.model_calls)))
    .bind(column(&rows, |row| signed(row.usage.tool_calls)))
    .bind(column(&rows, |row| signed(row.usage.billable_amount_micros)))
    .bind(column(&rows, |row| row.receipt.budget_ids.join(",")))
    .bind(column(&rows, |row| row.receipt.agent.as_ref().map_or("", |agent| &agent.id)))
    .bind(column(&rows, |row| row.receipt.user_id.as_deref().unwrap_or_default()))
    .execute(transaction)
    .await
    .map(drop)
}

pub async fn expire(context: &Context, database: &PgPool) -> sqlx::Result<()> {
    let delete = "delete from usage where run_id = any (array(
                      select run_id from accounts, lateral (
                          select run_id from usage where tenant_id = accounts.tenant_id and ended_at < $1 limit 1000
                      ) as old limit 1000
                  ))";
    sweep::expire(database, delete, context.config.storage.usage_retention_seconds).await
}

/// Makes the usage table anew from the receipts. Billing may be running. Returns how many it read.
pub async fn rebuild(environment: &Environment) -> anyhow::Result<usize> {
    let (database, mut after, mut count) = (SCHEMA.pool(environment)?, Uuid::nil(), 0);
    loop {
        let page =
            sqlx::query_scalar("select jws from receipts where run_id > $1 order by run_id limit 500").bind(after);
        let read = |jws: String| serde_json::from_value(Signer::readable(jws)?.receipt).ok();
        let receipts: Option<Vec<Receipt>> = page.fetch_all(&database).await?.into_iter().map(read).collect();
        let receipts = receipts.context("a stored receipt cannot be read")?;
        let Some(last) = receipts.last() else { break };
        (after, count) = (last.run_id, count + receipts.len());
        // A page at a time, since settlement waits for the sums that this changes.
        let mut transaction = database.begin().await?;
        let forget = sqlx::query("delete from usage where run_id = any ($1)").bind(column(&receipts, |it| it.run_id));
        forget.execute(&mut *transaction).await?;
        add(&mut transaction, &Vec::from_iter(&receipts)).await?;
        transaction.commit().await?;
    }
    sqlx::query("call sum_usage_anew()").execute(&database).await?;
    Ok(count)
}
