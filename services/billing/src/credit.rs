//! Top-ups.

use praxa_contract::{
    ErrorCode, Problem,
    billing::{Balance, Credited},
};
use praxa_proto::api::{Caller, CreditRequest};
use praxa_service::{Outcome, audit};
use serde_json::json;

use crate::{
    Billing,
    ledger::{Account, signed},
};

/// Keeps every balance exact in JSON, whose numbers are doubles.
const MAX_CREDIT_MICROS: i64 = 1 << 53;

impl Billing {
    pub async fn top_up(&self, request: CreditRequest) -> Outcome<Credited> {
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
        let Balance { available_micros, held_micros, spent_micros } = account.balance;
        match earlier {
            Some(earlier) if earlier == amount => return Ok(Credited { replayed: true, balance: account.balance }),
            Some(_) => {
                return Err(
                    Problem::new(ErrorCode::Conflict, "This idempotency key was used for another amount.").into()
                );
            }
            None if amount > MAX_CREDIT_MICROS - available_micros - held_micros - spent_micros => {
                return Err(
                    Problem::invalid_field("creditMicros", "would take the tenant's credit past 2^53 micros").into()
                );
            }
            None => account.top_up(amount, &idempotency_key),
        }
        let balance = account.balance;
        account.save(&mut transaction).await?;
        let operator = Caller { tenant_id, subject: "operator".to_owned(), sees_whole_tenant: true };
        let detail = json!({"creditMicros": amount, "idempotencyKey": idempotency_key});
        audit::record(&mut transaction, &operator, "credit.added", detail).await?;
        transaction.commit().await?;
        Ok(Credited { replayed: false, balance })
    }
}
