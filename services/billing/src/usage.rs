//! Usage: a projection of the receipts.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context as _;
use praxa_contract::{
    Problem, Timestamp,
    billing::{KeyUsage, ModelUsage, PeriodUsage, UsageQuery, UsageReport, UsageTotals},
    run::Usage,
    time_range, wire_name,
};
use praxa_receipt::{Receipt, Signer};
use praxa_service::{Environment, Outcome, projection};
use sqlx::{PgConnection, Row, postgres::PgRow};
use uuid::Uuid;

use crate::{
    Billing, SCHEMA,
    ledger::{balance_of, signed},
    settle::Settlement,
};

const MAX_ROWS: usize = 20_000;

pub async fn add(transaction: &mut PgConnection, receipts: &[Receipt]) -> sqlx::Result<()> {
    let mut rows: (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) = Default::default();
    let mut counts: [Vec<i64>; 5] = Default::default();
    for receipt in receipts {
        // A child's totals are in its root's.
        let mut by_model = BTreeMap::from_iter(receipt.parent_run_id.is_none().then_some(("", receipt.usage)));
        for call in &receipt.model_calls {
            let usage = by_model.entry(&call.model).or_default();
            usage.input_tokens = usage.input_tokens.saturating_add(call.input_tokens);
            usage.output_tokens = usage.output_tokens.saturating_add(call.output_tokens);
            usage.model_calls += 1;
            usage.billable_amount_micros += call.billable_amount_micros;
        }
        for (model, usage) in by_model {
            rows.extend([(
                receipt.run_id,
                model,
                receipt.tenant_id.as_str(),
                receipt.api_key_id.as_str(),
                receipt.completed_at,
            )]);
            let values = [
                usage.input_tokens,
                usage.output_tokens,
                usage.model_calls,
                usage.tool_calls,
                usage.billable_amount_micros,
            ];
            counts.iter_mut().zip(values).for_each(|(column, value)| column.push(signed(value)));
        }
    }
    let insert = sqlx::query(
        "insert into usage select * from unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) on conflict do nothing",
    );
    let insert = insert.bind(rows.0).bind(rows.1).bind(rows.2).bind(rows.3).bind(rows.4);
    counts.into_iter().fold(insert, |insert, column| insert.bind(column)).execute(transaction).await.map(drop)
}

/// Makes the usage table anew from the receipts, in one transaction. Billing may be running. Returns how many it read.
pub async fn rebuild(environment: &Environment) -> anyhow::Result<usize> {
    let mut transaction = SCHEMA.pool(environment)?.begin().await?;
    sqlx::query("delete from usage").execute(&mut *transaction).await?;
    let (mut after, mut count) = (Uuid::nil(), 0);
    loop {
        let page =
            sqlx::query_scalar("select jws from receipts where run_id > $1 order by run_id limit 500").bind(after);
        let read = |jws: String| serde_json::from_value(Signer::readable(jws)?.receipt).ok();
        let receipts: Option<Vec<Receipt>> = page.fetch_all(&mut *transaction).await?.into_iter().map(read).collect();
        let receipts = receipts.context("a stored receipt cannot be read")?;
        let Some(last) = receipts.last() else { break };
        (after, count) = (last.run_id, count + receipts.len());
        add(&mut transaction, &receipts).await?;
    }
    transaction.commit().await?;
    Ok(count)
}

impl Billing {
    pub async fn usage(&self, tenant: &str, query: UsageQuery) -> Outcome<UsageReport> {
        let (from, to) = time_range(query.from.as_deref(), query.to.as_deref())?;
        // So that a run which the caller has seen end is counted, unless settlement is far behind.
        _ = projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_secs(2)).await;
        let mut snapshot = self.database.begin_with("begin isolation level repeatable read read only").await?;
        let rows = sqlx::query(
            "select model, api_key_id, start, count(*) as runs,
                    least(sum(input_tokens), 9e18)::bigint as input_tokens, least(sum(output_tokens), 9e18)::bigint as output_tokens,
                    sum(model_calls)::bigint as model_calls, sum(tool_calls)::bigint as tool_calls, sum(billed_micros)::bigint as billed
             from (select *, date_trunc($5, ended_at) as start from usage
                   where tenant_id = $1 and ended_at >= $2 and ended_at < $3 and api_key_id = coalesce($4, api_key_id)) as counted
             group by grouping sets ((model), (model, api_key_id), (model, start))
             having model = '' or grouping(api_key_id, start) = 3
             order by model, api_key_id, start limit $6",
        )
        .bind(tenant)
        .bind(from)
        .bind(to)
        .bind(query.api_key_id)
        .bind(wire_name(query.group_by.unwrap_or_default()))
        .bind(MAX_ROWS as i64 + 1)
        .fetch_all(&mut *snapshot)
        .await?;
        if rows.len() > MAX_ROWS {
            return Err(Problem::invalid_field(
                "from",
                format!("the report would have more than {MAX_ROWS} rows; narrow its range"),
            )
            .into());
        }
        let account = sqlx::query("select * from accounts where tenant_id = $1")
            .bind(tenant)
            .fetch_optional(&mut *snapshot)
            .await?;

        let mut report = UsageReport {
            currency: "USD".to_owned(),
            totals: UsageTotals::default(),
            series: Vec::new(),
            by_api_key: Vec::new(),
            by_model: Vec::new(),
            balance: account.as_ref().map(balance_of).unwrap_or_default(),
        };
        for row in &rows {
            let (model, totals): (String, _) = (row.get("model"), totals_of(row));
            match (row.get::<Option<String>, _>("api_key_id"), row.get::<Option<Timestamp>, _>("start")) {
                _ if !model.is_empty() => report.by_model.push(ModelUsage { model, totals }),
                (Some(api_key_id), _) => report.by_api_key.push(KeyUsage { api_key_id, totals }),
                (_, Some(start)) => report.series.push(PeriodUsage { start, totals }),
                (None, None) => report.totals = totals,
            }
        }
        Ok(report)
    }
}

fn totals_of(row: &PgRow) -> UsageTotals {
    let count = |column: &str| row.get::<i64, _>(column).unsigned_abs();
    let usage = Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        model_calls: count("model_calls"),
        tool_calls: count("tool_calls"),
        billable_amount_micros: count("billed"),
    };
    UsageTotals { usage, requests: count("runs"), runs: count("runs") }
}
