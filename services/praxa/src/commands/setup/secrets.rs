//! A file names a secret by its variable: `urlEnv`, `headersEnv` and `oauth.clientSecretEnv`.

use anyhow::{Context, ensure};
use praxa_config::process_variables;
use praxa_contract::draft::DraftKind as Kind;
use reqwest::Url;
use serde_json::{Value, json};

use super::Name;

/// In place of a value that cannot be read back, or must not be shown.
pub const HIDDEN: &str = "(secret)";

fn has_any(kind: Kind) -> bool {
    matches!(kind, Kind::ToolServer | Kind::Webhook)
}

fn take(object: &mut Value, member: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(member)
}

/// Puts each variable's value in its place, and returns the variables that are not set. For those a header or a client's
/// secret is [`HIDDEN`], and the URL is `known_url`.
pub fn fill(kind: Kind, body: &mut Value, known_url: Option<&str>) -> anyhow::Result<Vec<String>> {
    let mut unset = Vec::new();
    if !has_any(kind) {
        return Ok(unset);
    }
    ensure!(body["headers"].is_null(), "headers: a header's value is a secret. Name its variable in headersEnv");
    ensure!(body["oauth"]["clientSecret"].is_null(), "oauth.clientSecret: name its variable in oauth.clientSecretEnv");
    let mut value_of = |variable: &Value, otherwise: Option<&str>| {
        let is_name = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        };
        let name = variable
            .as_str()
            .filter(is_name)
            .context("a member that ends in Env takes a variable's name, in capitals, such as CRM_TOKEN")?;
        let value = process_variables(name).or_else(|| {
            unset.push(name.to_owned());
            otherwise.map(str::to_owned)
        });
        value.map(Value::from).with_context(|| format!("the variable {name} is not set"))
    };
    if let Some(variable) = take(body, "urlEnv") {
        ensure!(body["url"].is_null(), "give either url or urlEnv");
        body["url"] = value_of(&variable, known_url)?;
    }
    if let Some(variables) = take(body, "headersEnv") {
        for (header, variable) in
            variables.as_object().context("headersEnv: takes headers' names, each with a variable's")?
        {
            body["headers"][header] = value_of(variable, Some(HIDDEN))?;
        }
    }
    if let Some(variable) = body.get_mut("oauth").and_then(|oauth| take(oauth, "clientSecretEnv")) {
        body["oauth"]["clientSecret"] = value_of(&variable, Some(HIDDEN))?;
    }
    Ok(unset)
}

/// Whether [`fill`] found every value that the body needs to be stored.
pub fn is_whole(body: &Value) -> bool {
    !body["headers"]
        .as_object()
        .into_iter()
        .flat_map(|headers| headers.values())
        .chain([&body["oauth"]["clientSecret"]])
        .any(|value| value == HIDDEN)
}

/// As it can be printed. A URL often holds a token, so it is cut to its origin and a hash.
pub fn hidden(kind: Kind, body: &Value) -> Value {
    let mut body = body.clone();
    if has_any(kind) {
        body.get_mut("headers")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
            .for_each(|(_, value)| *value = HIDDEN.into());
        body.pointer_mut("/oauth/clientSecret").into_iter().for_each(|value| *value = HIDDEN.into());
        let text = body["url"].as_str().unwrap_or_default();
        if !text.starts_with("mailto:") {
            let origin = Url::parse(text).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
            body["url"] = format!("{origin}/… ({:.8})", praxa_json::sha256_hex(text)).into();
        }
    }
    body
}

/// For a file. Returns the variables that it now names.
pub fn name_variables(Name { kind, id }: &Name, body: &mut Value) -> Vec<String> {
    let mut variables = Vec::new();
    let mut variable = |what: &str| {
        let name = format!("{id}_{what}").to_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        json!(variables.push_mut(name))
    };
    if has_any(*kind) {
        let url = body["url"].as_str().and_then(|url| Url::parse(url).ok()).filter(|url| url.scheme() != "mailto");
        let is_channel = body["format"] == "slack" || body["format"] == "teams";
        if url.is_some_and(|url| is_channel || may_hold_token(&url)) {
            take(body, "url");
            body["urlEnv"] = variable("url");
        }
        for header in take(body, "headers").iter().flat_map(Value::as_object).flat_map(|headers| headers.keys()) {
            body["headersEnv"][header] = variable(header);
        }
        if body.get_mut("oauth").and_then(|oauth| take(oauth, "clientSecret")).is_some() {
            body["oauth"]["clientSecretEnv"] = variable("client_secret");
        }
    }
    variables
}

/// Anything but a plain path of short words, and of versions such as `v2`.
fn may_hold_token(url: &Url) -> bool {
    let is_word =
        |word: &str| word.len() <= 2 || word.len() <= 16 && word.bytes().all(|byte| byte.is_ascii_lowercase());
    url.query().is_some()
        || !url.username().is_empty()
        || url.password().is_some()
        || !url.path().split(['/', '-', '_', '.']).all(is_word)
}
