//! Every tool that a run could be offered: the operator's servers', its tenant's own, the built-in ones, and its
//! functions.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::future::join_all;
use praxa_config::Config;
use praxa_contract::{
    catalog::{self, OfferedTool, ServerHealth, ToolList},
    stored_json,
};
use praxa_egress::Guard;
use praxa_proto::api::Caller;
use praxa_run::{
    ASK, Call, CallOutcome, Run, SEARCH_TOOLS, allows_tool,
    events::{Admitted, Agent, Function, Proposer, ToolFilter},
    functions, may_allow_server,
};
use praxa_service::{Cache, Context, Result};
use praxa_tools::{Server, Tool, Toolset};
use prost::Message as _;
use serde_json::json;

use crate::{
    baton::Emitter,
    built_in,
    connections::{self, Connections, Owner, Unconnected},
    memory,
    own_servers::OwnServers,
    vault::Vault,
};

pub const UNDECRYPTABLE: &str = "the server's settings cannot be decrypted, so it must be set again";

pub struct Toolbox {
    configured: Vec<Arc<Server>>,
    pub own: OwnServers,
    pub connections: Connections,
    config: Arc<Config>,
    emitter: Arc<Emitter>,
    offers_friction_tool: bool,
    /// By a hash of the definition. Clients send the same functions with every request.
    functions: Cache<String, Arc<Tool>>,
}

#[derive(Default)]
pub struct Servers {
    pub usable: Vec<Arc<Server>>,
    /// The names of those that no master key opens.
    pub undecryptable: Vec<String>,
    pub unconnected: Vec<Unconnected>,
}

impl Servers {
    async fn toolset(&self, serverless: Vec<Arc<Tool>>, filter: &ToolFilter, config: &Config) -> Toolset {
        let mut toolset = Toolset::gather(&self.usable, serverless, filter).await;
        toolset.warnings.extend(
            self.undecryptable.iter().map(|name| ("tool_server_unavailable", format!("{name}: {UNDECRYPTABLE}."))),
        );
        for lacking in &self.unconnected {
            toolset.warnings.push(("connection_needed", lacking.advice(config)));
            toolset.instructions.push(format!("The tool server {}", lacking.advice(config)));
        }
        toolset
    }

    async fn health(&self) -> Vec<ServerHealth> {
        let asked = self.usable.iter().map(async |server| {
            let (name, listing) = (server.name().to_owned(), server.listing().await);
            let unusable = listing.iter().flat_map(|listing| &listing.unusable);
            let left_out = unusable.map(|(tool, why)| format!("{tool}: {why}")).collect();
            ServerHealth { name, left_out, error: listing.err().map(|why| why.to_string()), needs_connection: false }
        });
        let closed = |name: &str, why: &str, needs_connection| ServerHealth {
            name: name.to_owned(),
            error: Some(why.to_owned()),
            needs_connection,
            left_out: Vec::new(),
        };
        let sealed = self.undecryptable.iter().map(|name| closed(name, UNDECRYPTABLE, false));
        let unconnected = self.unconnected.iter().map(|it| closed(it.server.name(), "it is not connected", true));
        join_all(Vec::from_iter(asked)).await.into_iter().chain(sealed).chain(unconnected).collect()
    }
}

impl Toolbox {
    pub fn new(
        context: &Context,
        vault: Vault,
        connections: Connections,
        emitter: Arc<Emitter>,
    ) -> anyhow::Result<Self> {
        let variables = |name: &str| context.environment.get(name);
        let configured = context.config.tools.iter();
        let configured = configured
            .map(|(name, config)| Server::new(name, config, &variables).with_context(|| format!("tools.{name}")));
        Ok(Self {
            configured: configured.collect::<Result<_, _>>()?,
            own: OwnServers::new(vault, Guard::new(&context.config.egress.allow)?),
            connections,
            config: context.config.clone(),
            emitter,
            offers_friction_tool: context.config.telemetry.friction_tool && context.config.telemetry.emit,
            functions: Cache::new(Duration::from_secs(60)),
        })
    }

