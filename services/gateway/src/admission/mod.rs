//! Admitting a run: the duplicate check, the hold, and the first commit.

mod arrivals;
mod chat;
mod history;
mod pricing;
mod references;
mod submission;

use std::sync::{Arc, atomic::Ordering};

pub use arrivals::Arrivals;
pub use chat::no_such_model;
use praxa_contract::{ErrorCode, Problem};
use praxa_journal::{Entry, Error, RunLog, now_ms};
use praxa_proto::api::{GetRulesRequest, ReserveRequest, ReserveResponse};
use praxa_run::{
    RunKey,
    events::{Budget, Warned},
};
use praxa_service::telemetry;
use praxa_service::{Failure, Outcome};
pub use pricing::lane_named;
pub use submission::Submission;
use tracing::Instrument;
use uuid::Uuid;

use crate::{Gateway, auth::Principal};

/// A full stream would refuse the appends that let runs finish, so new runs are refused well before.
const MAX_FULLNESS: f64 = 0.7;
/// A try fails only when billing knows the run's id, or has fenced its hold in the meantime.
const MAX_TRIES: usize = 4;

pub struct Admission {
    pub log: RunLog,
    /// The first commit, unless the request was a replay.
    pub opening: Option<Entry>,
}

pub fn run_key(principal: &Principal, idempotency_key: Option<&str>) -> RunKey {
    match idempotency_key {
        Some(key) => RunKey::for_idempotency_key(principal.tenant(), &principal.caller.subject, key),
        None => RunKey::new(principal.tenant(), Uuid::now_v7()),
    }
}

impl Gateway {
    pub async fn admit(&self, principal: &Principal, key: &RunKey, mut submission: Submission) -> Outcome<Admission> {
        let _arrival = self.arrivals.enter(&key.tenant)?;
        let span = tracing::info_span!("admit", otel.kind = "producer", run_id = %key.run, tenant_id = key.tenant);
        submission.terms.traceparent = telemetry::traceparent(&span);
        let (journal, looked_at_ms) = (&self.context.journal, now_ms());
        let outcome = self.open_run(principal, key, &mut submission, looked_at_ms).instrument(span).await;
        if submission.idempotency_key.is_none() {
            return outcome;
        }
        // The run is taken to be new until there is a sign that it is not. A replay is answered even if billing is away.
        let earlier = match &outcome {
            Err(_) => journal.load(key).await?,
            Ok(Admission { opening: Some(own), .. }) if journal.is_late(looked_at_ms, now_ms()) => {
                Some(journal.load_archived(key).await?)
                    .filter(|log| log.position < own.position)
                    .unwrap_or(RunLog::new(key.clone()))
            }
            Ok(_) => return outcome,
        };
        if earlier.run().is_some() { replay(earlier, &submission) } else { outcome }
    }

    async fn open_run(
        &self,
        principal: &Principal,
        key: &RunKey,
        submission: &mut Submission,
        looked_at_ms: i64,
    ) -> Outcome<Admission> {
        let journal = &self.context.journal;
        let mut log = RunLog::new(key.clone());
        if self.log_is_full.load(Ordering::Relaxed) {
            let detail = "The run log is 70% full, so no new runs are admitted. The operator can see what holds it back, or raise storage.log_mebibytes.";
            return Err(Problem::new(ErrorCode::InternalFailed, detail).with_status(503).retry_after(30_000).into());
        }

        let wanted = self.freeze_terms(principal, submission).await?;
        let request_id = submission.request_id.clone().unwrap_or_else(|| key.run.to_string());

        for tries in 0..MAX_TRIES {
            let hold = self.reserve(principal, key, submission, wanted, tries == 0).await?;
            let (mut terms, mut warnings) = (submission.terms.clone(), submission.warnings.clone());
            let mut budget = Budget {
                hold_micros: hold.granted_micros,
                admit_by_ms: hold.admit_by_ms,
                ..terms.budget.unwrap_or_default()
            };
            if hold.granted_micros < wanted {
                budget.cap_micros = hold.granted_micros;
                let message = format!(
                    "The run's cap is lowered to {} micros, which is all that is available.",
                    budget.cap_micros
                );
                warnings.push(Warned { code: "budget_reduced".to_owned(), message });
            }
            (terms.hold_id, terms.budget) = (hold.hold_id, Some(budget));

            if let Some(decision) =
                log.log.admit(&request_id, terms, &warnings, looked_at_ms).filter(|_| !hold.is_known)
            {
                match journal.admit(&mut log, decision).await {
                    Err(Error::Conflict) => {}
                    appended => return Ok(Admission { opening: Some(appended?), log }),
                }
            }
            log = journal.load(key).await?;
            if log.run().is_some() {
                return replay(log, submission);
            }
        }
        Err(Problem::unavailable("Admission").into())
    }

