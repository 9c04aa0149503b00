//! What an evaluation has found. PostgreSQL has one word for each try, and the rest is read from the tries' logs.

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{
    Page, PageQuery, Problem,
    batch::Batch,
    eval::{CaseReport, Eval, Finding, Findings, Performance, Try},
    wire_name,
};
use praxa_json::text::clip;
use praxa_proto::api::Caller;
use praxa_run::RunKey;
use praxa_service::{Failure, Result};
use uuid::Uuid;

use super::{
    Trial,
    compare::{compare, untried},
};
use crate::Gateway;

const READS_AT_ONCE: usize = 8;
const INPUT_CHARS: usize = 200;

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    run_id: Option<Uuid>,
    has_ended: bool,
    finding: Option<String>,
    reason: Option<String>,
}

struct Assessed {
    tried: Try,
    input: String,
    baseline: Option<Performance>,
}

fn finding_named(name: String) -> Result<Finding> {
    Ok(serde_json::from_value(name.into())?)
}

impl Gateway {
    /// A batch that is no evaluation is not found.
    pub async fn eval(&self, caller: &Caller, id: &str) -> Result<Eval> {
        let missing = || Failure::from(Problem::not_found("evaluation"));
        match self.batch(caller, id.parse().map_err(|_| missing())?).await {
            Ok(batch) if batch.evaluation => self.eval_of(batch).await,
            Err(failure) if failure.0.status != 404 => Err(failure),
            _ => Err(missing()),
        }
    }

    pub async fn eval_of(&self, batch: Batch) -> Result<Eval> {
        let count = sqlx::query_as(
            "select repeats, finding, count(*) from batches, eval_cases(id, repeats) where id = $1 group by 1, 2",
        );
        let rows: Vec<(i32, String, i64)> = count.bind(batch.id).fetch_all(&self.database).await?;
        let of = |finding| rows.iter().find(|row| row.1 == wire_name(finding)).map_or(0, |row| row.2 as u32);
        let cases = Findings {
            regressed: of(Finding::Regressed),
            flaky: of(Finding::Flaky),
            inconclusive: of(Finding::Inconclusive),
            improved: of(Finding::Improved),
            unchanged: of(Finding::Unchanged),
            pending: of(Finding::Pending),
        };
        Ok(Eval { batch, repeats: rows.first().map_or(1, |row| row.0.unsigned_abs()), cases })
    }

    pub async fn case_reports(
        &self,
        tenant: &str,
        eval: &Eval,
        finding: Option<Finding>,
        page: PageQuery,
    ) -> Result<Page<CaseReport>> {
        let (limit, cursor) = (page.limit()?, page.cursor.as_deref().filter(|cursor| !cursor.is_empty()));
        let find = sqlx::query_as(
            "select * from (
                 select array_position('{regressed,flaky,inconclusive,improved,unchanged,pending}', finding) * 1000000::bigint + number
                     as place, number, finding from eval_cases($1, $2)
             ) as cases where place > $3 and ($4::text is null or finding = $4) order by place limit $5",
        );
        let find =
            find.bind(eval.batch.id).bind(eval.repeats.cast_signed()).bind(PageQuery::before(cursor.or(Some("0")))?);
        let rows: Vec<(i64, i32, String)> =
            find.bind(finding.map(wire_name)).bind(i64::from(limit) + 1).fetch_all(&self.database).await?;
        let Page { data, next_cursor } = Page::of(rows.into_iter().map(|row| (row.0, (row.1, row.2))), limit);
        let reads =
            Vec::from_iter(data.into_iter().map(|(number, finding)| self.case_report(tenant, eval, number, finding)));
        Ok(Page { data: stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?, next_cursor })
    }

    async fn case_report(&self, tenant: &str, eval: &Eval, number: i32, finding: String) -> Result<CaseReport> {
        let find = sqlx::query_as(
            "select id, run_id, state in ('completed', 'failed', 'skipped') as has_ended, finding, reason from batch_items
             where batch_id = $1 and position between $2 * $3 + 1 and $2 * $3 + $3 order by position",
        );
        let rows: Vec<Row> =
            find.bind(eval.batch.id).bind(number).bind(eval.repeats.cast_signed()).fetch_all(&self.database).await?;
        let (id, finding) = (rows.first().map(|row| row.id.clone()).unwrap_or_default(), finding_named(finding)?);
        let mut report = CaseReport { id, finding, input: String::new(), baseline: None, tries: Vec::new() };
        for row in rows {
            report.tries.push(match row.run_id.zip(row.finding) {
                _ if !row.has_ended => untried(Finding::Pending, None),
                None => untried(Finding::Inconclusive, row.reason),
                Some((run, found)) => {
                    let Assessed { tried, input, baseline } = self.assess(RunKey::new(tenant, run)).await?;
                    if tried.run.is_some() {
                        (report.input, report.baseline) = (input, baseline);
                    }
                    // What was found outlasts an erasure.
                    Try { finding: finding_named(found)?, ..tried }
                }
            });
        }
        Ok(report)
    }

    /// Of tries that have ended, each with its position.
    pub async fn note_findings(&self, tenant: &str, eval: Uuid, tries: Vec<(i32, Uuid)>) -> Result<()> {
        let (positions, runs): (Vec<_>, Vec<_>) = tries.into_iter().unzip();
        let reads = Vec::from_iter(runs.iter().map(|run| self.assess(RunKey::new(tenant, *run))));
        let findings = stream::iter(reads).buffered(READS_AT_ONCE).map_ok(|it| wire_name(it.tried.finding));
        let findings: Vec<String> = findings.try_collect().await?;
        let note = sqlx::query(
            "update batch_items set finding = new.finding from unnest($2, $3, $4) as new (position, run_id, finding)
             where batch_id = $1 and batch_items.position = any ($2) and (batch_items.position, batch_items.run_id) = (new.position, new.run_id)",
        );
        Ok(note.bind(eval).bind(positions).bind(runs).bind(findings).execute(&self.database).await.map(drop)?)
    }

    async fn assess(&self, key: RunKey) -> Result<Assessed> {
        let run = self.log.load(&key).await?.chain.run;
        let trial =
            run.as_ref().and_then(|run| serde_json::from_str::<Trial>(&run.terms.recording.as_ref()?.trial_json).ok());
        let Some((run, trial)) = run.zip(trial) else {
            let tried = untried(Finding::Inconclusive, Some("Its content has been erased.".to_owned()));
            return Ok(Assessed { tried, input: String::new(), baseline: None });
        };
        let mut compiled = Vec::new();
        for check in &trial.checks {
            compiled.push(if check.acceptance.is_none() { Some(self.checks.compiled(check).await) } else { None });
        }
        let assessing = tokio::task::spawn_blocking(move || Assessed {
            tried: compare(&run, &trial, &compiled),
            input: clip(&run.task_text(), INPUT_CHARS),
            baseline: trial.baseline,
        });
        assessing.await.map_err(Failure::internal)
    }
}