    /// Those of a run that are wanted, each with the connection that the run may use.
    pub async fn servers_of(
        &self,
        tenant: &str,
        terms: &Admitted,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Servers> {
        let own_names = Vec::from_iter(terms.own_tool_servers.iter().filter(|name| is_wanted(name)).cloned());
        let mut servers = self.servers(tenant, &own_names).await?;
        // The others stay, since their tools' names bear on what a model calls the rest.
        servers.usable.retain(|server| server.config.auth.is_none() || is_wanted(server.name()));
        self.authorize(tenant, servers, Owner::of_run(terms), terms.asks_questions).await
    }

    /// With no connection yet.
    pub async fn all_servers(&self, tenant: &str) -> Result<Servers> {
        self.servers(tenant, &self.own.names(tenant).await?).await
    }

    /// The operator's, and those of the tenant's own that are named and still there. The operator's win a clash.
    async fn servers(&self, tenant: &str, own_names: &[String]) -> Result<Servers> {
        let mut servers = Servers { usable: self.operators_servers(tenant).collect(), ..Servers::default() };
        for name in own_names.iter().filter(|name| self.operators_servers(tenant).all(|server| server.name() != *name))
        {
            match self.own.get(tenant, name).await {
                Err(failure) if !failure.0.retryable => servers.undecryptable.push(name.clone()),
                found => servers.usable.extend(found?),
            }
        }
        Ok(servers)
    }

    fn operators_servers(&self, tenant: &str) -> impl Iterator<Item = Arc<Server>> {
        self.configured.iter().filter(|server| server.config.serves(tenant)).cloned()
    }

    async fn authorize(
        &self,
        tenant: &str,
        mut servers: Servers,
        owner: Result<Owner<'_>, &'static str>,
        may_ask: bool,
    ) -> Result<Servers> {
        let (owner, as_asked) = (&owner, |server: Arc<Server>| if may_ask { server.asking() } else { server });
        let authorizing = std::mem::take(&mut servers.usable).into_iter().map(|server| async move {
            if server.config.auth.is_none() {
                return Ok(Ok(as_asked(server)));
            }
            let authorize =
                async || self.connections.authorize(tenant, &server, owner).await.map(|found| found.map(as_asked));
            // A token that was revoked at its server shows only when it is used.
            match authorize().await? {
                Ok(authorized) if authorized.listing().await.is_err() => authorize().await,
                found => Ok(found),
            }
        });
        for found in join_all(Vec::from_iter(authorizing)).await {
            match found? {
                Ok(server) => servers.usable.push(server),
                Err(lacking) => servers.unconnected.push(lacking),
            }
        }
        Ok(servers)
    }

    pub async fn toolset(&self, run: &Run) -> Toolset {
        let (toolset, asked) = self.gather_for(run).await;
        for server in asked.into_iter().filter(|_| !run.is_rehearsal()) {
            self.emitter.listed(run, &server).await;
        }
        toolset
    }

    /// Like [`toolset`](Self::toolset), for a run that is only being looked at, and so emits nothing.
    pub async fn toolset_in_silence(&self, run: &Run) -> Toolset {
        self.gather_for(run).await.0
    }

    async fn gather_for(&self, run: &Run) -> (Toolset, Vec<Arc<Server>>) {
        let (mut toolset, asked) = self.gather(&run.key.tenant, &run.terms, self.serverless(run).await).await;
        crate::library::offered(run).for_each(|tool| toolset.add(tool));
        (toolset, asked)
    }

    /// What a call run with these terms could call.
    pub async fn offered(&self, tenant: &str, terms: &Admitted) -> Vec<OfferedTool> {
        let (toolset, _) = self.gather(tenant, terms, self.serverless_of(terms, &[]).await).await;
        let offered = toolset.tools.into_iter().map(|(alias, tool)| OfferedTool {
            alias,
            annotations: tool.traits.annotations.clone(),
            tool: described(&tool),
        });
        offered.collect()
    }

    /// Also returns the servers that it asked.
    async fn gather(&self, tenant: &str, terms: &Admitted, serverless: Vec<Arc<Tool>>) -> (Toolset, Vec<Arc<Server>>) {
        let mut filter = terms.tools.clone().unwrap_or_default();
        // Whoever lets a run ask need not also list the tool for it.
        filter.allow.iter_mut().for_each(|list| list.names.push(ASK.to_owned()));
        let found = match terms.proposer() {
            Proposer::ModelForClient => Ok(Servers::default()),
            _ => self.servers_of(tenant, terms, |name| may_allow_server(&filter, name)).await,
        };
        let (mut servers, failure) = match found {
            Ok(servers) => (servers, None),
            Err(failure) => {
                let open = self.operators_servers(tenant).filter(|server| server.config.auth.is_none());
                let usable = open.map(|server| if terms.asks_questions { server.asking() } else { server }).collect();
                (Servers { usable, ..Servers::default() }, Some(failure))
            }
        };
        let mut toolset = servers.toolset(serverless, &filter, &self.config).await;
        let asks = terms.asks_questions && terms.proposer() == Proposer::Unspecified;
        if asks && servers.unconnected.iter().any(|lacking| lacking.obstacle.is_none()) {
            toolset.add(connections::TOOL.clone());
        }
        let complaint = |failure| {
            (
                "tool_server_unavailable",
                format!("The tenant's own tool servers, and those that need a connection, are left out: {failure}"),
            )
        };
        toolset.warnings.extend(failure.map(complaint));
        let declared = terms.prompt.iter().flat_map(|prompt| &prompt.functions).map(functions::tool_name);
        toolset.warnings.extend(
            declared.filter(|tool| !allows_tool(&filter, tool)).map(|tool| {
                ("tool_unusable", format!("{tool} is left out: the run's lists of tools do not allow it."))
            }),
        );
        servers.usable.retain(|server| may_allow_server(&filter, server.name()));
        (toolset, servers.usable)
    }

    /// The run's built-in tools and functions.
    pub async fn serverless(&self, run: &Run) -> Vec<Arc<Tool>> {
        self.serverless_of(&run.terms, &run.delegates().collect::<Vec<_>>()).await
    }

    async fn serverless_of(&self, terms: &Admitted, delegates: &[&Agent]) -> Vec<Arc<Tool>> {
        let mut tools = match terms.proposer() {
            Proposer::ModelForClient => Vec::new(),
            proposer => {
                let asks = terms.asks_questions && proposer == Proposer::Unspecified;
                built_in::tools(&terms.memory.clone().unwrap_or_default(), delegates, self.offers_friction_tool, asks)
            }
        };
        for function in functions::offered(terms).collect::<Vec<_>>() {
            tools.extend(self.compiled(function).await);
        }
        tools
    }

    /// The gateway has refused any that would not compile.
    async fn compiled(&self, function: &Function) -> Option<Arc<Tool>> {
        let compile = async { Tool::of_function(function).map(Arc::new) };
        self.functions.get_or_load(praxa_json::sha256_hex(function.encode_to_vec()), compile).await.ok()
    }

    /// Does a call whose executor is the toolbox.
    pub async fn execute(&self, run: &Run, call: &Call) -> CallOutcome {
        let arguments = stored_json(&call.proposed.arguments_json);
        if call.proposed.tool == SEARCH_TOOLS {
            return self.toolset(run).await.search(arguments["query"].as_str().unwrap_or_default());
        }
        let connecting = self.connect(run, call, arguments["server"].as_str().unwrap_or_default()).await;
        connecting.unwrap_or_else(|failure| CallOutcome::NotSent { message: failure.to_string() })
    }

    async fn connect(&self, run: &Run, call: &Call, name: &str) -> Result<CallOutcome> {
        let filter = run.terms.tools.clone().unwrap_or_default();
        let is_it = |server: &str| server == name && may_allow_server(&filter, name);
        let servers = self.servers_of(&run.key.tenant, &run.terms, is_it).await?;
        Ok(match servers.unconnected.first() {
            Some(lacking) => match self.connections.question(&self.config, run, call.id(), &lacking.server).await? {
                Some(question) => CallOutcome::NeedsInput { questions: vec![question], state: None },
                None => CallOutcome::Failed { message: lacking.advice(&self.config) },
            },
            None if servers.usable.iter().any(|server| is_it(server.name())) => {
                CallOutcome::completed(json!(format!("{name} is connected.")).to_string())
            }
            None => CallOutcome::Failed { message: "This run has no such tool server.".to_owned() },
        })
    }

    /// A server with `auth = "user"` is listed as the caller sees it.
    pub async fn list(&self, caller: &Caller) -> Result<ToolList> {
        let (tenant, owner) = (&caller.tenant_id, Owner::exactly(&caller.issuer, &caller.subject));
        let servers = self.authorize(tenant, self.all_servers(tenant).await?, Ok(owner), false).await?;
        let any_agent = Agent {
            id: "AGENT".to_owned(),
            description: "one that the run's agent lists".to_owned(),
            ..Agent::default()
        };
        let built_in = built_in::tools(&memory::open_scopes(), &[&any_agent], self.offers_friction_tool, true);
        let any = ToolFilter::default();
        let (toolset, health) = tokio::join!(servers.toolset(built_in, &any, &self.config), servers.health());
        Ok(ToolList {
            servers: health,
            data: toolset.tools.iter().map(|(_, tool)| described(tool)).collect(),
            warnings: toolset.warnings.iter().map(|(_, message)| message.clone()).collect(),
        })
    }

    /// So that the first run does not wait for the operator's servers, and their faults show in the log at once.
    pub async fn warm(&self) {
        let open = self.configured.iter().filter(|server| server.config.auth.is_none());
        join_all(Vec::from_iter(open.map(|server| server.listing()))).await;
    }

    pub async fn close(&self) {
        join_all(self.configured.iter().map(|server| server.close())).await;
    }
}

fn described(tool: &Tool) -> catalog::Tool {
    catalog::Tool {
        name: tool.name.clone(),
        description: tool.description.clone(),
        input_schema: tool.schema.clone(),
        read_only: tool.traits.read_only,
        idempotent: tool.traits.idempotent,
        labels: tool.traits.labels.clone(),
        default_tier: praxa_policy::default_tier(&tool.traits).0,
    }
}
