//! Storing collections, and saying how far their indexing is.

use praxa_contract::{
    Page, Problem, Timestamp,
    collection::{CollectedFile, Collection, CollectionRequest, CollectionStatus, FileToIndex, IndexingProgress},
};
use praxa_proto::api::Caller;
use praxa_service::{Result, audit, column};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::Shared;

const MAX_PER_TENANT: i64 = 1000;
const SHOWN: &str = "select serial, id, description, is_open, collections.passages, updated_at, files, indexed, failed,
        case when $4::text is not null then (
            select count(*) from passages where vector_model = $4 and passages.tenant_id = $1 and collection = serial
        ) end as embedded
    from collections, lateral (
        select count(*) as files, count(passages) as indexed, count(error) as failed from collection_files where collection = serial
    ) as counts
    where tenant_id = $1 and ($2 or is_open)";

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    description: String,
    is_open: bool,
    passages: i32,
    updated_at: Timestamp,
    files: i64,
    indexed: i64,
    failed: i64,
    embedded: Option<i64>,
}

impl From<Row> for Collection {
    fn from(row: Row) -> Self {
        let is_ready =
            row.indexed == row.files && row.embedded.is_none_or(|embedded| embedded == i64::from(row.passages));
        Self {
            id: row.id,
            description: row.description,
            open_to_people: row.is_open,
            status: if is_ready { CollectionStatus::Ready } else { CollectionStatus::Indexing },
            progress: IndexingProgress {
                files: row.files as u32,
                indexed_files: row.indexed as u32,
                failed_files: row.failed as u32,
                passages: row.passages.unsigned_abs(),
                embedded_passages: row.embedded.map(|count| count as u32),
            },
            error: None,
            files: None,
            updated_at: row.updated_at,
        }
    }
}

/// Those files, or all others. The collection's row is locked.
async fn remove_files(
    transaction: &mut PgConnection,
    collection: i64,
    files: &[String],
    keeps_them: bool,
) -> sqlx::Result<()> {
    let remove = sqlx::query(
        "with removed as (delete from collection_files where collection = $1 and (file_id = any ($2)) <> $3 returning passages)
         update collections set epoch = epoch + 1, passages = passages - (select sum(passages) from removed)
         where serial = $1 and (select sum(passages) from removed) > 0",
    );
    remove.bind(collection).bind(files).bind(keeps_them).execute(transaction).await.map(drop)
}

impl Shared {
    pub async fn put_collection(
        &self,
        caller: &Caller,
        id: &str,
        (request, files): (CollectionRequest, Vec<FileToIndex>),
    ) -> Result<Collection> {
        let (mut transaction, is_open) = (self.library.database.begin().await?, request.open_to_people == Some(true));
        let put = sqlx::query_scalar(
            "insert into collections (tenant_id, id, description, is_open) select $1, $2, $3, $4
             where (select count(*) from collections where tenant_id = $1 and id <> $2) < $5
             on conflict (tenant_id, id) do update set description = $3, is_open = $4, updated_at = now() returning serial",
        );
        let put = put.bind(&caller.tenant_id).bind(id).bind(request.description.unwrap_or_default()).bind(is_open);
        let full = || Problem::conflict(format!("A tenant may have {MAX_PER_TENANT} collections."));
        let serial: i64 = put.bind(MAX_PER_TENANT).fetch_optional(&mut *transaction).await?.ok_or_else(full)?;
        let ids = column(&files, |file| file.file_id.clone());
        remove_files(&mut transaction, serial, &ids, true).await?;
        let add = sqlx::query(
            "insert into collection_files select $1, * from unnest($2, $3, $4, $5, $6)
             on conflict (collection, file_id) do update set passages = null, error = null where collection_files.error is not null",
        );
        let add = add
            .bind(serial)
            .bind(&ids)
            .bind(column(&files, |file| &file.name))
            .bind(column(&files, |file| &file.sha256));
        add.bind(column(&files, |file| file.has_text))
            .bind(column(&files, |file| file.is_document))
            .execute(&mut *transaction)
            .await?;
        let detail = json!({"id": id, "files": files.len(), "openToPeople": is_open});
        audit::record(&mut transaction, caller, "collection.stored", detail).await?;
        transaction.commit().await?;
        self.library.has_new_files.notify_one();
        self.collection(caller, id).await
    }

    async fn collection_rows(&self, caller: &Caller, which: &str, id: &str) -> sqlx::Result<Vec<Row>> {
        let find = sqlx::query_as(AssertSqlSafe(format!("{SHOWN} and {which}")))
            .bind(&caller.tenant_id)
            .bind(caller.sees_whole_tenant);
        find.bind(id)
            .bind(self.meaning.as_ref().map(|it| &it.id))
            .persistent(false)
            .fetch_all(&self.library.database)
            .await
    }

    pub async fn collection(&self, caller: &Caller, id: &str) -> Result<Collection> {
        let row =
            self.collection_rows(caller, "id = $3", id).await?.pop().ok_or_else(|| Problem::not_found("collection"))?;
        let find = sqlx::query_as(
            "select file_id, name, sha256, passages, error from collection_files where collection = $1 order by name, file_id",
        );
        let files: Vec<(_, _, _, Option<i32>, _)> = find.bind(row.serial).fetch_all(&self.library.database).await?;
        let files = files.into_iter().map(|(file_id, name, sha256, passages, error)| CollectedFile {
            file_id,
            name,
            sha256,
            passages: passages.map(i32::unsigned_abs),
            error,
        });
        Ok(Collection { files: Some(files.collect()), ..row.into() })
    }

    pub async fn collection_page(&self, caller: &Caller, limit: u32, after: &str) -> Result<Page<Collection>> {
        let rows = self.collection_rows(caller, &format!("id > $3 order by id limit {}", limit + 1), after).await?;
        Ok(Page::of(rows.into_iter().map(|row| (row.id.clone(), row.into())), limit))
    }

    pub async fn delete_collection(&self, caller: &Caller, id: &str) -> Result<()> {
        let mut transaction = self.library.database.begin().await?;
        let delete = sqlx::query_scalar("delete from collections where tenant_id = $1 and id = $2 returning serial");
        let serial: Option<i64> = delete.bind(&caller.tenant_id).bind(id).fetch_optional(&mut *transaction).await?;
        self.library.words.invalidate(&serial.ok_or_else(|| Problem::not_found("collection"))?).await;
        audit::record(&mut transaction, caller, "collection.deleted", json!({"id": id})).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn forget_file(&self, tenant: &str, file: &str) -> Result<()> {
        let mut transaction = self.library.database.begin().await?;
        let lock = sqlx::query_scalar(
            "select serial from collections where tenant_id = $1 and serial in (select collection from collection_files where file_id = $2)
             order by serial for no key update",
        );
        for serial in lock.bind(tenant).bind(file).fetch_all(&mut *transaction).await? {
            remove_files(&mut transaction, serial, &[file.to_owned()], false).await?;
        }
        Ok(transaction.commit().await?)
    }
}
