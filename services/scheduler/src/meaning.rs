//! Search by meaning: a run's calls of the embedding model, and pgvector.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context as _, ensure};
use praxa_config::{Config, Embedding};
use praxa_providers::{Provider, embedder_id};
use praxa_run::{EmbeddingUse, ModelFault, Run, library::INDEXED_AT_ONCE, money};
use praxa_service::{Environment, Result};
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, PgPool, Postgres, postgres::PgArguments, query::Query};
use tokio::time::{Instant, timeout};

use crate::{SCHEMA, Shared};

const ADVICE: &str = "[embedding] needs the PostgreSQL extension pgvector, 0.8 or later. Install it where the database runs: \
    the package postgresql-NN-pgvector from PostgreSQL's repository, `brew install pgvector`, or the image pgvector/pgvector. \
    Then run `praxa migrate`. Without [embedding], search is by words";
/// Of each ranking, before the two are joined.
pub const CANDIDATES: usize = 50;
/// A run does not wait longer to search by meaning.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// An indexing run takes no more texts after this.
const INDEXING_TIME: Duration = Duration::from_secs(15);
/// How often a text that the model refuses is halved.
const HALVINGS: usize = 3;

pub struct Meaning {
    pub id: String,
    model: Embedding,
    database: PgPool,
    /// Where the extension is, quoted.
    schema: String,
}

/// A passage or a memory that has no vector of this model.
#[derive(sqlx::FromRow)]
pub struct Waiting {
    /// A memory has an id, and a passage a number.
    memory: Option<String>,
    passage: Option<i64>,
    text: Vec<u8>,
}

async fn extension_schema(connection: &mut PgConnection) -> sqlx::Result<Option<String>> {
    let find = "select extnamespace::regnamespace::text from pg_extension
                where extname = 'vector' and string_to_array(extversion, '.')::integer[] >= '{0,8}'";
    sqlx::query_scalar(find).fetch_optional(connection).await
}

async fn is_migrated(database: impl PgExecutor<'_>, model: &str) -> sqlx::Result<bool> {
    sqlx::query_scalar("select to_regclass($1) is not null")
        .bind(format!("passages_near_{model}"))
        .fetch_one(database)
        .await
}

/// Makes the extension, and the index of the configured model in place of any other's.
pub async fn prepare_vectors(config: &Config, environment: &Environment) -> anyhow::Result<()> {
    let Some(model) = &config.embedding else { return Ok(()) };
    let mut connection = SCHEMA.connect_for_long(environment).await?;
    sqlx::query("create extension if not exists vector").execute(&mut connection).await.context(ADVICE)?;
    let (schema, id) = (extension_schema(&mut connection).await?.context(ADVICE)?, embedder_id(model));
    let stale = sqlx::query_scalar::<_, String>(
        "select quote_ident(indexname) from pg_indexes where schemaname = current_schema and indexname like 'passages\\_near\\_%' and indexname <> $1",
    );
    let drops = stale.bind(format!("passages_near_{id}")).fetch_all(&mut connection).await?;
    let create = format!(
        "create index if not exists passages_near_{id} on passages
         using hnsw ((vector::{schema}.halfvec({})) {schema}.halfvec_ip_ops) where vector_model = '{id}'",
        model.dimensions
    );
    for statement in drops.iter().map(|name| format!("drop index {name}")).chain([create]) {
        sqlx::query(AssertSqlSafe(statement)).execute(&mut connection).await?;
    }
    Ok(())
}

impl Meaning {
    pub async fn new(config: &Config, database: &PgPool) -> anyhow::Result<Option<Self>> {
        let Some(model) = config.embedding.clone() else { return Ok(None) };
        let (mut connection, id) = (database.acquire().await?, embedder_id(&model));
        let schema = extension_schema(&mut connection).await?.context(ADVICE)?;
        ensure!(
            is_migrated(&mut *connection, &id).await?,
            "[embedding] has changed, so run `praxa migrate` with this configuration"
        );
        Ok(Some(Self { id, model, database: database.clone(), schema }))
    }

    /// SQL for how far a row's vector is from the parameter `$1`. It is minus their cosine.
    pub fn distance(&self) -> String {
        let Self { schema, model: Embedding { dimensions, .. }, .. } = self;
        format!(
            "(vector::{schema}.halfvec({dimensions}) operator({schema}.<#>) $1::real[]::{schema}.halfvec({dimensions}))"
        )
    }

    /// Joins the two rankings. The last of a full list of neighbours shows what an unrelated text scores.
    pub fn fuse(&self, by_words: &[(i64, f32)], by_meaning: &[(i64, f32)], limit: usize) -> Vec<(i64, f32)> {
        let least = by_meaning.iter().map(|(_, likeness)| *likeness).fold(1.0, f32::min);
        let floor = self.model.min_similarity.max(if by_meaning.len() >= CANDIDATES { least - 0.001 } else { 0.0 });
        praxa_search::fuse(by_words, by_meaning, floor, limit)
    }

    fn store<'a>(&'a self, waiting: &'a Waiting, vector: Option<&'a Vec<f32>>) -> Query<'a, Postgres, PgArguments> {
        let update = match (&waiting.memory, waiting.passage) {
            (Some(id), _) => sqlx::query("update memories set vector = $2, vector_model = $3 where id = $1").bind(id),
            (None, id) => sqlx::query("update passages set vector = $2, vector_model = $3 where id = $1").bind(id),
        };
        update.bind(vector).bind(&self.id)
    }
}

/// One search's or one indexing's use of the embedding model, within what its run can pay.
pub struct Embedder<'a> {
    pub meaning: &'a Meaning,
    provider: &'a Provider,
    run: &'a Run,
    pub used: EmbeddingUse,
}

