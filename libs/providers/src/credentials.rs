//! The clouds' own credentials. Each library finds, caches and renews them.

use std::{sync::Arc, time::Duration};

use azure_core::credentials::TokenCredential;
use azure_identity::{
    ClientSecretCredential, DeveloperToolsCredential, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential,
};
use google_cloud_auth::credentials::{self as google, CacheableResource};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use praxa_config::{Host, ProviderAuth, ProviderConfig, Variables, required_variable};
use praxa_json::text::root_cause;
use reqsign_aws_v4::{DefaultCredentialProvider, PercentEncodingMode, RequestSigner};
use reqsign_core::{Context, OsEnv, Signer};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(20);
const ENTRA_SCOPE: &str = "https://ai.azure.com/.default";

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) enum Credentials {
    Google(google::Credentials),
    Entra { source: Arc<dyn TokenCredential>, scope: String },
    Aws(Signer<reqsign_aws_v4::Credential>),
}

impl Credentials {
    /// `None` for a key.
    pub fn new(config: &ProviderConfig, variables: Variables<'_>) -> Result<Option<Self>, Failure> {
        Ok(Some(match config.auth() {
            ProviderAuth::Key => return Ok(None),
            ProviderAuth::Google => {
                let scopes = ["https://www.googleapis.com/auth/cloud-platform"];
                Self::Google(google::Builder::default().with_scopes(scopes).build()?)
            }
            ProviderAuth::Entra => {
                let scope = config.entra_scope.as_deref().unwrap_or(ENTRA_SCOPE).to_owned();
                Self::Entra { source: entra(variables)?, scope }
            }
            ProviderAuth::Aws => Self::Aws(aws(config)?),
        }))
    }

    /// The error is for the operator's eyes only.
    pub async fn headers(&self, url: &Url, body: &[u8]) -> Result<HeaderMap, String> {
        match tokio::time::timeout(PATIENCE, self.fetch(url, body)).await {
            Ok(Ok(mut headers)) => {
                headers.values_mut().for_each(|value| value.set_sensitive(true));
                Ok(headers)
            }
            Ok(Err(error)) => Err(root_cause(&*error)),
            Err(_) => Err(format!("none were found in {PATIENCE:?}")),
        }
    }

    async fn fetch(&self, url: &Url, body: &[u8]) -> Result<HeaderMap, Failure> {
        match self {
            Self::Google(credentials) => match credentials.headers(Default::default()).await? {
                CacheableResource::New { data, .. } => Ok(data),
                CacheableResource::NotModified => Err("Google's library gave no headers".into()),
            },
            Self::Entra { source, scope } => {
                let token = source.get_token(&[scope], None).await?.token;
                Ok(HeaderMap::from_iter([(
                    AUTHORIZATION,
                    HeaderValue::try_from(format!("Bearer {}", token.secret()))?,
                )]))
            }
            Self::Aws(signer) => {
                let request =
                    http::Request::post(url.as_str()).header("x-amz-content-sha256", praxa_json::sha256_hex(body));
                let (mut parts, ()) = request.body(())?.into_parts();
                signer.sign(&mut parts, None).await?;
                Ok(parts.headers)
            }
        }
    }
}

/// Microsoft's library has no chain, so the variables choose, as they do in its other SDKs.
fn entra(variables: Variables<'_>) -> Result<Arc<dyn TokenCredential>, Failure> {
    Ok(if let Some(secret) = variables("AZURE_CLIENT_SECRET") {
        let tenant = required_variable("AZURE_TENANT_ID", variables)?;
        ClientSecretCredential::new(&tenant, required_variable("AZURE_CLIENT_ID", variables)?, secret.into(), None)?
    } else if variables("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        WorkloadIdentityCredential::new(None)?
    } else if variables("AZURE_TOKEN_CREDENTIALS").is_some_and(|choice| choice == "dev") {
        DeveloperToolsCredential::new(None)?
    } else {
        let user_assigned_id = variables("AZURE_CLIENT_ID").map(UserAssignedId::ClientId);
        ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
            user_assigned_id,
            ..Default::default()
        }))?
    })
}

fn aws(config: &ProviderConfig) -> Result<Signer<reqsign_aws_v4::Credential>, Failure> {
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(2)).build()?;
    let context = Context::new()
        .with_env(OsEnv)
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(client))
        .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
        .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider);
    let service = if config.host == Some(Host::BedrockMantle) { "bedrock-mantle" } else { "bedrock" };
    // Every service but S3 signs the path encoded twice.
    let signer = RequestSigner::new(service, config.region.as_deref().unwrap_or_default())
        .with_percent_encoding_mode(PercentEncodingMode::Double);
    Ok(Signer::new(context, DefaultCredentialProvider::new(), signer))
}
