//! Who may decide a call, and what people have made of it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{Call, Refusal, Run, Step, events::Tier};

const GROUP: &str = "group:";
const REPEATED_READ: &str =
    "[You have made this same call before, and the result has not changed. Use it, or try something else.]";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Person {
    pub subject: String,
    pub groups: Vec<String>,
}

impl From<&str> for Person {
    fn from(subject: &str) -> Self {
        Self { subject: subject.to_owned(), groups: Vec::new() }
    }
}

impl Person {
    /// What a rule's `approvers` could call them. A subject cannot pass for a group.
    pub fn names(&self) -> Vec<String> {
        let groups = self.groups.iter().map(|group| format!("{GROUP}{group}"));
        groups.chain(Self::group_named(&self.subject).is_none().then(|| self.subject.clone())).collect()
    }

    pub fn is_among(&self, approvers: &[String]) -> bool {
        let is_them = |name: &String| {
            Self::group_named(name).map_or(*name == self.subject, |group| self.groups.iter().any(|own| own == group))
        };
        approvers.iter().any(is_them)
    }

    pub fn group_named(approver: &str) -> Option<&str> {
        approver.strip_prefix(GROUP)
    }
}

impl Call {
    pub fn approvals_needed(&self) -> usize {
        self.verdict.as_ref().map_or(1, |verdict| verdict.approvals.max(1) as usize)
    }

    /// Those who have approved it, while it needed more.
    pub fn endorsers(&self) -> impl Iterator<Item = &str> {
        self.earlier_approvals.iter().map(|(said, _)| said.approver.as_str())
    }

    /// Whether its rule names them, or they have answered it. A newer pack's denial replaces the rule that named them.
    pub fn involves(&self, person: &Person) -> bool {
        let deciders = self.decision.iter().map(|(said, _)| said.approver.as_str()).chain(self.endorsers());
        let amender = self.amendment.iter().map(|(amended, _)| amended.by.as_str());
        person.is_among(self.approvers()) || deciders.chain(amender).any(|subject| subject == person.subject)
    }
}

impl Run {
    pub fn check_authority(&self, call: &Call, person: &Person) -> Result<(), Refusal> {
        if call.tier() == Tier::PeerReview && person.subject == self.terms.subject {
            Err(Refusal::OwnRun)
        } else if call.verdict.as_ref().is_some_and(|verdict| verdict.excluded.contains(&person.subject)) {
            Err(Refusal::OwnChange)
        } else if !call.approvers().is_empty() && !person.is_among(call.approvers()) {
            Err(Refusal::NotAnApprover)
        } else {
            Ok(())
        }
    }

    /// Whether an answer of theirs would be taken, and is wanted.
    pub fn awaits(&self, call: &Call, person: &Person) -> bool {
        let has_approved = call.is_awaiting_approval() && call.endorsers().any(|subject| subject == person.subject);
        call.waits_for_person() && !has_approved && self.check_authority(call, person).is_ok()
    }

    /// Whether a call of this run involves them, or one below it waits for them by name.
    pub fn involves(&self, person: &Person) -> bool {
        let mut below = self.asked_below().flat_map(|asked| &asked.verdict);
        self.calls().any(|call| call.involves(person)) || below.any(|verdict| person.is_among(&verdict.approvers))
    }

    /// Those whose words its model has read, beside its subject's.
    pub fn steerers(&self) -> Vec<String> {
        self.voices(&self.steps).into_iter().collect()
    }

    /// Those whose words may have led to the call, and those who amended it into what it is.
    pub fn hands_in(&self, call: &Call) -> Vec<String> {
        let mut hands = self.voices(self.steps_before(call));
        hands.extend(self.earlier_forms(call).flat_map(|form| &form.amendment).map(|(amended, _)| amended.by.clone()));
        hands.into_iter().collect()
    }

    /// A reason or an amendment can tell the model what to do next, as well as a message can.
    fn voices(&self, steps: &[Arc<Step>]) -> BTreeSet<String> {
        let mut voices =
            BTreeSet::from_iter(self.messages.iter().map(|message| &message.said.by).chain(&self.terms.steerers));
        for call in steps.iter().flat_map(|step| &step.calls) {
            let reasoned =
                call.earlier_approvals.iter().chain(&call.decision).filter(|(said, _)| !said.reason.is_empty());
            voices.extend(reasoned.map(|(said, _)| &said.approver));
            voices.extend(call.amendment.iter().map(|(amended, _)| &amended.by));
            voices.extend(call.asked.iter().flat_map(|asked| &asked.answer).map(|(said, _)| &said.by));
            voices.extend(call.child.iter().flat_map(|child| &child.ended).flat_map(|ended| &ended.steerers));
        }
        voices.into_iter().filter(|subject| !subject.is_empty()).cloned().collect()
    }

    /// The calls that were amended into this one, the latest first.
    pub fn earlier_forms<'a>(&'a self, call: &Call) -> impl Iterator<Item = &'a Call> + use<'a> {
        let amended =
            |call: &Call| Some(&call.proposed.amends).filter(|id| !id.is_empty()).and_then(|id| self.call(id));
        std::iter::successors(amended(call), move |form| amended(form))
    }

    pub fn replacement(&self, call: &Call) -> Option<&Call> {
        call.amendment.as_ref().and_then(|_| self.calls().rev().find(|later| later.proposed.amends == call.id()))
    }
}

impl Step {
    /// The call as it ended after any amendments, and the lines that follow its result for the model.
    pub fn outcome_of<'a>(&'a self, written: &'a Call) -> (&'a Call, String) {
        let (call, remarks) = self.remarks_on(written);
        (call, if call.is_repeated_read { format!("{remarks}\n{REPEATED_READ}") } else { remarks })
    }

    /// Like [`outcome_of`](Self::outcome_of), with only what people had to say.
    pub(crate) fn remarks_on<'a>(&'a self, written: &'a Call) -> (&'a Call, String) {
        if let Some(replay) = &written.replay {
            return (written, replay.remarks.clone());
        }
        let (mut call, mut reasons) = (written, Vec::new());
        while let Some((amended, _)) = &call.amendment
            && let Some(later) = self.calls.iter().find(|later| later.proposed.amends == call.id())
        {
            reasons.push(amended.reason.as_str());
            call = later;
        }
        let approvals = call.earlier_approvals.iter().chain(&call.decision).filter(|(said, _)| said.approved);
        reasons.extend(approvals.map(|(said, _)| said.reason.as_str()));
        let change = (call.id() != written.id()).then(|| {
            format!(
                "[A person changed this call. The answer above is for these arguments: {}]",
                call.proposed.arguments_json
            )
        });
        let notes = reasons
            .into_iter()
            .filter(|reason| !reason.is_empty())
            .map(|reason| format!("[The approver's note: {reason}]"));
        (call, change.into_iter().chain(notes).map(|line| format!("\n{line}")).collect())
    }
}
