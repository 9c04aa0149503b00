use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use async_nats::{ConnectOptions, Event, ServerAddr, ServerError};
use praxa_config::{Config, process_variables};
use praxa_journal::{Log, NatsClient, troubles};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

/// The process's variables, beneath any that `praxa dev` or a test supplies.
#[derive(Clone, Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| process_variables(name))
    }

    pub fn require(&self, name: &str) -> anyhow::Result<String> {
        self.get(name).with_context(|| format!("the variable {name} is not set"))
    }

    /// A credential that callers present.
    pub fn token(&self, name: &str) -> anyhow::Result<SecretString> {
        let token = self.require(name)?;
        let is_sound = token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic());
        anyhow::ensure!(is_sound, "{name} must be at least 16 printable ASCII characters, without spaces");
        Ok(token.into())
    }
}

/// What a service is started with.
#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    pub environment: Arc<Environment>,
    pub nats: NatsClient,
    /// For the schema `journal`. It connects when first used.
    pub journal_database: sqlx::PgPool,
    pub shutdown: CancellationToken,
    /// How far each projection was last seen to have read.
    pub cursors: Arc<crate::Cache<&'static str, u64>>,
}

impl Context {
    /// Waits only a moment for NATS, so services can start in any order.
    pub async fn new(config: Config, environment: Environment) -> anyhow::Result<Self> {
        // A request that lacks a permission is never answered, and only this says why.
        let options = ConnectOptions::new().retry_on_initial_connect().event_callback(async |event| {
            if let Event::ServerError(ServerError::Other(refusal)) = event
                && refusal.contains("Permissions Violation")
            {
                // The rest of a subject would make each refusal a new trouble.
                troubles::report(format!("NATS says: {}", refusal.split('.').next().unwrap_or_default()));
            }
        });
        let nats = connect_nats(&environment, options).await?;
        _ = tokio::time::timeout(Duration::from_secs(1), nats.flush()).await;
        Ok(Self {
            config: Arc::new(config),
            journal_database: crate::JOURNAL.pool(&environment)?,
            environment: Arc::new(environment),
            nats,
            shutdown: CancellationToken::new(),
            cursors: Arc::new(crate::Cache::new(Duration::from_secs(60))),
        })
    }

    pub async fn open_log(&self) -> anyhow::Result<Log> {
        Ok(Log::new(&self.nats, self.journal_database.clone(), &self.config).await?)
    }

    /// Runs `work` now and again after each pause, until shutdown. A failure is logged when it first appears.
    pub async fn every<E: ToString, F: Future<Output = Result<(), E>>>(
        &self,
        pause: Duration,
        what: &'static str,
        mut work: impl FnMut() -> F,
    ) {
        let repeating = async {
            let mut last_failure = None;
            loop {
                // Boxed, since a service joins many of these, and would otherwise outgrow a thread's stack.
                let failure = Box::pin(work()).await.err().map(|error| error.to_string());
                if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::warn!(error, "{what} failed, and will be tried again");
                }
                last_failure = failure;
                tokio::time::sleep(pause).await;
            }
        };
        self.shutdown.run_until_cancelled(repeating).await;
    }
}

/// `PRAXA_NATS_URL` is one URL or several with commas between them. The first may carry a user and password, or a token.
pub async fn connect_nats(environment: &Environment, mut options: ConnectOptions) -> anyhow::Result<NatsClient> {
    let urls = environment.require("PRAXA_NATS_URL")?;
    let servers = urls.split(',').map(|url| url.trim().parse::<ServerAddr>()).collect::<Result<Vec<_>, _>>();
    let servers = servers.ok().context("PRAXA_NATS_URL is not a list of nats:// URLs")?;
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    options = match (servers[0].username(), servers[0].password()) {
        (Some(user), Some(password)) => options.user_and_password(decoded(user), decoded(password)),
        (Some(token), None) => options.token(decoded(token)),
        (None, _) => options,
    };
    if let Some(path) = environment.get("PRAXA_NATS_NKEY_FILE") {
        let seed = std::fs::read_to_string(path).context("reading PRAXA_NATS_NKEY_FILE")?;
        options = options.nkey(seed.trim().to_owned());
    }
    if let Some(path) = environment.get("PRAXA_NATS_CREDENTIALS_FILE") {
        options = options.credentials_file(path).await.context("reading PRAXA_NATS_CREDENTIALS_FILE")?;
    }
    // Each connection reads these again. Their links stay unresolved, since a renewal deletes what they lead to now.
    let file = |name: &str| {
        let checked = environment.get(name).map(|path| std::fs::File::open(&path).map(|_| PathBuf::from(path)));
        checked.transpose().with_context(|| format!("reading {name}"))
    };
    if let Some(authority) = file("PRAXA_NATS_CA_FILE")? {
        options = options.add_root_certificates(authority).require_tls(true);
    }
    if let Some(certificate) = file("PRAXA_NATS_CERTIFICATE_FILE")? {
        let key = file("PRAXA_NATS_KEY_FILE")?.context("the variable PRAXA_NATS_KEY_FILE is not set")?;
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    // Each follower has a buffer of this size. What overflows it is read from the log instead.
    let options = options.subscription_capacity(1024).ping_interval(Duration::from_secs(5));
    let options = options.reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.min(10) as u64));
    let domain = environment.get("PRAXA_NATS_DOMAIN");
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic() && !b".*>".contains(&byte));
    anyhow::ensure!(domain.as_deref().is_none_or(is_name), "PRAXA_NATS_DOMAIN is a name without spaces, dots, * or >");
    Ok(NatsClient::new(options.connect(servers).await.context("connecting to NATS")?, domain.as_deref()))
}
