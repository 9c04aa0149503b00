//! What keys, budgets and batches have held and spent. A run counts on the UTC day that it was admitted.

use std::collections::HashMap;

use chrono::{Datelike, NaiveDate};
use praxa_contract::budget::BudgetPeriod;
use sqlx::PgConnection;

/// What is held and spent, or a change to that.
#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct Sums {
    pub held: i64,
    pub spent: i64,
}

/// By a key's id, [`of_budget`] or [`of_batch`]: today's, this month's, and those of all time.
#[derive(Default)]
pub struct Tallies(HashMap<String, [Sums; 3]>);

/// With an empty user, that of all its runs. No key's id and no budget's has a slash.
pub fn of_budget(id: &str, user: &str) -> String {
    format!("{id}/{user}")
}

pub fn of_batch(id: &str) -> String {
    format!("/{id}")
}

impl Tallies {
    pub async fn read(
        connection: &mut PgConnection,
        tenant: &str,
        names: &[String],
        today: NaiveDate,
    ) -> sqlx::Result<Self> {
        let mut tallies = Self::default();
        if names.is_empty() {
            return Ok(tallies);
        }
        let read = sqlx::query_as(
            "select api_key_id, span, sum(held)::bigint, sum(spent)::bigint
             from key_days join (values (0, $3), (1, $4), (2, date '-infinity')) as spans (span, since) on day >= since
             where tenant_id = $1 and api_key_id = any ($2) group by api_key_id, span",
        );
        let rows: Vec<(String, i32, i64, i64)> =
            read.bind(tenant).bind(names).bind(today).bind(today.with_day(1)).fetch_all(connection).await?;
        for (name, span, held, spent) in rows {
            tallies.0.entry(name).or_default()[span as usize] = Sums { held, spent };
        }
        Ok(tallies)
    }

    pub fn within(&self, name: &str, period: Option<BudgetPeriod>) -> Sums {
        self.0.get(name).map(|spans| spans[period.map_or(2, |period| period as usize)]).unwrap_or_default()
    }

    pub fn hold(&mut self, name: &str, amount: i64) {
        self.0.entry(name.to_owned()).or_default().iter_mut().for_each(|sums| sums.held += amount);
    }
}
