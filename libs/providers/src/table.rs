//! The table of models, and how the configuration overrides it.

use std::{collections::HashMap, sync::LazyLock};

use praxa_config::{Config, Dollars, ModelConfig, ProviderConfig, ProviderKind, QuirkChanges, Quirks};
use praxa_run::events::{Price, PriceTier};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, json};
use wildmatch::WildMatch;

use crate::hosting;

pub(crate) static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("table.toml")).expect("the table is well formed"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    pub date: String,
    prices: HashMap<String, Listed>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listed {
    pub context: u64,
    pub usd: [Dollars; 4],
    tier: Option<(u64, [Dollars; 4])>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Row {
    names: Option<Vec<Pattern>>,
    except: Vec<Pattern>,
    kinds: Option<Vec<ProviderKind>>,
    /// Each as `HOST:PORT`.
    addresses: Option<Vec<Pattern>>,
    quirks: QuirkChanges,
    warning: Option<String>,
    /// A warning for a model whose window is not stated.
    without_context: Option<String>,
}

#[derive(Deserialize)]
#[serde(from = "String")]
struct Pattern(WildMatch);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

/// Without what clouds and routers put around it: `us.anthropic.NAME-20260101-v1:0`, `anthropic/NAME`, `NAME@default`.
fn plain_name(name: &str) -> String {
    static AROUND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(.*/)?(.*(anthropic|openai)\.)?|(-[0-9]{4}-?[0-9]{2}-?[0-9]{2})?(-v[0-9]+)?([@:].*)?$")
            .expect("a valid pattern")
    });
    let name = AROUND.replace_all(name, "").to_lowercase();
    if name.starts_with("claude") { name.replace('.', "-") } else { name }
}

pub(crate) fn listed(name: &str) -> Option<&'static Listed> {
    TABLE.prices.get(name).or_else(|| TABLE.prices.get(&plain_name(name)))
}

fn known_name(model: &ModelConfig) -> &str {
    model.known_as.as_ref().unwrap_or(&model.name)
}

fn rows(provider: &ProviderConfig, name: &str) -> impl Iterator<Item = &'static Row> {
    let (name, url, kind) = (plain_name(name), hosting::base_url(provider), provider.kind);
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
    let any = |patterns: &[Pattern], text: &str| patterns.iter().any(|pattern| pattern.0.matches(text));
    TABLE.rows.iter().filter(move |row| {
        row.names.as_ref().is_none_or(|names| any(names, &name))
            && !any(&row.except, &name)
            && row.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
            && row.addresses.as_ref().is_none_or(|addresses| any(addresses, &address))
    })
}

/// The table's, then the provider's, then the model's. A run may outlive its model's place in the configuration.
pub(crate) fn quirks(provider: &ProviderConfig, name: &str, model: Option<&ModelConfig>) -> Quirks {
    let mut members =
        Map::from_iter(rows(provider, model.map_or(name, known_name)).flat_map(|row| row.quirks.0.clone()));
    let own_keys = [
        ("max_tokens_member", json!(provider.max_tokens_member)),
        ("response_format_with_tools", json!(provider.response_format_with_tools)),
        ("always_send_reasoning", json!(provider.always_send_reasoning)),
    ];
    members.extend(own_keys.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
    members.extend(provider.quirks.0.clone());
    members.extend(model.into_iter().flat_map(|model| model.quirks.0.clone()));
    Quirks::deserialize(members).expect("each change was checked as it was read")
}

pub fn reads_pdfs(config: &Config, model: &ModelConfig) -> bool {
    quirks(&config.providers[&model.provider], &model.name, Some(model)).pdfs
}

/// A model's price, and its tiers. What the configuration leaves out keeps the ratio that it has in the table.
///
/// For a model that is not there, it errs on the operator's side: a read as plain input, and Anthropic's write premium.
pub fn prices(provider: &ProviderConfig, model: &ModelConfig) -> (Price, Vec<PriceTier>) {
    let listed = listed(known_name(model));
    let scaled = |micros: u64, to: u64, from: u64| {
        u64::try_from((u128::from(micros) * u128::from(to)).div_ceil(from.max(1).into())).unwrap_or(u64::MAX)
    };
    let write = if provider.kind == ProviderKind::Anthropic { 5 } else { 4 };
    let usual = listed.map_or([4, 0, 4, write], |listed| listed.usd.map(|price| price.micros));
    let fill = |input: Dollars, output: Dollars, read: Option<Dollars>, write: Option<Dollars>| Price {
        input: input.micros,
        output: output.micros,
        cache_read: read.map_or(scaled(input.micros, usual[2], usual[0]), |price| price.micros),
        cache_write: write.map_or(scaled(input.micros, usual[3], usual[0]), |price| price.micros),
    };
    let base = fill(
        model.input_usd_per_mtok,
        model.output_usd_per_mtok,
        model.cache_read_usd_per_mtok,
        model.cache_write_usd_per_mtok,
    );
    let tiers = match &model.price_tiers {
        Some(stated) => Vec::from_iter(stated.iter().map(|tier| {
            let (read, write) = (tier.cache_read_usd_per_mtok, tier.cache_write_usd_per_mtok);
            (tier.above_input_tokens.get(), fill(tier.input_usd_per_mtok, tier.output_usd_per_mtok, read, write))
        })),
        None => Vec::from_iter(listed.and_then(|listed| listed.tier).map(|(above, usd)| {
            let raised = |micros, kind: usize| scaled(micros, usd[kind].micros, usual[kind]);
            let (input, output) = (raised(base.input, 0), raised(base.output, 1));
            let (cache_read, cache_write) = (raised(base.cache_read, 2), raised(base.cache_write, 3));
            (above, Price { input, output, cache_read, cache_write })
        })),
    };
    let tier = |(above_input_tokens, price)| PriceTier { above_input_tokens, price: Some(price) };
    (base, tiers.into_iter().map(tier).collect())
}

/// What is allowed of the models' settings, but seldom meant.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    for (id, model) in &config.models {
        let (provider, name) = (&config.providers[&model.provider], known_name(model));
        let mut warn = |text: &str| warnings.push(format!("models.{id}: {text}."));
        for row in rows(provider, name) {
            let no_window = row.without_context.iter().filter(|_| model.context_tokens.is_none());
            row.warning.iter().chain(no_window).for_each(|text| warn(text));
        }
        let may_be_paid = listed(name).is_some()
            || provider.api_key_env.is_some()
            || provider.auth() != praxa_config::ProviderAuth::Key
            || !provider.headers_env.is_empty()
            || !hosting::is_private(&hosting::base_url(provider));
        if may_be_paid && model.input_usd_per_mtok.micros == 0 && model.output_usd_per_mtok.micros == 0 {
            warn("it is priced at zero, but looks like a paid model. No cap holds it until it has a price");
        }
        if model.known_as.is_some() && listed(name).is_none() && model.price_tiers.is_none() {
            warn(&format!("the table of {} has no prices for {name}. Mend known_as, or state price_tiers", TABLE.date));
        }
    }
    warnings
}
