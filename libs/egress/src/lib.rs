//! The one guard for every URL that a tenant supplies.
//!
//! Addresses are checked inside the resolver, so the address that was checked is the one that is dialled. There are no
//! redirects, no proxy from the environment, and no connections kept from one request to the next.

mod addresses;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

pub use addresses::is_public;
use futures::{FutureExt, future::BoxFuture};
use ipnet::IpNet;
use reqwest::{
    Client, RequestBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::{Host, Url};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Finds a name's addresses.
pub type Lookup = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

/// Never names the address, which would map the operator's network for a tenant.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error("it is not a URL ({0})")]
    Malformed(url::ParseError),
    #[error("it must start with https://")]
    NotHttps,
    #[error("it may not hold a user name or password")]
    HasCredentials,
    #[error("its host is not a public address, and is not in the operator's egress.allow")]
    NotPublic,
}

#[derive(Clone)]
struct Gate {
    allow: Arc<[IpNet]>,
    lookup: Lookup,
    is_encrypted: bool,
}

pub struct Guard {
    /// For plain HTTP, and for HTTPS. A resolver is not told the scheme, so each has its own.
    routes: [(Gate, Client); 2],
}

impl Guard {
    pub fn new(allow: &[IpNet]) -> reqwest::Result<Self> {
        let system = |name: String| {
            async move { Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect()) }.boxed()
        };
        Self::with_lookup(allow, Arc::new(system))
    }

    pub fn with_lookup(allow: &[IpNet], lookup: Lookup) -> reqwest::Result<Self> {
        let route = |is_encrypted| {
            let gate = Gate { allow: allow.into(), lookup: lookup.clone(), is_encrypted };
            let client =
                Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
            client.connect_timeout(CONNECT_TIMEOUT).dns_resolver(gate.clone()).build().map(|client| (gate, client))
        };
        Ok(Self { routes: [route(false)?, route(true)?] })
    }

    /// For when a URL is registered. An HTTPS name that does not resolve yet is let through: each request checks again.
    pub async fn vet(&self, url: &str) -> Result<Url, Refused> {
        let (url, (gate, _)) = self.route(url)?;
        if let Some(Host::Domain(name)) = url.host() {
            match tokio::time::timeout(LOOKUP_TIMEOUT, (gate.lookup)(name.to_owned())).await {
                Ok(Ok(addresses)) => gate.admit(&addresses)?,
                _ if gate.is_encrypted => {}
                _ => return Err(Refused::NotHttps),
            }
        }
        Ok(url)
    }

    pub fn post(&self, url: &str) -> Result<RequestBuilder, Refused> {
        self.client_for(url).map(|(url, client)| client.post(url))
    }

    /// The client is for this URL only.
    pub fn client_for(&self, url: &str) -> Result<(Url, &Client), Refused> {
        self.route(url).map(|(url, (_, client))| (url, client))
    }

    /// A literal address never reaches the resolver, so it is checked here.
    fn route(&self, url: &str) -> Result<(Url, &(Gate, Client)), Refused> {
        let url = Url::parse(url).map_err(Refused::Malformed)?;
        let route = match url.scheme() {
            "http" => &self.routes[0],
            "https" => &self.routes[1],
            _ => return Err(Refused::NotHttps),
        };
        match url.host() {
            _ if !url.username().is_empty() || url.password().is_some() => return Err(Refused::HasCredentials),
            Some(Host::Ipv4(address)) => route.0.admit(&[address.into()])?,
            Some(Host::Ipv6(address)) => route.0.admit(&[address.into()])?,
            Some(Host::Domain(_)) | None => {}
        }
        Ok((url, route))
    }
}

impl Gate {
    /// Every address must pass, but that a name such as `localhost` may have others beside an allowed one.
    fn admit(&self, addresses: &[IpAddr]) -> Result<(), Refused> {
        match addresses.iter().find(|address| !self.passes(**address)) {
            _ if addresses.iter().any(|address| self.is_allowed(*address)) => Ok(()),
            None => Ok(()),
            Some(address) if is_public(*address) => Err(Refused::NotHttps),
            Some(_) => Err(Refused::NotPublic),
        }
    }

    fn passes(&self, address: IpAddr) -> bool {
        self.is_allowed(address) || self.is_encrypted && is_public(address)
    }

    fn is_allowed(&self, address: IpAddr) -> bool {
        self.allow.iter().any(|range| range.contains(&address.to_canonical()))
    }
}

impl Resolve for Gate {
    fn resolve(&self, name: Name) -> Resolving {
        let gate = self.clone();
        Box::pin(async move {
            let addresses = (gate.lookup)(name.as_str().to_owned()).await?;
            gate.admit(&addresses)?;
            let passed = addresses.into_iter().filter(move |address| gate.passes(*address));
            Ok(Box::new(passed.map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}
