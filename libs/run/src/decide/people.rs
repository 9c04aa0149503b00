//! What people decide, and what happens when they do not.

use super::{Draft, Refusal, calls::explained, ending};
use crate::{
    Call, Person, action,
    events::{
        ApprovalDecided, CallAmended, CallCompleted, CallProposed, CallReconciled, FailureCode, Finished, Outcome,
        event::Kind,
    },
};

const MAX_AMENDMENTS: usize = 10;

impl Draft {
    pub(super) fn cancel(&mut self, by: String, reason: String) {
        if self.run.stopping.as_ref().is_none_or(|ending| ending.code() != FailureCode::Cancelled) {
            let ending = ending::failure(FailureCode::Cancelled, reason, false);
            self.stop(Finished { outcome: Outcome::Cancelled.into(), cancelled_by: by, ..ending });
        }
    }

    pub(super) fn approve(
        &mut self,
        digest: &str,
        approved: bool,
        approver: Person,
        reason: String,
        carrier: String,
    ) -> Result<(), Refusal> {
        let call = self.decidable(digest, &approver)?;
        if approved && !self.run.awaits(&call, &approver) {
            return Err(Refusal::ApprovedAlready);
        }
        let why = if reason.is_empty() { String::new() } else { format!(" Their reason: {reason}") };
        self.record_decision(
            &call,
            ApprovalDecided { approved, approver: approver.subject, reason, carrier, ..Default::default() },
        );
        if !approved {
            let rejection = explained("A person rejected this call.", &call.verdict.clone().unwrap_or_default());
            self.fail_call(call.id(), FailureCode::NotAuthorized, rejection + &why, false);
        }
        Ok(())
    }

    pub(super) fn amend(
        &mut self,
        digest: &str,
        by: Person,
        reason: String,
        arguments_json: String,
    ) -> Result<(), Refusal> {
        let call = self.decidable(digest, &by)?;
        if call.proposed.arguments_json == arguments_json {
            return self.approve(digest, true, by, reason, String::new());
        }
        if self.run.earlier_forms(&call).count() >= MAX_AMENDMENTS {
            return Err(Refusal::TooManyAmendments(MAX_AMENDMENTS));
        }
        let (amends, Person { subject: by, groups }) = (call.id().to_owned(), by);
        let told = format!("A person changed this call's arguments, so it was replaced by another. {reason}");
        self.record(Kind::CallAmended(CallAmended { call_id: amends.clone(), by, groups, reason }));
        self.fail_call(&amends, FailureCode::NotAuthorized, told.trim_end().to_owned(), false);
        self.record(Kind::CallProposed(CallProposed {
            call_id: self.next_call_id(),
            summary: action::summary(&call.proposed.tool, &arguments_json),
            tool: call.proposed.tool.clone(),
            traits: call.proposed.traits.clone(),
            arguments_json,
            amends,
        }));
        Ok(())
    }

    /// Whoever amended a call has approved it, if they may, and if its ruling says nothing that they were not shown.
    pub(super) fn approve_for_amender(&mut self, call_id: &str) {
        let Some(call) = self.run.call(call_id).cloned() else { return };
        let Some(shown) = self.run.earlier_forms(&call).next() else { return };
        let Some((amended, _)) = &shown.amendment else { return };
        let codes = |call: &Call| {
            Vec::from_iter(call.verdict.iter().flat_map(|verdict| &verdict.notices).map(|notice| notice.code.clone()))
        };
        let amender = Person { subject: amended.by.clone(), groups: amended.groups.clone() };
        if self.run.check_authority(&call, &amender).is_ok()
            && codes(&call).iter().all(|code| codes(shown).contains(code))
        {
            self.record_decision(
                &call,
                ApprovalDecided { approved: true, approver: amender.subject, ..Default::default() },
            );
        }
    }

    fn decidable(&self, digest: &str, person: &Person) -> Result<Call, Refusal> {
        if let Some(ending) = &self.run.stopping {
            return Err(Refusal::of_ending(ending));
        }
        let call = self.run.call_by_digest(digest).filter(|call| call.is_awaiting_approval());
        let call = call.ok_or(Refusal::NoSuchApproval)?;
        // Any lapsed approval ends the run, whether or not the timer has fired yet.
        if self.run.open_calls().any(|call| call.is_awaiting_approval() && self.is_overdue(call)) {
            return Err(Refusal::ApprovalExpired);
        }
        self.run.check_authority(call, person).map(|()| call.clone())
    }

    fn record_decision(&mut self, call: &Call, said: ApprovalDecided) {
        let awaits_more = said.approved && call.earlier_approvals.len() + 1 < call.approvals_needed();
        self.record(Kind::ApprovalDecided(ApprovalDecided { call_id: call.id().to_owned(), awaits_more, ..said }));
    }

    pub(super) fn reconcile(
        &mut self,
        call_id: &str,
        attempt: Option<u32>,
        reconciler: Person,
        result_json: Option<String>,
    ) -> Result<(), Refusal> {
        let call = self.run.call(call_id).filter(|call| call.is_in_doubt()).ok_or(Refusal::NotInDoubt)?;
        if self.is_overdue(call) {
            return Err(Refusal::ReconciliationExpired);
        }
        self.run.check_authority(call, &reconciler)?;
        if let Some(given) = attempt.filter(|given| *given != call.attempts) {
            return Err(Refusal::OtherAttempt { given, pending: call.attempts });
        }
        if result_json.is_none() && self.now_ms < call.quiet_at_ms() {
            return Err(Refusal::MayStillHappen { wait_ms: call.quiet_at_ms().abs_diff(self.now_ms) });
        }
        let (call_id, happened) = (call_id.to_owned(), result_json.is_some());
        self.record(Kind::CallReconciled(CallReconciled {
            call_id: call_id.clone(),
            happened,
            reconciler: reconciler.subject,
        }));
        if let Some(result_json) = result_json {
            self.record(Kind::CallCompleted(CallCompleted { call_id, result_json, whole_text: String::new() }));
        }
        Ok(())
    }

    pub(super) fn expire(&mut self) {
        self.expire_questions();
        self.expire_offers_and_claims();
        self.expire_watches();
        if self.run.finished.is_some() || self.run.stopping.as_ref().is_some_and(ending::gives_up_on_doubts) {
            return;
        }
        let overdue = |is_wanted: fn(&Call) -> bool| {
            let call = self.run.open_calls().find(|call| is_wanted(call) && self.is_overdue(call))?;
            Some(format!("{} ({})", call.proposed.tool, call.id()))
        };
        if let Some(call) = overdue(Call::is_in_doubt) {
            let ending =
                ending::failure(FailureCode::Tool, format!("Nobody said in time whether {call} happened."), false);
            self.stop(Finished { outcome: Outcome::Unknown.into(), ..ending });
        } else if let Some(call) = overdue(Call::is_awaiting_approval) {
            let ending =
                ending::failure(FailureCode::ApprovalTimeout, format!("Nobody approved {call} in time."), false);
            self.stop(Finished { outcome: Outcome::Expired.into(), ..ending });
        }
    }

    pub(super) fn is_overdue(&self, call: &Call) -> bool {
        call.expires_at_ms().is_some_and(|expires_at_ms| self.now_ms >= expires_at_ms)
    }
}
