use praxa_config::{Config, ProviderKind};
use praxa_providers::{Provider, adopt_model, prices, warnings};

fn variables<'a>(pairs: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + Sync + 'a {
    |name| pairs.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

fn adopted(pairs: &[(&str, &str)]) -> Config {
    let mut config = Config::default();
    adopt_model(&mut config, &variables(pairs)).unwrap();
    config
}

fn configured(provider: &str, name: &str, model: &str) -> Config {
    let model = format!(
        "[models.m]\nprovider = 'p'\nname = '{name}'\ninput_usd_per_mtok = 2\noutput_usd_per_mtok = 10\n{model}"
    );
    Config::parse(&format!("[providers.p]\n{provider}\n{model}")).unwrap()
}

#[test]
fn a_model_is_taken_from_the_environment_only_with_a_price() {
    let adopt = |pairs: &[(&str, &str)]| {
        let mut config = Config::default();
        adopt_model(&mut config, &variables(pairs)).map_err(|error| error.to_string())?;
        Ok::<_, String>(
            config.models.values().map(|model| (model.provider.clone(), model.output_usd_per_mtok.micros)).next(),
        )
    };
    assert_eq!(adopt(&[]), Ok(None));
    assert_eq!(adopt(&[("ANTHROPIC_API_KEY", "k")]), Ok(Some(("anthropic".into(), 10_000_000))));
    assert_eq!(
        adopt(&[("ANTHROPIC_API_KEY", "k"), ("OLLAMA_HOST", "box"), ("PRAXA_MODEL", "qwen")]),
        Ok(Some(("openai".into(), 0)))
    );
    assert!(adopt(&[("OLLAMA_HOST", "box")]).unwrap_err().contains("PRAXA_MODEL"));
    let unlisted = [("OPENAI_API_KEY", "k"), ("PRAXA_MODEL", "new"), ("PRAXA_MODEL_PRICE", "1, 2.5")];
    assert!(adopt(&unlisted[..2]).unwrap_err().contains("PRAXA_MODEL_PRICE"));
    assert_eq!(adopt(&unlisted), Ok(Some(("openai".into(), 2_500_000))));
}

#[test]
fn a_key_alone_means_responses_and_ollama_gets_its_window() {
    let kind = |pairs| adopted(pairs).providers["openai"].kind;
    assert_eq!(kind(&[("OPENAI_API_KEY", "k")]), ProviderKind::OpenaiResponses);
    assert_eq!(kind(&[("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", "https://a.example/v1")]), ProviderKind::Openai);
    let ollama = adopted(&[("OLLAMA_HOST", "box:1"), ("PRAXA_MODEL", "qwen")]);
    assert_eq!((ollama.models["qwen"].context_tokens.unwrap().get(), ollama.warnings().len()), (4096, 1));
}

#[test]
fn a_paid_model_behind_a_private_address_has_its_price_or_a_warning() {
    let adopt = |more: &[(&str, &str)]| {
        let config = adopted(&[more, &[("OPENAI_BASE_URL", "http://10.0.0.7/v1")]].concat());
        let (price, _) = prices(&config.providers["openai"], config.models.values().next().unwrap());
        (price.input, price.cache_read, warnings(&config).len())
    };
    let key = ("OPENAI_API_KEY", "k");
    assert_eq!(adopt(&[key]), (750_000, 75_000, 0));
    assert_eq!(adopt(&[key, ("PRAXA_MODEL_PRICE", "2,9")]), (2_000_000, 200_000, 0));
    assert_eq!(adopt(&[key, ("PRAXA_MODEL_PRICE", "2,9,0.5,3")]), (2_000_000, 500_000, 0));
    assert_eq!(adopt(&[key, ("PRAXA_MODEL", "own")]), (0, 0, 1));
    assert_eq!(adopt(&[("PRAXA_MODEL", "gpt-5.6")]), (0, 0, 1));
    assert_eq!(adopt(&[("PRAXA_MODEL", "own")]), (0, 0, 0));
}

#[test]
fn prices_that_are_left_out_keep_the_tables_ratios_under_any_hosts_name() {
    let priced = |name: &str, more: &str| {
        let config = configured("kind = 'openai'", name, more);
        let (price, tiers) = prices(&config.providers["p"], &config.models["m"]);
        let tiers = tiers.iter().map(|tier| (tier.above_input_tokens, tier.price.unwrap().output));
        (price.cache_read, price.cache_write, Vec::from_iter(tiers))
    };
    let haiku = (200_000, 2_500_000, vec![(100_000, 50_000_000)]);
    for name in [
        "claude-haiku-5-5",
        "us.anthropic.claude-haiku-5-5-20261001-v1:0",
        "anthropic/claude-haiku-5.5",
        "claude-haiku-5-5@default",
    ] {
        assert_eq!(priced(name, ""), haiku, "{name}");
    }
    assert_eq!(priced("prod", "known_as = 'claude-haiku-5-5'"), haiku);
    assert_eq!(
        priced("claude-haiku-5-5", "price_tiers = []\ncache_read_usd_per_mtok = 1"),
        (1_000_000, 2_500_000, vec![])
    );
    assert_eq!(priced("gpt-5.4-mini-2026-03-17", ""), (200_000, 2_000_000, vec![]));
    assert_eq!(priced("unheard-of", ""), (2_000_000, 2_000_000, vec![]));
}

#[test]
fn the_table_goes_by_name_format_and_address_and_the_configuration_wins() {
    let quirks = |provider: &str, name: &str, model: &str| {
        let config = configured(provider, name, model);
        Provider::new(&config.providers["p"], &|_| None).unwrap().request(name, config.models.get("m")).quirks
    };
    let claude = |name| {
        let quirks = quirks("kind = 'anthropic'", name, "");
        [quirks.prefill, quirks.omit.is_empty(), quirks.forced_tool_calls]
    };
    assert_eq!(claude("claude-haiku-4-5"), [true, true, true]);
    assert_eq!(claude("claude-3-5-haiku-20241022"), [true, true, true]);
    assert_eq!(claude("claude-sonnet-4-6"), [false, true, true]);
    assert_eq!([claude("claude-opus-5"), claude("claude-haiku-5-5")], [[false, false, true]; 2]);
    assert_eq!(claude("claude-sonnet-5-6"), [false; 3]);

    let mistral = "kind = 'openai'\nbase_url = 'https://api.mistral.ai/v1'";
    assert_eq!(quirks(mistral, "large", "").omit, ["stream_options"]);
    assert!(quirks(&format!("{mistral}\nquirks.omit = ['a']"), "large", "quirks.omit = []").omit.is_empty());
    assert!(
        quirks("kind = 'openai'\nbase_url = 'https://openrouter.ai/api/v1'", "anthropic/claude-sonnet-5.5", "")
            .cache_marks
    );
    let warned = |provider, name| warnings(&configured(provider, name, "")).concat();
    assert!(warned("kind = 'openai'", "gpt-6-astra").contains("openai-responses"));
    assert_eq!([warned("kind = 'openai-responses'", "gpt-6-astra"), warned("kind = 'openai'", "gpt-6-sol")], ["", ""]);
    assert!(warned("kind = 'openai'\nbase_url = 'http://box:11434/v1'", "qwen").contains("context_tokens"));
}
