//! Making a batch. Every item is checked before any is stored.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use praxa_contract::{
    ErrorCode, Identifier, Problem, Subject,
    batch::{BatchItem, BatchRequest},
    request::TaskContext,
};
use praxa_json::{canonical_hash, sha256_hex};
use praxa_proto::api::Caller;
use praxa_service::{Failure, Result, audit, column};
use serde_json::{Value, json};
use sqlx::PgConnection;
use uuid::Uuid;

use super::file;
use crate::{Gateway, admission::MAX_CONTEXT_BYTES, auth::delegates, principal::Principal};

const MAX_ITEMS: usize = 100_000;
/// Of all items together, as JSON. A table's headings are repeated in each.
const MAX_ITEMS_BYTES: usize = 64 << 20;
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_OPEN: i64 = 100;
const DEFAULT_CONCURRENCY: u32 = 8;

pub enum Origin<'a> {
    Request {
        idempotency_key: Option<String>,
    },
    /// The batch's id is derived from the firing's.
    Firing {
        batch_id: Uuid,
        schedule_id: &'a str,
        key_id: &'a str,
    },
}

#[derive(Clone)]
struct Item {
    id: String,
    body: String,
    input_bytes: Option<i32>,
}

#[derive(Default)]
pub struct Checked {
    items: Vec<Item>,
    pub file_name: Option<String>,
    pub file_hash: Option<String>,
    pub warnings: Vec<String>,
}

/// What is stored of a batch, or of an evaluation.
pub struct Plan {
    pub checked: Checked,
    pub request: Value,
    /// Of the body with its file's hash in place of the file's id.
    pub content_hash: Option<String>,
    pub agent_id: Option<String>,
    pub file_id: Option<Identifier>,
    pub max_cost_micros: u64,
    pub concurrency: Option<u32>,
    /// Set on an evaluation.
    pub repeats: Option<u32>,
}

/// Takes items one at a time.
#[derive(Default)]
pub struct Gathered {
    items: Vec<Item>,
    ids: HashSet<String>,
    bytes: usize,
    /// The files that items name, each with the id of one that does.
    files: HashMap<String, String>,
    context_room: usize,
}

impl Gathered {
    /// Adds an item that many times. Its id is by default its place.
    pub fn add(&mut self, id: Option<Value>, body: String, input_bytes: Option<i32>, times: u32) -> Result<(), String> {
        let id = match id {
            None => (self.ids.len() + 1).to_string(),
            Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
            Some(Value::String(id)) if Subject::is_valid(&id) => id,
            Some(_) => return Err("id: must be a whole number, or one line of up to 256 characters".to_owned()),
        };
        if !self.ids.insert(id.clone()) {
            return Err(format!("id: an earlier item has the id {id:?}"));
        }
        self.bytes += body.len() * times as usize;
        if self.items.len() + times as usize > MAX_ITEMS || self.bytes > MAX_ITEMS_BYTES {
            return Err(format!("a batch may have {MAX_ITEMS} items, of 64 MiB together"));
        }
        self.items.extend(std::iter::repeat_n(Item { id, body, input_bytes }, times as usize));
        Ok(())
    }

    pub fn into_checked(self) -> Checked {
        Checked { items: self.items, ..Checked::default() }
    }

    fn take(&mut self, gateway: &Gateway, mut item: BatchItem) -> Result<(), String> {
        let (id, mut files) = (item.id.take(), Vec::new());
        if item.input.is_null() || item.input.as_str().is_some_and(|text| text.trim().is_empty()) {
            return Err("input: is empty".to_owned());
        }
        if let Some(context) = &item.context {
            let context: TaskContext =
                gateway.bodies.read(&json!(context)).map_err(|problem| problem.within("context").detail)?;
            if Value::from(context.rest).to_string().len() > self.context_room {
                return Err("context: with the request's, is larger than 64 KiB".to_owned());
            }
            files = context.file_ids;
        }
        let has_more =
            item.context.as_ref().is_some_and(|it| it.contains_key("fileIds") || it.contains_key("conversationId"));
        self.add(id, json!(item).to_string(), (!has_more).then(|| item.input.to_string().len() as i32), 1)?;
        let id = self.items.last().map_or("", |item| &item.id);
        self.files.extend(files.into_iter().map(|file| (file.0, id.to_owned())));
        Ok(())
    }
}

impl Checked {
    pub fn first_body(&self) -> Option<&str> {
        self.items.first().map(|item| item.body.as_str())
    }
}

impl Gateway {
    /// Its name and its bytes.
    pub async fn file_of_items(&self, caller: &Caller, id: &Identifier) -> Result<(String, Vec<u8>)> {
        let missing = |failure: Failure| match failure.0.status {
            404 => Problem::invalid_field("fileId", "there is no such file").into(),
            _ => failure,
        };
        let name = self.catalog.files.get(caller, &id.0).await.map_err(missing)?.name;
        Ok((name, self.catalog.files.content(caller, &id.0).await?))
    }

