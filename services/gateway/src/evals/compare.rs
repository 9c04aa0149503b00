//! Holding a try against its baseline and its checks.

use std::{collections::BTreeSet, sync::Arc};

use praxa_contract::{
    eval::{CheckResult, Finding, Performance, Try, WriteChange},
    fork::{Divergence, Replay},
    run::Outcome,
    stored_json, wire_name,
};
use praxa_json::text::clip;
use praxa_run::{
    Call, Executor, Run,
    events::{CapSource, FailureCode, Fate, RecordedCall},
};
use serde_json::Value;

use super::{
    Trial,
    checks::{Compiled, Failed},
};

const SHOWN_CHARS: usize = 120;
const UNFOLLOWED: &str = "It hands on work that the baseline did not, and it is not known what that agent would write.";

/// A try with nothing to compare.
pub fn untried(finding: Finding, reason: Option<String>) -> Try {
    let reasons = Vec::from_iter(reason);
    Try { finding, reasons, run: None, writes: Vec::new(), checks: Vec::new(), divergences: Vec::new() }
}

/// `compiled` has an entry for each check, which is empty for a criterion.
pub(super) fn compare(run: &Run, trial: &Trial, compiled: &[Option<Result<Arc<Compiled>, String>>]) -> Try {
    let (now, old_calls) = (Performance::from(run), Vec::from_iter(run.recorded().cloned()));
    let calls = Vec::from_iter(run.own_steps().iter().flat_map(|step| run.recorded_in(step, &|_| false)));
    let verdicts = run.judgements.last().into_iter().flat_map(|judged| judged.met.iter().zip(&judged.reasons));
    let mut verdicts = verdicts.skip(run.prompt().acceptance.len());
    // One that is written by hand may have no answer.
    let baseline =
        trial.baseline.as_ref().filter(|it| it.run_id.is_some() || !it.answer.is_empty() || it.value.is_some());
    let checks = trial.checks.iter().zip(compiled).enumerate().map(|(place, (check, compiled))| {
        let on = |performance: &Performance, calls: &[RecordedCall]| {
            compiled.clone().map(|compiled| compiled.map_err(Failed::Broken)?.run(performance, calls))
        };
        let outcome = on(&now, &calls).unwrap_or_else(|| match verdicts.next() {
            Some((met, reason)) => met.then_some(()).ok_or_else(|| Failed::Unmet(reason.clone())),
            None => Err(Failed::Unmet("There was no answer to judge.".to_owned())),
        });
        let before = baseline.filter(|_| place < trial.shared_checks).and_then(|baseline| on(baseline, &old_calls));
        let is_sound = |outcome: &Result<(), Failed>| !matches!(outcome, Err(Failed::Broken(_)));
        CheckResult {
            name: check.name.clone().unwrap_or_default(),
            basis: if compiled.is_some() { "code" } else { "model-judged" }.to_owned(),
            passed: outcome.is_ok(),
            baseline: before.filter(|before| is_sound(before) && is_sound(&outcome)).map(|it| it.is_ok()),
            reason: outcome.err().map(|(Failed::Unmet(why) | Failed::Broken(why))| why),
        }
    });
    let checks = Vec::from_iter(checks);
    let writes = if trial.baseline.is_some() { write_changes(run, &old_calls, &calls) } else { Vec::new() };

    let before = trial.baseline.as_ref().map_or(Outcome::Completed, |baseline| baseline.outcome);
    let message = run.finished.as_ref().map_or("", |ending| &ending.message);
    let mut faults = Vec::from_iter(writes.iter().map(sentence));
    if before == Outcome::Completed && now.outcome != before {
        faults.push(format!("Its outcome is {}. {message}", wire_name(now.outcome)));
    }
    faults.extend(checks.iter().filter(|check| !check.passed && check.baseline != Some(false)).map(|check| {
        let kind = if check.basis == "code" { "check" } else { "model-judged check" };
        format!("The {kind} \"{}\" fails. {}", check.name, check.reason.as_deref().unwrap_or_default())
    }));
    let mended = checks.iter().filter(|check| check.passed && check.baseline == Some(false));
    let mut gains = Vec::from_iter(mended.map(|check| format!("The check \"{}\" now passes.", check.name)));
    if matches!(before, Outcome::Failed | Outcome::Partial) && now.outcome == Outcome::Completed {
        gains.push(format!("It completes, and its outcome was {}.", wire_name(before)));
    }
    let hands_on = |call: &Call| call.executor == Executor::Child && Replay::of(call) == Some(Replay::Unavailable);
    let excused = checks.iter().filter(|check| !check.passed);
    let excused = excused.map(|check| format!("The check \"{}\" fails, as it does on the baseline.", check.name));
    let (finding, reasons) = match obstacle(run) {
        Some(reason) => (Finding::Inconclusive, vec![reason.to_owned()]),
        None if !faults.is_empty() => (Finding::Regressed, faults),
        None if run.own_calls().any(hands_on) => (Finding::Inconclusive, vec![UNFOLLOWED.to_owned()]),
        None if !gains.is_empty() => (Finding::Improved, gains),
        None => (Finding::Unchanged, excused.collect()),
    };
    Try { finding, reasons, run: Some(now), writes, checks, divergences: Divergence::all_of(run) }
}

