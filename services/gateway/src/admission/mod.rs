//! Admitting a run: the duplicate check, the hold, and the first commit.
//!
//! Nothing here knows of HTTP. Whatever starts a run makes a [`Submission`], and calls [`Admissions::admit`].

mod arrivals;
mod call;
mod conversation;
mod fitting;
mod fork;
mod functions;
mod pricing;
pub mod prompt;
mod references;
mod room;
mod submission;
mod unattended;

use std::sync::Arc;

use arrivals::Arrivals;
pub use fork::Requested;
pub use functions::check_functions;
use praxa_config::Config;
use praxa_contract::{ErrorCode, Problem};
use praxa_journal::{Entry, Error, History, Log, now_ms, queue::Offers};
use praxa_json::text::dollars;
use praxa_proto::api::{GetRulesRequest, ReserveRequest, ReserveResponse};
use praxa_run::{
    RunKey,
    events::{Admitted, Budget, Warned},
};
use praxa_run::{events::CapSource, money::origin_of_cap};
use praxa_service::{Cache, Failure, Result, telemetry};
pub use pricing::lane_named;
use prost::Message as _;
pub use references::collections_named;
use room::Room;
pub use submission::{MAX_CONTEXT_BYTES, Submission, caller_notes};
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    CACHE_LIFETIME,
    catalog::Catalog,
    peers::Peers,
    principal::{KeyInUse, Principal},
    run_index::RunIndex,
    tenants::Tenants,
};

/// A try fails only when billing knows the run's id, or has fenced its hold in the meantime.
const MAX_TRIES: usize = 4;

pub struct Admissions {
    pub room: Room,
    config: Arc<Config>,
    log: Log,
    offers: Offers,
    peers: Peers,
    catalog: Catalog,
    runs: RunIndex,
    tenants: Tenants,
    /// By tenant.
    policy_versions: Cache<String, u32>,
    arrivals: Arrivals,
}

pub struct Admission {
    pub history: History,
    /// The first commit, unless the request was a replay.
    pub opening: Option<Entry>,
}

pub fn run_key(principal: &Principal, idempotency_key: Option<&str>) -> RunKey {
    match idempotency_key {
        Some(key) => RunKey::for_idempotency_key(principal.tenant(), &principal.caller.subject, key),
        None => RunKey::new(principal.tenant(), Uuid::now_v7()),
    }
}

impl Admissions {
    pub fn new(
        config: &Arc<Config>,
        log: &Log,
        peers: &Peers,
        catalog: &Catalog,
        runs: &RunIndex,
        tenants: &Tenants,
    ) -> Self {
        Self {
            room: Room::new(log),
            config: config.clone(),
            log: log.clone(),
            offers: Offers::new(log),
            peers: peers.clone(),
            catalog: catalog.clone(),
            runs: runs.clone(),
            tenants: tenants.clone(),
            policy_versions: Cache::new(CACHE_LIFETIME),
            arrivals: Arrivals::default(),
        }
    }

    /// Call it after a new pack is stored, so that this replica's next run has it.
    pub fn forget_policy_versions(&self) {
        self.policy_versions.clear();
    }

    pub async fn admit(&self, principal: &Principal, key: &RunKey, mut submission: Submission) -> Result<Admission> {
        let _arrival = self.arrivals.enter(&key.tenant)?;
        let span = tracing::info_span!("admit", otel.kind = "producer", run_id = %key.run, tenant_id = key.tenant);
        submission.terms.traceparent = telemetry::traceparent(&span);
        match self.open_run(principal, key, &mut submission).instrument(span).await {
            // The run is taken to be new until there is a sign that it is not. A replay is answered even if billing is away.
            Err(failure) if submission.idempotency_key.is_some() => {
                let earlier = self.log.load(key).await?;
                if earlier.run().is_some() { replay(earlier, &submission) } else { Err(failure) }
            }
            outcome => outcome,
        }
    }

    /// The terms as they would be frozen now, with nothing held or admitted.
    pub async fn preview(&self, principal: &Principal, mut submission: Submission) -> Result<Admitted> {
        self.freeze_terms(principal, &mut submission).await?;
        Ok(submission.terms)
    }

    async fn open_run(&self, principal: &Principal, key: &RunKey, submission: &mut Submission) -> Result<Admission> {
        let (mut history, looked_at_ms) = (History::new(key.clone()), now_ms());
        let wanted = self.freeze_terms(principal, submission).await?;
        let room = self.room.claim(&key.tenant, submission.terms.encoded_len() as u64)?;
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
                (budget.cap_micros, budget.cap_source) = (hold.granted_micros, hold.limited_by);
                let (cap, origin) = (dollars(budget.cap_micros), origin_of_cap(hold.limited_by()));
                let message = format!("The run's cap is lowered to {cap}, {origin}.");
                warnings.push(Warned { code: "budget_reduced".to_owned(), message });
            }
            (terms.hold_id, terms.budget) = (hold.hold_id, Some(budget));