    /// Reads its items, and holds its request against the schema. What the request names is not looked up.
    async fn read_batch(self: &Arc<Self>, principal: &Principal, batch: &mut BatchRequest) -> Result<Checked> {
        let request = Value::from(batch.request.clone());
        if request.to_string().len() > MAX_REQUEST_BYTES {
            return Err(Problem::invalid_field("request", "is larger than 1 MiB").with_status(413).into());
        }
        Self::refuse_unread(&batch.request).map_err(|problem| problem.within("request"))?;
        self.kept_task(principal, &batch.request, Some(any_item())).map_err(|failure| failure.0.within("request"))?;
        let (mut checked, files, caller) = (Checked::default(), &self.catalog.files, &principal.caller);
        if !request["task"]["input"].is_null() {
            checked.warnings.push("The request's task.input is not read, since each item has its own. Put what they share in task.instructions.".to_owned());
        }
        if batch.items.is_none()
            && batch.file_id.is_none()
            && let Some(name) = &batch.file_name
        {
            let missing = || Problem::invalid_field("fileName", "you have uploaded no file of that name");
            batch.file_id = Some(Identifier(files.latest_named(caller, name).await?.ok_or_else(missing)?));
        } else if batch.file_name.is_some() {
            return Err(Problem::invalid_field("fileName", "cannot go with items or fileId").into());
        }
        let _reading = self.batches.readers.acquire().await;
        let (items, bytes) = match (batch.items.take(), &batch.file_id) {
            (Some(items), None) => (items, None),
            (None, Some(id)) => {
                let (name, bytes) = self.file_of_items(caller, id).await?;
                checked.file_name = Some(name);
                (Vec::new(), Some(bytes))
            }
            _ => return Err(Problem::invalid_field("items", "give one of items, fileId and fileName").into()),
        };
        checked.file_hash = bytes.as_ref().map(sha256_hex);
        let context_room = MAX_CONTEXT_BYTES.saturating_sub(request["context"].to_string().len());
        let (gateway, mut gathered) = (self.clone(), Gathered { context_room, ..Gathered::default() });
        let gather = move || {
            for (position, item) in items.into_iter().enumerate() {
                gathered
                    .take(&gateway, item)
                    .map_err(|complaint| Problem::invalid_field(&format!("items.{position}"), complaint))?;
            }
            let read = bytes.map(|bytes| file::read(&bytes, &mut |_, item| gathered.take(&gateway, item)));
            let warnings = read.transpose().map_err(|complaint| Problem::invalid_field("fileId", complaint))?;
            Ok::<_, Problem>((gathered, warnings.unwrap_or_default()))
        };
        let (gathered, warnings) = tokio::task::spawn_blocking(gather).await.map_err(Failure::internal)??;
        if gathered.items.is_empty() {
            return Err(Problem::invalid_field("fileId", "it has no items").into());
        }
        for (file, item) in &gathered.files {
            files.attach(caller, file, &format!("context.fileIds of the item {item:?}")).await?;
        }
        checked.warnings.extend(warnings);
        Ok(Checked { items: gathered.items, ..checked })
    }

    /// Also looks up what the request names. The items are taken out of `batch`.
    pub async fn check_batch(self: &Arc<Self>, principal: &Principal, batch: &mut BatchRequest) -> Result<Checked> {
        let mut checked = self.read_batch(principal, batch).await?;
        let first = self.kept_task(principal, &batch.request, Some(serde_json::from_str(&checked.items[0].body)?))?;
        checked
            .warnings
            .extend(self.rehearse_admission(principal, first).await.map_err(|failure| failure.0.within("request"))?);
        Ok(checked)
    }

    pub async fn create_batch(
        self: &Arc<Self>,
        principal: &Principal,
        mut batch: BatchRequest,
        origin: Origin<'_>,
    ) -> Result<Uuid> {
        let (own_key, hash) = (batch.idempotency_key.take(), canonical_hash(&json!(batch)));
        let planning = async {
            let checked = self.check_batch(principal, &mut batch).await?;
            let by_content = |hash: String| json!(BatchRequest { file_id: Some(Identifier(hash)), ..batch.clone() });
            Ok(Plan {
                content_hash: checked.file_hash.clone().map(|hash| canonical_hash(&by_content(hash))),
                agent_id: batch.request.get("task").and_then(|task| task["agentId"].as_str()).map(str::to_owned),
                request: batch.request.into(),
                file_id: batch.file_id,
                max_cost_micros: batch.max_cost_micros,
                concurrency: batch.concurrency,
                repeats: None,
                checked,
            })
        };
        self.store_batch(principal, origin, own_key, hash, planning).await
    }

