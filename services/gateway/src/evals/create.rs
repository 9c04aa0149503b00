//! Making an evaluation, and each of its tries.

use praxa_contract::{
    AgentName, Identifier, PageQuery, Problem,
    access::Scope,
    eval::{Case, EvalRequest, RunSelection},
    fork::ForkTools,
};
use praxa_json::{canonical_hash, sha256_hex};
use praxa_run::events as stored;
use praxa_service::{Failure, Result, access};
use serde_json::json;
use uuid::Uuid;

use super::Trial;
use crate::{
    Gateway,
    admission::Submission,
    batches::{Checked, Gathered, Origin, Plan, file},
    principal::Principal,
    run_index::{self, RunFilter},
};

const DEFAULT_RUNS: u32 = 100;
const MAX_CASES: usize = 10_000;

impl Gateway {
    pub async fn create_eval(
        &self,
        principal: &Principal,
        mut eval: EvalRequest,
        idempotency_key: Option<String>,
    ) -> Result<Uuid> {
        let (own_key, hash) = (eval.idempotency_key.take(), canonical_hash(&json!(eval)));
        self.store_batch(principal, Origin::Request { idempotency_key }, own_key, hash, self.plan_eval(principal, eval))
            .await
    }

    async fn plan_eval(&self, principal: &Principal, mut eval: EvalRequest) -> Result<Plan> {
        if eval.tools == Some(ForkTools::Live) {
            return Err(
                Problem::invalid_field("tools", "must be recorded or reads, since an evaluation never writes").into()
            );
        }
        let repeats = eval.repeats.unwrap_or(1);
        let checked = match (&eval.runs, &eval.file_id) {
            (Some(runs), None) => self.select_runs(principal, runs, repeats).await?,
            (None, Some(id)) => self.read_cases(principal, id, repeats, !eval.checks.is_empty()).await?,
            _ => return Err(Problem::invalid_field("runs", "give either runs or fileId").into()),
        };
        let by_content = |hash: String| json!(EvalRequest { file_id: Some(Identifier(hash)), ..eval.clone() });
        let content_hash = checked.file_hash.clone().map(|hash| canonical_hash(&by_content(hash)));

        self.settle_checks(principal.tenant(), &mut eval.checks).await?;
        let changes = eval.changes.get_or_insert_default();
        self.check_draft_agent(changes).await?;
        // So that a new version does not slip in halfway.
        if let Some(AgentName(name)) = &mut changes.agent_id
            && let Some(agent) = self.catalog.definitions.agent(principal.tenant(), name).await?
        {
            *name = format!("{}@{}", agent.id, agent.version);
        }
        let agent_id = changes.agent_id.clone().map(|name| name.0);
        let first = self.try_of(principal, &eval, checked.first_body().unwrap_or_default()).await?;
        self.rehearse_admission(principal, first).await?;
        Ok(Plan {
            request: json!(eval),
            file_id: eval.file_id,
            max_cost_micros: eval.max_cost_micros,
            concurrency: eval.concurrency,
            repeats: Some(repeats),
            checked,
            content_hash,
            agent_id,
        })
    }

    async fn select_runs(&self, principal: &Principal, selection: &RunSelection, repeats: u32) -> Result<Checked> {
        principal.require(Scope::RunsRead, "Evaluating runs")?;
        let (mut gathered, mut left, mut cursor) = (Gathered::default(), selection.limit.unwrap_or(DEFAULT_RUNS), None);
        self.runs.catch_up(run_index::PATIENCE).await?;
        while left > 0 {
            let mut filter: RunFilter = serde_json::from_value(json!(selection))?;
            filter.evaluable = true;
            let page =
                self.runs.page(&principal.caller, filter, PageQuery { limit: Some(left.min(200)), cursor }).await;
            let page = page.map_err(|failure| failure.0.within("runs"))?;
            for run in &page.data {
                gathered.add(Some(json!(run.id)), run.id.to_string(), None, repeats).map_err(Problem::invalid)?;
            }
            (left, cursor) =
                (if page.next_cursor.is_some() { left - page.data.len() as u32 } else { 0 }, page.next_cursor);
        }
        let none = || Problem::invalid_field("runs", "no run matches that has called a model and ended").into();
        Some(gathered.into_checked()).filter(|checked| checked.first_body().is_some()).ok_or_else(none)
    }

