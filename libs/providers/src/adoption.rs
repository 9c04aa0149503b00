//! Taking a model from the environment, for `praxa dev` without a configuration file.

use std::num::NonZeroU64;

use praxa_config::{Config, ConfigError, HttpUrl, Variables};
use serde_json::json;

use crate::{
    hosting::is_private,
    table::{self, TABLE},
};

pub const NO_MODEL_ADVICE: &str = "No model is configured. Set ANTHROPIC_API_KEY or OPENAI_API_KEY; or OPENAI_BASE_URL or \
    OLLAMA_HOST, with PRAXA_MODEL; or name one under [models] in the file given to --config.";

const KNOWN_MAX_OUTPUT_TOKENS: u64 = 16_384;
/// Ollama's default on a machine with less than 24 GiB of video memory.
const OLLAMA_CONTEXT_TOKENS: u64 = 4096;

#[derive(Default)]
struct Source {
    kind: &'static str,
    base_url: Option<String>,
    key_variable: Option<&'static str>,
    default_model: Option<&'static str>,
    is_local: bool,
    is_ollama: bool,
}

/// Does nothing if a model is configured, or the environment names none.
pub fn adopt_model(config: &mut Config, variables: Variables<'_>) -> Result<(), ConfigError> {
    let named = variables("PRAXA_MODEL");
    let Some(source) = source(variables, named.as_deref())?.filter(|_| config.models.is_empty()) else {
        return Ok(());
    };
    let name = named.or(source.default_model.map(str::to_owned));
    let name = name.ok_or_else(|| ConfigError("set PRAXA_MODEL to the name of a model on that server".to_owned()))?;

    // A private address with a key may be a company's gateway to a paid model.
    let known = table::listed(&name).filter(|_| !source.is_local || source.key_variable.is_some());
    let prices = match (variables("PRAXA_MODEL_PRICE"), known) {
        (Some(price), _) => parse_price(&price)?,
        (None, Some(known)) => known.usd.map(|price| price.micros as f64 / 1e6).into(),
        (None, None) if source.is_local => vec![0.0; 4],
        (None, None) => {
            return Err(ConfigError(format!(
                "{name} is not in the price table of {}. Set PRAXA_MODEL_PRICE=IN,OUT, in dollars for a million tokens",
                TABLE.date
            )));
        }
    };
    let mut provider = json!({"kind": source.kind, "base_url": source.base_url, "api_key_env": source.key_variable});
    if source.kind == "openai" && source.base_url.is_none() {
        provider["kind"] = json!("openai-responses");
    }
    let mut model = json!({
        "provider": source.kind,
        "name": name,
        "input_usd_per_mtok": prices[0],
        "output_usd_per_mtok": prices[1],
        "cache_read_usd_per_mtok": prices.get(2),
        "cache_write_usd_per_mtok": prices.get(3),
        "require_first_tool_call": variables("PRAXA_REQUIRE_FIRST_TOOL_CALL").is_some_and(|value| value == "1"),
    });
    let count = |name: &str| {
        let parsed = variables(name).map(|text| text.parse::<NonZeroU64>()).transpose();
        parsed
            .map(|count| count.map(u64::from))
            .map_err(|_| ConfigError(format!("{name} must be a whole number above 0")))
    };
    let mut context_tokens = count("PRAXA_CONTEXT_TOKENS")?.or(known.map(|known| known.context));
    if source.is_ollama {
        provider["quirks"] = json!({"pdfs": false});
        context_tokens = context_tokens.or(count("OLLAMA_CONTEXT_LENGTH").ok().flatten()).or_else(|| {
            let remark =
                "Ollama's window is taken to be 4,096 tokens. If `ollama ps` shows more, set PRAXA_CONTEXT_TOKENS.";
            config.remarks.push(remark.to_owned());
            Some(OLLAMA_CONTEXT_TOKENS)
        });
    }
    model["context_tokens"] = json!(context_tokens);
    if let Some(limit) = count("PRAXA_MAX_OUTPUT_TOKENS")?.or(known.map(|_| KNOWN_MAX_OUTPUT_TOKENS)) {
        model["max_output_tokens"] = json!(limit);
    }
    let invalid = |error: serde_json::Error| ConfigError(format!("the model from the environment: {error}"));
    config.providers.entry(source.kind.to_owned()).or_insert(serde_json::from_value(provider).map_err(invalid)?);
    config.models.insert(name.clone(), serde_json::from_value(model).map_err(invalid)?);
    config.lanes.insert("default".to_owned(), vec![name]);
    Ok(())
}

fn source(variables: Variables<'_>, model: Option<&str>) -> Result<Option<Source>, ConfigError> {
    let set = |name: &'static str| variables(name).map(|_| name);
    let mut sources = Vec::new();
    if let Some(key_variable) = set("ANTHROPIC_API_KEY") {
        sources.push(Source {
            kind: "anthropic",
            base_url: variables("ANTHROPIC_BASE_URL"),
            key_variable: Some(key_variable),
            default_model: Some("claude-sonnet-5-5"),
            ..Source::default()
        });
    }
    let base_url = variables("OPENAI_BASE_URL");
    if base_url.is_some() || set("OPENAI_API_KEY").is_some() {
        let url = base_url.clone().map(HttpUrl::try_from).transpose();
        let is_local = url
            .map_err(|fault| ConfigError(format!("OPENAI_BASE_URL: {fault}")))?
            .is_some_and(|url| is_private(&url.0));
        let default_model = set("OPENAI_API_KEY").map(|_| "gpt-5.4-mini");
        sources.push(Source {
            kind: "openai",
            base_url,
            key_variable: set("OPENAI_API_KEY"),
            default_model,
            is_local,
            is_ollama: false,
        });
    }
    if let Some(host) = variables("OLLAMA_HOST") {
        let host = host.trim_end_matches('/');
        let origin = match (host.contains("://"), host.contains(':')) {
            (true, _) => host.to_owned(),
            (false, true) => format!("http://{host}"),
            (false, false) => format!("http://{host}:11434"),
        };
        let base_url = Some(format!("{origin}/v1"));
        sources.push(Source { kind: "openai", base_url, is_local: true, is_ollama: true, ..Source::default() });
    }
    // With several set, the model's name says which is meant.
    let fits = |source: &Source| match model {
        Some(name) if name.starts_with("claude") => source.kind == "anthropic",
        Some(name) if name.starts_with("gpt") => source.kind == "openai",
        Some(_) => source.kind == "openai" && source.base_url.is_some(),
        None => true,
    };
    let chosen = sources.iter().position(fits).unwrap_or(0);
    Ok(sources.into_iter().nth(chosen))
}

fn parse_price(text: &str) -> Result<Vec<f64>, ConfigError> {
    let prices = text.split(',').map(|price| price.trim().parse()).collect::<Result<Vec<f64>, _>>();
    prices
        .ok()
        .filter(|prices| matches!(prices.len(), 2 | 4) && prices.iter().all(|price| price.is_finite()))
        .ok_or_else(|| {
            let advice = "PRAXA_MODEL_PRICE must be two prices in dollars, such as 0.15,0.60, or four with the cache's";
            ConfigError(advice.to_owned())
        })
}