    /// `planning` is not begun for a request that is known by its key and `hash`.
    pub async fn store_batch(
        &self,
        principal: &Principal,
        origin: Origin<'_>,
        own_key: Option<Identifier>,
        hash: String,
        planning: impl Future<Output = Result<Plan>>,
    ) -> Result<Uuid> {
        let (caller, own_key) = (&principal.caller, own_key.map(|key| key.0));
        let (id, key, schedule) = match origin {
            Origin::Request { idempotency_key } => (Uuid::now_v7(), idempotency_key.or(own_key), None),
            Origin::Firing { batch_id, schedule_id, key_id } => {
                (batch_id, Some(format!("/{batch_id}")), Some((schedule_id, key_id)))
            }
        };
        let mut hashes = vec![hash];
        let earlier = async |connection: &mut PgConnection, hashes: &[String]| {
            let find = sqlx::query_as::<_, (Uuid, bool)>(
                "select id, request_hashes && $4 from batches where tenant_id = $1 and subject = $2 and idempotency_key = $3",
            );
            find.bind(&caller.tenant_id).bind(&caller.subject).bind(&key).bind(hashes).fetch_optional(connection).await
        };
        if let Some((id, true)) = earlier(&mut *self.database.acquire().await?, &hashes).await? {
            return Ok(id);
        }
        let batch = planning.await?;
        let Checked { items, file_name, warnings, .. } = batch.checked;
        hashes.extend(batch.content_hash);

        let mut transaction = self.database.begin().await?;
        let open = count_open(&mut transaction, &caller.tenant_id).await?;
        if let Some((id, is_same)) = earlier(&mut transaction, &hashes).await? {
            let conflict = || Problem::conflict("This idempotency key was used with a different body.");
            return Ok(is_same.then_some(id).ok_or_else(conflict)?);
        }
        check_room(open)?;
        let (schedule_id, schedule_key) = schedule.unzip();
        let key_id = delegates::create(&mut transaction, principal, &format!("batch {id}"), schedule_key).await?;
        sqlx::query(
            "insert into batches (id, tenant_id, subject, sees_whole_tenant, idempotency_key, request_hashes, request, agent_id, file_name,
                 schedule_id, warnings, max_cost, concurrency, key_id, items, file_id, repeats)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)",
        )
        .bind(id)
        .bind(&caller.tenant_id)
        .bind(&caller.subject)
        .bind(caller.sees_whole_tenant)
        .bind(&key)
        .bind(&hashes)
        .bind(serde_json::to_string(&batch.request)?)
        .bind(batch.agent_id)
        .bind(file_name)
        .bind(schedule_id)
        .bind(warnings)
        .bind(batch.max_cost_micros.cast_signed())
        .bind(batch.concurrency.unwrap_or(DEFAULT_CONCURRENCY).cast_signed())
        .bind(&key_id)
        .bind(items.len() as i32)
        .bind(batch.file_id.as_ref().map(|id| &id.0))
        .bind(batch.repeats.map(u32::cast_signed))
        .execute(&mut *transaction)
        .await?;
        for (before, chunk) in (0..).step_by(2000).zip(items.chunks(2000)) {
            let insert = sqlx::query(
                "insert into batch_items (batch_id, position, id, body, input_bytes)
                 select $1, $2 + place, id, body, bytes from unnest($3, $4, $5) with ordinality as item (id, body, bytes, place)",
            );
            let insert = insert
                .bind(id)
                .bind(before as i64)
                .bind(column(chunk, |item| &item.id))
                .bind(column(chunk, |item| &item.body))
                .bind(column(chunk, |item| item.input_bytes));
            insert.execute(&mut *transaction).await?;
        }
        let detail =
            json!({"batchId": id, "items": items.len(), "maxCostMicros": batch.max_cost_micros, "keyId": key_id});
        audit::record(&mut transaction, caller, "batch.created", detail).await?;
        transaction.commit().await?;
        self.batches.changed.notify_waiters();
        Ok(id)
    }
}

pub fn any_item() -> BatchItem {
    BatchItem { id: None, input: "?".into(), context: None }
}

/// No other batch of the tenant opens until the transaction ends.
pub(super) async fn count_open(transaction: &mut PgConnection, tenant: &str) -> sqlx::Result<i64> {
    praxa_service::advisory_lock(transaction, "batches", tenant).await?;
    let count = sqlx::query_scalar(
        "select count(*) from batches where tenant_id = $1 and not is_announced and ended_at is null",
    );
    count.bind(tenant).fetch_one(transaction).await
}

pub(super) fn check_room(open: i64) -> Result<(), Problem> {
    let detail = format!("The tenant has {MAX_OPEN} batches that have not ended, which is its limit.");
    if open < MAX_OPEN { Ok(()) } else { Err(Problem::new(ErrorCode::RateLimited, detail).retry_after(5000)) }
}
