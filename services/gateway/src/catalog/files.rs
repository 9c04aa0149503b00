//! Files: a row here for each, and its bytes in the object store.

use std::{sync::Arc, time::Duration};

use praxa_contract::{Page, PageQuery, Problem, Timestamp, catalog::File, collection::FileToIndex};
use praxa_journal::Files;
use praxa_proto::api::Caller;
use praxa_run::events::{PromptFile, TokenCount};
use praxa_service::{Context, Result, random_id, sweep};
use sqlx::PgPool;

use super::reading::{Readers, Reading};

#[derive(Clone)]
pub struct FileStore {
    database: PgPool,
    bytes: Files,
    readers: Arc<Readers>,
    mebibytes_per_tenant: u32,
}

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    name: String,
    media_type: String,
    form: i32,
    unusable: Option<String>,
    bytes: i64,
    /// A typical and a conservative estimate.
    tokens: [i64; 2],
    /// Null until it has been read.
    sha256: Option<String>,
    has_text: bool,
    is_document: bool,
    text_tokens: Option<[i64; 2]>,
    pages: Option<i32>,
    outline: String,
    warning: Option<String>,
    expires_at: Option<Timestamp>,
    created_at: Timestamp,
}

#[derive(sqlx::FromRow)]
struct Placed {
    /// From 1.
    place: i64,
    #[sqlx(flatten)]
    row: Row,
}

#[derive(sqlx::FromRow)]
struct Spent {
    tenant_id: String,
    id: String,
}

impl FileStore {
    pub async fn new(context: &Context, database: &PgPool) -> anyhow::Result<Self> {
        let mebibytes_per_tenant = context.config.storage.file_mebibytes_per_tenant;
        Ok(Self {
            database: database.clone(),
            bytes: Files::new(&context.nats).await?,
            readers: Arc::default(),
            mebibytes_per_tenant,
        })
    }

    /// One that is stored under that id already is returned as it is.
    pub async fn store(
        &self,
        id: Option<String>,
        caller: &Caller,
        name: &str,
        media_type: &str,
        bytes: &[u8],
    ) -> Result<File> {
        if let Some(id) = &id
            && let Some(row) = self.row(caller, id).await?
        {
            return Ok(file_of(row));
        }
        self.store_as(id.unwrap_or_else(|| random_id::<12>("file_")), caller, name, media_type, bytes).await
    }

    /// For a file that came inside a request. Chat clients send it again with every message, so it is stored once,
    /// and kept for a week from its last use. Returns its id.
    pub async fn store_inline(&self, caller: &Caller, name: &str, media_type: &str, bytes: &[u8]) -> Result<String> {
        let identity = serde_json::json!([caller.tenant_id, caller.subject, media_type, praxa_json::sha256_hex(bytes)]);
        let id = format!("file_{}", &praxa_json::canonical_hash(&identity)[..24]);
        let keep = || {
            sqlx::query("update files set expires_at = now() + interval '7 days' where id = $1 and is_whole").bind(&id)
        };
        if keep().execute(&self.database).await?.rows_affected() == 0 {
            self.store_as(id.clone(), caller, name, media_type, bytes).await?;
            keep().execute(&self.database).await?;
        }
        Ok(id)
    }

    async fn store_as(&self, id: String, caller: &Caller, name: &str, media_type: &str, bytes: &[u8]) -> Result<File> {
        let (reading, quota) =
            (self.readers.read(&caller.tenant_id, name, media_type, bytes).await?, self.mebibytes_per_tenant);
        let mut transaction = self.database.begin().await?;
        sqlx::query("select from tenants where id = $1 for no key update")
            .bind(&caller.tenant_id)
            .execute(&mut *transaction)
            .await?;
        // Each file counts as 16 KiB at least, which also bounds their number, and as its text if that is longer.
        let insert = sqlx::query(
            "insert into files (id, tenant_id, subject, name, media_type, form, bytes, tokens) select $1, $2, $3, $4, '', 0, $5, '{0,0}'
             where (select coalesce(sum(greatest(bytes, text_tokens[1] * 4, 16384)), 0) from files where tenant_id = $2) + $5 <= $6
             on conflict (id) do update set created_at = now()",
        );
        let insert = insert.bind(&id).bind(&caller.tenant_id).bind(&caller.subject).bind(name).bind(bytes.len() as i64);
        if insert.bind(i64::from(quota) << 20).execute(&mut *transaction).await?.rows_affected() == 0 {
            let detail = format!("A tenant may store {quota} MiB of files. Delete some first.");
            return Err(Problem::conflict(detail).into());
        }
        transaction.commit().await?;
        self.bytes.put(&caller.tenant_id, &id, bytes).await?;
        let row = self.keep(&caller.tenant_id, &id, reading).await?;
        sqlx::query("update files set is_whole = true where id = $1").bind(&id).execute(&self.database).await?;
        Ok(file_of(row))
    }

