//! Where a wire format is served, and the envelope that its host wants.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use praxa_config::{Host, ProviderConfig, ProviderKind};
use serde_json::{Value, json};
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};
use url::Url;

pub(crate) fn base_url(config: &ProviderConfig) -> Url {
    if let Some(url) = &config.base_url {
        return url.0.clone();
    }
    let url = match (config.host, config.region.as_deref().unwrap_or_default()) {
        (Some(Host::Vertex), "global") => "https://aiplatform.googleapis.com".to_owned(),
        (Some(Host::Vertex), area @ ("us" | "eu")) => format!("https://aiplatform.{area}.rep.googleapis.com"),
        (Some(Host::Vertex), region) => format!("https://{region}-aiplatform.googleapis.com"),
        (Some(Host::Bedrock), region) => format!("https://bedrock-runtime.{region}.amazonaws.com"),
        (Some(Host::BedrockMantle), region) => format!("https://bedrock-mantle.{region}.api.aws"),
        _ if config.kind == ProviderKind::Anthropic => "https://api.anthropic.com".to_owned(),
        _ => "https://api.openai.com/v1".to_owned(),
    };
    Url::parse(&url).expect("a region is checked to be a word")
}

pub(crate) fn endpoint(config: &ProviderConfig, model: &str) -> Url {
    let operation = match config.kind {
        ProviderKind::Openai => "chat/completions",
        ProviderKind::OpenaiResponses => "responses",
        ProviderKind::Anthropic => "v1/messages",
    };
    endpoint_of(config, model, operation)
}

pub(crate) fn endpoint_of(config: &ProviderConfig, model: &str, operation: &str) -> Url {
    let [project, region] = [&config.project, &config.region].map(|id| id.as_deref().unwrap_or_default());
    let place = format!("v1/projects/{project}/locations/{region}");
    // A Bedrock model's name may be an ARN, which has slashes.
    let model = model.replace('%', "%25").replace('/', "%2F");
    let (shared, rest) = match (config.host, config.kind == ProviderKind::Anthropic) {
        (None, _) => ("", operation.to_owned()),
        (Some(Host::Vertex), true) => (&*place, format!("publishers/anthropic/models/{model}:streamRawPredict")),
        (Some(Host::Vertex), false) => (&*place, format!("endpoints/openapi/{operation}")),
        (Some(Host::Bedrock), true) => ("", format!("model/{model}/invoke-with-response-stream")),
        (Some(_), true) => ("anthropic", operation.to_owned()),
        (Some(_), false) => ("openai/v1", operation.to_owned()),
    };
    let mut url = base_url(config);
    // A cloud's portal shows the address with some or all of the shared part.
    let given = url.path().trim_end_matches('/').to_owned();
    let ends = shared.match_indices('/').map(|(end, _)| end).chain([shared.len()]);
    let known = ends.rev().find_map(|end| given.strip_suffix(&shared[..end])?.strip_suffix('/'));
    url.set_path(&format!("{}/{}", known.unwrap_or(&given), format!("{shared}/{rest}").trim_start_matches('/')));
    url
}

/// Vertex and Bedrock have Claude's name in the path, and the API's version in the body.
pub(crate) fn wrap_anthropic(host: Option<Host>, body: &mut Value) {
    let (version, dropped): (_, &[&str]) = match host {
        Some(Host::Vertex) => ("vertex-2023-10-16", &["model"]),
        Some(Host::Bedrock) => ("bedrock-2023-05-31", &["model", "stream"]),
        _ => return,
    };
    if let Some(members) = body.as_object_mut() {
        members.retain(|name, _| !dropped.contains(&name.as_str()));
        members.entry("anthropic_version").or_insert(version.into());
    }
}

/// The header for a key, when nothing says otherwise.
pub(crate) fn key_header(config: &ProviderConfig, is_tenants_own: bool) -> &str {
    // An operator's "key" for an Azure address may be a token, so only `host` moves that one.
    let is_azure = config.host == Some(Host::Azure)
        || is_tenants_own && base_url(config).host_str().is_some_and(|host| host.ends_with(".azure.com"));
    match (&config.api_key_header, config.kind) {
        (Some(header), _) => header,
        (None, ProviderKind::Anthropic) if config.host.is_none() || is_azure => "x-api-key",
        (None, _) if is_azure => "api-key",
        (None, _) => "authorization",
    }
}

pub(crate) fn is_private(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost" || name.ends_with(".local") || name.ends_with(".internal"),
        Some(url::Host::Ipv4(address)) => address.is_loopback() || address.is_private() || address.is_unspecified(),
        Some(url::Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        None => false,
    }
}

/// The JSON in each message of Bedrock's binary event stream.
pub(crate) fn bedrock_frames(bytes: impl Stream<Item = io::Result<Bytes>>) -> impl Stream<Item = io::Result<String>> {
    // A message's length counts itself.
    let messages = LengthDelimitedCodec::builder().length_adjustment(-4).new_read(StreamReader::new(bytes));
    messages.map(|message| bedrock_frame(message?).ok_or_else(|| io::Error::other("a message is malformed")))
}

/// After its length come the headers' length, a checksum, the headers, the payload and a checksum. TLS does the checking.
fn bedrock_frame(mut message: BytesMut) -> Option<String> {
    let headers_length = message.try_get_u32().ok()? as usize;
    let (headers, payload) = message.get(4..message.len().checked_sub(4)?)?.split_at_checked(headers_length)?;
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    if let Some(chunk) = payload["bytes"].as_str() {
        return String::from_utf8(BASE64_STANDARD.decode(chunk).ok()?).ok();
    }
    let headers = String::from_utf8_lossy(headers);
    let statuses = [("validationException", 400), ("throttlingException", 429)];
    let status = statuses.into_iter().find(|(name, _)| headers.contains(name)).map_or(500, |(_, status)| status);
    let message = payload["message"].as_str().unwrap_or("Bedrock ended the stream with an error.");
    Some(json!({"type": "error", "error": {"code": status, "message": message}}).to_string())
}
