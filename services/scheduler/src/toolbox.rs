//! Every tool that a run could be offered: the operator's servers', its tenant's own, and the built-in ones.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::future::join_all;
use praxa_config::{HttpUrl, ToolServerConfig};
use praxa_contract::{
    Problem,
    catalog::{self, ToolList, ToolServerRequest},
};
use praxa_egress::Guard;
use praxa_run::{
    Run,
    events::{Agent, MemoryAccess, ToolFilter},
    may_allow_server,
};
use praxa_service::{Cache, Context, Outcome};
use praxa_tools::{Offer, Server, Tool};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::{
    baton::{self, Emitter},
    memory,
    vault::{Secret, Vault},
};

const MAX_HEADERS: usize = 16;
const MAX_HEADER_BYTES: usize = 8192;
/// The transport sets these.
const OWN_HEADERS: [&str; 6] = ["host", "content-length", "content-type", "transfer-encoding", "connection", "accept"];

pub struct Toolbox {
    pub configured: Vec<Arc<Server>>,
    vault: Vault,
    egress: Guard,
    emitter: Arc<Emitter>,
    offers_friction_tool: bool,
    /// By tenant and name. A change on another replica holds here within its lifetime.
    own: Cache<(String, String), Option<Arc<Server>>>,
    /// By a hash of the tenant, name and settings, so that a server that has not changed keeps its connection.
    connected: Cache<String, Arc<Server>>,
}

impl Toolbox {
    pub fn new(context: &Context, vault: Vault, emitter: Arc<Emitter>) -> anyhow::Result<Self> {
        let variables = |name: &str| context.environment.get(name);
        let configured = context.config.tools.iter();
        let configured = configured
            .map(|(name, config)| Server::new(name, config, &variables).with_context(|| format!("tools.{name}")));
        Ok(Self {
            configured: configured.collect::<Result<_, _>>()?,
            vault,
            egress: Guard::new(&context.config.egress.allow)?,
            emitter,
            offers_friction_tool: context.config.telemetry.friction_tool && context.config.telemetry.emit,
            own: Cache::new(Duration::from_secs(2)),
            connected: Cache::new(Duration::from_secs(3600)),
        })
    }

    /// The operator's, and those of the tenant's own that are named and still there. The operator's win a clash.
    pub async fn servers(&self, tenant: &str, own_names: &[String]) -> Outcome<Vec<Arc<Server>>> {
        let mut servers = self.configured.clone();
        for name in own_names.iter().filter(|name| self.configured.iter().all(|server| server.name() != *name)) {
            servers.extend(self.own.get_or_load((tenant.to_owned(), name.clone()), self.load(tenant, name)).await?);
        }
        Ok(servers)
    }

    pub async fn offer(&self, run: &Run) -> Offer {
        let filter = run.terms.tools.clone().unwrap_or_default();
        let own_names: Vec<_> =
            run.terms.own_tool_servers.iter().filter(|name| may_allow_server(&filter, name)).cloned().collect();
        let servers = self.servers(&run.key.tenant, &own_names).await;
        let asked = servers.as_ref().unwrap_or(&self.configured);
        let mut offer = Offer::gather(asked, self.built_in_for(run), &filter).await;
        for server in asked.iter().filter(|server| may_allow_server(&filter, server.name())) {
            self.emitter.listed(run, server).await;
        }
        let complaint =
            |failure| ("tool_server_unavailable", format!("The tenant's own tool servers are left out: {failure}"));
        offer.warnings.extend(servers.err().map(complaint));
        offer
    }

    pub fn built_in_for(&self, run: &Run) -> Vec<Arc<Tool>> {
        built_in(
            &run.terms.memory.clone().unwrap_or_default(),
            &run.delegates().collect::<Vec<_>>(),
            self.offers_friction_tool,
        )
    }

    pub async fn list(&self, tenant: &str) -> Outcome<ToolList> {
        let servers = self.servers(tenant, &self.vault.names(Secret::ToolServer, tenant).await?).await?;
        let any_agent = Agent {
            id: "AGENT".to_owned(),
            description: "one that the run's agent lists".to_owned(),
            ..Agent::default()
        };
        let offer = Offer::gather(
            &servers,
            built_in(&memory::open_scopes(), &[&any_agent], self.offers_friction_tool),
            &ToolFilter::default(),
        )
        .await;
        let tools = offer.tools.iter().map(|(_, tool)| catalog::Tool {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema: tool.schema.clone(),
            read_only: tool.traits.read_only,
            idempotent: tool.traits.idempotent,
            labels: tool.traits.labels.clone(),
            default_tier: praxa_policy::default_tier(&tool.traits).0,
        });
        Ok(ToolList {
            data: tools.collect(),
            warnings: offer.warnings.iter().map(|(_, message)| message.clone()).collect(),
        })
    }

