//! The sections that are a handful of plain settings.

use std::num::{NonZeroU32, NonZeroUsize};

use ipnet::IpNet;
use serde::Deserialize;

use crate::{Dollars, HttpUrl, Seconds};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_steps: NonZeroU32,
    pub max_duration_seconds: Seconds,
    pub reconcile_ttl_seconds: Seconds,
    /// How long a function's call waits to be claimed.
    pub claim_ttl_seconds: Seconds,
    pub question_ttl_seconds: Seconds,
    /// On each scheduler replica.
    pub concurrent_runs: NonZeroUsize,
    /// On each scheduler replica.
    pub concurrent_runs_per_tenant: NonZeroUsize,
    /// Queued and running, over all replicas.
    pub waiting_runs_per_tenant: NonZeroU32,
    /// In flight from each replica, while other tenants are writing too.
    pub appends_per_tenant: Option<NonZeroU32>,
    /// Of large bodies on each gateway replica, and of large prompts on each scheduler replica.
    pub mebibytes_in_flight: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        const {
            Self {
                max_steps: NonZeroU32::new(100).unwrap(),
                max_duration_seconds: Seconds::whole(3600),
                reconcile_ttl_seconds: Seconds::whole(24 * 3600),
                claim_ttl_seconds: Seconds::whole(3600),
                question_ttl_seconds: Seconds::whole(7 * 24 * 3600),
                concurrent_runs: NonZeroUsize::new(4096).unwrap(),
                concurrent_runs_per_tenant: NonZeroUsize::new(256).unwrap(),
                waiting_runs_per_tenant: NonZeroU32::new(10_000).unwrap(),
                appends_per_tenant: None,
                mebibytes_in_flight: NonZeroU32::new(32).unwrap(),
            }
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    pub default_cap_usd: Dollars,
    /// Added to the price of calls on the operator's keys.
    pub margin_percent: u16,
    /// For each model call on a tenant's own key.
    pub own_key_fee_usd: Dollars,
    /// A hold whose run is not admitted within this is released.
    pub admit_within_seconds: Seconds,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            default_cap_usd: Dollars { micros: 1_000_000 },
            margin_percent: 0,
            own_key_fee_usd: Dollars::default(),
            admit_within_seconds: Seconds::whole(15),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Console {
    /// Where people reach the gateway.
    pub url: Option<HttpUrl>,
    /// Where `praxa dev` listens, for the links that no request's origin is at hand for.
    #[serde(skip)]
    pub own_origin: String,
}

impl Console {
    /// `otherwise` is the origin that a request came to.
    pub fn address(&self, otherwise: &str) -> String {
        format!("{}/console", self.base_url(otherwise))
    }

    pub fn base_url<'a>(&'a self, otherwise: &'a str) -> &'a str {
        let base = self.url.as_ref().map_or(otherwise, |url| url.0.as_str()).trim_end_matches('/');
        base.strip_suffix("/console").unwrap_or(base)
    }
}

/// The SMTP server that `mailto:` endpoints are sent through.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    pub host: String,
    /// By default the usual one for `tls`.
    pub port: Option<u16>,
    #[serde(default)]
    pub tls: MailTls,
    pub username: Option<String>,
    pub password_env: Option<String>,
    pub from: String,
    pub allowed_domains: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MailTls {
    #[default]
    Starttls,
    Implicit,
    None,
}

impl Mail {
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_domain = |name: &String| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        };
        if self.username.is_some() != self.password_env.is_some() {
            Err("give both username and password_env, or neither".to_owned())
        } else if self.host.contains([':', '/']) && self.host.parse::<std::net::IpAddr>().is_err() {
            Err("host is only a name. The port goes in port".to_owned())
        } else if self.port == Some(465) && self.tls != MailTls::Implicit {
            Err("port 465 takes tls = \"implicit\"".to_owned())
        } else if self.allowed_domains.is_empty() || !self.allowed_domains.iter().all(is_domain) {
            Err("allowed_domains lists whole domains, such as \"example.com\"".to_owned())
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<String>,
}

impl Cors {
    /// The origins as browsers send them. `None` allows any.
    pub fn allowed(&self) -> Option<Vec<String>> {
        self.origins.iter().map(|origin| Some(url::Url::parse(origin).ok()?.origin().ascii_serialization())).collect()
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let is_origin = |text: &str| HttpUrl::try_from(text.to_owned()).is_ok_and(|url| url.0.path() == "/");
        match self.origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            Some(origin) => Err(format!("{origin:?} is neither * nor an origin such as https://app.example.com")),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    /// Private ranges that tenants' URLs may reach, over plain HTTP too.
    pub allow: Vec<IpNet>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Webhooks {
    pub timeout_seconds: Seconds,
    /// The wait before each retry.
    pub retry_seconds: Vec<Seconds>,
    /// An endpoint that has had nothing but failures for this long is disabled.
    pub disable_after_seconds: Seconds,
    /// How long a delivery is kept once it has succeeded or died.
    pub retention_seconds: Seconds,
}

impl Default for Webhooks {
    fn default() -> Self {
        const DAY: u64 = 24 * 3600;
        Self {
            timeout_seconds: Seconds::whole(15),
            retry_seconds: [5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 43_200].map(Seconds::whole).into(),
            disable_after_seconds: Seconds::whole(3 * DAY),
            retention_seconds: Seconds::whole(30 * DAY),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// Whether the scheduler's MCP client emits Baton events.
    pub emit: bool,
    pub capture_results: bool,
    /// Offers models a tool for reporting what got in their way.
    pub friction_tool: bool,
    /// From when an event arrived.
    pub retention_seconds: Seconds,
    /// A call that has had no end for this long is a signal.
    pub unended_after_seconds: Seconds,
    /// The size of the stream that holds events while the collector is away.
    pub buffer_mebibytes: NonZeroU32,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            emit: true,
            capture_results: true,
            friction_tool: false,
            retention_seconds: Seconds::whole(30 * 24 * 3600),
            unended_after_seconds: Seconds::whole(300),
            buffer_mebibytes: const { NonZeroU32::new(1024).unwrap() },
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Streaming {
    pub heartbeat_seconds: Seconds,
    /// A client that takes no data for this long is disconnected.
    pub stall_timeout_seconds: Seconds,
}

impl Default for Streaming {
    fn default() -> Self {
        Self { heartbeat_seconds: Seconds::whole(5), stall_timeout_seconds: Seconds::whole(30) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// Copies of each JetStream stream.
    pub replicas: usize,
    /// The size of the run log, and again of its object store. Admission stops at 70% of either.
    pub log_mebibytes: NonZeroU32,
    pub file_mebibytes_per_tenant: u32,
    /// Of all tenants together.
    pub file_mebibytes: Option<NonZeroU32>,
    /// How long a commit stays in the stream, at least, before only the archive has it.
    pub keep_in_log_seconds: Seconds,
    /// A finished run's content is erased after this. By default it is kept.
    pub content_retention_seconds: Option<Seconds>,
    /// A finished run is dropped after this, all but its receipt. By default it is kept, as are the next two.
    pub archive_retention_seconds: Option<Seconds>,
    pub usage_retention_seconds: Option<Seconds>,
    pub inbox_retention_seconds: Option<Seconds>,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            replicas: 1,
            keep_in_log_seconds: Seconds::whole(30),
            content_retention_seconds: None,
            archive_retention_seconds: None,
            usage_retention_seconds: None,
            inbox_retention_seconds: None,
            file_mebibytes_per_tenant: 1024,
            file_mebibytes: None,
            log_mebibytes: const { NonZeroU32::new(4096).unwrap() },
        }
    }
}
