//! A conversation's earlier exchanges, which a task is admitted with.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{run::Outcome as Ending, wire_name};
use praxa_run::{
    CallState, Run, RunKey,
    events::{Admitted, PromptMessage, prompt_part},
};
use praxa_service::{Outcome, projection};
use prost::Message;
use uuid::Uuid;

use super::{references::MAX_FILE_BYTES, submission::text_part};
use crate::{Gateway, run_index::RunIndex};

const MAX_EXCHANGES: i64 = 50;
const MAX_BYTES: usize = 256 << 10;

impl Gateway {
    /// Puts the latest exchanges that fit before the task. Returns whether any were left out.
    pub(super) async fn add_history(&self, tenant: &str, terms: &mut Admitted) -> Outcome<bool> {
        projection::catch_up::<RunIndex>(&self.context, &self.database, Duration::from_secs(10)).await?;
        // A person's conversations are their own, whatever they name them.
        let newest_first: Vec<Uuid> = sqlx::query_scalar(
            "select id from runs where tenant_id = $1 and conversation_id = $2 and conversation_id <> ''
                 and confined = $3 and (not confined or subject = $4) and parent_id is null and outcome is not null
             order by position desc limit $5",
        )
        .bind(tenant)
        .bind(&terms.conversation_id)
        .bind(terms.confined)
        .bind(&terms.subject)
        .bind(MAX_EXCHANGES + 1)
        .fetch_all(&self.database)
        .await?;

        let (prompt, mut exchanges) = (terms.prompt.get_or_insert_default(), Vec::new());
        let (mut bytes, mut files, mut is_cut) =
            (0, file_bytes(&prompt.messages), newest_first.len() > MAX_EXCHANGES as usize);
        let loads = stream::iter(newest_first).take(MAX_EXCHANGES as usize);
        let mut logs =
            loads.map(|run| async move { self.context.journal.load(&RunKey::new(tenant, run)).await }).buffered(8);
        while let Some(log) = logs.try_next().await? {
            let Some(exchange) = log.run().and_then(exchange_of) else { continue };
            bytes += exchange.iter().map(Message::encoded_len).sum::<usize>();
            files += file_bytes(&exchange);
            if bytes > MAX_BYTES && !exchanges.is_empty() || files > MAX_FILE_BYTES {
                is_cut = true;
                break;
            }
            exchanges.push(exchange);
        }
        prompt.messages.splice(..0, exchanges.into_iter().rev().flatten());
        Ok(is_cut)
    }
}

/// The caller's last message and the answer. A run that did not complete also says what it had changed, lest the next
/// one do it again.
fn exchange_of(run: &Run) -> Option<[PromptMessage; 2]> {
    let asked = run.prompt().messages.iter().rfind(|message| !message.from_assistant)?;
    let (mut answer, ending) = (run.text(), Ending::from(run.finished.as_ref()?.outcome()));
    if ending != Ending::Completed {
        answer += &format!("\n[This attempt ended as {}.", wire_name(ending));
        for call in run.calls().filter(|call| !call.is_read_only()) {
            match call.state {
                CallState::Completed { .. } => answer += &format!("\nDone: {}", call.proposed.summary),
                CallState::InDoubt { .. } => answer += &format!("\nPerhaps done: {}", call.proposed.summary),
                CallState::Failed(_) if call.child.is_some() => {
                    answer += &format!("\nPerhaps done in part: {}", call.proposed.summary)
                }
                _ => {}
            }
        }
        answer.push(']');
    }
    let answer = if answer.trim().is_empty() { "[No answer.]" } else { answer.trim_start() };
    Some([asked.clone(), PromptMessage { from_assistant: true, parts: vec![text_part(answer.to_owned())] }])
}

pub(super) fn file_bytes(messages: &[PromptMessage]) -> u64 {
    let sizes = messages.iter().flat_map(|message| &message.parts).map(|part| match &part.kind {
        Some(prompt_part::Kind::File(file)) => file.bytes,
        _ => 0,
    });
    sizes.sum()
}
