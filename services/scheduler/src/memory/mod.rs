//! Memories, in PostgreSQL.

mod in_runs;
mod search;

pub use in_runs::{definitions, open_scopes};
use praxa_contract::{
    ErrorCode, Page, PageQuery, Problem, Timestamp,
    memory::{Erased, Memory, MemoryFilter, MemoryRequest, MemoryScope},
    wire_name,
};
use praxa_proto::api::Caller;
use praxa_service::{Result, random_id};
use sqlx::PgPool;
use uuid::Uuid;

const MAX_MEMORIES_PER_SHELF: i64 = 10_000;

#[derive(Clone)]
pub struct Memories(pub PgPool);

/// One conversation's, user's or organization's memories.
struct Shelf<'a> {
    tenant: &'a str,
    scope: MemoryScope,
    id: &'a str,
    owner: &'a str,
}

#[derive(sqlx::FromRow)]
struct Row {
    serial: i64,
    id: String,
    scope: String,
    scope_id: String,
    content: Vec<u8>,
    run_id: Option<Uuid>,
    created_at: Timestamp,
}

impl<'a> Shelf<'a> {
    /// A person can name any conversation or organization, so each `person` has shelves of their own for those.
    fn new(tenant: &'a str, scope: MemoryScope, id: &'a str, person: Option<&'a str>) -> Self {
        Self { tenant, scope, id, owner: if scope == MemoryScope::User { id } else { person.unwrap_or_default() } }
    }
}

impl Memories {
    /// With an empty id, it gets a new one.
    pub async fn create(&self, caller: &Caller, id: String, request: MemoryRequest) -> Result<Memory> {
        let person = (!caller.sees_whole_tenant).then_some(caller.subject.as_str());
        let shelf = Shelf::new(&caller.tenant_id, request.scope, &request.scope_id.0, person);
        if person.is_some_and(|person| person != shelf.owner) {
            return Err(
                Problem::new(ErrorCode::AuthorizationFailed, "You can add only to your own user memory.").into()
            );
        }
        self.save(&shelf, &if id.is_empty() { random_id::<12>("mem_") } else { id }, &request.text, None).await
    }

    pub async fn page(&self, caller: &Caller, filter: MemoryFilter, limit: u32, cursor: &str) -> Result<Page<Memory>> {
        let rows: Vec<Row> = sqlx::query_as(
            "select serial, id, scope, scope_id, content, run_id, created_at from memories
             where tenant_id = $1 and ($2 or owner = $3) and ($4::text is null or scope = $4) and ($5::text is null or scope_id = $5)
                 and serial < $6 order by serial desc limit $7",
        )
        .bind(&caller.tenant_id)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(filter.scope.map(wire_name))
        .bind(filter.scope_id)
        .bind(PageQuery::before(Some(cursor))?)
        .bind(i64::from(limit) + 1)
        // Planned each time, for the filters that are given.
        .persistent(false)
        .fetch_all(&self.0)
        .await?;
        let memories = rows.into_iter().map(|row| Ok((row.serial, memory_of(row)?)));
        Ok(Page::of(memories.collect::<Result<Vec<_>>>()?, limit))
    }

    pub async fn erase(&self, caller: &Caller, id: &str) -> Result<()> {
        let erase = sqlx::query("delete from memories where tenant_id = $1 and ($2 or owner = $3) and id = $4");
        let erase = erase.bind(&caller.tenant_id).bind(caller.sees_whole_tenant).bind(&caller.subject).bind(id);
        if erase.execute(&self.0).await?.rows_affected() == 0 {
            Err(Problem::not_found("memory").into())
        } else {
            Ok(())
        }
    }

    pub async fn erase_all(&self, caller: &Caller, filter: MemoryFilter) -> Result<Erased> {
        let required = |name| Problem::invalid_field(name, "is required, to say whose memories are erased");
        let erased = sqlx::query(
            "delete from memories where tenant_id = $1 and ($2 or owner = $3) and scope = $4 and scope_id = $5",
        )
        .bind(&caller.tenant_id)
        .bind(caller.sees_whole_tenant)
        .bind(&caller.subject)
        .bind(wire_name(filter.scope.ok_or_else(|| required("scope"))?))
        .bind(filter.scope_id.ok_or_else(|| required("scope_id"))?)
        .execute(&self.0)
        .await?;
        Ok(Erased { erased: erased.rows_affected() })
    }

    /// Saving under the same id again adds nothing. `words` is what a replica of format 1 searches.
    async fn save(&self, shelf: &Shelf<'_>, id: &str, text: &str, run_id: Option<Uuid>) -> Result<Memory> {
        let row = sqlx::query_as(
            "insert into memories (tenant_id, scope, scope_id, owner, id, content, words, run_id, terms)
             select $1, $2, $3, $4, $5, $6, to_tsvector('english', $7), $8, $10
             where (select count(*) from memories where tenant_id = $1 and scope = $2 and scope_id = $3 and owner = $4 and id <> $5) < $9
             on conflict (id) do update set id = $5 returning serial, id, scope, scope_id, content, run_id, created_at",
        )
        .bind(shelf.tenant)
        .bind(wire_name(shelf.scope))
        .bind(shelf.id)
        .bind(shelf.owner)
        .bind(id)
        .bind(text.as_bytes())
        .bind(searchable(text))
        .bind(run_id)
        .bind(MAX_MEMORIES_PER_SHELF)
        .bind(praxa_search::terms(text))
        .fetch_optional(&self.0)
        .await?;
        let full =
            || format!("This {} has {MAX_MEMORIES_PER_SHELF} memories, which is the limit.", wire_name(shelf.scope));
        memory_of(row.ok_or_else(|| Problem::conflict(full()))?)
    }

    /// Theirs, those on their own shelves, and those that these runs of theirs saved.
    pub async fn erase_of_user(&self, tenant: &str, user: &str, runs: &[Uuid]) -> Result<u64> {
        let erase = sqlx::query("delete from memories where tenant_id = $1 and (owner = $2 or run_id = any ($3))");
        Ok(erase.bind(tenant).bind(user).bind(runs).persistent(false).execute(&self.0).await?.rows_affected())
    }

    async fn forget(&self, shelf: &Shelf<'_>, id: &str) -> Result<bool> {
        let forget = sqlx::query(
            "delete from memories where tenant_id = $1 and scope = $2 and scope_id = $3 and owner = $4 and id = $5",
        );
        let forget = forget.bind(shelf.tenant).bind(wire_name(shelf.scope)).bind(shelf.id).bind(shelf.owner);
        Ok(forget.bind(searchable(id)).execute(&self.0).await?.rows_affected() > 0)
    }
}

/// PostgreSQL takes no NUL in text, and its parser would skip whatever stands between angle brackets.
fn searchable(text: &str) -> String {
    text.replace(['\0', '<', '>'], " ")
}

fn memory_of(Row { id, scope, scope_id, content, run_id, created_at, .. }: Row) -> Result<Memory> {
    let (scope, text) = (serde_json::from_value(scope.into())?, String::from_utf8_lossy(&content).into_owned());
    Ok(Memory { id, scope, scope_id, text, run_id, created_at })
}
