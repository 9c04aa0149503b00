//! The one form of each definition, in which two that mean the same are equal.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use praxa_client::Client;
use praxa_contract::{
    AgentName,
    budget::BudgetRequest,
    catalog::{AgentDefinition, ToolServerRequest},
    draft::DraftKind as Kind,
    policy::Pack,
    schedule::{Schedule, ScheduleRequest},
    webhook::WebhookFormat,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{FOLDERS, Name, secrets::HIDDEN};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Webhook {
    url: String,
    format: Option<WebhookFormat>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    events: Vec<String>,
    #[serde(default)]
    rules: Vec<String>,
    #[serde(default)]
    approvers: Vec<String>,
    enabled: Option<bool>,
}

fn typed<T: DeserializeOwned>(value: &Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}"))
}

pub fn normal(kind: Kind, value: &Value) -> anyhow::Result<Value> {
    Ok(match kind {
        Kind::Pack => json!(Pack { version: None, warnings: None, ..typed(value)? }),
        Kind::Budget => json!(typed::<BudgetRequest>(value)?),
        Kind::Schema => value.clone(),
        Kind::ToolServer => {
            let server: ToolServerRequest = typed(value)?;
            json!(ToolServerRequest { oauth: server.oauth.filter(|oauth| json!(oauth) != json!({})), ..server })
        }
        Kind::Agent => json!(typed::<AgentDefinition>(value)?),
        Kind::Webhook => {
            let hook: Webhook = typed(value)?;
            let Ok(url) = reqwest::Url::parse(&hook.url) else { bail!("url: is not a URL") };
            let (url, usual) = if url.scheme() == "mailto" {
                (hook.url.trim().to_owned(), WebhookFormat::Mail)
            } else {
                (url.into(), WebhookFormat::Json)
            };
            json!(Webhook { url, format: hook.format.or(Some(usual)), enabled: hook.enabled.or(Some(true)), ..hook })
        }
        Kind::Schedule => json!(typed::<ScheduleRequest>(value)?.in_full()),
    })
}

pub fn no_pack() -> Value {
    json!(Pack::default())
}

fn picked(listed: &Value, members: &[&str]) -> Value {
    members.iter().filter_map(|name| Some((*name, listed.get(name)?.clone()))).collect()
}

/// What the tenant has now.
pub struct Current {
    /// Secrets are [`HIDDEN`].
    pub definitions: BTreeMap<Name, Value>,
    pub pack_version: u64,
    pub schedules: BTreeMap<Name, Schedule>,
}

pub async fn current(client: &Client) -> anyhow::Result<Current> {
    let mut schedules = BTreeMap::new();
    let pack: Value = client.get(&["v1", "policy"]).await?;
    let stored = Some(normal(Kind::Pack, &pack)?).filter(|pack| *pack != no_pack());
    let mut current = BTreeMap::from_iter(stored.map(|pack| (Name { kind: Kind::Pack, id: "pack".to_owned() }, pack)));
    for (kind, folder) in FOLDERS {
        for listed in client.list::<Value>(&["v1", folder], &(), usize::MAX).await?.data {
            let definition = match kind {
                Kind::Budget => picked(&listed, &["capMicros", "period", "per"]),
                Kind::Pack | Kind::Schema => listed["schema"].clone(),
                Kind::ToolServer => {
                    let mut server = picked(
                        &listed,
                        &["url", "trustAnnotations", "auth", "oauth", "timeoutSeconds", "maxResultBytes"],
                    );
                    server["headers"] =
                        typed::<Vec<String>>(&listed["headerNames"])?.into_iter().map(|name| (name, HIDDEN)).collect();
                    if listed["hasClientSecret"] == true {
                        server["oauth"]["clientSecret"] = HIDDEN.into();
                    }
                    server
                }
                Kind::Agent => listed["definition"].clone(),
                Kind::Webhook => {
                    picked(&listed, &["url", "format", "description", "events", "rules", "approvers", "enabled"])
                }
                Kind::Schedule => json!(typed::<Schedule>(&listed)?.definition),
            };
            let id = listed["id"].as_str().or(listed["name"].as_str()).unwrap_or_default().to_owned();
            if kind == Kind::Schedule {
                schedules.insert(Name { kind, id: id.clone() }, typed(&listed)?);
            }
            current.insert(Name { kind, id }, normal(kind, &definition)?);
        }
    }
    Ok(Current { definitions: current, pack_version: pack["version"].as_u64().unwrap_or_default(), schedules })
}

/// What a definition names of the others, each with where.
pub fn references(kind: Kind, body: &Value) -> Vec<(String, Name)> {
    let of_task =
        [("task/agentId", Kind::Agent), ("task/output/schemaId", Kind::Schema), ("policy/budgetId", Kind::Budget)];
    let places = match kind {
        Kind::Agent => {
            let delegates = (0..body["agents"].as_array().map_or(0, Vec::len))
                .map(|place| (format!("/agents/{place}"), Kind::Agent));
            delegates.chain([("/policy/budgetId".to_owned(), Kind::Budget)]).collect()
        }
        Kind::Schedule => {
            let task = if body["batch"].is_null() { "/request" } else { "/batch/request" };
            of_task.map(|(member, kind)| (format!("{task}/{member}"), kind)).into()
        }
        _ => Vec::new(),
    };
    let named = |(place, kind): (String, Kind)| {
        Some(Name { kind, id: AgentName::split(body.pointer(&place)?.as_str()?).0.to_owned() })
            .map(|name| (place, name))
    };
    places.into_iter().filter_map(named).collect()
}
