//! A client of the public API. Its event streams resume by themselves.

mod events;

use std::time::Duration;

pub use events::Events;
use praxa_contract::{Page, Problem};
pub use reqwest::Method;
use reqwest::{RequestBuilder, Response, Url};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Box<Problem>),
    #[error("the gateway at {url} cannot be reached: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{0}")]
    Unexpected(String),
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.retryable,
            Self::Unreachable { .. } => true,
            Self::Unexpected(_) => false,
        }
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Client {
    pub fn new(base_url: &str, token: &str) -> Result<Self, Error> {
        let base = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| Error::Unexpected("the gateway's URL must start with http:// or https://".to_owned()))?;
        // Streams send heartbeats, so a longer silence is a dead connection.
        let mut http =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(90));
        if matches!(base.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self {
            http: http.build().map_err(|error| Error::Unexpected(error.to_string()))?,
            base,
            token: token.to_owned(),
        })
    }

    /// Each segment is escaped, so an id cannot change the route.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: serde_json::Value = response.json().await.unwrap_or_default();
        Err(match (Problem::deserialize(&body), body["error"]["message"].as_str()) {
            (Ok(problem), _) => Error::Refused(Box::new(problem)),
            (_, Some(message)) => Error::Unexpected(message.to_owned()),
            _ if status.is_server_error() => Error::Unreachable { url: self.origin(), cause: format!("HTTP {status}") },
            _ => Error::Unexpected(format!("{} answered HTTP {status}; is it a Praxa gateway?", self.origin())),
        })
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let body = self.text(request).await?;
        serde_json::from_str(&body)
            .map_err(|error| Error::Unexpected(format!("the gateway's answer cannot be read: {error}")))
    }

    pub async fn text(&self, request: RequestBuilder) -> Result<String, Error> {
        self.send(request).await?.text().await.map_err(|error| self.unreachable(&error))
    }

    pub async fn get<T: DeserializeOwned>(&self, segments: &[&str]) -> Result<T, Error> {
        self.json(self.request(Method::GET, segments)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, segments: &[&str], body: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::POST, segments).json(body)).await
    }

    pub async fn delete(&self, segments: &[&str]) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, segments)).await.map(drop)
    }

    /// Up to `limit` items of a list, over as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(
        &self,
        segments: &[&str],
        filter: &impl Serialize,
        limit: usize,
    ) -> Result<Page<T>, Error> {
        let mut all = Page { data: Vec::new(), next_cursor: None };
        while all.data.len() < limit {
            let request = self
                .request(Method::GET, segments)
                .query(filter)
                .query(&[("limit", (limit - all.data.len()).min(200))]);
            let page: Page<T> = self.json(request.query(&[("cursor", all.next_cursor.take())])).await?;
            all.data.extend(page.data);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() {
                break;
            }
        }
        Ok(all)
    }

    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable { url: self.origin(), cause: praxa_json::text::root_cause(error) }
    }
}
