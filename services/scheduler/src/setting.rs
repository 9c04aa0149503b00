//! What a model's request has from outside its run's log. A request is made from the two, when it is sent and when it is inspected.

use std::{
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::Arc,
    time::Duration,
};

use praxa_config::Quirks;
use praxa_contract::stored_json;
use praxa_providers::{Format, Provider, Request, ToolSpec};
use praxa_run::{
    Run,
    context::is_said_by_user,
    events::{Claimant, Proposer},
    family::DELEGATE,
    functions,
};
use praxa_service::{Cache, Failure, Result};
use praxa_tools::{Tool, Toolset};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use sqlx::PgPool;

use crate::{
    Shared, judge,
    transcript::{self, Files},
};

#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub format: Format,
    pub quirks: Quirks,
    extra_body: Map<String, Value>,
    requires_first_tool_call: bool,
    /// About the tool servers.
    instructions: String,
    tools: Vec<Offered>,
}

#[derive(Serialize, Deserialize)]
struct Offered {
    alias: String,
    name: String,
    definition: Definition,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Definition {
    Given {
        description: String,
        schema: Arc<RawValue>,
    },
    /// The run's terms have it. It is content, so there must be no second copy.
    InLog,
    /// The model had no room for it, and could search for it.
    NotSent,
}

impl Setting {
    /// As things are now, for the run's next model call.
    pub fn of(shared: &Shared, provider: &Provider, run: &Run, toolset: &mut Toolset) -> Self {
        let config = shared.context.config.models.get(&run.model().id);
        let Request { quirks, extra_body, .. } = provider.request(&run.model().name, config);
        // A client's loop has no place for a call of ours, so its model gets all of its functions.
        let room = quirks.max_tools.get();
        let is_crowded = toolset.tools.len() > room && run.terms.proposer() == Proposer::Unspecified;
        let shortlist = is_crowded.then(|| toolset.shortlist(run, room));
        let offered = toolset.tools.iter().map(|(alias, tool)| Offered {
            alias: alias.clone(),
            name: tool.name.clone(),
            definition: if shortlist.as_ref().is_some_and(|names| !names.contains(&tool.name)) {
                Definition::NotSent
            } else if tool.name == DELEGATE || tool.traits.claimant() != Claimant::Unspecified {
                Definition::InLog
            } else {
                Definition::Given { description: tool.description.clone(), schema: tool.portable_schema.clone() }
            },
        });
        Self {
            format: provider.format(),
            quirks,
            extra_body,
            requires_first_tool_call: config.is_some_and(|config| config.require_first_tool_call),
            instructions: toolset.instructions.join("\n\n"),
            tools: offered.collect(),
        }
    }

    pub fn alias_of(&self, tool: &str, written: &str) -> String {
        let offered = self.tools.iter().find(|offered| offered.name == tool);
        offered.map_or_else(|| praxa_tools::legal_alias(written), |offered| offered.alias.clone())
    }

    /// All of a request that is known before its call starts. `in_log` has the tools that the run's terms define.
    pub fn begin_request(&self, run: &Run, in_log: &[Arc<Tool>]) -> Request {
        let (quirks, extra_body) = (self.quirks.clone(), self.extra_body.clone());
        let mut request = Request { model: run.model().name.clone(), quirks, extra_body, ..Request::default() };
        if run.awaits_verdict {
            judge::write(run, &mut request);
            return request;
        }
        let spec = |Offered { alias, name, definition }: &Offered| {
            let (description, schema) = match definition {
                Definition::Given { description, schema } => (description, schema),
                Definition::InLog => in_log
                    .iter()
                    .find(|tool| tool.name == *name)
                    .map(|tool| (&tool.description, &tool.portable_schema))?,
                Definition::NotSent => return None,
            };
            Some(ToolSpec { name: alias.clone(), description: description.clone(), schema: schema.clone() })
        };
        request.tools = self.tools.iter().filter_map(spec).collect();
        request.instructions = self.instructions.clone();
        request.sampling = stored_json(&run.prompt().sampling_json).as_object().cloned().unwrap_or_default();
        request
    }

