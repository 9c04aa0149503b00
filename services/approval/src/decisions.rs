//! Appending people's decisions, and the expiry of those that never came.

use futures::{StreamExt, stream};
use praxa_contract::{
    Problem,
    approval::{ApproveRequest, Decided, ReconcileRequest, Reconciled},
    timestamp, wire_name,
};
use praxa_journal::{RunLog, now_ms};
use praxa_proto::api::Caller;
use praxa_run::{Call, Decision, Draft, Input, Run, RunKey};
use praxa_service::{Failure, Outcome, access};
use uuid::Uuid;

use crate::{Approval, inbox::READS_AT_ONCE};

const MAX_RESULT_BYTES: usize = 256 << 10;
const HAPPENED_WITHOUT_RESULT: &str = "The call happened, as a person has confirmed. Its result was lost.";

/// A person who cannot see a run can still see and decide a call whose rule names them.
pub fn concerns(caller: &Caller, run: &Run, call: Option<&Call>) -> bool {
    access::sees(caller, &run.terms) || call.is_some_and(|call| call.names_approver(&caller.subject))
}

/// All the inputs, or none.
pub fn decide_all(log: &RunLog, inputs: &[Input]) -> Outcome<Option<Decision>> {
    let mut draft = Draft::new(log.run().ok_or_else(access::no_such_run)?, now_ms());
    inputs.iter().try_for_each(|input| draft.decide(input.clone())).map_err(Problem::from)?;
    Ok(draft.finish())
}

impl Approval {
    pub async fn record_decision(&self, caller: &Caller, run_id: &str, request: ApproveRequest) -> Outcome<Decided> {
        let (digest, approved) = (request.action_digest, request.decision.approves());
        let input = Input::Approve {
            digest: digest.clone(),
            approved,
            approver: caller.subject.clone(),
            carrier: String::new(),
        };
        let decision = if approved { "approved" } else { "rejected" };
        self.record(caller, run_id, |run| run.call_by_digest(&digest), input, decision.to_owned()).await
    }

    pub async fn record_reconciliation(
        &self,
        caller: &Caller,
        run_id: &str,
        request: ReconcileRequest,
    ) -> Outcome<Decided> {
        let result_json = match (request.outcome, request.result) {
            (Reconciled::Happened, result) => Some(result.unwrap_or(HAPPENED_WITHOUT_RESULT.into()).to_string()),
            (Reconciled::NotHappened, None) => None,
            (Reconciled::NotHappened, Some(_)) => {
                return Err(Problem::invalid_field("result", "goes only with happened").into());
            }
        };
        if result_json.as_ref().is_some_and(|json| json.len() > MAX_RESULT_BYTES) {
            return Err(Problem::invalid_field("result", "is larger than 256 KiB").with_status(413).into());
        }
        let call_id = request.tool_call_id;
        let input = Input::Reconcile { call_id: call_id.clone(), reconciler: caller.subject.clone(), result_json };
        self.record(caller, run_id, |run| run.call(&call_id), input, wire_name(request.outcome)).await
    }

    async fn record(
        &self,
        caller: &Caller,
        run_id: &str,
        find_call: impl Fn(&Run) -> Option<&Call>,
        input: Input,
        decision: String,
    ) -> Outcome<Decided> {
        let mut log = self.context.journal.load(&access::run_key(caller, run_id)?).await?;
        log.run().filter(|run| concerns(caller, run, find_call(run))).ok_or_else(access::no_such_run)?;
        self.context.journal.update(&mut log, |log| decide_all(log, std::slice::from_ref(&input))).await?;
        let run = log.run().ok_or_else(access::no_such_run)?;
        let tool_call_id = find_call(run).map(|call| call.id().to_owned()).unwrap_or_default();
        Ok(Decided { id: run.key.run, run_id: run.key.run, tool_call_id, decision, status: run.status().into() })
    }

    /// Every replica may do this at once: the log takes only one expiry.
    pub async fn expire_overdue(&self) -> Outcome<()> {
        let overdue: Vec<(String, Uuid)> =
            sqlx::query_as("select tenant_id, run_id from inbox where expires_at <= $1 limit 500")
                .bind(timestamp(now_ms()))
                .fetch_all(&self.database)
                .await?;
        let expiries = stream::iter(overdue).map(|(tenant, run)| async move {
            let mut log = self.context.journal.load(&RunKey::new(tenant, run)).await?;
            let expire = |log: &RunLog| Ok::<_, Failure>(decide_all(log, &[Input::Expire]).ok().flatten());
            self.context.journal.update(&mut log, expire).await
        });
        expiries.buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }
}
