//! Opening a connection, in whichever protocol revision the server speaks.

use std::{collections::BTreeMap, time::Duration};

use praxa_json::text::clip;
use rmcp::{
    RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle},
    transport::{
        DynamicTransportError, StreamableHttpClientTransport,
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use tokio_util::task::TaskTracker;

use crate::{
    MAX_MESSAGE_BYTES, Server,
    http::{HttpClient, HttpFault},
    input::Listener,
    stdio::Process,
};

/// A call that queued inside the transport could be sent after its send-by time, so none may queue.
const MAX_CONCURRENT_REQUESTS: usize = 1 << 20;

#[derive(Clone)]
pub(crate) enum Transport {
    Http { url: String, client: HttpClient },
    Stdio { env: BTreeMap<String, String> },
}

pub(crate) struct Connection {
    pub service: RunningService<RoleClient, Listener>,
    pub process: Option<Process>,
    /// The calls and tasks that would be lost with it. Once it is closed, the connection gets no new ones.
    pub users: TaskTracker,
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self, String> {
        let probing =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        let newest_legacy = ProtocolVersion::LATEST_WITH_INITIALIZE;
        // Some older servers refuse the probe outside JSON-RPC, or die of it. They get a new connection without one.
        let version = match Self::handshake(server, probing, newest_legacy.clone()).await? {
            Ok(connection) => return Ok(connection),
            Err(ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. }) => {
                let known = ProtocolVersion::KNOWN_VERSIONS.iter().filter(|version| server_supported.contains(version));
                known.max_by_key(|version| version.as_str()).cloned().unwrap_or(newest_legacy)
            }
            Err(error) => match &error {
                ClientInitializeError::TransportError { error, .. }
                    if let Some(
                        fault @ (HttpFault::Unauthenticated(_) | HttpFault::NoToken(_) | HttpFault::Unreachable(_)),
                    ) = http_fault(error) =>
                {
                    return Err(fault.to_string());
                }
                _ => newest_legacy,
            },
        };
        let legacy = Self::handshake(server, ClientLifecycleMode::Initialize, version).await?;
        legacy.map_err(|error| match &error {
            ClientInitializeError::TransportError { error, .. } if let Some(fault) = http_fault(error) => {
                fault.to_string()
            }
            ClientInitializeError::TransportError { .. } | ClientInitializeError::ConnectionClosed(_) => {
                "it closed the connection during the handshake".to_owned()
            }
            other => format!("the handshake failed ({})", clip(&other.to_string(), 200)),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_transport_closed() || self.process.as_ref().is_some_and(Process::has_exited)
    }

    /// Whether it speaks revision 2026-07-28 or a later one.
    pub fn is_modern(&self) -> bool {
        let version = self.service.peer_info().map(|peer| peer.protocol_version.clone());
        version.is_some_and(|version| version.as_str() > ProtocolVersion::LATEST_WITH_INITIALIZE.as_str())
    }

    /// The outer error is one that no other handshake would get past.
    async fn handshake(
        server: &Server,
        lifecycle: ClientLifecycleMode,
        legacy_version: ProtocolVersion,
    ) -> Result<Result<Self, ClientInitializeError>, String> {
        let is_last_try = matches!(lifecycle, ClientLifecycleMode::Initialize);
        let (config, mut capabilities) = (&server.config, serde_json::json!({}));
        if server.may_ask {
            capabilities["elicitation"] = serde_json::json!({"form": {}, "url": {}});
        }
        if !is_last_try {
            capabilities["extensions"] = serde_json::json!({"io.modelcontextprotocol/tasks": {}});
        }
        let capabilities: Option<ClientCapabilities> = serde_json::from_value(capabilities).ok();
        let mut client = ClientConfig::new(
            capabilities.unwrap_or_default(),
            Implementation::new("praxa", env!("CARGO_PKG_VERSION")),
        );
        client.protocol_version = legacy_version;
        let client = Listener { config: client, calls: Default::default() };
        match &server.transport {
            Transport::Http { url, client: http } => {
                let transport = StreamableHttpClientTransport::with_client(http.clone(), http_settings(url));
                let service = serve_client_with_lifecycle(client, transport, lifecycle).await;
                Ok(service.map(|service| Self { service, process: None, users: TaskTracker::new() }))
            }
            Transport::Stdio { env } => {
                let (process, pipes) = Process::spawn(config, env)
                    .map_err(|error| format!("its command {:?} could not be started ({error})", config.command[0]))?;
                match serve_client_with_lifecycle(client, pipes, lifecycle).await {
                    Ok(service) => Ok(Ok(Self { service, process: Some(process), users: TaskTracker::new() })),
                    Err(error) => {
                        if is_last_try {
                            let stderr = process.last_words().await;
                            let secrets = env.values().filter(|value| value.len() >= 8);
                            let stderr = secrets.fold(stderr, |text, value| text.replace(value, "[redacted]"));
                            tracing::warn!(server = server.name(), ?stderr, "a tool server failed to start");
                        }
                        Ok(Err(error))
                    }
                }
            }
        }
    }
}

fn http_settings(url: &str) -> StreamableHttpClientTransportConfig {
    let mut resumption = ExponentialBackoff::default();
    (resumption.max_times, resumption.base_duration) = (Some(3), Duration::from_millis(200));
    // rmcp's own recovery would abort the other calls in flight, and leave their outcomes unknown.
    let mut settings = StreamableHttpClientTransportConfig::with_uri(url)
        .reinit_on_expired_session(false)
        .max_concurrent_requests(MAX_CONCURRENT_REQUESTS)
        .max_sse_event_size(MAX_MESSAGE_BYTES);
    settings.retry_config = std::sync::Arc::new(resumption);
    settings
}

pub(crate) fn http_fault(error: &DynamicTransportError) -> Option<&HttpFault> {
    match error.error.downcast_ref()? {
        StreamableHttpError::<HttpFault>::Client(fault) => Some(fault),
        _ => None,
    }
}
