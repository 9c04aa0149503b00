//! A call's tier by the rules, the request and the grants.

use std::sync::Arc;

use praxa_contract::{approval::Tier, policy::Rule};
use praxa_run::{
    Executor,
    events::{self as stored, Admitted, ApprovalMode, Claimant, Verdict},
    pattern_matches,
};

use crate::{Assessment, Condition, Facts, Policy};

const DEFAULT_TTL_SECONDS: u32 = 24 * 60 * 60;
const DEFAULT_MAX_REPEATS: u32 = 3;

#[derive(Debug)]
pub struct StandingGrant {
    pub id: String,
    pub tool: String,
    pub when: Option<Condition>,
    pub expires_at_ms: i64,
}

/// What a request says of its calls. It can only tighten.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    ceiling: stored::Tier,
    mode: ApprovalMode,
}

impl Bounds {
    pub fn of(terms: &Admitted) -> Self {
        Self { ceiling: terms.risk_ceiling(), mode: terms.approval_mode() }
    }

    pub fn apply(self, verdict: Verdict) -> Verdict {
        let (tier, cause) = match (verdict.tier(), self.mode) {
            (stored::Tier::Deny, _) => return verdict,
            (tier, _) if self.is_above_ceiling(tier) => (stored::Tier::Deny, "riskCeiling"),
            (stored::Tier::Auto, ApprovalMode::Always) => (stored::Tier::HumanApproval, "approvalMode always"),
            (stored::Tier::HumanApproval | stored::Tier::PeerReview, ApprovalMode::Never) => {
                (stored::Tier::Deny, "approvalMode never")
            }
            _ => return verdict,
        };
        Verdict { tier: tier.into(), rule: format!("{cause}, over {}", verdict.rule), ..verdict }
    }

    fn is_above_ceiling(self, tier: stored::Tier) -> bool {
        self.ceiling != stored::Tier::Unspecified && tier > self.ceiling
    }
}

impl Policy {
    /// Of a proposed call, by this pack's rules and the limits of the `current` one.
    pub fn assess(&self, current: &Self, facts: &Facts<'_>, grants: &[Arc<StandingGrant>]) -> Assessment {
        let bounds = Bounds::of(&facts.run.terms);
        if let Some(denial) = (current.version > self.version).then(|| current.denial(facts)).flatten() {
            return Assessment::new(denial, bounds);
        }
        let (mut verdict, max_repeats) = self.by_rules(facts);
        if verdict.tier() == stored::Tier::HumanApproval
            && verdict.approvals <= 1
            && !bounds.is_above_ceiling(verdict.tier())
            && bounds.mode != ApprovalMode::Always
            && let Some(grant) = grants.iter().find(|grant| grant.covers(facts))
        {
            verdict.grant_id.clone_from(&grant.id);
            verdict.set_tier(stored::Tier::Auto);
        }
        Assessment::new(bounds.apply(verdict), bounds)
            .with_repeats(facts, max_repeats)
            .with_lineage(facts)
            .with_limits(current, facts)
    }

    /// Whether this pack forbids a call that an earlier one let through.
    pub(crate) fn denial(&self, facts: &Facts<'_>) -> Option<Verdict> {
        Some(self.by_rules(facts).0).filter(|verdict| verdict.tier() == stored::Tier::Deny)
    }

    pub(crate) fn verdict(&self, tier: Tier, rule: &str) -> Verdict {
        Verdict {
            tier: stored::Tier::from(tier).into(),
            rule: rule.to_owned(),
            policy_version: self.version,
            ttl_ms: u64::from(DEFAULT_TTL_SECONDS) * 1000,
            ..Verdict::default()
        }
    }

    /// Also says how often the call may be made unasked.
    fn by_rules(&self, facts: &Facts<'_>) -> (Verdict, u32) {
        let mut matching = Vec::new();
        for (rule, condition) in &self.rules {
            match applies(rule.tool.as_deref(), condition.as_ref(), facts) {
                Ok(applies) => matching.extend(applies.then_some(rule)),
                Err(error) => {
                    let error = format!("The rule could not be evaluated: {error}");
                    return (Verdict { error, ..self.verdict(Tier::Deny, &rule.name) }, 0);
                }
            }
        }
        let max_repeats = matching.iter().filter_map(|rule| rule.max_repeats).min().or(self.max_repeats);
        (self.strictest(&matching, facts), max_repeats.unwrap_or(DEFAULT_MAX_REPEATS))
    }

    fn strictest(&self, matching: &[&Rule], facts: &Facts<'_>) -> Verdict {
        // Among equally strict rules, one that names approvers asks more than one that does not.
        let Some(winner) = matching.iter().rev().max_by_key(|rule| (rule.decision, !rule.approvers.is_empty())) else {
            let (tier, name) = match facts.call.executor {
                // Such a client does not say which of its functions write.
                Executor::Caller(Claimant::Client) => (self.undeclared.unwrap_or(Tier::Auto), "default: undeclared"),
                _ => default_tier(&facts.call.proposed.traits.clone().unwrap_or_default()),
            };
            return self.verdict(tier, name);
        };
        let ttls = matching.iter().filter(|rule| rule.decision == winner.decision).filter_map(|rule| rule.ttl_seconds);
        Verdict {
            approvers: winner.approvers.iter().map(|approver| approver.0.clone()).collect(),
            approvals: matching.iter().filter_map(|rule| rule.approvals).max().unwrap_or(0),
            ttl_ms: u64::from(ttls.min().unwrap_or(DEFAULT_TTL_SECONDS)) * 1000,
            ..self.verdict(winner.decision, &winner.name)
        }
    }
}

pub(crate) fn applies(pattern: Option<&str>, when: Option<&Condition>, facts: &Facts<'_>) -> Result<bool, String> {
    let is_for_tool = pattern.is_none_or(|pattern| pattern_matches(pattern, &facts.call.proposed.tool));
    when.filter(|_| is_for_tool).map_or(Ok(is_for_tool), |when| when.holds(facts))
}

/// What a tool gets when no rule matches, and the name of that ruling.
pub fn default_tier(traits: &stored::ToolTraits) -> (Tier, &'static str) {
    if traits.contained {
        (Tier::Auto, "default: changes nothing outside the fabric")
    } else if traits.read_only {
        (Tier::Auto, "default: trusted as read-only")
    } else {
        (Tier::HumanApproval, "default: not trusted as read-only")
    }
}

impl StandingGrant {
    fn covers(&self, facts: &Facts<'_>) -> bool {
        self.tool == facts.call.proposed.tool
            && facts.now_ms < self.expires_at_ms
            && self.when.as_ref().is_none_or(|condition| condition.holds(facts) == Ok(true))
    }
}
