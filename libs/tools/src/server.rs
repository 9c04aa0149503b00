//! One MCP server: its connection, kept up, and its list of tools, kept fresh.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use praxa_config::{ConfigError, ToolServerConfig, Variables, headers_from_env, required_variable};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::{
    ServiceError,
    model::{ClientRequest, ErrorCode, ListToolsRequest, PaginatedRequestParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    Listing,
    call::describe,
    connect::{Connection, Transport},
    http::{HttpClient, Tokens},
    result,
};

const LISTING_LIFETIME: Duration = Duration::from_secs(5);
/// How long a run waits for a server that was down when last tried. The attempt goes on without it.
const WAIT_WHEN_DOWN: Duration = Duration::from_secs(1);
const MAX_TOOLS: usize = 2000;
const MAX_PAGES: usize = 200;

type Listed = Result<Arc<Listing>, String>;

/// One real `tools/list`, for telemetry.
pub struct ListRequest {
    pub started: SystemTime,
    pub took: Duration,
    pub outcome: Listed,
}

pub struct Server {
    name: String,
    pub config: ToolServerConfig,
    /// The value of `oauth.client_secret_env`.
    pub(crate) client_secret: Option<String>,
    pub(crate) transport: Transport,
    /// It is told that it may put questions to a person.
    pub(crate) may_ask: bool,
    asking: OnceLock<Arc<Self>>,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    state: Mutex<ListingState>,
}

#[derive(Default)]
struct ListingState {
    last: Arc<Listing>,
    listed_at: Option<Instant>,
    failure: Option<String>,
    unreported: Option<ListRequest>,
    refreshing: Option<Shared<BoxFuture<'static, Listed>>>,
}

impl Server {
    pub fn new(name: &str, config: &ToolServerConfig, variables: Variables<'_>) -> Result<Arc<Self>, ConfigError> {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        // Servers commonly close an idle connection after 5 s, and a write sent at that moment would be in doubt.
        let client = client.connect_timeout(Duration::from_secs(4)).pool_idle_timeout(Duration::from_secs(2));
        Self::with_client(name, config, variables, client.build().map_err(|error| ConfigError(error.to_string()))?)
    }

