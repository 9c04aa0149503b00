//! Erasing all that is kept of one user.

use std::time::Duration;

use praxa_contract::{Problem, memory::ErasedUser};
use praxa_run::RunKey;
use praxa_service::{Result, audit, family};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::{Gateway, principal::Principal, run_index::PATIENCE};

/// For runs that have been cancelled, and wait for a write.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);
/// No client waits much longer, so the request then asks to be repeated.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const RUNS_AT_ONCE: usize = 200;
const IDS_AT_ONCE: usize = 20_000;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    /// It is a root, and has content.
    is_due: bool,
    is_open: bool,
}

impl Gateway {
    pub async fn erase_user(&self, principal: &Principal, user: &str) -> Result<ErasedUser> {
        let (tenant, deadline) = (principal.tenant(), Instant::now() + TIME_LIMIT);
        let unfinished = || Problem::unavailable("A part is erased. Repeat the request, since the rest");
        _ = timeout(TIME_LIMIT, self.runs.find_users()).await;
        let has_unknown =
            sqlx::query_scalar("select exists (select from runs where tenant_id = $1 and user_id is null)");
        if has_unknown.bind(tenant).fetch_one(&self.database).await? {
            return Err(Problem::unavailable(
                "Whom the runs of an earlier release acted for is being read, so erasing a user",
            )
            .into());
        }
        let runs = self.ended_runs_of(tenant, user, &principal.caller.subject).await?;
        let mut erased = ErasedUser::default();
        for ids in
            runs.chunks(IDS_AT_ONCE).map(|runs| Vec::from_iter(runs.iter().map(|run| run.id))).chain([Vec::new()])
        {
            let answer = self.peers.scheduler().forget_user(principal.put(user, ids)).await?.into_inner();
            let ErasedUser { memories, connections, .. } = serde_json::from_str(&answer.json)?;
            (erased.memories, erased.connections) = (erased.memories + memories, erased.connections + connections);
        }
        let (due, mut outcome) = (Vec::from_iter(runs.iter().filter(|run| run.is_due).map(|run| run.id)), Ok(()));
        for (place, roots) in due.chunks(RUNS_AT_ONCE).enumerate() {
            if place > 0 && Instant::now() > deadline {
                outcome = Err(unfinished());
                break;
            }
            let erasure = self.erase_runs(tenant, roots.to_vec()).await?;
            erased.runs += erasure.runs;
            outcome = outcome.and(erasure.check_whole());
        }
        // After the runs, since another user's run that was only sent a copy of theirs does not keep a file.
        let find = sqlx::query_scalar::<_, String>(
            "select id from files where tenant_id = $1 and is_whole
                 and (subject = $2 or id in (
                     select file_id from run_files join runs on runs.id = run_id where tenant_id = $1 and user_id = $2 and user_id <> ''
                 ))
                 and not exists (
                     select from run_files join runs on runs.id = run_id where file_id = files.id and user_id <> $2 and is_erased is not true
                 )
                 and not exists (select from collected_files where file_id = files.id)",
        );
        for file in find.bind(tenant).bind(user).persistent(false).fetch_all(&self.database).await? {
            self.catalog.files.delete(tenant, &file).await?;
            erased.files += 1;
        }
        self.peers.collector().erase_principal(principal.item(praxa_json::text::shorten_name(user, 128))).await?;
        let detail = json!({"userId": user, "erased": erased});
        audit::record(&mut *self.database.acquire().await?, &principal.caller, "user.erased", detail).await?;
        Ok(outcome.map(|()| erased)?)
    }

    /// Cancels those that are open, and waits a moment for their end.
    async fn ended_runs_of(&self, tenant: &str, user: &str, by: &str) -> Result<Vec<Row>> {
        let deadline = Instant::now() + CANCEL_PATIENCE;
        loop {
            self.runs.catch_up(PATIENCE).await?;
            let find = sqlx::query_as::<_, Row>(
                "select id, parent_id is null and is_erased is not true as is_due, outcome is null as is_open from runs
                 where tenant_id = $1 and user_id = $2 and user_id <> '' order by position",
            );
            let runs = find.bind(tenant).bind(user).fetch_all(&self.database).await?;
            if runs.iter().all(|run| !run.is_open) || Instant::now() > deadline {
                return Ok(runs);
            }
            for run in runs.iter().filter(|run| run.is_open && run.is_due) {
                family::cancel(&self.log, &RunKey::new(tenant, run.id), by, "Its user is being erased.").await?;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}
