//! Finding the memories of one shelf.

use praxa_contract::{memory::Memory, wire_name};
use praxa_search::{Index, Term};
use praxa_service::{Result, column};
use sqlx::{
    AssertSqlSafe, FromRow, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};

use super::{Memories, Row, Shelf, memory_of};
use crate::meaning::{CANDIDATES, Meaning, Waiting};

const ON_SHELF: &str = "from memories where tenant_id = $2 and scope = $3 and scope_id = $4 and owner = $5";
/// Those that share the most terms with the query are ranked.
const MAX_RANKED: usize = 300;
/// Of one shelf, with a query.
const MAX_EMBEDDED: usize = 8;

pub struct Query<'a> {
    pub terms: Vec<Term>,
    pub vector: Option<(&'a Meaning, Vec<f32>)>,
}

impl Shelf<'_> {
    /// `first` is the statement's `$1`.
    fn select<'q, R, T>(&'q self, statement: String, first: T) -> QueryAs<'q, Postgres, R, PgArguments>
    where
        R: for<'row> FromRow<'row, PgRow>,
        T: 'q + sqlx::Encode<'q, Postgres> + sqlx::Type<Postgres>,
    {
        sqlx::query_as(AssertSqlSafe(statement))
            .bind(first)
            .bind(self.tenant)
            .bind(wire_name(self.scope))
            .bind(self.id)
            .bind(self.owner)
    }
}

impl Memories {
    /// The best first.
    pub(super) async fn search(&self, shelf: &Shelf<'_>, query: &Query<'_>, limit: usize) -> Result<Vec<Memory>> {
        let by_words = self.by_words(shelf, &query.terms).await?;
        let best = match &query.vector {
            None => praxa_search::fuse(&by_words, &[], 0.0, limit),
            Some((meaning, vector)) => {
                let (distance, model) = (meaning.distance(), &meaning.id);
                let find = format!(
                    "select serial, -{distance}::real {ON_SHELF} and vector_model || '' = '{model}' and vector is not null order by 2 desc limit {CANDIDATES}"
                );
                meaning.fuse(&by_words, &shelf.select(find, vector).fetch_all(&self.0).await?, limit)
            }
        };
        if best.is_empty() {
            return Ok(Vec::new());
        }
        let find = format!(
            "select serial, id, scope, scope_id, content, run_id, created_at {ON_SHELF} and serial = any ($1) order by array_position($1, serial)"
        );
        let rows: Vec<Row> = shelf.select(find, column(&best, |(serial, _)| *serial)).fetch_all(&self.0).await?;
        rows.into_iter().map(memory_of).collect()
    }

    async fn by_words(&self, shelf: &Shelf<'_>, query: &[Term]) -> Result<Vec<(i64, f32)>> {
        let find = format!(
            "select serial, terms {ON_SHELF} and (terms is null or terms && $1)
             order by terms is not null, (select count(distinct term) from unnest(terms) as term where term = any ($1)) desc, serial desc
             limit {MAX_RANKED}"
        );
        let mut rows: Vec<(i64, Option<Vec<Term>>)> = shelf.select(find.clone(), query).fetch_all(&self.0).await?;
        if rows.first().is_some_and(|(_, terms)| terms.is_none()) {
            self.add_terms(shelf).await?;
            rows = shelf.select(find, query).fetch_all(&self.0).await?;
        }
        let (serials, index): (Vec<_>, Vec<_>) =
            rows.into_iter().map(|(serial, terms)| (serial, terms.unwrap_or_default())).unzip();
        Ok(Index::from_iter(index)
            .best(query, CANDIDATES)
            .into_iter()
            .map(|(place, score)| (serials[place], score))
            .collect())
    }

    /// To those that an earlier release stored. Each part is kept, should the search run out of time.
    async fn add_terms(&self, shelf: &Shelf<'_>) -> Result<()> {
        loop {
            let find = format!("select id, content {ON_SHELF} and terms is null limit $1");
            let rows: Vec<(String, Vec<u8>)> = shelf.select(find, 200_i64).fetch_all(&self.0).await?;
            if rows.is_empty() {
                return Ok(());
            }
            let terms = column(&rows, |(_, content)| {
                serde_json::json!(praxa_search::terms(&String::from_utf8_lossy(content))).to_string()
            });
            let update = sqlx::query(
                "update memories set terms = translate(new.terms, '[]', '{}')::integer[] from unnest($1, $2) as new (id, terms)
                 where memories.id = new.id and memories.id = any ($1)",
            );
            update.bind(column(&rows, |(id, _)| id)).bind(terms).execute(&self.0).await?;
        }
    }

    /// The newest that have no vector yet. `None` for a shelf that is empty.
    pub(super) async fn waiting_on(&self, shelf: &Shelf<'_>, meaning: &Meaning) -> Result<Option<Vec<Waiting>>> {
        let find = format!(
            "select id as memory, null::bigint as passage, content as text, vector_model <> $1 as waits {ON_SHELF} order by serial desc limit {MAX_EMBEDDED}"
        );
        let rows: Vec<Newest> = shelf.select(find, &meaning.id).fetch_all(&self.0).await?;
        Ok((!rows.is_empty()).then(|| rows.into_iter().filter(|row| row.waits).map(|row| row.memory).collect()))
    }
}

#[derive(FromRow)]
struct Newest {
    #[sqlx(flatten)]
    memory: Waiting,
    waits: bool,
}
