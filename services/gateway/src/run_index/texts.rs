//! Finding runs by the words of their tasks.

use praxa_config::Seconds;
use praxa_contract::{Problem, Timestamp};
use praxa_json::text::clip;
use praxa_run::RunKey;
use praxa_service::sweep;
use serde::Serialize;
use sqlx::PgConnection;
use uuid::Uuid;

use super::RunIndex;

const SEARCHED_CHARS: usize = 4096;
const EXCERPT_CHARS: usize = 160;
const WORD_CHARS: usize = 48;
const MAX_QUERY_CHARS: usize = 512;

#[derive(Serialize)]
pub struct Text {
    run_id: Uuid,
    admitted_at: Timestamp,
    excerpt: String,
    words: Vec<String>,
}

/// PostgreSQL's own parser depends on its locale, and would keep an address or a path as one word.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in text.chars().take(SEARCHED_CHARS).flat_map(char::to_lowercase) {
        match character {
            _ if !character.is_alphanumeric() => spaced.push(' '),
            // Thai, Chinese and Japanese are written without spaces.
            '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' => spaced.extend([' ', character, ' ']),
            _ => spaced.push(character),
        }
    }
    spaced.split_whitespace().map(|word| word.chars().take(WORD_CHARS).collect()).collect()
}

/// A `tsquery` for the texts in which each of these words begins one.
pub fn query(typed: &str) -> Result<String, Problem> {
    let words = words(typed);
    if words.is_empty() || typed.chars().count() > MAX_QUERY_CHARS {
        return Err(Problem::invalid_field(
            "q",
            format!("must have a letter or a digit, and up to {MAX_QUERY_CHARS} characters"),
        ));
    }
    Ok(Vec::from_iter(words.iter().map(|word| format!("'{word}':*"))).join(" & "))
}

impl Text {
    pub fn of(run_id: Uuid, admitted_at: Timestamp, task: &str) -> Option<Self> {
        let task = clip(task, SEARCHED_CHARS).replace(char::is_control, " ");
        let excerpt = clip(&Vec::from_iter(task.split_whitespace()).join(" "), EXCERPT_CHARS);
        (!excerpt.is_empty()).then(|| Self { run_id, admitted_at, excerpt, words: words(&task) })
    }
}

pub async fn insert(transaction: &mut PgConnection, texts: &[Text]) -> anyhow::Result<()> {
    let insert = sqlx::query(
        "insert into run_texts select run_id, admitted_at, excerpt, array_to_tsvector(words)
         from json_to_recordset($1::json) as new (run_id uuid, admitted_at timestamptz, excerpt text, words text[])
         on conflict do nothing",
    );
    Ok(insert.bind(serde_json::to_string(texts)?).execute(transaction).await.map(drop)?)
}

impl RunIndex {
    pub async fn erase_text(&self, key: &RunKey) -> sqlx::Result<()> {
        sqlx::query("delete from run_texts where run_id = $1").bind(key.run).execute(&self.database).await.map(drop)
    }

    /// Those of the runs that ended over `lifetime` ago.
    pub async fn expire_texts(&self, lifetime: Option<Seconds>) -> sqlx::Result<()> {
        let delete = "delete from run_texts where run_id = any (array(
                          select run_id from run_texts join runs on id = run_id
                          where outcome is not null and admitted_at < $1 and updated_at < $1 limit 1000
                      ))";
        sweep::expire(&self.database, delete, lifetime).await
    }
}
