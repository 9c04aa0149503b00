//! Members that an open object of the contract tolerates, and that we do not read.
//!
//! Ignoring most of them does no harm. But one that was meant to restrict a run must not let it go unrestricted.

use std::borrow::Cow;

use serde_json::Value;

use crate::{FieldError, Problem};

const TASK_REQUEST: [&str; 13] = [
    "mode",
    "questions",
    "apiVersion",
    "requestId",
    "idempotencyKey",
    "task",
    "context",
    "tools",
    "policy",
    "delivery",
    "trace",
    "sessionId",
    "client",
];
const TASK: [&str; 8] =
    ["input", "instructions", "agentId", "acceptance", "output", "functions", "questions", "collections"];
/// In a task with no `input` these are data, since callers may have used their names for that first.
const NEED_INPUT: [&str; 3] = ["functions", "questions", "collections"];
const WEBHOOK: [&str; 7] = ["url", "events", "event_types", "description", "format", "rules", "approvers"];

/// The paths of a task request's members that are ignored. It is refused if one of them looks like a guard.
pub fn ignored_in_task(body: &Value) -> Result<Vec<String>, Problem> {
    // A task without an input goes to the model whole, so none of it is ignored.
    let task = if body["task"]["input"].is_null() { &Value::Null } else { &body["task"] };
    let objects =
        [("", body, &TASK_REQUEST[..]), ("task.", task, &TASK), ("delivery.", &body["delivery"], &["webhookIds"])];
    let (mut ignored, mut faults) = (Vec::new(), Vec::new());
    for (prefix, object, known) in objects {
        for (name, value) in unknown(object, known) {
            let (path, folded) = (format!("{prefix}{name}"), fold(name));
            let complaint = if is_near(&folded, "tools") {
                "is not read. To restrict the run's tools, use `tools`, spelt so and at the top of the request"
            } else if is_near(&folded, "policy") || folded == "policies" {
                "is not read. To restrict the run, use `policy`, spelt so and at the top of the request"
            } else if folded == "dryrun" && *value != false {
                "is not supported: the run would really act. To try a task with no tools, send `tools.allow: []`"
            } else {
                ignored.push(path);
                continue;
            };
            faults.push(FieldError::new(&path, "unknown", complaint));
        }
    }
    if faults.is_empty() { Ok(ignored) } else { Err(Problem::invalid_fields(faults)) }
}

/// A task request without the members that are only data in it.
pub fn without_data(body: &Value) -> Cow<'_, Value> {
    let (mut read, has_input) = (Cow::Borrowed(body), !body["task"]["input"].is_null());
    for name in NEED_INPUT.into_iter().filter(|name| !has_input && body["task"].get(name).is_some()) {
        read.to_mut()["task"][name] = Value::Null;
    }
    read
}

/// Refuses a misspelt filter, which would subscribe the endpoint to every event.
pub fn check_webhook(body: &Value) -> Result<(), Problem> {
    let is_filter = |name: &str| {
        ["events", "eventtypes", "enabledevents", "types", "filter"].iter().any(|meant| is_near(name, meant))
    };
    let is_for_people = body["format"].as_str().is_some_and(|format| format != "json")
        || body["url"].as_str().is_some_and(|url| fold(url).starts_with("mailto"));
    for (name, _) in unknown(body, &WEBHOOK) {
        if is_for_people {
            return Err(Problem::invalid_field(name, "is not read. To narrow messages, use `rules` and `approvers`"));
        } else if is_filter(&fold(name)) {
            return Err(Problem::invalid_field(name, "is not read. To choose the event types, use `events`"));
        }
    }
    Ok(())
}

/// Moves the filter to the name that every release's dispatcher reads.
pub fn read_event_types_as_events(body: &mut Value) -> Result<(), Problem> {
    let Some(alias) = body.get_mut("event_types").map(Value::take).filter(|alias| !alias.is_null()) else {
        return Ok(());
    };
    if !body["events"].is_null() && body["events"] != alias {
        return Err(Problem::invalid_field("event_types", "is another name for `events`, and differs from it"));
    }
    body["events"] = alias;
    Ok(())
}

/// A null asks for nothing.
fn unknown<'a>(object: &'a Value, known: &[&str]) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let members = object.as_object().into_iter().flatten();
    members.filter(|(name, value)| !value.is_null() && !known.contains(&name.as_str()))
}

/// Without case or separators, and short, since comparing long names would be slow.
fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).take(32).collect()
}

/// One slip in a short word and two in a longer one: a letter missing, added, changed, or swapped with the next.
fn is_near(name: &str, meant: &str) -> bool {
    strsim::osa_distance(name, meant) <= meant.len() / 3
}
