//! Tasks that are kept, to be started later with nobody there.

use praxa_contract::{FieldError, Problem, batch::BatchItem, members};
use praxa_service::Result;
use serde_json::{Map, Value};

use super::Submission;
use crate::{Gateway, principal::Principal};

/// Puts `more` into the request's object `member`. What is no object is left for the request's own check to refuse.
fn overlay(request: &mut Value, member: &str, more: impl IntoIterator<Item = (String, Value)>) {
    if request[member].is_null() {
        request[member] = Map::new().into();
    }
    if let Some(members) = request[member].as_object_mut() {
        members.extend(more);
    }
}

impl Gateway {
    /// Nobody reads the warnings of a run that starts itself, so a member that would be ignored is refused.
    pub fn refuse_unread(request: &Map<String, Value>) -> Result<(), Problem> {
        let mut body = Value::from(request.clone());
        overlay(&mut body, "task", [("input".to_owned(), "?".into())]);
        let complaint = "is not read. A cap or a budget goes in `policy`, and data for the model in `task.input`";
        let faults = Vec::from_iter(
            members::ignored_in_task(&body)?.iter().map(|path| FieldError::new(path, "unknown", complaint)),
        );
        if faults.is_empty() { Ok(()) } else { Err(Problem::invalid_fields(faults)) }
    }

    /// A kept request, with an item of a batch in it if there is one.
    pub fn kept_task(
        &self,
        principal: &Principal,
        request: &Map<String, Value>,
        item: Option<BatchItem>,
    ) -> Result<Submission> {
        let mut body = Value::from(request.clone());
        if body["mode"].is_null() {
            body["mode"] = "task".into();
        }
        if let Some(BatchItem { input, context, .. }) = item {
            overlay(&mut body, "task", [("input".to_owned(), input)]);
            overlay(&mut body, "context", context.unwrap_or_default());
        }
        let mut submission = Submission::read(&self.context.config, &self.bodies, principal, &body, true)?;
        if submission.idempotency_key.is_some() {
            return Err(
                Problem::invalid_field("idempotencyKey", "has no place here, since each run gets its own").into()
            );
        }
        // So that a refusal is first held against the log, where the run may be already.
        submission.idempotency_key = Some(String::new());
        Ok(submission)
    }

    /// Refuses now what admission would refuse later, but for money and room. Returns the request's warnings.
    pub async fn rehearse_admission(&self, principal: &Principal, submission: Submission) -> Result<Vec<String>> {
        let warnings = submission.warnings.iter().map(|warning| warning.message.clone()).collect();
        for id in self.admissions.preview(principal, submission).await?.budget_ids {
            self.peers.check_budget(principal, "policy.budgetId", Some(&id)).await?;
        }
        Ok(warnings)
    }
}
