//! Whom each run acted for, and the files that it used.

use praxa_run::{
    RunKey,
    events::{Prompt, prompt_part},
};
use praxa_service::{Result, column, sweep};
use sqlx::PgExecutor;
use uuid::Uuid;

use super::RunIndex;

pub fn files_in(run: Uuid, prompt: Option<&Prompt>) -> Vec<(Uuid, String)> {
    let parts = prompt.into_iter().flat_map(|prompt| &prompt.messages).flat_map(|message| &message.parts);
    parts
        .filter_map(|part| {
            if let Some(prompt_part::Kind::File(file)) = &part.kind { Some((run, file.id.clone())) } else { None }
        })
        .collect()
}

pub async fn insert_files(database: impl PgExecutor<'_>, files: &[(Uuid, String)]) -> sqlx::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let insert = sqlx::query("insert into run_files select * from unnest($1, $2) on conflict do nothing");
    insert.bind(column(files, |(_, file)| file)).bind(column(files, |(run, _)| *run)).execute(database).await.map(drop)
}

impl RunIndex {
    /// Of the runs that an earlier release indexed.
    pub async fn find_users(&self) -> Result<()> {
        let read = async |(tenant, id): (String, Uuid)| {
            let run = self.log.load(&RunKey::new(tenant, id)).await?.chain.run;
            insert_files(&self.database, &files_in(id, run.as_ref().map(|run| run.prompt()))).await?;
            let note = sqlx::query("update runs set user_id = $2, agent_version = $3 where id = $1").bind(id);
            let note = note.bind(run.as_ref().map_or("", |run| &run.terms.user_id));
            Ok(note
                .bind(run.as_ref().map(|run| run.terms.agent_version.cast_signed()))
                .execute(&self.database)
                .await
                .map(drop)?)
        };
        sweep::all(&self.database, "select tenant_id, id from runs where user_id is null", read).await
    }
}
