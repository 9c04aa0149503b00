//! Named totals. Holding against them is in `reserve`.

use std::{collections::HashMap, time::Duration};

use chrono::{Datelike, Days, Months, NaiveTime, Utc};
use praxa_contract::{
    Identifier, Page, PageQuery, Problem, Subject,
    budget::{Budget, BudgetPeriod, BudgetQuery, BudgetRequest, BudgetShare},
    wire_name,
};
use praxa_proto::api::{Caller, ListRequest};
use praxa_service::{Result, audit, projection};
use serde_json::json;
use sqlx::PgConnection;

use crate::{
    Billing,
    ledger::{Account, signed},
    settle::Settlement,
    tallies::{self, Sums, Tallies},
};

const MAX_BUDGETS: i64 = 100_000;

#[derive(sqlx::FromRow)]
pub struct Row {
    id: String,
    serial: i64,
    pub cap: i64,
    period: Option<String>,
    pub is_per_user: bool,
}

impl Row {
    pub fn period(&self) -> Option<BudgetPeriod> {
        self.period.as_ref().map(|name| if name == "day" { BudgetPeriod::Day } else { BudgetPeriod::Month })
    }
}

pub async fn named(connection: &mut PgConnection, tenant: &str, ids: &[&str]) -> sqlx::Result<HashMap<String, Row>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let find = sqlx::query_as::<_, Row>("select * from budgets where tenant_id = $1 and id = any ($2)");
    Ok(find.bind(tenant).bind(ids).fetch_all(connection).await?.into_iter().map(|row| (row.id.clone(), row)).collect())
}

fn check_id(id: &str) -> Result<(), Problem> {
    Identifier::is_valid(id).then_some(()).ok_or(Problem::not_found("budget"))
}

impl Billing {
    pub async fn store_budget(&self, by: &Caller, id: &str, request: BudgetRequest) -> Result<Budget> {
        check_id(id).map_err(|_| Problem::invalid_field("id", format!("must be {}", Identifier::RULE)))?;
        let mut transaction = self.database.begin().await?;
        // So that no hold is taken under the old cap once this has answered.
        Account::lock(&mut transaction, &by.tenant_id).await?;
        let put = sqlx::query(
            "insert into budgets (tenant_id, id, cap, period, is_per_user) select $1, $2, $3, $4, $5
             where (select count(*) from budgets where tenant_id = $1 and id <> $2) < $6
             on conflict (tenant_id, id) do update set cap = $3, period = $4, is_per_user = $5",
        );
        let put = put.bind(&by.tenant_id).bind(id).bind(signed(request.cap_micros)).bind(request.period.map(wire_name));
        if put.bind(request.per.is_some()).bind(MAX_BUDGETS).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::conflict(format!("A tenant may have {MAX_BUDGETS} budgets.")).into());
        }
        audit::record(&mut transaction, by, "budget.set", json!({"id": id, "budget": request})).await?;
        transaction.commit().await?;
        self.budget(&by.tenant_id, id, BudgetQuery::default()).await
    }

    pub async fn budget(&self, tenant: &str, id: &str, query: BudgetQuery) -> Result<Budget> {
        check_id(id)?;
        if query.user_id.as_ref().is_some_and(|user| !Subject::is_valid(user)) {
            return Err(Problem::invalid_field("user_id", "is not a user's id").into());
        }
        let rows = named(&mut *self.database.acquire().await?, tenant, &[id]).await?.into_values().collect();
        let mut shown = self.shown(tenant, rows, &query.user_id.unwrap_or_default()).await?;
        Ok(shown.pop().ok_or(Problem::not_found("budget"))?.1)
    }

    pub async fn budgets(&self, tenant: &str, page: &ListRequest) -> Result<Page<Budget>> {
        let list =
            sqlx::query_as("select * from budgets where tenant_id = $1 and serial < $2 order by serial desc limit $3");
        let list = list.bind(tenant).bind(PageQuery::before(Some(&page.cursor))?).bind(i64::from(page.limit) + 1);
        Ok(Page::of(self.shown(tenant, list.fetch_all(&self.database).await?, "").await?, page.limit))
    }

    /// Its tallies stay, since open holds still count in them.
    pub async fn remove_budget(&self, by: &Caller, id: &str) -> Result<()> {
        check_id(id)?;
        let mut transaction = self.database.begin().await?;
        let delete = sqlx::query("delete from budgets where tenant_id = $1 and id = $2").bind(&by.tenant_id).bind(id);
        if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Problem::not_found("budget").into());
        }
        audit::record(&mut transaction, by, "budget.deleted", json!({"id": id})).await?;
        Ok(transaction.commit().await?)
    }

    /// Each with its serial.
    async fn shown(&self, tenant: &str, rows: Vec<Row>, user: &str) -> Result<Vec<(i64, Budget)>> {
        // So that a run which the caller has seen end is counted, unless settlement is far behind.
        _ = projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_secs(2)).await;
        let (today, names) =
            (Utc::now().date_naive(), Vec::from_iter(rows.iter().map(|row| tallies::of_budget(&row.id, user))));
        let tallies = Tallies::read(&mut *self.database.acquire().await?, tenant, &names, today).await?;
        let shown = rows.into_iter().zip(names).map(|(row, name)| {
            let (period, Sums { held, spent }) = (row.period(), tallies.within(&name, row.period()));
            let next = period.map(|period| match period {
                BudgetPeriod::Day => today + Days::new(1),
                BudgetPeriod::Month => today - Days::new(today.day0().into()) + Months::new(1),
            });
            let budget = Budget {
                cap_micros: row.cap.unsigned_abs(),
                period,
                per: row.is_per_user.then_some(BudgetShare::UserId),
                spent_micros: spent.unsigned_abs(),
                held_micros: held.unsigned_abs(),
                left_micros: (row.is_per_user != user.is_empty())
                    .then(|| (row.cap - held - spent).max(0).unsigned_abs()),
                resets_at: next.map(|day| day.and_time(NaiveTime::MIN).and_utc()),
                id: row.id,
            };
            (row.serial, budget)
        });
        Ok(shown.collect())
    }
}
