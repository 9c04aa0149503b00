//! Which gateway a client command talks to, and as whom.

use std::{fs, time::Duration};

use anyhow::Context;
use backon::Retryable;
use praxa_client::{Client, Error};
use praxa_config::process_variables;
use praxa_contract::Page;
use praxa_service::Environment;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    launch::dev::{DEFAULT_PORT, DevInfo, default_data_dir},
    output::{self, Table},
};

pub struct Connection {
    pub client: Client,
    pub json: bool,
}

impl Connection {
    /// For a route that takes an idempotency key. After a lost reply, asking again finds out, and does nothing twice.
    pub async fn post_once<T: DeserializeOwned>(&self, segments: &[&str], mut body: Value) -> anyhow::Result<T> {
        if body["idempotencyKey"].is_null() {
            body["idempotencyKey"] = praxa_service::random_id::<12>("cli-").into();
        }
        let may_have_arrived = |error: &Error| match error {
            Error::Refused(problem) => problem.status >= 500,
            other => other.is_passing(),
        };
        let pauses = [200, 800, 2000].map(Duration::from_millis).into_iter();
        // A route with no body takes it only as a header.
        let key = body["idempotencyKey"].as_str().filter(|key| praxa_contract::Identifier::is_valid(key));
        let post = || {
            let request = self.client.request(praxa_client::Method::POST, segments).json(&body);
            self.client.json(key.into_iter().fold(request, |request, key| request.header("idempotency-key", key)))
        };
        let outcome = post.retry(pauses).when(may_have_arrived).await;
        if outcome.as_ref().is_err_and(may_have_arrived) {
            let key = &body["idempotencyKey"];
            output::note(format_args!(
                "The request may have been taken. To repeat it safely, add --idempotency-key {key}."
            ));
        }
        Ok(outcome?)
    }

    pub fn for_tenant(json: bool) -> anyhow::Result<Self> {
        Self::new("PRAXA_API_KEY", |dev| dev.api_key, json)
    }

    pub fn for_operator(json: bool) -> anyhow::Result<Self> {
        Self::new("PRAXA_OPERATOR_TOKEN", |dev| dev.operator_token, json)
    }

    fn new(variable: &str, credential_of: fn(DevInfo) -> String, json: bool) -> anyhow::Result<Self> {
        let (given_url, dev) = (process_variables("PRAXA_URL"), local_dev());
        let url =
            given_url.or(dev.as_ref().map(|dev| dev.url.clone())).unwrap_or(format!("http://127.0.0.1:{DEFAULT_PORT}"));
        // The development credentials are for that gateway only, and are never sent to another.
        let credential =
            process_variables(variable).or(dev.filter(|dev| dev.url == url.trim_end_matches('/')).map(credential_of));
        let credential = credential.with_context(|| format!("start `praxa dev`, or set PRAXA_URL and {variable}"))?;
        Ok(Self { client: Client::new(&url, &credential)?, json })
    }

    /// The value as JSON if that was asked for, else as `render` writes it.
    pub fn show<T: Serialize>(&self, value: &T, render: impl FnOnce(&T) -> anyhow::Result<()>) -> anyhow::Result<()> {
        if self.json { output::print_json(value) } else { render(value) }
    }

    pub async fn delete(&self, segments: &[&str]) -> anyhow::Result<()> {
        self.client.delete(segments).await?;
        let id = segments.last().copied().unwrap_or_default();
        self.show(&serde_json::json!({"id": id, "deleted": true}), |_| output::print(format_args!("Removed {id}.")))
    }

    pub fn show_page<T: Serialize, const N: usize>(
        &self,
        page: &Page<T>,
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        self.show(page, |page| Table::new(headings, page.data.iter().map(row)).print())?;
        if page.next_cursor.is_some() && !self.json {
            output::note("There are more. Raise --limit to see them.");
        }
        Ok(())
    }
}

pub fn local_dev() -> Option<DevInfo> {
    serde_json::from_str(&fs::read_to_string(default_data_dir().ok()?.join("dev.json")).ok()?).ok()
}

/// The variables that name the stores, else those of `praxa dev`. The two are never mixed.
pub fn stores() -> Environment {
    let names = ["PRAXA_DATABASE_URL", "PRAXA_NATS_URL"];
    let dev = local_dev().filter(|_| names.iter().all(|name| process_variables(name).is_none()));
    Environment(
        dev.into_iter()
            .flat_map(|dev| names.map(str::to_owned).into_iter().zip([dev.database_url, dev.nats_url]))
            .collect(),
    )
}
