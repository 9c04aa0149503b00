//! Starting a run from a step of another.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Problem,
    fork::{Changes, ForkTools},
};
use praxa_journal::History;
use praxa_proto::api::Caller;
use praxa_run::{
    Call, Run, RunKey, Share,
    events::{self as stored, Claimant, Fork, MemoryScope, Proposer, Recording},
    fork,
};
use praxa_service::{Result, access, family};
use prost::Message as _;
use serde_json::Value;

use crate::{
    Gateway,
    admission::{Submission, check_functions},
    principal::Principal,
};

const MAX_RECORDING_BYTES: usize = 32 << 20;
/// Of one run's live forks and their children.
const MAX_LINEAGE: usize = 1000;

/// A run that the caller may fork, with its descendants.
pub struct Original {
    pub run: Run,
    /// The run as the step began.
    earlier: Run,
    step: u32,
    family: Vec<(String, History)>,
}

fn runs_of(family: &[(String, History)]) -> impl Iterator<Item = &Run> {
    family.iter().filter_map(|(_, history)| history.run())
}

impl Original {
    pub fn recording(&self) -> Recording {
        let child_wrote = |call: &Call| {
            let is_below = |path: &str| call.child.is_some() && path.starts_with(&format!("{}.", call.id()));
            let below = self.family.iter().filter(|(path, _)| is_below(path)).filter_map(|(_, history)| history.run());
            below.flat_map(Run::own_calls).any(|call| call.has_outside_effects() && call.share(true) != Share::Returned)
        };
        self.run.recording_from(&self.earlier, &child_wrote)
    }
}

fn refuse<T>(why: &str) -> Result<T> {
    Err(Problem::conflict(why).into())
}

impl Gateway {
    pub async fn original(&self, caller: &Caller, key: &RunKey, step: u32) -> Result<Original> {
        let tail = self.log.read_after(key, 0).await?;
        let history = History::of(key.clone(), &tail);
        let run =
            history.run().filter(|run| access::sees(caller, &run.terms)).cloned().ok_or_else(access::no_such_run)?;
        if history.is_erased {
            return Err(Problem::conflict("The run's content has been erased.").with_status(410).into());
        } else if history.chain.damage.is_some() {
            return refuse("The run's log is damaged.");
        }
        let Some(earlier) = fork::at_step(key, tail.commits(), step) else {
            let steps = praxa_contract::step::Step::all_in(tail.commits()).len();
            let complaint = match steps {
                0 => "the run has called no model, so it has no step".to_owned(),
                steps => format!("the run's last step is {steps}"),
            };
            return Err(Problem::invalid_field("step", complaint).into());
        };
        Ok(Original { run, earlier, step, family: family::load_all(&self.log, history).await? })
    }

    /// Its lane and the agents that it names are looked up at admission.
    pub async fn check_draft_agent(&self, changes: &Changes) -> Result<()> {
        let functions = changes.agent.iter().flat_map(|draft| &draft.functions);
        check_functions("changes.agent.functions", functions.map(|it| it.frozen(Claimant::Worker)).collect()).await
    }

    /// `identity` is what makes two requests the same.
    pub async fn fork_of(
        &self,
        principal: &Principal,
        original: &Original,
        (changes, tools): (Changes, ForkTools),
        identity: &Value,
    ) -> Result<Submission> {
        let (config, mut recording) = (&self.context.config, original.recording());
        let mut fork = Fork {
            origin_id: original.run.key.run.to_string(),
            step: original.step,
            tools: stored::ForkTools::from(tools).into(),
            ..Fork::default()
        };
        let mut submission = Submission::new(config, principal, identity);
        submission.take_origin(config, principal, &original.run);
        if tools == ForkTools::Live {
            self.guard_writes(&original.run, &mut fork, &mut recording).await?;
            if original.earlier.steps.is_empty() {
                (recording.recalled, recording.has_recalled) = (Vec::new(), false);
            }
            // A person's conversation and its memories are their own, and the same names would mean the tenant's here.
            if original.run.terms.confined != submission.terms.confined {
                submission.terms.conversation_id.clear();
                let scopes = &mut submission.terms.memory.get_or_insert_default().scopes;
                scopes.retain(|scope| *scope == MemoryScope::User as i32);
            }
            // Whoever shaped the work so far is no peer reviewer of what follows from it.
            let hands = original.earlier.steerers().into_iter().chain([original.run.terms.subject.clone()]);
            submission.terms.steerers = hands.filter(|subject| *subject != principal.caller.subject).collect();
        }
        if original.run.messages.len() > original.earlier.messages.len() {
            submission.warn(
                "steering_left_out",
                "The original was steered after this step. Those messages are not repeated.",
            );
        }
        if recording.encoded_len() > MAX_RECORDING_BYTES {
            let detail = "The run's steps and results are larger than the 32 MiB that a fork can take along.";
            return Err(Problem::invalid(detail).with_status(413).into());
        }
        (submission.terms.fork, submission.terms.recording) = (Some(fork), Some(recording));
        submission.take_changes(principal, changes)?;
        Ok(submission)
    }

    /// Gives a live fork every write that its original's family made, and the tools that any of its lineage wrote with.
    async fn guard_writes(&self, original: &Run, fork: &mut Fork, recording: &mut Recording) -> Result<()> {
        if original.is_rehearsal() {
            return refuse("A rehearsal cannot be forked live. Fork the run that it rehearsed, with the same changes.");
        } else if original.terms.proposer() == Proposer::ModelForClient {
            return refuse("This run's calls were made by its OpenAI client, so it cannot be forked live.");
        }
        let mut root = self.log.load(&original.key).await?;
        while let Some(parent) = root.run().and_then(Run::parent) {
            root = self.log.load(&parent).await?;
        }
        let Some(root_key) = root.run().filter(|run| run.finished.is_some()).map(|run| run.key.clone()) else {
            return refuse(
                "Only a run that has ended can be forked live. Cancel it first, or its root if it is a child.",
            );
        };
        let family = family::load_all(&self.log, root).await?;
        if family.iter().any(|(_, history)| history.is_erased || history.chain.damage.is_some()) {
            return refuse("A part of the run is erased or damaged, so what it wrote is not known.");
        }
        recording.calls = runs_of(&family).flat_map(Run::recorded_writes).collect();

        let earlier = original.terms.fork.as_ref();
        fork.lineage_id = earlier.map_or_else(|| root_key.run.to_string(), |fork| fork.lineage_id.clone());
        let relatives = self.runs.lineage(&root_key.relative(&fork.lineage_id), MAX_LINEAGE).await?;
        if relatives.len() == MAX_LINEAGE {
            return refuse(&format!("The run's live forks and their children are {MAX_LINEAGE}, which is the most."));
        }
        let written_by = |run: &Run| {
            let writes = run
                .own_calls()
                .filter(|call| call.has_outside_effects() && (call.attempts > 0 || call.decision.is_some()));
            Vec::from_iter(writes.map(|call| call.proposed.tool.clone()))
        };
        let mut tools = BTreeSet::from_iter(runs_of(&family).flat_map(written_by));
        tools.extend(earlier.iter().flat_map(|fork| fork.written_tools.clone()));
        let mut loads = stream::iter(relatives).map(|key| async move { self.log.load(&key).await }).buffer_unordered(8);
        while let Some(history) = loads.try_next().await? {
            tools.extend(history.run().into_iter().flat_map(written_by));
        }
        fork.written_tools = tools.into_iter().collect();
        Ok(())
    }
}
