//! The lane and the prices that a run is admitted with.

use praxa_config::{Config, ModelConfig};
use praxa_contract::{ErrorCode, Problem};
use praxa_json::canonical_hash;
use praxa_providers::NO_MODEL_ADVICE;
use praxa_run::{
    MAX_CALLS_PER_STEP, MAX_JUDGEMENTS, MAX_TAKEOVERS, allows_tool,
    events::{Admitted, Embedder, Model, Price, PriceTier, PriceTiers, Pricing, Proposer, Tokens},
    library, money,
};
use serde_json::{Value, json};

/// `member` is where the request has the name.
pub fn lane_named<'a>(
    config: &'a Config,
    member: &str,
    name: &str,
) -> Result<Vec<(&'a str, &'a ModelConfig)>, Problem> {
    config.lane(name).ok_or_else(|| {
        let known: Vec<_> = config.lanes.keys().chain(config.models.keys()).map(String::as_str).collect();
        Problem::invalid_field(member, format!("{name:?} is no model or lane; there are: {}", known.join(", ")))
    })
}

/// Their tiers go into `pricing`.
pub fn price_lane(
    config: &Config,
    member: &str,
    name: &str,
    own_providers: &[String],
    pricing: &mut Pricing,
) -> Result<Vec<(Model, Price)>, Problem> {
    let priced = lane_named(config, member, name)?.into_iter().map(|(id, model)| {
        let own_key = own_providers.contains(&model.provider);
        let (max_attempts, max_attempts_when_busy) = config.providers[&model.provider].attempts();
        let frozen = Model {
            id: id.to_owned(),
            provider: model.provider.clone(),
            name: model.name.clone(),
            max_output_tokens: model.max_output_tokens.get(),
            context_tokens: model.context_tokens.map_or(0, Into::into),
            max_attempts,
            max_attempts_when_busy,
            own_key,
        };
        let (price, tiers) = prices(config, model, if own_key { 0 } else { config.billing.margin_percent });
        if !tiers.is_empty() {
            pricing.tiers.insert(id.to_owned(), PriceTiers { tiers });
        }
        (frozen, price)
    });
    Ok(priced.collect())
}

/// `asked` is the request's member that names a model or lane, and its value.
pub fn freeze_lane(
    config: &Config,
    tenant: &str,
    asked: Option<&(&str, String)>,
    own_providers: &[String],
    terms: &mut Admitted,
) -> Result<(), Problem> {
    let mut pricing = Pricing {
        version: price_version(config),
        own_key_fee_micros: config.billing.own_key_fee_usd.micros,
        ..terms.pricing.take().unwrap_or_default()
    };
    if terms.proposer() != Proposer::Caller {
        if config.models.is_empty() {
            return Err(Problem::new(ErrorCode::ProviderFailed, NO_MODEL_ADVICE).with_status(503));
        }
        let (member, name) = asked.map_or(("policy.model", "default"), |(member, name)| (member, name));
        (terms.models, pricing.models) =
            price_lane(config, member, name, own_providers, &mut pricing)?.into_iter().unzip();
    }
    let has_memory = terms.memory.as_ref().is_some_and(|memory| memory.read && !memory.scopes.is_empty());
    let searches = has_memory || terms.indexes || library::all_collections(terms).next().is_some();
    if let Some(model) = config.embedding.as_ref().filter(|_| searches) {
        terms.embedder = Some(Embedder { id: praxa_providers::embedder_id(model), name: model.name.clone() });
        pricing.embedding_micros = with_margin(model.input_usd_per_mtok.micros, config.billing.margin_percent);
    }
    let filter = terms.tools.clone().unwrap_or_default();
    let is_offered = |tool: &str| {
        let server = tool.split_once('.').and_then(|(server, _)| config.tools.get(server));
        server.is_some_and(|server| server.serves(tenant)) && allows_tool(&filter, tool)
    };
    pricing.tool_micros = tool_prices(config).filter(|(tool, _)| is_offered(tool)).collect();
    terms.pricing = Some(pricing);
    Ok(())
}