    pub fn with_client(
        name: &str,
        config: &ToolServerConfig,
        variables: Variables<'_>,
        client: reqwest::Client,
    ) -> Result<Arc<Self>, ConfigError> {
        let transport = if let Some(url) = &config.url {
            let mut headers = HeaderMap::new();
            for (name, value) in headers_from_env(&config.headers, &config.headers_env, variables)? {
                let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
                let (name, mut value) =
                    header.ok_or(ConfigError(format!("the header {name:?} has an illegal name or value")))?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
            Transport::Http { url: url.0.to_string(), client: HttpClient { client, headers, tokens: None } }
        } else {
            let passed = config.pass_env.iter().filter_map(|name| Some((name.clone(), variables(name)?)));
            Transport::Stdio { env: passed.chain(config.env.clone()).collect() }
        };
        let secret = config.oauth.client_secret_env.as_ref().map(|name| required_variable(name, variables));
        Ok(Arc::new(Self {
            name: name.to_owned(),
            config: config.clone(),
            client_secret: secret.transpose()?,
            transport,
            may_ask: false,
            asking: OnceLock::new(),
            connection: Default::default(),
            state: Mutex::default(),
        }))
    }

    /// The same server for the runs that take questions. It has a connection of its own, since a server that knows it
    /// may ask can list other tools, and would ask runs that have nobody to answer.
    pub fn asking(&self) -> Arc<Self> {
        self.asking.get_or_init(|| Arc::new(Self { may_ask: true, ..self.unconnected() })).clone()
    }

    /// The same server as one person or tenant sees it. It shares no session and no listing with anyone else's.
    pub fn with_tokens(&self, tokens: Arc<dyn Tokens>) -> Arc<Self> {
        let mut server = self.unconnected();
        if let Transport::Http { client, .. } = &mut server.transport {
            client.tokens = Some(tokens);
        }
        Arc::new(server)
    }

    fn unconnected(&self) -> Self {
        Self {
            name: self.name.clone(),
            config: self.config.clone(),
            client_secret: self.client_secret.clone(),
            transport: self.transport.clone(),
            may_ask: false,
            asking: OnceLock::new(),
            connection: Default::default(),
            state: Mutex::default(),
        }
    }

    /// Gives its processes the time to end by themselves.
    pub async fn close(&self) {
        let closing = [Some(self), self.asking.get().map(Arc::as_ref)].into_iter().flatten().map(async |server| {
            let connection = server.connection.try_lock().ok().and_then(|mut current| current.take());
            if let Some(process) = connection.as_ref().and_then(|connection| connection.process.as_ref()) {
                process.end().await;
            }
        });
        futures::future::join_all(Vec::from_iter(closing)).await;
    }

    /// Empty for a command.
    pub fn url(&self) -> &str {
        self.config.url.as_ref().map_or("", |url| url.0.as_str())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// At most a few seconds old. Runs that ask at the same time share one request.
    pub async fn listing(self: &Arc<Self>) -> Listed {
        let (refreshing, failure) = {
            let mut state = self.state.lock();
            if state.listed_at.is_some_and(|at| at.elapsed() < LISTING_LIFETIME) {
                return Ok(state.last.clone());
            }
            let refreshing = state.refreshing.get_or_insert_with(|| {
                let server = self.clone();
                let task = tokio::spawn(async move {
                    let listed = server.fresh_listing().await;
                    server.state.lock().refreshing = None;
                    listed
                });
                task.map(|joined| joined.unwrap_or_else(|error| Err(error.to_string()))).boxed().shared()
            });
            (refreshing.clone(), state.failure.clone())
        };
        match failure {
            Some(failure) => timeout(WAIT_WHEN_DOWN, refreshing).await.unwrap_or(Err(failure)),
            None => refreshing.await,
        }
    }

    /// Asks the server now.
    pub fn fresh_listing(&self) -> BoxFuture<'_, Listed> {
        Box::pin(async move {
            let (limit, started) = (self.config.startup_timeout_seconds.0, SystemTime::now());
            let surface = timeout(limit, self.list()).await.unwrap_or_else(|_| {
                // A server that hangs is replaced, once the calls in flight on it have ended.
                _ = self.connection.try_lock().map(|mut current| current.take());
                Err(format!("it did not answer in {limit:?}"))
            });
            let wants_auth = |cause: &str| {
                self.config.auth.is_none()
                    && self.config.headers.len() + self.config.headers_env.len() == 0
                    && cause.contains("HTTP 401")
            };
            let surface = surface.map_err(|cause| {
                if wants_auth(&cause) { format!("{cause}. If it takes OAuth, set its auth") } else { cause }
            });
            let listed =
                surface.map(|found| Arc::new(Listing::read(&self.name, &self.config, found, &self.last_listing())));
            let mut state = self.state.lock();
            state.unreported =
                Some(ListRequest { started, took: started.elapsed().unwrap_or_default(), outcome: listed.clone() });
            match &listed {
                Ok(listing) => {
                    (state.last, state.listed_at, state.failure) = (listing.clone(), Some(Instant::now()), None)
                }
                Err(cause) => {
                    if state.failure.as_ref() != Some(cause) {
                        tracing::warn!(server = self.name, cause, "a tool server is unavailable");
                    }
                    (state.listed_at, state.failure) = (None, Some(cause.clone()));
                }
            }
            listed
        })
    }

    /// Runs share listings, so only the first to ask is told of each.
    pub fn take_list_request(&self) -> Option<ListRequest> {
        self.state.lock().unreported.take()
    }

    pub fn last_listing(&self) -> Arc<Listing> {
        self.state.lock().last.clone()
    }

    /// The live connection, or a new one if it is closed or is the one that `failed`. Calls still in flight on an old
    /// connection keep it open.
    pub(crate) async fn connection(&self, failed: Option<&Arc<Connection>>) -> Result<Arc<Connection>, String> {
        let mut current = self.connection.lock().await;
        current.take_if(|live| {
            live.is_closed() || live.users.is_closed() || failed.is_some_and(|failed| Arc::ptr_eq(failed, live))
        });
        if let Some(live) = &*current {
            return Ok(live.clone());
        }
        let opened = Connection::open(self).await?;
        Ok(current.insert(Arc::new(opened)).clone())
    }

    async fn list(&self) -> Result<Value, String> {
        let mut connection = self.connection(None).await?;
        let tools = match list_pages(&connection).await {
            Ok(tools) => tools,
            Err(_) => {
                connection = self.connection(Some(&connection)).await?;
                list_pages(&connection).await?
            }
        };
        let peer = connection.service.peer_info();
        Ok(json!({
            "server_info": peer.as_ref().map(|peer| &peer.server_info),
            "capabilities": peer.as_ref().map(|peer| &peer.capabilities),
            "instructions": peer.as_ref().map(|peer| &peer.instructions),
            "tools": tools,
        }))
    }
}

/// Reads the definitions as plain JSON, past rmcp's cache, so that one malformed tool does not hide the rest.
async fn list_pages(connection: &Connection) -> Result<Vec<Value>, String> {
    let (mut definitions, mut cursor) = (Vec::new(), None::<String>);
    for _ in 0..MAX_PAGES {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor.clone()));
        let page = match connection.service.send_request(ClientRequest::ListToolsRequest(request)).await {
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => return Ok(definitions),
            answer => result::as_json(answer.map_err(|error| describe(&error))?),
        };
        // From 2026-07-28 on an empty cursor is one like any other, but some servers still end their lists with it.
        let next = page["nextCursor"].as_str().filter(|next| !next.is_empty() || connection.is_modern());
        if cursor.as_deref() == Some("") && definitions.contains(&page["tools"][0]) {
            return Ok(definitions);
        }
        definitions.extend(page["tools"].as_array().ok_or("its answer to tools/list has no tools")?.iter().cloned());
        cursor = next.filter(|next| !next.is_empty() || cursor.as_deref() != Some("")).map(str::to_owned);
        if definitions.len() > MAX_TOOLS {
            break;
        }
        if cursor.is_none() {
            return Ok(definitions);
        }
    }
    Err(format!("it lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages"))
}
