//! An evaluation's report, as a table and as JUnit XML.

use praxa_contract::{
    eval::{CaseReport, Eval, Finding, Findings, Performance},
    wire_name,
};
use praxa_json::text::{clip, dollars, visible};
use quick_xml::escape::escape;

use crate::output::{self, Table};
use crate::words::counted;

pub fn fails(finding: Finding, is_strict: bool) -> bool {
    matches!(finding, Finding::Regressed | Finding::Inconclusive | Finding::Pending)
        || is_strict && finding == Finding::Flaky
}

fn counts(
    Findings { regressed, flaky, inconclusive, improved, unchanged, pending }: Findings,
) -> [(u32, &'static str); 6] {
    [
        (regressed, "regressed"),
        (flaky, "flaky"),
        (inconclusive, "inconclusive"),
        (improved, "improved"),
        (unchanged, "unchanged"),
        (pending, "pending"),
    ]
}

pub fn count(eval: &Eval) -> String {
    counted(counts(eval.cases).iter().map(|(count, _)| *count as usize).sum(), "case")
}

pub fn summary(eval: &Eval) -> String {
    let found = counts(eval.cases).into_iter().filter(|(count, _)| *count > 0);
    Vec::from_iter(found.map(|(count, finding)| format!("{count} {finding}"))).join(", ")
}

/// Each once, with how many tries had it if not all did.
fn reasons(case: &CaseReport) -> Vec<String> {
    let all = Vec::from_iter(case.tries.iter().flat_map(|tried| &tried.reasons));
    let distinct = all.iter().enumerate().filter(|(place, reason)| !all[..*place].contains(reason));
    let told = distinct.map(|(_, reason)| match case.tries.iter().filter(|it| it.reasons.contains(reason)).count() {
        times if times < case.tries.len() => format!("In {times} of {} tries: {reason}", case.tries.len()),
        _ => (*reason).clone(),
    });
    told.collect()
}

/// Over its tries that ran.
fn mean(case: &CaseReport, of: fn(&Performance) -> u64) -> Option<u64> {
    let runs = Vec::from_iter(case.tries.iter().flat_map(|tried| &tried.run));
    runs.iter().copied().map(of).sum::<u64>().checked_div(runs.len() as u64)
}

/// The try that bears its finding out.
fn telling_run(case: &CaseReport) -> Option<&Performance> {
    let regressed = case.tries.iter().filter(|tried| tried.finding == Finding::Regressed);
    regressed.chain(&case.tries).find_map(|tried| tried.run.as_ref())
}

pub fn print(eval: &Eval, cases: &[CaseReport]) -> anyhow::Result<()> {
    let beside = |before: Option<String>, after: Option<String>| match (before, after.unwrap_or("-".to_owned())) {
        (Some(before), after) if before != after => format!("{before} -> {after}"),
        (_, after) => after,
    };
    let rows = cases.iter().map(|case| {
        let figure = |of: fn(&Performance) -> u64, shown: fn(u64) -> String| {
            beside(case.baseline.as_ref().map(of).map(shown), mean(case, of).map(shown))
        };
        let (outcome, checks) =
            (|run: &Performance| wire_name(run.outcome), case.tries.iter().flat_map(|it| &it.checks));
        let (passed, all) = (checks.clone().filter(|check| check.passed).count(), checks.count());
        [
            case.id.clone(),
            wire_name(case.finding),
            beside(case.baseline.as_ref().map(outcome), telling_run(case).map(outcome)),
            if all == 0 { "-".to_owned() } else { format!("{passed}/{all}") },
            figure(|run| run.cost_micros, dollars),
            figure(|run| run.duration_ms, |ms| ms.to_string()),
            clip(&case.input, 40),
        ]
    });
    Table::new(["CASE", "FINDING", "OUTCOME", "CHECKS", "COST", "MS", "TASK"], rows).print()?;
    for case in cases.iter().filter(|case| !reasons(case).is_empty()) {
        let tried = telling_run(case).and_then(|run| run.run_id).map(|id| format!(", as run {id}")).unwrap_or_default();
        output::print(format_args!("\n{}: {}{tried}", visible(&case.id), wire_name(case.finding)))?;
        reasons(case).iter().try_for_each(|reason| output::print(format_args!("  {}", visible(reason))))?;
    }
    eval.batch.paused_reason.iter().try_for_each(|why| output::print(format_args!("\nIt is paused. {why}")))?;
    let spent = dollars(eval.batch.usage.billable_amount_micros);
    output::print(format_args!("\n{}: {}. It cost {spent}.", count(eval), summary(eval)))
}

pub fn junit(cases: &[CaseReport], is_strict: bool) -> String {
    let text = |text: &str| escape(visible(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).into_owned();
    let element_of = |case: &CaseReport| match case.finding {
        Finding::Inconclusive | Finding::Pending => "error",
        finding if fails(finding, is_strict) => "failure",
        _ => "system-out",
    };
    let lines = cases.iter().map(|case| {
        let (element, finding, reasons) = (element_of(case), wire_name(case.finding), reasons(case));
        let attributes = match element {
            "system-out" => String::new(),
            _ => format!(" type=\"{finding}\" message=\"{}\"", text(reasons.first().unwrap_or(&finding))),
        };
        let run = telling_run(case).and_then(|run| run.run_id).map(|id| format!("Run: {id}"));
        let body = [format!("Finding: {finding}"), format!("Task: {}", case.input)].into_iter().chain(run).chain(reasons);
        let body = Vec::from_iter(body.map(|line| text(&line))).join("\n");
        let seconds = mean(case, |run| run.duration_ms).unwrap_or(0) as f64 / 1000.0;
        let name = text(&case.id);
        format!("    <testcase classname=\"praxa.eval\" name=\"{name}\" time=\"{seconds}\"><{element}{attributes}>{body}</{element}></testcase>\n")
    });
    let [failures, errors] =
        ["failure", "error"].map(|kind| cases.iter().filter(|case| element_of(case) == kind).count());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"praxa eval\" tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\">\n{}  </testsuite>\n</testsuites>\n",
        cases.len(),
        String::from_iter(lines)
    )
}