    async fn keep(&self, tenant: &str, id: &str, reading: Reading) -> Result<Row> {
        if let Some(text) = &reading.own_text {
            self.bytes.put(tenant, &Files::text_id(id), text.as_bytes()).await?;
        }
        let counts = |size: TokenCount| [size.typical, size.conservative].map(u64::cast_signed);
        let row: Option<Row> = sqlx::query_as(
            "update files set media_type = $2, form = $3, unusable = $4, tokens = $5, sha256 = $6, has_text = $7, is_document = $8,
                 text_tokens = $9, pages = $10, outline = $11, warning = $12 where id = $1 returning *",
        )
        .bind(id)
        .bind(reading.media_type)
        .bind(reading.form as i32)
        .bind(reading.unusable)
        .bind(counts(reading.size))
        .bind(reading.sha256)
        .bind(reading.own_text.is_some())
        .bind(reading.is_document)
        .bind(reading.text_size.map(counts))
        .bind(reading.pages.map(u32::cast_signed))
        .bind(reading.outline)
        .bind(reading.warning)
        .fetch_optional(&self.database)
        .await?;
        if row.is_none() {
            self.remove(tenant, id).await?;
        }
        Ok(row.ok_or_else(|| Problem::not_found("file"))?)
    }

    /// One that an earlier release stored is read now.
    async fn read(&self, tenant: &str, row: Row) -> Result<Row> {
        if row.sha256.is_some() {
            return Ok(row);
        }
        let bytes = self.bytes.get(tenant, &row.id).await?.ok_or_else(|| Problem::not_found("file"))?;
        self.keep(tenant, &row.id, self.readers.read(tenant, &row.name, &row.media_type, &bytes).await?).await
    }

    /// As a model gets it.
    pub async fn text(&self, caller: &Caller, id: &str) -> Result<String> {
        let row = self
            .read(&caller.tenant_id, self.row(caller, id).await?.ok_or_else(|| Problem::not_found("file"))?)
            .await?;
        if let Some(why) = why_without_text(&row) {
            return Err(Problem::conflict(format!("The file has no text: {why}.")).into());
        }
        let text = self
            .bytes
            .get_text(&caller.tenant_id, id, row.has_text)
            .await?
            .ok_or_else(|| Problem::not_found("file"))?;
        Ok(if row.is_document { praxa_search::with_page_numbers(&text) } else { text })
    }

    /// Each once. A refusal names its place in `fileIds`.
    pub async fn to_index(&self, tenant: &str, ids: &[&str]) -> Result<Vec<FileToIndex>> {
        let find = sqlx::query_as(
            "select distinct on (given.id) place, files.* from unnest($2) with ordinality as given (id, place)
             join files on files.id = given.id and tenant_id = $1 and is_whole order by given.id, place",
        );
        let (rows, mut files): (Vec<Placed>, _) =
            (find.bind(tenant).bind(ids).persistent(false).fetch_all(&self.database).await?, Vec::new());
        let refuse =
            |place: usize, complaint: String| Problem::invalid_field(&format!("fileIds.{place}"), complaint).into();
        let found = std::collections::HashSet::<&str>::from_iter(rows.iter().map(|it| it.row.id.as_str()));
        if let Some(place) = ids.iter().position(|id| !found.contains(id)) {
            return Err(refuse(place, "there is no such file".to_owned()));
        }
        for Placed { place, row } in rows {
            let row = self.read(tenant, row).await?;
            if let Some(why) =
                why_without_text(&row).or(row.expires_at.map(|_| "it came inside a request, and expires"))
            {
                return Err(refuse(place as usize - 1, format!("the file {:?} cannot be searched: {why}", row.name)));
            }
            let Row { id: file_id, name, sha256, has_text, is_document, .. } = row;
            files.push(FileToIndex { file_id, name, sha256: sha256.unwrap_or_default(), has_text, is_document });
        }
        Ok(files)
    }

    pub async fn get(&self, caller: &Caller, id: &str) -> Result<File> {
        Ok(file_of(self.row(caller, id).await?.ok_or_else(|| Problem::not_found("file"))?))
    }

    /// Only the caller's own, or anyone who can upload could choose what their work runs on.
    pub async fn latest_named(&self, caller: &Caller, name: &str) -> Result<Option<String>> {
        let find = sqlx::query_scalar(
            "select id from files where tenant_id = $1 and subject = $2 and name = $3 and is_whole and expires_at is null
             order by serial desc limit 1",
        );
        Ok(find.bind(&caller.tenant_id).bind(&caller.subject).bind(name).fetch_optional(&self.database).await?)
    }

