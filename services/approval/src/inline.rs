//! Receipts that carry an approval into a turn.

use praxa_contract::{ErrorCode, Problem, Timestamp, approval::ApprovalReceipt, timestamp};
use praxa_journal::now_ms;
use praxa_json::sha256_hex;
use praxa_proto::api::{Caller, InlineReceipt, RedeemReceiptsResponse};
use praxa_run::{Call, Chain, Input, Person, RunKey, events::event::Kind};
use praxa_service::{Failure, Result, access, random_id};
use uuid::Uuid;

use crate::{Approval, decisions::decide_all};

const LIFETIME_MS: i64 = 15 * 60 * 1000;

#[derive(sqlx::FromRow)]
struct Minted {
    run_id: Uuid,
    approver: String,
    groups: Vec<String>,
    expires_at: Timestamp,
}

fn approval(digest: &str, approver: Person, carrier: &str) -> Input {
    Input::Approve {
        digest: digest.to_owned(),
        approved: true,
        approver,
        reason: String::new(),
        carrier: carrier.to_owned(),
    }
}

impl Approval {
    /// Checks that the caller could approve now, and changes nothing in the run.
    pub async fn mint(&self, caller: &Caller, digest: &str) -> Result<ApprovalReceipt> {
        let history = self.find_approval(caller, digest).await?;
        decide_all(&history.chain, &[approval(digest, access::person(caller), "")])?;
        let deadline = history.run().and_then(|run| run.call_by_digest(digest)).and_then(Call::expires_at_ms);
        let expires_at = timestamp(deadline.unwrap_or(0).min(now_ms() + LIFETIME_MS));
        let receipt = random_id::<32>("praxa_ar_");
        sqlx::query("insert into inline_receipts values ($1, $2, $3, $4, $5, $6, $7)")
            .bind(sha256_hex(&receipt))
            .bind(&caller.tenant_id)
            .bind(history.key().run)
            .bind(digest)
            .bind(&caller.subject)
            .bind(expires_at)
            .bind(&caller.groups)
            .execute(&self.database)
            .await?;
        Ok(ApprovalReceipt { approval_id: digest.to_owned(), receipt, expires_at })
    }

    pub async fn redeem(
        &self,
        caller: &Caller,
        receipts: &[InlineReceipt],
        carrier: &str,
    ) -> Result<RedeemReceiptsResponse> {
        let (mut key, mut inputs, mut any_expired) = (None, Vec::new(), false);
        for (position, receipt) in receipts.iter().enumerate() {
            let minted: Option<Minted> = sqlx::query_as(
                "select run_id, approver, groups, expires_at from inline_receipts where secret_hash = $1 and tenant_id = $2 and digest = $3",
            )
            .bind(sha256_hex(&receipt.receipt))
            .bind(&caller.tenant_id)
            .bind(&receipt.approval_id)
            .fetch_optional(&self.database)
            .await?;
            let unknown = || Problem::conflict(format!("approvals.{position}: this is no receipt for that approval."));
            let Minted { run_id: run, approver, groups, expires_at } = minted.ok_or_else(unknown)?;
            if key.get_or_insert_with(|| RunKey::new(&caller.tenant_id, run)).run != run {
                return Err(Problem::invalid_field("approvals", "the receipts must all be for one run").into());
            }
            any_expired |= expires_at.timestamp_millis() <= now_ms();
            inputs.push(approval(&receipt.approval_id, Person { subject: approver, groups }, carrier));
        }
        let key = key.ok_or_else(access::no_such_run)?;
        let mut history = access::load_visible(&self.log, caller, &key).await?;

        let was_carried = |chain: &Chain| {
            let mut decisions = chain
                .run
                .iter()
                .flat_map(|run| run.calls())
                .flat_map(|call| call.earlier_approvals.iter().chain(&call.decision));
            !carrier.is_empty() && decisions.any(|(decision, _)| decision.carrier == carrier)
        };
        let (mut sequence, mut replayed) = (0, false);
        let decide = |chain: &Chain| {
            (sequence, replayed) = (chain.last_sequence + 1, was_carried(chain));
            if replayed {
                Ok(None)
            } else if any_expired {
                Err(Failure::from(Problem::new(ErrorCode::ApprovalTimedOut, "The receipt has expired.")))
            } else {
                decide_all(chain, &inputs)
            }
        };
        self.log.update(&mut history, decide).await?;
        if replayed {
            sequence = self.sequence_of_decision(&key, carrier).await?;
        }
        Ok(RedeemReceiptsResponse { run_id: key.run.to_string(), sequence, replayed })
    }

    async fn sequence_of_decision(&self, key: &RunKey, carrier: &str) -> Result<u64> {
        let tail = self.log.read_after(key, 0).await?;
        let mut events = tail.commits().flat_map(|commit| commit.events());
        let found =
            events.find(|(_, event)| matches!(event, Kind::ApprovalDecided(decision) if decision.carrier == carrier));
        found.map(|(sequence, _)| sequence).ok_or_else(access::no_such_run)
    }
}
