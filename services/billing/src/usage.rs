//! Reports of usage.

use std::time::Duration;

use praxa_contract::{
    Problem, Timestamp,
    billing::{KeyUsage, ModelUsage, NamedUsage, Period, PeriodUsage, UsageQuery, UsageReport, UsageTotals},
    run::Usage,
    time_range, whole_days, wire_name,
};
use praxa_service::{Result, projection};

use crate::{Billing, ledger::Books, settle::Settlement};

const MAX_ROWS: usize = 20_000;

#[derive(sqlx::FromRow)]
struct Sums {
    /// Empty for the sums of whole runs.
    model: String,
    api_key_id: Option<String>,
    start: Option<Timestamp>,
    /// Of a budget, an agent or a user.
    id: Option<String>,
    runs: i64,
    input_tokens: i64,
    output_tokens: i64,
    model_calls: i64,
    tool_calls: i64,
    billed: i64,
}

impl Billing {
    pub async fn usage(&self, tenant: &str, query: UsageQuery) -> Result<UsageReport> {
        let (from, to) = time_range(query.from.as_deref(), query.to.as_deref())?;
        let grouping = query.group_by.unwrap_or_default();
        let summed =
            if matches!(grouping, Period::Hour | Period::User) { (from, from) } else { whole_days((from, to)) };
        // So that a run which the caller has seen end is counted, unless settlement is far behind.
        _ = projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_secs(2)).await;
        let mut snapshot = self.database.begin_with("begin isolation level repeatable read read only").await?;
        let rows: Vec<Sums> = sqlx::query_as(include_str!("usage.sql"))
            .persistent(false)
            .bind(tenant)
            .bind(from)
            .bind(to)
            .bind(query.api_key_id)
            .bind(wire_name(grouping))
            .bind(MAX_ROWS as i64 + 1)
            .bind(summed.0)
            .bind(summed.1)
            .fetch_all(&mut *snapshot)
            .await?;
        if rows.len() > MAX_ROWS {
            return Err(Problem::invalid_field(
                "from",
                format!("the report would have more than {MAX_ROWS} rows; narrow its range"),
            )
            .into());
        }
        let books: Option<Books> = sqlx::query_as("select * from accounts where tenant_id = $1")
            .bind(tenant)
            .fetch_optional(&mut *snapshot)
            .await?;

        let mut report = UsageReport {
            currency: "USD".to_owned(),
            totals: UsageTotals::default(),
            series: Vec::new(),
            by_api_key: Vec::new(),
            by_model: Vec::new(),
            tool_charges_micros: 0,
            by_budget: None,
            by_agent: None,
            by_user: None,
            balance: books.unwrap_or_default().into(),
        };
        let mut named = Vec::new();
        for row in rows {
            let (totals, Sums { model, api_key_id, start, id, .. }) = (totals_of(&row), row);
            match (api_key_id, start, id) {
                _ if !model.is_empty() => report.by_model.push(ModelUsage { model, totals }),
                (Some(api_key_id), ..) => {
                    report.by_api_key.push(KeyUsage { api_key_id, totals, ..KeyUsage::default() })
                }
                (_, Some(start), _) => report.series.push(PeriodUsage { start, totals }),
                (.., Some(id)) => named.push(NamedUsage { id, totals }),
                (None, None, None) => report.totals = totals,
            }
        }
        match grouping {
            Period::Budget => report.by_budget = Some(named),
            Period::Agent => report.by_agent = Some(named),
            Period::User => report.by_user = Some(named),
            Period::Hour | Period::Day | Period::Month => {}
        }
        let of_models = report.by_model.iter().map(|row| row.totals.usage.billable_amount_micros).sum();
        report.tool_charges_micros = report.totals.usage.billable_amount_micros.saturating_sub(of_models);
        Ok(report)
    }
}

fn totals_of(row: &Sums) -> UsageTotals {
    let usage = Usage {
        input_tokens: row.input_tokens.unsigned_abs(),
        output_tokens: row.output_tokens.unsigned_abs(),
        model_calls: row.model_calls.unsigned_abs(),
        tool_calls: row.tool_calls.unsigned_abs(),
        billable_amount_micros: row.billed.unsigned_abs(),
    };
    UsageTotals { usage, requests: row.runs.unsigned_abs(), runs: row.runs.unsigned_abs() }
}
