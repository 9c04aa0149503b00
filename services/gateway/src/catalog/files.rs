//! Files: a row here for each, and its bytes in the object store.

use std::{sync::LazyLock, time::Duration};

use praxa_contract::{ErrorCode, Page, PageQuery, Problem, Timestamp, catalog::File};
use praxa_journal::Files;
use praxa_proto::api::Caller;
use praxa_run::{
    events::{FileForm, PromptFile, TokenCount},
    money,
};
use praxa_service::{Context, Result, random_id, sweep};
use regex::bytes::Regex;
use sqlx::PgPool;

pub const SUPPORTED: &str = "a model reads UTF-8 text, PNG, JPEG, GIF, WebP and PDF";
/// Assumed of a PDF whose pages are hidden in compressed objects.
const BYTES_PER_PAGE: usize = 30_000;

pub fn form_of(media_type: &str) -> FileForm {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    match essence.split_once('/').unwrap_or_default() {
        ("image", "png" | "jpeg" | "gif" | "webp") => FileForm::Image,
        ("application", "pdf") => FileForm::Pdf,
        ("text", _) => FileForm::Text,
        ("application", kind)
            if ["json", "xml", "yaml", "toml", "sql", "javascript"].iter().any(|text| kind.ends_with(text)) =>
        {
            FileForm::Text
        }
        _ => FileForm::Unspecified,
    }
}

/// What a model would be charged for it, or why none can read it.
fn measure(media_type: &str, bytes: &[u8]) -> Result<TokenCount, String> {
    static PAGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)/Type\s*/Page\b").expect("a valid pattern"));
    match form_of(media_type) {
        FileForm::Unspecified => Err(format!("its type is {media_type}, and {SUPPORTED}")),
        FileForm::Image => Ok(money::PICTURE_TOKENS),
        FileForm::Text => match str::from_utf8(bytes) {
            Ok(text) => Ok(money::count_tokens([text])),
            Err(error) => Err(format!("it is not UTF-8 text ({error}); save it as UTF-8")),
        },
        FileForm::Pdf => {
            let pages = Some(PAGE.find_iter(bytes).count()).filter(|pages| *pages > 0);
            Ok(money::total(std::iter::repeat_n(
                money::PICTURE_TOKENS,
                pages.unwrap_or(bytes.len().div_ceil(BYTES_PER_PAGE)),
            )))
        }
    }
}

#[derive(Clone)]
pub struct FileStore {
    database: PgPool,
    bytes: Files,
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
    created_at: Timestamp,
}

#[derive(sqlx::FromRow)]
struct Spent {
    tenant_id: String,
    id: String,
}

impl FileStore {
    pub async fn new(context: &Context, database: &PgPool) -> anyhow::Result<Self> {
        let mebibytes_per_tenant = context.config.storage.file_mebibytes_per_tenant;
        Ok(Self { database: database.clone(), bytes: Files::new(&context.nats).await?, mebibytes_per_tenant })
    }

    pub async fn store(&self, caller: &Caller, name: &str, media_type: &str, bytes: &[u8]) -> Result<File> {
        self.store_as(random_id::<12>("file_"), caller, name, media_type, bytes).await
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
        let size = measure(media_type, bytes);
        let (tokens, quota) = (size.clone().unwrap_or_default(), self.mebibytes_per_tenant);
        let mut transaction = self.database.begin().await?;
        sqlx::query("select from tenants where id = $1 for no key update")
            .bind(&caller.tenant_id)
            .execute(&mut *transaction)
            .await?;
        // Each file counts as 16 KiB at least, which also bounds their number.
        let row = sqlx::query_as(
            "insert into files (id, tenant_id, subject, name, media_type, form, unusable, bytes, tokens)
             select $1, $2, $3, $4, $5, $6, $7, $8, $9
             where (select coalesce(sum(greatest(bytes, 16384)), 0) from files where tenant_id = $2) + $8 <= $10
             on conflict (id) do update set created_at = now() returning *",
        )
        .bind(&id)
        .bind(&caller.tenant_id)
        .bind(&caller.subject)
        .bind(name)
        .bind(media_type)
        .bind(form_of(media_type) as i32)
        .bind(size.err())
        .bind(bytes.len() as i64)
        .bind([tokens.typical, tokens.conservative].map(u64::cast_signed))
        .bind(i64::from(quota) << 20)
        .fetch_optional(&mut *transaction)
        .await?;
        let full = || {
            Problem::new(ErrorCode::Conflict, format!("A tenant may store {quota} MiB of files. Delete some first."))
        };
        let file = file_of(row.ok_or_else(full)?);
        transaction.commit().await?;
        self.bytes.put(&caller.tenant_id, &id, bytes).await?;
        sqlx::query("update files set is_whole = true where id = $1").bind(&id).execute(&self.database).await?;
        Ok(file)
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
        let Row { id, name, media_type, bytes, unusable, form, tokens, .. } = row;
        if let Some(why) = unusable {
            return Err(Problem::invalid_field(path, format!("the file {name:?} cannot be used: {why}")).into());
        }
        let [typical, conservative] = tokens.map(i64::cast_unsigned);
        Ok(PromptFile {
            id,
            name,
            media_type,
            bytes: bytes.unsigned_abs(),
            form,
            size: Some(TokenCount { typical, conservative }),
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

    pub async fn delete(&self, caller: &Caller, id: &str) -> Result<()> {
        self.get(caller, id).await?;
        sqlx::query("update files set is_whole = false where id = $1").bind(id).execute(&self.database).await?;
        self.remove(&caller.tenant_id, id).await
    }

    /// Finishes deletions and undoes uploads that were cut off, and removes what has expired.
    pub async fn sweep(&self) -> Result<()> {
        let spent = "select tenant_id, id from files where not is_whole and created_at < now() - interval '1 hour' or expires_at < now()";
        sweep::all(&self.database, spent, |file: Spent| async move { self.remove(&file.tenant_id, &file.id).await })
            .await?;
        Ok(self.bytes.purge_cut_off(Duration::from_secs(24 * 3600)).await?)
    }

    async fn remove(&self, tenant: &str, id: &str) -> Result<()> {
        self.bytes.delete(tenant, id).await?;
        sqlx::query("delete from files where id = $1").bind(id).execute(&self.database).await?;
        Ok(())
    }

    async fn row(&self, caller: &Caller, id: &str) -> Result<Option<Row>> {
        let query = sqlx::query_as(
            "select * from files where tenant_id = $1 and ($2 or subject = $3) and id = $4 and is_whole",
        );
        let query = query.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        Ok(query.fetch_optional(&self.database).await?)
    }
}

fn file_of(row: Row) -> File {
    File {
        id: row.id,
        name: row.name,
        media_type: row.media_type,
        bytes: row.bytes.unsigned_abs(),
        unusable: row.unusable,
        created_at: row.created_at,
    }
}
