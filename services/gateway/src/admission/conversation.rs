//! What a run takes from its conversation: the labels of what was read, and for a task the earlier exchanges.

use futures::{StreamExt, TryStreamExt, stream};
use praxa_contract::{Problem, run::Outcome, wire_name};
use praxa_journal::Log;
use praxa_run::{
    CallState, Run, RunKey,
    context::is_said_by_user,
    events::{Admitted, Mode, PromptMessage},
};
use praxa_service::Result;
use prost::Message;

use super::prompt::{MAX_FILE_BYTES, file_bytes, text_part};
use crate::run_index::RunIndex;

const MAX_EXCHANGES: usize = 50;
const MAX_BYTES: usize = 256 << 10;
const MAX_LABELS: usize = 256;

/// Returns whether any exchanges were left out.
pub async fn go_on(runs: &RunIndex, log: &Log, tenant: &str, terms: &mut Admitted) -> Result<bool> {
    let labels = runs.conversation_labels(tenant, terms, MAX_LABELS + 1).await?;
    terms.labels.extend(Vec::from_iter(labels.into_iter().filter(|label| !terms.labels.contains(label))));
    if terms.labels.len() > MAX_LABELS {
        let detail = format!("The conversation's tools have more than {MAX_LABELS} labels. Start a new one.");
        return Err(Problem::invalid(detail).with_status(413).into());
    }
    // A fork has the exchanges that its original had.
    Ok(terms.mode() == Mode::Task && terms.fork.is_none() && add_exchanges(runs, log, tenant, terms).await?)
}

/// Puts the latest exchanges that fit before the task.
async fn add_exchanges(runs: &RunIndex, log: &Log, tenant: &str, terms: &mut Admitted) -> Result<bool> {
    let newest_first = runs.conversation(tenant, terms, MAX_EXCHANGES + 1).await?;
    let (prompt, mut exchanges) = (terms.prompt.get_or_insert_default(), Vec::new());
    let (mut bytes, mut files, mut is_cut) = (0, file_bytes(&prompt.messages), newest_first.len() > MAX_EXCHANGES);
    let loads = stream::iter(newest_first).take(MAX_EXCHANGES);
    let mut histories = loads.map(|run| async move { log.load(&RunKey::new(tenant, run)).await }).buffered(8);
    while let Some(history) = histories.try_next().await? {
        // The index lacks the labels of what an earlier release ran.
        let labels = history.run().map(Run::labels).unwrap_or_default();
        terms.labels.extend(Vec::from_iter(labels.into_iter().filter(|label| !terms.labels.contains(label))));
        let Some(exchange) = history.run().and_then(exchange_of) else { continue };
        bytes += exchange.iter().map(Message::encoded_len).sum::<usize>();
        files += file_bytes(&exchange);
        if bytes > MAX_BYTES && !exchanges.is_empty() || files > MAX_FILE_BYTES {
            is_cut = true;
            break;
        }
        exchanges.push(exchange);
        for message in history.run().into_iter().flat_map(|run| &run.messages) {
            terms.steerers.extend(Some(message.said.by.clone()).filter(|by| !terms.steerers.contains(by)));
        }
    }
    prompt.messages.splice(..0, exchanges.into_iter().rev().flatten());
    Ok(is_cut)
}

/// The caller's last message and the answer. A run that did not complete also says what it had changed, lest the next
/// one do it again.
fn exchange_of(run: &Run) -> Option<[PromptMessage; 2]> {
    let mut asked = run.prompt().messages.iter().rfind(|message| is_said_by_user(message))?.clone();
    asked.parts.extend(run.messages.iter().map(|message| text_part(message.said.text.clone())));
    let (mut answer, ending) = (run.text(), Outcome::from(run.finished.as_ref()?.outcome()));
    if ending != Outcome::Completed {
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
    Some([
        asked,
        PromptMessage {
            from_assistant: true,
            parts: vec![text_part(answer.to_owned())],
            run_id: run.key.run.to_string(),
        },
    ])
}
