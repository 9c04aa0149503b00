//! A tenant's money. Balances change only here, and only together with the transfers that explain them.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use praxa_contract::{Timestamp, billing::Balance};
use praxa_service::column;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::tallies::Sums;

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

#[derive(Clone, sqlx::FromRow)]
pub struct Hold {
    pub id: String,
    pub run_id: Uuid,
    pub request_hash: String,
    pub api_key_id: String,
    pub budget_tallies: Vec<String>,
    pub day: NaiveDate,
    pub amount: i64,
    pub admit_by: Timestamp,
    pub admitted: bool,
    pub parked: bool,
}

impl Hold {
    pub fn tallies(&self) -> impl Iterator<Item = &String> {
        [&self.api_key_id].into_iter().chain(&self.budget_tallies)
    }
}

struct Transfer {
    debit: Book,
    credit: Book,
    amount: i64,
    reference: String,
}

#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct Books {
    pub available: i64,
    pub held: i64,
    pub spent: i64,
}

impl From<Books> for Balance {
    fn from(books: Books) -> Self {
        Self { available_micros: books.available, held_micros: books.held, spent_micros: books.spent }
    }
}

/// A tenant's account, locked until the transaction ends. Changes gather here until [`save`](Self::save).
#[derive(sqlx::FromRow)]
pub struct Account {
    #[sqlx(rename = "tenant_id")]
    pub tenant: String,
    #[sqlx(flatten)]
    pub books: Books,
    pub waiting_runs: i64,
    pub receipts: i64,
    pub last_receipt_hash: Option<String>,
    #[sqlx(skip)]
    transfers: Vec<Transfer>,
    #[sqlx(skip)]
    opened: Vec<Hold>,
    #[sqlx(skip)]
    key_days: BTreeMap<(String, NaiveDate), Sums>,
}

impl Account {
    pub async fn lock(transaction: &mut PgConnection, tenant: &str) -> sqlx::Result<Self> {
        let lock = sqlx::query_as(
            "insert into accounts (tenant_id) values ($1) on conflict (tenant_id) do update set tenant_id = $1 returning *",
        );
        lock.bind(tenant).fetch_one(transaction).await
    }

    pub fn top_up(&mut self, amount: i64, idempotency_key: &str) {
        self.transfer(Book::Funding, Book::Available, amount, idempotency_key);
    }

    pub fn open(&mut self, hold: Hold) {
        self.transfer(Book::Available, Book::Held, hold.amount, &hold.id);
        self.count(&hold, Sums { held: hold.amount, spent: 0 });
        self.waiting_runs += 1;
        self.opened.push(hold);
    }

    /// Spends part of a hold, never more than it, and gives back the rest.
    pub fn close(&mut self, hold: &Hold, cost: i64) {
        let spent = cost.clamp(0, hold.amount);
        self.transfer(Book::Held, Book::Spent, spent, &hold.id);
        self.transfer(Book::Held, Book::Available, hold.amount - spent, &hold.id);
        self.count(hold, Sums { held: -hold.amount, spent });
        self.waiting_runs -= i64::from(!hold.parked);
    }

    pub async fn save(self, transaction: &mut PgConnection) -> sqlx::Result<()> {
        let (transfers, opened, key_days) = (self.transfers, self.opened, Vec::from_iter(self.key_days));
        sqlx::query(
            "with entered as (
                 insert into transfers (tenant_id, debit, credit, amount, reference) select $1, * from unnest($8, $9, $10, $11)
             ), counted as (
                 insert into key_days select $1, * from unnest($12, $13, $14, $15)
                 on conflict (tenant_id, api_key_id, day)
                 do update set held = key_days.held + excluded.held, spent = key_days.spent + excluded.spent
             ), opened as (
                 insert into holds (tenant_id, id, run_id, request_hash, api_key_id, day, amount, admit_by, budget_tallies)
                 select $1, id, run, hash, key, day, amount, admit_by, array(select json_array_elements_text(tallies::json))
                 from unnest($16, $17, $18, $19, $20, $21, $22, $23) as held (id, run, hash, key, day, amount, admit_by, tallies)
             )
             update accounts set available = $2, held = $3, spent = $4, waiting_runs = $5, receipts = $6, last_receipt_hash = $7
             where tenant_id = $1",
        )
        .bind(self.tenant)
        .bind(self.books.available)
        .bind(self.books.held)
        .bind(self.books.spent)
        .bind(self.waiting_runs)
        .bind(self.receipts)
        .bind(self.last_receipt_hash)
        .bind(column(&transfers, |transfer| transfer.debit.name()))
        .bind(column(&transfers, |transfer| transfer.credit.name()))
        .bind(column(&transfers, |transfer| transfer.amount))
        .bind(column(&transfers, |transfer| &transfer.reference))
        .bind(column(&key_days, |((key, _), _)| key))
        .bind(column(&key_days, |((_, day), _)| day))
        .bind(column(&key_days, |(_, sums)| sums.held))
        .bind(column(&key_days, |(_, sums)| sums.spent))
        .bind(column(&opened, |hold| &hold.id))
        .bind(column(&opened, |hold| hold.run_id))
        .bind(column(&opened, |hold| &hold.request_hash))
        .bind(column(&opened, |hold| &hold.api_key_id))
        .bind(column(&opened, |hold| hold.day))
        .bind(column(&opened, |hold| hold.amount))
        .bind(column(&opened, |hold| hold.admit_by))
        .bind(column(&opened, |hold| serde_json::json!(hold.budget_tallies).to_string()))
        .execute(transaction)
        .await
        .map(drop)
    }

    fn count(&mut self, hold: &Hold, change: Sums) {
        for name in hold.tallies() {
            let sums = self.key_days.entry((name.clone(), hold.day)).or_default();
            *sums = Sums { held: sums.held + change.held, spent: sums.spent + change.spent };
        }
    }

    fn transfer(&mut self, debit: Book, credit: Book, amount: i64, reference: &str) {
        if amount == 0 {
            return;
        }
        for (book, change) in [(debit, -amount), (credit, amount)] {
            match book {
                Book::Funding => {}
                Book::Available => self.books.available += change,
                Book::Held => self.books.held += change,
                Book::Spent => self.books.spent += change,
            }
        }
        self.transfers.push(Transfer { debit, credit, amount, reference: reference.to_owned() });
    }
}

/// PostgreSQL's integers are signed.
pub fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}
