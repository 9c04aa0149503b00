//! A tenant's money. Balances change only here and in `open_holds.sql`, and only together with the transfers that explain them.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use praxa_contract::billing::Balance;
use sqlx::{PgConnection, Row, postgres::PgRow};

#[derive(Clone, Copy)]
enum Book {
    Funding,
    Available,
    Held,
    Spent,
}

impl Book {
    fn name(self) -> &'static str {
        match self {
            Self::Funding => "funding",
            Self::Available => "available",
            Self::Held => "held",
            Self::Spent => "spent",
        }
    }
}

pub struct Hold {
    pub id: String,
    pub api_key_id: String,
    pub day: NaiveDate,
    pub amount: i64,
    pub parked: bool,
}

impl Hold {
    pub fn from_row(row: &PgRow) -> Self {
        Self {
            id: row.get("id"),
            api_key_id: row.get("api_key_id"),
            day: row.get("day"),
            amount: row.get("amount"),
            parked: row.get("parked"),
        }
    }
}

/// A tenant's account, locked until the transaction ends. Changes gather here until [`save`](Self::save).
pub struct Account {
    pub tenant: String,
    pub balance: Balance,
    pub waiting_runs: i64,
    pub receipts: i64,
    pub last_receipt_hash: Option<String>,
    transfers: Vec<(&'static str, &'static str, i64, String)>,
    /// Changes to what each key has held and spent on a day.
    key_days: BTreeMap<(String, NaiveDate), (i64, i64)>,
}

impl Account {
    pub async fn lock(transaction: &mut PgConnection, tenant: &str) -> sqlx::Result<Self> {
        let row = sqlx::query(
            "insert into accounts (tenant_id) values ($1) on conflict (tenant_id) do update set tenant_id = $1 returning *",
        )
        .bind(tenant)
        .fetch_one(transaction)
        .await?;
        Ok(Self {
            tenant: tenant.to_owned(),
            balance: balance_of(&row),
            waiting_runs: row.get("waiting_runs"),
            receipts: row.get("receipts"),
            last_receipt_hash: row.get("last_receipt_hash"),
            transfers: Vec::new(),
            key_days: BTreeMap::new(),
        })
    }

    pub fn top_up(&mut self, amount: i64, idempotency_key: &str) {
        self.transfer(Book::Funding, Book::Available, amount, idempotency_key);
    }

    pub fn open(&mut self, hold: &Hold) {
        self.transfer(Book::Available, Book::Held, hold.amount, &hold.id);
        self.key_days.entry((hold.api_key_id.clone(), hold.day)).or_default().0 += hold.amount;
        self.waiting_runs += 1;
    }

    /// Spends part of a hold, never more than it, and gives back the rest.
    pub fn close(&mut self, hold: &Hold, cost: i64) {
        let spent = cost.clamp(0, hold.amount);
        self.transfer(Book::Held, Book::Spent, spent, &hold.id);
        self.transfer(Book::Held, Book::Available, hold.amount - spent, &hold.id);
        let key_day = self.key_days.entry((hold.api_key_id.clone(), hold.day)).or_default();
        *key_day = (key_day.0 - hold.amount, key_day.1 + spent);
        self.waiting_runs -= i64::from(!hold.parked);
    }

    pub async fn save(self, transaction: &mut PgConnection) -> sqlx::Result<()> {
        let (debits, credits, amounts, references): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            self.transfers.into_iter().collect();
        let (keys, days, held, spent): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            self.key_days.into_iter().map(|((key, day), (held, spent))| (key, day, held, spent)).collect();
        sqlx::query(
            "with entered as (
                 insert into transfers (tenant_id, debit, credit, amount, reference) select $1, * from unnest($8, $9, $10, $11)
             ), counted as (
                 insert into key_days select $1, * from unnest($12, $13, $14, $15)
                 on conflict (tenant_id, api_key_id, day)
                 do update set held = key_days.held + excluded.held, spent = key_days.spent + excluded.spent
             )
             update accounts set available = $2, held = $3, spent = $4, waiting_runs = $5, receipts = $6, last_receipt_hash = $7
             where tenant_id = $1",
        )
        .bind(self.tenant)
        .bind(self.balance.available_micros)
        .bind(self.balance.held_micros)
        .bind(self.balance.spent_micros)
        .bind(self.waiting_runs)
        .bind(self.receipts)
        .bind(self.last_receipt_hash)
        .bind(debits)
        .bind(credits)
        .bind(amounts)
        .bind(references)
        .bind(keys)
        .bind(days)
        .bind(held)
        .bind(spent)
        .execute(transaction)
        .await
        .map(drop)
    }

    fn transfer(&mut self, debit: Book, credit: Book, amount: i64, reference: &str) {
        if amount == 0 {
            return;
        }
        for (book, change) in [(debit, -amount), (credit, amount)] {
            match book {
                Book::Funding => {}
                Book::Available => self.balance.available_micros += change,
                Book::Held => self.balance.held_micros += change,
                Book::Spent => self.balance.spent_micros += change,
            }
        }
        self.transfers.push((debit.name(), credit.name(), amount, reference.to_owned()));
    }
}

pub fn balance_of(account: &PgRow) -> Balance {
    Balance {
        available_micros: account.get("available"),
        held_micros: account.get("held"),
        spent_micros: account.get("spent"),
    }
}

/// PostgreSQL's integers are signed.
pub fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}
