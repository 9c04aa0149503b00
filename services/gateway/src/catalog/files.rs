//! Files: a row here for each, and its bytes in the object store.

use std::sync::LazyLock;

use praxa_contract::{ErrorCode, Page, PageQuery, Problem, catalog::File};
use praxa_proto::api::Caller;
use praxa_run::{
    events::{FileForm, PromptFile, TokenCount},
    money,
};
use praxa_service::{Outcome, random_id};
use regex::bytes::Regex;
use sqlx::{Row, postgres::PgRow};

use crate::Gateway;

pub const SUPPORTED: &str = "a model reads UTF-8 text, PNG, JPEG, GIF, WebP and PDF";
/// For an image, or a page of a PDF. Providers count these by rules of their own, and say so only afterwards.
pub const PICTURE_TOKENS: TokenCount = TokenCount { typical: 1600, conservative: 5000 };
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
        FileForm::Image => Ok(PICTURE_TOKENS),
        FileForm::Text => match str::from_utf8(bytes) {
            Ok(text) => Ok(money::count_tokens([text])),
            Err(error) => Err(format!("it is not UTF-8 text ({error}); save it as UTF-8")),
        },
        FileForm::Pdf => {
            let pages = Some(PAGE.find_iter(bytes).count()).filter(|pages| *pages > 0);
            Ok(money::total(std::iter::repeat_n(PICTURE_TOKENS, pages.unwrap_or(bytes.len().div_ceil(BYTES_PER_PAGE)))))
        }
    }
}

impl Gateway {
    pub async fn store_file(&self, caller: &Caller, name: &str, media_type: &str, bytes: &[u8]) -> Outcome<File> {
        self.store_file_as(random_id::<12>("file_"), caller, name, media_type, bytes).await
    }

    /// For a file that came inside a request. Chat clients send it again with every message, so it is stored once,
    /// and kept for a week from its last use. Returns its id.
    pub async fn store_inline_file(
        &self,
        caller: &Caller,
        name: &str,
        media_type: &str,
        bytes: &[u8],
    ) -> Outcome<String> {
        let identity = serde_json::json!([caller.tenant_id, caller.subject, media_type, praxa_json::sha256_hex(bytes)]);
        let id = format!("file_{}", &praxa_json::canonical_hash(&identity)[..24]);
        let keep = || {
            sqlx::query("update files set expires_at = now() + interval '7 days' where id = $1 and is_whole").bind(&id)
        };
        if keep().execute(&self.database).await?.rows_affected() == 0 {
            self.store_file_as(id.clone(), caller, name, media_type, bytes).await?;
            keep().execute(&self.database).await?;
        }
        Ok(id)
    }

    async fn store_file_as(
        &self,
        id: String,
        caller: &Caller,
        name: &str,
        media_type: &str,
        bytes: &[u8],
    ) -> Outcome<File> {
        let size = measure(media_type, bytes);
        let (tokens, quota) = (size.clone().unwrap_or_default(), self.context.config.storage.file_mebibytes_per_tenant);
        let mut transaction = self.database.begin().await?;
        sqlx::query("select from tenants where id = $1 for no key update")
            .bind(&caller.tenant_id)
            .execute(&mut *transaction)
            .await?;
        // Each file counts as 16 KiB at least, which also bounds their number.
        let row = sqlx::query(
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
        let file = file_of(&row.ok_or_else(full)?);
        transaction.commit().await?;
        self.context.journal.put_file(&caller.tenant_id, &id, bytes).await?;
        sqlx::query("update files set is_whole = true where id = $1").bind(&id).execute(&self.database).await?;
        Ok(file)
    }

    pub async fn file(&self, caller: &Caller, id: &str) -> Outcome<File> {
        Ok(file_of(&self.file_row(caller, id).await?.ok_or_else(|| Problem::not_found("file"))?))
    }

    /// A file as a run refers to it. `path` is where the request names it.
    pub async fn attach_file(&self, caller: &Caller, id: &str, path: &str) -> Outcome<PromptFile> {
        let row =
            self.file_row(caller, id).await?.ok_or_else(|| Problem::invalid_field(path, "there is no such file"))?;
        let File { id, name, media_type, bytes, unusable, .. } = file_of(&row);
        if let Some(why) = unusable {
            return Err(Problem::invalid_field(path, format!("the file {name:?} cannot be used: {why}")).into());
        }
        let [typical, conservative] = row.get::<[i64; 2], _>("tokens").map(i64::cast_unsigned);
        Ok(PromptFile {
            id,
            name,
            media_type,
            bytes,
            form: row.get("form"),
            size: Some(TokenCount { typical, conservative }),
        })
    }

    pub async fn file_page(&self, caller: &Caller, page: PageQuery) -> Outcome<Page<File>> {
        let limit = page.limit()?;
        let rows = sqlx::query(
            "select * from files where tenant_id = $1 and ($2 or subject = $3) and is_whole and serial < $4 order by serial desc limit $5",
        )
        .bind(&caller.tenant_id)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(PageQuery::before(page.cursor.as_deref())?)
        .bind(i64::from(limit) + 1)
        .fetch_all(&self.database)
        .await?;
        Ok(Page::of(rows.iter().map(|row| (row.get::<i64, _>("serial"), file_of(row))), limit))
    }

    pub async fn delete_file(&self, caller: &Caller, id: &str) -> Outcome<()> {
        self.file(caller, id).await?;
        sqlx::query("update files set is_whole = false where id = $1").bind(id).execute(&self.database).await?;
        self.remove_file(&caller.tenant_id, id).await
    }

    /// Finishes deletions and undoes uploads that were cut off, and removes what has expired.
    pub async fn sweep_files(&self) -> Outcome<()> {
        let broken: Vec<(String, String)> = sqlx::query_as(
            "select tenant_id, id from files where not is_whole and created_at < now() - interval '1 hour'
             or expires_at < now() limit 1000",
        )
        .fetch_all(&self.database)
        .await?;
        for (tenant, id) in broken {
            self.remove_file(&tenant, &id).await?;
        }
        Ok(())
    }

    async fn remove_file(&self, tenant: &str, id: &str) -> Outcome<()> {
        self.context.journal.delete_file(tenant, id).await?;
        sqlx::query("delete from files where id = $1").bind(id).execute(&self.database).await?;
        Ok(())
    }

    async fn file_row(&self, caller: &Caller, id: &str) -> Outcome<Option<PgRow>> {
        let query =
            sqlx::query("select * from files where tenant_id = $1 and ($2 or subject = $3) and id = $4 and is_whole");
        let query = query.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        Ok(query.fetch_optional(&self.database).await?)
    }
}

fn file_of(row: &PgRow) -> File {
    File {
        id: row.get("id"),
        name: row.get("name"),
        media_type: row.get("media_type"),
        bytes: row.get::<i64, _>("bytes").unsigned_abs(),
        unusable: row.get("unusable"),
        created_at: row.get("created_at"),
    }
}