    pub async fn content(&self, caller: &Caller, id: &str) -> Result<Vec<u8>> {
        let file = self.get(caller, id).await?;
        Ok(self.bytes.get(&caller.tenant_id, &file.id).await?.ok_or_else(|| Problem::not_found("file"))?)
    }

    /// A file as a run refers to it. `path` is where the request names it.
    pub async fn attach(&self, caller: &Caller, id: &str, path: &str) -> Result<PromptFile> {
        let row = self.row(caller, id).await?.ok_or_else(|| Problem::invalid_field(path, "there is no such file"))?;
        let row = self.read(&caller.tenant_id, row).await?;
        if let Some(why) = row.unusable {
            return Err(Problem::invalid_field(path, format!("the file {:?} cannot be used: {why}", row.name)).into());
        }
        let count = |[typical, conservative]: [i64; 2]| TokenCount {
            typical: typical.cast_unsigned(),
            conservative: conservative.cast_unsigned(),
        };
        Ok(PromptFile {
            id: row.id,
            name: row.name,
            media_type: row.media_type,
            bytes: row.bytes.unsigned_abs(),
            form: row.form,
            size: Some(count(row.tokens)),
            has_text: row.has_text,
            is_document: row.is_document,
            text_size: row.text_tokens.map(count),
            pages: row.pages.unwrap_or(0).unsigned_abs(),
            outline: row.outline,
            delivery: 0,
        })
    }

    pub async fn page(&self, caller: &Caller, page: PageQuery) -> Result<Page<File>> {
        let limit = page.limit()?;
        let rows: Vec<Row> = sqlx::query_as(
            "select * from files where tenant_id = $1 and ($2 or subject = $3) and is_whole and serial < $4 order by serial desc limit $5",
        )
        .bind(&caller.tenant_id)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(PageQuery::before(page.cursor.as_deref())?)
        .bind(i64::from(limit) + 1)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.serial, file_of(row))), limit))
    }

    /// A file that is not the caller's to delete is not found.
    pub async fn is_collected(&self, caller: &Caller, id: &str) -> Result<bool> {
        let find = sqlx::query_scalar(
            "select exists (select from collected_files where file_id = id) from files where tenant_id = $1 and ($2 or subject = $3) and id = $4 and is_whole",
        );
        let find = find.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        Ok(find.fetch_optional(&self.database).await?.ok_or_else(|| Problem::not_found("file"))?)
    }

    pub async fn delete(&self, tenant: &str, id: &str) -> Result<()> {
        let mark = sqlx::query("update files set is_whole = false where tenant_id = $1 and id = $2");
        mark.bind(tenant).bind(id).execute(&self.database).await?;
        self.remove(tenant, id).await
    }

    /// Finishes deletions and undoes uploads that were cut off, and removes what has expired.
    pub async fn sweep(&self) -> Result<()> {
        let spent = "select tenant_id, id from files where not is_whole and created_at < now() - interval '1 hour' or expires_at < now()";
        sweep::all(&self.database, spent, |file: Spent| async move { self.remove(&file.tenant_id, &file.id).await })
            .await?;
        Ok(self.bytes.purge_cut_off(Duration::from_secs(24 * 3600)).await?)
    }

    async fn remove(&self, tenant: &str, id: &str) -> Result<()> {
        self.bytes.delete(tenant, &Files::text_id(id)).await?;
        self.bytes.delete(tenant, id).await?;
        sqlx::query("delete from files where id = $1").bind(id).execute(&self.database).await?;
        Ok(())
    }

    async fn row(&self, caller: &Caller, id: &str) -> Result<Option<Row>> {
        let query = sqlx::query_as(
            "select * from files where tenant_id = $1 and id = $4 and is_whole
                 and ($2 or subject = $3 or exists (select from collected_files where file_id = id and is_open))",
        );
        let query = query.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        Ok(query.fetch_optional(&self.database).await?)
    }
}

fn why_without_text(row: &Row) -> Option<&str> {
    let why = row.unusable.as_deref().unwrap_or(if row.outline.is_empty() { "it is an image" } else { &row.outline });
    row.text_tokens.is_none().then_some(why)
}

fn file_of(row: Row) -> File {
    File {
        id: row.id,
        name: row.name,
        media_type: row.media_type,
        bytes: row.bytes.unsigned_abs(),
        unusable: row.unusable,
        warning: row.warning,
        pages: row.pages.map(i32::unsigned_abs),
        text_tokens: row.text_tokens.map(|[typical, _]| typical.cast_unsigned()),
        created_at: row.created_at,
    }
}