/// Every step at its dearest, with every attempt used. Unbounded for a priced model whose context is unknown,
/// and for a run that can have children.
pub fn most_it_could_bill(terms: &Admitted) -> u64 {
    let pricing = terms.pricing.clone().unwrap_or_default();
    let dearest_call = |(model, price): (&Model, &Price)| {
        let input = if model.context_tokens == 0 { u64::MAX } else { model.context_tokens };
        let tokens = Tokens { input, output: model.max_output_tokens, ..Tokens::default() };
        let prices = money::tiers(&pricing, model, input).chain([*price]);
        let dearest = prices.map(|price| money::cost(money::at_dearest_input(price), tokens)).max().unwrap_or(0);
        if model.own_key { pricing.own_key_fee_micros } else { dearest }
    };
    let model_call = terms.models.iter().zip(&pricing.models).map(dearest_call).max().unwrap_or(0);
    let tool_call = match terms.proposer() {
        Proposer::Unspecified => pricing.tool_micros.values().copied().max().unwrap_or(0),
        Proposer::Caller => return pricing.tool_micros.values().copied().max().unwrap_or(0),
        Proposer::ModelForClient => 0,
    };

    let team = terms.prompt.as_ref().map_or(&[][..], |prompt| &prompt.team);
    if team.iter().any(|agent| !agent.delegates.is_empty()) {
        let team_models = team.iter().flat_map(|agent| &agent.models);
        let team_calls =
            team_models.filter_map(|model| Some(dearest_call((model, pricing.team_models.get(&model.id)?))));
        return if team_calls.chain([model_call, tool_call]).all(|micros| micros == 0) { 0 } else { u64::MAX };
    }
    let judged = terms.prompt.as_ref().is_some_and(|prompt| !prompt.acceptance.is_empty());
    let steps = u64::from(terms.limits.unwrap_or_default().max_steps) + if judged { MAX_JUDGEMENTS as u64 } else { 0 };
    let attempts: u64 =
        terms.models.iter().map(|model| u64::from(model.max_attempts.max(model.max_attempts_when_busy))).sum();
    let models = model_call.saturating_mul(steps * attempts + u64::from(MAX_TAKEOVERS));
    models.saturating_add(tool_call.saturating_mul(steps * MAX_CALLS_PER_STEP as u64))
}

/// A model can search as often as it likes. The scheduler embeds no more than the hold pays for.
pub fn most_it_could_embed(terms: &Admitted) -> u64 {
    const SEARCH_TOKENS: u64 = 60_000;
    const INDEXING_TOKENS: u64 = 400_000;
    match terms.proposer() {
        Proposer::Caller => library::embedding_cost(terms, if terms.indexes { INDEXING_TOKENS } else { SEARCH_TOKENS }),
        _ => library::embedding_cost(terms, u64::MAX),
    }
}

fn with_margin(micros: u64, percent: u16) -> u64 {
    u64::try_from((u128::from(micros) * (100 + u128::from(percent))).div_ceil(100)).unwrap_or(u64::MAX)
}

fn prices(config: &Config, model: &ModelConfig, margin_percent: u16) -> (Price, Vec<PriceTier>) {
    let charged = |micros: u64| with_margin(micros, margin_percent);
    let with_margin = |price: Price| Price {
        input: charged(price.input),
        output: charged(price.output),
        cache_read: charged(price.cache_read),
        cache_write: charged(price.cache_write),
    };
    let (price, tiers) = praxa_providers::prices(&config.providers[&model.provider], model);
    (
        with_margin(price),
        tiers.into_iter().map(|tier| PriceTier { price: tier.price.map(with_margin), ..tier }).collect(),
    )
}

fn tool_prices(config: &Config) -> impl Iterator<Item = (String, u64)> {
    config.tools.iter().flat_map(|(server, tools)| {
        tools
            .overrides
            .iter()
            .filter_map(move |(tool, said)| Some((format!("{server}.{tool}"), said.price_usd?.micros)))
    })
}

/// Changes whenever any price that a tenant pays does.
fn price_version(config: &Config) -> String {
    let models = config.models.iter().map(|(id, model)| {
        let (price, tiers) = prices(config, model, config.billing.margin_percent);
        let rates = |price: Price| [price.input, price.output, price.cache_read, price.cache_write].map(Value::from);
        let tiers = tiers.iter().map(|tier| json!([tier.above_input_tokens, tier.price.map(rates)]));
        Value::from_iter([json!(id)].into_iter().chain(rates(price)).chain(tiers))
    });
    let embedding = config
        .embedding
        .iter()
        .map(|model| json!([model.name, with_margin(model.input_usd_per_mtok.micros, config.billing.margin_percent)]));
    let list = json!([
        models.chain(embedding).collect::<Vec<_>>(),
        tool_prices(config).collect::<Vec<_>>(),
        config.billing.own_key_fee_usd.micros
    ]);
    canonical_hash(&list)[..16].to_owned()
}
