//! A reply without calls: holding it to its schema and to the acceptance criteria, and ending the run with it.

use serde_json::Value;

use super::{Draft, Reading, ending};
use crate::events::{
    Answered, ComponentShown, CorrectionAsked, FailureCode, FinishReason, Finished, Judged, OutputGiven, OutputMode,
    Proposer, event::Kind,
};

/// How often in a row the model is asked to mend an answer that does not fit the schema.
const MAX_REPAIRS: u32 = 2;
/// How many answers may be judged.
pub const MAX_JUDGEMENTS: usize = 2;

/// A warning's code and message, and what to tell the model if it may do better.
fn flaw_of(
    reading: &Reading,
    finish_reason: FinishReason,
) -> Option<(&'static str, &'static str, Option<&'static str>)> {
    Some(match (reading, finish_reason) {
        (_, FinishReason::ContentFilter) => ("reply_refused", "The model or its provider refused to answer.", None),
        (Reading::Empty, FinishReason::Length) => {
            ("reply_empty", "The model reached its output limit before it said anything.", None)
        }
        (Reading::Empty, _) => {
            ("reply_empty", "The model's last reply is empty.", Some("Your reply was empty. Give your answer."))
        }
        (Reading::CallAsText, _) => (
            "call_as_text",
            "The model wrote a tool call as text, so it was not made.",
            Some("That was text, so no tool was called. Call the tool itself, or give your answer."),
        ),
        _ => return None,
    })
}

impl Draft {
    pub(super) fn take_answer(&mut self, reading: Reading, finish_reason: FinishReason) {
        if let Some((code, warning, advice)) = flaw_of(&reading, finish_reason) {
            let was_told = self.run.steps.iter().rev().nth(1).is_some_and(|step| step.correction.is_some());
            match advice
                .filter(|_| !was_told && self.has_step_left() && self.run.terms.proposer() == Proposer::Unspecified)
            {
                Some(advice) => return self.correct(advice.to_owned()),
                None => self.warn(code.to_owned(), warning.to_owned()),
            }
        }
        let value_json = match reading {
            Reading::Invalid(complaint) => {
                let complaint = format!("The answer does not fit the schema. {complaint}");
                if self.run.repairs < MAX_REPAIRS && self.has_step_left() {
                    return self.correct(format!("{complaint}\nAnswer again, with only the JSON value."));
                }
                return self.stop(ending::failure(FailureCode::Provider, complaint, true));
            }
            Reading::Value(json) => json,
            Reading::Text | Reading::Empty | Reading::CallAsText | Reading::Verdicts(_) => String::new(),
        };
        let to_be_judged = !self.run.criteria().is_empty();
        if to_be_judged || !value_json.is_empty() {
            self.record(Kind::Answered(Answered { value_json, to_be_judged }));
        }
        if !to_be_judged {
            self.conclude(ending::completed(finish_reason));
        }
    }

    pub(super) fn take_verdicts(&mut self, judged: Judged, finish_reason: FinishReason) {
        let verdicts = self.run.prompt().acceptance.iter().zip(&judged.met).zip(&judged.reasons);
        let unmet: String = verdicts
            .filter(|((_, met), _)| !**met)
            .map(|((criterion, _), why)| format!("\n- {criterion} ({why})"))
            .collect();
        self.record(Kind::Judged(Judged { model: self.run.model().id.clone(), ..judged }));
        let complaint = format!("These acceptance criteria are not met:{unmet}");
        if unmet.is_empty() {
            self.conclude(ending::completed(finish_reason));
        } else if self.run.judgements.len() < MAX_JUDGEMENTS && self.has_step_left() {
            self.correct(format!(
                "{complaint}\nDo what is missing, without repeating what is done, and give your whole answer again."
            ));
        } else {
            self.conclude(ending::ceiling(complaint));
        }
    }

    pub(super) fn has_step_left(&self) -> bool {
        self.run.steps.len() < self.run.limits().max_steps as usize
    }

    fn correct(&mut self, text: String) {
        let attempt = self.run.steps.iter().filter(|step| step.correction.is_some()).count() as u32 + 1;
        self.record(Kind::CorrectionAsked(CorrectionAsked { attempt, text }));
    }

    fn conclude(&mut self, ending: Finished) {
        let unfounded = self.run.unfounded_citations();
        if !unfounded.is_empty() {
            let message = format!("The answer cites {}, which the run never retrieved.", unfounded.join(", "));
            self.warn("citation_unfounded".to_owned(), message);
        }
        let value_json = self.run.value.as_deref().unwrap_or_default().to_owned();
        match self.run.terms.output_mode() {
            OutputMode::Unspecified => {}
            OutputMode::Structured => {
                self.record(Kind::OutputGiven(OutputGiven { schema_id: self.run.terms.schema_id.clone(), value_json }));
            }
            OutputMode::Ui => {
                let value: Value = serde_json::from_str(&value_json).unwrap_or_default();
                for component in value["components"].as_array().into_iter().flatten() {
                    self.record(Kind::ComponentShown(ComponentShown { component_json: component.to_string() }));
                }
            }
        }
        self.stop(ending);
    }
}
