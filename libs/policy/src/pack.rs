use std::{collections::HashSet, sync::Arc};

use praxa_contract::{
    FieldError,
    approval::{Pack, Rule, Tier},
};
use praxa_run::{
    Executor,
    events::{self as stored, ApprovalMode, Claimant, Verdict},
    pattern_matches,
};

use crate::{Condition, Facts};

const DEFAULT_TTL_SECONDS: u32 = 24 * 60 * 60;
/// They are recorded with each call of a reply, and all of those must fit in one commit.
const MAX_APPROVERS_BYTES: usize = 3072;

/// A pack, compiled. The default has no rules.
#[derive(Debug, Default)]
pub struct Policy {
    pub version: u32,
    rules: Vec<(Rule, Option<Condition>)>,
    undeclared: Option<Tier>,
}

#[derive(Debug)]
pub struct StandingGrant {
    pub id: String,
    pub tool: String,
    pub when: Option<Condition>,
    pub expires_at_ms: i64,
}

impl Policy {
    pub fn compile(version: u32, rules: Vec<Rule>) -> Result<Self, Vec<FieldError>> {
        let (mut faults, mut names, mut compiled) = (Vec::new(), HashSet::new(), Vec::new());
        for (position, rule) in rules.into_iter().enumerate() {
            let mut refuse = |member: &str, complaint: &str| {
                let message = format!("rule {:?}: {complaint}", rule.name);
                faults.push(FieldError::new(&format!("rules.{position}.{member}"), "invalid", &message));
            };
            if !names.insert(rule.name.clone()) {
                refuse("name", "an earlier rule has this name");
            }
            if rule.tool.as_ref().is_some_and(|pattern| !pattern.contains(['.', '*'])) {
                refuse("tool", "it would match nothing, since tools are named SERVER.TOOL");
            }
            if matches!(rule.decision, Tier::Auto | Tier::Deny) && !rule.approvers.is_empty() {
                refuse("approvers", "only human_approval and peer_review have approvers");
            }
            if rule.approvers.iter().map(|approver| approver.0.len()).sum::<usize>() > MAX_APPROVERS_BYTES {
                refuse("approvers", &format!("together they may have {MAX_APPROVERS_BYTES} bytes"));
            }
            match rule.when.as_deref().map(Condition::compile).transpose() {
                Ok(condition) => compiled.push((rule, condition)),
                Err(complaint) => refuse("when", &complaint),
            }
        }
        if faults.is_empty() { Ok(Self { version, rules: compiled, undeclared: None }) } else { Err(faults) }
    }

    pub fn of_pack(version: u32, pack: Pack) -> Result<Self, Vec<FieldError>> {
        Ok(Self { undeclared: pack.undeclared, ..Self::compile(version, pack.rules)? })
    }

    /// What keeps a draft from being published or simulated. A pack that is already stored loads with these.
    pub fn mistakes(&self) -> Vec<FieldError> {
        let found = self.rules.iter().enumerate().filter_map(|(position, (rule, condition))| {
            let message = format!("rule {:?}: {}", rule.name, condition.as_ref()?.mistake()?);
            Some(FieldError::new(&format!("rules.{position}.when"), "invalid", &message))
        });
        found.collect()
    }

    /// The pack's answer, then the request's `riskCeiling` and `approvalMode`, and any grant.
    pub fn decide(&self, facts: &Facts<'_>, grants: &[Arc<StandingGrant>]) -> Verdict {
        let (mut verdict, terms) = (self.by_rules(facts), &facts.run.terms);
        let overrule = |verdict: Verdict, tier: stored::Tier, cause: &str| Verdict {
            tier: tier.into(),
            rule: format!("{cause}, over {}", verdict.rule),
            ..verdict
        };
        if verdict.tier() == stored::Tier::Deny {
            return verdict;
        }
        if terms.risk_ceiling() != stored::Tier::Unspecified && verdict.tier() > terms.risk_ceiling() {
            return overrule(verdict, stored::Tier::Deny, "riskCeiling");
        }
        if verdict.tier() == stored::Tier::HumanApproval
            && terms.approval_mode() != ApprovalMode::Always
            && let Some(grant) = grants.iter().find(|grant| grant.covers(facts))
        {
            verdict.grant_id.clone_from(&grant.id);
            verdict.set_tier(stored::Tier::Auto);
        }
        match (terms.approval_mode(), verdict.tier() == stored::Tier::Auto) {
            (ApprovalMode::Always, true) => overrule(verdict, stored::Tier::HumanApproval, "approvalMode always"),
            (ApprovalMode::Never, false) => overrule(verdict, stored::Tier::Deny, "approvalMode never"),
            _ => verdict,
        }
    }

    /// Whether this pack forbids a call that an earlier one let through.
    pub fn denial(&self, facts: &Facts<'_>) -> Option<Verdict> {
        Some(self.by_rules(facts)).filter(|verdict| verdict.tier() == stored::Tier::Deny)
    }

    fn rules_for(&self, tool: &str) -> impl Iterator<Item = &(Rule, Option<Condition>)> {
        self.rules
            .iter()
            .filter(move |(rule, _)| rule.tool.as_ref().is_none_or(|pattern| pattern_matches(pattern, tool)))
    }

    fn by_rules(&self, facts: &Facts<'_>) -> Verdict {
        let verdict = |tier: Tier, rule: &str| Verdict {
            tier: stored::Tier::from(tier).into(),
            rule: rule.to_owned(),
            policy_version: self.version,
            ttl_ms: u64::from(DEFAULT_TTL_SECONDS) * 1000,
            ..Verdict::default()
        };
        let mut matching = Vec::new();
        for (rule, condition) in self.rules_for(&facts.call.proposed.tool) {
            match condition.as_ref().map_or(Ok(true), |condition| condition.holds(facts)) {
                Ok(true) => matching.push(rule),
                Ok(false) => {}
                Err(error) => {
                    let error = format!("The rule could not be evaluated: {error}");
                    return Verdict { error, ..verdict(Tier::Deny, &rule.name) };
                }
            }
        }
        // Among equally strict rules, one that names approvers asks more than one that does not.
        let Some(winner) = matching.iter().rev().max_by_key(|rule| (rule.decision, !rule.approvers.is_empty())) else {
            let (tier, name) = match facts.call.executor {
                // Such a client does not say which of its functions write.
                Executor::Caller(Claimant::Client) => (self.undeclared.unwrap_or(Tier::Auto), "default: undeclared"),
                _ => default_tier(&facts.call.proposed.traits.clone().unwrap_or_default()),
            };
            return verdict(tier, name);
        };
        let ttls = matching.iter().filter(|rule| rule.decision == winner.decision).filter_map(|rule| rule.ttl_seconds);
        Verdict {
            approvers: winner.approvers.iter().map(|approver| approver.0.clone()).collect(),
            ttl_ms: u64::from(ttls.min().unwrap_or(DEFAULT_TTL_SECONDS)) * 1000,
            ..verdict(winner.decision, &winner.name)
        }
    }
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
