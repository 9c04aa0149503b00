//! Which later runs of a conversation were sent an earlier one's words.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use praxa_run::{Run, RunKey, events::prompt_part};
use praxa_service::Result;
use uuid::Uuid;

use crate::{Gateway, run_index::PATIENCE};

/// The runs that are being erased, as far as the conversation has been read.
#[derive(Default)]
struct Erased {
    ids: HashSet<String>,
    /// Hashes of what they were asked and answered. A turn's client, like an earlier release, does not say whose words it sends.
    texts: HashSet<String>,
}

impl Erased {
    fn add(&mut self, run: &Run) {
        self.ids.insert(run.key.run.to_string());
        let texts = [run.task_text(), run.text()].into_iter().filter(|text| !text.trim().is_empty());
        self.texts.extend(texts.map(|text| praxa_json::sha256_hex(text.trim())));
    }

    fn is_copied_in(&self, run: &Run) -> bool {
        let earlier = run.prompt().messages.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let mut parts = earlier.iter().flat_map(|message| &message.parts);
        self.ids.contains(&run.terms.previous_run_id)
            || earlier.iter().any(|message| self.ids.contains(&message.run_id))
            || parts.any(|part| {
                matches!(&part.kind, Some(prompt_part::Kind::Text(text)) if self.texts.contains(&praxa_json::sha256_hex(text.trim())))
            })
    }
}

impl Gateway {
    /// A run's request is one sealed piece, so a run with a copy is erased whole, and then its own copies are too.
    pub(super) async fn copies_in_conversations(&self, tenant: &str, roots: &[Uuid]) -> Result<Vec<Uuid>> {
        self.runs.catch_up(PATIENCE).await?;
        let find = sqlx::query_scalar::<_, Vec<Uuid>>(
            "select array(
                 select id from runs where tenant_id = $1 and conversation_id = first.conversation_id and conversation_id <> ''
                     and confined = first.confined and (not confined or subject = first.owner) and position >= first.position
                     and parent_id is null and (is_erased is not true or id = any ($2)) order by position
             ) from (
                 select conversation_id, confined, case when confined then subject else '' end as owner, min(position) as position
                 from runs where tenant_id = $1 and id = any ($2) and conversation_id <> '' group by 1, 2, 3
             ) as first",
        );
        let conversations = find.bind(tenant).bind(roots).persistent(false).fetch_all(&self.database).await?;
        let (roots, mut copies) = (HashSet::<&Uuid>::from_iter(roots), Vec::new());
        for runs in conversations {
            let mut loads =
                stream::iter(runs).map(|run| async move { self.log.load(&RunKey::new(tenant, run)).await }).buffered(8);
            let mut erased = Erased::default();
            while let Some(history) = loads.try_next().await? {
                let Some(run) = history.run() else {
                    // It has left the archive, but a copy may still name it.
                    erased.ids.extend(roots.get(&history.key().run).map(ToString::to_string));
                    continue;
                };
                if roots.contains(&run.key.run) {
                    erased.add(run);
                } else if erased.is_copied_in(run) {
                    erased.add(run);
                    copies.push(run.key.run);
                }
            }
        }
        Ok(copies)
    }
}
