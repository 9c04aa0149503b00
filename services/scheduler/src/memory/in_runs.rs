//! Memory as a run uses it: the recall before its first model call, and the model's tools.

use std::time::Duration;

use praxa_contract::{Problem, memory::MAX_MEMORY_CHARS, stored_json};
use praxa_json::text::clip;
use praxa_run::{
    Call, Input, MemoryUse, Run,
    context::scope_name,
    events::{MemoryAccess, MemoryRead, MemoryScope, MemoryWritten},
};
use praxa_service::Result;
use serde_json::{Value, json};

use super::{Memories, Shelf, search::Query};
use crate::Shared;

const MAX_QUERY_CHARS: usize = 4000;

/// For each scope.
const RECALLED: usize = 5;
const FOUND: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Every tool and scope, for listing the tools outside any run.
pub fn open_scopes() -> MemoryAccess {
    let scopes = [MemoryScope::Conversation, MemoryScope::User, MemoryScope::Organization];
    MemoryAccess { read: true, write: true, scopes: scopes.map(Into::into).into() }
}

/// The tools that this access gives, as an MCP server would list them.
pub fn definitions(access: &MemoryAccess) -> Vec<Value> {
    let scopes: Vec<_> = access.scopes().map(scope_name).collect();
    let tool = |name: &str, description: &str, properties: Value| {
        let required: Vec<_> = properties.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let annotations = json!({"readOnlyHint": name == "memory_search", "idempotentHint": true});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": annotations})
    };
    let text = json!({"type": "string", "minLength": 1, "maxLength": MAX_MEMORY_CHARS});
    let mut tools = Vec::new();
    if access.read && !scopes.is_empty() {
        tools.push(tool(
            "memory_search",
            "Search memory by keywords, for notes from earlier runs.",
            json!({"query": text}),
        ));
    }
    if access.write && !scopes.is_empty() {
        let scope = json!({"type": "string", "enum": scopes, "description": "Whom or what it is remembered for."});
        tools.push(tool("memory_save", "Save one lasting fact for later runs.", json!({"scope": scope, "text": text})));
        tools.push(tool("memory_forget", "Erase a memory, by the id that a search gave.", json!({"id": text})));
    }
    tools
}

fn shelves(run: &Run) -> impl Iterator<Item = (MemoryScope, Shelf<'_>)> {
    let terms = &run.terms;
    terms.memory.iter().flat_map(MemoryAccess::scopes).map(|scope| {
        let id = match scope {
            MemoryScope::Conversation => &terms.conversation_id,
            MemoryScope::Organization => &terms.organization_id,
            MemoryScope::User | MemoryScope::Unspecified => &terms.user_id,
        };
        (scope, Shelf::new(&run.key.tenant, scope.into(), id, terms.confined.then_some(&terms.subject)))
    })
}

impl Shared {
    pub async fn recall(&self, run: &Run) -> Vec<Input> {
        let (query, embedded) = self.memory_query(run, run.task_text()).await;
        embedded.into_iter().chain([Input::Recalled(self.memories.recall(run, &query).await)]).collect()
    }

    pub async fn use_memory(&self, run: &Run, call: &Call) -> Vec<Input> {
        let text = stored_json(&call.proposed.arguments_json)["query"]
            .as_str()
            .filter(|_| call.is_read_only())
            .map(str::to_owned);
        let (query, embedded) = self.memory_query(run, text.unwrap_or_default()).await;
        let outcome = self.memories.use_tool(run, call, &query).await;
        embedded.into_iter().chain([Input::MemoryCallEnded { call_id: call.id().to_owned(), outcome }]).collect()
    }

    /// Nothing is embedded for shelves that are empty. A memory that has only just been saved is embedded with the query.
    async fn memory_query<'a>(&'a self, run: &'a Run, text: String) -> (Query<'a>, Option<Input>) {
        let mut query = Query { terms: praxa_search::terms(&clip(&text, MAX_QUERY_CHARS)), vector: None };
        let Some(mut embedder) = self.embedder(run).filter(|_| !text.trim().is_empty()) else { return (query, None) };
        let (mut has_any, mut waiting) = (false, Vec::new());
        for (_, shelf) in shelves(run) {
            let found = promptly(self.memories.waiting_on(&shelf, embedder.meaning)).await.unwrap_or_default();
            has_any |= found.is_some();
            waiting.extend(found.into_iter().flatten());
        }
        if has_any {
            query.vector = embedder.query(&text, &waiting).await.map(|vector| (embedder.meaning, vector));
        }
        (query, Some(Input::Embedded(embedder.used)))
    }
}

impl Memories {
    async fn recall(&self, run: &Run, query: &Query<'_>) -> Result<Vec<MemoryRead>, String> {
        promptly(async {
            let mut reads = Vec::new();
            for (scope, shelf) in shelves(run) {
                let recalled: Vec<_> =
                    self.search(&shelf, query, RECALLED).await?.into_iter().map(|found| found.text).collect();
                reads.push(MemoryRead { scope: scope.into(), count: recalled.len() as u32, recalled });
            }
            Ok(reads)
        })
        .await
    }

    async fn use_tool(&self, run: &Run, call: &Call, query: &Query<'_>) -> Result<MemoryUse, String> {
        let arguments = stored_json(&call.proposed.arguments_json);
        let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
        promptly(async {
            let (mut used, mut result) = (MemoryUse::default(), json!({}));
            let mut found = Vec::new();
            for (scope, shelf) in shelves(run) {
                match call.proposed.tool.as_str() {
                    "praxa.memory_search" => {
                        let memories = self.search(&shelf, query, FOUND).await?;
                        used.reads.push(MemoryRead {
                            scope: scope.into(),
                            count: memories.len() as u32,
                            recalled: Vec::new(),
                        });
                        found.extend(
                            memories
                                .iter()
                                .map(|memory| json!({"id": memory.id, "scope": memory.scope, "text": memory.text})),
                        );
                        result = json!({"memories": found});
                    }
                    "praxa.memory_save" if argument("scope") == scope_name(scope) => {
                        let memory_id = format!("mem_{}", &call.digest[..24]);
                        result =
                            json!({"id": self.save(&shelf, &memory_id, argument("text"), Some(run.key.run)).await?.id});
                        used.written = Some(MemoryWritten { scope: scope.into(), memory_id });
                    }
                    "praxa.memory_forget" if used.written.is_none() => {
                        let memory_id = argument("id").to_owned();
                        let erased = self.forget(&shelf, &memory_id).await?;
                        used.written = erased.then_some(MemoryWritten { scope: scope.into(), memory_id });
                        result = json!({"erased": erased});
                    }
                    _ => {}
                }
            }
            Ok(MemoryUse { result_json: result.to_string(), ..used })
        })
        .await
    }
}

async fn promptly<T>(work: impl Future<Output = Result<T>>) -> Result<T, String> {
    let outcome =
        tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(Problem::unavailable("Memory").into()));
    outcome.map_err(|failure| failure.0.detail)
}
