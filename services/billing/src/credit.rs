//! Top-ups.

use praxa_contract::{Problem, billing::Credited};
use praxa_proto::api::CreditRequest;
use praxa_service::{Result, access, audit};
use serde_json::json;

use crate::{
    Billing,
    ledger::{Account, Books, signed},
};

/// Keeps every balance exact in JSON, whose numbers are doubles.
const MAX_CREDIT_MICROS: i64 = 1 << 53;

impl Billing {
    pub async fn top_up(&self, request: CreditRequest) -> Result<Credited> {
        let CreditRequest { tenant_id, amount_micros, idempotency_key } = request;
        let amount = signed(amount_micros);
        let mut transaction = self.database.begin().await?;
        let mut account = Account::lock(&mut transaction, &tenant_id).await?;
        let earlier: Option<i64> = sqlx::query_scalar(
            "select amount from transfers where tenant_id = $1 and reference = $2 and debit = 'funding'",
        )
        .bind(&tenant_id)
        .bind(&idempotency_key)
        .fetch_optional(&mut *transaction)
        .await?;
        let Books { available, held, spent } = account.books;
        match earlier {
            Some(earlier) if earlier == amount => {
                return Ok(Credited { replayed: true, balance: account.books.into() });
            }
            Some(_) => {
                return Err(Problem::conflict("This idempotency key was used for another amount.").into());
            }
            None if amount > MAX_CREDIT_MICROS - available - held - spent => {
                return Err(
                    Problem::invalid_field("creditMicros", "would take the tenant's credit past 2^53 micros").into()
                );
            }
            None => account.top_up(amount, &idempotency_key),
        }
        let balance = account.books.into();
        account.save(&mut transaction).await?;
        let detail = json!({"creditMicros": amount, "idempotencyKey": idempotency_key});
        audit::record(&mut transaction, &access::operator(&tenant_id), "credit.added", detail).await?;
        transaction.commit().await?;
        Ok(Credited { replayed: false, balance })
    }
}