    pub async fn measure_log(&self) -> Result<(), Error> {
        self.log_is_full.store(self.context.journal.fullness().await? >= MAX_FULLNESS, Ordering::Relaxed);
        Ok(())
    }

    /// Fixes the policy version, all that the request names, the lane, its prices and the cap. Returns what to hold.
    async fn freeze_terms(&self, principal: &Principal, submission: &mut Submission) -> Outcome<u64> {
        let tenant = principal.tenant();
        let ask_version = async {
            let rules = self
                .peers
                .approval()
                .get_rules(GetRulesRequest { tenant_id: tenant.to_owned(), version: None })
                .await?;
            Ok::<_, Failure>(rules.into_inner().version)
        };
        let ask_own = async {
            let query = sqlx::query_as(
                "select array(select provider from own_providers where tenant_id = $1),
                     array(select name from tool_servers where tenant_id = $1 order by name)",
            );
            Ok(Arc::new(query.bind(tenant).fetch_one(&self.database).await?))
        };
        let (version, own) = tokio::try_join!(
            self.policy_versions.get_or_load(tenant.to_owned(), ask_version),
            self.own_things.get_or_load(tenant.to_owned(), ask_own),
        )?;
        let (own_providers, own_tool_servers) = &*own;
        self.resolve_references(principal, submission, own_providers).await?;
        let (config, terms) = (&self.context.config, &mut submission.terms);
        (terms.policy_version, terms.own_tool_servers) = (version, own_tool_servers.clone());
        pricing::freeze_lane(config, submission.model.as_ref(), own_providers, terms)?;
        for model in &mut terms.models {
            model.max_output_tokens = model.max_output_tokens.min(submission.max_output_tokens.unwrap_or(u64::MAX));
        }
        let caps = submission.stated_cap.into_iter().chain(submission.agent_cap);
        let cap_micros = caps.min().unwrap_or(config.billing.default_cap_usd.micros);
        terms.budget = Some(Budget { cap_micros, ..Budget::default() });
        Ok(cap_micros.min(pricing::most_it_could_bill(terms)))
    }

    async fn reserve(
        &self,
        principal: &Principal,
        key: &RunKey,
        submission: &Submission,
        amount_micros: u64,
        only_if_new: bool,
    ) -> Outcome<ReserveResponse> {
        let (api_key_id, limits) = principal.key.clone().unwrap_or_default();
        let request = ReserveRequest {
            tenant_id: key.tenant.clone(),
            run_id: key.run.to_string(),
            request_hash: submission.terms.request_hash.clone(),
            amount_micros,
            may_shrink: submission.stated_cap.is_none(),
            only_if_new,
            api_key_id,
            daily_cap_micros: limits.daily_cap_micros.map(i64::unsigned_abs),
            monthly_cap_micros: limits.monthly_cap_micros.map(i64::unsigned_abs),
        };
        Ok(self.peers.billing().reserve(request).await?.into_inner())
    }
}

fn replay(log: RunLog, submission: &Submission) -> Outcome<Admission> {
    if log.run().is_some_and(|run| run.terms.request_hash == submission.terms.request_hash) {
        Ok(Admission { log, opening: None })
    } else {
        Err(Problem::new(ErrorCode::Conflict, "This idempotency key was used with a different body.").into())
    }
}