    pub async fn put_server(&self, tenant: &str, name: &str, settings: ToolServerRequest) -> Outcome<()> {
        self.egress.vet(&settings.url).await.map_err(|refused| Problem::invalid_field("url", refused.to_string()))?;
        self.connect(name, &settings)?;
        self.vault.put(Secret::ToolServer, tenant, name, &serde_json::to_string(&settings)?).await?;
        self.own.clear();
        Ok(())
    }

    pub async fn delete_server(&self, tenant: &str, name: &str) -> Outcome<()> {
        self.vault.delete(Secret::ToolServer, tenant, name).await?;
        self.own.clear();
        Ok(())
    }

    /// So that the first run does not wait for the operator's servers, and their faults show in the log at once.
    pub async fn warm(&self) {
        join_all(self.configured.iter().map(|server| server.listing())).await;
    }

    async fn load(&self, tenant: &str, name: &str) -> Outcome<Option<Arc<Server>>> {
        let Some(settings) = self.vault.open(Secret::ToolServer, tenant, name).await? else { return Ok(None) };
        let identity = praxa_json::canonical_hash(&json!([tenant, name, settings.expose_secret()]));
        let connect = async { self.connect(name, &serde_json::from_str(settings.expose_secret())?) };
        // One that the operator's egress rules no longer allow is as good as gone.
        Ok(self.connected.get_or_load(identity, connect).await.ok())
    }

    fn connect(&self, name: &str, settings: &ToolServerRequest) -> Outcome<Arc<Server>> {
        let (url, client) = self
            .egress
            .client_for(&settings.url)
            .map_err(|refused| Problem::invalid_field("url", refused.to_string()))?;
        let headers = &settings.headers;
        if headers.len() > MAX_HEADERS
            || headers.iter().any(|(name, value)| name.len() + value.len() > MAX_HEADER_BYTES)
        {
            return Err(Problem::invalid_field(
                "headers",
                format!("may be {MAX_HEADERS}, of {MAX_HEADER_BYTES} bytes each"),
            )
            .into());
        }
        if let Some(name) = headers.keys().find(|name| OWN_HEADERS.contains(&name.to_lowercase().as_str())) {
            return Err(Problem::invalid_field("headers", format!("{name} is set by the transport")).into());
        }
        let config = ToolServerConfig {
            url: Some(HttpUrl(url)),
            headers: headers.clone(),
            trust_annotations: settings.trust_annotations,
            ..ToolServerConfig::default()
        };
        Server::with_client(name, &config, &|_| None, client.clone())
            .map_err(|error| Problem::invalid_field("headers", error.0).into())
    }
}

fn built_in(memory: &MemoryAccess, delegates: &[&Agent], friction_tool: bool) -> Vec<Arc<Tool>> {
    let delegate = (!delegates.is_empty()).then(|| {
        let roster: String = delegates.iter().map(|agent| format!("\n- {}: {}", agent.id, agent.description)).collect();
        let ids: Vec<_> = delegates.iter().map(|agent| &agent.id).collect();
        let task = json!({"type": "string", "minLength": 1, "description": "All that the agent needs to know. It sees nothing else."});
        json!({
            "name": "delegate",
            "description": format!("Hand a piece of work to another agent, and get its answer. The agents are:{roster}"),
            "inputSchema": {"type": "object", "properties": {"agent": {"type": "string", "enum": ids}, "task": task}, "required": ["agent", "task"]},
        })
    });
    let labelled = memory::definitions(memory)
        .into_iter()
        .map(|tool| (tool, "memory"))
        .chain(delegate.map(|tool| (tool, "agent")))
        .chain(friction_tool.then(|| (baton::friction_definition(), "telemetry")));
    let tools = labelled.map(|(definition, label)| {
        let name = format!("praxa.{}", definition["name"].as_str().unwrap_or_default());
        let config = ToolServerConfig { trust_annotations: true, ..ToolServerConfig::default() };
        let mut tool = Tool::new(&name, &config, &definition).expect("the built-in tools are well defined");
        (tool.traits.contained, tool.traits.labels) = (true, vec![label.to_owned()]);
        Arc::new(tool)
    });
    tools.collect()
}
