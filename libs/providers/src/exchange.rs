//! The HTTP exchange that the wire formats share.

use std::time::Duration;

use praxa_config::{
    ConfigError, Host, ModelConfig, ProviderConfig, ProviderKind, Variables, headers_from_env, required_variable,
};
use praxa_json::text::root_cause;
use praxa_run::{ModelFault, Progress, events::SentRequest};
use reqwest::{
    Client, Response,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    Format, Reply, Request,
    credentials::Credentials,
    fault, hosting,
    outages::Outages,
    receiving::{read_text, receive},
    reply::Meter,
    table,
};

const MAX_ERROR_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Provider {
    /// Of calls on the operator's credentials.
    pub outages: Outages,
    pub(crate) config: ProviderConfig,
    client: Client,
    headers: HeaderMap,
    key: Option<SecretString>,
    credentials: Option<Credentials>,
    /// Kept out of error messages, which tenants read.
    pub(crate) secrets: Vec<SecretString>,
}

impl Provider {
    pub fn new(config: &ProviderConfig, variables: Variables<'_>) -> Result<Self, ConfigError> {
        let key = config.api_key_env.as_ref().map(|name| required_variable(name, variables)).transpose()?;
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if config.kind == ProviderKind::Anthropic && !matches!(config.host, Some(Host::Vertex | Host::Bedrock)) {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        for (name, value) in headers_from_env(&config.headers, &config.headers_env, variables)? {
            let illegal = || ConfigError(format!("the header {name:?} has an illegal name or value"));
            headers.insert(HeaderName::try_from(&name).map_err(|_| illegal())?, sensitive(&value).ok_or_else(illegal)?);
        }
        HeaderName::try_from(hosting::key_header(config, false))
            .map_err(|_| ConfigError("api_key_header is not a header's name".to_owned()))?;
        let secrets = config.headers_env.values().filter_map(|name| variables(name)).chain(key.clone());
        let client = Client::builder()
            .user_agent(concat!("praxa/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(config.idle_timeout_seconds.0)
            .build();
        let credentials = Credentials::new(config, variables)
            .map_err(|error| ConfigError(format!("its credentials cannot be read: {}", root_cause(&*error))));
        Ok(Self {
            outages: Outages::default(),
            client: client.map_err(|error| ConfigError(root_cause(&error)))?,
            headers,
            secrets: secrets.map(Into::into).collect(),
            key: key.map(Into::into),
            credentials: credentials?,
            config: config.clone(),
        })
    }

    pub fn format(&self) -> Format {
        Format { kind: self.config.kind, host: self.config.host }
    }

    /// An empty one. `name` is what the provider calls the model.
    pub fn request(&self, name: &str, model: Option<&ModelConfig>) -> Request {
        let mut extra_body = self.config.extra_body.clone();
        extra_body.extend(model.into_iter().flat_map(|model| model.extra_body.clone()));
        Request {
            model: name.to_owned(),
            extra_body,
            quirks: table::quirks(&self.config, name, model),
            ..Request::default()
        }
    }

    /// Says why the cloud's credentials cannot be had, which a run is not told.
    pub(crate) async fn check_credentials(&self) -> Result<(), String> {
        let Some(credentials) = &self.credentials else { return Ok(()) };
        credentials.headers(&hosting::base_url(&self.config), &[]).await.map(drop)
    }

    /// Dropping the future closes the connection.
    pub async fn call(&self, mut request: Request, mut on_progress: impl FnMut(Progress)) -> Result<Reply, ModelFault> {
        request.fit().map_err(fault::permanent)?;
        let (mut secrets, mut sent) = (self.secrets.clone(), SentRequest::default());
        let outcome = async {
            let response = loop {
                let body = self.format().body(&request);
                sent.sha256 = praxa_json::sha256_hex(&body);
                let response =
                    self.send(hosting::endpoint(&self.config, &request.model), &request, body, &mut secrets).await?;
                let (status, headers) = (response.status(), response.headers().clone());
                if status.is_success() {
                    break response;
                }
                let fault = fault::of_status(status, &headers, &read_text(response, MAX_ERROR_BYTES).await);
                // A refusal is free, so each thing that the request can do without is dropped in turn, once.
                let is_refusal = matches!(status.as_u16(), 400 | 413 | 422);
                let names_images = fault.message.to_lowercase().contains("image");
                if fault.refuses_reasoning && request.forget_reasoning() {
                    sent.without_reasoning = true;
                } else if names_images && request.drop_result_images() {
                    sent.without_result_images = true;
                } else if is_refusal && request.output_schema.take().is_some() {
                    // Servers differ in which schemas they take. The instructions have the schema too.
                    sent.without_schema = true;
                } else if is_refusal && request.drop_result_images() {
                    sent.without_result_images = true;
                } else {
                    return Err(fault);
                }
            };
            let (limit, mut meter) = (request.max_output_tokens, Meter::new(request.max_output_tokens));
            let reply = receive(self.config.kind, response, limit, &mut meter, &mut on_progress).await;
            reply.map_err(|fault| ModelFault { tokens: Some(meter.tokens), ..fault })
        };
        let outcome = outcome.await;
        if request.own_key.is_none() {
            self.outages.note(&request.model, outcome.as_ref().is_err_and(|fault| fault.is_outage));
        }
        match outcome {
            Ok(reply) => Ok(Reply { sent, ..reply }),
            Err(fault) => Err(ModelFault { sent: Some(sent.into()), ..fit_to_show(fault, &secrets) }),
        }
    }

    /// Adds what it authenticates with to `secrets`.
    pub(crate) async fn send(
        &self,
        url: url::Url,
        request: &Request,
        body: Vec<u8>,
        secrets: &mut Vec<SecretString>,
    ) -> Result<Response, ModelFault> {
        let mut headers = HeaderMap::new();
        let traceparent = HeaderValue::try_from(&request.traceparent).ok().filter(|value| !value.is_empty());
        headers.extend(traceparent.map(|value| (HeaderName::from_static("traceparent"), value)));
        headers.extend(self.headers.clone());
        if let Some(key) = request.own_key.as_ref().or(self.key.as_ref()) {
            let name = HeaderName::try_from(hosting::key_header(&self.config, request.own_key.is_some()));
            let name = name.expect("it was checked at start-up");
            let value =
                sensitive(&format!("{}{}", if name == AUTHORIZATION { "Bearer " } else { "" }, key.expose_secret()));
            if request.own_key.is_some() {
                // Or the operator's would pay for a call that is not billed.
                headers.remove(AUTHORIZATION);
            }
            headers.insert(name, value.ok_or_else(|| fault::permanent("The API key has illegal characters."))?);
            secrets.push(key.clone());
        } else if let Some(credentials) = &self.credentials {
            let signed = credentials.headers(&url, &body).await.map_err(|cause| {
                tracing::warn!(cause, "a provider's credentials cannot be had");
                ModelFault { is_outage: true, ..fault::passing("The operator's credentials for it cannot be had.") }
            })?;
            let tokens = ["authorization", "x-amz-security-token"].map(|name| signed.get(name)?.to_str().ok());
            secrets.extend(tokens.into_iter().flatten().map(Into::into));
            headers.extend(signed);
        }

        self.client.post(url).headers(headers).body(body).send().await.map_err(|error| {
            // A request that was taken and never answered may still be billed.
            let tokens = (error.is_timeout() && !error.is_connect()).then(Default::default);
            let cause = root_cause(&error.without_url());
            ModelFault { tokens, is_outage: true, ..fault::passing(format!("The provider did not answer: {cause}.")) }
        })
    }
}

pub(crate) fn fit_to_show(mut fault: ModelFault, secrets: &[SecretString]) -> ModelFault {
    // Of a value such as `Bearer TOKEN`, a provider may quote the token alone.
    for secret in secrets.iter().filter_map(|secret| secret.expose_secret().split_whitespace().last()) {
        fault.message = fault.message.replace(secret, "[redacted]");
    }
    // Cut only now, since a secret that had been cut in two would not have been found.
    let too_long = fault.too_long || !fault.is_busy && fault::tells_of_overflow(&fault.message);
    ModelFault { message: praxa_json::text::clip(&fault.message, 1000), jitter: rand::random(), too_long, ..fault }
}

fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}
