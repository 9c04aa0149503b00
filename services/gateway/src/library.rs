//! Whatever calls the embedding model is a run, with a hold and a receipt: a search of a collection, and indexing.

use std::{sync::Arc, time::Duration};

use praxa_contract::{
    ErrorCode, Identifier, Problem,
    collection::{SearchRequest, SearchResults},
    run::RunResource,
};
use praxa_run::{
    Run,
    events::NameList,
    library::{INDEX, SEARCH},
};
use praxa_service::{Result, access};
use serde_json::{Value, json};

use crate::{
    Gateway,
    admission::{self, Submission, collections_named},
    principal::Principal,
};

const SEARCH_PATIENCE: Duration = Duration::from_secs(30);
const INDEXING_PATIENCE: Duration = Duration::from_secs(120);
/// A replica that dies leaves its tenant's indexing waiting this long.
const LEASE_SECONDS: f64 = 10.0;
const PAUSE_AFTER_FAILURE_SECONDS: f64 = 30.0;
/// Whom indexing runs are listed under.
const INDEXER: &str = "praxa";

fn result_of(run: &Run) -> Result<Value> {
    let RunResource { result, failure, .. } = run.into();
    match (result.and_then(|result| result.value), failure) {
        (Some(value), _) => Ok(value),
        (None, Some(failure)) if failure.code == ErrorCode::AuthorizationFailed => {
            Err(Problem::new(failure.code, failure.message).into())
        }
        (None, Some(failure)) => Err(Problem::new(failure.code, failure.message).with_status(503).into()),
        (None, None) => Err(Problem::unavailable("The scheduler").into()),
    }
}

impl Gateway {
    /// Nobody is asked about it, or told of it.
    async fn call_quietly(
        &self,
        principal: &Principal,
        (tool, arguments): (&str, Value),
        prepare: impl FnOnce(&mut Submission),
        patience: Duration,
    ) -> Result<Run> {
        let body = json!({"tool": tool, "arguments": arguments, "policy": {"approvalMode": "never"}});
        let mut submission = Submission::read_call(&self.context.config, &self.bodies, principal, &body)?;
        submission.terms.webhook_ids = Some(NameList::default());
        prepare(&mut submission);
        let key = admission::run_key(principal, None);
        let (watch, _) = self.admit_and_watch(principal, &key, submission).await?;
        watch.outcome(&self.log, patience, true).await
    }

    pub async fn search_by_meaning(
        &self,
        principal: &Principal,
        id: String,
        request: SearchRequest,
    ) -> Result<SearchResults> {
        if self.catalog.collections(&principal.caller, std::slice::from_ref(&id)).await?.is_empty() {
            return Err(Problem::not_found("collection").into());
        }
        let prepare = |submission: &mut Submission| {
            submission.terms.prompt.get_or_insert_default().collections = collections_named([Identifier(id)]);
        };
        let run = self.call_quietly(principal, (SEARCH, json!(request)), prepare, SEARCH_PATIENCE).await?;
        let warning =
            run.warnings.iter().find(|(code, _)| code == "embedding_failed").map(|(_, message)| message.clone());
        Ok(SearchResults { warning, ..serde_json::from_value(result_of(&run)?)? })
    }

    /// For each tenant that has texts with no vector of the configured model, and no indexing under way.
    pub async fn start_indexing(self: &Arc<Self>) -> Result<()> {
        let Some(model) = &self.context.config.embedding else { return Ok(()) };
        let claim = sqlx::query_scalar(
            "insert into indexers select distinct tenant_id, now() + make_interval(secs => $2) from vectors
             where (vector_model < $1 or vector_model > $1) and tenant_id not in (select tenant_id from indexers where busy_until > now())
             order by 1 limit 16
             on conflict (tenant_id) do update set busy_until = excluded.busy_until where indexers.busy_until <= now() returning tenant_id",
        );
        let claim = claim.bind(praxa_providers::embedder_id(model)).bind(LEASE_SECONDS).persistent(false);
        for tenant in claim.fetch_all(&self.database).await? {
            let (gateway, shutdown) = (self.clone(), self.context.shutdown.clone());
            tokio::spawn(shutdown.run_until_cancelled_owned(async move { gateway.index(tenant).await }));
        }
        Ok(())
    }

    async fn index(&self, tenant: String) {
        let caller = praxa_proto::api::Caller { subject: INDEXER.to_owned(), ..access::operator(&tenant) };
        let fabric = Principal { caller, scopes: Vec::new(), key: None };
        let hold_for = async |seconds: f64, error: Option<String>| {
            let hold = sqlx::query(
                "update indexers set busy_until = now() + make_interval(secs => $2), error = $3 where tenant_id = $1",
            );
            _ = hold.bind(&tenant).bind(seconds).bind(error).execute(&self.database).await;
        };
        let prepare =
            |submission: &mut Submission| (submission.terms.indexes, submission.terms.user_id) = (true, String::new());
        let indexing = async {
            loop {
                let run = self.call_quietly(&fabric, (INDEX, json!({})), prepare, INDEXING_PATIENCE).await?;
                if result_of(&run)?["embedded"].as_u64() < Some(praxa_run::library::INDEXED_AT_ONCE as u64) {
                    return Result::<()>::Ok(());
                }
            }
        };
        let renewing = async {
            loop {
                tokio::time::sleep(Duration::from_secs_f64(LEASE_SECONDS / 3.0)).await;
                hold_for(LEASE_SECONDS, None).await;
            }
        };
        let outcome = tokio::select! { outcome = indexing => outcome, () = renewing => return };
        let error = outcome.err().map(|failure| praxa_json::text::visible(&failure.0.detail).into_owned());
        hold_for(if error.is_some() { PAUSE_AFTER_FAILURE_SECONDS } else { 0.0 }, error).await;
    }

    pub async fn indexing_error(&self, tenant: &str) -> sqlx::Result<Option<String>> {
        let find = sqlx::query_scalar("select error from indexers where tenant_id = $1").bind(tenant);
        Ok(find.fetch_optional(&self.database).await?.flatten())
    }
}
