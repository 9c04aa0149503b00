//! `praxa doctor`: whether the stores can keep the promises. It stores nothing, and the services may be running.

mod nats;
mod postgres;

use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::Args;
use praxa_config::Config;
use praxa_service::{Environment, JOURNAL, connect_nats, projection};
use serde::Serialize;

use crate::{connection::stores, launch::ConfigFiles, output};

const PATIENCE: Duration = Duration::from_secs(30);
const NOTABLE_SKEW_MS: i64 = 1000;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    files: ConfigFiles,
    /// The monitoring URL of each NATS server, which alone tells whether it syncs
    #[arg(long, env = "PRAXA_NATS_MONITOR_URL", value_name = "URL", value_delimiter = ',')]
    nats_monitor: Vec<reqwest::Url>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    verdict: Verdict,
    /// What was found, and what to change.
    detail: String,
}

/// Of one store.
struct Findings {
    store: &'static str,
    all: Vec<Finding>,
}

impl Findings {
    fn add(&mut self, name: &str, verdict: Verdict, detail: impl Into<String>) {
        self.all.push(Finding { name: format!("{}.{name}", self.store), verdict, detail: detail.into() });
    }

    /// `fault` is what is wrong, if anything.
    fn check(&mut self, name: &str, if_sound: impl Into<String>, fault: Option<(Verdict, String)>) {
        let (verdict, detail) = fault.unwrap_or((Verdict::Ok, if_sound.into()));
        self.add(name, verdict, detail);
    }

    /// The store read its clock after `asked_at_ms`, and before now.
    fn compare_clocks(&mut self, config: &Config, asked_at_ms: i64, theirs_ms: i64) {
        let apart_ms = (theirs_ms - theirs_ms.clamp(asked_at_ms, praxa_journal::now_ms().max(asked_at_ms))).abs();
        let is_unsafe = apart_ms.unsigned_abs() > config.storage.keep_in_log_seconds.ms() / 2;
        let advice = format!("It is {:.1} s from this machine's. Run NTP on both.", apart_ms as f64 / 1000.0);
        let verdict = if is_unsafe { Verdict::Failed } else { Verdict::Warning };
        let fault = (is_unsafe || apart_ms > NOTABLE_SKEW_MS).then_some((verdict, advice));
        self.check("clock", "It is within a second of this machine's.", fault);
    }

    async fn of(store: &'static str, examine: impl AsyncFnOnce(&mut Self) -> anyhow::Result<()>) -> Vec<Finding> {
        let mut findings = Self { store, all: Vec::new() };
        let outcome = tokio::time::timeout(PATIENCE, examine(&mut findings)).await.context("it does not answer");
        if let Err(error) = outcome.flatten() {
            // The libraries' errors repeat their own causes.
            let causes = Vec::from_iter(error.chain().take(2).map(ToString::to_string));
            findings.add("connection", Verdict::Failed, causes.join(": "));
        }
        findings.all
    }
}

/// The archive never gets ahead of the run log, and the log is trimmed only behind it.
async fn check_pair(findings: &mut Findings, environment: &Environment) -> anyhow::Result<()> {
    let (nats, database) = (connect_nats(environment, Default::default()).await?, JOURNAL.pool(environment)?);
    let before = projection::cursor(&database, "archive").await?;
    let log = nats.jetstream.get_stream(praxa_journal::STREAM).await?.cached_info().state.clone();
    let is_apart =
        before > log.last_sequence || projection::cursor(&database, "archive").await? + 1 < log.first_sequence;
    let advice = "They are of different installations or times. Check both URLs, or restore one backup into both.";
    findings.check(
        "pair",
        "The archive and the run log agree.",
        is_apart.then(|| (Verdict::Failed, advice.to_owned())),
    );
    Ok(())
}

pub async fn run(arguments: Arguments, as_json: bool) -> anyhow::Result<()> {
    let (config, environment) = (arguments.files.load()?, stores());
    let (postgres, nats) = tokio::join!(
        Findings::of("postgres", async |findings| postgres::examine(findings, &config, &environment).await),
        Findings::of("nats", async |findings| nats::examine(findings, &config, &environment, &arguments.nats_monitor)
            .await)
    );
    let mut findings = Vec::from_iter(postgres.into_iter().chain(nats));
    if findings.iter().all(|found| found.verdict != Verdict::Failed) {
        findings.extend(Findings::of("stores", async |findings| check_pair(findings, &environment).await).await);
    }
    if as_json {
        output::print_json(&serde_json::json!({"findings": findings}))?;
    }
    for Finding { name, verdict, detail } in findings.iter().filter(|_| !as_json) {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "WARNING",
            Verdict::Failed => "FAILED",
        };
        output::print(format_args!("{word:7} {name}: {detail}"))?;
    }
    let failed = findings.iter().filter(|found| found.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}
