//! A run, its stored commits, and a clock.

use praxa_run::{commit, events::*, *};
use uuid::Uuid;

#[derive(Clone)]
pub struct World {
    pub chain: Chain,
    pub commits: Vec<SealedCommit>,
    pub now: i64,
}

pub const TTL_MS: u64 = 60_000;

pub fn terms(cap_micros: u64) -> Admitted {
    let model = |id: &str| Model { id: id.into(), max_output_tokens: 100, max_attempts: 2, ..Model::default() };
    let price = Price { input: 1_000_000, output: 1_000_000, ..Price::default() };
    Admitted {
        subject: "alice".into(),
        limits: Some(Limits {
            max_steps: 4,
            max_duration_ms: 100_000,
            reconcile_ttl_ms: TTL_MS,
            claim_ttl_ms: TTL_MS,
            question_ttl_ms: TTL_MS,
        }),
        budget: Some(Budget { cap_micros, hold_micros: cap_micros, ..Budget::default() }),
        models: vec![model("first"), model("second")],
        pricing: Some(Pricing {
            models: vec![price; 2],
            tool_micros: [("shop.write".into(), 7)].into(),
            ..Pricing::default()
        }),
        prompt: Some(Prompt { instructions: "private words".into(), ..Prompt::default() }),
        ..Admitted::default()
    }
}

/// A name that starts with `app.` is a function's.
pub fn proposal(tool: &str) -> Proposal {
    let (is_function, verb) = (tool.starts_with("app."), tool.trim_start_matches("app."));
    Proposal {
        tool: if is_function { tool.into() } else { format!("shop.{tool}") },
        arguments_json: "{}".into(),
        traits: ToolTraits {
            read_only: verb == "read",
            idempotent: verb == "upsert",
            claimant: if is_function { Claimant::Subject } else { Claimant::Unspecified }.into(),
            ..ToolTraits::default()
        },
        ..Proposal::default()
    }
}

pub fn reply(tools: &[&str], output: u64) -> Input {
    let tokens = ReportedTokens { input: Some(5), output: Some(output), ..ReportedTokens::default() };
    Input::ModelReplied(ModelReply {
        calls: tools.iter().copied().map(proposal).collect(),
        tokens,
        ..ModelReply::default()
    })
}

impl World {
    pub fn admit(terms: Admitted) -> Self {
        let mut world = Self::replay(&[]);
        world.commit(world.chain.admit("request", terms, &[], 0).unwrap());
        world
    }

    pub fn replay(commits: &[SealedCommit]) -> Self {
        let mut chain = Chain::new(RunKey::new("ten", Uuid::nil()));
        commits.iter().for_each(|stored| _ = chain.extend(&commit::open(stored).unwrap()));
        Self { now: chain.run.as_ref().map_or(0, |run| run.updated_at_ms), chain, commits: commits.to_vec() }
    }

    pub fn run(&self) -> &Run {
        self.chain.run.as_ref().unwrap()
    }

    pub fn commit(&mut self, decision: Decision) {
        let (stored, opened) = self.chain.seal(decision, [[self.commits.len() as u8; 16]; 3]);
        assert!(self.chain.extend(&opened));
        assert_eq!(self.chain.damage, None);
        self.commits.push(stored);
    }

    /// What someone other than the worker does.
    pub fn decide(&mut self, input: Input) -> Result<(), Refusal> {
        let mut draft = Draft::new(self.run(), self.now);
        draft.decide(input)?;
        draft.finish().into_iter().for_each(|decision| self.commit(decision));
        Ok(())
    }

    /// What a worker does with an input: every step that then follows, in one commit. Writes need approval.
    pub fn work(&mut self, input: Input) -> Vec<Effect> {
        let mut draft = Draft::new(self.run(), self.now);
        _ = draft.decide(input);
        _ = draft.decide(Input::Tick);
        loop {
            let input = match draft.next() {
                Next::Wait | Next::Leave => break,
                Next::Recall => Input::Recalled(Ok(Vec::new())),
                Next::Propose(call) => Input::Propose(proposal(&call.name)),
                Next::CallModel(_) => {
                    Input::StartModel { setting_hash: String::new(), extra_size: TokenCount::default() }
                }
                Next::Start(call) => Input::StartCall { call_id: call.id().into(), timeout_ms: 1000 },
                Next::Rule(call) => {
                    let tier = if call.is_safe_to_repeat() { Tier::Auto } else { Tier::HumanApproval };
                    Input::Rule {
                        call_id: call.id().into(),
                        verdict: Verdict { tier: tier.into(), ttl_ms: TTL_MS, ..Verdict::default() },
                    }
                }
            };
            draft.decide(input).unwrap();
        }
        let Some(decision) = draft.finish() else { return Vec::new() };
        let effects = decision.effects.clone();
        self.commit(decision);
        effects
    }

    pub fn approval(&self, call: &Call, approved: bool) -> Input {
        Input::Approve {
            digest: call.digest.clone(),
            approved,
            approver: "bob".into(),
            reason: String::new(),
            carrier: String::new(),
        }
    }

    pub fn approve_first(&mut self) -> Result<(), Refusal> {
        self.decide(self.approval(&self.run().steps[0].calls[0], true))
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.run().finished.as_ref().map(Finished::outcome)
    }
}