    async fn read_cases(
        &self,
        principal: &Principal,
        file: &Identifier,
        repeats: u32,
        has_checks: bool,
    ) -> Result<Checked> {
        let _reading = self.batches.readers.acquire().await;
        let (name, bytes) = self.file_of_items(&principal.caller, file).await?;
        let (hash, refuse) = (sha256_hex(&bytes), |complaint: String| Problem::invalid_field("fileId", complaint));
        let reading = tokio::task::spawn_blocking(move || {
            let mut cases = Vec::new();
            let mut take = |line, case: Case| {
                cases.push((line, case));
                (cases.len() <= MAX_CASES).then_some(()).ok_or(format!("an evaluation may have {MAX_CASES} cases"))
            };
            file::read(&bytes, &mut take).map(|warnings| (cases, warnings))
        });
        let (cases, warnings) = reading.await.map_err(Failure::internal)?.map_err(refuse)?;
        if cases.is_empty() {
            return Err(refuse("it has no cases".to_owned()).into());
        } else if !has_checks && cases.iter().all(|(_, case)| case.baseline.is_none() && case.checks.is_empty()) {
            return Err(Problem::invalid_field("checks", "are needed, since no case has a baseline or a check").into());
        }
        let mut gathered = Gathered::default();
        for (line, mut case) in cases {
            let on_line = |complaint: String| Failure::from(refuse(format!("line {line}: {complaint}")));
            match self.check_case(principal, &mut case).await {
                Err(Failure(problem)) if problem.status < 500 => return Err(on_line(problem.detail)),
                checked => checked?,
            }
            gathered.add(case.id.take(), json!(case).to_string(), None, repeats).map_err(on_line)?;
        }
        let mut checked = gathered.into_checked();
        (checked.file_name, checked.file_hash, checked.warnings) = (Some(name), Some(hash), warnings);
        Ok(checked)
    }

    /// `item` is a run's id, or a case.
    pub async fn try_of(&self, principal: &Principal, eval: &EvalRequest, item: &str) -> Result<Submission> {
        let (changes, tools) = (eval.changes.clone().unwrap_or_default(), eval.tools.unwrap_or_default());
        let (mut submission, mut trial) = if eval.runs.is_some() {
            let original = self.original(&principal.caller, &access::run_key(&principal.caller, item)?, 1).await?;
            let trial = Trial { baseline: Some((&original.run).into()), ..Trial::default() };
            (self.fork_of(principal, &original, (changes, tools), &json!(item)).await?, trial)
        } else {
            let case: Case = serde_json::from_str(item)?;
            let trial = Trial { baseline: case.baseline.clone(), checks: case.checks.clone(), ..Trial::default() };
            let mut submission = self.task_of_case(principal, case)?;
            submission.terms.fork.get_or_insert_default().set_tools(stored::ForkTools::from(tools));
            submission.take_changes(principal, changes)?;
            (submission, trial)
        };
        trial.checks.splice(..0, eval.checks.iter().cloned());
        trial.shared_checks = eval.checks.len();
        let recording = submission.terms.recording.get_or_insert_default();
        recording.criteria = trial.checks.iter().filter_map(|check| check.acceptance.clone()).collect();
        recording.ignored_arguments.clone_from(&eval.ignore_arguments);
        recording.trial_json = json!(trial).to_string();
        // So that a refusal is first held against the log, where the run may be already.
        submission.idempotency_key = Some(String::new());
        Ok(submission)
    }
}