/// What got in its way, that the change is not to blame for.
fn obstacle(run: &Run) -> Option<&str> {
    let ending = run.finished.as_ref()?;
    let is_own_cap = matches!(run.budget().cap_source(), CapSource::Request | CapSource::Agent | CapSource::Default);
    let lacks_tools = |code: &str| ["tool_server_unavailable", "connection_needed"].contains(&code);
    match ending.code() {
        _ if !ending.cancelled_by.is_empty() => Some("It was cancelled."),
        // An answer that never fits its schema also ends as the provider's fault.
        FailureCode::Provider if run.repairs == 0 => Some(&ending.message),
        FailureCode::StreamInterrupted | FailureCode::Internal => Some(&ending.message),
        FailureCode::Ceiling if !is_own_cap && ending.message.contains("cost ceiling") => Some(&ending.message),
        _ => run.warnings.iter().find(|(code, _)| lacks_tools(code)).map(|(_, message)| message.as_str()),
    }
}

/// Equal writes cancel out, in any order. The rest are paired by their tool.
fn write_changes(run: &Run, before: &[RecordedCall], after: &[RecordedCall]) -> Vec<WriteChange> {
    let tools = BTreeSet::from_iter(before.iter().chain(after).filter(|call| call.is_write).map(|call| &call.tool));
    let is_write = |call: &&RecordedCall| {
        call.fate() != Fate::Unspecified
            && (call.is_write || tools.contains(&call.tool) && !call.tool.starts_with("praxa."))
    };
    let key = |call: &RecordedCall| {
        (call.tool.clone(), run.comparable(&call.arguments_json).into_owned(), call.fate() == Fate::Denied)
    };
    let mut old = Vec::from_iter(before.iter().filter(is_write).map(|call| (key(call), call)));
    let mut new = Vec::new();
    for (call, own) in after.iter().zip(run.own_calls()).filter(|(call, _)| is_write(call)) {
        let own_key = key(call);
        match old.iter().position(|(other, _)| *other == own_key) {
            Some(place) => _ = old.remove(place),
            None => new.push(own),
        }
    }
    let mut changes = Vec::from_iter(new.into_iter().map(|call| {
        let earlier =
            old.iter().position(|(_, other)| other.tool == call.proposed.tool).map(|place| old.remove(place).1);
        let [before, after] = [earlier.map_or("", |it| &it.arguments_json), &call.proposed.arguments_json]
            .map(|json| stored_json(&run.comparable(json)));
        let names = [&before, &after].into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
        let differing = names.filter(|name| earlier.is_some() && before.get(name) != after.get(name));
        WriteChange {
            tool: call.proposed.tool.clone(),
            arguments: BTreeSet::from_iter(differing.cloned()).into_iter().collect(),
            before: earlier.map(|it| stored_json(&it.arguments_json)),
            after: Some(stored_json(&call.proposed.arguments_json)),
            tier: Some(call.tier().into()),
        }
    }));
    changes.extend(old.into_iter().map(|(_, call)| WriteChange {
        tool: call.tool.clone(),
        before: Some(stored_json(&call.arguments_json)),
        after: None,
        arguments: Vec::new(),
        tier: None,
    }));
    changes
}

fn sentence(WriteChange { tool, before, after, arguments, tier }: &WriteChange) -> String {
    let shown =
        |value: Option<&Value>| value.map_or("absent".to_owned(), |value| clip(&value.to_string(), SHOWN_CHARS));
    let tier = tier.map(wire_name).unwrap_or_default();
    match (before, after) {
        (Some(before), Some(after)) if !arguments.is_empty() => {
            let each = arguments.iter().map(|name| {
                format!(
                    "{} is {}, and was {}",
                    clip(name, SHOWN_CHARS),
                    shown(after.get(name)),
                    shown(before.get(name))
                )
            });
            format!("{tool}: {}.", Vec::from_iter(each).join("; "))
        }
        (Some(_), Some(_)) if tier == "deny" => format!("{tool}: policy now denies it."),
        (Some(_), Some(_)) => format!("{tool}: policy no longer denies it."),
        (None, _) => format!("{tool} is now called, with {}.", shown(after.as_ref())),
        (_, None) => format!("{tool} is no longer called with {}.", shown(before.as_ref())),
    }
}
