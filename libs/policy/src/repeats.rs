//! The same write, made again.

use praxa_contract::policy::MAX_WINDOW_SECONDS;
use praxa_json::{canonical_hash, sha256_hex, text::clip};
use praxa_run::{
    CallState, Run, Share,
    events::{Fate, ForkTools, Notice, Proposer, Tier},
};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::{Assessment, Charge, Facts, assessment::Consequence, limits::counted};

const MAX_NAMED_CALLS: usize = 3;

impl Assessment {
    pub(crate) fn with_repeats(mut self, facts: &Facts<'_>, max: u32) -> Self {
        let (run, proposed) = (facts.run, &facts.call.proposed);
        if self.is_denied() || facts.call.is_safe_to_repeat() {
            return self;
        }
        let notice = |times: Decimal| Notice {
            code: "repeated_call".to_owned(),
            message: format!("This is a repeat of {} with the same arguments.", counted(times, "earlier call")),
        };
        let consequence =
            Consequence { tier: Tier::HumanApproval, rule: "maxRepeats".to_owned(), notice: Box::new(notice) };
        if let Some(circle) = shared_circle(run) {
            let write = [&proposed.tool, &sha256_hex(&proposed.arguments_json)];
            let account = canonical_hash(&json!([run.key.tenant, "repeat", circle, write]));
            let window_ms = i64::from(MAX_WINDOW_SECONDS) * 1000;
            self.charge(
                Charge { account, amount: Decimal::ONE, max: max.into(), window_ms, denies: false },
                consequence,
            );
        } else if let Some(times) = Some(times_in_own_log(facts)).filter(|times| *times >= max as usize) {
            self.raise(&consequence, times.into());
        }
        self
    }

    /// A reworded refund is still a second one, so a live fork asks before it writes where its lineage has written.
    pub(crate) fn with_lineage(mut self, Facts { run, call, .. }: &Facts<'_>) -> Self {
        let fork = run.terms.fork.as_ref().filter(|fork| fork.tools() == ForkTools::Live);
        let Some(fork) = fork.filter(|_| call.has_outside_effects() && !self.is_denied()) else { return self };
        let (tool, rule) = (&call.proposed.tool, "fork".to_owned());
        let known = run.terms.recording.iter().flat_map(|past| &past.calls).filter(|earlier| earlier.tool == *tool);
        let known = known.take(MAX_NAMED_CALLS).map(|earlier| {
            let fate = if earlier.fate() == Fate::Rejected { "A person rejected" } else { "It was sent" };
            format!(" {fate} {}.", clip(&earlier.arguments_json, 160))
        });
        let message = format!(
            "This is a fork of the run {}. That run or another fork of it has called this tool already.{}",
            fork.lineage_id,
            String::from_iter(known)
        );
        let notice = move |_| Notice { code: "repeated_call".to_owned(), message: message.clone() };
        let consequence = Consequence { tier: Tier::HumanApproval, rule, notice: Box::new(notice) };
        if fork.written_tools.contains(tool) {
            self.raise(&consequence, Decimal::ONE);
            return self;
        }
        // Only the ledger knows of a fork that runs at the same time. There is room in it for this run's own calls alone.
        let before = run.own_calls().take_while(|earlier| earlier.id() != call.id());
        let own = before.filter(|earlier| {
            earlier.proposed.tool == *tool && earlier.verdict.is_some() && earlier.share(false) != Share::Returned
        });
        let account = canonical_hash(&json!([run.key.tenant, "fork", fork.lineage_id, tool]));
        let (max, window_ms) = ((own.count() + 1).into(), i64::from(MAX_WINDOW_SECONDS) * 1000);
        self.charge(Charge { account, amount: Decimal::ONE, max, window_ms, denies: false }, consequence);
        self
    }
}

/// Names the runs that count repeats together, when those can race. Only the ledger can count for them.
fn shared_circle(run: &Run) -> Option<Value> {
    let terms = &run.terms;
    if terms.proposer() == Proposer::Caller && !terms.conversation_id.is_empty() {
        Some(json!([terms.conversation_id, terms.confined.then_some(&terms.subject)]))
    } else {
        (terms.parent.is_some() || run.delegates().next().is_some()).then(|| run.root_id().into())
    }
}

/// With the earlier requests of an OpenAI client's loop. A call that failed did not happen.
fn times_in_own_log(Facts { run, call, .. }: &Facts<'_>) -> usize {
    let (tool, arguments) = (&call.proposed.tool, &call.proposed.arguments_json);
    let handed_over =
        run.prompt().earlier_calls.iter().filter(|earlier| earlier.refusal.is_none() && earlier.tool == *tool);
    let in_chain = handed_over.flat_map(|earlier| &earlier.call).filter(|earlier| earlier.arguments_json == *arguments);
    let before = run.calls().take_while(|earlier| earlier.id() != call.id());
    let own =
        before.filter(|earlier| earlier.is_same_as(tool, arguments) && !matches!(earlier.state, CallState::Failed(_)));
    in_chain.count() + own.count()
}