            if let Some(decision) =
                history.chain.admit(&request_id, terms, &warnings, looked_at_ms).filter(|_| !hold.is_known)
            {
                match self.offers.admit(&mut history, decision).await {
                    Err(Error::Conflict) => {}
                    Err(error) => return Err(error.into()),
                    Ok(opening) => {
                        room.stored_at(opening.position);
                        return Ok(Admission { opening: Some(opening), history });
                    }
                }
            }
            history = self.log.load(key).await?;
            if history.run().is_some() {
                return replay(history, submission);
            } else if hold.is_known && tries + 1 == MAX_TRIES && self.runs.has_dropped(key).await? {
                let detail = format!(
                    "This idempotency key was used for the run {}, which has ended. Only its receipt is still kept.",
                    key.run
                );
                return Err(Problem::conflict(detail).with_status(410).into());
            }
        }
        Err(Problem::unavailable("Admission").into())
    }

    /// Fixes the policy version, all that the request names, the lane, its prices and the cap. Returns what to hold.
    async fn freeze_terms(&self, principal: &Principal, submission: &mut Submission) -> Result<u64> {
        let tenant = principal.tenant();
        let ask_version = async {
            let rules = self
                .peers
                .approval()
                .get_rules(GetRulesRequest { tenant_id: tenant.to_owned(), version: None })
                .await?;
            Ok::<_, Failure>(rules.into_inner().version)
        };
        let (version, standing) = tokio::try_join!(
            self.policy_versions.get_or_load(tenant.to_owned(), ask_version),
            self.tenants.standing(tenant)
        )?;
        if standing.suspended {
            let detail = "The operator has suspended this tenant, so it can start no runs.";
            return Err(Problem::new(ErrorCode::AuthorizationFailed, detail).into());
        }
        let (own_providers, own_tool_servers) = (&standing.own_providers, &standing.own_tool_servers);
        self.resolve_references(principal, submission, own_providers).await?;
        let (config, terms) = (&self.config, &mut submission.terms);
        (terms.policy_version, terms.own_tool_servers) = (version, own_tool_servers.clone());
        terms.budget_ids.sort();
        terms.budget_ids.dedup();
        if praxa_run::functions::has_any(terms) {
            terms.limits.get_or_insert_default().claim_ttl_ms = config.limits.claim_ttl_seconds.ms();
        }
        terms.prompt.get_or_insert_default().forbids_questions = submission.questions == Some(false);
        terms.asks_questions |= submission.questions == Some(true);
        if terms.asks_questions || terms.prompt.iter().flat_map(|prompt| &prompt.team).any(|agent| agent.asks_questions)
        {
            terms.limits.get_or_insert_default().question_ttl_ms = config.limits.question_ttl_seconds.ms();
        }
        pricing::freeze_lane(config, tenant, submission.model.as_ref(), own_providers, terms)?;
        for model in &mut terms.models {
            model.max_output_tokens = model.max_output_tokens.min(submission.max_output_tokens.unwrap_or(u64::MAX));
        }
        let caps = [
            (submission.stated_cap.or(submission.inherited_cap), CapSource::Request),
            (submission.agent_cap, CapSource::Agent),
        ];
        let lowest = caps.into_iter().filter_map(|(cap, source)| Some((cap?, source))).min();
        let (cap_micros, source) = lowest.unwrap_or((config.billing.default_cap_usd.micros, CapSource::Default));
        terms.budget = Some(Budget { cap_micros, cap_source: source.into(), ..Budget::default() });
        let most = pricing::most_it_could_bill(terms).saturating_add(pricing::most_it_could_embed(terms));
        fitting::fit_files(config, submission);
        Ok(cap_micros.min(most))
    }

    async fn reserve(
        &self,
        principal: &Principal,
        key: &RunKey,
        submission: &Submission,
        amount_micros: u64,
        only_if_new: bool,
    ) -> Result<ReserveResponse> {
        let KeyInUse { counted_as: api_key_id, limits, .. } = principal.key.clone().unwrap_or_default();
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
            budget_ids: submission.terms.budget_ids.clone(),
            user_id: submission.terms.user_id.clone(),
            batch_id: submission.terms.batch_id.clone(),
            batch_total_micros: submission.batch_total,
        };
        let has_totals = !request.budget_ids.is_empty() || !request.batch_id.is_empty();
        let hold = self.peers.billing().reserve(request).await?.into_inner();
        let is_unchecked = has_totals && !hold.knows_budgets && !hold.is_known;
        if is_unchecked { Err(Problem::unavailable("A billing service that knows budgets").into()) } else { Ok(hold) }
    }
}

fn replay(history: History, submission: &Submission) -> Result<Admission> {
    if history.run().is_some_and(|run| run.terms.request_hash == submission.terms.request_hash) {
        Ok(Admission { history, opening: None })
    } else {
        Err(Problem::conflict("This idempotency key was used with a different body.").into())
    }
}