    /// `run` is as the commit that started the call left it.
    pub fn finish_request(&self, mut request: Request, run: &Run, files: &Files) -> Request {
        request.max_output_tokens = run.model_call.as_ref().map_or(0, |call| call.max_output_tokens);
        if run.awaits_verdict {
            return request;
        }
        // Only the first reply is held to a choice, or a model whose call was denied could never answer.
        let (choice, is_first) = (run.prompt().tool_choice.clone().unwrap_or_default(), run.steps.is_empty());
        if is_first && !choice.only.is_empty() {
            let alias = self.alias_of(&format!("{}{}", functions::PREFIX, choice.only), &choice.only);
            request.tools.retain(|tool| tool.name == alias);
        }
        let is_told_results =
            run.prompt().messages.last().is_some_and(|last| !last.from_assistant && !is_said_by_user(last));
        let needs_a_push = self.requires_first_tool_call && !is_told_results;
        request.require_tool_call = is_first && !request.tools.is_empty() && (choice.required || needs_a_push);
        request.one_call_at_a_time = choice.one_at_a_time;
        request.output_schema = Some(stored_json(&run.prompt().output_schema_json))
            .filter(|schema| schema.is_object() && !request.require_tool_call);
        request.is_repair = run.repairs > 0;
        transcript::write(run, self, files, &mut request);
        request
    }
}

/// Each distinct setting is stored once for a tenant, however many runs have it.
pub struct Settings {
    database: PgPool,
    /// Their hashes, by tenant and fingerprint.
    stored: Cache<(String, u64), String>,
    seed: RandomState,
}

impl Settings {
    pub fn new(database: PgPool) -> Self {
        Self { database, stored: Cache::new(Duration::from_secs(3600)), seed: RandomState::new() }
    }

    /// Far cheaper than writing it out and taking its hash, which every model call would otherwise do.
    fn fingerprint(&self, setting: &Setting) -> u64 {
        let Setting { format, quirks, extra_body, requires_first_tool_call, instructions, tools } = setting;
        let mut hasher = self.seed.build_hasher();
        (serde_json::to_vec(&(format, quirks, extra_body, requires_first_tool_call)).ok(), instructions)
            .hash(&mut hasher);
        for Offered { alias, name, definition } in tools {
            (alias, name, std::mem::discriminant(definition)).hash(&mut hasher);
            if let Definition::Given { description, schema } = definition {
                (description, schema.get()).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// Returns its hash. A run waits only a moment for the database: without its setting a request is only shown less exactly.
    pub async fn keep(self: &Arc<Self>, tenant: &str, setting: &Setting) -> String {
        let key = (tenant.to_owned(), self.fingerprint(setting));
        if let Some(hash) = self.stored.get(&key).await {
            return hash;
        }
        let json = serde_json::to_string(setting).unwrap_or_default();
        let hash = praxa_json::sha256_hex(&json)[..32].to_owned();
        let (settings, own_hash) = (self.clone(), hash.clone());
        let storing = tokio::spawn(async move {
            let insert = sqlx::query("insert into request_settings values ($1, $2, $3) on conflict do nothing");
            let insert = insert.bind(&key.0).bind(&own_hash).bind(json);
            let inserted =
                async { Ok::<_, Failure>(insert.execute(&settings.database).await.map(|_| own_hash.clone())?) };
            _ = settings.stored.get_or_load(key.clone(), inserted).await;
        });
        _ = tokio::time::timeout(Duration::from_millis(100), storing).await;
        hash
    }

    pub async fn find(&self, tenant: &str, hash: &str) -> Result<Option<Setting>> {
        let find =
            sqlx::query_scalar::<_, String>("select setting from request_settings where tenant_id = $1 and hash = $2");
        let json = find.bind(tenant).bind(hash).fetch_optional(&self.database).await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }
}