impl Shared {
    /// `None` unless the run was admitted with the model that this replica has.
    pub fn embedder<'a>(&'a self, run: &'a Run) -> Option<Embedder<'a>> {
        let meaning =
            self.meaning.as_ref().filter(|it| run.terms.embedder.as_ref().is_some_and(|own| own.id == it.id))?;
        let (provider, _) = self.providers.get(&meaning.model.provider)?;
        Some(Embedder { meaning, provider, run, used: EmbeddingUse::default() })
    }
}

impl Embedder<'_> {
    async fn call(&mut self, texts: &[String], patience: Duration) -> Result<Vec<Vec<f32>>, ModelFault> {
        let passing = |message: &str| ModelFault {
            message: message.to_owned(),
            retryable: true,
            is_outage: true,
            ..ModelFault::default()
        };
        let size = money::count_tokens(texts.iter().map(String::as_str));
        if !self.run.can_pay_for_embedding(self.used.tokens + size.conservative) {
            return Err(ModelFault { is_busy: true, ..passing("The run cannot pay for the embedding.") });
        }
        let answer = timeout(patience, self.provider.embed(&self.meaning.model, texts)).await;
        let vectors = answer.map_err(|_| passing("The embedding model did not answer in time."))??;
        self.used.tokens += vectors.tokens.unwrap_or(size.typical);
        self.used.estimated |= vectors.tokens.is_none();
        Ok(vectors.each)
    }

    fn text_of(&self, waiting: &Waiting) -> String {
        format!("{}{}", self.meaning.model.passage_prefix, String::from_utf8_lossy(&waiting.text))
    }

    /// `also` are embedded in the same request, and stored. A failure is noted in `used`.
    pub async fn query(&mut self, query: &str, also: &[Waiting]) -> Option<Vec<f32>> {
        let also = &also[..also.len().min(self.meaning.model.batch_size.get() - 1)];
        // Many models take 512 tokens.
        let mut texts = vec![format!("{}{}", self.meaning.model.query_prefix, praxa_json::text::clip(query, 1200))];
        texts.extend(also.iter().map(|waiting| self.text_of(waiting)));
        let mut vectors =
            self.call(&texts, QUERY_TIMEOUT).await.map_err(|fault| self.used.fault = Some(fault.message)).ok()?;
        for (waiting, vector) in also.iter().zip(&vectors[1..]) {
            _ = self.meaning.store(waiting, Some(vector)).execute(&self.meaning.database).await;
        }
        Some(vectors.swap_remove(0))
    }

    /// Some of the tenant's texts that wait. Returns how many it has done, and fails if it could do none.
    pub async fn index(&mut self) -> Result<Result<usize, String>> {
        // Otherwise the replicas of two models would undo each other's vectors, and bill for it.
        if !is_migrated(&self.meaning.database, &self.meaning.id).await? {
            return Ok(Err("The embedding model has changed, and this replica has the old one.".to_owned()));
        }
        let find = sqlx::query_as(
            "(select id as memory, null::bigint as passage, content as text from memories
              where (vector_model < $1 or vector_model > $1) and tenant_id = $2 limit $3) union all
             (select null, id, convert_to(case when heading = '' or strpos(text, heading) > 0 then text else heading || E'\\n' || text end, 'UTF8')
              from passages where (vector_model < $1 or vector_model > $1) and tenant_id = $2 limit $3) limit $3",
        );
        let find =
            find.bind(&self.meaning.id).bind(&self.run.key.tenant).bind(INDEXED_AT_ONCE as i64).persistent(false);
        let waiting: Vec<Waiting> = find.fetch_all(&self.meaning.database).await?;
        let (deadline, mut done) = (Instant::now() + INDEXING_TIME, 0);
        let mut batches = VecDeque::from_iter(waiting.chunks(self.meaning.model.batch_size.get()));
        while let Some(batch) = batches.pop_front().filter(|_| done == 0 || Instant::now() < deadline) {
            let texts = Vec::from_iter(batch.iter().map(|waiting| self.text_of(waiting)));
            let vectors = match self.call(&texts, BATCH_TIMEOUT).await {
                Ok(vectors) => Vec::from_iter(vectors.into_iter().map(Some)),
                Err(fault) if fault.is_busy || !self.works().await => {
                    return Ok(if done == 0 { Err(fault.message) } else { Ok(done) });
                }
                // So that a text which the model refuses holds up no other.
                Err(_) if batch.len() > 1 => {
                    batch.chunks(1).rev().for_each(|one| batches.push_front(one));
                    continue;
                }
                Err(_) => match self.shortened(&texts[0]).await {
                    Ok(vector) => vec![vector],
                    Err(fault) => return Ok(if done == 0 { Err(fault.message) } else { Ok(done) }),
                },
            };
            let mut transaction = self.meaning.database.begin().await?;
            for (waiting, vector) in batch.iter().zip(&vectors) {
                self.meaning.store(waiting, vector.as_ref()).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            done += batch.len();
        }
        Ok(Ok(done))
    }

    /// Servers refuse a long text with a 500 too, so only a word that it takes shows that the model works.
    async fn works(&mut self) -> bool {
        self.call(&["ok".to_owned()], QUERY_TIMEOUT).await.is_ok()
    }

    /// The vector of the text's beginning. One that a working model never takes gets none.
    async fn shortened(&mut self, text: &str) -> Result<Option<Vec<f32>>, ModelFault> {
        for halvings in 0..=HALVINGS {
            let part = text[..text.ceil_char_boundary((text.len() >> halvings).max(1))].to_owned();
            match self.call(&[part], QUERY_TIMEOUT).await {
                Ok(mut vectors) => return Ok(vectors.pop()),
                Err(fault) if fault.is_busy || !self.works().await => return Err(fault),
                Err(_) => {}
            }
        }
        Ok(None)
    }
}
