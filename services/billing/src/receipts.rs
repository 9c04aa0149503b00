//! Reading receipts, and the keys that verify them.

use std::{collections::BTreeSet, time::Duration};

use praxa_contract::{Problem, billing::SignedReceipt};
use praxa_proto::api::Caller;
use praxa_receipt::{Jwk, Jwks, Signer};
use praxa_run::RunKey;
use praxa_service::{Failure, Result, access, projection};

use crate::{Billing, settle::Settlement};

impl Billing {
    /// Waits for the settlement of a run that has ended.
    pub async fn receipt(&self, caller: &Caller, run_id: &str) -> Result<SignedReceipt> {
        let key = access::run_key(caller, run_id)?;
        if let Some(receipt) = self.sealed_receipt(caller, &key).await? {
            return Ok(receipt);
        }
        let history = access::load_visible(&self.log, caller, &key).await?;
        if history.run().is_some_and(|run| run.finished.is_none()) {
            return Err(Problem::conflict("The run has not ended, so it has no receipt yet.").retry_after(1000).into());
        }
        projection::catch_up::<Settlement>(&self.context, &self.database, Duration::from_secs(10)).await?;
        self.sealed_receipt(caller, &key)
            .await?
            .ok_or_else(|| Failure::internal("a run that has ended was not settled"))
    }

    async fn sealed_receipt(&self, caller: &Caller, key: &RunKey) -> Result<Option<SignedReceipt>> {
        let jws = sqlx::query_scalar(
            "select jws from receipts where run_id = $1 and tenant_id = $2 and ($3 or subject = $4)",
        )
        .bind(key.run)
        .bind(&key.tenant)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .fetch_optional(&self.database)
        .await?;
        Ok(jws.and_then(Signer::readable))
    }

    /// Every key that is configured, or has ever signed.
    pub async fn receipt_keys(&self) -> Result<Jwks> {
        let used: Vec<String> =
            sqlx::query_scalar("select public_key from signing_keys").fetch_all(&self.database).await?;
        let all: BTreeSet<_> = self.signers.iter().map(|signer| signer.public.x.clone()).chain(used).collect();
        Ok(Jwks { keys: all.into_iter().map(Jwk::ed25519).collect() })
    }
}
