use crate::{
    Commit, Decision, Draft, IllegalEvent, Input, Refusal, Run, RunKey, SealedCommit, commit,
    events::{Admitted, Event, HoldFenced, Proposer, Record, Status, Warned, event::Kind},
};

/// The head of a run's chain of commits, and their fold.
#[derive(Clone, Debug)]
pub struct Chain {
    pub key: RunKey,
    /// Absent until the run is admitted.
    pub run: Option<Run>,
    /// The hash of the last commit; empty before the first.
    pub head_hash: Vec<u8>,
    pub last_sequence: u64,
    /// Why the fold cannot be trusted. Such a run may only be ended.
    pub damage: Option<String>,
    fenced_holds: Vec<String>,
}

impl Chain {
    pub fn new(key: RunKey) -> Self {
        Self { key, run: None, head_hash: Vec::new(), last_sequence: 0, damage: None, fenced_holds: Vec::new() }
    }

    /// Folds in the next commit, or notes the damage and returns false if it is not that.
    pub fn extend(&mut self, commit: &Commit) -> bool {
        let record = &commit.record;
        if record.previous_hash != self.head_hash
            || record.first_sequence != self.last_sequence + 1
            || record.tenant_id != self.key.tenant
            || record.run_id != self.key.run.to_string()
        {
            self.note_damage("a commit does not continue the hash chain");
            return false;
        }
        // A fence is no part of the chain, since it may be trimmed while the run that came after it goes on.
        if self.run.is_some() || !commit.events().all(|(_, event)| matches!(event, Kind::HoldFenced(_))) {
            self.head_hash = commit.hash.to_vec();
            self.last_sequence += record.events.len() as u64;
        }
        for (_, event) in commit.events() {
            if let Err(illegal) = self.apply(event, record) {
                self.note_damage(illegal);
            }
        }
        true
    }

    pub fn note_damage(&mut self, damage: impl ToString) {
        self.damage.get_or_insert_with(|| damage.to_string());
    }

    /// Opens the run, unless it is open already or billing has taken its hold back.
    ///
    /// Here and for a fence, `now_ms` must be from before the writer looked for the run. That shows how stale it may be.
    pub fn admit(&self, request_id: &str, terms: Admitted, warnings: &[Warned], now_ms: i64) -> Option<Decision> {
        (self.run.is_none() && !self.fenced_holds.contains(&terms.hold_id)).then(|| {
            let events = [Kind::Admitted(terms.into())].into_iter().chain(warnings.iter().cloned().map(Kind::Warned));
            Decision {
                request_id: request_id.to_owned(),
                at_ms: now_ms,
                events: events.collect(),
                status: Status::Queued,
                concerns_family: false,
                effects: Vec::new(),
            }
        })
    }

    /// What follows from these inputs: from all of them, or a refusal of one.
    pub fn decide(&self, inputs: &[Input], now_ms: i64) -> Result<Option<Decision>, Refusal> {
        let mut draft = Draft::new(self.run.as_ref().ok_or(Refusal::Stale)?, now_ms);
        inputs.iter().try_for_each(|input| draft.decide(input.clone()))?;
        Ok(draft.finish())
    }

    /// Bars a hold from ever being used. Nothing is needed once the run is open or the fence stands.
    pub fn fence(&self, hold_id: &str, now_ms: i64) -> Option<Decision> {
        (self.run.is_none() && !self.fenced_holds.iter().any(|fenced| fenced == hold_id)).then(|| Decision {
            request_id: String::new(),
            status: Status::Unspecified,
            concerns_family: false,
            at_ms: now_ms,
            events: vec![Kind::HoldFenced(HoldFenced { hold_id: hold_id.to_owned() })],
            effects: Vec::new(),
        })
    }

    /// The commit that follows the head: to store, and to [`extend`](Self::extend) with once it is stored.
    pub fn seal(&self, decision: Decision, entropy: [[u8; 16]; 3]) -> (SealedCommit, Commit) {
        let [nonce, salts @ ..] = entropy;
        let admitted = decision
            .events
            .iter()
            .find_map(|event| if let Kind::Admitted(terms) = event { Some(&**terms) } else { None });
        let record = Record {
            is_rehearsal: admitted.or(self.run.as_ref().map(|run| &*run.terms)).is_some_and(crate::fork::is_rehearsal),
            tenant_id: self.key.tenant.clone(),
            run_id: self.key.run.to_string(),
            request_id: decision.request_id,
            first_sequence: self.last_sequence + 1,
            at_ms: decision.at_ms,
            status: decision.status.into(),
            concerns_family: decision.concerns_family,
            previous_hash: self.head_hash.clone(),
            nonce: nonce.to_vec(),
            events: decision.events.into_iter().map(|kind| Event { kind: Some(kind) }).collect(),
            ..Record::default()
        };
        commit::seal(record, salts)
    }

    fn apply(&mut self, event: &Kind, record: &Record) -> Result<(), IllegalEvent> {
        match (&mut self.run, event) {
            (Some(run), event) => run.apply(event, record.at_ms)?,
            (None, Kind::HoldFenced(fence)) => self.fenced_holds.push(fence.hold_id.clone()),
            (None, Kind::Admitted(terms)) if terms.models.is_empty() && terms.proposer() != Proposer::Caller => {
                return Err(IllegalEvent("the run was admitted without a model"));
            }
            (None, Kind::Admitted(terms)) => {
                let terms = terms.clone().into();
                self.run = Some(Run::open(self.key.clone(), record.request_id.clone(), terms, record.at_ms));
            }
            (None, _) => return Err(IllegalEvent("an event precedes the run's admission")),
        }
        Ok(())
    }
}
